"""The gated delta rule in plain PyTorch, as a subject of one's own.

gdncheck run scenarios/delta_rule --subject python:examples/delta_rule.py:gated_delta_rule
"""

from itertools import pairwise

import torch
from torch import Tensor


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    rows, length, heads, _ = v.shape
    offsets = range(0, rows * length + 1, length) if cu_seqlens is None else cu_seqlens.tolist()
    queries, keys = (x.flatten(0, 1).float().repeat_interleave(heads // x.shape[2], 1) for x in (q, k))
    if use_qk_l2norm_in_kernel:
        queries, keys = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (queries, keys))
    values, decays, strengths = (x.flatten(0, 1).float() for x in (v, g.exp(), beta))
    tokens = [*zip(queries, keys, values, decays, strengths, strict=True)]

    zeros = keys.new_zeros(heads, k.shape[-1], v.shape[-1])
    states = [zeros] * (len(offsets) - 1) if initial_state is None else [*initial_state]
    outputs = []
    for sequence, (start, end) in enumerate(pairwise(offsets)):
        state = states[sequence]
        for query, key, value, decay, strength in tokens[start:end]:
            state = state * decay[:, None, None]
            delta = strength[:, None, None] * (value[:, None] - key[:, None] @ state)
            state = state + key[..., None] * delta
            outputs.append(scale * query[:, None] @ state)
        states[sequence] = state
    return torch.stack(outputs).view(v.shape).to(v.dtype), torch.stack(states) if output_final_state else None
