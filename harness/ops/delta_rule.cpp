#include <ATen/ops/zeros_like.h>

#include "harness/ops/delta_rule_launchers.hpp"
#include "harness/ops/dispatch.hpp"
#include "harness/ops/mixer_parts.hpp"
#include "kernels/delta_rule/validate.hpp"

namespace gdncheck::ops {
namespace {

namespace cuda = kernels::cuda;
namespace launchers = delta_rule_launchers;
using launchers::Inputs;

constexpr const char* op = kernels::delta_rule_name;

const Launcher<launchers::forward> launch_forward(
    "_delta_rule_forward(Tensor?[] inputs, float scale, int[] settings, bool output_final_state, int "
    "saved_bytes) -> Tensor[]");
const Launcher<launchers::backward> launch_backward(
    "_delta_rule_backward(Tensor?[] inputs, float scale, int[] settings, Tensor? saved, Tensor d_o, Tensor? "
    "d_final_state, bool joined) -> Tensor[]");
const Launcher<launchers::step> launch_step(
    "_delta_rule_step(Tensor?[] inputs, float scale, int[] settings, Tensor(a!) states, Tensor? slots) -> "
    "Tensor");

/// Checked arguments, in the form that the launchers take.
struct Plan {
  Inputs inputs;
  double scale = 1;
  std::array<std::int64_t, 3> settings{};
  bool output_final_state = false;
  std::int64_t saved_bytes = 0;
};

struct DeltaRule : torch::autograd::Function<DeltaRule> {
  /// Autograd sees only the tensors that are arguments, so those of `plan` are passed again.
  template <class... Tracked>
  static variable_list forward(AutogradContext* context, const Plan& plan, const OptionalTensor& joined,
                               const Tracked&... /*inputs*/) {
    const variable_list results =
        launch_forward(plan.inputs, plan.scale, plan.settings, plan.output_final_state, plan.saved_bytes);
    variable_list saved;
    for (const OptionalTensor input : plan.inputs) saved.push_back(or_undefined(input));
    saved.push_back(plan.saved_bytes > 0 ? results[2] : Tensor());
    context->save_for_backward(std::move(saved));
    context->saved_data["scale"] = plan.scale;
    context->saved_data["settings"] = at::IntArrayRef(plan.settings);
    context->saved_data["joined"] = joined.has_value();
    context->set_materialize_grads(false);
    return plan.output_final_state ? variable_list{results[0], results[1]} : variable_list{results[0]};
  }

