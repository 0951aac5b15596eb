#include "harness/scenario/node.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "harness/common/errors.hpp"
#include "harness/common/text.hpp"
#include "harness/scenario/limits.hpp"

namespace gdncheck {
namespace {

constexpr std::size_t kShownBytes = 80;
constexpr std::size_t kKeysPerObject = 1000;

/// Finds what the library would accept silently, without building the document.
class StrictReader : public nlohmann::json_sax<Json> {
 public:
  std::string problem;

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& key) override {
    if (!m_open.back().insert(key).second)
      problem = fmt::format("the key \"{}\" appears twice; keep one", key);
    if (m_open.back().size() > kKeysPerObject)
      problem = fmt::format("an object has over {} keys", kKeysPerObject);
    return problem.empty();
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();
    problem = fmt::format("not JSON in UTF-8: {:.300}", message.substr(message.find(']') + 2));
    return false;
  }

 private:
  bool enter() {
    m_open.emplace_back();
    if (m_open.size() > limits::kNesting) problem = fmt::format("nested over {} deep", limits::kNesting);
    return problem.empty();
  }
  bool leave() {
    m_open.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> m_open;
};

}  // namespace

Json parse_json(std::string_view text, const std::string& origin) {
  StrictReader reader;
  if (!Json::sax_parse(text, &reader, Json::input_format_t::json, /*strict=*/true,
                       /*ignore_comments=*/true)) {
    throw BadInput(fmt::format("{}: {}", origin, reader.problem));
  }
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

std::string compact_json(const Json& value) {
  std::string text = value.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  RE2::GlobalReplace(&text, R"(\[\n +(-?\d))", R"([\1)");
  RE2::GlobalReplace(&text, R"(\n +(-?\d))", R"( \1)");
  RE2::GlobalReplace(&text, R"((\d)\n +\])", R"(\1])");
  return text + "\n";
}

Node::Node(const Json& value, std::string origin, std::string path)
    : m_value(&value), m_origin(std::move(origin)), m_path(std::move(path)) {}

void Node::refuse(std::string_view remedy) const {
  std::string shown = m_value->dump(-1, ' ', /*ensure_ascii=*/true);
  if (shown.size() > kShownBytes) shown = shown.substr(0, kShownBytes) + "...";
  throw BadInput(fmt::format("{}: {} = {}: {}", m_origin, m_path, shown, remedy));
}

void Node::require_object() const {
  if (!m_value->is_object()) refuse("expected an object, {...}.");
}

void Node::allow_only(const std::vector<std::string>& keys) const {
  for (const auto& [key, node] : members()) {
    if (std::ranges::count(keys, key) == 0) node.refuse("unknown key. " + suggest(key, keys));
  }
}

std::optional<Node> Node::find(const std::string& key) const {
  require_object();
  const auto found = m_value->find(key);
  if (found == m_value->end()) return std::nullopt;
  return Node(*found, m_origin, m_path + "." + key);
}

Node Node::at(const std::string& key) const {
  std::optional<Node> node = find(key);
  if (!node) refuse(fmt::format("add the key \"{}\".", key));
  return *node;
}

std::vector<std::pair<std::string, Node>> Node::members() const {
  require_object();
  std::vector<std::pair<std::string, Node>> members;
  for (const auto& [key, value] : m_value->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Node(value, m_origin, m_path + "." + key));
  }
  return members;
}

std::vector<Node> Node::elements() const {
  if (!m_value->is_array()) refuse("expected a list, [...].");
  if (std::ssize(*m_value) > limits::kSegments)
    refuse(fmt::format("the limit is {} entries.", limits::kSegments));
  std::vector<Node> nodes;
  for (const Json& value : *m_value)
    nodes.emplace_back(value, m_origin, fmt::format("{}[{}]", m_path, nodes.size()));
  return nodes;
}

bool Node::boolean() const {
  if (!m_value->is_boolean()) refuse("expected true or false, without quotes.");
  return m_value->get<bool>();
}

std::int64_t Node::integer(std::int64_t least, std::int64_t most) const {
  // As a double, so that 512.0 is accepted and 2^64 - 1 does not wrap.
  const double value = m_value->is_number() ? m_value->get<double>() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
    refuse(fmt::format("expected a whole number from {} to {}.", least, most));
  }
  return static_cast<std::int64_t>(value);
}

std::vector<std::int64_t> Node::integers(std::int64_t least, std::int64_t most) const {
  if (!m_value->is_array()) refuse("expected a list of whole numbers.");
  std::vector<std::int64_t> values;
  for (const Json& value : *m_value) {
    values.push_back(
        Node(value, m_origin, fmt::format("{}[{}]", m_path, values.size())).integer(least, most));
  }
  return values;
}

double Node::number(double least, double most) const {
  if (!m_value->is_number() || m_value->get<double>() < least || m_value->get<double>() > most) {
    refuse(fmt::format("expected a number from {:g} to {:g}.", least, most));
  }
  return m_value->get<double>();
}

std::string Node::text() const {
  if (!m_value->is_string()) refuse("expected text in quotes.");
  return m_value->get<std::string>();
}

std::size_t Node::choice(std::span<const std::string_view> names) const {
  const std::string word = lowercase(text());
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) refuse("unknown value. " + suggest(word, {names.begin(), names.end()}));
  return found - names.begin();
}

void Node::read(const std::string& key, bool& field) const {
  if (const auto node = find(key)) field = node->boolean();
}

}  // namespace gdncheck
