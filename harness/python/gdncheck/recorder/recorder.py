"""Keeps a process's recent delta-rule calls, and writes them down when one goes wrong."""

import atexit
import contextlib
import copy
import functools
import itertools
import json
import os
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch.autograd.function import BackwardCFunction

from gdncheck.recorder.call import SYNONYMS, Call, Signature, copy_to_host
from gdncheck.recorder.patching import Function, Patches
from gdncheck.recorder.probes import Probes, is_in_cuda_graph

_LIBRARIES = ("torch", "triton", "fla", "flash_qla", "flashinfer", "transformers", "vllm", "sglang")
_MOST_CAPTURES = 3  # of each kind: a run that has gone wrong goes wrong at every call
# Any other message might quote the user's data.
_DEVICE_ERROR = re.compile(r"(CUDA error|Triton Error \[\w+\]): [A-Za-z -]+")


def _describe(error: BaseException) -> str:
    message = _DEVICE_ERROR.search(str(error))
    return type(error).__name__ + (f": {message[0]}" if message else "")


def _rank() -> int:
    return (
        dist.get_rank() if dist.is_available() and dist.is_initialized() else int(os.environ.get("RANK", 0))
    )


def _versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {name.replace("_", "-"): str(version) for name, version in loaded.items() if version}


class _ThreadState(threading.local):
    is_inside = False  # one library's function may call another's


