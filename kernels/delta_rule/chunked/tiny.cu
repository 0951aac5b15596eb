#include "kernels/delta_rule/chunked/tiny.hpp"

#include "kernels/delta_rule/chunked/chunk_gates.cuh"
#include "kernels/delta_rule/chunked/coupling.cuh"
#include "kernels/delta_rule/chunked/sequences.cuh"
#include "kernels/delta_rule/chunked/tiny_rows.cuh"

// Without a state, a sequence of one square is all token-by-token matrices: O = W beta V, with
// W = P (I + beta N)^-1. One warp takes a key head and all its value heads. Nothing is saved for backward.
namespace gdncheck::kernels::cuda::chunked {
namespace {

constexpr int kWarps = 4;

struct TinyArguments {
  Pass pass;
  HeadRows q, k, v;
  HeadRows o;  // backward, dO
  HeadRows z;
  HeadRows dq, dk, dv;
  GradientScratch scratch;
};

struct WarpScratch {
  Corner corners[2];
  TokenVector level, beta;
  float factors[2][kTinyLength];  // of l2norm
};

enum class Job : std::uint8_t { forward, mixer, backward };

template <class T, Job kJob>
class TinySequence {
  using Key = std::conditional_t<kJob == Job::mixer, __half, T>;

 public:
  __device__ __forceinline__ TinySequence(const TinyArguments& arguments, TinySpan span, int key_head)
      : arguments_(arguments),
        in_(arguments.pass.in),
        span_(span),
        key_head_(key_head),
        scratch_(dynamic_shared<WarpScratch[kWarps]>()[warp()]) {
    const TinyRows<Key> q(arguments.q, span, key_head);
    const TinyRows<Key> k(arguments.k, span, key_head);
    const Square lengths[2] = {row_products(q, q), row_products(k, k)};
    unrolled<16>([&](int i) {
      if (Square::row(i % 8) != Square::column(i % 8)) return;
      scratch_.factors[i / 8][Square::row(i % 8)] =
          in_.l2norm && kJob != Job::mixer ? fast_rsqrt(lengths[i / 8].x[i % 8] + l2norm_epsilon) : 1;
    });
    __syncwarp();
    attention_ = normalised(row_products(q, k), kQueries, kKeys);
    gram_ = normalised(lengths[kKeys], kKeys, kKeys);
  }

  __device__ __forceinline__ void forward() {
    for (int head = first_head(); head < first_head() + group(); ++head) {
      const TinyRows<T> v[1] = {{arguments_.v, span_, head}};
      const TinyRows<T> z(arguments_.z, kJob == Job::mixer ? span_ : TinySpan{}, head);
      const Square weights[1] = {times_beta(solve(head).reach, in_.scale)};
      if constexpr (kJob == Job::mixer) {
        write_normed_mixture(arguments_.o, span_, head, weights, v, z, arguments_.pass);
      } else {
        write_mixture(arguments_.o, span_, head, weights, v);
      }
    }
  }

  __device__ __forceinline__ void backward() {
    Square query_pull{};  // E
    Square key_pull{};    // H
    for (int head = first_head(); head < first_head() + group(); ++head) add_head(head, query_pull, key_pull);

    const Square mirrored = transposed(key_pull);
    const Square on_keys[2] = {query_pull, Square::of([&](int i, int /*row*/, int /*column*/) {
                                 return key_pull.x[i] + mirrored.x[i];
                               })};
    const TinyRows<T> rows[2] = {{arguments_.q, span_, key_head_}, {arguments_.k, span_, key_head_}};
    const Square along_queries = product(query_pull, attention_);
    const RowValues along[2] = {row_sums(along_queries), row_sums(transposed(along_queries)) +
                                                             row_sums(product(on_keys[kKeys], gram_))};
    unrolled<2>([&](int which) {
      Square weights[2] = {which == kKeys ? transposed(query_pull) : Square{}, on_keys[which]};
      // l2norm takes away the part of a row's gradient that is along the row.
      unrolled<8>([&](int i) {
        if (in_.l2norm && Square::row(i) == Square::column(i))
          weights[which].x[i] -= along[which].x[i / 2 % 2];
      });
      unrolled<2>([&](int source) { weights[source] = normalised(weights[source], which, source); });
      write_mixture(which == kKeys ? arguments_.dk : arguments_.dq, span_, key_head_, weights, rows);
    });
  }

