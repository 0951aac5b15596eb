#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reports/result.hpp"

namespace gdncheck {

/// A known way to get a Gated DeltaNet model wrong. injection.hpp has the ways to commit it.
struct Fault {
  std::string_view id;
  std::string_view kind;  // the family: leak, meta, tail, ...
  std::string_view explanation;
  std::string_view fix;
};

std::span<const Fault> faults();
std::vector<std::string> fault_ids();
/// Null for an unknown id.
const Fault* find_fault(std::string_view id);

/// A finding that carries the catalogue's explanation and fix.
reports::Finding name_fault(std::string_view id, bool is_confirmed, std::string evidence);

}  // namespace gdncheck
