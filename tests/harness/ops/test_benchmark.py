"""What the side-by-side benchmark can show without a GPU: its accuracy check and its tables."""

import re

import pytest
from gdncheck.benchmark import contenders, recorder, tables, timing
from gdncheck.benchmark.accuracy import Sample
from gdncheck.benchmark.workloads import Cell, Workload


@pytest.fixture(params=["rule", "mixer"])
def work(request):
    return Workload(Cell(request.param, "4x8", "20x9", "mixed"), "cpu")


def training_results(work):
    return timing.passes(contenders.prepare("gdncheck", work), work)["training"]()


def test_errors_are_those_of_rounding(work):
    errors = Sample(work).errors(training_results(work))
    assert set(errors) == {"o"} | {f"d{name}" for name in work.inputs}
    assert 1e-3 < errors["o"] <= max(errors.values()) < 2e-2


@pytest.mark.parametrize(("token", "value"), [(0, 1e3), (-1, float("nan"))])
def test_a_wrong_result_gets_no_time(work, token, value):
    results = training_results(work)
    results["o"][0, token, -1] = value
    record = timing.measure(lambda: results, work, Sample(work), repeats=1)
    assert record["failure"] == "wrong o"
    assert "ms" not in record


def test_tables_show_losses_and_failures():
    def record(batch, contender, **result):
        cell = {"level": "rule", "pass": "forward", "heads": "2x8", "batch": batch, "decay": "none"}
        return cell | {"machine": "A GPU", "contender": contender, "floor_ms": 0.5} | result

    text = tables.render(
        [
            record("2048x8", "gdncheck", ms=1.0),
            record("2048x8", "fla", ms=9.0),
            record("2048x8", "flashinfer", ms=8.0),
            record("1x512", "gdncheck", ms=2.0),
            record("1x512", "fla", ms=1.0),
            record("1x512", "flashinfer", failure="wrong o"),
            record("3x7", "gdncheck", ms=1.0),
            record("3x7", "fla", ms=5.0),
        ]
    )
    assert text.count("A GPU") == 1
    assert "| Delta rule, forward: fastest peer | 2.00 | 0.50 | 1/2 | 0.50 (2x8, 1x512, none) |" in text
    assert "| 2x8 | 1x512 | 2.000 | 1.000 | failed | 25% | 0.50 |" in text
    assert "| 2x8 | 3x7 † | 1.000 | 5.000 |  | 50% | 5.00 |" in text
    assert "| flashinfer | wrong o | 1 |" in text


def test_the_recorder_benchmark_runs(capsys):
    recorder.main(["--device", "cpu", "--heads", "1", "--vocabulary", "64", "--tokens", "8", "--pairs", "2"])
    rows = re.findall(r"^\| `(\w+)` \| 8 \| [\d.]+ \| -?[\d.]+% ± ", capsys.readouterr().out, re.MULTILINE)
    assert rows == ["whole", "layers"]
