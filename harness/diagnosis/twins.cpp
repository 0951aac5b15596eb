#include "harness/diagnosis/twins.hpp"

#include <algorithm>
#include <chrono>

#include "harness/measure/reduce.hpp"
#include "harness/scenario/told.hpp"

namespace gdncheck {
namespace {

constexpr std::size_t kMostFaults = 4;
constexpr std::int64_t kFewTokens = 16;
constexpr std::chrono::seconds kBudget{60};
constexpr double kLeastProgress =
    0.97;  // a fault must cut the distance to this share, to be worth a next round
constexpr double kLeastExplained = 0.5;  // and all of them to this share, to be believed

class TwinSearch {
 public:
  TwinSearch(Examination& exam, const Evidence& evidence)
      : m_test(evidence.view == View::full_precision ? companion_case(Companion::fp32, exam.test)
                                                     : exam.test),
        m_evidence(evidence),
        m_inputs(as_told(m_test, exam.truth.inputs(evidence.view))),
        m_oracle_distance(
            distance(exam.truth.baseline(evidence.view, evidence.outputs.routing).exact().tensors)) {}

  Search run(FaultSet suspects) {
    std::erase_if(suspects, [&](const Injection* suspect) { return !suspect->applies(m_test); });
    // A few tokens may fit other faults as well, and only the whole search finds those.
    if (!suspects.empty() && m_test.batch.real_tokens() > kFewTokens)
      m_search.explanation = explain(suspects);
    FaultSet chosen;
    std::map<const Injection*, FaultSet> close_seconds;
    if (!m_search.explanation) m_search.explanation = explain(chosen);
    while (!m_search.explanation && chosen.size() < kMostFaults) {
      FaultSet best = nearest_additions(chosen);
      if (best.empty()) break;
      chosen.push_back(best.front());
      close_seconds[best.front()].assign(best.begin() + 1, best.end());
      m_search.explanation = explain(chosen);
    }
    if (m_search.explanation) find_rivals(*m_search.explanation, close_seconds);
    return m_search;
  }

 private:
  [[nodiscard]] Outputs run_twin(const FaultSet& faults, const references::Precision& precision) const {
    Job job = Job::reference(m_test, m_inputs, precision);
    job.layout = m_test.layout;
    job.routing = m_evidence.outputs.routing;
    for (const Injection* fault : faults) inject(*fault, job);
    return run_level(job);
  }

  /// Grows with the logarithm of each tensor's error, so that mending some tensors counts while others stay
  /// wrong.
  [[nodiscard]] double distance(const NamedTensors& twin) const {
    double sum = 0;
    for (const Score& score : m_evidence.scores) {
      const Role role = role_of(score.name);
      const at::Tensor& actual = m_evidence.outputs.tensors.at(score.name);
      const at::Tensor other = twin.contains(score.name) ? twin.at(score.name) : at::zeros_like(actual);
      const RowMask real = real_rows(m_test.batch, role.rows);
      const Cells error = mean_squares(role, actual, other);
      const Cells own = mean_squares(role, actual);
      const Cells theirs = mean_squares(role, other);
      double mismatch = 0;
      double cells = 0;
      for (std::size_t i = 0; i < error.values.size(); ++i) {
        if (!real.empty() && !real[i / error.heads]) continue;
        ++cells;
        if (std::isfinite(own.values[i]) != std::isfinite(theirs.values[i])) {
          mismatch += 1;
        } else if (std::isfinite(error.values[i]) && error.values[i] > 0) {
          mismatch += error.values[i] / (own.values[i] + theirs.values[i]);
        }
      }
      const double noise = std::clamp(score.noise, storage_error(m_test.dtype), 0.1);
      sum += std::log1p(mismatch / std::max(1.0, cells) / (noise * noise));
    }
    return sum;
  }

  double distance(const FaultSet& faults) {
    const auto [entry, is_new] = m_distances.try_emplace(faults, INFINITY);
    if (!is_new) return entry->second;
    ++m_search.tried;
    try {
      entry->second = distance(run_twin(faults, references::Precision::rounded(at::kFloat)).tensors);
    } catch (const std::exception&) {
      return INFINITY;  // a twin that cannot run explains nothing
    }
    return entry->second;
  }

