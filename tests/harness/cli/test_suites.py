import json

import jsonschema
import pytest


@pytest.mark.parametrize("suite", ["smoke", "delta_rule", "model"])
def test_our_kernels_pass_every_case(gdncheck, root, suite):
    run = gdncheck.with_results("run", root / "scenarios" / suite)
    assert run.status == 0, run.output
    assert {case["status"] for case in run.cases} == {"pass"}
    assert run.results["format"] == 1 and run.results["complete"]
    assert all(case["paths"] for case in run.cases)


def test_shipped_scenarios_follow_the_schema(root):
    schema = json.loads((root / "scenarios" / "schema.json").read_text())
    files = sorted(root.glob("scenarios/*/**/*.json"))
    assert files
    for file in files:
        jsonschema.validate(json.loads(file.read_text()), schema)
