import json


def shrink(gdncheck, subject, *options, **keys):
    run = gdncheck("shrink", gdncheck.scenario(**keys), "--subject", subject, "--out", "small", *options)
    assert run.status == 0, run.output
    replay = gdncheck.with_results("run", "small/scenario.json", "--subject", subject)
    assert replay.status == 1
    return json.loads((gdncheck.folder / "small" / "scenario.json").read_text()), replay


def test_huggingfaces_leaks_need_two_short_sequences(gdncheck):
    small, replay = shrink(
        gdncheck, "hf", level="model", batch={"sequences": [70, 1, 33, 20], "pad_to_multiple": 16}
    )
    assert len(small["batch"]["sequences"]) == 2 and replay.case["tokens"] <= 4
    assert small["model"]["layer_types"] == ["linear_attention"]
    assert replay.faults == {"state-leak", "conv-leak"}


def test_a_threshold_length_is_found(gdncheck):
    small, _ = shrink(gdncheck, "cpu+attention-backend", level="attention", sequences=[20, 300, 90])
    assert small["batch"]["sequences"] == [33]
    assert (small["model"]["kv_heads"], small["model"]["query_heads"]) == (1, 1)


def test_a_layout_keeps_only_the_ranks_that_matter(gdncheck):
    small, replay = shrink(
        gdncheck, "cpu+unreduced-gradient=out_norm", level="model", parallel={"tp": 4, "pp": 2}
    )
    assert small["parallel"] == {"tp": 2}
    assert replay.faults == {"unreduced-gradient"}


def test_a_crash_shrinks_to_its_limit(gdncheck):
    model = {"preset": "tiny", "key_heads": 1, "value_heads": 4096, "key_dim": 2, "value_dim": 2}
    small, replay = shrink(
        gdncheck, "cpu+grid-limit", model=model, sequences=[3, {"length": 1, "repeat": 20}]
    )
    assert small["batch"]["sequences"] == [{"length": 1, "repeat": 16}]
    assert replay.case["status"] == "crash"


def test_an_unexplained_fault_shrinks_too(gdncheck, kernel):
    small, _ = shrink(
        gdncheck, kernel("token_64"), sequences=[9, 200], dtype="fp32", op={"final_state": True}
    )
    assert small["batch"]["sequences"] == [65] and "op" not in small


def test_no_time_still_leaves_a_scenario(gdncheck):
    small, _ = shrink(gdncheck, "cpu+state-leak", "--seconds", "0")
    assert small["batch"]["sequences"] == [70, 9]


def test_a_passing_scenario_has_nothing_to_shrink(gdncheck):
    run = gdncheck("shrink", gdncheck.scenario(), "--out", "small")
    assert run.status == 2 and "nothing to shrink" in run.output
