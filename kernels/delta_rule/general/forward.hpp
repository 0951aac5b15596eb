#pragma once

#include "kernels/delta_rule/gates.hpp"
#include "kernels/delta_rule/general/workspace.hpp"

namespace gdncheck::kernels::general {

/// Walks forward through one key head of one sequence.
template <class Team>
struct Forward {
  Team& team;
  const DeltaRuleInputs& in;
  const Workspace& work;
  std::int64_t sequence;
  int key_head;
  std::int64_t begin = sequence_start(in.packing, sequence);
  std::int64_t end = sequence_start(in.packing, sequence + 1);
  std::int64_t first = 0;  // the current chunk's first token
  int rows = 0;

  GDNCHECK_PORTABLE int head(int member) const { return key_head * group_size(in) + member; }

  /// Where this sequence's state for a value head starts in the caller's state tensors.
  GDNCHECK_PORTABLE std::int64_t state_offset(int member) const {
    return (sequence * in.value_heads + head(member)) * in.key_dim * in.value_dim;
  }

  GDNCHECK_PORTABLE void read_states(const float* tensor, States states) {
    const int columns = in.value_dim;
    for (int member = 0; member < group_size(in); ++member) {
      const float* source = tensor == nullptr ? nullptr : tensor + state_offset(member);
      team.for_each(in.key_dim, columns, [=, state = states[member]](int i, int j) {
        state(i, j) = source == nullptr ? 0.0F : source[i * columns + j];
      });
    }
  }

  GDNCHECK_PORTABLE void write_states(States states, float* tensor) {
    const int columns = in.value_dim;
    for (int member = 0; tensor != nullptr && member < group_size(in); ++member) {
      team.for_each(in.key_dim, columns,
                    [=, state = states[member], target = tensor + state_offset(member)](int i, int j) {
                      target[i * columns + j] = state(i, j);
                    });
    }
  }

  GDNCHECK_PORTABLE void read_rows(InputRows source, int source_head, int dim, Matrix target) {
    team.for_each(rows, dim, [=, dtype = in.dtype, token = first](int i, int j) {
      target(i, j) = load(source, dtype, token + i, std::int64_t{source_head} * dim + j);
    });
  }

  GDNCHECK_PORTABLE void write_rows(Matrix source, OutputRows target, int target_head, int dim) {
    team.for_each(rows, dim, [=, dtype = in.dtype, token = first](int i, int j) {
      store(target, dtype, token + i, std::int64_t{target_head} * dim + j, source(i, j));
    });
  }

  GDNCHECK_PORTABLE void scale_rows(Matrix target, const float* weights, Matrix source, int columns) {
    team.for_each(rows, columns, [=](int i, int j) { target(i, j) = weights[i] * source(i, j); });
  }

  GDNCHECK_PORTABLE void read_normalised(InputRows source, Matrix target, float* scales) {
    read_rows(source, key_head, in.key_dim, target);
    if (!in.l2norm) return;
    team.sum_rows(
        rows, in.key_dim, [=](int i, int j) { return target(i, j) * target(i, j); },
        [=](int i, float squares) { scales[i] = 1.0F / sqrtf(squares + l2norm_epsilon); });
    scale_rows(target, scales, target, in.key_dim);
  }

  GDNCHECK_PORTABLE void start_chunk(std::int64_t token) {
    first = token;
    rows = end - token < chunk_rows ? static_cast<int>(end - token) : chunk_rows;
    read_normalised(in.k, work.k, work.k_scale);
    team.multiply({work.kk, {work.k}, transposed(work.k), rows, rows, in.key_dim});
  }

  GDNCHECK_PORTABLE void read_queries() {
    read_normalised(in.q, work.q, work.q_scale);
    team.multiply({work.qk, {work.q}, transposed(work.k), rows, rows, in.key_dim});
  }

