#pragma once

#include <filesystem>
#include <string>
#include <vector>

// The suites that ship with the program go by their bare names, such as "smoke" or "smoke/model.json".
namespace gdncheck {

/// `path` if it exists, or else the built-in suite or scenario of that name. Throws BadInput if there is
/// neither.
std::filesystem::path find_scenarios(const std::filesystem::path& path);

/// The other way round: the bare name of a file that was found by one.
std::filesystem::path shortest_name(const std::filesystem::path& file);

std::vector<std::string> built_in_suites();

}  // namespace gdncheck
