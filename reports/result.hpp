#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What was found in one case. Every writer reads these types and those of run.hpp, and nothing else.
namespace gdncheck::reports {

/// A check is `pass`, `fail` or `skip`. `error` is the harness's own failure, and says nothing of the
/// subject.
enum class Status : std::uint8_t { pass, fail, crash, timeout, skip, xfail, xpass, error };

std::string_view name(Status status);
std::optional<Status> status_named(std::string_view text);
/// Whether a run may hold this status and still succeed.
bool is_acceptable(Status status);

/// Where something went wrong. Unknown parts are empty.
struct Location {
  std::string tensor;
  std::string stage;
  std::string direction;  // "forward" or "backward"
  std::optional<std::int64_t> layer, sequence, head, rank;
  std::optional<std::int64_t> token;  // counted from the start of its sequence
};
std::string describe(const Location& location);

/// One tensor against the oracle.
struct TensorScore {
  std::string name;
  double error = 0;    // relative L2, over the whole tensor
  double noise = 0;    // the same for honest rounding
  double score = 0;    // the worst region's error as a share of its limit: above 1 fails
  std::string region;  // that region, in words
};

struct CheckResult {
  std::string name;
  Status status = Status::error;
  std::string summary;    // one line; for a skip, the reason
  bool headline = false;  // worth showing even when it passes
  std::map<std::string, double> figures;
  std::vector<TensorScore> tensors;
  std::vector<double> score_by_token;  // of the worst tensor, in up to 256 equal bins over the batch
  std::optional<Location> where;
};

/// A named cause or hazard.
struct Finding {
  std::string fault;               // an id of the fault catalogue, or "unexplained"
  std::string confidence;          // "confirmed" or "suspected"
  std::string severity = "error";  // or "warning"
  std::string explanation;
  std::string evidence;
  std::string fix;
  std::optional<Location> where;
};

/// Rows [start, start + length) of the batch. Rows in no span are padding.
struct Span {
  std::int64_t start = 0;
  std::int64_t length = 0;
};

struct CaseResult {
  std::string name;
  std::string file;  // its scenario
  std::string subject;
  Status status = Status::error;
  std::string message;                          // why it crashed, was skipped or failed as expected
  std::map<std::string, std::string> settings;  // level, model, dtype, attention, layout
  std::int64_t tokens = 0;
  std::int64_t sequence_count = 0;
  std::vector<Span> sequences;     // the first 4,096
  std::vector<std::string> paths;  // the subject's code paths that ran
  std::vector<CheckResult> checks;
  std::vector<Finding> findings;
  std::string log;  // the end of the worker's stdout and stderr
  double seconds = 0;
  std::string replay;       // the shell command that runs this case again
  std::string fingerprint;  // changes with the case's scenario
};

/// Null if the case has no such check.
const CheckResult* find_check(const CaseResult& result, std::string_view name);
/// The largest share of its limit that a tensor used; nothing if none was measured.
std::optional<double> worst_score(const CaseResult& result);
/// The case's name without its matrix values.
std::string scenario_name(const CaseResult& result);

}  // namespace gdncheck::reports
