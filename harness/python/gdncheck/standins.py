"""Our CPU kernels under FLA's and causal-conv1d's names, for testing a model's plumbing without a GPU."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

_NAMES = {
    "causal_conv1d": ["causal_conv1d_fn"],
    "fla": [],
    "fla.ops": ["chunk_gated_delta_rule"],
    "fla.ops.gated_delta_rule": ["chunk_gated_delta_rule"],
    "fla.modules": ["FusedRMSNormGated"],
    "fla.modules.convolution": ["causal_conv1d"],
    "fla.modules.l2norm": ["l2norm"],
}


def use_cpu_kernels() -> None:
    """Makes `fla` and `causal_conv1d` import as ops that honour cu_seqlens and seq_idx, and run on the CPU.

    Call it before the model's code is imported, since that binds its kernels once.
    """
    from gdncheck import lookalikes

    if getattr(sys.modules.get("fla"), "__doc__", None) == __doc__:
        return
    for name in sys.modules:
        if name in _NAMES or (name.startswith("transformers.models.qwen3_") and ".modeling_" in name):
            raise RuntimeError(f"call gdncheck.use_cpu_kernels() before {name} is imported")
    for name, members in _NAMES.items():
        module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module).update({member: getattr(lookalikes, member) for member in members}, __doc__=__doc__)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
