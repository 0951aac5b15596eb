#pragma once

#include "kernels/delta_rule/general/forward.hpp"

namespace gdncheck::kernels::general {

/// Walks backward through one key head of one sequence, rebuilding the states that it needs.
template <class Team>
struct Backward {
  Forward<Team> forward;
  const DeltaRuleGradients& gradients;
  SharedScratch shared;
  Team& team = forward.team;
  const DeltaRuleInputs& in = forward.in;
  const Workspace& work = forward.work;

  /// The state entering the segment at `token`. A sequence's first segment has no checkpoint, and the starts
  /// of all others are at least a segment apart, so no two share a slot.
  GDNCHECK_PORTABLE States segment_states(std::int64_t token) const {
    if (token == forward.begin) return states_at(in, work.states, 1);
    return states_at(in, shared.checkpoints, token / segment_rows * in.key_heads + forward.key_head);
  }

  GDNCHECK_PORTABLE States chunk_states(std::int64_t token) const {
    const std::int64_t place = (token - forward.begin) % segment_rows / chunk_rows;
    return place == 0 ? segment_states(token) : states_at(in, work.states, 1 + place);
  }

  /// From the state entering the chunk at `from`, finds those of the chunks up to the one at `to`.
  GDNCHECK_PORTABLE void rebuild_states(std::int64_t from, std::int64_t to) {
    for (std::int64_t token = from; token < to; token += chunk_rows) {
      forward.start_chunk(token);
      for (int member = 0; member < group_size(in); ++member) {
        forward.solve(member, chunk_states(token)[member]);
        forward.advance(chunk_states(token)[member], chunk_states(token + chunk_rows)[member]);
      }
    }
  }

  /// dv, and the part of dbeta that does not pass through the inverse.
  GDNCHECK_PORTABLE void differentiate_update(int member, Matrix d_state) {
    const int rows = forward.rows;
    forward.read_rows(gradients.d_o, forward.head(member), in.value_dim, work.d_o);
    team.multiply({work.spare, {work.k}, {d_state}, rows, in.value_dim, in.key_dim});
    team.for_each(rows, in.value_dim, [&, scale = in.scale](int i, int j) {
      work.d_o(i, j) *= scale;
      work.spare(i, j) *= work.to_end[i];
    });
    team.multiply({work.spare, transposed(work.scores), {work.d_o}, rows, in.value_dim, rows, work.spare});
    team.multiply({work.d_update, transposed(work.inverse), {work.spare}, rows, in.value_dim, rows});
    forward.scale_rows(work.spare, work.beta, work.d_update, in.value_dim);
    forward.write_rows(work.spare, gradients.dv, forward.head(member), in.value_dim);
    team.sum_rows(
        rows, in.value_dim, [&](int i, int j) { return work.d_update(i, j) * work.residual(i, j); },
        [&](int i, float sum) { work.d_beta[i] = sum; });
  }

  /// What passes between two tokens of the chunk. Leaves in d_scores(i, t) the part of dg that comes from
  /// pairs (i, j) with j < t.
  GDNCHECK_PORTABLE void differentiate_pairs() {
    const int rows = forward.rows;
    team.multiply({work.d_scores, {work.d_o}, transposed(work.update), rows, rows, in.value_dim});
    team.multiply({work.d_lower, {work.d_update}, transposed(work.update), rows, rows, in.value_dim});
    team.for_each(rows, [&](int i) {
      float crossing = 0;
      float d_beta = work.d_beta[i];
      for (int j = 0; j <= i; ++j) {
        const float d_qk = work.d_scores(i, j) * work.decay(i, j);
        const float d_lower = j < i ? -work.d_lower(i, j) * work.decay(i, j) : 0.0F;
        work.d_qk(i, j) += d_qk;
        work.d_kk(i, j) += work.beta[i] * d_lower;
        work.d_scores(i, j) = crossing;
        crossing += d_qk * work.qk(i, j) + work.beta[i] * d_lower * work.kk(i, j);
        d_beta += d_lower * work.kk(i, j);
      }
      work.d_beta[i] = d_beta;
    });
  }

  /// What passes through the states on either side of the chunk. Steps `d_state` back over it.
  GDNCHECK_PORTABLE void differentiate_states(Matrix state, Matrix d_state) {
    const int rows = forward.rows;
    team.sum_rows(
        in.key_dim, in.value_dim, [=](int i, int j) { return state(i, j) * d_state(i, j); },
        [&](int i, float sum) { work.overlap[i] = sum; });
    team.multiply({work.from_k, {work.update}, transposed(d_state), rows, in.key_dim, in.value_dim});
    team.sum_rows(
        rows, in.key_dim,
        [&](int i, int j) {
          const float dk = work.to_end[i] * work.from_k(i, j);
          work.dk(i, j) += dk;
          return dk * work.k(i, j);
        },
        [&](int i, float sum) { work.leaving[i] = sum; });

    team.for_each(rows, in.value_dim, [&](int i, int j) {
      work.d_o(i, j) *= work.from_start[i];
      work.d_update(i, j) *= -work.from_start[i] * work.beta[i];
    });
    team.multiply({work.from_q, {work.d_o}, transposed(state), rows, in.key_dim, in.value_dim});
    team.multiply({work.from_k, {work.d_update}, transposed(state), rows, in.key_dim, in.value_dim});
    team.sum_rows(
        rows, in.key_dim,
        [&](int i, int j) {
          work.dq(i, j) += work.from_q(i, j);
          work.dk(i, j) += work.from_k(i, j);
          return work.from_q(i, j) * work.q(i, j) + work.from_k(i, j) * work.k(i, j);
        },
        [&](int i, float sum) { work.entering[i] = sum; });

    team.multiply({d_state,
                   transposed(work.q),
                   {work.d_o},
                   in.key_dim,
                   in.value_dim,
                   rows,
                   d_state,
                   work.from_start[rows - 1]});
    team.multiply({d_state, transposed(work.k), {work.d_update}, in.key_dim, in.value_dim, rows, d_state});
  }

