#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace gdncheck::triage {

/// One statement of a report: a line without its log prefixes and markup, and the lines that continue it.
struct Record {
  std::string text;
  std::string rank;
  std::int64_t id = 0;  // from 1; a line of the file may hold several records
  std::vector<std::pair<std::size_t, std::int64_t>> lines;  // where in `text` each starts, and its number

  [[nodiscard]] std::int64_t line_at(std::size_t position) const;
};

/// Each process's records come in order, however their lines were interleaved.
void for_each_record(std::string_view report, const std::function<void(const Record&)>& visit);

}  // namespace gdncheck::triage
