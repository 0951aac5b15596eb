"""gdncheck compare, on checkpoints with the mistakes that exports make."""

import pytest
import torch
from safetensors.torch import save_file

GDN = "model.language_model.layers.0.linear_attn."
EXPERTS = "model.language_model.layers.0.mlp.experts."
QKV, Z, NORM, A_LOG, OUT = (
    GDN + name
    for name in ("in_proj_qkv.weight", "in_proj_z.weight", "norm.weight", "A_log", "out_proj.weight")
)
EMBEDDING = "model.language_model.embed_tokens.weight"


@pytest.fixture
def source():
    torch.manual_seed(0)
    shapes = {QKV: (12, 8), Z: (4, 8), OUT: (8, 4), EMBEDDING: (16, 8), EXPERTS + "gate_up_proj": (2, 6, 8)}
    shapes |= {"mtp.fc.weight": (8, 16), "mtp.norm.weight": (8,)}
    weights = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    return weights | {NORM: torch.rand(64) + 0.1, A_LOG: torch.rand(16) + 1}


@pytest.fixture
def compare(gdncheck, source):
    def run(changes, *options):
        for folder, weights in (("source", source), ("copy", source | changes)):
            (gdncheck.folder / folder).mkdir(exist_ok=True)
            kept = {
                name: tensor.contiguous().clone() for name, tensor in weights.items() if tensor is not None
            }
            save_file(kept, gdncheck.folder / folder / "model.safetensors")
        return gdncheck("compare", "source", "copy", *options)

    return run


def test_the_ways_that_transformers_saves_are_all_equal(compare, source):
    renamed = {name.replace(".language_model", ""): tensor.float() for name, tensor in source.items()}
    stack = renamed.pop("model.layers.0.mlp.experts.gate_up_proj")
    for expert, (gate, up) in enumerate(matrix.chunk(2) for matrix in stack):
        renamed[f"model.layers.0.mlp.experts.{expert}.gate_proj.weight"] = gate
        renamed[f"model.layers.0.mlp.experts.{expert}.up_proj.weight"] = up
    run = compare(dict.fromkeys(source) | renamed | {"lm_head.weight": source[EMBEDDING]})
    assert run.status == 0 and "12/12 tensors match, 5/5 of them GDN's" in run.output


def test_mtp_may_be_left_out_whole_but_not_in_part(compare):
    whole = compare({"mtp.fc.weight": None, "mtp.norm.weight": None})
    assert whole.status == 0 and "2 missing (2 of the 2 MTP tensors)" in whole.output
    part = compare({"mtp.fc.weight": None})
    assert part.status == 1 and "mtp.fc.weight is missing (MTP)" in part.output


MISTAKES = {
    "rows are permuted: row 2 holds row 4": lambda w: {QKV: w[QKV][[0, 1, 4, 5, 2, 3, *range(6, 12)]]},
    "row 10 holds row 0 of in_proj_z.weight": lambda w: {QKV: torch.cat([w[QKV][:10], w[Z][:2]])},
    "columns are permuted": lambda w: {OUT: w[OUT].flip(1)},
    "is transposed": lambda w: {OUT: w[OUT].T},
    "is shifted by -1": lambda w: {NORM: w[NORM] - 1},
    "is shifted by +1": lambda w: {NORM: (w[NORM] + 1).bfloat16()},
    "lost its F32: it was rounded to BFloat16": lambda w: {A_LOG: w[A_LOG].bfloat16().float()},
    "lost its F32: it was shifted by 1 and back": lambda w: {NORM: (w[NORM] - 1).bfloat16() + 1},
    "holds NaN": lambda w: {Z: w[Z] * torch.nan},
    "is [6, 8], not [12, 8]": lambda w: {QKV: w[QKV][:6]},
    "A_log is missing": lambda w: {A_LOG: None},
    "lm_head.weight is unexpected": lambda w: {"lm_head.weight": w[EMBEDDING] * 2},
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_recognised(compare, source, words):
    run = compare(MISTAKES[words](source))
    assert run.status == 1 and words in run.output, run.output


def test_rounding_is_measured_in_ulps_and_may_be_accepted(compare, source):
    nudged = {Z: (source[Z].abs().view(torch.int16) + 1).view(torch.bfloat16) * source[Z].sign()}
    assert "1 ulp" in compare(nudged).output
    assert (compare(nudged).status, compare(nudged, "--ulps", "1").status) == (1, 0)
    assert compare({OUT: source[OUT].flip(0)}, "--ulps", "1e9").status == 1


def test_the_norms_shift_in_its_own_type_is_tolerated(compare, source):
    source[NORM] = source[NORM].bfloat16()
    run = compare({NORM: source[NORM] - 1 + 1})
    assert run.status == 0 and "was shifted by 1 and back in BFloat16" in run.output


def test_a_folder_without_weights_is_bad_input(gdncheck):
    run = gdncheck("compare", ".", ".")
    assert run.status == 2 and "has neither model.safetensors" in run.output
