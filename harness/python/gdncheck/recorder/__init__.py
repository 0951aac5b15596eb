"""The flight recorder. docs/recorder.md describes it."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gdncheck.recorder.recorder import Recorder


def capture(folder: str | PathLike[str], *, tensors: bool = False, history: int = 64) -> "Recorder":
    """Watches this process's delta-rule calls, and writes a scenario into `folder` when one goes wrong.

    It stores shapes and boundaries only, unless `tensors` is true. `history` calls are listed beside it.
    """
    from gdncheck.recorder.recorder import Recorder  # importing gdncheck must not import torch

    return Recorder(Path(folder).expanduser().absolute(), tensors, history)
