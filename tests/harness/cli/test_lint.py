"""gdncheck lint on scenarios, and its part in a run."""

import json

import pytest

BIG = {"preset": "qwen3.5-4b"}
PACK = {"sequences": [2121], "pad_to": 4168, "padding_as": "tokens"}
ROWS = {
    "model": {"preset": "tiny", "key_heads": 64, "value_heads": 64, "key_dim": 128},
    "op": {"packed": False},
}
OLD_FLA = {"versions": {"fla-core": "0.5.0"}}


def told(*offsets, sequences=(70, 9)):
    return {"batch": {"sequences": sequences, "cu_seqlens": offsets}}


def rows(count, length):
    return {**ROWS, **OLD_FLA, "batch": {"sequences": [{"length": length, "repeat": count}]}}


def lint(gdncheck, *options, **keys):
    run = gdncheck("lint", gdncheck.scenario(**keys), "--json", *options)
    (case,) = json.loads(run.output)["cases"]
    assert run.status == (case["status"] == "error")
    return case


@pytest.mark.parametrize(
    ("keys", "fault", "severity", "words"),
    [
        (told(0, 70, 60, 79), "offsets-order", "error", "falls from 70 to 60"),
        (told(70, 9), "offsets-order", "error", "look like lengths"),
        (told(0, 70, 80), "offsets-past-end", "error", "1 past"),
        (told(0, 79, 158, 237), "offsets-past-end", "error", "3 x 79"),
        (told(0, 70), "uncovered-tail", "error", "9 of the 79"),
        (told(0, 70, sequences=[70, {"padding": 9}]), "uncovered-tail", "warning", "padding"),
        (told(0, 70, sequences=[70, {"padding": 9}]) | OLD_FLA, "uncovered-tail", "error", "FLA"),
        (told(0, 79), "state-leak", "error", "starts at row 70"),
        (told(0, 30, 70, 79), "misdescribed-batch", "error", "restarts at row 30"),
        (told(0, 79, sequences=[{"padding": 9}, 70]), "padding-leak", "error", "row 9"),
        ({"sequences": [128, 0, 128]}, "empty-segment", "warning", "[0, 0, 1, 1] for [0, 0, 2, 2]"),
        ({"sequences": [128, 0, 128]} | OLD_FLA, "empty-segment", "error", "Segment 1"),
        ({"sequences": [128, 0]} | OLD_FLA, "empty-segment", "warning", "Segment 1"),
        ({"sequences": [9, 0, 9], "versions": {"fla": "0.5.1"}}, "empty-segment", "warning", "Segment 1"),
        ({"batch": PACK}, "one-token-run", "warning", "2047 of the 2048"),
        ({"batch": {"sequences": [79], "cutoff": 64}}, "over-length", "warning", "15 more"),
        ({"batch": {"tokens": 80, "rows": 2, "cu_seqlens": [0, 40]}}, "batched-offsets", "error", "2 rows"),
        ({"batch": {"sequences": [4], "position_ids": [0, 1, 2]}}, "position-shape", "error", "covers 3"),
        (
            {"level": "model", "batch": {"sequences": [4], "position_ids": [0, 1, 0, 1]}},
            "misdescribed-batch",
            "error",
            "from 1 to 0",
        ),
        (
            {"level": "model", "batch": {"sequences": [258], "position_dtype": "bf16"}},
            "position-precision",
            "error",
            "257 becomes 256",
        ),
        (
            {"level": "model", "batch": {"sequences": [257], "position_dtype": "bf16"}},
            "position-precision",
            "warning",
            "up to 256",
        ),
        (rows(16, 17477), "index-overflow", "error", "2147581824"),
        ({"level": "layer", "parallel": {"cp": 2}}, "unsplittable-length", "error", "sequence 0 has 70"),
        ({"level": "layer", "versions": {"megatron-core": "0.17.1"}}, "packing-refused", "error", "0.17.1"),
    ],
)
def test_each_hazard_is_found_alone_with_its_arithmetic(gdncheck, keys, fault, severity, words):
    (finding,) = lint(gdncheck, **keys)["findings"]
    assert (finding["fault"], finding["severity"]) == (fault, severity)
    assert words in finding["evidence"]
    assert finding["fix"]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"sequences": [1, 1, 1, 1, 1, 70]},
        {"batch": {"sequences": [70, 9], "pad_to": 128, "padding_as": "joined"}},
        {"level": "model", "batch": {"sequences": [2, 2], "position_ids": [5, 6, 7, 8]}},
        {"level": "model", "versions": {"transformers": "5.9.0", "megatron-core": "0.18.0"}},
        {"level": "model", "sequences": [70], "versions": {"transformers": "5.2.0"}},
        rows(16, 17476),
        rows(2, 196608),
        rows(16, 17477) | {"versions": {"fla": "0.6.0"}},
    ],
)
def test_a_sound_batch_has_no_finding(gdncheck, keys):
    assert lint(gdncheck, **keys)["findings"] == []


