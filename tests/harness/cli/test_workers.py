"""Whatever a subject does to its process, only that case suffers."""

import pytest

UNLUCKY_IN_THE_MIDDLE = {"batch.sequences": [[5], [13], [6]]}


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("segfaults", "crash", "Segmentation fault"),
        ("exits", "crash", "exited with status 0"),
        ("exhausts_memory", "crash", "allocate"),
        ("raises", "crash", "ValueError: 13 tokens are unlucky"),
        ("hangs", "timeout", "no answer within 20 s"),
    ],
)
def test_the_cases_around_a_failure_still_pass(gdncheck, kernel, name, status, message):
    run = gdncheck.run(kernel(name), matrix=UNLUCKY_IN_THE_MIDDLE, timeout=20 if name == "hangs" else 300)
    assert run.status == 1
    assert [case["status"] for case in run.cases] == ["pass", status, "pass"]
    assert message in run.cases[1]["message"]
    assert "about to fail" in run.cases[1]["log"]


def test_a_declined_case_is_skipped_in_plain_sight(gdncheck, kernel):
    run = gdncheck.run(kernel("declines"), matrix=UNLUCKY_IN_THE_MIDDLE)
    assert [case["status"] for case in run.cases] == ["pass", "skip", "pass"]
    assert run.status == 0 and "no thirteens" in run.output


def test_an_expected_refusal_must_happen_and_match(gdncheck, kernel):
    variants = {
        "refused": {},
        "answered": {"batch": {"sequences": [5]}},
        "otherwise": {"expect": {"raises": "lucky!"}},
    }
    run = gdncheck.run(
        kernel("raises"), sequences=[13], expect={"raises": r"\d+ tokens"}, matrix={"": variants}
    )
    assert [case["status"] for case in run.cases] == ["pass", "fail", "fail"]


def test_a_segfault_is_no_refusal(gdncheck, kernel):
    assert gdncheck.run(kernel("segfaults"), sequences=[13], expect={"raises": ""}).case["status"] == "crash"


def test_a_subject_that_cannot_load_is_bad_input(gdncheck, kernel):
    for subject, message in [
        (kernel("absent"), "has no attribute 'absent'"),
        ("python:no.py:f", "no file no.py"),
    ]:
        run = gdncheck.run(subject)
        assert run.status == 2 and message in run.output
    assert gdncheck.run("hf", ["--python", "/no/python"]).status == 2
