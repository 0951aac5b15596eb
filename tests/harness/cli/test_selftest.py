import re


def test_every_fault_is_detected_and_no_alarm_is_false(gdncheck):
    run = gdncheck("selftest", "--cases", 200)
    print(run.output)
    assert run.status == 0
    detected, faults = map(int, re.search(r"Detected: (\d+)/(\d+)", run.output).groups())
    assert detected == faults >= 30
    assert "False alarms: 0/200" in run.output


def test_a_suite_that_misses_a_fault_fails(gdncheck):
    run = gdncheck("selftest", "--suite", gdncheck.scenario([70]), "--fault", "state-leak", "--cases", 0)
    assert run.status == 1 and "Detected: 0/1" in run.output


def test_alarms_are_counted_and_saved(gdncheck):
    run = gdncheck("selftest", "--subject", "cpu+gate-dropped", "--cases", 5, "--out", "alarms")
    assert run.status == 1
    assert gdncheck("run", "alarms", "--subject", "cpu+gate-dropped", "--no-diagnosis").status == 1
