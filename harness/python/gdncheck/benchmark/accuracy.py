"""Errors against the fp64 oracle, on a sample of each cell: its first sequences and its last heads."""

import bisect
import itertools

import torch
import torch.nn.functional as F

from gdncheck import ops
from gdncheck.benchmark.workloads import HEAD_DIM, Tensors, Workload

torch.ops.load_library(str(ops.LIBRARY.with_name("libgdncheck_oracle_op.so")))


class Sample:
    """Whole sequences and whole groups of heads, which nothing outside the sample can affect."""

    def __init__(self, work: Workload) -> None:
        self._work = work
        self._offsets = work.offsets[: min(bisect.bisect_left(work.offsets, 4096), 16) + 1]
        group = work.value_heads // work.key_heads
        self._key_heads = min(-(-4 // group), work.key_heads)
        self._value_heads = self._key_heads * group
        leaves = {name: self._cut(name, x).double().requires_grad_() for name, x in work.inputs.items()}
        o = self._rule(leaves) if work.cell.level == "rule" else self._mixer(leaves)
        gradients = torch.autograd.grad(o, list(leaves.values()), self._cut("o", work.cotangent).double())
        self._expected = dict(zip(leaves, gradients, strict=True)) | {"o": o.detach()}

    def _heads(self, name: str) -> int:
        return self._key_heads if name in ("q", "k") else self._value_heads

    def _cut(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return x.detach()[0, : self._offsets[-1], -self._heads(name) :]

    def _rule(self, x: Tensors) -> torch.Tensor:
        return torch.ops.gdncheck.oracle_delta_rule(x["q"], x["k"], x["v"], x["g"], x["beta"], self._offsets)

    def _mixer(self, x: Tensors) -> torch.Tensor:
        parameters = {name: tensor.double() for name, tensor in self._work.parameters.items()}

        def conv(name: str) -> torch.Tensor:
            weight = parameters[f"{name}_conv"].view(-1, HEAD_DIM, 4)[-self._heads(name) :]
            padded = (
                F.pad(x[name][begin:end], (0, 0, 0, 0, 3, 0))
                for begin, end in itertools.pairwise(self._offsets)
            )
            return F.silu(torch.cat([(rows.unfold(0, 4, 1) * weight).sum(-1) for rows in padded]))

        a_log, dt_bias = (parameters[name][-self._value_heads :] for name in ("a_log", "dt_bias"))
        gates = {"g": -a_log.exp() * F.softplus(x["a"] + dt_bias), "beta": x["b"].sigmoid()}
        o = self._rule({name: conv(name) for name in "qkv"} | gates)
        return F.rms_norm(o, [HEAD_DIM], parameters["norm"], 1e-6) * F.silu(x["z"])

    def errors(self, results: Tensors) -> dict[str, float]:
        """Relative L2 errors of "o" and of the inputs' gradients. NaN unless a tensor is all finite."""
        if "qkv" in results:
            heads = [self._work.key_heads, self._work.key_heads, self._work.value_heads]
            results = results | dict(
                zip("qkv", results["qkv"].unflatten(2, (-1, HEAD_DIM)).split(heads, 2), strict=True)
            )
        errors = {
            name if name == "o" else f"d{name}": (self._cut(name, results[name]) - truth).norm()
            / truth.norm()
            + 0 * results[name].sum(dtype=torch.float32)
            for name, truth in self._expected.items()
            if name in results
        }
        return dict(zip(errors, torch.stack(list(errors.values())).tolist(), strict=True))
