#pragma once

#include "harness/subjects/subject.hpp"

namespace gdncheck {

/// An adapter or python:FILE:FUNCTION, in processes of the interpreter `python`: one, or one per rank under
/// torchrun. Throws BadInput if it cannot be loaded.
std::unique_ptr<Subject> make_python_subject(const std::string& name, const std::string& python);

}  // namespace gdncheck