  /// Every exponent is a sum over its own span, never a difference of two running sums, so strong decay
  /// costs no accuracy and g = -inf gives 0.
  GDNCHECK_PORTABLE void read_gates(int member) {
    team.for_each(rows, [&](int i) {
      work.g[i] = log_decay_at(in, first + i, head(member));
      work.beta[i] = beta_at(in, first + i, head(member));
    });
    team.for_each(rows, [&](int i) {
      float exponent = 0;
      for (int j = rows - 1; j >= 0; --j) {
        const float decay = j > i ? 0.0F : expf(exponent);
        work.decay(i, j) = decay;
        if (i == rows - 1) work.to_end[j] = decay;
        if (j <= i) exponent += work.g[j];
      }
      work.from_start[i] = expf(exponent);
    });
  }

  /// Finds what each token of the chunk adds to `state`.
  GDNCHECK_PORTABLE void solve(int member, Matrix state) {
    read_gates(member);
    team.for_each(rows, rows, [&](int i, int j) {
      work.inverse(i, j) = j < i ? work.beta[i] * work.kk(i, j) * work.decay(i, j) : 0.0F;
    });
    team.invert_unit_lower(work.inverse, rows);
    read_rows(in.v, head(member), in.value_dim, work.residual);
    team.multiply({work.spare, {work.k}, {state}, rows, in.value_dim, in.key_dim});
    team.for_each(rows, in.value_dim, [&](int i, int j) {
      work.residual(i, j) -= work.from_start[i] * work.spare(i, j);
      work.spare(i, j) = work.beta[i] * work.residual(i, j);
    });
    team.multiply({work.update, {work.inverse}, {work.spare}, rows, in.value_dim, rows});
  }

  GDNCHECK_PORTABLE void find_scores() {
    team.for_each(rows, rows, [&](int i, int j) {
      work.scores(i, j) = j <= i ? work.qk(i, j) * work.decay(i, j) : 0.0F;
    });
  }

  GDNCHECK_PORTABLE void write_output(int member, Matrix state, OutputRows o) {
    find_scores();
    team.multiply({work.spare, {work.q}, {state}, rows, in.value_dim, in.key_dim});
    team.multiply({work.residual, {work.scores}, {work.update}, rows, in.value_dim, rows});
    team.for_each(rows, in.value_dim, [&, scale = in.scale](int i, int j) {
      work.spare(i, j) = scale * (work.from_start[i] * work.spare(i, j) + work.residual(i, j));
    });
    write_rows(work.spare, o, head(member), in.value_dim);
  }

  GDNCHECK_PORTABLE void advance(Matrix state, Matrix next) {
    scale_rows(work.spare, work.to_end, work.update, in.value_dim);
    team.multiply({next,
                   transposed(work.k),
                   {work.spare},
                   in.key_dim,
                   in.value_dim,
                   rows,
                   state,
                   work.from_start[rows - 1]});
  }

  GDNCHECK_PORTABLE void run(const float* initial_state, const DeltaRuleOutputs& out) {
    const States states = states_at(in, work.states, 0);
    read_states(initial_state, states);
    for (std::int64_t token = begin; token < end; token += chunk_rows) {
      start_chunk(token);
      read_queries();
      for (int member = 0; member < group_size(in); ++member) {
        solve(member, states[member]);
        write_output(member, states[member], out.o);
        if (token + rows < end || out.final_state != nullptr) advance(states[member], states[member]);
      }
    }
    write_states(states, out.final_state);
  }
};

template <class Team>
GDNCHECK_PORTABLE void fill_row(Team& team, OutputRows rows, DType dtype, std::int64_t token, int width,
                                float value) {
  team.for_each(width, [=](int column) { store(rows, dtype, token, column, value); });
}

/// For a token that belongs to no sequence.
template <class Team>
GDNCHECK_PORTABLE void fill_token(Team& team, const DeltaRuleInputs& in, const DeltaRuleOutputs& out,
                                  std::int64_t token, float value) {
  fill_row(team, out.o, in.dtype, token, in.value_heads * in.value_dim, value);
}

}  // namespace gdncheck::kernels::general
