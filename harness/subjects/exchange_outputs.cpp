#include <fmt/ranges.h>
#include <re2/re2.h>

#include "harness/levels/roles.hpp"
#include "harness/subjects/exchange.hpp"
#include "references/checkpoint/safetensors.hpp"
#include "references/model/parameters.hpp"
#include "references/model/training.hpp"

namespace gdncheck {
namespace {

using references::Placement;

constexpr std::string_view kWeightPrefix = "weights.";

std::map<std::string, Placement> placements_of(const references::ModelConfig& model, int rank, int tp) {
  std::map<std::string, Placement> by_name;
  const auto add = [&](const std::vector<Placement>& placements) {
    for (const Placement& placement : placements) by_name.emplace(placement.name, placement);
  };
  add(references::embedding_placements(model, rank, tp));
  for (std::int64_t layer = 0; layer < model.layers(); ++layer)
    add(references::layer_placements(model, layer, rank, tp));
  add(references::head_placements(model, rank, tp));
  return by_name;
}

/// Collects the ranks' tensors into those of one unsharded run.
class Gatherer {
 public:
  Gatherer(const Trial& trial, at::Device device) : m_trial(trial), m_test(trial.test), m_device(device) {}

  void add_rank(int rank, const NamedTensors& tensors) {
    m_at = m_test.layout.coordinate(rank);
    if (m_test.has_layers()) m_placements = placements_of(m_test.model, m_at.tp, m_test.layout.tp);
    for (const auto& [name, stored] : tensors) {
      const at::Tensor tensor = stored.to(m_device);
      if (!m_test.has_layers() || role_of(name).rows == Rows::tokens) {
        m_pieces[name][m_at.cp].emplace(m_at.tp, tensor);
      } else if (name == "loss" || name == "grad_norm") {
        add_scalar(name, tensor);
      } else if (name.starts_with("d.")) {
        add_parameter(name.substr(2), tensor, m_gradients, /*is_gradient=*/true);
      } else if (name.starts_with(kWeightPrefix)) {
        add_parameter(name.substr(kWeightPrefix.size()), tensor, m_outputs.exported_weights,
                      /*is_gradient=*/false);
      }
    }
  }

  Outputs finish() {
    static const RE2 kExperts(R"(layers\.(\d+)\.experts)");
    for (const auto& [name, pieces] : m_pieces) {
      const at::Tensor whole = join(name, pieces);
      if (std::int64_t layer = 0; RE2::FullMatch(name, kExperts, &layer)) {
        m_outputs.routing[layer] = whole.to(at::kLong);
      } else {
        m_outputs.add(name, whole);
      }
    }
    for (const auto& [name, gradient] : m_gradients) m_outputs.add("d." + name, gradient);
    std::erase_if(m_outputs.replicas, [](const auto& entry) { return entry.second.size() < 2; });
    if (!m_step.gradient_norms.empty()) m_outputs.step = m_step;
    return std::move(m_outputs);
  }

 private:
  using ByRank = std::map<int, at::Tensor>;

  /// Without the wrappers' prefixes, and with the text model's own prefix.
  [[nodiscard]] std::string plain_name(std::string name) const {
    static const RE2 kWrappers(R"(^(module\.|_orig_mod\.)+)");
    static const RE2 kTextModel(R"(^(model\.)?(language_model\.)?(layers|embed_tokens|norm)\.)");
    RE2::Replace(&name, kWrappers, "");
    RE2::Replace(&name, kTextModel, references::text_prefix(m_test.model) + R"(\3.)");
    return name;
  }

  /// Each rank that gives a loss or a gradient norm gives that of the whole batch.
  void add_scalar(const std::string& name, const at::Tensor& tensor) {
    if (tensor.numel() != 1) throw std::invalid_argument(name + " must be a single number");
    if (name == "loss") {
      m_step.loss = tensor.item<double>();
    } else {
      m_step.gradient_norms.push_back(tensor.item<double>());
    }
  }

  void add_parameter(const std::string& given_name, const at::Tensor& tensor, NamedTensors& whole,
                     bool is_gradient) {
    const std::string name = plain_name(given_name);
    const auto found = m_placements.find(name);
    if (found == m_placements.end() || m_trial.inputs.weights.contains(name)) {
      whole.emplace(name, tensor);
      if (is_gradient) m_outputs.replicas[name].push_back({m_at, tensor});
      return;
    }
    const Placement& placement = found->second;
    const at::Tensor expected = references::cut_shard(placement, m_trial.inputs.weights);
    if (expected.sizes() != tensor.sizes()) {
      throw std::invalid_argument(fmt::format("the shard of {} has shape [{}]; Megatron's layout gives [{}]",
                                              name, fmt::join(tensor.sizes(), ", "),
                                              fmt::join(expected.sizes(), ", ")));
    }
    const bool is_sharded = placement.spread == references::Spread::sharded;
    if (m_at.cp == 0 && (is_sharded || m_at.tp == 0))
      references::paste_shard(placement,
                              is_gradient ? tensor : references::restore_shard({placement, tensor}),
                              m_trial.inputs.weights, whole);
    if (!is_gradient) return;
    m_outputs.shard_shapes.emplace(name, tensor.sizes().vec());
    if (!is_sharded) m_outputs.replicas[placement.pieces.front().source].push_back({m_at, tensor});
  }

  /// Logits may be split by vocabulary, activations by sequence parallelism, and both by context parallelism.
  at::Tensor join(const std::string& name, const std::map<int, ByRank>& pieces) const {
    const references::Layout& layout = m_test.layout;
    const std::int64_t tokens = m_test.batch.tokens();
    std::vector<at::Tensor> parts;
    std::vector<std::int64_t> rows;
    for (const auto& [cp, by_tp] : pieces) {
      at::Tensor part = by_tp.begin()->second;
      if (layout.ranks() == 1 || part.dim() < 2) return part;
      const bool by_vocabulary = name == "logits" && part.size(1) < m_test.model.vocabulary;
      if (by_vocabulary || part.size(0) * layout.tp * layout.cp == tokens) {
        std::vector<at::Tensor> shards;
        for (const auto& [tp, shard] : by_tp) shards.push_back(shard);
        part = at::cat(shards, by_vocabulary ? 1 : 0);
      }
      if (part.size(0) == tokens || layout.cp == 1) return part;
      const auto held = references::context_rows(layout, cp, m_trial.inputs.offsets, tokens);
      rows.insert(rows.end(), held.begin(), held.end());
      parts.push_back(part);
    }
    at::Tensor dealt = at::cat(parts);
    if (dealt.size(0) != tokens || std::ssize(rows) != tokens) return dealt;  // reported as misshapen
    return dealt.index_copy(0, references::index_tensor(rows, m_device), dealt);
  }

  const Trial& m_trial;
  const Case& m_test;
  at::Device m_device;
  references::Coordinate m_at;
  std::map<std::string, Placement> m_placements;
  std::map<std::string, std::map<int, ByRank>> m_pieces;  // by name, then cp rank, then tp rank
  NamedTensors m_gradients;
  references::OptimizerStep m_step{.loss = NAN};
  Outputs m_outputs;
};

}  // namespace

Outputs read_outputs(const std::vector<std::filesystem::path>& rank_files, const Trial& trial,
                     at::Device device) {
  Gatherer gatherer(trial, device);
  for (int rank = 0; rank < std::ssize(rank_files); ++rank) {
    gatherer.add_rank(rank, references::read_safetensors(rank_files[rank]));
  }
  return gatherer.finish();
}

}  // namespace gdncheck
