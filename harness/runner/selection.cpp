#include "harness/runner/selection.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include "harness/common/errors.hpp"
#include "harness/common/text.hpp"
#include "harness/scenario/load.hpp"
#include "reports/text.hpp"

namespace gdncheck {
namespace {

void read_shard(const std::string& text, reports::Part& part) {
  if (!RE2::FullMatch(text, R"((\d{1,6})/(\d{1,6}))", &part.shard, &part.shards) || part.shards == 0 ||
      part.shard > part.shards) {
    throw BadInput(fmt::format("--shard {}: write I/N with I up to N, such as 2/4.", text));
  }
  // CI matrices count from 1 and Slurm arrays from 0. Either way, N of them cover the suite.
  if (part.shard == 0) part.shard = part.shards;
}

}  // namespace

Selection::Selection(std::vector<Case> suite, std::vector<std::string> filters, const std::string& shard)
    : m_filters(std::move(filters)) {
  if (!shard.empty()) read_shard(shard, m_part);
  const std::int64_t all = std::ssize(suite);
  m_filtered = filter_cases(std::move(suite), m_filters);
  std::string contents;
  for (std::int64_t i = 0; i < std::ssize(m_filtered); ++i) {
    m_names.insert(m_filtered[i].name);
    contents += fingerprint(m_filtered[i].source);
    // In turn, since the cases of one scenario cost about the same and scenarios differ widely.
    if (i % m_part.shards + 1 == m_part.shard) m_taken.push_back(&m_filtered[i]);
  }
  if (m_taken.empty()) {
    throw BadInput(fmt::format("--shard {} is empty: there is only {} to share. Use fewer shards.", shard,
                               reports::counted(std::ssize(m_filtered), "case")));
  }
  m_part.selection = fingerprint(contents);
  m_part.planned = std::ssize(m_taken);
  m_part.filtered_out = all - std::ssize(m_filtered);
}

bool Selection::lacks(const std::string& name) const {
  return !m_names.contains(name) && is_selected(name, m_filters);
}

}  // namespace gdncheck
