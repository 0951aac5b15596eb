#include "harness/weights/difference.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "references/aten.hpp"
#include "references/random.hpp"

namespace gdncheck {
namespace {

using references::NamedTensors;

// An embedding table goes by in pieces of this many elements, since it is too large to widen whole.
constexpr std::int64_t kPiece = 1 << 20;

/// The largest value that `measure` gives over the pairs of elements, which it takes in fp64.
double largest_of(const at::Tensor& source, const at::Tensor& copy,
                  const std::function<at::Tensor(const at::Tensor&, const at::Tensor&)>& measure,
                  double stop_above = INFINITY) {
  const auto sources = source.flatten().split(kPiece);
  const auto copies = copy.flatten().split(kPiece);
  double largest = 0;
  for (std::size_t i = 0; i < sources.size() && largest <= stop_above; ++i) {
    largest = std::max(largest,
                       measure(sources[i].to(at::kDouble), copies[i].to(at::kDouble)).max().item<double>());
  }
  return largest;
}

/// Equal infinities are no distance apart.
at::Tensor distance(const at::Tensor& a, const at::Tensor& b) {
  return (a - b).abs_().masked_fill_(a == b, 0);
}

struct Format {
  int fraction_bits;
  int least_exponent;
};

Format format_of(at::ScalarType type) {
  static const std::map<at::ScalarType, Format> kFormats = {
      {at::kDouble, {52, -1022}}, {at::kFloat, {23, -126}},      {at::kHalf, {10, -14}},
      {at::kBFloat16, {7, -126}}, {at::kFloat8_e4m3fn, {3, -6}}, {at::kFloat8_e5m2, {2, -14}}};
  const auto found = kFormats.find(type);
  return found == kFormats.end() ? Format{0, 0} : found->second;
}

at::Tensor ulp(const at::Tensor& size, at::ScalarType type) {
  const Format format = format_of(type);
  return (size.log2().floor_().clamp_(format.least_exponent, 1023) - format.fraction_bits).exp2_();
}

double ulps_apart(const at::Tensor& source, const at::Tensor& copy, at::ScalarType type,
                  double least_size = 0) {
  return largest_of(source, copy, [&](const at::Tensor& a, const at::Tensor& b) {
    return distance(a, b) / ulp(a.abs().maximum(b.abs()).clamp_min_(least_size), type);
  });
}

bool equals_after(const at::Tensor& source, const at::Tensor& copy,
                  const std::function<at::Tensor(const at::Tensor&)>& change) {
  return largest_of(
             source, copy,
             [&](const at::Tensor& a, const at::Tensor& b) { return change(a).to(at::kDouble) != b; },
             0) == 0;
}

/// Equal rows have equal hashes, whatever their types.
std::vector<std::int64_t> row_hashes(const at::Tensor& x) {
  const at::Tensor rows = x.reshape({x.size(0), -1});
  const at::Tensor factors = references::Random(0, "hash").integers({rows.size(1)}, 1LL << 62).to(x.device());
  std::vector<at::Tensor> hashes;
  for (const at::Tensor& piece : rows.split(std::max<std::int64_t>(kPiece / rows.size(1), 1))) {
    hashes.push_back((piece.to(at::kFloat).contiguous().view(at::kInt) * factors).sum(1));
  }
  return references::index_values(at::cat(hashes));
}

/// Empty unless the rows of `copy` are those of `source` in another order, or are drawn from `neighbours`
/// too.
std::string describe_moves(const at::Tensor& source, const at::Tensor& copy, const char* unit,
                           const NamedTensors& neighbours) {
  const std::vector<std::int64_t> before = row_hashes(source);
  const std::vector<std::int64_t> after = row_hashes(copy);
  const auto first = std::ranges::mismatch(before, after).in2 - after.begin();
  if (first == std::ssize(after)) return "";
  const auto sorted = [](std::vector<std::int64_t> hashes) {
    std::ranges::sort(hashes);
    return hashes;
  };
  const bool is_permutation = sorted(before) == sorted(after);
  // Single numbers recur by chance.
  if (!is_permutation && source.numel() == source.size(0)) return "";

  std::unordered_map<std::int64_t, std::pair<std::string_view, std::size_t>> origins;
  const auto add_origins = [&](std::string_view name, const std::vector<std::int64_t>& hashes) {
    for (std::size_t row = 0; row < hashes.size(); ++row) origins.try_emplace(hashes[row], name, row);
  };
  add_origins("", before);
  for (const auto& [name, tensor] : neighbours) {
    if (is_permutation) break;
    if (tensor.dim() == source.dim() && tensor.numel() > 0 && tensor[0].sizes() == source[0].sizes()) {
      add_origins(name, row_hashes(tensor));
    }
  }
  if (!std::ranges::all_of(after, [&](std::int64_t hash) { return origins.contains(hash); })) return "";
  const auto [name, row] = origins.at(after[first]);
  return fmt::format("{0}s are {1}: {0} {2} holds {0} {3}{4}{5}", unit,
                     is_permutation ? "permuted" : "misplaced", first, row, name.empty() ? "" : " of ", name);
}

std::string describe_reordering(const at::Tensor& source, const at::Tensor& copy,
                                const NamedTensors& neighbours) {
  if (source.dim() == 0) return "";
  if (source.dim() >= 2 && source.mT().sizes() == copy.sizes() &&
      source.mT().to(copy.scalar_type()).equal(copy)) {
    return "is transposed";
  }
  if (source.sizes() != copy.sizes()) return "";
  // A copy may have been rounded on the way as well.
  const at::Tensor like_copy = source.to(copy.scalar_type());
  std::string moves = describe_moves(like_copy, copy, "row", neighbours);
  for (std::int64_t axis = 1; moves.empty() && axis < source.dim(); ++axis) {
    if (source.size(axis) == 1) continue;
    moves = describe_moves(like_copy.transpose(0, axis), copy.transpose(0, axis),
                           axis == source.dim() - 1 ? "column" : "inner row", {});
  }
  return moves;
}

/// The changes that some type's rounding explains exactly.
std::optional<Difference> explain_by_rounding(const at::Tensor& source, const at::Tensor& copy,
                                              double largest) {
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    if (source.element_size() > 2 &&
        equals_after(source, copy, [&](const at::Tensor& a) { return a.to(type); })) {
      return Difference{WeightChange::lost_f32, largest, ulps_apart(source, copy, type),
                        fmt::format("lost its F32: it was rounded to {}", c10::toString(type))};
    }
  }
  if (source.dim() != 1) return std::nullopt;  // only norms are shifted
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    const auto there_and_back = [&](const at::Tensor& a) { return (a - 1).to(type).to(at::kDouble) + 1; };
    for (const at::ScalarType stored : {copy.scalar_type(), type}) {
      if (!equals_after(source, copy, [&](const at::Tensor& a) { return there_and_back(a).to(stored); }))
        continue;
      const bool has_narrowed = c10::elementSize(type) < static_cast<std::size_t>(source.element_size());
      return Difference{has_narrowed ? WeightChange::lost_f32 : WeightChange::shift_rounding, largest,
                        ulps_apart(source, copy, type, 0.5),
                        fmt::format("{}was shifted by 1 and back in {}",
                                    has_narrowed ? "lost its F32: it " : "", c10::toString(type))};
    }
  }
  return std::nullopt;
}

