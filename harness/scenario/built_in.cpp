#include "harness/scenario/built_in.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "harness/common/errors.hpp"
#include "harness/common/files.hpp"

namespace gdncheck {
namespace {

namespace fs = std::filesystem;

bool is_built_in(const fs::path& name) {
  return !name.empty() && std::ranges::count(built_in_suites(), name.begin()->string()) > 0 &&
         !fs::exists(*name.begin()) && fs::exists(resource("scenarios") / name);
}

}  // namespace

std::vector<std::string> built_in_suites() {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(resource("scenarios"))) {
    if (entry.is_directory()) names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

fs::path find_scenarios(const fs::path& path) {
  if (fs::exists(path)) return path;
  if (is_built_in(path)) return resource("scenarios") / path;
  throw BadInput(fmt::format("cannot read {}: No such file or directory. The built-in suites are {}.",
                             path.string(), fmt::join(built_in_suites(), ", ")));
}

fs::path shortest_name(const fs::path& file) {
  if (!file.is_absolute()) return file;
  const fs::path name = file.lexically_relative(resource("scenarios"));
  return is_built_in(name) ? name : file;
}

}  // namespace gdncheck
