"""A Qwen3.5 model of one's own, with its Gated DeltaNet layers split over tensor-parallel ranks.

gdncheck run examples/scenarios/table.json --subject python:examples/sharded_model.py:run
gdncheck run examples/scenarios/guard.json --subject python:examples/sharded_model.py:run_one_sequence
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import gdncheck
import torch
import torch.distributed as dist
import torch.nn.functional as F
import transformers
from delta_rule import gated_delta_rule
from gdncheck.models import Batch, Layout
from safetensors.torch import load_file
from torch import Tensor

TEXT = "model.language_model."
Weights = dict[str, Tensor]


def all_reduced(x: Tensor) -> Tensor:
    total = x.detach().to(torch.float32, copy=True)
    dist.all_reduce(total)
    return total.to(x.dtype)


def enter_shards(x: Tensor) -> Tensor:
    """Going back, the ranks' gradients are summed."""
    x = x.view_as(x)
    if x.requires_grad:
        x.register_hook(all_reduced)
    return x


def leave_shards(x: Tensor) -> Tensor:
    """Going forward, the ranks' outputs are summed."""
    return all_reduced(x) + (x - x.detach())


def under(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x.float(), weight.shape, 1 + weight.float(), 1e-6).to(x.dtype)


def shard_mixer(whole: Weights, config: Any, layout: Layout) -> Weights:
    """Megatron's names and layout: each rank has its slice of every section."""
    keys = config.linear_num_key_heads * config.linear_key_head_dim

    def shard(name: str, dim: int = 0) -> list[Tensor]:
        sections = (
            whole[name].tensor_split([keys, 2 * keys])
            if name.startswith(("in_proj_qkv", "conv"))
            else [whole[name]]
        )
        return [section.chunk(layout.tp, dim)[layout.tp_rank] for section in sections]

    return {
        "in_proj.weight": torch.cat(
            [x for part in ("qkv", "z", "b", "a") for x in shard(f"in_proj_{part}.weight")]
        ),
        "conv1d.weight": torch.cat(shard("conv1d.weight")),
        "A_log": shard("A_log")[0],
        "dt_bias": shard("dt_bias")[0],
        "out_norm.weight": whole["norm.weight"] - 1,
        "out_proj.weight": shard("out_proj.weight", 1)[0],
    }


def gated_delta_net(x: Tensor, weights: Weights, config: Any, cu_seqlens: Tensor) -> Tensor:
    heads, (channels, _, width) = len(weights["A_log"]), weights["conv1d.weight"].shape
    key_dim, values = config.linear_key_head_dim, heads * config.linear_value_head_dim
    qkv, z, b, a = F.linear(enter_shards(x), weights["in_proj.weight"]).split(
        [channels, values, heads, heads], -1
    )
    padded = [F.pad(qkv[start:end].T, (width - 1, 0)) for start, end in pairwise(cu_seqlens.tolist())]
    mixed = torch.cat(
        [F.conv1d(x.float(), weights["conv1d.weight"].float(), groups=channels).T for x in padded]
    )
    qk, v = F.silu(mixed).to(x.dtype)[None].split([channels - values, values], -1)
    q, k = qk.unflatten(-1, (2, -1, key_dim)).unbind(2)
    g = -weights["A_log"].float().exp() * F.softplus(a.float() + weights["dt_bias"])
    o, _ = gated_delta_rule(
        q, k, v.unflatten(-1, (heads, -1)), g[None], b[None].sigmoid(), key_dim**-0.5,
        use_qk_l2norm_in_kernel=True, cu_seqlens=cu_seqlens,
    )  # fmt: skip
    gated = norm(o[0], weights["out_norm.weight"]).flatten(1) * F.silu(z)
    return leave_shards(F.linear(gated, weights["out_proj.weight"]))


def attention(x: Tensor, weights: Weights, config: Any, batch: Batch) -> Tensor:
    def project(name: str) -> Tensor:
        return (
            F.linear(x, weights[f"{name}_proj.weight"]).unflatten(-1, (-1, config.head_dim)).transpose(0, 1)
        )

    pair = torch.arange(sum(config.rope_parameters["mrope_section"]), device=x.device)
    angles = batch.position_ids[pair % 3, 0].T * config.rope_parameters["rope_theta"] ** (-pair / len(pair))

    def turn(y: Tensor) -> Tensor:
        first, second, rest = y.tensor_split([len(pair), 2 * len(pair)], -1)
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1).to(y.dtype)

    q, gate = project("q").unflatten(0, (-1, 2)).unbind(1)
    q, k = turn(norm(q, weights["q_norm.weight"])), turn(norm(project("k"), weights["k_norm.weight"]))
    visible = (batch.seq_idx == batch.seq_idx.T).tril()
    attended = F.scaled_dot_product_attention(q, k, project("v"), visible, enable_gqa=True)
    return F.linear((attended * gate.sigmoid()).transpose(0, 1).flatten(1), weights["o_proj.weight"])


