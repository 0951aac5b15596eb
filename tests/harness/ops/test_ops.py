"""The PyTorch layer over the kernels: layouts, autograd, torch.compile and refusals."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from gdncheck import ops

OFFSETS = [0, 5, 5, 6, 45]
TOKENS, KEY_HEADS, HEADS, KEY_DIM, DIM = 45, 2, 4, 16, 24
CHANNELS = 2 * KEY_HEADS * KEY_DIM + HEADS * DIM
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def draw(request):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=request.param)


def plain_rule(q, k, v, g, beta, states, offsets=OFFSETS):
    q, k = ((x * (x.square().sum(-1, True) + 1e-6).rsqrt()).repeat_interleave(2, -2) for x in (q, k))
    outputs, finals = [], []
    for state, (begin, end) in zip(states, itertools.pairwise(offsets), strict=True):
        for t in range(begin, end):
            state = state * g[0, t, :, None, None].exp()
            update = beta[0, t, :, None] * (v[0, t] - torch.einsum("hk,hkv->hv", k[0, t], state))
            state = state + k[0, t, :, :, None] * update[:, None]
            outputs.append(torch.einsum("hk,hkv->hv", q[0, t], state) * KEY_DIM**-0.5)
        finals.append(state)
    return torch.stack(outputs)[None], torch.stack(finals)


def plain_conv(x, weight, bias, states):
    outputs, finals = [], []
    for state, (begin, end) in zip(states, itertools.pairwise(OFFSETS), strict=True):
        rows = torch.cat([state, x[0, begin:end].T], 1)
        outputs += [(rows[:, t : t + 4] * weight).sum(1) + bias for t in range(end - begin)]
        finals.append(rows[:, -3:])
    return F.silu(torch.stack(outputs))[None], torch.stack(finals)


def plain_mixer(qkv, z, a, b, conv_weight, a_log, dt_bias, norm_weight):
    mixed, _ = plain_conv(qkv, conv_weight, 0, qkv.new_zeros(4, CHANNELS, 3))
    q, k, v = mixed.split([KEY_HEADS * KEY_DIM] * 2 + [HEADS * DIM], -1)
    q, k, v = q.unflatten(-1, (-1, KEY_DIM)), k.unflatten(-1, (-1, KEY_DIM)), v.unflatten(-1, (-1, DIM))
    g = -a_log.exp() * F.softplus(a + dt_bias)
    o, _ = plain_rule(q, k, v, g, b.sigmoid(), z.new_zeros(4, HEADS, KEY_DIM, DIM))
    return (F.rms_norm(o, [DIM], norm_weight, 1e-6) * F.silu(z),)


def rule_inputs(draw, tokens=TOKENS):
    q, k = draw(1, tokens, 2, KEY_HEADS, KEY_DIM).unbind(2)  # rows of a wider tensor
    v = draw(1, HEADS, tokens, DIM).transpose(1, 2)  # not rows at all
    g, beta = -0.1 * draw(1, tokens, HEADS).abs(), draw(1, tokens, HEADS).sigmoid()
    return q, k, v, g, beta, draw(4, HEADS, KEY_DIM, DIM)


def mixer_inputs(draw):
    tokens = (
        draw(1, TOKENS, CHANNELS),
        draw(1, TOKENS, HEADS, DIM),
        draw(1, TOKENS, HEADS),
        draw(1, TOKENS, HEADS),
    )
    return *tokens, draw(CHANNELS, 4), draw(HEADS) - 2, draw(HEADS), draw(DIM)


def our_rule(q, k, v, g, beta, states, offsets=OFFSETS):
    return ops.chunk_gated_delta_rule(
        q,
        k,
        v,
        g,
        beta,
        initial_state=states,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
        cu_seqlens=torch.as_tensor(offsets, device=q.device),
    )


def our_mixer(*inputs):
    return (ops.mixer(*inputs, KEY_HEADS, torch.tensor(OFFSETS, dtype=torch.int32)),)


def with_gradients(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    outputs = function(*inputs)
    cotangents = [
        torch.arange(y.numel(), device=y.device).view(y.shape).sin().bfloat16().to(y.dtype) for y in outputs
    ]
    return *outputs, *torch.autograd.grad(outputs, inputs, cotangents)


def assert_agree(function, reference, inputs, limit=2e-5):
    expected = with_gradients(reference, [x.double() for x in inputs])
    for actual, truth in zip(with_gradients(function, inputs), expected, strict=True):
        assert actual.shape == truth.shape
        assert (actual - truth).norm() <= limit * truth.norm()


def test_delta_rule_and_its_gradients(draw):
    assert_agree(our_rule, plain_rule, rule_inputs(draw))


def test_delta_rule_in_bfloat16(draw):
    assert_agree(our_rule, plain_rule, [x.bfloat16() for x in rule_inputs(draw)], 1e-2)


def test_batch_rows_are_sequences(draw):
    *tokens, states = rule_inputs(draw, 44)
    batched = [x.reshape(4, 11, *x.shape[2:]) for x in tokens]
    o, final = ops.chunk_gated_delta_rule(*batched, None, states, True, True)
    expected = our_rule(*tokens, states, [0, 11, 22, 33, 44])
    torch.testing.assert_close((o.flatten(0, 1)[None], final), expected, rtol=0, atol=0)


def test_flas_options(draw):
    def ours(q, k, v, g, beta, states, a_log):
        return ops.chunk_gated_delta_rule(
            q,
            k,
            v,
            g,
            beta,
            None,
            states.mT,
            True,
            True,
            True,
            allow_neg_eigval=True,
            state_v_first=True,
            cu_seqlens=torch.tensor(OFFSETS),
            use_gate_in_kernel=True,
            A_log=a_log,
        )

    def plain(q, k, v, g, beta, states, a_log):
        o, final = plain_rule(q, k, v, -a_log.exp() * F.softplus(g), 2 * beta.sigmoid(), states)
        return o, final.mT

    assert_agree(ours, plain, [*rule_inputs(draw), draw(HEADS) - 2])


def test_recomputing_gives_the_same_bits(draw):
    def rule(recompute):
        return lambda *x: ops.delta_rule(*x, l2norm=True, recompute=recompute)[:1]

    inputs = [x.bfloat16() for x in rule_inputs(draw, 150)[:5]]
    torch.testing.assert_close(
        with_gradients(rule(True), inputs), with_gradients(rule(False), inputs), rtol=0, atol=0
    )


def test_conv_with_states(draw):
    def ours(x, weight, bias, states):
        return ops.causal_conv(
            x, weight[:, None], bias, torch.tensor(OFFSETS), states, output_final_state=True
        )

    assert_agree(ours, plain_conv, [draw(1, TOKENS, 40), draw(40, 4), draw(40), draw(4, 40, 3)])


def test_mixer_and_its_gradients(draw):
    assert_agree(our_mixer, plain_mixer, mixer_inputs(draw), 1e-4)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_mixer_without_gradients_agrees_with_training(draw, dtype, compiled):
    """With keys of 128, a GPU runs the fused kernels."""
    channels = 2 * KEY_HEADS * 128 + HEADS * DIM
    qkv, z, gates = (
        draw(1, TOKENS, channels + HEADS * (DIM + 2)).to(dtype).split([channels, HEADS * DIM, 2 * HEADS], -1)
    )
    weights = [
        x.to(dtype).requires_grad_() for x in (draw(channels, 1, 4), draw(HEADS) - 2, draw(HEADS), draw(DIM))
    ]
    inputs = [
        qkv,
        z.unflatten(-1, (HEADS, DIM)),
        *gates.chunk(2, -1),
        *weights,
        KEY_HEADS,
        torch.tensor(OFFSETS),
    ]
    torch.compiler.reset()
    mixer = torch.compile(ops.mixer, backend="aot_eager", fullgraph=True) if compiled else ops.mixer
    with torch.no_grad():
        inferred = mixer(*inputs).float()
    trained = ops.mixer(*inputs).float()
    assert (inferred - trained).norm() < torch.finfo(dtype).eps * trained.norm()


def test_16_bit_parameters_get_the_same_gradients_rounded(draw):
    inputs = [x.bfloat16() for x in mixer_inputs(draw)]
    widened = with_gradients(our_mixer, inputs[:4] + [x.float() for x in inputs[4:]])
    for actual, wide in zip(with_gradients(our_mixer, inputs), widened, strict=True):
        assert actual.dtype == torch.bfloat16
        assert torch.equal(actual, wide.bfloat16())


@needs_gpu
def test_a_cuda_graph_replays_the_mixer_on_new_values_and_offsets():
    def draw(*shape):
        return torch.randn(shape, device="cuda").bfloat16()

    def train():
        return with_gradients(lambda *x: (ops.mixer(*x, KEY_HEADS, offsets),), inputs)

    inputs, offsets = mixer_inputs(draw), torch.tensor(OFFSETS, device="cuda")
    train()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = train()
    inputs[0].normal_()
    offsets.copy_(torch.tensor([0, 1, 20, 20, 44]))
    graph.replay()
    assert all(map(torch.equal, replayed, train()))


@pytest.mark.parametrize("compiled", [False, True])
def test_decoding_continues_like_the_mixer(draw, compiled):
    step = torch.compile(ops.mixer_step, backend="aot_eager", fullgraph=True) if compiled else ops.mixer_step
    inputs = mixer_inputs(draw)
    conv_states, states = 0 * draw(3, CHANNELS, 3), 0 * draw(3, HEADS, KEY_DIM, DIM)
    slots = torch.tensor([2], device=states.device)
    outputs = [
        step(*(x[:, t] for x in inputs[:4]), *inputs[4:], KEY_HEADS, conv_states, states, slots)
        for t in range(TOKENS)
    ]
    torch.testing.assert_close(torch.stack(outputs, 1), ops.mixer(*inputs, KEY_HEADS), rtol=1e-3, atol=1e-4)
    assert not states[:2].any()


def test_a_refused_step_changes_no_state(draw):
    inputs = mixer_inputs(draw)
    conv_states = 0 * draw(1, CHANNELS, 3)
    with pytest.raises(ValueError, match="states must have shape"):
        ops.mixer_step(
            *(x[:, 0] for x in inputs[:4]), *inputs[4:], KEY_HEADS, conv_states, draw(1, HEADS, DIM, KEY_DIM)
        )
    assert not conv_states.any()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("function", "make_inputs"), [(our_rule, rule_inputs), (our_mixer, mixer_inputs)])
def test_compiles_as_one_graph(draw, function, make_inputs, dynamic):
    torch.compiler.reset()
    inputs = [x.bfloat16() for x in make_inputs(draw)]
    compiled = torch.compile(
        function, fullgraph=True, dynamic=dynamic, backend="aot_eager" if dynamic else "inductor"
    )
    torch.testing.assert_close(
        with_gradients(compiled, inputs), with_gradients(function, inputs), rtol=0, atol=0
    )


def test_new_lengths_do_not_recompile(draw):
    torch.compiler.reset()
    compiled = torch.compile(our_rule, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in (45, 77):
            inputs = [x.bfloat16() for x in rule_inputs(draw, tokens)]
            offsets = torch.tensor([0, 5, 5, 6, tokens])
            results = [
                with_gradients(lambda *x, f=f, at=offsets: f(*x, at), inputs) for f in (compiled, our_rule)
            ]
            torch.testing.assert_close(*results, rtol=0, atol=0)


def test_second_derivatives_fail_loudly(draw):
    x = draw(3, 8).requires_grad_()
    (dx,) = torch.autograd.grad(ops.gated_norm(x, x, draw(8)).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="not implemented"):
        dx.sum().backward()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"cu_seqlens": torch.tensor([0, 30, 20, 45])}, ValueError, "must not decrease"),
        ({"cu_seqlens": torch.tensor([0, 46])}, ValueError, "past the 45 tokens"),
        ({"cu_seqlens": torch.tensor([0.0, 45.0])}, ValueError, "int32 or int64"),
        ({"use_gate_in_kernel": True}, ValueError, "needs A_log"),
        ({"path": "fastest"}, ValueError, "fastest"),
        ({"cp_context": object()}, NotImplementedError, "cp_context"),
        ({"head_first": True}, TypeError, "head_first"),
    ],
)
def test_refuses_bad_options(draw, change, error, message):
    with pytest.raises(error, match=message):
        ops.chunk_gated_delta_rule(*rule_inputs(draw)[:5], **change)


def test_refuses_mismatched_tensors(draw):
    q, k, v, g, beta, states = rule_inputs(draw)
    for inputs, message in [
        ((q, k, v, g[:, 1:], beta), r"g must have shape \[1, 45, 4\], but has \[1, 44, 4\]"),
        ((q, k.half(), v, g, beta), "k is Half, but q is Float"),
        ((q.double(), k, v, g, beta), "q must be float32, float16 or bfloat16"),
        ((q, k, v[:, :, :3], g[..., :3], beta[..., :3]), "multiple of key heads"),
        ((q, k, v, g, beta, None, states), "initial_state must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            ops.chunk_gated_delta_rule(*inputs)