@pytest.mark.parametrize(
    ("keys", "severity"),
    [
        ({}, "warning"),
        (OLD_FLA, "error"),
        ({"versions": {"flash_linear_attention": "0.5.2"}}, "error"),
        ({"versions": {"fla": "0.6.0"}}, None),
        (OLD_FLA | {"batch": PACK | {"sequences": [2122]}}, None),
        (OLD_FLA | {"parallel": {"tp": 2}}, None),
        (OLD_FLA | {"level": "layer", "parallel": {"cp": 2, "cp_split": "contiguous"}}, None),
    ],
)
def test_the_grid_limit_depends_on_the_version_and_on_a_ranks_heads(gdncheck, keys, severity):
    findings = lint(gdncheck, **{"model": BIG, "batch": PACK} | keys)["findings"]
    assert {finding["fault"]: finding["severity"] for finding in findings}.get("grid-limit") == severity


@pytest.mark.parametrize(
    ("versions", "faults"),
    [
        ({"transformers": "5.8.1"}, {"state-leak", "conv-leak"}),
        ({"transformers": "5.17.0", "causal-conv1d": "absent"}, {"conv-leak"}),
        ({"transformers": "5.17.0", "fla": "absent"}, {"state-leak"}),
    ],
)
def test_paths_that_drop_boundaries(gdncheck, versions, faults):
    options = [word for name, version in versions.items() for word in ("--library", f"{name}={version}")]
    assert {finding["fault"] for finding in lint(gdncheck, *options, level="model")["findings"]} == faults


@pytest.mark.parametrize(
    ("batch", "repaired"),
    [
        (PACK, [0, 2121, 4168]),
        ({"sequences": [70, 9], "cu_seqlens": [0, 79]}, [0, 70, 79]),
        ({"tokens": 20, "cu_seqlens": [0, 9, 9, 12, 13, 14, 15, 16, 60]}, [0, 9, 12, 16, 20]),
    ],
)
def test_the_repaired_boundaries_are_clean(gdncheck, batch, repaired):
    assert lint(gdncheck, batch=batch)["repaired_cu_seqlens"] == repaired
    mended = {key: value for key, value in batch.items() if key != "padding_as"} | {"cu_seqlens": repaired}
    assert lint(gdncheck, batch=mended)["findings"] == []


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"sequences": [9, 0, 9]} | OLD_FLA, "empty-segment"),
        ({"sequences": [9, 0, 9], "needs_gpu": True} | OLD_FLA, "empty-segment"),
        (told(0, 70, 200), "offsets-past-end"),
        ({"level": "layer", "batch": {"sequences": [4], "position_ids": [0, 1, 2]}}, "position-shape"),
    ],
)
def test_an_error_fails_a_run_whatever_the_subject(gdncheck, keys, fault):
    run = gdncheck.run(**keys)
    assert (run.status, run.case["status"], run.failed_checks, run.faults) == (1, "fail", {"lint"}, {fault})


def test_a_warning_does_not_fail_a_run(gdncheck):
    run = gdncheck.run(sequences=[9, 0, 9])
    assert (run.status, run.faults) == (0, {"empty-segment"})


def test_the_llamafactory_story(gdncheck, root):
    suite = root / "scenarios" / "llamafactory"
    linted = json.loads(gdncheck("lint", suite, "--json").output)["cases"]
    assert [(case["tokens"], len(case["cu_seqlens"]) - 1) for case in linted] == [
        (4168, 118), (4168, 2048), (3904, 4), (900, 2), (4168, 3), (900, 2)
    ]  # fmt: skip
    run = gdncheck.with_results("run", suite, root / "scenarios" / "collators", "--subject", "cpu")
    assert run.status == 0, run.output
    assert [case["status"] for case in run.cases[:6]] == ["pass", "xfail", "xfail", "xfail", "pass", "pass"]
    assert any(check["status"] == "fail" and check["name"] != "lint" for check in run.cases[3]["checks"])
