"""Measures one implementation on one cell."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from gdncheck.benchmark.accuracy import Sample
from gdncheck.benchmark.contenders import Run
from gdncheck.benchmark.workloads import Tensors, Workload

# Above every honest kernel's rounding, and far below a wrong result.
ERROR_LIMIT = 0.1


def eager_milliseconds(call: Callable[[], object], repeats: int) -> float:
    """Wall time per call in a Python loop."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / repeats


def gpu_milliseconds(call: Callable[[], object], repeats: int) -> float:
    """The median time on the GPU, which is kept waiting until Python has queued the whole call."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    wait_cycles = int(3e9 * (time.perf_counter() - start)) + 100_000
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for before, after in events:
        torch.cuda._sleep(wait_cycles)
        before.record()
        call()
        after.record()
    torch.cuda.synchronize()
    return statistics.median(before.elapsed_time(after) for before, after in events)


def copy_bandwidth() -> float:
    """Bytes read and written per second."""
    source, target = torch.empty(2, 1 << 30, dtype=torch.uint8, device="cuda")
    return 2 * source.nbytes / gpu_milliseconds(lambda: target.copy_(source), 5) * 1e3


def passes(run: Run, work: Workload) -> dict[str, Callable[[], Tensors]]:
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in run.tensors.items()}

    def forward() -> Tensors:
        return {"o": run.function(run.tensors)}

    def training() -> Tensors:
        o = run.function(leaves)
        gradients = torch.autograd.grad(o, list(leaves.values()), work.cotangent)
        return dict(zip(leaves, gradients, strict=True)) | {"o": o.detach()}

    return {"forward": forward, "training": training} if run.has_backward else {"forward": forward}


def measure(call: Callable[[], Tensors], work: Workload, sample: Sample, repeats: int) -> dict[str, Any]:
    """A wrong result gets no time."""
    errors = sample.errors(call())
    if wrong := [name for name, error in errors.items() if not error <= ERROR_LIMIT]:
        return {"errors": errors, "failure": f"wrong {', '.join(wrong)}"}
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    result = {
        "errors": errors,
        "ms": gpu_milliseconds(call, repeats),
        "peak_bytes": torch.cuda.max_memory_allocated() - held,
    }
    if work.offsets[-1] <= 512:
        result["eager_ms"] = eager_milliseconds(call, 10 * repeats)
    return result