 private:
  struct Solved {
    Square decays;       // D
    WideSplit coupling;  // C
    Square reach;        // W
  };

  __device__ __forceinline__ int group() const { return in_.value_heads / in_.key_heads; }
  __device__ __forceinline__ int first_head() const { return key_head_ * group(); }

  static __device__ __forceinline__ Square product(const Square& a, const Square& b) {
    return Square::of([&](int i, int /*row*/, int /*column*/) { return a.x[i] * b.x[i]; });
  }

  __device__ __forceinline__ Square normalised(const Square& square, int rows, int columns) const {
    return Square::of([&](int i, int row, int column) {
      return square.x[i] * scratch_.factors[rows][row] * scratch_.factors[columns][column];
    });
  }

  __device__ __forceinline__ Square times_beta(const Square& square, float factor) const {
    return Square::of(
        [&](int i, int /*row*/, int column) { return square.x[i] * scratch_.beta[column] * factor; });
  }

  /// Also puts the head's gates in the scratch.
  __device__ __forceinline__ Solved solve(int head) {
    const bool present = lane() < span_.rows;
    const float step = present && lane() > 0 ? log2_step(log_decay_at(in_, span_.token + lane(), head)) : 0;
    const float beta = present ? beta_at(in_, span_.token + lane(), head) : 0;
    const float level = sum_other_lanes(step).below + step;
    __syncwarp();
    scratch_.level[lane()] = level;
    scratch_.beta[lane()] = beta;
    __syncwarp();

    const Square decays = Square::of([&](int /*i*/, int row, int column) {
      return fast_exp2(row >= column ? scratch_.level[row] - scratch_.level[column] : -INFINITY);
    });
    const Square unsolved =
        Square::of([&](int i, int row, int column) { return row > column ? gram_.x[i] * decays.x[i] : 0; });
    float2 corners[4] = {};
    corners[kUpperLeft] = {unsolved.x[0], unsolved.x[1]};
    corners[kLowerRight] = {unsolved.x[6], unsolved.x[7]};
    solve_corners(corners, scratch_.beta.values, scratch_.corners);
    const Square diagonal = {corners[kUpperLeft].x,  corners[kUpperLeft].y, 0, 0, 0, 0,
                             corners[kLowerRight].x, corners[kLowerRight].y};
    const Square below{0, 0, unsolved.x[2], unsolved.x[3]};
    const Square halfway =
        add_row_products(below, WideSplit(times_beta(diagonal, -1)), transposed(WideSplit(below)));
    Square coupling =
        add_row_products(halfway, WideSplit(times_beta(halfway, -1)), transposed(WideSplit(diagonal)));
    unrolled<8>([&](int i) { coupling.x[i] += diagonal.x[i]; });

    const WideSplit split(coupling);
    const Square weights = product(attention_, decays);
    return {decays, split, add_row_products(weights, WideSplit(times_beta(weights, -1)), transposed(split))};
  }

  /// Writes dv, dg and dbeta, and adds to E and H.
  __device__ __forceinline__ void add_head(int head, Square& query_pull, Square& key_pull) {
    const TinyRows<T> d_o[1] = {{arguments_.o, span_, head}};
    Square with_values = row_products(d_o[0], TinyRows<T>(arguments_.v, span_, head));
    unrolled<8>([&](int i) { with_values.x[i] *= in_.scale; });
    const Solved solved = solve(head);
    const Square weights[1] = {transposed(times_beta(solved.reach, in_.scale))};
    write_mixture(arguments_.dv, span_, head, weights, d_o);

    // dO Y^T, and X Y^T.
    const Square outputs =
        add_row_products(with_values, WideSplit(times_beta(with_values, -1)), solved.coupling);
    const Square solutions =
        add_row_products({}, transposed(WideSplit(solved.reach)), transposed(WideSplit(outputs)));
    const Square weighted = times_beta(solved.decays, 1);
    const Square flows = Square::of([&](int i, int row, int column) {
      const float query = outputs.x[i] * weighted.x[i];
      const float key = row > column ? -scratch_.beta[row] * solutions.x[i] * weighted.x[i] : 0;
      query_pull.x[i] += query;
      key_pull.x[i] += key;
      return row > column ? query * attention_.x[i] + key * gram_.x[i] : 0;
    });

    // dg of a token adds up the flows that start before it, and end at it or later.
    const Square at_or_after =
        Square::of([](int /*i*/, int row, int column) { return column >= row ? 1.0F : 0.0F; });
    const Square ending_later = add_row_products({}, WideSplit(at_or_after), transposed(WideSplit(flows)));
    const RowValues crossing = row_sums(
        Square::of([&](int i, int row, int column) { return column < row ? ending_later.x[i] : 0; }));
    const std::int64_t first = head * in_.packing.tokens + span_.token;
    unrolled<8>([&](int i) {
      const int row = Square::row(i);
      if (row != Square::column(i) || row >= span_.rows) return;
      arguments_.scratch.d_log_decay[first + row] = crossing.x[i / 2 % 2];
      arguments_.scratch.d_beta[first + row] = solutions.x[i];
    });
  }

