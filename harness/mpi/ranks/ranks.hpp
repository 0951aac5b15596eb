#pragma once

#include "harness/subjects/native.hpp"

// Our own subjects with each rank in a process of its own. ../link.hpp says how they are connected.
namespace gdncheck::mpi {

/// Under mpirun, an engine that sends a sharded model's ranks to their processes. Otherwise none.
Engine coordinator_engine(at::Device device, std::vector<std::string> faults);

/// The body of a rank's process. It ends only by throwing.
[[noreturn]] void serve_rank(const std::filesystem::path& address);

}  // namespace gdncheck::mpi
