"""megatron-core's tensor-parallel GatedDeltaNet, inside an otherwise unsharded HuggingFace model.

Without a GPU, our CPU kernels stand in for FLA's, and what is tested is Megatron's own plumbing.
"""

import functools
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

import gdncheck
from gdncheck.models import Batch, Layout

if not torch.cuda.is_available():
    gdncheck.use_cpu_kernels()
    torch.cuda.current_device = lambda: "cpu"  # type: ignore[assignment, return-value]

from megatron.core import parallel_state
from megatron.core.distributed.finalize_model_grads import _allreduce_non_tensor_model_parallel_grads
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.ssm.gated_delta_net import GatedDeltaNet, GatedDeltaNetSubmodules
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.torch_norm import WrappedTorchNorm

from gdncheck.subjects import hf


def _shards(mixer: Any, layout: Layout) -> dict[str, torch.Tensor]:
    """This rank's slice of every section of HuggingFace's weights."""

    def shard(*sections: torch.Tensor, dim: int = 0) -> torch.Tensor:
        return torch.cat([section.chunk(layout.tp, dim)[layout.tp_rank] for section in sections], dim)

    qkv = [mixer.key_dim, mixer.key_dim, mixer.value_dim]
    gates = (mixer.in_proj_z.weight, mixer.in_proj_b.weight, mixer.in_proj_a.weight)
    return {
        "in_proj.weight": shard(*mixer.in_proj_qkv.weight.split(qkv), *gates),
        "conv1d.weight": shard(*mixer.conv1d.weight.split(qkv)),
        "A_log": shard(mixer.A_log),
        "dt_bias": shard(mixer.dt_bias),
        "out_norm.weight": mixer.norm.weight,
        "out_proj.weight": shard(mixer.out_proj.weight, dim=1),
    }


class _Mixer(torch.nn.Module):
    """Takes the place of a HuggingFace layer's linear_attn."""

    def __init__(self, mixer: Any, config: TransformerConfig, layout: Layout) -> None:
        super().__init__()
        self.ddp_config = SimpleNamespace(use_megatron_fsdp=False, use_custom_fsdp=False)
        self.self_attention = GatedDeltaNet(
            config,
            GatedDeltaNetSubmodules(ColumnParallelLinear, WrappedTorchNorm, RowParallelLinear),
            layer_number=mixer.layer_idx + 1,
            pg_collection=ProcessGroupCollection.use_mpu_process_groups(required_pgs=["tp", "cp"]),
        ).to(mixer.A_log.device, config.params_dtype)
        shards = _shards(mixer, layout)
        for name, weight in self.self_attention.named_parameters():
            weight.detach().copy_(shards[name])

    def forward(self, hidden_states: torch.Tensor, cu_seq_lens_q: torch.Tensor, **_: Any) -> torch.Tensor:
        packing = PackedSeqParams(qkv_format="thd", cu_seqlens_q=cu_seq_lens_q, cu_seqlens_kv=cu_seq_lens_q)
        return self.self_attention(hidden_states.transpose(0, 1), None, packed_seq_params=packing)[
            0
        ].transpose(0, 1)


@functools.lru_cache(maxsize=1)
def _build(
    checkpoint: Path, layout: Layout, dtype: torch.dtype, device: torch.device
) -> tuple[Any, TransformerConfig]:
    if not parallel_state.model_parallel_is_initialized():
        parallel_state.initialize_model_parallel(tensor_model_parallel_size=layout.tp)
    model = hf.load.__wrapped__(checkpoint, dtype, device, "")
    text = model.config.get_text_config()
    if text.model_type == "qwen3_next":
        raise gdncheck.Unsupported("the megatron subject does not import Qwen3-Next's weights")
    sizes = ("conv_kernel_dim", "key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")
    config = TransformerConfig(
        num_layers=text.num_hidden_layers,
        hidden_size=text.hidden_size,
        num_attention_heads=text.num_attention_heads,
        tensor_model_parallel_size=layout.tp,
        normalization="RMSNorm",
        layernorm_epsilon=text.rms_norm_eps,
        activation_func=torch.nn.functional.silu,
        params_dtype=dtype,
        perform_initialization=False,
        **{f"linear_{size}": getattr(text, f"linear_{size}") for size in sizes},
    )
    for layer in hf.text_model(model).layers:
        if hasattr(layer, "linear_attn"):
            layer.linear_attn = _Mixer(layer.linear_attn, config, layout)
    return model, config


@gdncheck.subject(
    levels=("layer", "model"),
    parallel=("tp",),
    libraries=("megatron-core", "fla-core", "transformers"),
    refuses=lambda call: "frozen parameters" if call["frozen"] else None,
)
def gated_delta_net(checkpoint: Path, layout: Layout, batch: Batch) -> dict[str, Any]:
    model, config = _build(checkpoint, layout, batch.dtype, batch.device)
    result = hf.run_packed(model, batch)
    # What Megatron's training loop does to gradients after the backward pass. It works in place.
    _allreduce_non_tensor_model_parallel_grads(
        [part for part in model.modules() if isinstance(part, _Mixer)], config
    )
    gradients = result.pop("gradients").items()
    named = {re.sub(r".*(layers\.\d+\.)linear_attn\.", r"decoder.\1", name): x for name, x in gradients}
    return result | {"gradients": named}


FUNCTIONS = [gated_delta_net]
