#include "reports/writers.hpp"

#include <array>

#include "reports/json.hpp"

namespace gdncheck::reports {

std::span<const Writer> writers() {
  static constexpr std::array kWriters = {
      Writer{"results.json", write_json},
      Writer{"junit.xml", write_junit},
      Writer{"report.md", write_markdown},
      Writer{"report.html", write_html},
  };
  return kWriters;
}

}  // namespace gdncheck::reports
