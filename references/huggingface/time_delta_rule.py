"""Times transformers' fp32 delta rule, one sequence at a time, on the work of the oracle's benchmark."""

import resource
import time

import torch
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule


def run(length: int) -> None:
    q, k, v = (torch.randn(1, length, 32, 128, requires_grad=True) for _ in range(3))
    g, beta = (torch.rand(1, length, 32, requires_grad=True) for _ in range(2))
    o, _ = torch_chunk_gated_delta_rule(q, k, v, -0.2 * g, beta, use_qk_l2norm_in_kernel=True)
    o.backward(v.detach())


if __name__ == "__main__":
    run(64)
    wall, cpu = time.perf_counter(), time.process_time()
    for length in [1359, 1289, 1279, 127] + 114 * [1]:
        run(length)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU, peak {peak:.2f} GB")
