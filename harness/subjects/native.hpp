#pragma once

#include "harness/subjects/subject.hpp"

namespace gdncheck {

/// Our kernels on `device`, inside our model, with these faults of the catalogue injected.
std::unique_ptr<Subject> make_native_subject(at::Device device, std::vector<std::string> faults = {});

}  // namespace gdncheck
