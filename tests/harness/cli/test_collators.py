"""The built-in collators against the real ones, and `lint --collator`."""

import json
import os
import subprocess
import sys

import pytest
import torch

# An interpreter that imports LLaMA-Factory 0.9.5. Its pins rule out the environment of these tests.
LLAMAFACTORY_PYTHON = os.environ.get("GDNCHECK_LLAMAFACTORY_PYTHON")
needs_llamafactory = pytest.mark.skipif(
    not LLAMAFACTORY_PYTHON, reason="GDNCHECK_LLAMAFACTORY_PYTHON is not set"
)

COLLATORS = """
import torch
from types import SimpleNamespace

def flattening(samples, has_seq_idx=True):
    from transformers import DataCollatorWithFlattening
    return DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=has_seq_idx)(samples)

def without_seq_idx(samples):
    return flattening(samples, has_seq_idx=False)

def packed(samples, cutoff, padding=torch.arange):
    ids = [token for sample in samples for token in sample["input_ids"]]
    positions = [torch.arange(len(sample["input_ids"])) for sample in samples] + [padding(cutoff - len(ids))]
    return {"input_ids": [ids + [0] * (cutoff - len(ids))], "position_ids": torch.cat(positions)[None]}

def zero_padded(samples, cutoff):
    return packed(samples, cutoff, lambda count: torch.zeros(count, dtype=torch.long))

def rounded(samples, cutoff):
    batch = packed(samples, cutoff)
    return batch | {"position_ids": batch["position_ids"].bfloat16()}

def short_positions(samples, cutoff):
    batch = packed(samples, cutoff)
    return batch | {"position_ids": batch["position_ids"][:, :-1].expand(3, 1, -1)}

def unmarked(samples, cutoff):
    return {"input_ids": packed(samples, cutoff)["input_ids"]}

def dropping(samples, cutoff):
    return packed(samples[:2], cutoff)

def raising(samples):
    raise KeyError("pixel_values")

def thd(samples, cutoff):
    batch = packed(samples, cutoff)
    starts = (batch.pop("position_ids")[0] == 0).nonzero().flatten().tolist()
    return batch | {"packed_seq_params": SimpleNamespace(cu_seqlens_q=torch.tensor([*starts, cutoff]))}

def left_padded(samples):
    width = max(len(sample["input_ids"]) for sample in samples)
    ids = torch.tensor([[0] * (width - len(sample["input_ids"])) + sample["input_ids"] for sample in samples])
    return {"input_ids": ids, "attention_mask": ids != 0}

def nothing(samples):
    pass
"""


def collated(gdncheck, sequences, collator, **keys):
    batch = {"sequences": sequences, "collator": collator}
    (case,) = json.loads(gdncheck("lint", gdncheck.scenario(batch=batch, **keys), "--json").output)["cases"]
    return case


def errors(cases):
    return {it["fault"] for case in cases for it in case["findings"] if it["severity"] == "error"}


def sweep(gdncheck, collator, *options):
    run = gdncheck("lint", "--collator", f"python:{collator}", "--json", *options)
    cases = json.JSONDecoder().raw_decode(run.output[run.output.index('{"cases"') :])[0]["cases"]
    assert run.status == bool(errors(cases))
    return cases


def test_flattening_is_huggingfaces(gdncheck):
    from transformers import DataCollatorWithFlattening

    lengths = [5, 1, 1, 9]
    options = {"return_flash_attn_kwargs": True, "return_seq_idx": True}
    real = DataCollatorWithFlattening(**options)([{"input_ids": [7] * length} for length in lengths])
    ours = collated(gdncheck, lengths, {"name": "hf-flattening", **options})
    assert ours["cu_seqlens"] == real["cu_seq_lens_q"].tolist()
    assert ours["conv_cu_seqlens"][1:] == real["seq_idx"][0].bincount().cumsum(0).tolist()

    assert not {"cu_seq_lens_q", "seq_idx"} & {*DataCollatorWithFlattening()([{"input_ids": [7]}])}
    assert errors([collated(gdncheck, lengths, "hf-flattening", level="model")]) == {
        "state-leak",
        "conv-leak",
    }


