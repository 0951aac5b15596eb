#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "reports/tables/tables.hpp"
#include "reports/terminal.hpp"
#include "reports/verdict.hpp"
#include "reports/writers.hpp"

// GitHub's Markdown. A comment there holds 65,536 characters, which the budgets below add up to less than.
namespace gdncheck::reports {
namespace {

constexpr std::size_t kTableBytes = 4000;  // for each of ten
constexpr std::size_t kFailureBytes = 16000;
constexpr std::size_t kTextCharacters = 300;
constexpr std::size_t kDetailCharacters = 3000;

/// More backticks than `text` has in a row, and at least `least`.
std::string fence_for(std::string_view text, std::size_t least) {
  std::size_t run = 0;
  for (const char c : text) {
    run = c == '`' ? run + 1 : 0;
    least = std::max(least, run + 1);
  }
  std::string fence(least, '`');
  return fence;
}

/// Whether GitHub leaves the word alone: no markup, link, mention, emoji or reference to an issue.
bool is_plain(std::string_view word) {
  const auto is_letter = [&](std::size_t i) {
    return i < word.size() && std::isalnum(static_cast<unsigned char>(word[i])) != 0;
  };
  for (std::size_t i = 0; i < word.size(); ++i) {
    const char c = word[i];
    const bool is_harmless = is_letter(i) || static_cast<unsigned char>(c) >= 0x80 ||
                             std::string_view(",.;=%/+-()'\"?").find(c) != std::string_view::npos ||
                             (c == '_' && is_letter(i - 1) && is_letter(i + 1)) ||
                             (c == ':' && i + 1 == word.size());
    if (!is_harmless) return false;
  }
  return word.find("www.") == std::string_view::npos;
}

/// Backslashes would not stop a mention or a link, so doubtful words become code.
std::string as_text(std::string_view text, bool is_in_table = false) {
  std::string whole = printable(text);
  if (whole.size() > kTextCharacters) whole = fmt::format("{:.{}}...", whole, kTextCharacters);
  std::vector<std::string> words;
  std::istringstream stream(whole);
  for (std::string word; stream >> word;) {
    if (!is_plain(word)) {
      const std::string fence = fence_for(word, 1);
      word = fmt::format("{0}{1}{2}{1}{0}", fence, fence.size() > 1 ? " " : "", word);
    }
    for (std::size_t at = 0; is_in_table && (at = word.find('|', at)) != std::string::npos; at += 2)
      word.insert(at, "\\");
    words.push_back(std::move(word));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

std::string_view sign(Status status) {
  return status == Status::pass ? "✅" : is_acceptable(status) ? "⚠️" : "❌";
}

bool has_failure(const Row& row) {
  return std::ranges::any_of(row,
                             [](const Cell& cell) { return cell.status && !is_acceptable(*cell.status); });
}

std::string draw(const Row& row) {
  std::string line = "|";
  for (const Cell& cell : row) {
    line += fmt::format(" {}{} |", cell.status ? fmt::format("{} ", sign(*cell.status)) : "",
                        as_text(cell.text, true));
  }
  return line + '\n';
}

std::string left_out(std::size_t count, std::string_view noun) {
  return count == 0 ? ""
                    : fmt::format("\nreport.html has {}.\n", counted(count, fmt::format("more {}", noun)));
}

std::string draw(Table table) {
  std::string out = fmt::format("\n### {}\n\n", table.title);
  if (!table.note.empty()) out += as_text(table.note) + "\n\n";
  if (table.rows.empty()) return out;
  Row header;
  for (const std::string& column : table.columns) header.push_back({column});
  std::string grid = draw(header) + draw(Row(header.size(), {"---"}));
  if (grid.size() > kTableBytes) return out + left_out(table.rows.size(), "row");

  // If rows must be left out, they are not the failing ones.
  std::size_t bytes = grid.size();
  for (std::size_t i = 0; i < table.rows.size() && bytes <= kTableBytes; ++i)
    bytes += draw(table.rows[i]).size();
  if (bytes > kTableBytes) std::ranges::stable_partition(table.rows, has_failure);
  std::size_t shown = 0;
  for (; shown < table.rows.size(); ++shown) {
    const std::string line = draw(table.rows[shown]);
    if (grid.size() + line.size() > kTableBytes) break;
    grid += line;
  }
  return out + grid + left_out(table.rows.size() - shown, "row");
}

std::string failures(const RunResult& run) {
  std::string out;
  std::size_t omitted = 0;
  for (const CaseResult& result : run.cases) {
    if (is_acceptable(result.status)) continue;
    if (omitted == 0) {
      std::string details;
      for (const std::string& line : lines_of(terminal_details(result))) {
        details +=
            fmt::format("{:.{}}\n", line.substr(line.find_first_not_of(' ') < 4 ? 0 : 4), kDetailCharacters);
      }
      const std::string block =
          fmt::format("\n{0} {1}: {2} on {3}\n\n{4}text\n{5}{4}\n", sign(result.status), name(result.status),
                      as_text(result.name), as_text(result.subject), fence_for(details, 3), details);
      if (out.size() + block.size() <= kFailureBytes) {
        out += block;
        continue;
      }
    }
    ++omitted;
  }
  return out.empty() && omitted == 0 ? "" : "\n### Failures\n" + out + left_out(omitted, "failure");
}

}  // namespace

std::string write_markdown(const RunResult& run) {
  const Verdict verdict = verdict_of(run);
  std::string out = fmt::format("## {} gdncheck: {}\n\n**{}** {}{}.\n",
                                sign(verdict.outcome == Outcome::pass ? Status::pass : Status::fail),
                                verdict.word, as_text(verdict.reason), counted(std::ssize(run.cases), "case"),
                                run.cases.empty() ? "" : ": " + Tally(run.cases).text());
  for (Table& table : tables_of(run)) out += draw(std::move(table));
  return out + failures(run);
}

}  // namespace gdncheck::reports
