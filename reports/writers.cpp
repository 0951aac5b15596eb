#include "reports/writers.hpp"

#include <array>

#include "reports/json.hpp"

namespace gdncheck::reports {

std::span<const Writer> writers() {
  static constexpr std::array kWriters = {
      Writer{"results.json", write_json},
  };
  return kWriters;
}

}  // namespace gdncheck::reports
