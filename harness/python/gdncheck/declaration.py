"""What a subject says about itself: what it supports, and which conventions it follows."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

Call = dict[str, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_CHOICES = {
    "levels": ("delta_rule", "conv", "attention", "mixer", "layer", "model"),
    "dtypes": ("bf16", "fp16", "fp32"),
    "parallel": ("tp", "sp", "cp", "pp"),
    "device": ("auto", "cpu", "cuda"),
    "gate_space": ("log", "linear"),
    "state_layout": ("kv", "vk"),
}


class Unsupported(Exception):
    """Raise this to decline a case. It is reported as skipped; any other exception fails it."""


@dataclass(frozen=True)
class Declaration:
    """docs/subjects.md describes the fields."""

    levels: Collection[str] = ("delta_rule",)
    dtypes: Collection[str] = _CHOICES["dtypes"]
    parallel: Collection[str] = _CHOICES["parallel"]
    attention: Collection[str] | None = None
    head_dims: Collection[int] | None = None
    backward: bool = True
    empty_sequences: bool = True
    device: str = "auto"
    gate_space: str = "log"
    state_layout: str = "kv"
    grouped_heads: bool = True
    fused_gate: bool = False
    fused_beta: bool = False
    libraries: Collection[str] = ()
    refuses: Callable[[Call], str | None] | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if not {*([value] if isinstance(value, str) else value)} <= {*choices}:
                raise ValueError(f"gdncheck.subject: {name}={value!r}; the choices are {', '.join(choices)}")

    def refusal(self, call: Call) -> str:
        """Why the subject cannot run this call, or nothing."""
        lacks = [
            (call["level"] not in self.levels, f"level {call['level']}"),
            (call["dtype"] not in self.dtypes, call["dtype"]),
            *(
                (call["layout"][axis] > (axis != "sp") and axis not in self.parallel, axis)
                for axis in _CHOICES["parallel"]
            ),
            (
                bool(call["attention"]) and call["attention"] not in (self.attention or ()),
                f"the attention backend {call['attention']}",
            ),
            *(
                (self.head_dims is not None and size not in self.head_dims, f"heads of {size}")
                for size in (call["key_dim"], call["value_dim"])
            ),
            (call["has_empty_sequences"] and not self.empty_sequences, "empty sequences"),
            (call["gaps"], "padding gaps"),
            (call["has_mask"], "explicit masks"),
        ]
        feature = next((name for is_lacking, name in lacks if is_lacking), None)
        feature = feature or (self.refuses(call) if self.refuses else None)
        return f"the subject does not declare support for {feature}" if feature else ""


def subject(**fields: Any) -> Callable[[Function], Function]:
    """Attaches a Declaration with these fields to a function."""

    def declare(function: Function) -> Function:
        function.gdncheck_declaration = Declaration(**{"levels": _usual_levels(function), **fields})  # type: ignore[attr-defined]
        return function

    return declare


def declaration_of(function: Callable[..., Any]) -> Declaration:
    return getattr(function, "gdncheck_declaration", None) or Declaration(levels=_usual_levels(function))


def _usual_levels(function: Callable[..., Any]) -> tuple[str]:
    """A model takes (checkpoint, layout, batch). A delta rule takes five tensors and more."""
    try:
        inspect.signature(function).bind(*range(3))
    except (TypeError, ValueError):
        return ("delta_rule",)
    return ("model",) if len(inspect.signature(function).parameters) == 3 else ("delta_rule",)
