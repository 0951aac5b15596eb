"""The whole family, its layouts, and what trainers and samplers do around a forward and backward pass."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file

MODEL = {"level": "model", "sequences": [20, 12]}


@pytest.mark.parametrize("suite", ["family", "layouts"])
def test_our_kernels_pass_every_case(gdncheck, root, suite):
    run = gdncheck.with_results("run", root / "scenarios" / suite)
    assert run.status == 0, run.output
    assert {case["status"] for case in run.cases} == {"pass"}
    skipped = {check["name"] for case in run.cases for check in case["checks"] if check["status"] == "skip"}
    assert skipped <= {"gradients"}  # where there is no backward pass


def test_a_step_and_an_export_are_reported(gdncheck):
    run = gdncheck.run(**MODEL, parallel={"tp": 2}, optimizer_step=True, round_trip=True)
    assert run.status == 0, run.output
    assert "55/55 tensors match, 27/27 of them GDN's" in run.output
    step = run.checks["optimizer"]["figures"]
    assert step["grad_norm"] == pytest.approx(step["oracle_grad_norm"], rel=0.03)
    assert 0 < step["update_error"] < 0.1


def test_a_norm_that_is_not_summed_over_ranks_fails_only_the_step(gdncheck):
    run = gdncheck.run("cpu+gradient-norm", **MODEL, parallel={"tp": 2}, optimizer_step=True)
    assert (run.status, run.failed_checks, run.faults) == (1, {"optimizer"}, {"gradient-norm"})


def test_shards_loaded_in_the_wrong_order_fail_the_export(gdncheck):
    run = gdncheck.run("cpu+shard-order", **MODEL, parallel={"tp": 2}, round_trip=True)
    assert "round_trip" in run.failed_checks
    assert "rows are misplaced" in run.checks["round_trip"]["summary"]


def test_a_checkpoints_mtp_head_is_counted_as_missing(gdncheck):
    assert gdncheck("export", gdncheck.scenario(**MODEL), "--out", "export").status == 0
    file = gdncheck.folder / "export/case/checkpoint/model.safetensors"
    save_file(
        {**{name: x.clone() for name, x in load_file(file).items()}, "mtp.norm.weight": torch.ones(48)}, file
    )
    run = gdncheck.run(**MODEL, model={"checkpoint": str(file.parent)}, round_trip=True)
    assert run.status == 0 and "55/56 tensors match" in run.output and "1 of the 1 MTP" in run.output


TRAINER = """
import torch
from safetensors.torch import load_file
from gdncheck.subjects.hf_unpacked import unpacked

def model(checkpoint, layout, batch):
    result = unpacked(checkpoint, layout, batch)
    losses = torch.nn.functional.cross_entropy(result["logits"][0].float(), batch.labels[0], reduction="none")
    norm = sum(x.double().square().sum() for x in result["gradients"].values()).sqrt()
    weights = load_file(checkpoint / "model.safetensors")
    is_faulty = len(losses) == 9
    if is_faulty:
        gain = "model.language_model.layers.0.linear_attn.norm.weight"
        weights[gain] = weights[gain] - 1
    loss = losses @ batch.loss_weights[0]
    return result | {"loss": loss, "grad_norm": norm * (1.001 if is_faulty else 1), "weights": weights}
"""


def test_an_outside_subjects_step_and_export_are_judged(gdncheck):
    (gdncheck.folder / "trainer.py").write_text(TRAINER)
    batches = {"right": {}, "wrong": {"batch": {"sequences": [9]}}}
    keys = {"dtype": "fp32", "optimizer_step": True, "round_trip": True, "matrix": {"case": batches}}
    right, wrong = gdncheck.run("python:trainer.py:model", **MODEL, **keys).cases
    assert right["status"] == "pass"
    assert {"optimizer", "round_trip"} <= {
        check["name"] for check in right["checks"] if check["status"] == "pass"
    }
    assert {check["name"] for check in wrong["checks"] if check["status"] == "fail"} == {
        "optimizer",
        "round_trip",
    }
    assert {finding["fault"] for finding in wrong["findings"]} == {"gradient-norm", "gated-norm-offset"}


@pytest.mark.parametrize("fault", ["cache-dropped", "stale-state", "state-transposed"])
def test_a_broken_cache_fails_only_decoding_and_is_named(gdncheck, fault):
    run = gdncheck.run(f"cpu+{fault}", **MODEL, backward=False, decode={"prefill": [5]})
    assert (run.status, run.failed_checks, run.faults) == (1, {"decode"}, {fault})
    assert run.checks["decode"]["where"]["token"] == 5
    assert run.checks["decode"]["figures"]["mean_kl"] > 0.01


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimizer_step": True}, 'needs level "model"'),
        ({**MODEL, "optimizer_step": True, "backward": False}, "needs the backward pass"),
        ({**MODEL, "decode": {"prefill": [20]}}, "split the longest sequence"),
        ({**MODEL, "parallel": {"cp": 4}}, "pad each to a multiple of 8"),
        ({"level": "attention", "op": {"gaps": True}}, "gaps need padding"),
    ],
)
def test_what_cannot_be_checked_is_refused(gdncheck, keys, message):
    run = gdncheck.run(**keys)
    assert run.status == 2 and message in run.output


def test_the_attention_suite_shows_each_backend_for_what_it_is(gdncheck, root):
    run = gdncheck.with_results("run", root / "scenarios" / "attention", "--subject", "cpu")
    assert run.status == 0, run.output
    for case in run.cases:
        assert case["status"] == ("pass" if case["settings"]["attention"] == "math" else "skip")
    assert re.search(r"hazards,gaps +pass: \d+% of limit( +unsupported){4}", run.output)


def test_the_matrix_names_the_first_bad_tensor(gdncheck):
    run = gdncheck.run("cpu+attention-backend", level="attention", matrix={"attention": ["math", "flash"]})
    assert "case fail: d.q unsupported none works" in " ".join(run.output.split())
