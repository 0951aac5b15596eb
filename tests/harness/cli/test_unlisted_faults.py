"""The delta-rule suite against kernels that the fault catalogue knows nothing of."""

import pytest

# Each wrong kernel of kernels.py, and cases that catch it.
CAUGHT_BY = {
    "rule-arguments,fp32,no-l2norm": [
        "last_head", "token_64", "one_cell", "dk_half_percent", "dq_first_token", "dbeta_last_token",
        "dg_chunk_start", "dg_strong_decay", "dv_last_column", "dstate_last_sequence",
        "gate_floor_5", "gate_band", "gate_in_bf16", "values_in_fp16", "state_in_bf16",
        "from_the_future", "from_afar", "all_nan",
    ],
    "rule-gates,fp32,*": ["gate_ceiling", "gate_floor_9"],
    "rule-values,fp32,beta-0-and-1": ["beta_floor", "beta_ceiling"],
    "rule-arguments,fp32,scale": ["dv_clipped"],
    "rule-edges,fp32,stateless": ["whole_chunks", "lone_tokens"],
    "rule-edges,fp16,stateless": ["dv_16_bit_only"],
    "rule-every-length,*": ["length_47", "length_100", "three_whole_chunks"],
    "rule-heads,16x48": ["head_17"],
    "rule-long,fp32": ["token_2048"],
    "rule-many": ["sequence_256"],
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "cases"), [(name, cases) for cases, names in CAUGHT_BY.items() for name in names]
)
def test_a_subtly_wrong_kernel_is_caught_and_not_misnamed(gdncheck, root, kernel, name, cases):
    run = gdncheck.with_results(
        "run", root / "scenarios/delta_rule", "--subject", kernel(name), "--filter", cases
    )
    assert {case["status"] for case in run.cases} - {"pass"} == {"fail"}
    assert {
        finding["fault"]
        for case in run.cases
        for finding in case["findings"]
        if finding["severity"] == "error"
    } == {"unexplained"}


@pytest.mark.parametrize("name", ["rounded_16", "rounded_64", "rounded_128", "pivoted_48"])
def test_an_honest_kernel_passes_the_whole_suite(gdncheck, root, kernel, name):
    run = gdncheck.with_results(
        "run", root / "scenarios/delta_rule", "--subject", kernel(name), "--no-diagnosis"
    )
    assert {case["status"] for case in run.cases} == {"pass"}, run.output
