#pragma once

#include "references/model/layout.hpp"
#include "references/tensors.hpp"

// Megatron's parameters as slices of HuggingFace's. The model runs on these, sharded or not.
namespace gdncheck::references {

/// A run of a HuggingFace tensor's indices along its placement's axis.
struct Piece {
  std::string source;
  std::int64_t start = 0;
  std::int64_t length = 0;
};

/// How a parameter lies across tensor-parallel ranks.
enum class Spread : std::uint8_t {
  sharded,
  replicated,          // each rank computes the whole gradient
  summed,              // replicated; each rank computes a part of the gradient
  summed_if_sequence,  // like summed under sequence parallelism, otherwise like replicated
};

/// One rank's share of one parameter: its pieces, joined along `axis`.
struct Placement {
  std::string name;  // Megatron's, with layers numbered globally
  Spread spread = Spread::sharded;
  std::int64_t axis = 0;
  std::vector<Piece> pieces;
};

/// The parameters before the first layer, of one layer, and after the last, on tensor-parallel rank `rank` of
/// `tp`.
std::vector<Placement> embedding_placements(const ModelConfig& config, int rank, int tp);
std::vector<Placement> layer_placements(const ModelConfig& config, std::int64_t layer, int rank, int tp);
std::vector<Placement> head_placements(const ModelConfig& config, int rank, int tp);

/// All that the rank at `at` holds.
std::vector<Placement> rank_placements(const ModelConfig& config, const Layout& layout, Coordinate at);

inline constexpr const char* kWordEmbeddings = "embedding.word_embeddings.weight";
inline constexpr const char* kFinalNorm = "decoder.final_layernorm.weight";
inline constexpr const char* kOutputLayer = "output_layer.weight";
inline constexpr const char* kMegatronVisionPrefix = "vision_model.";
/// "decoder.layers.N.".
std::string megatron_layer_prefix(std::int64_t layer);

/// A rank's shard, cut from HuggingFace's tensors.
at::Tensor cut_shard(const Placement& placement, const NamedTensors& weights);

/// Copies a shard's pieces to their places in `merged`. Missing tensors are made with the shapes in `like`.
void paste_shard(const Placement& placement, const at::Tensor& shard, const NamedTensors& like,
                 NamedTensors& merged);

}  // namespace gdncheck::references
