#include "harness/subjects/stored.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "harness/common/errors.hpp"
#include "harness/subjects/exchange.hpp"
#include "references/checkpoint/safetensors.hpp"

namespace gdncheck {
namespace {

namespace fs = std::filesystem;

/// Outputs of other inputs would be blamed on the subject.
void require_same_inputs(const fs::path& folder, const Trial& trial) {
  const NamedTensors stored = references::read_safetensors(folder / "inputs.safetensors");
  for (const auto& [name, tensor] : trial.inputs.tensors) {
    const at::Tensor other = find_tensor(stored, name);
    if (other.defined() && other.scalar_type() == tensor.scalar_type() && other.equal(tensor.cpu())) continue;
    throw BadInput(
        fmt::format("{}: {} is not what the case's scenario.json gives. Export again, and run on that.",
                    (folder / "inputs.safetensors").string(), name));
  }
}

std::vector<fs::path> output_files(const fs::path& folder, int ranks) {
  if (fs::exists(folder / "outputs.safetensors")) return {folder / "outputs.safetensors"};
  std::vector<fs::path> files;
  for (int rank = 0; rank < ranks; ++rank)
    files.push_back(folder / fmt::format("outputs.{}.safetensors", rank));
  const bool has_any = std::ranges::any_of(files, [](const fs::path& file) { return fs::exists(file); });
  return has_any ? files : std::vector<fs::path>();
}

class StoredSubject : public Subject {
 public:
  StoredSubject(fs::path folder, bool forward_only)
      : m_folder(std::move(folder)), m_forward_only(forward_only) {}

  [[nodiscard]] at::Device device() const override { return best_device(); }
  Support support(const Case& /*test*/) override { return {.backward = !m_forward_only}; }

  Outputs run(const Trial& trial) override {
    const fs::path folder = m_folder / trial.test.name / trial.name;
    const std::vector<fs::path> files = output_files(folder, trial.test.layout.ranks());
    if (files.empty() && trial.name.empty())
      throw SubjectDied(fmt::format("there is no {}", (folder / "outputs.safetensors").string()));
    if (files.empty()) throw Unsupported(fmt::format("there is no CASE/{}/outputs.safetensors", trial.name));
    try {
      require_same_inputs(folder, trial);
      Outputs outputs = read_outputs(files, trial, device());
      outputs.paths = {"stored outputs"};
      return outputs;
    } catch (const std::invalid_argument& error) {
      throw SubjectDied(error.what());
    }
  }

 private:
  fs::path m_folder;
  bool m_forward_only;
};

}  // namespace

std::unique_ptr<Subject> make_stored_subject(const fs::path& folder, bool forward_only) {
  return std::make_unique<StoredSubject>(folder, forward_only);
}

}  // namespace gdncheck
