import pytest


def test_two_faults_are_both_named_and_located(gdncheck):
    run = gdncheck.run("cpu+state-leak+conv-leak", level="model")
    assert run.faults == {"state-leak", "conv-leak"}
    assert {finding["confidence"] for finding in run.case["findings"]} == {"confirmed"}
    where = run.case["findings"][0]["where"]
    assert (where["layer"], where["stage"], where["direction"]) == (0, "conv", "forward")
    assert (where["sequence"], where["token"]) == (1, 0)


def test_a_fault_of_one_rank_names_that_rank(gdncheck):
    run = gdncheck.run("cpu+unreduced-gradient", level="model", parallel={"tp": 2})
    (finding,) = run.case["findings"]
    assert finding["where"]["tensor"].endswith("linear_attn.norm.weight")
    assert finding["where"]["direction"] == "backward" and "rank" in finding["where"]


def test_wrong_boundaries_are_blamed_on_the_batch(gdncheck):
    run = gdncheck.run(batch={"sequences": [70, 9], "cu_seqlens": [0, 79]})
    assert run.status == 1
    assert run.case["findings"][0]["fault"] == "misdescribed-batch"


def test_faults_that_a_case_cannot_tell_apart_are_only_suspected(gdncheck):
    run = gdncheck.run("cpu+state-leak", sequences=[{"padding": 9}, 30])
    assert run.faults == {"state-leak", "padding-leak"}
    assert {finding["confidence"] for finding in run.case["findings"]} == {"suspected"}


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("last_head", "in head 15 of 16"),
        ("token_64", "only at token 64"),
        ("length_47", "in sequence 1 (47 tokens)"),
        ("dk_half_percent", "The forward pass is right; wrong: d.k. "),
        ("all_nan", "not finite from sequence 0, token 0"),
    ],
)
def test_an_unknown_fault_gets_its_pattern_and_no_name(gdncheck, kernel, name, pattern):
    run = gdncheck.run(kernel(name), sequences=[70, 47], dtype="fp32")
    assert run.faults == {"unexplained"}
    assert pattern in run.case["findings"][0]["evidence"]
