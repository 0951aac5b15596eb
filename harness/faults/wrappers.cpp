#include "harness/faults/wrappers.hpp"

#include <ATen/ops/softplus.h>

#include <algorithm>

#include "references/autograd.hpp"

namespace gdncheck {
namespace {

template <class Result, class Args>
void change_arguments(std::function<Result(const Args&)>& op, const std::function<void(Args&)>& change) {
  op = [inner = op, change](Args args) {
    change(args);
    return inner(args);
  };
}

}  // namespace

Change around_delta_rule(std::function<DeltaRuleResult(DeltaRuleArgs, const DeltaRule&)> wrapper) {
  return [wrapper = std::move(wrapper)](Job& job) {
    job.ops.delta_rule = [wrapper, inner = job.ops.delta_rule](const DeltaRuleArgs& args) {
      return wrapper(args, inner);
    };
  };
}

Change before_delta_rule(std::function<void(DeltaRuleArgs&)> change) {
  return [change = std::move(change)](Job& job) { change_arguments(job.ops.delta_rule, change); };
}

Change before_conv(std::function<void(ConvArgs&)> change) {
  return [change = std::move(change)](Job& job) { change_arguments(job.ops.conv, change); };
}

Change before_attention(std::function<void(AttentionArgs&)> change) {
  return [change = std::move(change)](Job& job) { change_arguments(job.ops.attention, change); };
}

Change misplace(std::string suffix,
                std::function<void(references::Placement&, references::Coordinate, const Case&)> change) {
  return [suffix = std::move(suffix), change = std::move(change)](Job& job) {
    job.rank_hooks.emplace_back([suffix, change, &test = job.test](auto, references::ModelJob& model, auto&) {
      model.misplace = [=, &test, earlier = model.misplace](references::Placement& placement,
                                                            references::Coordinate at) {
        if (earlier) earlier(placement, at);
        if (placement.name.ends_with(suffix)) change(placement, at, test);
      };
    });
  };
}

at::Tensor widened(const at::Tensor& x) { return x.scalar_type() == at::kDouble ? x : x.to(at::kFloat); }

void unfuse_gates(DeltaRuleArgs& args) {
  if (args.a_log.defined()) {
    args.g = -widened(args.a_log).exp() * at::softplus(widened(args.g) + args.dt_bias);
    args.a_log = args.dt_bias = at::Tensor();
  }
  if (std::exchange(args.beta_is_logit, false)) args.beta = args.beta.sigmoid();
}

at::Tensor l2norm_divisor(const at::Tensor& x, double epsilon) {
  return (x.square().sum(-1, /*keepdim=*/true) + epsilon).sqrt();
}

void unfuse_l2norm(DeltaRuleArgs& args, const std::function<at::Tensor(const at::Tensor&)>& divisor) {
  if (!std::exchange(args.l2norm, false)) return;
  for (at::Tensor* x : {&args.q, &args.k}) {
    const at::Tensor wide = widened(*x);
    *x = (wide / divisor(wide)).to(x->scalar_type());
  }
}

at::Tensor with_gradient(const at::Tensor& x, const std::function<at::Tensor(const at::Tensor&)>& change) {
  return references::apply_with_backward(
      x, [](const at::Tensor& y) { return y.clone(); }, change);
}

at::Tensor token_numbers(const Offsets& offsets, const at::Tensor& like) {
  std::vector<std::int64_t> numbers(like.size(0));
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    for (std::int64_t row = offsets[i - 1]; row < offsets[i]; ++row) numbers.at(row) = row - offsets[i - 1];
  }
  std::vector<std::int64_t> shape(like.dim(), 1);
  shape[0] = like.size(0);
  return references::index_tensor(numbers, like.device()).view(shape);
}

Offsets cut_at(Offsets offsets, const std::vector<std::int64_t>& rows) {
  offsets.insert(offsets.end(), rows.begin(), rows.end());
  std::ranges::sort(offsets);
  offsets.erase(std::unique(offsets.begin(), offsets.end()), offsets.end());
  return offsets;
}

DeltaRuleArgs select_rows(DeltaRuleArgs args, const std::vector<std::int64_t>& rows, Offsets offsets) {
  const at::Tensor index = references::index_tensor(rows, args.v.device());
  for (at::Tensor* x : {&args.q, &args.k, &args.v, &args.g, &args.beta}) *x = x->index_select(0, index);
  args.offsets = std::move(offsets);
  return args;
}

bool has_delta_rule(const Case& test) { return test.runs_delta_rule(); }

bool has_stateless_delta_rule(const Case& test) {
  return test.runs_delta_rule() && !test.op.initial_state && !test.op.final_state;
}

bool has_gdn_mixer(const Case& test) { return test.runs_delta_rule() && test.runs_conv(); }

bool has_attention_layer(const Case& test) { return test.has_layers() && test.runs_attention(); }

bool has_neighbours(const Case& test) {
  const std::vector<Segment>& segments = test.batch.segments;
  const auto has_tokens = [](const Segment& segment) { return segment.length > 0; };
  const auto first = std::ranges::find_if(segments, has_tokens);
  return test.op.packed && std::any_of(first + 1, segments.end(), [&](const Segment& segment) {
           return has_tokens(segment) && !segment.is_padding;
         });
}

bool has_l2norm(const Case& test) { return test.runs_delta_rule() && test.op.l2norm; }

bool has_grouped_heads(const Case& test) {
  return test.runs_delta_rule() && test.model.value_heads > test.model.key_heads;
}

std::int64_t longest_sequence(const Case& test) {
  std::int64_t longest = 0;
  for (const Segment& segment : test.batch.segments)
    longest = std::max(longest, segment.is_padding ? 0 : segment.length);
  return longest;
}

}  // namespace gdncheck
