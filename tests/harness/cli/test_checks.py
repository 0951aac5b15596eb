"""Each check fails for a subject that deserves it."""

import pytest

MODEL = {"level": "model", "model": {"preset": "tiny", "layer_types": ["linear_attention", "full_attention"]}}


@pytest.mark.parametrize(
    ("fault", "keys", "failing", "passing"),
    [
        ("gate-base-two", {}, {"outputs", "gradients"}, {"finite", "repeat", "isolation", "causality"}),
        ("l2norm-gradient", {}, {"gradients"}, {"outputs"}),
        ("state-leak", {}, {"isolation"}, {"repeat", "finite"}),
        ("nondeterminism", {}, {"repeat"}, {"finite"}),
        ("uninitialised-read", {}, {"finite", "repeat"}, {"tensors"}),
        ("attention-not-causal", {"level": "attention"}, {"causality"}, {"isolation"}),
        ("norm-offset", MODEL | {"against_huggingface": True}, {"argmax", "huggingface"}, {"finite"}),
        (
            "uncovered-tail",
            MODEL | {"batch": {"sequences": [20], "pad_to": 32}},
            {"finite"},
            {"outputs", "argmax"},
        ),
        (
            "unreduced-gradient",
            MODEL | {"parallel": {"tp": 2}},
            {"replicas", "gradients"},
            {"outputs", "finite"},
        ),
        ("norm-offset", {"level": "layer", "model": "tiny-moe"}, {"routing"}, {"tensors"}),
        (
            "gradient-probe=15",
            {"level": "model", "model": {"preset": "tiny", "layers": 24}},
            {"layers"},
            {"gradients"},
        ),
    ],
)
def test_a_fault_fails_the_checks_that_it_should(gdncheck, fault, keys, failing, passing):
    run = gdncheck.run(f"cpu+{fault}", ["--no-diagnosis"], **keys)
    assert run.status == 1
    assert failing <= run.failed_checks
    assert all(run.checks[name]["status"] == "pass" for name in passing), run.output


@pytest.mark.parametrize(
    ("name", "message"),
    [("no_state", "final_state is missing"), ("no_dbeta", "d.beta is missing"), ("misshapen", "[78, 16, 8]")],
)
def test_a_missing_or_misshapen_tensor_fails(gdncheck, kernel, name, message):
    run = gdncheck.run(kernel(name), op={"final_state": True})
    assert run.status == 1
    assert message in run.checks["tensors"]["summary"]


def test_a_leak_below_rounding_is_caught_by_the_exact_check(gdncheck, kernel):
    run = gdncheck.run(kernel("from_afar"), sequences=[100, 100])
    assert run.failed_checks == {"isolation"}


def test_a_subject_that_jitters_within_rounding_is_reported_and_passes(gdncheck, kernel):
    run = gdncheck.run(kernel("jittery"))
    assert run.status == 0
    assert run.checks["repeat"]["figures"]["bit_identical"] == 0
    assert "not bit-identical" in run.output
    assert "repeat" in gdncheck.run(kernel("jittery"), dtype="fp32").failed_checks


def test_jitter_that_gets_through_the_repeat_check_is_not_taken_for_a_leak(gdncheck, kernel):
    run = gdncheck.run(kernel("seldom_jittery"), sequences=[100, 100])
    assert run.status == 0, run.output
    assert run.checks["repeat"]["figures"].get("bit_identical", 1) == 1
    assert "does not repeat itself" in run.checks["isolation"]["summary"]


def test_later_tokens_may_move_a_models_values_by_underflow_and_no_more(gdncheck, kernel):
    def run(name):
        return gdncheck.run(
            kernel(name, "peeking_models.py"), ["--no-diagnosis"], level="model", sequences=[70]
        )

    faint = run("below_resolution")
    assert faint.status == 0, faint.output
    assert "underflow" in faint.checks["causality"]["summary"]
    assert run("above_resolution").failed_checks == {"causality"}


def test_a_backward_pass_that_jitters_does_not_excuse_the_forward_pass(gdncheck, kernel):
    run = gdncheck.run(kernel("jittery_backward_and_faint_leak"), sequences=[100, 100])
    assert run.checks["repeat"]["figures"]["bit_identical"] == 0
    assert run.failed_checks == {"isolation"}


def test_an_overwritten_input_fails(gdncheck, kernel):
    subject = kernel("overwrites_initial_state", "narrow_kernels.py")
    model = {"preset": "tiny", "key_dim": 128, "value_dim": 128}
    run = gdncheck.run(subject, model=model, op={"initial_state": True, "final_state": True})
    assert run.failed_checks == {"tensors"}
    assert "overwrote its input initial_state" in run.output


def test_honest_rounding_passes_where_one_error_dominates_a_whole_gradient(gdncheck):
    """Under strong decay a head's output is (q.k) v, and here the gated norm divides by a tiny q.k."""
    batch = {"sequences": [{"padding": 5}, 2, 66, 39], "pad_to_multiple": 16}
    keys = {"seed": 20664, "inputs": {"gates": "strong"}, "frozen": ["*.linear_attn.*"]}
    assert gdncheck.run(level="model", batch=batch, **keys).status == 0
    assert (
        gdncheck.run("cpu+l2norm-gradient", ["--no-diagnosis"], level="model", batch=batch, **keys).status
        == 1
    )


def test_the_usual_formula_for_dg_passes_in_a_mixer_under_strong_decay(gdncheck, kernel):
    run = gdncheck.run(kernel("mixer"), level="mixer", inputs={"gates": "strong"})
    assert run.status == 0, run.output


def test_a_model_reports_argmax_and_finite_gradients(gdncheck):
    run = gdncheck.run(level="model", batch={"sequences": [20, 9], "pad_to": 32}, frozen=["*.layers.0.*"])
    assert run.checks["argmax"]["figures"]["positions"] == 29
    assert run.checks["finite"]["figures"]["gdn_gradients"] == 2 * 9
    assert "18/18 of them GDN's" in run.output and "14 frozen parameters have no gradient" in run.output