@pytest.mark.parametrize("positions", [[0, 1, 2, 0, 0, 0, 1], [2, 3, 2, 3, 4], [0, 1, 2, 2, 2, 2, 4, 0, 1]])
def test_the_rules_for_position_ids_are_huggingfaces(gdncheck, positions):
    from transformers.masking_utils import find_packed_sequence_indices
    from transformers.modeling_flash_attention_utils import prepare_fa_kwargs_from_position_ids

    def ours(**settings):
        collator = {"name": "hf-position-ids", "position_ids": positions, **settings}
        return collated(gdncheck, [len(positions)], collator)["cu_seqlens"]

    row = torch.tensor([positions])
    assert ours() == prepare_fa_kwargs_from_position_ids(row)[0][0].tolist()
    assert ours(flattened_axes=3) == prepare_fa_kwargs_from_position_ids(row.expand(3, 1, -1))[0][0].tolist()
    assert ours(rule="step")[1:] == find_packed_sequence_indices(row)[0].bincount().cumsum(0).tolist()


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_is_huggingfaces(gdncheck, side):
    from tokenizers import Tokenizer, models
    from transformers import DataCollatorWithPadding, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"<pad>": 0}, unk_token="<pad>"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", padding_side=side)
    real = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)([{"input_ids": [1] * n} for n in (9, 3)])
    ours = collated(gdncheck, [9, 3], {"name": "hf-padded", "side": side, "pad_to_multiple": 8})
    mask = real["attention_mask"]
    assert ours["tokens"] == mask.numel()
    assert {row * mask.shape[1] + int(mask[row].argmax()) for row in (0, 1)} <= {*ours["cu_seqlens"]}


@pytest.mark.parametrize(
    ("collator", "parallel", "offsets", "faults"),
    [
        ("slime-thd", {"tp": 2}, [0, 70, 79, 256], set()),
        ("slime-thd", {"cp": 2}, [0, 72, 84, 256], set()),
        ("slime-thd", {"cp": 2, "cp_split": "contiguous"}, [0, 70, 79, 256], set()),
        ("megatron-thd", {"cp": 2, "tp": 2, "sp": True}, [0, 72, 88], set()),
        (
            {"name": "megatron-thd", "pad_each_to_multiple": 4, "padded_offsets": False},
            {},
            [0, 70, 79],
            {"uncovered-tail", "padding-leak"},
        ),
        ({"name": "hf-padded", "side": "left", "masks_gdn": False}, {}, [0, 70, 140], {"padding-leak"}),
    ],
)
def test_padded_offsets(gdncheck, collator, parallel, offsets, faults):
    case = collated(gdncheck, [70, 9], collator, level="layer", parallel=parallel)
    assert (case["cu_seqlens"], errors([case])) == (offsets, faults)


@pytest.mark.parametrize(
    ("function", "faults"),
    [
        ("flattening", set()),
        ("packed", set()),
        ("thd", set()),
        ("left_padded", set()),
        ("without_seq_idx", {"conv-leak"}),
        ("zero_padded", {"one-token-run", "grid-limit"}),
        ("rounded", {"position-precision"}),
        ("short_positions", {"position-shape", "state-leak", "conv-leak", "attention-leak"}),
        ("unmarked", {"state-leak", "conv-leak", "attention-leak"}),
        ("dropping", {"collator-error"}),
        ("raising", {"collator-error"}),
    ],
)
def test_a_sweep_names_a_collators_faults(gdncheck, tmp_path, function, faults):
    (tmp_path / "mine.py").write_text(COLLATORS)
    assert errors(sweep(gdncheck, f"mine.py:{function}", "--library", "fla=0.5.0")) == faults


@pytest.mark.parametrize("collator", ["python:mine.py:nothing", "python:absent.py:collate", "mine.py"])
def test_a_collator_that_cannot_be_swept_is_bad_input(gdncheck, tmp_path, collator):
    (tmp_path / "mine.py").write_text(COLLATORS)
    assert gdncheck("lint", "--collator", collator).status == 2


@needs_llamafactory
def test_neat_packing_is_llamafactorys(gdncheck, root):
    """It also holds for the collator from before the fix, if PYTHONPATH leads to that."""
    version = "import llamafactory; print(llamafactory.__version__)"
    is_fixed = "dev" not in subprocess.check_output(
        [LLAMAFACTORY_PYTHON or sys.executable, "-c", version], text=True
    )
    adapter = f"{root}/examples/collators/llama_factory.py:collate"
    cases = sweep(gdncheck, adapter, "--python", LLAMAFACTORY_PYTHON)
    assert errors(case for case in cases if case["name"].startswith("cutoff=4096")) == (
        set() if is_fixed else {"one-token-run", "position-precision"}
    )
    for real in cases:
        cutoff, modality, lengths = (part.split("=")[-1] for part in real["name"].split(","))
        settings = {"cutoff_len": int(cutoff), "has_media": modality != "text", "fixed": is_fixed}
        # Its packer puts the longest sample first.
        samples = sorted(map(int, lengths.split("+")), reverse=True)
        ours = collated(gdncheck, samples, {"name": "llamafactory-neat", **settings})
        assert ("position-shape" in errors([ours])) == ("position-shape" in errors([real])), real["name"]
        for key in {"tokens", "cu_seqlens", "position_dtype"} if "tokens" in real else ():
            assert ours.get(key) == real.get(key), real["name"]
