"""HuggingFace transformers on one sequence at a time, working out positions itself: the second reference."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from gdncheck.models import Batch, Layout
from gdncheck.subjects.hf import declare, load, run_rows


@declare
def unpacked(checkpoint: Path, layout: Layout, batch: Batch) -> dict[str, Any]:
    model = load(checkpoint, batch.dtype, batch.device, batch.attention)
    bounds = sorted({*batch.cu_seqlens.tolist(), batch.seq_idx.shape[1]})
    return run_rows(model, batch, [(slice(start, end), {}) for start, end in pairwise(bounds)])


FUNCTIONS = [unpacked]
