"""Makes new tensors start out full of a chosen byte, so that a read of unwritten memory shows."""

import contextlib
import ctypes
from collections.abc import Iterator

import torch

_M_PERTURB = -6


def _fill_cached_blocks(device: torch.device, fill: int) -> None:
    """Takes every block that the caching allocator holds free, largest first, fills it and gives it back."""
    torch.empty(1 << 27, dtype=torch.uint8, device=device)  # a first run, too, must find stale memory
    taken = []
    for size in (1 << power for power in range(24, 8, -2)):
        reserved = torch.cuda.memory_reserved(device)
        while size <= reserved - torch.cuda.memory_allocated(device):
            taken.append(torch.full((size,), fill, dtype=torch.uint8, device=device))
            if torch.cuda.memory_reserved(device) > reserved:  # it fitted nowhere
                break


@contextlib.contextmanager
def poisoned(device: torch.device, fill: int) -> Iterator[None]:
    if device.type == "cuda":
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            _fill_cached_blocks(device, fill)
    libc = ctypes.CDLL(None)
    # glibc fills new blocks with the complement of the low byte, if the value is not zero.
    libc.mallopt(_M_PERTURB, 0x1FF - fill if device.type == "cpu" else 0)
    try:
        yield
    finally:
        libc.mallopt(_M_PERTURB, 0)
