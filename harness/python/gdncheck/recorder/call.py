"""One delta-rule call, and the scenario that repeats it."""

import inspect
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import torch

DIFFERENTIABLE = ("q", "k", "v", "g", "beta", "initial_state")
SYNONYMS = {"query": "q", "key": "k", "value": "v"}
_FLAGS = {
    "l2norm": "use_qk_l2norm_in_kernel",
    "final_state": "output_final_state",
    "fused_gate": "use_gate_in_kernel",
    "fused_beta": "use_beta_sigmoid_in_kernel",
}
_TRANSPOSING = ("transpose_state_layout", "state_v_first")
_NOTED = frozenset([*DIFFERENTIABLE, *_FLAGS.values(), *_TRANSPOSING, "scale"])
_NOT_COPIED = -1


def copy_to_host(offsets: torch.Tensor) -> torch.Tensor:
    """Queued ahead of the kernel, so that it needs no wait and outlives a broken CUDA context."""
    if not offsets.is_cuda:
        return offsets.to("cpu", copy=True)
    host = torch.full(offsets.shape, _NOT_COPIED, dtype=offsets.dtype, device="cpu", pin_memory=True)
    return host.copy_(offsets, non_blocking=True)


class Signature:
    """How a watched function takes its arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        names = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
        self.label = f"{function.__module__}.{getattr(function, '__name__', type(function).__name__)}"
        self.positional = [SYNONYMS.get(name, name) for name in names or DIFFERENTIABLE[:5]]
        self.defaults = {it.name: it.default for it in parameters if it.default is not it.empty}


class Call:
    """One is made in every layer of every step, so it keeps bare facts, and reads them only when asked."""

    has_gradients = False
    is_probed = False
    tensors: Mapping[str, torch.Tensor] = MappingProxyType({})  # only on request

    def __init__(
        self, number: int, signature: Signature, given: dict[str, Any], offsets: torch.Tensor | None
    ) -> None:
        self.number = number
        self.dtype = given["v"].dtype
        self.offsets = offsets  # on the host
        self._signature = signature
        self._facts = {
            name: x.shape if isinstance(x, torch.Tensor) else x for name, x in given.items() if name in _NOTED
        }

    def _fact(self, name: str) -> Any:
        return self._facts.get(name, self._signature.defaults.get(name))

    @property
    def function(self) -> str:
        return self._signature.label

    @property
    def shapes(self) -> dict[str, torch.Size]:
        return {name: x for name in DIFFERENTIABLE if isinstance(x := self._fact(name), torch.Size)}

    @property
    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {key: bool(self._fact(name)) for key, name in _FLAGS.items()}
        options["initial_state"] = "initial_state" in self.shapes
        if isinstance(scale := self._fact("scale"), int | float):
            options["scale"] = scale
        return options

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
        is_flashinfer = self.function.startswith("flashinfer")
        if "initial_state" in stored and (is_flashinfer or any(map(self._fact, _TRANSPOSING))):
            stored["initial_state"] = stored["initial_state"].mT
        if is_flashinfer and "g" in stored:
            stored["g"] = stored["g"].log()
        return {name: x.contiguous() for name, x in stored.items()}
