"""gdncheck.capture, in training scripts whose kernels are PyTorch code under the real libraries' names."""

import gc
import json
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

PACKAGE = Path(__file__).parents[3] / "harness" / "python"
sys.path.insert(0, str(PACKAGE))
from gdncheck import capture  # noqa: E402

LIBRARY = """
def chunk_gated_delta_rule(q, k, v, g, beta, cu_seqlens=None, **options):
    if (len(cu_seqlens) - 1) * v.shape[2] > 65535:
        raise RuntimeError("Triton Error [CUDA]: invalid argument")
    return v * beta[..., None], None
"""

SCRIPT = """
import torch, gdncheck
{setup}
q = torch.ones(1, 4168, 32, 2, dtype=torch.bfloat16)
for real in (4000, 2121):
    kernel(q, q, q, -q[..., 0], q[..., 0], cu_seqlens=torch.tensor([0, *range(real, 4169)]))
"""
CAPTURE = "gdncheck.capture('flight')"
IMPORT = "from my_gated_delta import chunk_gated_delta_rule as kernel"


class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v, g, beta, trouble):
        context.trouble = trouble
        context.save_for_backward(q, k, v, g, beta)
        return v * (float("inf") if trouble == "output" else 2)

    @staticmethod
    def backward(context, cotangent):
        if context.trouble == "backward":
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        q, k, _, g, beta = map(torch.zeros_like, context.saved_tensors)
        return q, k / 0 if context.trouble == "gradient" else k, 2 * cotangent, g, beta, None


def chunk_gated_delta_rule(q, k, v, g, beta, cu_seqlens=None, use_qk_l2norm_in_kernel=True, trouble=None):
    if isinstance(trouble, Exception):
        raise trouble
    return Kernel.apply(q, k, v, g, beta, trouble), None


def draw(rows=1, tokens=20):
    torch.manual_seed(0)
    q, k, v = (torch.randn(rows, tokens, *shape) for shape in [(2, 16), (2, 16), (4, 8)])
    return [x.requires_grad_() for x in (q, k, v, -torch.rand(rows, tokens, 4), torch.rand(rows, tokens, 4))]


def step(trouble=None):
    inputs = draw()
    output, _ = chunk_gated_delta_rule(*inputs, cu_seqlens=torch.tensor([0, 7, 20]), trouble=trouble)
    output.square().sum().backward()
    return [output, *(x.grad for x in inputs)]


@pytest.mark.parametrize("setup", [f"{IMPORT}\n{CAPTURE}", f"{CAPTURE}\n{IMPORT}"])
def test_a_crash_in_a_plain_script_becomes_a_scenario(gdncheck, tmp_path, setup):
    (tmp_path / "my_gated_delta.py").write_text(LIBRARY)
    (tmp_path / "train.py").write_text(SCRIPT.format(setup=setup))
    environment = os.environ | {"PYTHONPATH": str(PACKAGE), "RANK": "2"}
    done = subprocess.run(
        [sys.executable, "train.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.endswith("RuntimeError: Triton Error [CUDA]: invalid argument\n")
    (scenario,) = (tmp_path / "flight").glob("rank2-*.json")
    assert len(json.loads(scenario.read_text())["batch"]["cu_seqlens"]) == 2049
    assert "2048 segments x 32 value heads = 65536" in gdncheck("lint", scenario).output
    diagnosis = gdncheck("reproduce", scenario.with_suffix(".calls.jsonl"), "--no-run", "--out", "out")
    assert "grid-limit (confirmed)" in diagnosis.output


def test_results_are_unchanged_and_a_healthy_run_writes_nothing(tmp_path):
    original = id(chunk_gated_delta_rule)
    with capture(tmp_path):
        assert id(chunk_gated_delta_rule) != original
        recorded = step()
    assert id(chunk_gated_delta_rule) == original
    assert all(map(torch.equal, recorded, step()))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("trouble", "words"), [("output", "the output"), ("gradient", "a gradient")])
def test_non_finite_values_are_captured_a_few_times(tmp_path, trouble, words):
    with capture(tmp_path) as recorder:
        for _ in range(10):
            step(trouble)
    assert len(recorder.written) == 3
    assert words in json.loads(recorder.written[0].read_text())["description"]


def test_an_error_in_the_backward_pass_is_captured_even_if_the_script_handles_it(tmp_path):
    with capture(tmp_path) as recorder, pytest.raises(RuntimeError, match="illegal memory"):
        step("backward")
    (scenario,) = recorder.written
    assert "backward pass" in scenario.read_text()


def test_an_error_that_surfaces_later_is_captured(tmp_path):
    with pytest.raises(RuntimeError), capture(tmp_path) as recorder:
        step()
        raise RuntimeError("CUDA error: misaligned address")
    assert "was the last before RuntimeError: CUDA error: misaligned" in recorder.written[0].read_text()


def test_no_values_or_messages_are_stored_by_default(tmp_path):
    error = ValueError("bad sample: the patient's name")
    with capture(tmp_path), pytest.raises(ValueError) as raised:
        step(error)
    assert raised.value is error
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".json", ".jsonl"]
    assert not any("patient" in file.read_text() for file in tmp_path.iterdir())


