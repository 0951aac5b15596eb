"""Finds non-finite tensors without ever waiting for the GPU."""

import math
import time
from collections import deque
from collections.abc import Callable

import torch

from gdncheck.recorder.call import Call

_BATCH = 12
# Seconds between probed calls on a GPU, to keep the cost a small share of a step.
_PAUSE_IN_TRAINING = 0.25
_PAUSE_IN_INFERENCE = 0.05

Label = tuple[Call, str]


def is_in_cuda_graph(tensor: torch.Tensor) -> bool:
    """Work that was queued now would become part of the user's graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class Probes:
    """A tensor's sum is finite only if all of it is. Sums reach the host in batches, and are read later."""

    def __init__(self, on_broken: Callable[[Call, str], None], waits: bool) -> None:
        self._on_broken = on_broken
        self._waits = waits
        self._last_probe = -math.inf
        self._queued: dict[torch.device, list[tuple[Label, torch.Tensor]]] = {}
        self._sent: deque[tuple[list[Label], torch.Tensor, torch.cuda.Event]] = deque()

    def is_due(self, output: torch.Tensor, is_training: bool) -> bool:
        """A NaN spreads to later outputs and earlier gradients, so a few calls in each step suffice."""
        pause = _PAUSE_IN_TRAINING if is_training else _PAUSE_IN_INFERENCE
        if time.monotonic() - self._last_probe < pause or is_in_cuda_graph(output):
            return False
        if output.is_cuda and not self._waits:
            self._last_probe = time.monotonic()
        return True

    def add(self, call: Call, name: str, tensor: torch.Tensor) -> None:
        # On the CPU, widening would copy the tensor, and only fp16 needs it.
        widens = tensor.is_cuda or tensor.dtype == torch.float16
        total = tensor.detach().sum(dtype=torch.float32 if widens else None)
        if self._waits or total.is_cpu:
            self._read([(call, name)], [total.item()])
        elif total.is_cuda:
            queue = self._queued.setdefault(total.device, [])
            queue.append(((call, name), total))
            if len(queue) >= _BATCH:
                self._send(total.device)
                self._collect()

    def drain(self) -> None:
        for device in list(self._queued):
            self._send(device)
        for _, _, event in self._sent:
            event.synchronize()
        self._collect()

    def _send(self, device: torch.device) -> None:
        queue = self._queued.pop(device)
        host = torch.stack([total for _, total in queue]).to("cpu", non_blocking=True)
        event = torch.cuda.current_stream(device).record_event()
        self._sent.append(([label for label, _ in queue], host, event))

    def _collect(self) -> None:
        while self._sent and self._sent[0][2].query():
            labels, host, _ = self._sent.popleft()
            self._read(labels, host.tolist())

    def _read(self, labels: list[Label], totals: list[float]) -> None:
        broken = (label for label, total in zip(labels, totals, strict=True) if not math.isfinite(total))
        if first := next(broken, None):
            self._on_broken(*first)
