#include <ATen/DeviceAccelerator.h>

#include <cstdlib>

#include "harness/levels/model.hpp"
#include "harness/mpi/link.hpp"
#include "harness/mpi/ranks/ranks.hpp"
#include "harness/mpi/ranks/wire.hpp"
#include "harness/ops/ops.hpp"
#include "harness/parallel/collectives.hpp"
#include "harness/scenario/parse.hpp"

namespace gdncheck::mpi {
namespace {

class LinkTransport final : public Transport {
 public:
  LinkTransport(Link& link, at::Device device) : m_link(link), m_device(device) {}

  void send(int to, Message message) override {
    m_link.send(to, Parcel{message.label, {{"x", message.tensor}}}.pack());
  }

  Message receive(int from) override {
    const Parcel parcel = Parcel::unpack(m_link.receive(from).second, m_device);
    return {parcel.fields, parcel.tensors.at("x")};
  }

 private:
  Link& m_link;
  at::Device m_device;
};

/// The ranks of a host take its GPUs in turn.
at::Device own_gpu() {
  if (const std::string obstacle = ops::cuda_obstacle(); !obstacle.empty())
    throw std::runtime_error(obstacle);
  const char* local_rank = std::getenv(kLocalRankVariable);
  const auto index = static_cast<c10::DeviceIndex>(std::stoi(local_rank == nullptr ? "0" : local_rank) %
                                                   at::accelerator::deviceCount());
  at::accelerator::setDeviceIndex(index);
  return {at::kCUDA, index};
}

Parcel run_request(Parcel request, Link& link, NamedTensors& weights) {
  const nlohmann::json& fields = request.fields;
  const at::Device device = fields.at("on_gpu") ? own_gpu() : at::Device(at::kCPU);
  if (fields.contains("weights")) weights.clear();
  for (auto& [key, tensor] : request.tensors) tensor = tensor.to(device);
  if (fields.contains("weights")) weights = request.get_named(fields["weights"]);

  Case test =
      parse_case(Json::parse(fields.at("scenario").get<std::string>()), fields.at("file").get<std::string>());
  fields.at("dtype").get_to(test.dtype);
  fields.at("backward").get_to(test.backward);
  fields.at("attention").get_to(test.attention);
  Trial trial{.test = test, .inputs = get_inputs(request), .fill = fields.at("fill")};
  trial.inputs.weights = weights;

  Parcel reply;
  const auto run_own_rank = [&, rank = fields.at("rank").get<int>()](const Trial& /*trial*/, Job& job) {
    LinkTransport transport(link, device);
    references::Communicators groups = connect(job.layout, rank, transport);
    references::ModelJob model = model_job(job);
    for (const RankHook& hook : job.rank_hooks) hook(job.layout.coordinate(rank), model, groups);
    put_outputs(references::run_rank(model, groups), reply);
    return Outputs();
  };
  const Outputs outputs = make_native_subject(device, fields.at("faults"), run_own_rank)->run(trial);
  reply.fields["paths"] = outputs.paths;
  return reply;
}

}  // namespace

void serve_rank(const std::filesystem::path& address) {
  Link link(address);
  NamedTensors weights;
  while (true) {
    Parcel request = Parcel::unpack(link.receive(kCoordinator).second, at::kCPU);
    Parcel reply;
    try {
      reply = run_request(std::move(request), link, weights);
    } catch (const Unsupported& reason) {
      reply.fields["unsupported"] = reason.what();
    } catch (const c10::Error& error) {
      reply.fields["raised"] = error.what_without_backtrace();
    } catch (const std::exception& error) {
      reply.fields["raised"] = error.what();
    }
    link.send(kCoordinator, reply.pack());
  }
}

}  // namespace gdncheck::mpi
