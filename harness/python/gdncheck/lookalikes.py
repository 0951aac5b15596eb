"""gdncheck.ops behind the signatures of FLA and causal-conv1d. standins.py installs them."""

import torch

from gdncheck import ops
from gdncheck.ops import chunk_gated_delta_rule

__all__ = ["FusedRMSNormGated", "causal_conv1d", "causal_conv1d_fn", "chunk_gated_delta_rule", "l2norm"]


def causal_conv1d(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    initial_state: None = None,
    output_final_state: bool = False,
    activation: str | None = None,
    cu_seqlens: torch.Tensor | None = None,
) -> tuple[torch.Tensor, None]:
    """FLA's: x is [batch, length, channels]."""
    if initial_state is not None or output_final_state:
        raise NotImplementedError("the stand-in for causal_conv1d keeps no state")
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"activation must be None, silu or swish, not {activation}")
    return ops.causal_conv(x, weight, bias, cu_seqlens, silu=activation is not None)[0], None


def causal_conv1d_fn(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    seq_idx: torch.Tensor | None = None,
    *,
    activation: str | None = None,
) -> torch.Tensor:
    """causal-conv1d's: x is [batch, channels, length], and seq_idx is [batch, length]."""
    batch, _, length = x.shape
    starts = torch.arange(length, device=x.device).expand(batch, -1) == 0
    if seq_idx is not None:
        starts = starts | (seq_idx != seq_idx.roll(1, 1))
    offsets = torch.nn.functional.pad(starts.flatten().nonzero()[:, 0], (0, 1), value=batch * length)
    y, _ = causal_conv1d(x.mT.flatten(0, 1)[None], weight, bias, activation=activation, cu_seqlens=offsets)
    return y.view(batch, length, -1).mT


def l2norm(x: torch.Tensor, eps: float = 1e-6, output_dtype: torch.dtype | None = None) -> torch.Tensor:
    return (x.float() * (x.float().square().sum(-1, keepdim=True) + eps).rsqrt()).to(output_dtype or x.dtype)


class FusedRMSNormGated(torch.nn.Module):
    def __init__(
        self,
        hidden_size: int,
        *,
        eps: float = 1e-5,
        activation: str = "swish",
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if activation not in ("silu", "swish"):
            raise NotImplementedError(f"the stand-in for FusedRMSNormGated has no activation {activation}")
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))

    def forward(self, x: torch.Tensor, g: torch.Tensor) -> torch.Tensor:
        return ops.gated_norm(x, g, self.weight, self.eps)
