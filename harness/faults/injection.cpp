#include <algorithm>

#include "harness/faults/catalogue.hpp"
#include "harness/faults/variants.hpp"
#include "harness/faults/wrappers.hpp"

namespace gdncheck {
namespace {

bool is_named(const Injection& injection, std::string_view name) {
  return name == injection.fault ||
         name == std::string(injection.fault) + "=" + std::string(injection.variant);
}

}  // namespace

bool is_injectable(std::string_view name) {
  return std::ranges::any_of(injections(),
                             [&](const Injection& injection) { return is_named(injection, name); });
}

const std::vector<Injection>& injections() {
  static const std::vector<Injection> kAll = [] {
    std::vector<Injection> all;
    for (const auto family :
         {boundary_injections, state_injections, gate_injections, attention_injections, convention_injections,
          parallel_injections, numeric_injections, lifecycle_injections}) {
      std::ranges::move(family(), std::back_inserter(all));
    }
    return all;
  }();
  return kAll;
}

std::vector<std::string> injectable_fault_ids() {
  std::vector<std::string> ids;
  for (const Injection& injection : injections()) {
    if (find_fault(injection.fault) != nullptr && std::ranges::count(ids, injection.fault) == 0)
      ids.emplace_back(injection.fault);
  }
  return ids;
}

const Injection* find_injection(std::string_view fault, const Case& test) {
  const auto found = std::ranges::find_if(injections(), [&](const Injection& injection) {
    return is_named(injection, fault) && injection.applies(test);
  });
  return found == injections().end() ? nullptr : &*found;
}

void inject(const Injection& injection, Job& job) {
  job.has_reference_ops = false;
  injection.apply(job);
}

}  // namespace gdncheck
