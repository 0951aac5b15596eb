#include <fmt/format.h>

#include "harness/checks/checks.hpp"

// Choices among near-equal logits flip under honest rounding, so a flip is judged by the oracle's margin.
namespace gdncheck {
namespace {

constexpr std::int64_t kTop = 5;
// A margin is the difference of two logits, and the largest logits are rounded most coarsely.
constexpr double kMarginDeviations = 12;

/// The real rows whose shortfall rounding cannot explain.
std::vector<std::int64_t> beyond_noise(Examination& exam, const std::string& name,
                                       const std::vector<double>& shortfall) {
  const Cells& expected = exam.baseline().expected_error(name);
  const RowMask real = real_rows(exam.test.batch, Rows::tokens);
  std::vector<std::int64_t> rows;
  for (std::int64_t row = 0; row < expected.rows; ++row) {
    if (real[row] && !(shortfall[row] <= kMarginDeviations * std::sqrt(expected.at(row, 0))))
      rows.push_back(row);
  }
  return rows;
}

reports::Location locate_token(const Examination& exam, const std::string& name, std::int64_t row) {
  reports::Location where = locate(name);
  locate_row(exam.test.batch.offsets(), Rows::tokens, row, where);
  return where;
}

}  // namespace

ArgmaxCounts count_argmax(const at::Tensor& logits, const at::Tensor& reference, const Batch& batch) {
  const auto [largest, choice] = logits.max(1, /*keepdim=*/true);
  const at::Tensor top = std::get<0>(reference.topk(std::min(kTop, reference.size(1)), 1));
  const at::Tensor chosen = reference.gather(1, choice).where(largest.isfinite(), -INFINITY).squeeze(1);
  const at::Tensor real = mask_tensor(real_rows(batch, Rows::tokens), chosen);
  const auto count = [&](const at::Tensor& holds) {
    return holds.logical_and(real).sum().item<std::int64_t>();
  };
  return {.positions = batch.real_tokens(),
          .agreeing = count(chosen >= top.select(1, 0)),
          .in_top_five = count(chosen >= top.select(1, -1)),
          .shortfall = to_doubles(top.select(1, 0) - chosen)};
}

Verdict check_argmax(Examination& exam) {
  const at::Tensor logits = find_tensor(exam.outputs.tensors, "logits");
  if (!logits.defined()) return std::nullopt;
  const ArgmaxCounts counts =
      count_argmax(logits, exam.baseline().exact().tensors.at("logits"), exam.test.batch);
  const std::vector<std::int64_t> wrong = beyond_noise(exam, "logits", counts.shortfall);
  reports::CheckResult result =
      verdict(wrong.empty(),
              fmt::format("{1}/{0} agree with the oracle, {2}/{0} in its top 5; {3} flips beyond rounding",
                          counts.positions, counts.agreeing, counts.in_top_five, wrong.size()));
  result.headline = true;
  result.figures = {{"positions", counts.positions},
                    {"agreeing", counts.agreeing},
                    {"in_top_5", counts.in_top_five},
                    {"beyond_rounding", wrong.size()}};
  if (!wrong.empty()) result.where = locate_token(exam, "logits", wrong.front());
  return result;
}

Verdict check_routing(Examination& exam) {
  if (exam.outputs.routing.empty()) return std::nullopt;
  reports::CheckResult result;
  std::size_t wrong = 0;
  std::int64_t flipped = 0;
  for (const auto& [layer, experts] : exam.outputs.routing) {
    const std::string name = fmt::format("layers.{}.router", layer);
    const at::Tensor& logits = exam.baseline().exact().tensors.at(name);
    // Rank by rank, so that an expert chosen twice falls short too.
    const at::Tensor best = std::get<0>(logits.topk(experts.size(1), 1));
    const at::Tensor chosen = std::get<0>(logits.gather(1, experts).sort(1, /*descending=*/true));
    const at::Tensor shortfall = (best - chosen).abs().amax(1);
    const at::Tensor real = mask_tensor(real_rows(exam.test.batch, Rows::tokens), shortfall);
    flipped += (shortfall > 0).logical_and(real).sum().item<std::int64_t>();
    const std::vector<std::int64_t> rows = beyond_noise(exam, name, to_doubles(shortfall));
    if (!rows.empty() && wrong == 0) result.where = locate_token(exam, name, rows.front());
    wrong += rows.size();
  }
  const std::int64_t choices = exam.test.batch.real_tokens() * std::ssize(exam.outputs.routing);
  result.status = wrong == 0 ? reports::Status::pass : reports::Status::fail;
  result.summary = fmt::format("{}/{} choices of experts are the oracle's; {} flips beyond rounding",
                               choices - flipped, choices, wrong);
  result.headline = true;
  result.figures = {{"choices", choices}, {"flipped", flipped}, {"beyond_rounding", wrong}};
  return result;
}

}  // namespace gdncheck
