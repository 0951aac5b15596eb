#include "harness/runner/replay.hpp"

#include <fmt/format.h>

#include <cerrno>

#include "harness/common/text.hpp"
#include "harness/scenario/built_in.hpp"

namespace gdncheck {
namespace {

namespace fs = std::filesystem;

std::string path_word(const fs::path& path) {
  return shell_word((path.native().starts_with('-') ? "./" : "") + path.string());
}

std::string option(std::string_view name, const std::string& value) {
  if (value.empty()) return "";
  return fmt::format(" {}{}{}", name, value.starts_with('-') ? '=' : ' ', shell_word(value));
}

}  // namespace

std::string program_word() {
  const fs::path program = program_invocation_name;
  // Reports get published, and need not say where the checkout was.
  const fs::path relative = program.is_absolute() ? program.lexically_relative(fs::current_path()) : program;
  if (relative == program || relative.empty() || *relative.begin() == "..")
    return shell_word(program.string());
  return shell_word(relative.has_parent_path() ? relative.string() : "./" + relative.string());
}

std::string replay_command(const Case& test, const SubjectOptions& subject, const CaseOptions& options) {
  if (!subject.stored.empty()) {
    return fmt::format("{} judge {}{}{}{}", program_word(), path_word(subject.stored),
                       option("--filter", test.name), option("--name", subject.name),
                       subject.forward_only ? " --forward-only" : "");
  }
  return fmt::format("{} run {}{}{}{}{}", program_word(), path_word(shortest_name(test.file)),
                     option("--filter", test.name), option("--subject", subject.name),
                     option("--python", subject.python),
                     option("--timeout", options.timeout ? fmt::format("{}", *options.timeout) : ""));
}

}  // namespace gdncheck
