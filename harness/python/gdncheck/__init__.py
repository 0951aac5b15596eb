"""The bridge between gdncheck and PyTorch code. Every comparison and verdict is made by the C++ program."""

from gdncheck.declaration import Unsupported, subject
from gdncheck.recorder import capture
from gdncheck.standins import use_cpu_kernels

__all__ = ["Unsupported", "capture", "subject", "use_cpu_kernels"]
