"""Runs a packed batch through HuggingFace transformers in fp32, one sequence at a time.

The folder holds a checkpoint and batch.safetensors. This adds outputs.safetensors, with the logits and every
parameter's gradient, and resaved/, the same checkpoint as transformers writes it.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


def load_model(folder: Path) -> transformers.PreTrainedModel:
    architecture = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model, report = getattr(transformers, architecture).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if any(report.values()):
        raise ValueError(f"transformers did not load the checkpoint as it stands: {report}")
    return model


def visual_inputs(config: transformers.PreTrainedConfig, tokens: torch.Tensor, batch: Tensors) -> Tensors:
    """The batch's images and videos, which all lie in one sequence. The model works out their positions."""
    if "grids" not in batch:
        return {}
    kinds = (tokens == config.image_token_id) + 2 * (tokens == config.video_token_id)
    if not kinds.any():
        return {}
    grids, is_video = batch["grids"][:, :3], batch["grids"][:, 3].bool()
    in_video = is_video.repeat_interleave(grids.prod(1))
    return {
        "mm_token_type_ids": kinds,
        "pixel_values": batch["pixel_values"][~in_video],
        "image_grid_thw": grids[~is_video],
        "pixel_values_videos": batch["pixel_values"][in_video],
        "video_grid_thw": grids[is_video],
    }


def run(model: transformers.PreTrainedModel, batch: Tensors) -> Tensors:
    logits = []
    for begin, end in pairwise(batch["offsets"].tolist()):
        tokens = batch["tokens"][None, begin:end]
        output = model(input_ids=tokens, use_cache=False, **visual_inputs(model.config, tokens, batch))
        losses = torch.nn.functional.cross_entropy(
            output.logits[0], batch["labels"][begin:end], reduction="none"
        )
        (losses @ batch["loss_weights"][begin:end]).backward()
        logits.append(output.logits[0].detach())
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    return {"logits": torch.cat(logits), **gradients}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    for folder in parser.parse_args().folders:
        model = load_model(folder)
        versions = {"torch": str(torch.__version__), "transformers": transformers.__version__}
        save_file(
            run(model, load_file(folder / "batch.safetensors")), folder / "outputs.safetensors", versions
        )
        model.save_pretrained(folder / "resaved", max_shard_size="300KB")


if __name__ == "__main__":
    main()
