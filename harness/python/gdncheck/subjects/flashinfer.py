"""FlashInfer's prefill kernel."""

from typing import Any

import torch
from flashinfer.gdn_prefill import chunk_gated_delta_rule

from gdncheck import subject


@subject(
    dtypes=("bf16", "fp16"),
    head_dims=(128,),
    backward=False,
    device="cuda",
    gate_space="linear",
    state_layout="vk",
    libraries=("flashinfer-python", "nvidia-cutlass-dsl"),
)
def delta_rule(*tensors: torch.Tensor, cu_seqlens: torch.Tensor | None, **options: Any) -> Any:
    """It has no batch axis, and wants contiguous tensors and fp32 gates."""
    rows, length = tensors[0].shape[:2]
    if cu_seqlens is None:
        cu_seqlens = torch.arange(rows + 1, device=tensors[0].device) * length
    q, k, v, g, beta = (x.flatten(0, 1).contiguous() for x in tensors)
    result = chunk_gated_delta_rule(q, k, v, g.float(), beta.float(), cu_seqlens=cu_seqlens, **options)
    o, final_state = result if options["output_final_state"] else (result, None)
    return o.unflatten(0, (rows, length)), final_state


FUNCTIONS = [delta_rule]