  static variable_list backward(AutogradContext* context, const variable_list& cotangents) {
    const variable_list saved = context->get_saved_variables();
    const bool joined = context->saved_data["joined"].toBool();
    Inputs inputs;
    for (int input = 0; input < launchers::input_count; ++input) inputs.push_back(if_defined(saved[input]));
    const variable_list d =
        launch_backward(inputs, context->saved_data["scale"].toDouble(),
                        context->saved_data["settings"].toIntVector(), if_defined(saved.back()),
                        cotangents[0].defined() ? cotangents[0] : at::zeros_like(saved[launchers::v]),
                        cotangents.size() > 1 ? if_defined(cotangents[1]) : std::nullopt, joined);
    variable_list gradients{{}, joined ? d[launchers::q] : Tensor()};
    for (int input = 0; input < launchers::input_count; ++input) {
      const bool has_gradient =
          saved[input].defined() && input != launchers::offsets && !(joined && input <= launchers::v);
      gradients.push_back(has_gradient ? d[input] : Tensor());
    }
    return gradients;
  }
};

OptionalTensor as_floats(const Tensor& tensor) {
  return tensor.defined() && tensor.scalar_type() != at::kFloat ? tensor.to(at::kFloat) : if_defined(tensor);
}

Plan check(const Checks& checks, const DeltaRuleArguments& arguments) {
  const Tensor& q = arguments.q;
  const Tensor& v = arguments.v;
  checks.tokens("k", arguments.k, {q.sym_size(-2), q.sym_size(-1)});
  checks.given("v", v);
  require(v.dim() == q.dim(), op, "v has shape ", v.sym_sizes(), ", but q has ", q.sym_sizes());
  const c10::SymInt heads = v.sym_size(-2);
  checks.tokens("v", v, {heads, v.sym_size(-1)});
  checks.same_type("k", arguments.k);
  checks.same_type("v", v);
  checks.tokens("g", arguments.g, {heads});
  checks.tokens("beta", arguments.beta, {heads});
  checks.shape("a_log", arguments.a_log, {heads});
  checks.shape("dt_bias", arguments.dt_bias, {heads});
  const Tensor offsets = checks.offsets(arguments.offsets);
  checks.shape("initial_state", arguments.initial_state,
               {sequence_count(q, 2, offsets), heads, q.sym_size(-1), v.sym_size(-1)});
  const auto key_dim = static_cast<double>(q.sym_size(-1).guard_int(__FILE__, __LINE__));
  return {.inputs = Inputs({q, arguments.k, v, arguments.g, arguments.beta, if_defined(offsets),
                            as_floats(arguments.initial_state), as_floats(arguments.a_log),
                            as_floats(arguments.dt_bias)}),
          .scale = arguments.scale.value_or(1 / std::sqrt(key_dim)),
          .settings = {arguments.l2norm ? 1 : 0, arguments.beta_is_logit ? 1 : 0, 0},
          .output_final_state = arguments.output_final_state};
}

/// Also returns the slots, on the right device.
std::pair<Plan, Tensor> check_step(const DeltaRuleArguments& arguments, const Tensor& states,
                                   const Tensor& slots) {
  const Checks checks(op, "q", arguments.q, 2);
  Plan plan = check(checks, arguments);
  kernels::validate_shapes(launchers::shapes_of(plan.inputs));
  checks.given("states", states);
  checks.shape(
      "states", states,
      {pool_size(states), arguments.v.sym_size(-2), arguments.q.sym_size(-1), arguments.v.sym_size(-1)});
  require(states.scalar_type() == at::kFloat, op, "states must be float32, but are ", states.scalar_type());
  return {std::move(plan), checks.slots(slots, states)};
}

/// Completes `plan` and returns the path's name.
std::string choose_path(const DeltaRuleArguments& arguments, bool training, Plan& plan) {
  const std::string& wanted = arguments.path;
  if constexpr (built_with_cuda) {
    if (arguments.q.is_cuda()) {
      const c10::DeviceGuard guard(arguments.q.device());
      const kernels::DeltaRuleInputs shapes = launchers::shapes_of(plan.inputs);
      cuda::DeltaRulePath path = cuda::fastest_path(shapes);
      for (const auto named :
           {cuda::DeltaRulePath::hopper, cuda::DeltaRulePath::mma, cuda::DeltaRulePath::general}) {
        if (cuda::name(named) == wanted) path = named;
      }
      require(wanted.empty() || wanted == cuda::name(path), op,
              "the path on a GPU must be hopper, mma or general, but is ", wanted);
      plan.settings[launchers::path] = static_cast<std::int64_t>(path);
      // With symbolic sizes the memory to save is not known yet, so backward runs forward again.
      const bool sizes_known = token_count(arguments.q, 2).maybe_as_int() &&
                               sequence_count(arguments.q, 2, arguments.offsets).maybe_as_int();
      if (training && sizes_known && !arguments.recompute)
        plan.saved_bytes = static_cast<std::int64_t>(cuda::delta_rule_memory(path, shapes).saved);
      return std::string(cuda::name(path));
    }
  }
  require(wanted.empty() || wanted == "cpu", op, "the ", wanted, " path cannot run tensors on ",
          arguments.q.device());
  return "cpu";
}

}  // namespace

DeltaRuleResult delta_rule(const DeltaRuleArguments& arguments, const Tensor& joined) {
  Plan plan = check(Checks(op, "q", arguments.q, 2), arguments);
  const bool training =
      needs_gradients({joined, arguments.q, arguments.k, arguments.v, arguments.g, arguments.beta,
                       arguments.initial_state, arguments.a_log, arguments.dt_bias});
  std::string path = choose_path(arguments, training, plan);
  const auto apply = [&]<std::size_t... Input>(std::index_sequence<Input...>) {
    return DeltaRule::apply(plan, if_defined(joined), plan.inputs.get(Input)...);
  };
  const variable_list results =
      training ? apply(std::make_index_sequence<launchers::input_count>())
               : launch_forward(plan.inputs, plan.scale, plan.settings, plan.output_final_state, 0);
  return {results[0], plan.output_final_state ? results[1] : Tensor(), std::move(path)};
}

DeltaRuleResult delta_rule(const DeltaRuleArguments& arguments) { return delta_rule(arguments, {}); }

void check_delta_rule_step(const DeltaRuleArguments& arguments, const Tensor& states, const Tensor& slots) {
  check_step(arguments, states, slots);
}

Tensor delta_rule_step(const DeltaRuleArguments& arguments, const Tensor& states, const Tensor& slots) {
  const at::NoGradGuard no_gradients;
  const auto [plan, placed_slots] = check_step(arguments, states, slots);
  return launch_step(plan.inputs, plan.scale, plan.settings, states, if_defined(placed_slots));
}

}  // namespace gdncheck::ops
