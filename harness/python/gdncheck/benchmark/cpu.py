"""Times the delta rule, forward and backward, on the CPU: our kernel, the oracle and HuggingFace."""

import inspect
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from transformers.models.qwen3_5 import modeling_qwen3_5

from gdncheck.benchmark import contenders, timing
from gdncheck.benchmark.accuracy import Sample
from gdncheck.benchmark.workloads import Cell, Tensors, Workload


def _huggingface(work: Workload, x: Tensors) -> torch.Tensor:
    function = inspect.unwrap(modeling_qwen3_5.torch_chunk_gated_delta_rule)  # never FLA
    x = x | {name: x[name].repeat_interleave(work.value_heads // work.key_heads, 2) for name in "qk"}
    sequences = zip(*(x[name].split(work.lengths, 1) for name in ("q", "k", "v", "g", "beta")), strict=True)
    return torch.cat([function(*inputs, use_qk_l2norm_in_kernel=True)[0] for inputs in sequences], 1)


def _oracle(work: Workload, x: Tensors) -> torch.Tensor:
    inputs = (x[name][0] for name in ("q", "k", "v", "g", "beta"))
    return torch.ops.gdncheck.oracle_delta_rule(*inputs, work.offsets)[None]


def _measure(name: str) -> str:
    work = Workload(Cell("rule", "16x32", "ragged", "mixed"), "cpu")
    run = contenders.prepare("gdncheck", work)
    if name != "cpu":
        run.function = partial(_oracle if name == "oracle" else _huggingface, work)
    held = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    wall, busy = time.perf_counter(), time.process_time()
    results = timing.passes(run, work)["training"]()
    wall, busy = time.perf_counter() - wall, time.process_time() - busy
    gigabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - held) * 1024 / 1e9
    error = max(Sample(work).errors(results).values())
    return f"| {name} | {wall:.2f} | {busy:.2f} | {gigabytes:.2f} | {error:.1e} |"


if __name__ == "__main__":
    print(f"{torch.get_num_threads()} threads\n")
    print("| | Seconds | CPU seconds | Added memory (GB) | Largest error |\n|---|---|---|---|---|")
    for contender in ("huggingface", "oracle", "cpu"):  # a process each, because peak memory cannot be reset
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(_measure, contender).result())
