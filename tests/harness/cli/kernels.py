"""Delta-rule subjects: honest ones that round in different places, and wrong ones that no catalogue lists."""

import itertools
import os
import signal
import time
from itertools import pairwise

import gdncheck
import torch
import torch.nn.functional as F


def chunked(size, rounds=(), invert=False):
    """`rounds` names the intermediates that are rounded to the inputs' type."""

    def kernel(
        q, k, v, g, beta, scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    ):
        def store(name, x):
            return x.to(v.dtype).float() if name in rounds else x

        def step(state, queries, keys, values, gates, strengths):
            count = keys.shape[1]
            total = gates.cumsum(1)
            is_later = torch.ones(count, count, dtype=torch.bool).triu(1)
            decay = (total - total.mT).masked_fill(is_later, -torch.inf).exp()
            unit = torch.eye(count)
            system = unit + (store("scaled keys", strengths * keys) @ keys.mT * decay).tril(-1)
            inverse = system.inverse() if invert else torch.linalg.solve_triangular(system, unit, upper=False)
            inverse, operand = store("inverse", inverse), store("state", state)
            written = store("wy", inverse @ store("scaled values", strengths * values))
            erased = store("wy", inverse @ store("scaled keys", strengths * total.exp() * keys))
            deltas = store("deltas", written - erased @ operand)
            o = scale * (
                total.exp() * (queries @ operand) + store("scores", queries @ keys.mT * decay) @ deltas
            )
            state = total[:, -1:].exp() * state + keys.mT @ store(
                "deltas", (total[:, -1:] - total).exp() * deltas
            )
            return o, store("carried state", state)

        rows, length, heads, _ = v.shape
        q, k = (x.float().repeat_interleave(heads // x.shape[2], 2) for x in (q, k))
        if use_qk_l2norm_in_kernel:
            q, k = (store("l2norm", x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt()) for x in (q, k))
        offsets = range(0, rows * length + 1, length) if cu_seqlens is None else cu_seqlens.tolist()
        chunks = [
            [min(size, end - row) for row in range(start, end, size)] for start, end in pairwise(offsets)
        ]
        sizes = [count for counts in chunks for count in counts]
        inputs = (q, k, v, g[..., None], beta[..., None])
        pieces = zip(*(x.flatten(0, 1).transpose(0, 1).float().split(sizes, 1) for x in inputs), strict=True)
        zeros = torch.zeros(heads, k.shape[-1], v.shape[-1])
        states = [zeros] * len(chunks) if initial_state is None else [*initial_state]
        outputs = []
        for sequence, counts in enumerate(chunks):
            for _ in counts:
                o, states[sequence] = step(states[sequence], *next(pieces))
                outputs.append(o)
        o = torch.cat(outputs, 1).transpose(0, 1).reshape(v.shape).to(v.dtype)
        return o, torch.stack(states) if output_final_state else None

    return gdncheck.subject(device="cpu")(kernel)


EVERYWHERE = ("l2norm", "scaled keys", "scaled values", "inverse", "wy", "state", "deltas", "scores")
right = chunked(64)
rounded_64 = chunked(64, EVERYWHERE)
rounded_16 = chunked(16, EVERYWHERE)
rounded_128 = chunked(128, EVERYWHERE)
carried_in_16_bits = chunked(64, (*EVERYWHERE, "carried state"))
pivoted_48 = chunked(48, ("l2norm", "state"), invert=True)


@gdncheck.subject(levels=["mixer"], device="cpu")
def mixer(qkv, z, b, a, conv_weight, A_log, dt_bias, norm_weight, key_dim, eps, cu_seqlens, seq_idx):
    def conv(x):
        return F.conv1d(F.pad(x.mT.float(), (3, 0)), conv_weight[:, None].float(), groups=x.shape[2]).mT

    y = F.silu(torch.cat([*map(conv, qkv.split(cu_seqlens.diff().tolist(), 1))], 1)).to(qkv.dtype)
    keys, values = y.tensor_split([-z[0, 0].numel()], 2)
    q, k = keys.unflatten(2, (2, -1, key_dim)).unbind(2)
    g = -A_log.exp() * F.softplus(a + dt_bias)
    o, _ = rounded_64(q, k, values.view_as(z), g, b.sigmoid(), key_dim**-0.5, None, False, True, cu_seqlens)
    return (F.rms_norm(o.float(), o.shape[-1:], norm_weight, eps) * F.silu(z.float())).to(z.dtype)


def altered(before=None, after=None, **declared):
    """`before` changes the arguments in place, and `after` gives other results."""

    @gdncheck.subject(device="cpu", **declared)
    def kernel(q, k, v, g, beta, **options):
        call = dict(q=q, k=k, v=v, g=g, beta=beta, **options)
        if before:
            call |= before(call) or {}
        o, state = right(**call)
        return after(call, o, state) if after else (o, state)

    return kernel


def places(call):
    """Each token's number in its sequence, and that sequence's length and number: [rows, length, 1]."""
    rows, length = call["v"].shape[:2]
    offsets = torch.arange(rows + 1) * length if call["cu_seqlens"] is None else call["cu_seqlens"]
    sequence = torch.arange(len(offsets) - 1).repeat_interleave(offsets.diff())
    found = (torch.arange(rows * length) - offsets[sequence], offsets.diff()[sequence], sequence)
    return [x.view(rows, length, 1) for x in found]


def scaled_where(condition, factor):
    def after(call, o, state):
        heads = torch.arange(o.shape[2])
        return (o * torch.where(condition(*places(call), heads), factor, 1.0)[..., None]).to(o.dtype), state

    return altered(after=after)


def with_gradient(name, change):
    def before(call):
        if call[name] is not None and call[name].requires_grad:
            x = call[name].clone()
            x.register_hook(lambda gradient: change(call, gradient).to(gradient.dtype))
            return {name: x}

    return altered(before)


def changed(name, change):
    return altered(
        lambda call: None if call[name] is None else {name: change(call[name]).to(call[name].dtype)}
    )


def mixed_in(shift, share):
    return altered(after=lambda call, o, state: (o + share * call["v"].roll(shift, 1), state))


# On one head, token, length or sequence.
last_head = scaled_where(lambda token, length, sequence, head: head == head[-1], 1.01)
head_17 = scaled_where(lambda token, length, sequence, head: head == 17, 1.03)
token_64 = scaled_where(lambda token, length, sequence, head: token == 64, 1.02)
one_cell = scaled_where(lambda token, length, sequence, head: (token == 37) & (head == 1), 1.1)
token_2048 = scaled_where(lambda token, length, sequence, head: token == 2048, 0.98)
length_47 = scaled_where(lambda token, length, sequence, head: length == 47, 1.03)
length_100 = scaled_where(lambda token, length, sequence, head: length == 100, 1.03)
whole_chunks = scaled_where(
    lambda token, length, sequence, head: (length % 128 == 0) & (token == length - 1), 0.95
)
three_whole_chunks = scaled_where(lambda token, length, sequence, head: length == 192, 0.95)
sequence_256 = scaled_where(lambda token, length, sequence, head: sequence == 256, 1.1)
lone_tokens = scaled_where(lambda token, length, sequence, head: length == 1, 1.02)
# In one gradient.
dk_half_percent = with_gradient("k", lambda call, dk: dk * 1.005)
dq_first_token = with_gradient("q", lambda call, dq: dq * (places(call)[0] > 0)[..., None])
dbeta_last_token = with_gradient("beta", lambda call, dbeta: dbeta * (places(call)[0] != places(call)[1] - 1))
dg_chunk_start = with_gradient(
    "g", lambda call, dg: dg * ((places(call)[0] % 64 > 0) | (places(call)[0] == 0))
)
dg_strong_decay = with_gradient("g", lambda call, dg: dg * (call["g"] > -6))
dv_last_column = with_gradient("v", lambda call, dv: torch.cat([dv[..., :-1], dv[..., -1:] * 0.99], -1))
dstate_last_sequence = with_gradient("initial_state", lambda call, d: torch.cat([d[:-1], d[-1:] * 0.98]))
dv_clipped = with_gradient("v", lambda call, dv: dv.clamp(-1, 1))
dv_16_bit_only = with_gradient("v", lambda call, dv: dv * (1.01 if dv.element_size() == 2 else 1))
# In one range of values.
gate_floor_5 = changed("g", lambda g: g.clamp_min(-5))
gate_floor_9 = changed("g", lambda g: g.clamp_min(-9))
gate_ceiling = changed("g", lambda g: g.clamp_max(-1e-4))
gate_band = changed("g", lambda g: torch.where((g < -0.2) & (g > -0.25), g * 1.05, g))
gate_in_bf16 = changed("g", lambda g: g.bfloat16())
beta_ceiling = changed("beta", lambda beta: beta.clamp_max(0.99))
beta_floor = changed("beta", lambda beta: beta.clamp_min(1e-3))
values_in_fp16 = changed("v", lambda v: v.half())
state_in_bf16 = changed("initial_state", lambda state: state.bfloat16())
# Faint leaks.
from_the_future = mixed_in(-1, 1e-5)
from_afar = mixed_in(100, 1e-6)
all_nan = altered(after=lambda call, o, state: (o * torch.nan, state))

# Subjects that break the rules in other ways.
no_state = altered(after=lambda call, o, state: (o, None))
misshapen = altered(after=lambda call, o, state: (o[:, 1:], state))
no_dbeta = changed("beta", lambda beta: beta.detach())
jittery = altered(after=lambda call, o, state: ((o * (1 + 1e-3 * torch.randn(o.shape))).to(o.dtype), state))


calls = itertools.count()
# Like atomic sums, which seldom move a rounding. Its first two runs agree.
seldom_jittery = altered(after=lambda call, o, state: (o * (1 + 2**-7) if next(calls) == 2 else o, state))


def jittery_backward_and_faint_leak(q, k, v, g, beta, **options):
    o, state = from_afar(q, k, v, g, beta, **options)
    if o.requires_grad:
        o.register_hook(lambda d: (d * (1 + 1e-3 * torch.randn(d.shape))).to(d.dtype))
    return o, state


def failing_on_length_13(fail):
    def before(call):
        if call["v"].shape[1] == 13:
            print("about to fail")
            fail()

    return altered(before)


def refuse():
    raise ValueError("13 tokens are unlucky")


def decline():
    raise gdncheck.Unsupported("no thirteens")


segfaults = failing_on_length_13(lambda: os.kill(os.getpid(), signal.SIGSEGV))
hangs = failing_on_length_13(lambda: time.sleep(600))
exhausts_memory = failing_on_length_13(lambda: torch.empty(1 << 50))
exits = failing_on_length_13(lambda: os._exit(0))
raises = failing_on_length_13(refuse)
declines = failing_on_length_13(decline)

# Other conventions, declared.
linear_gate = altered(lambda call: {"g": call["g"].log()}, gate_space="linear")
value_first = altered(
    lambda call: {"initial_state": call["initial_state"].mT},
    lambda call, o, state: (o, state.mT),
    state_layout="vk",
)
forward_only = altered(after=lambda call, o, state: (o.detach(), state), backward=False)
bf16_only = altered(dtypes=("bf16",))