def test_a_vanished_folder_does_not_mask_the_error(tmp_path, capsys):
    with capture(tmp_path / "gone"), pytest.raises(KeyError):
        (tmp_path / "gone").rmdir()
        step(KeyError())
    assert "the recorder missed something" in capsys.readouterr().err


def test_stored_tensors_are_replayed(gdncheck, tmp_path):
    with capture(tmp_path / "flight", tensors=True) as recorder:
        output, *_ = step()
        scenario = recorder.save()
    assert gdncheck("run", scenario.parent, "--subject", "cpu").status == 0
    assert gdncheck("export", scenario, "--out", "export").status == 0
    replayed = load_file(next(tmp_path.glob("export/*/inputs.safetensors")))
    for name, tensor in zip(("q", "k", "v", "g", "beta", "d.o"), [*draw(), 2 * output], strict=True):
        assert torch.equal(replayed[name], tensor[0]), name

    changed = json.loads(scenario.read_text()) | {"batch": {"sequences": [21]}}
    scenario.write_text(json.dumps(changed))
    run = gdncheck("run", scenario, "--subject", "cpu")
    assert run.status == 2
    assert "[20, 4]" in run.output


def test_inputs_that_were_already_broken_are_named(gdncheck, tmp_path):
    inputs = draw()
    inputs[2].data[0, 3] = float("nan")
    with capture(tmp_path / "flight", tensors=True) as recorder:
        chunk_gated_delta_rule(*inputs)
    run = gdncheck("run", recorder.written[0], "--subject", "cpu")
    assert run.status == 2
    assert "v is not finite" in run.output


def test_huggingface_layers_are_watched(gdncheck, tmp_path):
    from transformers.models.qwen3_5 import Qwen3_5TextConfig, modeling_qwen3_5

    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    layer = modeling_qwen3_5.Qwen3_5GatedDeltaNet(Qwen3_5TextConfig(hidden_size=16, **heads), 0)
    with capture(tmp_path / "flight") as recorder:
        layer(torch.randn(2, 9, 16)).sum().backward()
        scenario = recorder.save()
    assert json.loads(scenario.read_text())["batch"] == {"sequences": [{"length": 9, "repeat": 2}]}
    assert gdncheck("run", scenario, "--subject", "cpu").status == 0


def test_a_raising_call_keeps_its_options_and_no_tensor(tmp_path):
    inputs = draw()
    alive = weakref.ref(inputs[0])
    with capture(tmp_path) as recorder:
        with pytest.raises(KeyError):
            chunk_gated_delta_rule(*inputs[:3], beta=inputs[4], g=inputs[3], trouble=KeyError())
        del inputs
        gc.collect()
        assert alive() is None
    scenario = json.loads(recorder.written[0].read_text())
    assert scenario["backward"]
    assert scenario["op"]["l2norm"]  # the function's default


def test_a_compiled_function_stays_one_graph(tmp_path):
    with capture(tmp_path) as recorder:
        watched = recorder.watch(lambda q, k, v, g, beta: (2 * v, None))
        output, _ = torch.compile(watched, backend="eager", fullgraph=True)(*draw())
    assert torch.equal(output, 2 * draw()[2])
