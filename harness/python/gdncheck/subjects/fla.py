"""Flash Linear Attention's chunked delta rule."""

import inspect
from typing import Any

from fla.ops.gated_delta_rule import chunk_gated_delta_rule

from gdncheck import subject

# Releases differ in what they take, and swallow unknown keywords in silence.
_SOURCE = inspect.getsource(inspect.unwrap(chunk_gated_delta_rule))


@subject(
    dtypes=("bf16", "fp16"),
    head_dims=range(1, 257),
    device="cuda",
    grouped_heads="HV" in _SOURCE,
    fused_gate="use_gate_in_kernel" in _SOURCE,
    fused_beta="use_beta_sigmoid_in_kernel" in _SOURCE,
    libraries=("fla-core", "triton", "tilelang", "flash-qla"),
)
def delta_rule(*tensors: Any, **options: Any) -> Any:
    return chunk_gated_delta_rule(*tensors, **options)


FUNCTIONS = [delta_rule]
