// Prefill and decode against one full pass: the sampler against the trainer.
#include <fmt/format.h>

#include "harness/checks/checks.hpp"
#include "harness/checks/lifecycle.hpp"

namespace gdncheck {
namespace {

/// For each real token, [tokens, 2]: |log p_sampler - log p_trainer| of the next token, and KL(sampler ||
/// trainer).
at::Tensor disagreement(const at::Tensor& sampler, const at::Tensor& trainer, const at::Tensor& tokens,
                        const Batch& batch) {
  constexpr std::int64_t kPiece = 1 << 25;
  const at::Tensor real = mask_tensor(real_rows(batch, Rows::tokens), tokens).nonzero().flatten();
  std::vector<at::Tensor> pieces;
  for (const at::Tensor& rows : real.split(kPiece / trainer.size(1) + 1)) {
    const at::Tensor log_p = sampler.index_select(0, rows).log_softmax(1, at::kDouble);
    const at::Tensor gap = log_p - trainer.index_select(0, rows).log_softmax(1, at::kDouble);
    const at::Tensor next = tokens.roll(-1, 0).index_select(0, rows).unsqueeze(1);
    pieces.push_back(at::cat({gap.gather(1, next).abs(), (log_p.exp() * gap).sum(1, true)}, 1));
  }
  return at::cat(pieces);
}

}  // namespace

Trial decoding_trial(Examination& exam, std::int64_t prefill) {
  Trial trial{.name = fmt::format("prefill-{}", prefill),
              .test = exam.test,
              .inputs = as_told(exam.test, exam.truth.inputs())};
  trial.inputs.errand = {.decoding = Decoding{prefill, exam.test.lifecycle.decode_steps},
                         .routing = exam.outputs.routing};
  return trial;
}

at::Tensor decoded_logits(Examination& exam, const Trial& trial) {
  if (!exam.subject.can_decode()) throw Unsupported("the subject has no cached decoding");
  exam.surroundings.announce("subject, " + trial.name, true);
  try {
    Outputs outputs = exam.subject.run(trial);
    exam.surroundings.announce("references", false);
    exam.outputs.paths.merge(outputs.paths);
    return outputs.tensors.at("logits");
  } catch (const Unsupported&) {
    exam.surroundings.announce("references", false);
    throw;
  }
}

Verdict check_decode(Examination& exam) {
  const std::vector<std::int64_t>& prefills = exam.test.lifecycle.prefills;
  const at::Tensor trainer = find_tensor(exam.outputs.tensors, "logits");
  if (prefills.empty() || !trainer.defined()) return std::nullopt;

  std::vector<Score> scores;
  std::vector<at::Tensor> gaps;
  for (const std::int64_t prefill : prefills) {
    const at::Tensor sampler = decoded_logits(exam, decoding_trial(exam, prefill));
    scores.push_back(exam.baseline().compare({{"logits", sampler}}).at(0));
    gaps.push_back(
        disagreement(sampler, trainer, exam.truth.inputs().tensors.at("input_ids"), exam.test.batch));
  }
  const std::vector<double> mean = to_doubles(at::cat(gaps).mean(0));
  const std::vector<double> largest = to_doubles(at::cat(gaps).amax(0));
  reports::CheckResult result = summarise(scores);
  const std::string figures =
      fmt::format("log-probability gap to the full pass {:.1e} (largest {:.1e}), KL {:.1e} (largest {:.1e})",
                  mean[0], largest[0], mean[1], largest[1]);
  result.figures = {
      {"mean_gap", mean[0]}, {"largest_gap", largest[0]}, {"mean_kl", mean[1]}, {"largest_kl", largest[1]}};
  if (const auto failed = std::ranges::find_if(scores, &Score::fails); failed != scores.end()) {
    const std::int64_t prefill = prefills[failed - scores.begin()];
    result.summary = fmt::format("after a prefill of {}, {}; {}", prefill, result.summary, figures);
    result.figures["failing_prefill"] = static_cast<double>(prefill);
  } else {
    result.summary = fmt::format("{} splits agree; {}", prefills.size(), figures);
  }
  result.headline = true;
  return result;
}

}  // namespace gdncheck
