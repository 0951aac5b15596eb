"""One delta-rule call, and the scenario that repeats it."""

from dataclasses import dataclass, field
from typing import Any

import torch

DIFFERENTIABLE = ("q", "k", "v", "g", "beta", "initial_state")
_FLAGS = {
    "l2norm": "use_qk_l2norm_in_kernel",
    "final_state": "output_final_state",
    "fused_gate": "use_gate_in_kernel",
    "fused_beta": "use_beta_sigmoid_in_kernel",
}
_NOT_COPIED = -1


def copy_to_host(offsets: torch.Tensor) -> torch.Tensor:
    """Queued ahead of the kernel, so that it needs no wait and outlives a broken CUDA context."""
    if not offsets.is_cuda:
        return offsets.to("cpu", copy=True)
    host = torch.full(offsets.shape, _NOT_COPIED, dtype=offsets.dtype, device="cpu", pin_memory=True)
    return host.copy_(offsets, non_blocking=True)


@dataclass(eq=False)
class Call:
    number: int
    function: str
    shapes: dict[str, torch.Size]
    dtype: torch.dtype
    offsets: torch.Tensor | None  # on the host
    options: dict[str, Any]
    has_gradients: bool
    state_is_transposed: bool
    is_probed: bool = False
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)  # only on request

    @classmethod
    def of(cls, number: int, function: str, given: dict[str, Any], offsets: torch.Tensor | None) -> "Call":
        tensors = {name: x for name in DIFFERENTIABLE if isinstance(x := given.get(name), torch.Tensor)}
        options: dict[str, Any] = {key: bool(given.get(name)) for key, name in _FLAGS.items()}
        options["initial_state"] = "initial_state" in tensors
        if isinstance(given.get("scale"), int | float):
            options["scale"] = given["scale"]
        return cls(
            number,
            function,
            {name: x.shape for name, x in tensors.items()},
            tensors["v"].dtype,
            offsets,
            options,
            has_gradients=torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values()),
            state_is_transposed=bool(given.get("transpose_state_layout") or given.get("state_v_first"))
            or function.startswith("flashinfer"),
        )

    @property
    def is_readable(self) -> bool:
        """False if the GPU had already failed when its offsets were to be copied."""
        return self.offsets is None or not bool((self.offsets == _NOT_COPIED).all())

    def summary(self) -> dict[str, Any]:
        has_offsets = self.offsets is not None and self.is_readable
        return {
            "call": self.number,
            "function": self.function,
            **{f"{name}.shape": list(shape) for name, shape in self.shapes.items()},
            "dtype": str(self.dtype),
            "cu_seqlens": self.offsets.tolist() if has_offsets and self.offsets is not None else None,
        }

    def scenario(self) -> dict[str, Any]:
        *rows, tokens, value_heads, value_dim = self.shapes["v"]
        key_heads, key_dim = self.shapes["k"][-2:]
        count = rows[0] if rows else 1
        batch: dict[str, Any] = {"sequences": [{"length": tokens, "repeat": count}]}
        if self.offsets is not None:
            batch = {"tokens": count * tokens, "rows": count, "cu_seqlens": self.offsets.flatten().tolist()}
        heads = {"key_heads": key_heads, "value_heads": value_heads, "key_dim": key_dim}
        return {
            "level": "delta_rule",
            "model": {"preset": "tiny", **heads, "value_dim": value_dim},
            "batch": batch,
            "dtype": str(self.dtype).removeprefix("torch."),
            "op": {"packed": self.offsets is not None, **self.options},
            "backward": self.has_gradients,
        }

    def stored_tensors(self) -> dict[str, torch.Tensor]:
        """In the harness's conventions: no batch axis, g in log space, and states as [K, V]."""
        stored = {name: x.to("cpu", copy=True) for name, x in self.tensors.items()}
        if len(self.shapes["v"]) == 4:
            stored |= {
                name: stored[name].flatten(0, 1) for name in stored.keys() & {*DIFFERENTIABLE[:5], "d.o"}
            }
        if self.state_is_transposed and "initial_state" in stored:
            stored["initial_state"] = stored["initial_state"].mT
        if self.function.startswith("flashinfer") and "g" in stored:
            stored["g"] = stored["g"].log()
        return {name: x.contiguous() for name, x in stored.items()}
