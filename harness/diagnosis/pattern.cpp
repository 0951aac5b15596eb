#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "harness/diagnosis/diagnose.hpp"

namespace gdncheck {
namespace {

constexpr std::size_t kListed = 6;

template <class Item>
std::string listed(const std::vector<Item>& items) {
  const std::size_t shown = std::min(items.size(), kListed);
  return fmt::format("{}{}", fmt::join(std::span(items).first(shown), ", "),
                     items.size() > shown ? fmt::format(" and {} more", items.size() - shown) : "");
}

std::string which_tensors(const std::vector<Score>& scores) {
  std::vector<std::string> wrong;
  for (const Score& score : scores) {
    if (score.fails()) wrong.push_back(score.name);
  }
  return fmt::format("{}wrong: {}", wrong.front().starts_with("d.") ? "The forward pass is right; " : "",
                     listed(wrong));
}

std::string which_sequences(const Score& score, const Batch& batch) {
  std::vector<std::string> sequences;
  for (const std::int64_t sequence : score.failing_sequences) {
    sequences.push_back(fmt::format("{} ({} tokens)", sequence, batch.segments.at(sequence).length));
  }
  return fmt::format("in sequence{} {}", sequences.size() == 1 ? "" : "s", listed(sequences));
}

/// Counted from each sequence's start.
std::string which_tokens(const Score& score, const Batch& batch) {
  const Offsets offsets = batch.offsets();
  std::set<std::int64_t> tokens;
  bool are_all_last = true;
  for (std::int64_t row = 0; row < std::ssize(score.by_row); ++row) {
    if (score.by_row[row] <= 1) continue;
    const auto end = std::ranges::upper_bound(offsets, row);
    tokens.insert(row - *(end - 1));
    are_all_last = are_all_last && row + 1 == *end;
  }
  if (tokens.empty()) return "in no token by itself";
  if (are_all_last && *tokens.rbegin() > 0) return "only at a sequence's last token";
  if (tokens.size() <= kListed)
    return fmt::format("only at token{} {}", tokens.size() == 1 ? "" : "s", fmt::join(tokens, ", "));
  std::int64_t period = 0;
  for (const std::int64_t token : tokens) period = std::gcd(period, token - *tokens.begin());
  return fmt::format("at tokens {} to {}{}", *tokens.begin(), *tokens.rbegin(),
                     period > 1 ? fmt::format(", every {}", period) : "");
}

/// A cosine of 1 with another size is a lost or doubled factor.
std::string which_direction(const at::Tensor& actual, const at::Tensor& exact, const RowMask& real) {
  const auto data = [&](const at::Tensor& x) {
    return real.empty() ? x.to(at::kFloat) : x.to(at::kFloat).where(mask_tensor(real, x), 0);
  };
  const auto dot = [&](const at::Tensor& a, const at::Tensor& b) {
    return (data(a) * data(b)).sum(at::kDouble).item<double>();
  };
  const double own = std::sqrt(dot(actual, actual));
  const double theirs = std::sqrt(dot(exact, exact));
  if (own == 0 || theirs == 0) return own == 0 ? "It is all zero." : "It should be zero.";
  return fmt::format("Its size is {:.4g} of the oracle's, at a cosine of {:.5f}.", own / theirs,
                     dot(actual, exact) / own / theirs);
}

}  // namespace

std::string describe_pattern(Examination& exam, const Evidence& evidence) {
  const Batch& batch = exam.test.batch;
  const Score& first = *std::ranges::find_if(evidence.scores, &Score::fails);
  const std::string tensors = which_tensors(evidence.scores);
  if (first.only_actual_broken > 0) {
    return fmt::format("{}. {} is {}, in {} of {} pieces.", tensors, first.name, first.region,
                       first.only_actual_broken, first.only_actual_broken + first.finite);
  }
  std::vector<std::string> places;
  if (!first.failing_heads.empty() && std::ssize(first.failing_heads) < first.heads) {
    places.push_back(fmt::format("in head{} {} of {}", first.failing_heads.size() == 1 ? "" : "s",
                                 listed(first.failing_heads), first.heads));
  }
  if (!first.failing_sequences.empty()) places.push_back(which_sequences(first, batch));
  const Rows rows = role_of(first.name).rows;
  if (rows == Rows::tokens) places.push_back(which_tokens(first, batch));
  if (places.empty()) places.push_back("most in " + first.region);
  const at::Tensor& exact =
      exam.truth.baseline(evidence.view, evidence.outputs.routing).exact().tensors.at(first.name);
  return fmt::format("{}. {} is wrong {}. {}", tensors, first.name, fmt::join(places, "; "),
                     which_direction(evidence.outputs.tensors.at(first.name), exact, real_rows(batch, rows)));
}

}  // namespace gdncheck
