#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Numbers and lists as programs print them and as people type them. Nothing is evaluated but the arithmetic
// here. Each function moves `text` past what it read, and leaves it alone if it read nothing.
namespace gdncheck::triage {

/// The values of names such as T, for lists such as [0, T, 2 * T].
using Symbols = std::map<std::string, double, std::less<>>;

struct List {
  std::vector<double> numbers;     // flattened; NaN for a symbol that is not known
  std::optional<std::size_t> gap;  // the first place at which some are left out
  bool is_size = false;            // torch.Size(...)
  bool is_tensor = false;          // tensor(...) or array(...)
  std::string dtype;               // a tensor's, if it prints one
};

/// 17,477 or 32K or 2^16 or 4 * 1024.
std::optional<double> take_count(std::string_view& text, const Symbols& symbols);

/// In brackets, with or without a constructor around them.
std::optional<List> take_list(std::string_view& text, const Symbols& symbols);

/// "0 / 300 / 512", or "300, 212 and 488". At least two numbers.
std::optional<List> take_bare_list(std::string_view& text);

/// 2.7.0+cu128. cuDNN's 91900 is given as 9.19.0.
std::optional<std::string> take_version(std::string_view& text, bool is_cudnn);

/// Moves past `word` if that is next, whatever its case.
bool take(std::string_view& text, std::string_view word);
void skip(std::string_view& text, std::string_view characters);

}  // namespace gdncheck::triage
