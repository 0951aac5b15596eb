#include "harness/triage/read/records.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "harness/triage/read/characters.hpp"

namespace gdncheck::triage {
namespace {

constexpr std::size_t kProcesses = 1 << 14;
constexpr std::size_t kRankReach = 200;  // a rank that is named later in a line is not the line's own

// What loggers, launchers, consoles and mail put in front of a line.
const RE2 kPrefixes(
    R"((?:[ \t]*(?:>+|\(Pdb\)|(?:In |Out)\[\d+\]:|\(\w+ pid=\d+[^)]*\)|\[[A-Za-z_ ]+\d+\]:?)"
    R"(|\[[\d/-]*[ T]?\d+:\d\d[^\]]*\]|\[(?:INFO|DEBUG|WARNING|ERROR)[^\]]*\]|\[[\w./-]+\.(?:py|cpp|cc):\d+\]:?)"
    R"(|(?:INFO|DEBUG|WARNING|ERROR|CRITICAL)\b:?|(?:\d{4}-)?\d\d-\d\d[ T]\d\d:\d\d:\d\d[.,\d]*Z?)"
    R"(|[\w.-]+[-_]\d+ +\||\d{1,4}: ))*[ \t]*)",
    RE2::Latin1);
const RE2 kRank(R"((?i)\b(?:(?:p?cp|tp|dp|pp|global|local)[_ ]?)?rank["']?[ _=:]*\d{1,6}\b)", RE2::Latin1);
const RE2 kWorker(R"(Worker_\w{1,24}|\b(?:[DTP]P\d{1,4} ?)+\]|\[default\d{1,4}\]|^ *\d{1,4}: )", RE2::Latin1);
const RE2 kProcessId(R"(pid=\d{1,10})", RE2::Latin1);
const RE2 kValueStart(R"((?:torch\.)?(?:tensor|Size|array)\(|\[ *[-\d\[]|\(\d+,)", RE2::Latin1);
const RE2 kInsideList(R"([-\d\[\]).,]|nan|inf|(?:device|dtype|grad_fn|size)=)", RE2::Latin1);

/// The leftmost match, or nothing. Without groups, RE2 needs only its DFA.
std::string_view find(const RE2& pattern, std::string_view text, RE2::Anchor anchor = RE2::UNANCHORED) {
  re2::StringPiece match;
  if (!pattern.Match({text.data(), text.size()}, 0, text.size(), anchor, &match, 1)) return {};
  return {match.data(), match.size()};
}

std::string last_number(std::string_view text) {
  text = text.substr(0, text.find_last_of(kDigits) + 1);
  return std::string(text.substr(text.find_last_not_of(kDigits) + 1));
}

/// "2" for rank=2, and "cp0" for cp_rank=0.
std::string named_rank(std::string_view text) {
  const std::string_view match = find(kRank, text.substr(0, kRankReach));
  if (match.empty()) return "";
  std::string axis;
  for (const char letter : match.substr(0, match.find_first_of("_ rR"))) axis += to_lower(letter);
  return (axis.size() > 3 ? "" : axis) + last_number(match);
}

std::string process_name(std::string_view prefix) {
  if (prefix.size() < 3) return "";
  if (std::string rank = named_rank(prefix); !rank.empty()) return rank;
  if (const std::string_view worker = find(kWorker, prefix); !worker.empty()) {
    if (worker.starts_with("Worker_")) return std::string(worker.substr(worker.find('_') + 1));
    const bool is_axes = worker.find('P') != std::string_view::npos;
    return is_axes ? std::string(worker.substr(0, worker.size() - 1)) : last_number(worker);
  }
  const std::string_view id = find(kProcessId, prefix);
  return id.empty() ? "" : "pid " + last_number(id);
}

/// A record that the process's next line may continue.
struct Pending {
  Record record;
  std::int64_t open_brackets = 0;
  std::string known_rank;  // for a process that its prefix names only by id

  [[nodiscard]] bool is_continued_by(std::string_view line) const {
    if (record.text.empty()) return false;
    if (record.text.back() == '\\') return true;
    if (open_brackets > 0) return !find(kInsideList, line, RE2::ANCHOR_START).empty();
    return !is_digit(record.text.back()) && !find(kValueStart, line, RE2::ANCHOR_START).empty();
  }

  void append(std::string_view line, std::int64_t number) {
    if (record.text.ends_with('\\')) record.text.pop_back();
    if (!record.text.empty()) record.text += '\n';
    record.lines.emplace_back(record.text.size(), number);
    record.text += line;
    for (const char c : line)
      open_brackets += (c == '[' || c == '(' ? 1 : 0) - (c == ']' || c == ')' ? 1 : 0);
  }

  void flush(const std::function<void(const Record&)>& visit) {
    if (!record.text.empty()) visit(record);
    record.text.clear();
    record.lines.clear();
    open_brackets = 0;
  }
};

}  // namespace

std::int64_t Record::line_at(std::size_t position) const {
  return std::ranges::upper_bound(lines, position, {}, &decltype(lines)::value_type::first)[-1].second;
}

void for_each_record(std::string_view report, const std::function<void(const Record&)>& visit) {
  std::map<std::string, Pending> processes;
  Pending* previous = &processes[""];
  std::string plain;
  std::int64_t records = 0;
  for (std::int64_t number = 1; !report.empty();) {
    const std::int64_t own_number = number;
    number += take_plain_line(report, plain) ? 1 : 0;
    if (plain.empty()) continue;
    const std::string_view prefix = find(kPrefixes, plain, RE2::ANCHOR_START);
    const std::string_view line = std::string_view(plain).substr(prefix.size());
    if (line.empty()) continue;

    const std::string process = process_name(prefix);
    // A logger puts its prefix on only the first line of a message.
    if (process.empty() && previous->is_continued_by(line)) {
      previous->append(line, own_number);
      continue;
    }
    if (processes.size() > kProcesses) {
      for (auto& [name, pending] : processes) pending.flush(visit);
      processes.clear();
    }
    Pending& pending = *(previous = &processes[process]);
    if (!pending.is_continued_by(line)) {
      pending.flush(visit);
      pending.record.id = ++records;
      std::string rank = process.empty() || process.starts_with("pid") ? named_rank(line) : process;
      if (!process.empty() && !rank.empty()) pending.known_rank = rank;
      pending.record.rank = !rank.empty() ? rank : pending.known_rank.empty() ? process : pending.known_rank;
    }
    pending.append(line, own_number);
  }
  for (auto& [name, pending] : processes) pending.flush(visit);
}

}  // namespace gdncheck::triage
