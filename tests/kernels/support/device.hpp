#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <optional>

#include "tests/kernels/support/data.hpp"

namespace gdncheck::kernels::testing {

/// 0 without a usable GPU.
std::size_t gpu_bytes();

/// How a test places its tensors and runs its kernels.
struct Placement {
  bool gpu = false;
  int gap = 8;  // unused elements after each row of a token tensor
  /// The batch is run so many times over, as one. Only the last copy's results come back.
  std::int64_t copies = 1;
  std::uint8_t poison = 0xff;  // fills outputs, scratch and gaps; this one is NaN in every type
  bool wide_offsets = false;
  bool as_graph = false;                             // capture the launches, then replay them twice
  std::optional<std::vector<std::int64_t>> offsets;  // in place of the batch's own; empty: none
};

/// The memory of one run, on the CPU or the GPU.
class Device {
 public:
  explicit Device(Placement setup) : setup_(std::move(setup)) {}

  Packing packing(const Batch& batch);
  StateSlots slots(std::int64_t count, const std::vector<std::int64_t>& indices);

  // Each returns null for an absent tensor. States have a row for each sequence; parameters are not copied.
  InputRows tokens(const Data& data);
  const void* states(const Data& data);
  const void* parameter(const Data& data);

  // Results, shaped like `like`.
  OutputRows token_result(const std::string& name, const Data& like);
  void* state_result(const std::string& name, const Data& like);
  float* parameter_result(const std::string& name, const Data& like);
  /// A result that starts with the values of `data`.
  void* updated(const std::string& name, const Data& data);

  void* scratch(std::size_t bytes);

  /// Runs the kernels, and checks that they wrote nothing between or after the rows of their results.
  Results run(const std::function<void(Stream)>& launch);

 private:
  struct Region {
    std::string name;  // empty for scratch
    Data shape;
    std::int64_t stride = 0;
    std::int64_t copies = 1;
    bool summed = false;  // over the copies
    std::uint8_t* start = nullptr;
  };

  std::uint8_t* allocate(std::size_t bytes);
  void copy(void* target, const void* source, std::size_t bytes) const;
  void* upload(const Data& data, std::int64_t stride, std::int64_t copies, std::size_t extra = 0);
  const void* integers(const std::vector<std::int64_t>& values);
  void* result(const std::string& name, const Data& like, std::int64_t stride, std::int64_t copies);
  Data download(const Region& region) const;
  void launch_on_gpu(const std::function<void(Stream)>& launch) const;

  Placement setup_;
  std::vector<std::shared_ptr<void>> owned_;
  std::vector<Region> regions_;
};

/// A test that runs on "cpu" and on GPU targets, which skip without a GPU.
template <class Case>
class OnTarget : public ::testing::TestWithParam<std::tuple<Case, std::string>> {
 protected:
  void SetUp() override {
    if (on_gpu() && gpu_bytes() == 0) GTEST_SKIP() << "no GPU";
  }
  [[nodiscard]] const Case& test_case() const { return std::get<0>(this->GetParam()); }
  [[nodiscard]] const std::string& target() const { return std::get<1>(this->GetParam()); }
  [[nodiscard]] bool on_gpu() const { return target() != "cpu"; }
};

inline constexpr auto target_and_case = [](const auto& info) {
  return std::get<1>(info.param) + "_" + std::get<0>(info.param).name;
};

/// For a batch of 3 sequences in 100 tokens.
inline std::vector<std::vector<std::int64_t>> malformed_offsets() {
  return {{1, 30, 60, 100}, {0, 60, 30, 100}, {0, 30, 60, 101}, {0, -5, 60, 100}, {0, 2'000'000'000, 60, 100},
          {0, 30, 60, -1}};
}

/// The CPU must refuse; the GPU, which cannot, must answer with NaN.
void expect_refusal(bool gpu, const std::function<Results()>& run);

}  // namespace gdncheck::kernels::testing