  /// dg adds only the paths that cross its own step. The usual reversed running sum cancels instead, and
  /// loses all accuracy under strong decay.
  GDNCHECK_PORTABLE void differentiate_gates(int member) {
    const int rows = forward.rows;
    const int head = forward.head(member);
    team.sum_rows(
        1, in.key_dim, [&](int, int j) { return work.overlap[j]; },
        [&](int, float sum) { work.overlap[0] = sum * work.from_start[rows - 1]; });
    team.for_each(rows, [&](int t) {
      float d_g = work.overlap[0];
      for (int i = 0; i < rows; ++i) d_g += i < t ? work.leaving[i] : work.entering[i] + work.d_scores(i, t);
      const std::int64_t index = head * in.packing.tokens + forward.first + t;
      shared.d_log_decay[index] = d_g;
      shared.d_beta[index] = work.d_beta[t];
    });
  }

  GDNCHECK_PORTABLE void write_through_norm(Matrix gradient, Matrix unit, const float* scales,
                                            OutputRows target) {
    if (in.l2norm) {
      float* const along = work.entering;
      team.sum_rows(
          forward.rows, in.key_dim, [=](int i, int j) { return gradient(i, j) * unit(i, j); },
          [=](int i, float sum) { along[i] = sum; });
      team.for_each(forward.rows, in.key_dim, [=](int i, int j) {
        gradient(i, j) = scales[i] * (gradient(i, j) - along[i] * unit(i, j));
      });
    }
    forward.write_rows(gradient, target, forward.key_head, in.key_dim);
  }

  GDNCHECK_PORTABLE void differentiate_chunk(std::int64_t token, States d_states) {
    forward.start_chunk(token);
    forward.read_queries();
    const int rows = forward.rows;
    team.for_each(rows, in.key_dim, [&](int i, int j) { work.dq(i, j) = work.dk(i, j) = 0; });
    team.for_each(rows, rows, [&](int i, int j) { work.d_qk(i, j) = work.d_kk(i, j) = 0; });
    for (int member = 0; member < group_size(in); ++member) {
      const Matrix state = chunk_states(token)[member];
      forward.solve(member, state);
      forward.find_scores();
      differentiate_update(member, d_states[member]);
      differentiate_pairs();
      differentiate_states(state, d_states[member]);
      differentiate_gates(member);
    }
    team.for_each(rows, rows, [&](int i, int j) { work.d_lower(i, j) = work.d_kk(i, j) + work.d_kk(j, i); });
    team.multiply({work.dq, {work.d_qk}, {work.k}, rows, in.key_dim, rows, work.dq});
    team.multiply({work.dk, transposed(work.d_qk), {work.q}, rows, in.key_dim, rows, work.dk});
    team.multiply({work.dk, {work.d_lower}, {work.k}, rows, in.key_dim, rows, work.dk});
    write_through_norm(work.dq, work.q, work.q_scale, gradients.dq);
    write_through_norm(work.dk, work.k, work.k_scale, gradients.dk);
  }

  GDNCHECK_PORTABLE void run() {
    const std::int64_t begin = forward.begin;

    const States d_states = states_at(in, work.states, 0);
    forward.read_states(gradients.d_final_state, d_states);
    forward.read_states(in.initial_state, segment_states(begin));
    const std::int64_t chunks = ceil_div(forward.end - begin, chunk_rows);
    for (std::int64_t chunk = chunks - 1; chunk >= 0; --chunk) {
      // The first rebuild covers the whole sequence, and leaves the checkpoints behind.
      const bool is_last = chunk == chunks - 1;
      if (is_last || chunk % segment_chunks == segment_chunks - 1) {
        rebuild_states(begin + (is_last ? 0 : chunk / segment_chunks * segment_rows),
                       begin + chunk * chunk_rows);
      }
      differentiate_chunk(begin + chunk * chunk_rows, d_states);
    }
    forward.write_states(d_states, gradients.d_initial_state);
  }
};

template <class Team>
GDNCHECK_PORTABLE void fill_token(Team& team, const DeltaRuleInputs& in, const DeltaRuleGradients& gradients,
                                  std::int64_t token, float value) {
  fill_row(team, gradients.dq, in.dtype, token, in.key_heads * in.key_dim, value);
  fill_row(team, gradients.dk, in.dtype, token, in.key_heads * in.key_dim, value);
  fill_row(team, gradients.dv, in.dtype, token, in.value_heads * in.value_dim, value);
}

}  // namespace gdncheck::kernels::general