class Recorder:
    """Made by gdncheck.capture. As a context manager, it stops at the end of the block."""

    def __init__(self, folder: Path, keeps_tensors: bool, history: int) -> None:
        if history < 1:
            raise ValueError(f"gdncheck.capture: history={history}; keep at least one call")
        folder.mkdir(parents=True, exist_ok=True)  # found out now, and not after a day's training
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"gdncheck.capture: cannot write to {folder}")
        self.written: list[Path] = []
        self._folder = folder
        self._keeps_tensors = keeps_tensors
        self._history: deque[Call] = deque(maxlen=history)
        self._latest: Call | None = None  # unlike the history, with its tensors
        self._copied: tuple[Any, int, torch.Tensor | None] = (None, 0, None)  # offsets, version, copy
        self._numbers = itertools.count()
        self._captures: dict[str, set[int]] = {"raised": set(), "non-finite": set()}
        self._reported_error = 0
        self._has_complained = False
        self._is_on = True
        self._thread = _ThreadState()
        self._lock = threading.RLock()  # backward passes run on threads of their own
        self._probes = Probes(self._found_broken, waits=keeps_tensors)
        self._patches = Patches(self.watch)
        atexit.register(self._at_exit)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        self._quietly(self._finish, error)
        self._quietly(self._patches.undo)
        self._is_on = False
        atexit.unregister(self._at_exit)

    def stop(self) -> None:
        """Reads the checks that are outstanding, and puts the libraries' functions back."""
        self.__exit__(None, None, None)

    def save(self) -> Path:
        """Writes the latest call's scenario now."""
        if self._latest is None:
            raise RuntimeError("gdncheck has seen no delta-rule call. Wrap yours in recorder.watch(...).")
        with self._lock:
            return self._write(self._latest, "was saved on request")

    def watch(self, function: Function) -> Function:
        """Wraps a function that takes FLA's arguments. The known libraries' are wrapped already."""
        signature = Signature(function)
        thread = self._thread

        @functools.wraps(function, updated=())
        def recorded(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling() or not self._is_on or thread.is_inside:
                return function(*arguments, **keywords)
            given = dict(zip(signature.positional, arguments), **keywords)  # noqa: B905
            call = None
            try:
                call = self._begin(signature, given)
            except Exception as trouble:
                self._complain(trouble)
            thread.is_inside = call is not None
            try:
                result = function(*arguments, **keywords)
            except Exception as error:
                self._quietly(self._failed, call, given, error)
                raise
            finally:
                thread.is_inside = False
            try:
                if call:
                    self._follow(call, given, result)
            except Exception as trouble:
                self._complain(trouble)
            return result

        # torch.compile already leaves such a function out of its graphs, so recording it costs no break.
        wrapper = torch.compiler.disable(recorded) if hasattr(function, "_torchdynamo_disable") else recorded
        vars(wrapper)["gdncheck_cells"] = cast(Any, recorded).__closure__
        return wrapper

    def _quietly(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """The recorder's own trouble must never reach the training run."""
        try:
            with self._lock:
                return step(*arguments)
        except Exception as trouble:
            self._complain(trouble)
            return None

    def _complain(self, trouble: Exception) -> None:
        if not self._has_complained:
            self._has_complained = True
            with contextlib.suppress(OSError, ValueError):
                print(f"gdncheck: the recorder missed something: {trouble!r}", file=sys.stderr)

    def _begin(self, signature: Signature, given: dict[str, Any]) -> Call | None:
        """Runs in every layer, so the usual call takes no lock and asks nothing of the GPU."""
        if "value" in given:
            given |= {short: given[long] for long, short in SYNONYMS.items() if long in given}
        offsets: Any = given.get("cu_seqlens")
        if offsets is None:
            offsets = given.get("cu_seq_lens_q")
        # The layers of a step mostly share one tensor, so it is copied once.
        source, version, host = self._copied
        if offsets is None:
            host = None
        elif offsets is not source or offsets._version != version:
            if is_in_cuda_graph(given["v"]):
                return None
            host = self._copy(torch.as_tensor(offsets))
        call = self._latest = Call(next(self._numbers), signature, given, host)
        self._history.append(copy.copy(call) if self._keeps_tensors else call)
        if self._keeps_tensors and not is_in_cuda_graph(given["v"]):
            names = [*call.shapes, *(("A_log", "dt_bias") if call.options["fused_gate"] else ())]
            call.tensors = {
                name: given[name].detach().clone() for name in names if given.get(name) is not None
            }
        return call

    def _copy(self, offsets: torch.Tensor) -> torch.Tensor:
        host = copy_to_host(offsets)
        if offsets.is_cuda and not offsets.is_inference():  # a change to any other may leave no trace
            self._copied = (offsets, offsets._version, host)
        return host

    def _failed(self, call: Call | None, given: dict[str, Any], error: Exception) -> None:
        if call and torch.is_grad_enabled():
            call.has_gradients = any(given[name].requires_grad for name in call.shapes)
        self._raised(call or self._latest, error, "raised")

    def _follow(self, call: Call, given: dict[str, Any], result: Any) -> None:
        output = result[0] if isinstance(result, (tuple, list)) else result
        node = output.grad_fn
        call.has_gradients = node is not None
        if self._probes.is_due(output, call.has_gradients):
            call.is_probed = True
            self._quietly(self._probes.add, call, "the output", output)
        if node is None:
            return
        if call.tensors:
            output.register_hook(lambda gradient: self._quietly(self._keep_cotangent, call, gradient))
        if isinstance(node, BackwardCFunction):
            self._guard_backward(node, call)
            return
        for name in call.shapes if call.is_probed else ():
            if given[name].grad_fn is not None:
                given[name].register_hook(functools.partial(self._quietly, self._probe_gradients, call))
            elif given[name].requires_grad:
                self._hook_once(given[name], call)

    def _hook_once(self, leaf: torch.Tensor, call: Call) -> None:
        """A leaf outlives the step, and would collect a hook for each."""

        def probe(gradient: torch.Tensor) -> None:
            handle.remove()
            self._quietly(self._probe_gradients, call, gradient)

        handle = leaf.register_hook(probe)

    def _guard_backward(self, node: Any, call: Call) -> None:
        """The kernel's whole backward pass is this node, so its errors and gradients are the call's own."""
        node.gdncheck_watcher = (self, call)
        kind = type(node)
        if "apply" in vars(kind):
            return
        apply = kind.apply

        def guarded(node: Any, *cotangents: Any) -> Any:
            recorder, call = getattr(node, "gdncheck_watcher", (None, None))
            if recorder is None or call is None:
                return apply(node, *cotangents)
            try:
                gradients = apply(node, *cotangents)
            except Exception as error:
                recorder._quietly(recorder._raised, call, error, "raised, in its backward pass,")
                raise
            if call.is_probed:
                each = gradients if isinstance(gradients, tuple) else (gradients,)
                recorder._quietly(recorder._probe_gradients, call, *each)
            return gradients

        kind.apply = guarded

    @staticmethod
    def _keep_cotangent(call: Call, gradient: torch.Tensor) -> None:
        call.tensors = {**call.tensors, "d.o": gradient.detach().clone()}

    def _probe_gradients(self, call: Call, *gradients: torch.Tensor | None) -> None:
        for gradient in gradients:
            if gradient is not None:
                self._probes.add(call, "a gradient", gradient)

    def _found_broken(self, call: Call, name: str) -> None:
        self._capture("non-finite", call, f"had non-finite values in {name}")

    def _raised(self, call: Call | None, error: BaseException, event: str) -> None:
        if call is not None and id(error) != self._reported_error:
            self._reported_error = id(error)
            self._capture("raised", call, f"{event} {_describe(error)}")

    def _capture(self, kind: str, call: Call, event: str) -> None:
        numbers = self._captures[kind]
        if len(numbers) < _MOST_CAPTURES and call.number not in numbers:
            numbers.add(call.number)
            print(f"gdncheck: a delta-rule call {event}. Wrote {self._write(call, event)}", file=sys.stderr)

    def _at_exit(self) -> None:
        self._quietly(self._finish, getattr(sys, "last_value", None))

    def _finish(self, error: BaseException | None) -> None:
        """A kernel's error often surfaces later, in code that has nothing to do with it."""
        if self._latest is None:
            print("gdncheck: the recorder saw no delta-rule call. See recorder.watch.", file=sys.stderr)
        if isinstance(error, Exception):
            self._raised(self._latest, error, "was the last before")
        self._probes.drain()

    def _write(self, call: Call, event: str) -> Path:
        if torch.cuda.is_initialized():
            with contextlib.suppress(RuntimeError):
                torch.cuda.synchronize()
        history = list(self._history)  # other threads may add to it
        if not call.is_readable:
            call = next(it for it in reversed(history) if it.is_readable)
            event = f"was the last that the GPU reached. A later one {event}"
        rank = _rank()
        name = f"rank{rank}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{len(self.written)}"
        description = f"Call {call.number} of {call.function} on rank {rank} {event}."
        scenario = {"format": 1, "name": name, "description": description, **call.scenario()}
        scenario["versions"] = _versions()
        if call.tensors and self._quietly(self._write_tensors, call, f"{name}.safetensors"):
            scenario["tensors"] = f"{name}.safetensors"
        path = self._folder / f"{name}.json"
        lines = [{"format": 1, **_versions()}, *({"rank": rank, **it.summary()} for it in history)]
        lines.append({"rank": rank, "event": description})
        path.with_suffix(".calls.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(scenario) + "\n")
        self.written.append(unfinished.replace(path))
        return path

    def _write_tensors(self, call: Call, name: str) -> bool:
        from safetensors.torch import save_file

        save_file(call.stored_tensors(), self._folder / name)
        return True
