#include "harness/parallel/attention/cudnn_frontend/graph.hpp"

#include <cudnn_frontend.h>

#include <map>

#include "harness/parallel/attention/unsupported.hpp"

// The frontend finds cuDNN's functions through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace gdncheck::attention::ragged {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using Operand = std::shared_ptr<fe::graph::Tensor_attributes>;

void check(fe::error_t status) {
  if (status.is_good()) return;
  const fe::error_code_t code = status.get_code();
  unsupported_if(
      code == fe::error_code_t::GRAPH_NOT_SUPPORTED || code == fe::error_code_t::HEURISTIC_QUERY_FAILED,
      status.get_message());
  throw std::runtime_error("cuDNN: " + status.get_message());
}

cudnnHandle_t handle() {
  static cudnnHandle_t handle = [] {
    fe::cudnn_dlhandle = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD);
    unsupported_if(fe::cudnn_dlhandle == nullptr, "torch has not loaded cuDNN 9");
    cudnnHandle_t created = nullptr;
    if (fe::detail::create_handle(&created) != CUDNN_STATUS_SUCCESS)
      throw std::runtime_error("cuDNN did not start");
    return created;
  }();
  return handle;
}

class Builder {
 public:
  Builder(Graph& graph, const Problem& problem) : graph_(graph), p_(problem) {
    graph.set_io_data_type(p_.is_bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    for (const Slot slot : {kQOffsets, kKOffsets, kVOffsets, kOOffsets, kLogSumOffsets}) {
      offsets_[slot] = list(slot, p_.sequences + 1, fe::DataType_t::INT64);
    }
  }

  void forward() {
    const auto [o, log_sums] = graph_.sdpa(input(kQ), input(kK), input(kV),
                                           options<fe::graph::SDPA_attributes>().set_generate_stats(true));
    describe(o, kO)->set_output(true);
    describe(log_sums, kLogSums)->set_output(true);
  }

  void backward() {
    const auto [d_q, d_k, d_v] =
        graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kO), input(kDO), input(kLogSums),
                             options<fe::graph::SDPA_backward_attributes>()
                                 .set_max_total_seq_len_q(p_.queries)
                                 .set_max_total_seq_len_kv(p_.keys));
    describe(d_q, kDQ)->set_output(true);
    describe(d_k, kDK)->set_output(true);
    describe(d_v, kDV)->set_output(true);
  }

 private:
  Operand blank(Slot slot) {
    return graph_.tensor(fe::graph::Tensor_attributes().set_name(std::to_string(slot)));
  }

  Operand list(Slot slot, std::int64_t length, fe::DataType_t type) {
    Operand operand = blank(slot);
    operand->set_uid(slot).set_dim({length, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(type);
    return operand;
  }

  Operand input(Slot slot) { return describe(blank(slot), slot); }

  Operand describe(const Operand& operand, Slot slot) {
    static const std::map<Slot, Slot> kOffsetsOf = {
        {kQ, kQOffsets},  {kK, kKOffsets},  {kV, kVOffsets},  {kO, kOOffsets},           {kDQ, kQOffsets},
        {kDK, kKOffsets}, {kDV, kVOffsets}, {kDO, kOOffsets}, {kLogSums, kLogSumOffsets}};
    const Slot offsets = kOffsetsOf.at(slot);
    const bool by_key = offsets == kKOffsets || offsets == kVOffsets;
    const std::int64_t rows = by_key ? p_.keys : p_.queries;
    const std::int64_t heads = by_key ? p_.kv_heads : p_.query_heads;
    const std::int64_t width = slot == kLogSums ? 1 : p_.width;
    operand->set_uid(slot)
        .set_dim({p_.sequences, heads, rows, width})
        .set_stride({rows * heads * width, width, heads * width, 1})
        .set_ragged_offset(offsets_.at(offsets));
    if (slot == kLogSums) operand->set_data_type(fe::DataType_t::FLOAT);
    return operand;
  }

  template <class Options>
  Options options() {
    const Operand scale = list(kScale, 1, fe::DataType_t::FLOAT);
    scale->set_is_pass_by_value(true);
    Options options;
    options.set_attn_scale(scale)
        .set_padding_mask(true)
        .set_seq_len_q(list(kQueryLengths, p_.sequences, fe::DataType_t::INT32))
        .set_seq_len_kv(list(kKeyLengths, p_.sequences, fe::DataType_t::INT32));
    if (p_.causal) {
      options.set_diagonal_band_right_bound(0).set_diagonal_alignment(
          p_.from_bottom_right ? fe::DiagonalAlignment_t::BOTTOM_RIGHT : fe::DiagonalAlignment_t::TOP_LEFT);
    }
    return options;
  }

  Graph& graph_;
  const Problem& p_;
  std::map<Slot, Operand> offsets_;
};

const Graph& graph_for(const Problem& problem) {
  // Never freed: at exit cuDNN may be gone before its descriptors.
  static auto& graphs = *new std::map<Problem, std::unique_ptr<Graph>>;
  std::unique_ptr<Graph>& cached = graphs[problem];
  if (cached) return *cached;
  cudnnHandle_t cudnn = handle();
  auto graph = std::make_unique<Graph>();
  Builder builder(*graph, problem);
  if (problem.backward) {
    builder.backward();
  } else {
    builder.forward();
  }
  check(graph->build(cudnn, {fe::HeurMode_t::A}));
  cached = std::move(graph);
  return *cached;
}

}  // namespace

void execute(const Problem& problem, Buffers buffers, const std::function<void*(std::int64_t)>& workspace) {
  const Graph& graph = graph_for(problem);
  std::int64_t bytes = 0;
  check(graph.get_workspace_size(bytes));
  check(graph.execute(handle(), buffers, workspace(bytes)));
}

}  // namespace gdncheck::attention::ragged