class Layer(torch.nn.Module):
    def __init__(self, weights: Weights, index: int, config: Any) -> None:
        super().__init__()
        self.own = under(weights, f"{TEXT}layers.{index}.")
        self.gdn = under(weights, f"decoder.layers.{index}.self_attention.")
        self.config = config

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        normed = norm(x, self.own["input_layernorm.weight"])
        if self.gdn:
            x = x + gated_delta_net(normed, self.gdn, self.config, batch.cu_seqlens)
        else:
            x = x + attention(normed, under(self.own, "self_attn."), self.config, batch)
        normed = norm(x, self.own["post_attention_layernorm.weight"])
        gate, up = (F.linear(normed, self.own[f"mlp.{name}_proj.weight"]) for name in ("gate", "up"))
        return x + F.linear(F.silu(gate) * up, self.own["mlp.down_proj.weight"])


def load(checkpoint: Path, config: Any, layout: Layout, batch: Batch) -> Weights:
    weights = {name: x.to(batch.device) for name, x in load_file(checkpoint / "model.safetensors").items()}
    for index in range(config.num_hidden_layers):
        prefix = f"{TEXT}layers.{index}.linear_attn."
        if mixer := {name: weights.pop(prefix + name) for name in under(weights, prefix)}:
            shards = shard_mixer(mixer, config, layout).items()
            weights |= {f"decoder.layers.{index}.self_attention.{name}": x for name, x in shards}
    return {name: x.clone().requires_grad_() for name, x in weights.items()}


def embed(weights: Weights, config: Any, batch: Batch) -> Tensor:
    """The vision tower is transformers' own."""
    x = F.embedding(batch.input_ids[0], weights[f"{TEXT}embed_tokens.weight"])
    if batch.pixel_values is None:
        return x
    tower = transformers.Qwen3_5VisionModel(config.vision_config).to(batch.device)
    seen = torch.func.functional_call(
        tower, under(weights, "model.visual."), (batch.pixel_values, batch.grid_thw)
    )
    return x.index_put((batch.input_ids[0] == config.image_token_id,), seen.pooler_output)


@gdncheck.subject(parallel=("tp",), dtypes=("bf16",), libraries=("transformers",))
def run(checkpoint: Path, layout: Layout, batch: Batch) -> dict[str, Any]:
    whole_config = transformers.AutoConfig.from_pretrained(checkpoint)
    config = whole_config.get_text_config()
    weights = load(checkpoint, config, layout, batch)
    layers = [Layer(weights, index, config) for index in range(config.num_hidden_layers)]
    batch.watch(layers)

    x = embed(weights, whole_config, batch)
    for layer in layers:
        x = layer(x, batch)
    head = weights.get("lm_head.weight", weights[f"{TEXT}embed_tokens.weight"])
    logits = F.linear(norm(x, weights[f"{TEXT}norm.weight"]), head)
    loss = batch.backward(logits)

    gradients = {name: x.grad for name, x in weights.items() if x.grad is not None}
    squares = torch.zeros((), device=batch.device)
    for name in gradients:
        if name.endswith("out_norm.weight"):  # all heads share it, so each rank has a part of its gradient
            gradients[name] = all_reduced(gradients[name])
        is_sharded = name.startswith("decoder.") and not name.endswith("out_norm.weight")
        squares += gradients[name].float().square().sum() / (1 if is_sharded else layout.tp)
    return {
        "logits": logits,
        "gradients": gradients,
        "weights": weights,
        "loss": loss,
        "grad_norm": all_reduced(squares).sqrt(),
    }


@gdncheck.subject(parallel=("tp",), dtypes=("bf16",))
def run_one_sequence(checkpoint: Path, layout: Layout, batch: Batch) -> dict[str, Any]:
    """A model that cannot pack must say so, and not fuse the sequences in silence."""
    if len(batch.cu_seqlens) > 2:
        raise NotImplementedError("several sequences in one microbatch are not supported")
    return run(checkpoint, layout, batch)
