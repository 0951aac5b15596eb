"""Times training steps with and without the flight recorder.

`whole` is transformers' Qwen3.5-2B on our conv and delta rule, with its loss and AdamW. `layers` is just
its 18 GDN layers and their MLPs, on our kernels: a shorter step than anyone trains with, for the same calls.
"""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F

import gdncheck
from gdncheck import ops
from gdncheck.benchmark.workloads import HEAD_DIM

Rule = Callable[..., tuple[torch.Tensor, torch.Tensor | None]]
Step = Callable[[torch.Tensor, torch.Tensor, Rule], torch.Tensor]  # of token ids, offsets and the rule
WARM_UP = 5  # pairs of steps, until the recorder's history is full


class Layer(torch.nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.width = width = heads * HEAD_DIM
        self.project = torch.nn.Linear(width, 4 * width + 2 * heads, bias=False)
        self.out = torch.nn.Linear(width, width, bias=False)
        self.up = torch.nn.Linear(width, 6 * width, bias=False)
        self.down = torch.nn.Linear(3 * width, width, bias=False)
        self.conv = torch.nn.Parameter(torch.randn(3 * width, 4) / 2)
        self.norm = torch.nn.Parameter(torch.ones(HEAD_DIM))

    def forward(self, x: torch.Tensor, offsets: torch.Tensor, rule: Rule) -> torch.Tensor:
        qkv, z, gates = self.project(F.rms_norm(x, [self.width])).tensor_split(
            [3 * self.width, 4 * self.width], -1
        )
        q, k, v = (
            ops.causal_conv(qkv, self.conv, None, offsets)[0].unflatten(-1, (3, -1, HEAD_DIM)).unbind(-3)
        )
        a, b = gates.float().chunk(2, -1)
        o, _ = rule(q, k, v, -F.softplus(a), b.sigmoid(), cu_seqlens=offsets, use_qk_l2norm_in_kernel=True)
        x = x + self.out(ops.gated_norm(o, z.view_as(o), self.norm).flatten(-2))
        gate, up = self.up(F.rms_norm(x, [self.width])).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


def layers_step(heads: int, vocabulary: int) -> Step:
    model = torch.nn.ModuleList(Layer(heads) for _ in range(18)).bfloat16()
    table = torch.randn(vocabulary, heads * HEAD_DIM).bfloat16()

    def step(tokens: torch.Tensor, offsets: torch.Tensor, rule: Rule) -> torch.Tensor:
        x = table[tokens]
        for layer in model:
            x = layer(x, offsets, rule)
        return torch.autograd.grad(x.float().square().mean(), list(model.parameters()))[0].sum()

    return step


def whole_step(heads: int, vocabulary: int) -> Step:
    from transformers.models.qwen3_5 import modeling_qwen3_5 as modeling

    sizes: dict[str, Any] = {
        "vocab_size": vocabulary,
        "hidden_size": heads * HEAD_DIM,
        "intermediate_size": 3 * heads * HEAD_DIM,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_key_heads": heads,
        "linear_num_value_heads": heads,
        "tie_word_embeddings": True,
    }
    model: Any = modeling.Qwen3_5ForCausalLM(modeling.Qwen3_5TextConfig(**sizes)).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)

    def step(tokens: torch.Tensor, offsets: torch.Tensor, rule: Rule) -> torch.Tensor:
        def conv(x: torch.Tensor, weight: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return ops.causal_conv(x.mT, weight, None, offsets)[0].mT

        def packed_rule(*qkv: torch.Tensor, g: torch.Tensor, beta: torch.Tensor, **_: Any) -> Any:
            return rule(*qkv, g=g, beta=beta, cu_seqlens=offsets, use_qk_l2norm_in_kernel=True)

        with mock.patch.dict(vars(modeling), causal_conv1d_fn=conv, torch_chunk_gated_delta_rule=packed_rule):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


STEPS = {"whole": whole_step, "layers": layers_step}


def step_seconds(step: Step, tokens: torch.Tensor, rule: Rule) -> float:
    """Wall time, up to reading a result. Each step packs four sequences with offsets of its own."""
    start = time.perf_counter()
    offsets = torch.arange(5, dtype=torch.int32, device=tokens.device) * (tokens.size(1) // 4)
    step(tokens, offsets, rule).item()
    return time.perf_counter() - start


def measure(step: Step, tokens: torch.Tensor, pairs: int) -> str:
    plain = functools.partial(ops.chunk_gated_delta_rule)  # out of the recorder's reach
    with tempfile.TemporaryDirectory() as folder, gdncheck.capture(folder) as recorder:
        rules: list[Rule] = [plain, ops.chunk_gated_delta_rule]
        seconds: list[list[float]] = [[], []]
        for pair in range(pairs + WARM_UP):
            for which in (pair % 2, 1 - pair % 2):
                seconds[which].append(step_seconds(step, tokens, rules[which]))
        recorder.save()  # raises if it saw nothing
    without, with_recorder = (times[WARM_UP:] for times in seconds)
    mean = statistics.mean(without)
    costs = [(after - before) / mean for before, after in zip(without, with_recorder, strict=True)]
    error = statistics.stdev(costs) / pairs**0.5
    return f"| {tokens.size(1)} | {mean * 1e3:.1f} | {statistics.mean(costs):.2%} ± {error:.2%} |"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m gdncheck.benchmark.recorder", description=__doc__)
    parser.add_argument("--tokens", nargs="+", type=int, default=[512, 4096])
    parser.add_argument("--pairs", type=int, default=50, help="of steps, with and without in turn")
    parser.add_argument("--heads", type=int, default=16)
    parser.add_argument("--vocabulary", type=int, default=248320)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args(argv)
    print("| Step | Tokens | Time (ms) | The recorder adds (± standard error) |\n|---|---|---|---|")
    for name, make in STEPS.items():
        with torch.device(arguments.device):
            step = make(arguments.heads, arguments.vocabulary)
        for count in arguments.tokens:
            tokens = torch.randint(arguments.vocabulary, (1, count), device=arguments.device)
            print(f"| `{name}`", measure(step, tokens, arguments.pairs), flush=True)


if __name__ == "__main__":
    main()
