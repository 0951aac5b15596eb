#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Where this program's Python and LibTorch are: in the environment that pip installed it into, whose launcher
// sets GDNCHECK_PYTHON and GDNCHECK_TORCH, or else in the one that it was built against.
namespace gdncheck {

std::string default_python();

/// That of the torch package.
std::filesystem::path torch_folder();

/// NAME=VALUE settings with which the worker finds LibTorch. Throws BadInput if torch is gone, or is not the
/// release that the worker was built against: LibTorch keeps no ABI from one to the next.
std::vector<std::string> worker_environment();

/// In the worker: undoes those settings, so that a subject in another Python loads its own LibTorch.
void restore_environment();

/// Changes whenever the worker is built or installed again.
std::string build_fingerprint();

}  // namespace gdncheck
