"""Installs the project both ways, and uses it from outside the checkout."""

import importlib.metadata
import json
import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("GDNCHECK_BUILD", ROOT / "build"))


@pytest.fixture
def call(tmp_path):
    def call(*command, status=0):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return call


def test_cmake_installs_the_program_and_a_package_for_the_kernels(call, tmp_path):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    (tmp_path / "prefix").rename(tmp_path / "moved here")
    assert "PASS" in call("moved here/bin/gdncheck", "run", "smoke")
    call("cmake", ROOT / "tests/install/consumer", "-Bconsumer", f"-DCMAKE_PREFIX_PATH={tmp_path}/moved here")
    call("cmake", "--build", "consumer")
    assert call("consumer/consumer").startswith("20.00 -40.00\n")


@pytest.mark.skipif(not shutil.which("ccache"), reason="without ccache the wheel takes a whole second build")
def test_a_wheel_gives_the_command_the_package_and_the_suites(call, tmp_path):
    settings = [
        f"build-dir={BUILD}-wheel",
        f"cmake.define.GDNCHECK_CUDA={os.environ.get('GDNCHECK_CUDA', 'ON')}",
    ]
    options = ["--no-deps", "--no-build-isolation", *(f"--config-settings={it}" for it in settings)]
    call(sys.executable, "-m", "pip", "wheel", *options, ROOT)
    (wheel,) = tmp_path.glob("gdncheck-*.whl")
    venv.create(tmp_path / "env")
    call(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", wheel)
    assert "there is no torch" in call("env/bin/gdncheck", "run", "smoke", status=2)

    # It gets this environment's torch, which spares a download of gigabytes.
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    torch = importlib.metadata.distribution("torch")
    (packages / "torch.pth").write_text(str(torch.locate_file("")))
    (installed,) = importlib.metadata.distributions(name="gdncheck", path=[str(packages)])
    assert "torch=={}.{}.*".format(*torch.version.split(".")) in installed.requires

    assert "PASS" in call("env/bin/gdncheck", "run", "smoke")
    (tmp_path / "mine.py").write_text("from gdncheck.ops import chunk_gated_delta_rule\n")
    subject = "python:mine.py:chunk_gated_delta_rule"
    assert "PASS" in call("env/bin/gdncheck", "run", "smoke/delta_rule.json", "--subject", subject)
    assert str(packages) in call("env/bin/python", "-c", "import gdncheck.ops; print(gdncheck.ops.LIBRARY)")

    call("env/bin/gdncheck", "run", "smoke/conv.json", "--subject", "cpu+conv-leak", "--out", "out", status=1)
    replay = json.loads((tmp_path / "out/results.json").read_text())["cases"][0]["replay"]
    assert "conv-leak" in call(*shlex.split(replay), status=1)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_for_github_is_valid(call):
    assert call("actionlint", ROOT / "examples" / "github-actions.yml") == ""
