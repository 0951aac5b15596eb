#pragma once

#include <filesystem>

#include "harness/subjects/subject.hpp"

namespace gdncheck {

/// The outputs that someone wrote into an export's `folder`.
std::unique_ptr<Subject> make_stored_subject(const std::filesystem::path& folder, bool forward_only);

}  // namespace gdncheck
