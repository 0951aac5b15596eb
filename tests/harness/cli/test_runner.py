import json
import os
import pty
import resource
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import PROGRAM

# How it behaves depends on the batch's length. It hangs only while a file named "hang" exists.
MOODY = """
import os, time
from gdncheck.ops import chunk_gated_delta_rule

def rule(q, k, v, g, beta, cu_seqlens=None, **options):
    tokens = q.shape[1]
    if tokens == 22:
        os.abort()
    if tokens == 23 and os.path.exists("hang"):
        time.sleep(600)
    if tokens == 21:
        cu_seqlens = None
    return chunk_gated_delta_rule(q, k, v, g, beta, cu_seqlens=cu_seqlens, **options)
"""
MOODS = {"right": 10, "wrong": 11, "dies": 12, "hangs": 13, "after": 14}


def variants(**second_lengths):
    return {"batch": {name: {"batch": {"sequences": [10, n]}} for name, n in second_lengths.items()}}


def statuses(results):
    return {case["name"].split(",")[1]: case["status"] for case in results["cases"]}


@pytest.fixture
def moody(gdncheck):
    (gdncheck.folder / "moody.py").write_text(MOODY)
    (gdncheck.folder / "hang").touch()
    return "python:moody.py:rule"


@pytest.fixture
def five_cases(gdncheck):
    return gdncheck.scenario(matrix={"seed": [1, 2, 3, 4, 5]})


def test_each_kind_of_failure_gets_its_status_and_the_rest_still_run(gdncheck, moody):
    matrix = variants(**MOODS)
    matrix["batch"]["hangs"]["timeout"] = 2
    run = gdncheck.run(moody, options=["--jobs", 2], matrix=matrix)
    assert run.status == 1, run.output
    expected = {"right": "pass", "wrong": "fail", "dies": "crash", "hangs": "timeout", "after": "pass"}
    assert list(statuses(run.results).items()) == list(expected.items())
    assert run.output.count("    replay ") == 3
    junit = ElementTree.parse(gdncheck.folder / "out" / "junit.xml").getroot()
    assert [junit.get(key) for key in ("tests", "failures", "errors")] == ["5", "1", "2"]


@pytest.mark.parametrize("name", ["plain", "it's $HOME; `x` [1]*", "-dash é"])
def test_the_replay_command_runs_that_case_alone(gdncheck, name):
    run = gdncheck.run("cpu+state-leak", name=name, matrix={"seed": [1, 2]})
    command = run.cases[1]["replay"]
    assert command in run.output
    again = subprocess.run(command, shell=True, cwd=gdncheck.folder, capture_output=True, text=True)
    assert again.returncode == 1 and f"[1/1] fail    {name},seed=2" in again.stdout, again.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_cases_never_passes_and_resumes(gdncheck, moody, how):
    scenario = gdncheck.scenario(matrix=variants(right=10, hangs=13))
    arguments = ["run", scenario, "--subject", moody, "--out", "out", "--resume"]
    with subprocess.Popen(
        [PROGRAM, *arguments],
        cwd=gdncheck.folder,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(gdncheck.folder)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert any("pass" in line for line in process.stdout)
            rival = gdncheck("run", scenario, "--out", "out")
        finally:
            process.send_signal(how)
        assert process.wait() == -how
    assert rival.status == 2 and "another run is writing" in rival.output

    merged = gdncheck("report", "out", "--out", "merged")
    assert merged.status == 2 and "INCOMPLETE: 1 of 2 cases finished" in merged.output
    (kept,) = json.loads((gdncheck.folder / "merged" / "results.json").read_text())["cases"]
    assert json.loads((gdncheck.folder / "out" / "results.json").read_text())["verdict"] == "incomplete"
    assert ElementTree.parse(gdncheck.folder / "out" / "junit.xml").getroot().get("errors") == "1"

    other = gdncheck("run", scenario, "--subject", "cpu", "--out", "out", "--resume")
    assert other.status == 2 and "cannot resume" in other.output
    (gdncheck.folder / "hang").unlink()
    resumed = gdncheck(*arguments)
    assert resumed.status == 0 and "resuming after 1 case" in resumed.output
    results = json.loads((gdncheck.folder / "out" / "results.json").read_text())
    assert statuses(results) == {"right": "pass", "hangs": "pass"} and results["cases"][0] == kept


def test_resuming_reads_the_journal_and_runs_changed_cases_again(gdncheck, five_cases):
    results = gdncheck.with_results("run", five_cases).results
    first, second, third = ({**case, "seconds": 1234} for case in results["cases"][:3])
    out = gdncheck.folder / "out"
    (out / "results.json").write_text(json.dumps({**results, "complete": False, "cases": []}))
    lines = [first, {**second, "fingerprint": "another"}, third]
    (out / "results.journal").write_text("\n".join(map(json.dumps, lines))[:-9])

    def resume():
        assert gdncheck("run", five_cases, "--out", out, "--resume").status == 0
        return [case["seconds"] == 1234 for case in json.loads((out / "results.json").read_text())["cases"]]

    assert resume() == [True, False, False, False, False]
    assert resume() == [False] * 5, "a finished run is run again"
    assert sorted(path.name for path in out.iterdir()) == [
        "junit.xml",
        "report.html",
        "report.md",
        "results.json",
    ]


@pytest.mark.parametrize("shards", [["1/2", "2/2"], ["2/3", "0/3", "1/3"]])
def test_shards_merge_into_the_verdicts_of_one_run(gdncheck, shards):
    scenario = gdncheck.scenario(
        matrix={"seed": [1, 2], "batch": {"packed": {}, "alone": {"batch": {"sequences": [9]}}}}
    )
    arguments = ["run", scenario, "--subject", "cpu+state-leak"]
    whole = gdncheck.with_results(*arguments)
    assert len({case["status"] for case in whole.cases}) == 2
    for shard in shards:
        gdncheck(*arguments, "--shard", shard, "--out", f"shards/{shard[0]}")
    merged = gdncheck.with_results("report", "shards")
    assert merged.status == whole.status == 1

    def verdicts(run):
        return [(case["name"], case["status"], case["checks"], case["findings"]) for case in run.cases]

    assert verdicts(merged) == verdicts(whole)


def test_a_merge_that_lacks_a_shard_or_holds_one_twice_is_no_pass(gdncheck, five_cases):
    for shard in "12":
        assert gdncheck("run", five_cases, "--shard", f"{shard}/2", "--out", shard).status == 0
    half = gdncheck("report", "1", "--out", "half")
    assert half.status == 2 and "no results for shard 2 of 2" in half.output
    assert gdncheck("report", "half", "2/results.json").status == 0
    twice = gdncheck("report", "1", "2", "1")
    assert twice.status == 2 and "twice" in twice.output

    gdncheck("run", five_cases, "--filter", "*[1-4]", "--shard", "2/2", "--out", "other")
    assert gdncheck("report", "1", "other").status == 2


def test_listing_runs_nothing(gdncheck, five_cases):
    listed = gdncheck("run", five_cases, "--list", "--filter", "*[2-5]", "--shard", "1/2", "--out", "out")
    assert (listed.status, listed.output) == (0, "case,seed=2\ncase,seed=4\n")
    assert not (gdncheck.folder / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shard", "3/2"], "write I/N"),
        (["--shard", "0/0"], "write I/N"),
        (["--shard", "half"], "write I/N"),
        (["--shard", "6/9"], "is empty"),
        (["--jobs", "0"], "choose from 1"),
        (["--filter", "typo"], "no case matches"),
        (["--resume"], "needs the --out"),
        (["--out", "case.json/below"], "cannot create"),
        (["--out", "/proc/self"], "cannot write"),
    ],
)
def test_bad_options_are_refused(gdncheck, five_cases, options, message):
    run = gdncheck("run", five_cases, *options)
    assert run.status == 2 and message in run.output


