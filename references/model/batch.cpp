#include "references/model/batch.hpp"

#include <algorithm>

#include "references/aten.hpp"
#include "references/refuse.hpp"

namespace gdncheck::references {
namespace {

/// The merged grid of one image or video frame.
struct Frame {
  std::int64_t height, width, placeholder;
};

std::vector<Frame> frames_of(const ModelConfig& config, const std::vector<Grid>& grids) {
  std::vector<Frame> frames;
  for (const Grid& grid : grids) {
    if (!config.vision) refuse("the batch has images, but the model has no vision tower");
    const VisionConfig& vision = *config.vision;
    if (std::min({grid.frames, grid.height, grid.width}) < 1 || grid.height % vision.merge != 0 ||
        grid.width % vision.merge != 0) {
      refuse("the grid {} x {} x {} must be positive, with height and width multiples of the merge size {}",
             grid.frames, grid.height, grid.width, vision.merge);
    }
    frames.insert(frames.end(), grid.frames,
                  {grid.height / vision.merge, grid.width / vision.merge,
                   grid.is_video ? vision.video_token : vision.image_token});
  }
  return frames;
}

}  // namespace

at::Tensor true_positions(const ModelConfig& config, const at::Tensor& tokens, const Offsets& offsets,
                          const std::vector<Grid>& grids) {
  const std::vector<std::int64_t> ids = index_values(tokens);
  require_offsets(offsets, std::ssize(ids));
  const std::vector<Frame> frames = frames_of(config, grids);
  const at::Tensor positions = at::zeros({3, std::ssize(ids)}, at::kLong);
  auto cells = positions.accessor<std::int64_t, 2>();

  auto frame = frames.begin();
  for (std::size_t sequence = 1; sequence < offsets.size(); ++sequence) {
    std::int64_t next = 0;
    for (std::int64_t row = offsets[sequence - 1]; row < offsets[sequence];) {
      // A text token is a grid of one.
      const Frame here =
          frame != frames.end() && ids[row] == frame->placeholder ? *frame++ : Frame{1, 1, ids[row]};
      for (std::int64_t cell = 0; cell < here.height * here.width; ++cell, ++row) {
        if (row == offsets[sequence] || ids[row] != here.placeholder) {
          refuse("a {} x {} frame needs {} placeholder tokens in a row, but they stop at token {}",
                 here.height, here.width, here.height * here.width, row);
        }
        cells[0][row] = next;
        cells[1][row] = next + cell / here.width;
        cells[2][row] = next + cell % here.width;
      }
      next += std::max(here.height, here.width);
    }
  }
  if (frame != frames.end()) refuse("{} frames have no placeholder tokens", frames.end() - frame);
  return positions;
}

}  // namespace gdncheck::references
