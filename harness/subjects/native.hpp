#pragma once

#include "harness/subjects/subject.hpp"

namespace gdncheck {

/// Takes the place of `run_level`, once a trial has become a job.
using Engine = std::function<Outputs(const Trial&, Job&)>;

/// Our kernels on `device`, inside our model, with these faults of the catalogue injected.
std::unique_ptr<Subject> make_native_subject(at::Device device, std::vector<std::string> faults = {},
                                             Engine engine = {});

}  // namespace gdncheck
