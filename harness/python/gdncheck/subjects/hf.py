"""HuggingFace transformers, called on the packed row with what its flattening collator gives a trainer."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from gdncheck import subject
from gdncheck.models import Batch, Layout

_BACKENDS = {"": "sdpa", "math": "eager", "flash": "flash_attention_2"}

declare = subject(
    levels=("layer", "model"),
    parallel=(),
    attention=("math", "flash") if transformers.utils.is_flash_attn_2_available() else ("math",),
    libraries=("transformers", "fla-core", "causal-conv1d", "flash-attn"),
)


@functools.lru_cache(maxsize=2)
def load(checkpoint: Path, dtype: torch.dtype, device: torch.device, attention: str) -> Any:
    transformers.utils.logging.disable_progress_bar()
    architecture = transformers.AutoConfig.from_pretrained(checkpoint).architectures[0]
    model, report = getattr(transformers, architecture).from_pretrained(
        checkpoint, dtype=dtype, attn_implementation=_BACKENDS[attention], output_loading_info=True
    )
    if any(report.values()):
        raise ValueError(f"transformers did not load the checkpoint as it stands: {report}")
    return model.to(device)


def text_model(model: Any) -> Any:
    return getattr(model.model, "language_model", model.model)


def _visual_inputs(config: Any, batch: Batch, rows: slice) -> dict[str, torch.Tensor]:
    """The images and videos whose placeholders lie in `rows`."""
    if batch.pixel_values is None or batch.grid_thw is None or batch.grid_is_video is None:
        return {}
    kinds = (batch.input_ids == config.image_token_id) + 2 * (batch.input_ids == config.video_token_id)
    patches = batch.grid_thw.prod(1)
    first_token = kinds[0].nonzero()[
        (patches.cumsum(0) - patches) // config.vision_config.spatial_merge_size**2, 0
    ]
    inputs = {"mm_token_type_ids": kinds[:, rows]}
    for is_video, (pixels, grid) in enumerate(
        [("pixel_values", "image_grid_thw"), ("pixel_values_videos", "video_grid_thw")]
    ):
        chosen = (batch.grid_is_video == is_video) & (first_token >= rows.start) & (first_token < rows.stop)
        if chosen.any():
            inputs |= {
                pixels: batch.pixel_values[chosen.repeat_interleave(patches)],
                grid: batch.grid_thw[chosen],
            }
    return inputs


def run_rows(model: Any, batch: Batch, calls: Iterable[tuple[slice, dict[str, Any]]]) -> dict[str, Any]:
    """Calls `model` once for each run of rows, with that run's keyword arguments."""
    text = text_model(model)
    text_prefix = "model." if model.config.model_type == "qwen3_next" else "model.language_model."
    names = {id(weight): text_prefix + name for name, weight in text.named_parameters()}
    weights = {names.get(id(weight), name): weight for name, weight in model.named_parameters()}
    for name, weight in weights.items():
        weight.requires_grad_(name not in batch.frozen).grad = None

    batch.watch(text.layers)
    results: list[torch.Tensor] = []
    hooks = [
        layer.mlp.gate.register_forward_hook(
            lambda _, __, routed, i=i: batch.layers.record(f"layers.{i}.experts", routed[2])
        )
        for i, layer in enumerate(text.layers)
        if hasattr(layer.mlp, "experts")
    ]
    if batch.level == "layer":
        hooks.append(text.layers[-1].register_forward_hook(lambda _, __, output: results.append(output)))
    try:
        for rows, arguments in calls:
            batch.layers.rows = rows
            if batch.level == "layer":
                text(inputs_embeds=batch.hidden[:, rows], use_cache=False, **arguments)
            else:
                visual = _visual_inputs(model.config, batch, rows)
                results.append(model(batch.input_ids[:, rows], use_cache=False, **visual, **arguments).logits)
            batch.backward(results[-1], rows)
    finally:
        for hook in hooks:
            hook.remove()
    return {
        "output" if batch.level == "layer" else "logits": torch.cat(results, 1),
        "gradients": {name: weight.grad for name, weight in weights.items()},
    }


def run_packed(model: Any, batch: Batch) -> dict[str, Any]:
    """For a user's own, patched model too."""
    offsets = batch.attention_cu_seqlens
    rows = torch.arange(batch.seq_idx.shape[1], device=batch.device)
    # transformers finds attention's boundaries in a row of text positions, which goes before mRoPE's three.
    text_positions = rows - offsets[torch.bucketize(rows, offsets, right=True) - 1]
    positions = torch.cat([text_positions[None, None], batch.position_ids.long()])
    longest = int(batch.cu_seqlens.diff().max())
    arguments = {
        "position_ids": positions[1] if model.config.model_type == "qwen3_next" else positions,
        "cu_seq_lens_q": batch.cu_seqlens,
        "cu_seq_lens_k": batch.cu_seqlens,
        "max_length_q": longest,
        "max_length_k": longest,
        "seq_idx": batch.seq_idx,
    }
    return run_rows(model, batch, [(slice(0, len(rows)), arguments)])


@declare
def packed(checkpoint: Path, layout: Layout, batch: Batch) -> dict[str, Any]:
    return run_packed(load(checkpoint, batch.dtype, batch.device, batch.attention), batch)


FUNCTIONS = [packed]
