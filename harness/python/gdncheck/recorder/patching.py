"""Puts a wrapper in the place of every library's delta rule, however and whenever that was imported."""

import gc
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CellType, FunctionType, ModuleType
from typing import Any

import torch

Function = Callable[..., Any]

_NAMES = (
    "chunk_gated_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "torch_chunk_gated_delta_rule",
    "torch_recurrent_gated_delta_rule",
)
_LIKELY_MODULES = re.compile(r"gated_delta|gdn|qwen3|flash_qla|(^|\.)fla(\.|$)")


def _rebind(old: Function, new: Function, spared: Sequence[object]) -> None:
    """Libraries keep their kernels in globals, in layers' attributes and in closures."""
    for holder in gc.get_referrers(old):
        if any(holder is it for it in spared):
            continue
        if type(holder) is CellType:
            holder.cell_contents = new
        elif type(holder) is dict or issubclass(type(holder), torch.nn.Module):
            names = holder if type(holder) is dict else vars(holder)
            # No comprehension here: it would put `old` in a cell, and that would be rebound too.
            for name, value in list(names.items()):
                if value is old and name not in ("__wrapped__", "_torchdynamo_orig_callable"):
                    names[name] = new


class Patches:
    """Also an import hook, for the libraries that are imported later."""

    def __init__(self, wrap: Callable[[Function], Function]) -> None:
        self._wrap = wrap
        self._pairs: list[tuple[Function, Function]] = []
        for module in list(sys.modules.values()):
            self._patch_module(module)
        sys.meta_path.insert(0, self)

    def undo(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        while self._pairs:
            original, wrapper = self._pairs.pop()
            _rebind(wrapper, original, [])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not _LIKELY_MODULES.search(name):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and isinstance(spec.loader, SourceFileLoader):  # each module has one of its own
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if self in sys.meta_path:
                    self._patch_module(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

    def _patch_module(self, module: object) -> None:
        if not issubclass(type(module), ModuleType):
            return
        names = object.__getattribute__(module, "__dict__")  # lazy modules would load on any other access
        for name in _NAMES:
            function = names.get(name)
            if isinstance(function, FunctionType) and not hasattr(function, "gdncheck_cells"):
                wrapper = self._wrap(function)
                self._pairs.append((function, wrapper))
                _rebind(function, wrapper, wrapper.gdncheck_cells)  # type: ignore[attr-defined]