std::string describe_shift(const at::Tensor& source, const at::Tensor& copy) {
  for (const int shift : {1, -1}) {
    const auto ulps_off = [&](const at::Tensor& a, const at::Tensor& b) {
      return distance(a + shift, b) / ulp(a.abs().maximum(b.abs()), at::kBFloat16);
    };
    if (largest_of(source, copy, ulps_off, 1) <= 1) {
      return fmt::format("is shifted by {:+}: one side stores a norm's gain, the other the gain minus 1",
                         shift);
    }
  }
  return "";
}

}  // namespace

Difference find_difference(const at::Tensor& source, const at::Tensor& copy, const NamedTensors& neighbours) {
  if (source.sizes() != copy.sizes()) {
    const std::string reordering = source.numel() == 0 ? "" : describe_reordering(source, copy, {});
    return {reordering.empty() ? WeightChange::reshaped : WeightChange::reordered, 0, 0,
            reordering.empty()
                ? fmt::format("is {}, not {}", c10::str(copy.sizes()), c10::str(source.sizes()))
                : reordering};
  }
  if (source.numel() == 0 || (source.scalar_type() == copy.scalar_type() && source.equal(copy))) return {};
  if (largest_of(
          source, copy,
          [](const at::Tensor& a, const at::Tensor& b) { return a.isnan().logical_or(b.isnan()); }, 0) > 0) {
    return {WeightChange::has_nan, 0, 0, "holds NaN, or its source does"};
  }
  const double largest = largest_of(source, copy, distance);
  if (largest == 0) return {};
  if (auto rounding = explain_by_rounding(source, copy, largest)) return *rounding;

  const auto bits = [](const at::Tensor& x) { return format_of(x.scalar_type()).fraction_bits; };
  const double ulps = ulps_apart(source, copy, (bits(source) < bits(copy) ? source : copy).scalar_type());
  if (std::string shift = describe_shift(source, copy); !shift.empty())
    return {WeightChange::shifted, largest, ulps, shift};
  if (std::string moves = describe_reordering(source, copy, neighbours); !moves.empty()) {
    return {WeightChange::reordered, largest, ulps, moves};
  }
  return {WeightChange::other, largest, ulps, "differs"};
}

}  // namespace gdncheck
