"""LLaMA-Factory's own packer and collator, set up as for Qwen3.5 with neat packing and flash attention.

    gdncheck lint --collator python:examples/collators/llama_factory.py:collate --python PYTHON --cutoff 4096

PYTHON must import llamafactory. The tokenizer and image processor are stand-ins, so nothing is downloaded.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from llamafactory.data.collator import SFTDataCollatorWith4DAttentionMask
from llamafactory.data.processor.supervised import PackedSupervisedDatasetProcessor
from llamafactory.hparams import DataArguments
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast, Qwen3_5Config, Qwen3_5ForConditionalGeneration

Sample = dict[str, Any]
CONFIG = Qwen3_5Config(text_config={"num_hidden_layers": 1}, vision_config={"depth": 1})
DUMMY_GRID = [1, 16, 16]  # the processor enlarges the collator's dummy image to 256 x 256 pixels


class Media:
    """Stands in for the template's plugin. An image or a video is just its grid."""

    image_token = "<image>"
    audio_token = None

    def process_messages(self, messages: list[Sample], *_: Any) -> list[Sample]:
        return messages

    def process_token_ids(self, *_: Any) -> tuple[list[int], None]:
        return [CONFIG.vision_start_token_id, *[CONFIG.image_token_id] * 64, CONFIG.vision_end_token_id], None

    def get_mm_inputs(self, images: list[Any], videos: list[Any], *_: Any) -> Sample:
        grids = {
            "image_grid_thw": [it if isinstance(it, list) else DUMMY_GRID for it in images],
            "video_grid_thw": videos,
        }
        return {name: torch.tensor(rows) for name, rows in grids.items() if rows}


class Packer(PackedSupervisedDatasetProcessor):
    def _encode_data_example(self, prompt: list[Sample], **_: Any) -> tuple[list[int], list[int]]:
        return prompt[0]["input_ids"], prompt[0]["labels"]  # the samples are tokens already


@cache
def make_collator() -> SFTDataCollatorWith4DAttentionMask:
    words = Tokenizer(models.WordLevel({"<pad>": 0}, unk_token="<pad>"))
    with torch.device("meta"):  # only its get_rope_index is used
        model = Qwen3_5ForConditionalGeneration(CONFIG)
    return SFTDataCollatorWith4DAttentionMask(
        tokenizer=PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>"),
        model=model,
        template=SimpleNamespace(mm_plugin=Media()),
        pad_to_multiple_of=8,
        block_diag_attn=True,
        neat_packing=True,
        attn_implementation="flash_attention_2",
        compute_dtype=torch.bfloat16,
    )


def collate(samples: list[Sample], cutoff: int) -> Sample:
    collator = make_collator()
    arguments = DataArguments(cutoff_len=cutoff, packing=True, neat_packing=True)
    packer = Packer(
        template=collator.template, tokenizer=collator.tokenizer, processor=None, data_args=arguments
    )
    packs = packer.preprocess_dataset(
        {
            "_prompt": [[sample] for sample in samples],
            "_response": [[{}]] * len(samples),
            "_images": [sample.get("image_grid_thw") for sample in samples],
            "_videos": [sample.get("video_grid_thw") for sample in samples],
            **{name: [None] * len(samples) for name in ("_system", "_tools", "_audios")},
        }
    )
    return collator([{name: column[0] for name, column in packs.items()}])
