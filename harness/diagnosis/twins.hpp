#pragma once

#include "harness/checks/examination.hpp"
#include "harness/faults/injection.hpp"

// A twin is the oracle's code, packed and sharded like the subject, told what it was told, with faults
// injected.
namespace gdncheck {

using FaultSet = std::vector<const Injection*>;

struct Explanation {
  FaultSet faults;  // empty: what the subject was told is enough to explain it
  /// For each of `faults`, others that would do as well in its place.
  std::map<const Injection*, FaultSet> rivals;
  double score = 0;           // of the subject against the twin
  bool rests_on_nan = false;  // only the places of non-finite values tell the twin from the oracle
};

struct Search {
  std::optional<Explanation> explanation;
  int tried = 0;
  bool ran_out_of_time = false;
};

/// Looks for the smallest set of faults whose twin matches the evidence to within rounding.
Search search_twins(Examination& exam, const Evidence& evidence, const FaultSet& suspects);

}  // namespace gdncheck