  const TinyArguments& arguments_;
  const DeltaRuleInputs& in_;
  TinySpan span_;
  int key_head_;
  WarpScratch& scratch_;
  Square attention_;  // A
  Square gram_;       // G
};

template <class T, Job kJob>
__global__ void __launch_bounds__(32 * kWarps, 4)
    tiny_kernel(const __grid_constant__ TinyArguments arguments) {
  constexpr Direction kDirection = kJob == Job::backward ? Direction::backward : Direction::forward;
  begin_kernel();
  const DeltaRuleInputs& in = arguments.pass.in;
  const int run = static_cast<int>(blockIdx.x) * kWarps + warp();
  const int sequence = run / in.key_heads;
  if (sequence >= in.packing.sequences) return;
  const std::int64_t start = sequence_start(in.packing, sequence);
  const std::int64_t length = sequence_start(in.packing, sequence + 1) - start;
  if (coverage_of<kDirection>(arguments.pass).malformed != 0 || !arguments.pass.is_tiny(length)) return;
  TinySequence<T, kJob> tiny(arguments, {static_cast<int>(start), static_cast<int>(length)},
                             run % in.key_heads);
  if constexpr (kJob == Job::backward) {
    tiny.backward();
  } else {
    tiny.forward();
  }
}

template <Job kJob>
void launch_tiny(TinyArguments arguments, Stream stream) {
  const DeltaRuleInputs& in = arguments.pass.in;
  const Packing& packing = in.packing;
  if (packing.sequences == 0 ||
      !arguments.pass.is_tiny(packing.offsets == nullptr ? packing.tokens / packing.sequences : 1))
    return;
  arguments.q = head_rows(in.q, in.key_dim);
  arguments.k = head_rows(in.k, in.key_dim);
  arguments.v = head_rows(in.v, in.value_dim);
  launch(in.dtype == DType::f16 ? tiny_kernel<__half, kJob> : tiny_kernel<__nv_bfloat16, kJob>,
         "delta rule on tiny sequences", static_cast<int>(ceil_div(packing.sequences * in.key_heads, kWarps)),
         32 * kWarps, sizeof(WarpScratch[kWarps]), stream, arguments);
}

}  // namespace

void tiny_forward(const Pass& pass, const DeltaRuleOutputs& out, Stream stream) {
  const int width = pass.in.value_dim;
  const TinyArguments arguments{
      .pass = pass, .o = head_rows(out.o, width), .z = head_rows(pass.norm.z, width)};
  (pass.is_in_mixer() ? launch_tiny<Job::mixer> : launch_tiny<Job::forward>)(arguments, stream);
}

void tiny_backward(const Pass& pass, const DeltaRuleGradients& gradients, const GradientScratch& scratch,
                   Stream stream) {
  launch_tiny<Job::backward>({.pass = pass,
                              .o = head_rows(gradients.d_o, pass.in.value_dim),
                              .dq = head_rows(gradients.dq, pass.in.key_dim),
                              .dk = head_rows(gradients.dk, pass.in.key_dim),
                              .dv = head_rows(gradients.dv, pass.in.value_dim),
                              .scratch = scratch},
                             stream);
}

}  // namespace gdncheck::kernels::cuda::chunked