  /// The faults that bring the twin nearest to the subject when added to `chosen`: the best, then its near
  /// ties.
  FaultSet nearest_additions(const FaultSet& chosen) {
    std::vector<std::pair<double, const Injection*>> ranked;
    for (const Injection& candidate : injections()) {
      if (!candidate.is_reproducible || !candidate.applies(m_test) ||
          std::ranges::count(chosen, &candidate) > 0)
        continue;
      m_search.ran_out_of_time = std::chrono::steady_clock::now() > m_deadline;
      if (m_search.ran_out_of_time) break;
      FaultSet extended = chosen;
      extended.push_back(&candidate);
      ranked.emplace_back(distance(extended), &candidate);
    }
    std::ranges::sort(ranked);
    FaultSet nearest;
    for (const auto& [value, candidate] : ranked) {
      if (value < kLeastProgress * distance(chosen) && value <= 1.2 * ranked.front().first + 0.5)
        nearest.push_back(candidate);
    }
    return nearest;
  }

  /// Judges the subject against the twin as it was judged against the oracle, with the twin's own noise.
  std::optional<Explanation> verify(const FaultSet& faults) {
    if ((faults.empty() && is_told_truly(m_test.batch)) ||
        !(distance(faults) < kLeastProgress * m_oracle_distance))
      return std::nullopt;
    Baseline twin(m_test, m_test.dtype, run_twin(faults, {}),
                  [&](const references::Precision& precision, const Baseline::Sink&) {
                    return run_twin(faults, precision);
                  });
    Explanation explanation{.faults = faults};
    std::int64_t finite = 0;
    std::int64_t shared_broken = 0;
    std::int64_t unshared_broken = 0;
    double error_before = 0;
    double error_after = 0;
    for (const Score& score : twin.compare(m_evidence.outputs.tensors)) {
      if (score.only_actual_broken > 0 && score.only_expected_broken + score.both_broken == 0)
        return std::nullopt;
      explanation.score = std::max(explanation.score, score.worst);
      finite += score.finite;
      shared_broken += score.both_broken;
      unshared_broken += score.only_actual_broken + score.only_expected_broken;
      const Score& before = *std::ranges::find(m_evidence.scores, score.name, &Score::name);
      if (before.fails()) {
        error_before += std::min(1.0, before.error);
        error_after += std::min(1.0, score.error);
      }
    }
    const double before = std::ranges::max(m_evidence.scores, {}, &Score::worst).worst;
    explanation.rests_on_nan = before <= 1;
    // An unstable twin is so noisy that anything would pass against it, so it must also be near in plain
    // terms.
    const bool is_nearer = explanation.rests_on_nan ||
                           (explanation.score <= kLeastExplained * before && error_after <= error_before);
    const bool is_sharp =
        error_after <= 0.25 * static_cast<double>(std::ranges::count_if(m_evidence.scores, &Score::fails));
    const bool fits =
        explanation.score <= 1 && finite > 0 && unshared_broken <= shared_broken && is_nearer && is_sharp;
    return fits ? std::optional(explanation) : std::nullopt;
  }

  /// `faults`, less those that are not needed, if they explain the evidence.
  std::optional<Explanation> explain(const FaultSet& faults) {
    std::optional<Explanation> whole = verify(faults);
    for (std::size_t i = 0; whole && i < faults.size(); ++i) {
      FaultSet fewer = faults;
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
      if (std::optional<Explanation> smaller = explain(fewer)) return smaller;
    }
    return whole;
  }

  void find_rivals(Explanation& explanation, std::map<const Injection*, FaultSet>& close_seconds) {
    for (const Injection* fault : explanation.faults) {
      for (const Injection* second : close_seconds[fault]) {
        FaultSet swapped = explanation.faults;
        std::ranges::replace(swapped, fault, second);
        if (second->fault != fault->fault && verify(swapped)) explanation.rivals[fault].push_back(second);
      }
    }
  }

  Case m_test;
  const Evidence& m_evidence;
  Inputs m_inputs;
  double m_oracle_distance;
  std::chrono::steady_clock::time_point m_deadline = std::chrono::steady_clock::now() + kBudget;
  std::map<FaultSet, double> m_distances;
  Search m_search;
};

}  // namespace

Search search_twins(Examination& exam, const Evidence& evidence, const FaultSet& suspects) {
  return TwinSearch(exam, evidence).run(suspects);
}

}  // namespace gdncheck
