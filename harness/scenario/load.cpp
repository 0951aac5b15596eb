#include "harness/scenario/load.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "harness/common/errors.hpp"
#include "harness/common/files.hpp"
#include "harness/common/text.hpp"
#include "harness/scenario/built_in.hpp"
#include "harness/scenario/limits.hpp"
#include "harness/scenario/parse.hpp"

namespace gdncheck {
namespace {

namespace fs = std::filesystem;

/// One value of one axis.
struct Setting {
  std::string label;
  Json patch;  // merged into the scenario
};
using Axis = std::vector<Setting>;

/// {"a": {"b": value}} for the path "a.b".
Json nest(const Node& axis, const std::string& path, const Json& value) {
  if (!matches_regex(R"(^\w+(\.\w+){0,3}$)", path)) axis.refuse("name a key, such as \"parallel.tp\".");
  Json patch;
  Json* place = &patch;
  std::istringstream keys(path);
  for (std::string key; std::getline(keys, key, '.');) place = &(*place)[key];
  *place = value;
  return patch;
}

/// A list of values for the key that `name` spells, or an object of labelled changes to the whole scenario.
Axis read_axis(const std::string& name, const Node& node) {
  Axis axis;
  if (node.json().is_object()) {
    for (const auto& [label, patch] : node.members()) {
      if (patch.find("name") || patch.find("matrix"))
        patch.refuse("a variant cannot set \"name\" or \"matrix\".");
      axis.push_back({label, patch.json()});
    }
  } else {
    const std::string key = name.substr(name.rfind('.') + 1);
    if (name == "name" || name.starts_with("matrix")) node.refuse("this key cannot vary.");
    for (const Node& element : node.elements()) {
      const Json& value = element.json();
      std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      if (value.is_structured() || text.find('/') != std::string::npos)
        text = fmt::format("#{}", axis.size());
      axis.push_back({fmt::format("{}={}", key, text), nest(node, name, value)});
    }
  }
  if (axis.empty()) node.refuse("an empty axis would run nothing. Give it a value.");
  return axis;
}

std::vector<Axis> read_axes(const Node& matrix) {
  std::vector<Axis> axes;
  std::size_t cases = 1;
  for (const auto& [name, node] : matrix.members()) {
    cases *= std::max<std::size_t>(1, node.json().size());
    if (cases > limits::kCasesPerScenario) {
      matrix.refuse(fmt::format("this makes over {} cases. Split the scenario.", limits::kCasesPerScenario));
    }
    axes.push_back(read_axis(name, node));
  }
  return axes;
}

void expand(const Json& scenario, std::span<const Axis> axes, const fs::path& file, Splits splits,
            std::vector<Case>& cases) {
  if (axes.empty()) {
    try {
      cases.push_back(parse_case(scenario, file, splits));
    } catch (const BadInput& error) {
      throw BadInput(fmt::format("{} (in case {:.200})", error.what(), scenario["name"].get<std::string>()));
    }
    return;
  }
  for (const Setting& setting : axes.front()) {
    Json variant = scenario;
    variant.merge_patch(setting.patch);
    variant["name"] = fmt::format("{},{}", scenario["name"].get<std::string>(), setting.label);
    expand(variant, axes.subspan(1), file, splits, cases);
  }
}

/// Folders may also hold checkpoints, the schema and the output of earlier runs.
std::vector<fs::path> scenario_files(const fs::path& folder) {
  std::vector<fs::path> files;
  const auto options = fs::directory_options::follow_directory_symlink;
  for (auto entry = fs::recursive_directory_iterator(folder, options); entry != fs::end(entry); ++entry) {
    const fs::path& path = entry->path();
    const std::string name = lowercase(path.filename().string());
    if (name.starts_with('.') || (entry->is_directory() && fs::exists(path / "config.json"))) {
      entry.disable_recursion_pending();
    } else if (name.ends_with(".json") &&
               !matches_regex(R"(^(results|diagnosis|(.*\.)?schema)\.json$)", name)) {
      files.push_back(path);
    }
  }
  if (files.empty()) throw BadInput(fmt::format("{} holds no scenario (*.json)", folder.string()));
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::vector<Case> expand_scenario(const Json& scenario, const fs::path& file, Splits splits) {
  const Node root(scenario, file.string());
  const std::optional<Node> matrix = root.find("matrix");
  if (!matrix) return {parse_case(scenario, file, splits)};
  Json base = scenario;
  base.erase("matrix");
  base["name"] = root.at("name").text();
  // The short form of a preset would be lost under a change to one of its keys.
  if (const auto model = root.find("model"); model && model->json().is_string()) {
    base["model"] = {{"preset", model->text()}};
  }
  std::vector<Case> cases;
  expand(base, read_axes(*matrix), file, splits, cases);
  return cases;
}

std::vector<Case> load_cases(const std::vector<fs::path>& paths, Splits splits) {
  std::vector<Case> cases;
  std::map<std::string, fs::path> file_by_name;
  for (const fs::path& named : paths) {
    const fs::path path = find_scenarios(named);
    for (const fs::path& file : fs::is_directory(path) ? scenario_files(path) : std::vector{path}) {
      const Json scenario = parse_json(read_file(file, limits::kScenarioBytes), file.string());
      for (Case& test : expand_scenario(scenario, file, splits)) {
        if (const auto [other, is_new] = file_by_name.emplace(test.name, file); !is_new) {
          throw BadInput(fmt::format("{}: the case \"{}\" is also in {}. Give each a name of its own.",
                                     file.string(), test.name, other->second.string()));
        }
        cases.push_back(std::move(test));
      }
    }
  }
  return cases;
}

bool is_selected(const std::string& name, const std::vector<std::string>& patterns) {
  const auto selects = [&](const std::string& pattern) {
    return pattern == name || matches_glob(pattern, name);
  };
  return patterns.empty() || std::ranges::any_of(patterns, selects);
}

std::vector<Case> filter_cases(std::vector<Case> cases, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::none_of(cases, [&](const Case& test) { return is_selected(test.name, {pattern}); })) {
      throw BadInput(fmt::format("no case matches \"{}\". Names look like \"{}\", and * stands for any text.",
                                 pattern, cases.at(0).name));
    }
  }
  std::erase_if(cases, [&](const Case& test) { return !is_selected(test.name, patterns); });
  return cases;
}

}  // namespace gdncheck
