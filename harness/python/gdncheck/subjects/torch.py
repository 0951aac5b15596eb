"""PyTorch's own attention backends for testing an upgrade of torch or cuDNN."""

from itertools import pairwise

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from gdncheck import Unsupported, subject

_BACKENDS = {
    "math": SDPBackend.MATH,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def _attend(
    tensors: list[torch.Tensor], cu_seqlens: torch.Tensor, scale: float, causal: bool, is_jagged: bool
) -> torch.Tensor:
    def sdpa(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale).transpose(1, 2)

    if not is_jagged:
        spans = [(start, end) for start, end in pairwise(cu_seqlens.tolist()) if start < end]
        return torch.cat([sdpa(*(x[None, start:end] for x in tensors))[0] for start, end in spans])
    offsets = cu_seqlens.long()
    shortest, longest = map(int, offsets.diff().aminmax())
    nest = torch.nested.nested_tensor_from_jagged
    return sdpa(*(nest(x, offsets, min_seqlen=shortest, max_seqlen=longest) for x in tensors)).values()


@subject(levels=("attention",), attention=_BACKENDS, grouped_heads=False)
def attention(
    *tensors: torch.Tensor, cu_seqlens: torch.Tensor, scale: float, causal: bool, backend: str = ""
) -> torch.Tensor:
    """The GPU's fused backends get the pack as one jagged tensor. The others get a sequence at a time."""
    is_jagged = tensors[0].is_cuda and backend != "math"
    try:
        with sdpa_kernel([_BACKENDS[backend]] if backend else [*_BACKENDS.values()]):
            return _attend(list(tensors), cu_seqlens, scale, causal, is_jagged)
    except RuntimeError as error:
        if str(error).startswith(("No available kernel", "No viable backend")):
            raise Unsupported(f"torch's {backend} attention does not take these arguments") from error
        raise


FUNCTIONS = [attention]
