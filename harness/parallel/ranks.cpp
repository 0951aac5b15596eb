#include "harness/parallel/ranks.hpp"

#include "harness/parallel/threads.hpp"
#include "references/model/rank_outputs.hpp"

namespace gdncheck {

using namespace references;

ModelOutputs run_sharded(const ModelJob& job, const RankHook& hook) {
  validate(job);
  std::vector<RankOutputs> outputs(job.layout.ranks());
  const auto run = [&](int rank, Communicators groups) {
    ModelJob own = job;
    if (hook) hook(job.layout.coordinate(rank), own, groups);
    outputs[rank] = run_rank(own, groups);
  };
  if (outputs.size() == 1) {
    run(0, {});
  } else {
    run_on_threads(job.layout.ranks(),
                   [&](int rank, Transport& transport) { run(rank, connect(job.layout, rank, transport)); });
  }
  return merge_outputs(job, std::move(outputs));
}

}  // namespace gdncheck
