#include "harness/triage/read/reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "harness/common/errors.hpp"
#include "harness/common/text.hpp"
#include "harness/triage/read/assignments.hpp"
#include "harness/triage/signatures.hpp"

namespace gdncheck::triage {
namespace {

constexpr std::size_t kFactsAtEachEnd = 200;  // of a rank's log
constexpr std::size_t kMostKept = 200'000;
constexpr std::size_t kValuesOfASetting = 8;
constexpr std::size_t kRanksOfASignature = 64;

/// Whether it may change from one call of a kernel to the next.
bool is_per_call(const Fact& fact) {
  return fact.is_list || fact.key == "tokens" || fact.key == "sequence_length" || fact.key == "rows" ||
         fact.key == "segments" || fact.key == "last_offset" || fact.key == "outcome";
}

class Reader {
 public:
  void read(const Record& record) {
    m_found.clear();
    m_assignments.read(record, m_found);
    const bool is_call = std::ranges::any_of(m_found, is_per_call);
    if (is_call) {
      if (const std::string_view outcome = stated_outcome(record.text); !outcome.empty()) {
        m_found.push_back(fact_at(record, record.text, "outcome"));
        m_found.back().text = outcome;
      }
    }
    // A trial keeps all its own settings, however often they are repeated.
    const bool is_trial = is_call && m_found.back().key == "outcome";
    for (Fact& fact : m_found) {
      if (is_per_call(fact) || (is_trial && !fact.numbers.empty())) {
        keep_call(std::move(fact));
      } else {
        keep_setting(std::move(fact));
      }
    }
    for (const Signature* signature : matching_signatures(record.text)) read_signature(*signature, record);
  }

  Facts finish() {
    for (auto& [rank, log] : m_logs) {
      for (Fact& fact : log.first) m_kept.push_back(std::move(fact));
      for (Fact& fact : log.last) {
        if (fact.record != log.cut_record) m_kept.push_back(std::move(fact));
      }
    }
    std::ranges::stable_sort(m_kept, {}, &Fact::line);
    Facts facts;
    facts.skipped = m_skipped;
    for (Fact& fact : m_kept) facts.add(std::move(fact));
    return facts;
  }

 private:
  struct Log {
    std::vector<Fact> first;
    std::deque<Fact> last;
    std::int64_t cut_record = -1;  // part of it is gone, so the rest could mislead
  };

  void keep_call(Fact fact) {
    const bool has_room = m_count < kMostKept;
    if (!has_room && !m_logs.contains(fact.rank)) {
      ++m_skipped;
      return;
    }
    Log& log = m_logs[fact.rank];
    const bool ends_first = !log.first.empty() && log.first.back().record == fact.record;
    ++m_count;
    if (has_room && log.last.empty() && (log.first.size() < kFactsAtEachEnd || ends_first)) {
      log.first.push_back(std::move(fact));
      return;
    }
    log.last.push_back(std::move(fact));
    if (log.last.size() <= (has_room ? kFactsAtEachEnd : 16)) return;
    log.cut_record = log.last.front().record;
    log.last.pop_front();
    --m_count;
    ++m_skipped;
  }

  void keep_setting(Fact fact) {
    auto& values = m_settings[fact.key];
    if (values.size() < kValuesOfASetting && values.emplace(fact.text, fact.numbers).second) {
      m_kept.push_back(std::move(fact));
    }
  }

  /// A symptom is kept once for each rank. Anything else is kept a few times in all.
  void read_signature(const Signature& signature, const Record& record) {
    std::set<std::string>& seen = m_signatures[&signature];
    const bool is_by_rank = signature.role == Role::symptom;
    const std::string mark = is_by_rank ? record.rank : std::to_string(seen.size());
    const std::size_t most = is_by_rank                        ? kRanksOfASignature
                             : signature.role == Role::figures ? kValuesOfASetting
                                                               : 1;
    if (seen.size() >= most || seen.contains(mark)) return;
    const std::optional<Match> match = locate(signature, record.text);
    if (!match) return;
    Fact fact = fact_at(record, match->whole, std::string(signature.key));
    fact.text = match->group.substr(0, 160);
    if (signature.role == Role::figures) {
      for (std::string_view rest = match->group; !rest.empty();) {
        const std::optional<List> list = take_bare_list(rest);
        if (list) fact.numbers.insert(fact.numbers.end(), list->numbers.begin(), list->numbers.end());
        if (!list) rest.remove_prefix(1);
      }
      if (fact.numbers.empty() || std::ranges::max(fact.numbers) > 1e9) return;
      fact.is_list = true;
      fact.text.clear();
    }
    seen.insert(mark);
    m_kept.push_back(std::move(fact));
  }

  AssignmentReader m_assignments;
  std::vector<Fact> m_found;
  std::vector<Fact> m_kept;
  std::map<std::string, Log> m_logs;
  std::map<std::string, std::set<std::pair<std::string, std::vector<double>>>> m_settings;
  std::map<const Signature*, std::set<std::string>> m_signatures;
  std::size_t m_count = 0;
  std::int64_t m_skipped = 0;
};

}  // namespace

Facts read_report(std::string_view report) {
  const std::string_view head = report.substr(0, 1024);
  if (head.starts_with("\x1f\x8b"))
    throw BadInput("the report is compressed. Pipe it in: zcat FILE | gdncheck reproduce -");
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff") ||
      4 * std::ranges::count(head, '\0') > std::ssize(head)) {
    throw BadInput("the report is UTF-16, or is not text. Save it as UTF-8.");
  }
  Reader reader;
  for_each_record(report, [&](const Record& record) { reader.read(record); });
  return reader.finish();
}

void set_fact(Facts& facts, const std::string& setting) {
  const std::size_t equals = setting.find('=');
  const std::string key = setting.substr(0, equals);
  const Facts given = read_report(setting);
  std::vector<Fact> found;
  if (const Signature* signature = find_signature(key);
      signature != nullptr && signature->role != Role::figures) {
    const bool is_value = signature->role == Role::value;
    if (is_value && given.has(key)) found.push_back(*given.first(key));
    if (!is_value && lowercase(setting) == key + "=true") found.push_back({.key = key, .text = key});
  }
  for (const auto& [name, same] : given.by_key()) {
    if (find_term(name.substr(0, name.find(".shape"))) != nullptr)
      found.insert(found.end(), same.begin(), same.end());
  }
  if (found.empty()) {
    std::vector<std::string> keys = term_keys();
    for (const Signature& signature : signatures()) keys.emplace_back(signature.key);
    const bool is_known = std::ranges::count(keys, key) > 0;
    throw BadInput(
        fmt::format("--set {}: {}", setting,
                    is_known ? "this is no value of that key. Write it as in tp=2, cu_seqlens=[0,7,20], "
                               "q=(1,512,32,128), fla=0.5.0, model=Qwen3.5-4B or non_finite=true."
                             : "unknown key. " + suggest(key, keys)));
  }
  for (Fact& fact : found) {
    fact.origin = Origin::set;
    fact.line = fact.record = 0;
    fact.source = setting;
    facts.add(std::move(fact));
  }
}

}  // namespace gdncheck::triage
