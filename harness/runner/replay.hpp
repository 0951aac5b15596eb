#pragma once

#include "harness/runner/worker_client.hpp"

namespace gdncheck {

/// How the user called this program, as a word of a shell command.
std::string program_word();

/// The shell command that runs this case alone, from the current folder.
std::string replay_command(const Case& test, const SubjectOptions& subject, const CaseOptions& options);

}  // namespace gdncheck
