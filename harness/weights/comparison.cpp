#include "harness/weights/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace gdncheck {
namespace {

using references::NamedTensors;

constexpr std::string_view kTextModel = "model.language_model.";

bool has_prefix(const NamedTensors& tensors, std::string_view prefix) {
  const auto next = tensors.lower_bound(std::string(prefix));
  return next != tensors.end() && next->first.starts_with(prefix);
}

/// Gives `tensors` the text prefix that `other` has.
void lengthen_prefix(NamedTensors& tensors, const NamedTensors& other) {
  if (has_prefix(tensors, kTextModel) || !has_prefix(other, kTextModel)) return;
  for (auto& [name, tensor] : std::exchange(tensors, {})) {
    const bool is_text = name.starts_with("model.") && !name.starts_with("model.visual.");
    tensors[is_text ? std::string(kTextModel) + name.substr(name.find('.') + 1) : name] = tensor;
  }
}

/// Where `other` has experts one by one, replaces the stacks in `tensors` by views.
void separate_experts(NamedTensors& tensors, const NamedTensors& other) {
  for (const auto& [name, stack] : NamedTensors(tensors)) {
    const bool is_fused = name.ends_with(".experts.gate_up_proj");
    if (!is_fused && !name.ends_with(".experts.down_proj")) continue;
    const std::string prefix = name.substr(0, name.rfind('.') + 1);
    if (stack.dim() != 3 || stack.size(1) < 2 || other.contains(name) || !has_prefix(other, prefix + "0.") ||
        has_prefix(tensors, prefix + (is_fused ? "0.gate" : "0.down"))) {
      continue;
    }
    tensors.erase(name);
    const std::vector<std::string> matrices =
        is_fused ? std::vector<std::string>{"gate", "up"} : std::vector<std::string>{"down"};
    for (std::int64_t expert = 0; expert < stack.size(0); ++expert) {
      const auto parts = stack[expert].chunk(std::ssize(matrices));
      for (std::size_t i = 0; i < matrices.size(); ++i) {
        tensors[fmt::format("{}{}.{}_proj.weight", prefix, expert, matrices[i])] = parts[i];
      }
    }
  }
}

/// A tied head is the embedding table under a second name, which only some writers store.
void drop_tied_head(NamedTensors& tensors, const NamedTensors& other) {
  const auto head = tensors.find("lm_head.weight");
  if (head == tensors.end() || other.contains(head->first)) return;
  const auto is_same_table = [&](const auto& entry) {
    return entry.first.ends_with(".embed_tokens.weight") &&
           find_difference(entry.second, head->second).change == WeightChange::none;
  };
  if (std::ranges::any_of(tensors, is_same_table)) tensors.erase(head);
}

/// The other tensors of "A.B." for "A.B.C.weight", under their short names.
NamedTensors neighbours_of(const std::string& name, const NamedTensors& tensors) {
  const std::size_t last_dot = name.rfind('.');
  const std::size_t module_end =
      last_dot == std::string::npos || last_dot == 0 ? std::string::npos : name.rfind('.', last_dot - 1);
  NamedTensors neighbours;
  if (module_end == std::string::npos || name.find(".layers.") > module_end) return neighbours;
  const std::string module = name.substr(0, module_end + 1);
  for (auto next = tensors.lower_bound(module); next != tensors.end() && next->first.starts_with(module);
       ++next) {
    if (next->first != name) neighbours[next->first.substr(module.size())] = next->second;
  }
  return neighbours;
}

std::string describe(const std::string& name, const Difference& difference) {
  std::string text = name + " " + difference.description;
  if (difference.largest == 0) return text;
  return fmt::format("{}; by up to {:.2g}, {:.3g} ulp", text, difference.largest, difference.ulps);
}

}  // namespace

bool is_mtp(const std::string& name) {
  return name.starts_with("mtp.") || name.find(".mtp.") != std::string::npos;
}

bool WeightComparison::passed() const {
  const bool has_whole_mtp = missing_mtp.empty() || missing_mtp.size() == mtp_total;
  return matched > 0 && missing.empty() && unexpected.empty() && different.empty() && has_whole_mtp;
}

double WeightComparison::largest(double Difference::*field) const {
  double largest = 0;
  for (const auto* group : {&tolerated, &different}) {
    for (const auto& [name, difference] : *group) largest = std::max(largest, difference.*field);
  }
  return largest;
}

std::string WeightComparison::summary() const {
  return fmt::format(
      "{}/{} tensors match, {}/{} of them GDN's; {} differ, {} missing{}, {} unexpected; largest difference "
      "{:.2g}, {:.3g} ulp",
      matched, total, gdn_matched, gdn_total, different.size(), missing.size() + missing_mtp.size(),
      missing_mtp.empty() ? "" : fmt::format(" ({} of the {} MTP tensors)", missing_mtp.size(), mtp_total),
      unexpected.size(), largest(&Difference::largest), largest(&Difference::ulps));
}

std::map<std::string, double> WeightComparison::figures() const {
  return {{"tensors", total},
          {"matched", matched},
          {"gdn_tensors", gdn_total},
          {"gdn_matched", gdn_matched},
          {"different", different.size()},
          {"missing", missing.size()},
          {"missing_mtp", missing_mtp.size()},
          {"unexpected", unexpected.size()},
          {"largest_difference", largest(&Difference::largest)},
          {"largest_ulps", largest(&Difference::ulps)}};
}

std::vector<std::string> WeightComparison::details() const {
  std::vector<std::string> lines;
  for (const auto& [name, difference] : different) lines.push_back(describe(name, difference));
  for (const std::string& name : missing) lines.push_back(name + " is missing");
  for (const std::string& name : unexpected) lines.push_back(name + " is unexpected");
  for (const std::string& name : missing_mtp) lines.push_back(name + " is missing (MTP)");
  for (const auto& [name, difference] : tolerated)
    lines.push_back(describe(name, difference) + " (tolerated)");
  return lines;
}

WeightComparison compare_weights(NamedTensors source, NamedTensors copy, double tolerated_ulps) {
  for (const auto align : {lengthen_prefix, separate_experts, drop_tied_head}) {
    align(source, copy);
    align(copy, source);
  }

  WeightComparison result{.total = source.size()};
  for (const auto& [name, tensor] : source) {
    const bool is_gdn = name.find(".linear_attn.") != std::string::npos;
    result.gdn_total += is_gdn ? 1 : 0;
    result.mtp_total += is_mtp(name) ? 1 : 0;
    const auto found = copy.extract(name);
    if (!found) {
      (is_mtp(name) ? result.missing_mtp : result.missing).push_back(name);
      continue;
    }
    const Difference difference =
        find_difference(tensor, found.mapped().to(tensor.device()), neighbours_of(name, source));
    const bool is_megatrons_shift =
        difference.change == WeightChange::shift_rounding && name.ends_with("linear_attn.norm.weight");
    if (!is_megatrons_shift && !(difference.is_rounding() && difference.ulps <= tolerated_ulps)) {
      result.different[name] = difference;
      continue;
    }
    if (difference.change != WeightChange::none) result.tolerated[name] = difference;
    ++result.matched;
    result.gdn_matched += is_gdn ? 1 : 0;
  }
  for (const auto& [name, tensor] : copy) result.unexpected.push_back(name);
  return result;
}

}  // namespace gdncheck
