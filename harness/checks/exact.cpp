#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "harness/checks/checks.hpp"
#include "harness/measure/reduce.hpp"

// Where the maths says that a change cannot matter, the bits must stay the same.
namespace gdncheck {
namespace {

/// What two runs must have in common.
struct Sameness {
  Companion companion;
  std::function<bool(const std::string&)> selects;
  bool ignores_underflow = false;
};

struct Difference {
  std::optional<reports::Location> first;  // nothing if the bits are the same
  std::vector<Score> scores;               // of the difference against rounding noise, if they are not
  bool follows_residue = false;
  bool has_underflow = false;  // that was ignored

  [[nodiscard]] bool is_forward() const { return first && !role_of(first->tensor).is_gradient; }
  [[nodiscard]] bool exceeds_noise() const { return std::ranges::any_of(scores, &Score::fails); }
};

/// Less the sequences in which the two runs chose different experts, which is judged by the routing check.
RowMask comparable_rows(const Batch& batch, Companion companion, const Outputs& a, const Outputs& b,
                        Rows rows) {
  RowMask mask = unchanged_rows(companion, batch, rows);
  const Offsets offsets = batch.offsets();
  for (const auto& [layer, experts] : a.routing) {
    if (rows != Rows::tokens || !b.routing.contains(layer)) continue;
    const at::Tensor differs =
        (std::get<0>(experts.sort(1)) != std::get<0>(b.routing.at(layer).sort(1))).any(1);
    for (const std::int64_t row : references::index_values(differs.nonzero())) {
      const auto end = std::ranges::upper_bound(offsets, row);
      if (mask[row]) std::fill(mask.begin() + *(end - 1), mask.begin() + *end, false);
    }
  }
  return mask;
}

/// The tensors that are unequal in a row that counts, in the order of computation. A GPU is waited for once.
std::vector<std::string> unequal_tensors(const std::vector<std::string>& names, const Outputs& a,
                                         const Outputs& b, const std::map<Rows, RowMask>& masks) {
  std::vector<at::Tensor> by_row;
  for (const std::string& name : names) {
    const at::Tensor& x = a.tensors.at(name);
    const std::int64_t rows = role_of(name).rows == Rows::other ? 1 : x.size(0);
    by_row.push_back((x != b.tensors.at(name)).reshape({rows, -1}).view(at::kByte).amax(1));
  }
  if (names.empty()) return {};
  const at::Tensor host = at::cat(by_row).cpu();
  const std::uint8_t* differs = host.const_data_ptr<std::uint8_t>();
  std::vector<std::string> unequal;
  for (const std::string& name : names) {
    bool is_unequal = false;
    for (const bool counts : masks.at(role_of(name).rows)) is_unequal |= *differs++ != 0 && counts;
    if (is_unequal) unequal.push_back(name);
  }
  return unequal;
}

/// Whether the backward pass, by the time it reaches `last`, has left fp32's rounding, and no more, on tokens
/// whose gradient is zero. FLA 0.5.2 does, taking the sums of dg as a total less a running sum. That
/// residue depends on those tokens, and the layers below rightly carry it to the earlier ones.
bool leaves_residue(Examination& exam, const Outputs& a, const Outputs& b, Companion companion,
                    const std::string& last) {
  const bool has_layers_below = applies(Companion::layers, exam.test);
  if (!has_layers_below || !role_of(last).is_gradient) return false;
  // Redrawn neighbours keep their cotangents; redrawn later tokens do not.
  const RowMask has_gradient = companion == Companion::prefix_changed
                                   ? unchanged_rows(companion, exam.test.batch, Rows::tokens)
                                   : real_rows(exam.test.batch, Rows::tokens);
  bool is_found = false;
  for (const std::string& name : exam.baseline().exact().order) {
    const Role role = role_of(name);
    for (const Outputs* run : {&a, &b}) {
      if (!role.is_gradient || role.rows != Rows::tokens || !run->tensors.contains(name)) continue;
      const Cells squares = mean_squares(role, run->tensors.at(name));
      double gradient = 0;
      double residue = 0;
      for (std::size_t i = 0; i < squares.values.size(); ++i)
        (has_gradient[i / squares.heads] ? gradient : residue) += squares.values[i];
      if (!(std::sqrt(residue) <= std::numeric_limits<float>::epsilon() * std::sqrt(gradient))) return false;
      is_found |= residue > 0;
    }
    if (name == last) break;
  }
  return is_found;
}

/// Whether, in every cell that counts, the two differ by less than fp32 could resolve in that cell. A scale
/// that a chunk's tokens share does that, by moving the point at which values underflow.
bool differs_by_underflow(const Role& role, const at::Tensor& x, const at::Tensor& y,
                          const RowMask& counted) {
  const Cells sizes = mean_squares(role, x);
  const Cells changes = mean_squares(role, y, x);
  const double resolution = std::pow(std::numeric_limits<float>::epsilon(), 2);
  for (std::size_t i = 0; i < sizes.values.size(); ++i) {
    if (counted[i / sizes.heads] && !(changes.values[i] <= resolution * sizes.values[i])) return false;
  }
  return true;
}

Difference find_difference(Examination& exam, const Outputs& a, const Outputs& b, const Sameness& sameness) {
  const Batch& batch = exam.test.batch;
  std::map<Rows, RowMask> masks = {{Rows::other, {true}}};
  for (const Rows rows : {Rows::tokens, Rows::segments})
    masks[rows] = comparable_rows(batch, sameness.companion, a, b, rows);
  std::vector<std::string> names = exam.baseline().exact().order;
  std::erase_if(names, [&](const std::string& name) {
    return !a.tensors.contains(name) || !b.tensors.contains(name) || !sameness.selects(name);
  });
  Difference difference;
  for (const std::string& name : unequal_tensors(names, a, b, masks)) {
    const at::Tensor& x = a.tensors.at(name);
    const at::Tensor& y = b.tensors.at(name);
    const Role role = role_of(name);
    // NaN in both runs is the finite check's business.
    at::Tensor differs = (x != y).logical_and(~x.isnan().logical_and(y.isnan()));
    differs = differs.reshape({x.size(0), role.has_heads ? x.size(1) : 1, -1}).any(2);
    if (role.rows != Rows::other) differs = differs.logical_and(mask_tensor(masks[role.rows], differs));
    const at::Tensor places = differs.nonzero();
    if (places.size(0) == 0) continue;
    if (sameness.ignores_underflow && differs_by_underflow(role, x, y, masks[role.rows])) {
      difference.has_underflow = true;
      continue;
    }
    reports::Location& where = difference.first.emplace(locate(name));
    locate_row(batch.offsets(), role.rows, places[0][0].item<std::int64_t>(), where);
    if (role.has_heads) where.head = places[0][1].item<std::int64_t>();
    difference.scores = exam.baseline().compare(
        b.tensors, {.selects = sameness.selects, .against = &a.tensors, .rows = [&](Rows rows) {
                      return masks.at(rows);
                    }});
    difference.follows_residue = leaves_residue(exam, a, b, sameness.companion, name);
    break;
  }
  return difference;
}

/// `exemption` says why the bits may differ, if they may. The difference is then held to the measured limit.
reports::CheckResult judge(const Difference& difference, std::string_view change,
                           std::string_view exemption) {
  if (!difference.first) {
    return verdict(true,
                   fmt::format(fmt::runtime(difference.has_underflow
                                                ? "identical {}, but for underflow below fp32's resolution"
                                                : "bit-identical {}"),
                               change));
  }
  const double worst = worst_of(difference.scores)->value();
  const bool is_excused = !exemption.empty() && !difference.exceeds_noise();
  reports::CheckResult result = verdict(
      is_excused,
      is_excused
          ? fmt::format("not bit-identical {}, but within {:.0f}% of the limit for rounding ({})", change,
                        100 * worst, exemption)
          : fmt::format("{} differs {}, {}", describe(*difference.first), change,
                        std::isinf(worst) ? "and is not always finite"
                                          : fmt::format("by up to {:.3g}x the limit for rounding", worst)));
  result.headline = is_excused;
  result.figures = {{"bit_identical", 0}, {"score", worst}};
  if (!is_excused) result.where = difference.first;
  return result;
}

/// Atomic sums in a backward pass are no excuse for the forward pass.
std::string_view exemption(const Examination& exam, const Difference& difference) {
  if (!(difference.is_forward() ? exam.repeats_forward : exam.repeats_backward))
    return "the subject does not repeat itself";
  if (difference.follows_residue) return "the subject leaves fp32's rounding on tokens that have no gradient";
  return exam.test.has_layers() && exam.test.model.moe ? "other tokens change the experts' matrix sizes" : "";
}

/// A large model's gradients would not fit a third time.
Outputs only_selected(Outputs run, const std::function<bool(const std::string&)>& selects) {
  std::erase_if(run.tensors, [&](const auto& entry) { return !selects(entry.first); });
  run.replicas.clear();
  return run;
}

/// Atomic sums that seldom move a rounding can get through the repeat check. So before a difference within
/// the noise counts against a subject, the run that showed it is repeated too.
void confirm_repeating(Examination& exam, const Difference& difference, const Outputs& run,
                       const Sameness& sameness) {
  if (!difference.first || difference.exceeds_noise() || !exemption(exam, difference).empty()) return;
  const Difference again = find_difference(exam, run, exam.run(sameness.companion), sameness);
  exam.repeats_forward = exam.repeats_forward && !again.is_forward();
  exam.repeats_backward = exam.repeats_backward && !again.first;
}

}  // namespace

Verdict check_repeat(Examination& exam) {
  const Outputs again = exam.run(Companion::repeat);
  const bool is_routed_alike = comparable_rows(exam.test.batch, Companion::repeat, exam.outputs, again,
                                               Rows::tokens) == real_rows(exam.test.batch, Rows::tokens);
  const auto selects = [&](const std::string& name) {
    return is_routed_alike || role_of(name).rows != Rows::other;
  };
  const Difference difference = find_difference(exam, exam.outputs, again, {Companion::repeat, selects});
  exam.repeats_forward = is_routed_alike && !difference.is_forward();
  exam.repeats_backward = is_routed_alike && !difference.first;
  return judge(difference, "in a second run", "so the exact checks use that limit");
}

Verdict check_isolation(Examination& exam) {
  const auto selects = [](const std::string& name) { return role_of(name).rows != Rows::other; };
  Verdict result;
  for (const Companion companion : {Companion::even_changed, Companion::odd_changed}) {
    if (!applies(companion, exam.test)) continue;
    const Outputs changed = only_selected(exam.run(companion), selects);
    const Difference difference = find_difference(exam, exam.outputs, changed, {companion, selects});
    confirm_repeating(exam, difference, changed, {companion, selects});
    if (!result || difference.first)
      result = judge(difference, "when other sequences and padding change", exemption(exam, difference));
    if (result->status == reports::Status::fail) break;
  }
  return result;
}

Verdict check_causality(Examination& exam) {
  if (!applies(Companion::prefix, exam.test)) return std::nullopt;
  const auto selects = [](const std::string& name) {
    return role_of(name).rows == Rows::tokens || name == "d.initial_state";
  };
  const Outputs before =
      only_selected(exam.test.backward ? exam.run(Companion::prefix) : exam.outputs, selects);
  const Outputs after = only_selected(exam.run(Companion::prefix_changed), selects);
  const char* change = "when later tokens change";
  // A pivoted solve, or a scale taken from a whole chunk, lets later tokens move a rounding and no more.
  if (amplifies_later_tokens(exam.test)) {
    return judge(find_difference(exam, before, after, {Companion::prefix_changed, selects}), change,
                 "though they were made far larger");
  }
  const Difference difference = find_difference(
      exam, before, after,
      {Companion::prefix_changed, selects, /*ignores_underflow=*/exam.test.dtype != Dtype::fp32});
  confirm_repeating(exam, difference, after, {Companion::prefix_changed, selects});
  if (exam.test.backward) confirm_repeating(exam, difference, before, {Companion::prefix, selects});
  return judge(difference, change, exemption(exam, difference));
}

}  // namespace gdncheck
