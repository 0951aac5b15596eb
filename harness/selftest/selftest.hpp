#pragma once

#include "harness/runner/worker_client.hpp"

// The harness's test of itself. Each part prints what it finds, and says whether that is good enough.
namespace gdncheck {

/// Injects each fault into `subject` and runs `cases` until `detections` of them have failed. All faults must
/// be detected, nine in ten named, and none given another's name.
bool test_detection(WorkerClient& worker, const SubjectOptions& subject, const std::vector<Case>& cases,
                    const std::vector<std::string>& faults, int detections);

/// Finds the smallest error in one layer's gradient that fails a 24-layer model. There must be one.
bool test_sensitivity(WorkerClient& worker, const SubjectOptions& subject);

/// Runs `count` random cases that the subject supports, from `first_seed` on. None may fail. The scenario of
/// one that does is written to `out`, if that is given.
bool test_false_alarms(WorkerClient& worker, const SubjectOptions& subject, int count,
                       std::uint64_t first_seed, const std::filesystem::path& out);

}  // namespace gdncheck