def test_a_full_disk_stops_the_run_and_leaves_whole_files(gdncheck):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    scenario = gdncheck.scenario(matrix={"seed": list(range(40))})
    command = [PROGRAM, "run", scenario, "--out", gdncheck.folder / "out"]
    done = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert done.returncode == 2 and "cannot write" in done.stderr
    assert not list(gdncheck.folder.glob("out/*.part"))
    merged = gdncheck("report", "out", "--out", "merged")
    kept = json.loads((gdncheck.folder / "merged" / "results.json").read_text())["cases"]
    assert "INCOMPLETE" in merged.output and len(kept) >= done.stdout.count("] pass") > 0


def test_built_in_suites_go_by_name_but_never_hide_a_folder(gdncheck):
    assert "smoke-conv\n" in gdncheck("run", "smoke", "--list").output
    mistyped = gdncheck("run", "scenarios/smoke", "--list")
    assert mistyped.status == 2 and "built-in suites are" in mistyped.output
    (gdncheck.folder / "smoke").mkdir()
    assert gdncheck("run", "smoke/conv.json", "--list").status == 2


def on_a_terminal(arguments, **variables):
    reader, writer = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    chunks = []
    with subprocess.Popen([PROGRAM, *arguments], stdout=writer, stderr=writer, env=environment):
        os.close(writer)
        try:
            while chunk := os.read(reader, 4096):
                chunks.append(chunk)
        except OSError:  # how Linux ends a terminal's output
            pass
    os.close(reader)
    return b"".join(chunks).decode()


def test_colour_and_progress_are_for_terminals(gdncheck, five_cases):
    shown = on_a_terminal(["run", five_cases])
    assert "\x1b[32mpass" in shown and "1/5 done, about " in shown
    assert "\x1b[32m" not in on_a_terminal(["run", five_cases], NO_COLOR="1")
    assert "\x1b" not in on_a_terminal(["run", five_cases], TERM="dumb")
    assert "\x1b" not in gdncheck("run", five_cases).output


def test_info_says_what_is_ready_and_why_the_rest_is_not(gdncheck):
    info = gdncheck("info", "--subject", "python:absent.py:rule")
    rows = dict(line.split(maxsplit=1) for line in info.output.splitlines() if line.startswith("  "))
    assert info.status == 0 and rows["cpu"] == rows["math"] == "ready" and rows["smoke"].endswith("cases")
    assert "missing:" in rows["python:absent.py:rule"] and "no file" in rows["python:absent.py:rule"]
    assert Path(rows["torch"], "version.py").exists()


def test_another_release_of_torch_is_named(gdncheck, five_cases, monkeypatch):
    monkeypatch.setenv("GDNCHECK_TORCH", str(gdncheck.folder))
    absent = gdncheck("run", five_cases)
    assert absent.status == 2 and "there is no torch" in absent.output
    (gdncheck.folder / "version.py").write_text("__version__ = '2.1.0+cu121'\n")
    other = gdncheck("run", five_cases)
    assert (
        other.status == 2
        and "built against torch" in other.output
        and "holds torch 2.1.0+cu121" in other.output
    )
