"""Whole graphs: folding, fusing, replaying, control flow and gradients."""

import copy

import numpy as np
import onnx
import pytest
import torch
from onnx_models import agree, exported, normal, ops_of, parsed, saved

from extra.run_export import Running, build
from tinygrad import Context, Tensor, TinyJit, nn, no_grad, vmap
from tinygrad.errors import JitError
from tinygrad.nn.onnx import OnnxRunner
from tinygrad.nn.state import get_parameters, get_state_dict, load_state_dict


class Block(torch.nn.Module):
    def __init__(self, approximate="none", is_fused=False):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.qkv = torch.nn.LayerNorm(32), torch.nn.Linear(32, 96)
        self.out, self.approximate, self.is_fused = torch.nn.Linear(32, 1), approximate, is_fused

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 2, 16).permute(2, 0, 3, 1, 4)
        mask = torch.arange(length)[:, None] >= torch.arange(length)
        if self.is_fused:
            y = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        else:
            y = (q @ k.transpose(2, 3) / 3 + (1 - mask.float()) * -1e4).softmax(-1) @ v
        y = torch.nn.functional.gelu(y.transpose(1, 2).flatten(2), approximate=self.approximate)
        return self.out(y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6))


@pytest.fixture
def block(tmp_path):
    return exported(tmp_path, Block(), normal(2, 5, 32), opset=14, axes=(0, 1))


def first(results):
    return next(iter(results.values()))


@pytest.mark.parametrize(
    ("opset", "options"), [(11, ()), (14, ("tanh", True)), (20, ("tanh", True))]
)
def test_what_an_exporter_took_apart_is_fused(tmp_path, opset, options):
    path = exported(tmp_path, Block(*options), normal(2, 5, 32), opset=opset, axes=(0, 1))
    ops = ops_of(agree(path, {"x0": normal(3, 7, 32)}, {"x0": normal(1, 1, 32)}))
    assert {"fused.Attention", "Gelu", "fused.Normalize"} <= set(ops)
    assert not {"Softmax", "ReduceMean", "Erf", "Tanh", "fused.Read"} & set(ops)


def test_a_model_runs_on_every_device(block, device):
    runner = agree(block, {"x0": normal(2, 9, 32)})
    with Context(DEV="NUMPY"):
        assert first(runner({"x0": Tensor.ones(1, 2, 32)})).device == device


ATTENTION = """g (float[2,4,8] q, float[2,8,4] k, float[2,4,8] v, float[a,b,c] mask) => (y) {
  s = MatMul(q, k)  t = Div(s, by)  u = Add(mask, t)  w = Softmax<axis=%d>(u)  y = MatMul(w, v) }"""


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("by", [np.float32(-2), np.float32([1, 2, 3, 4])])
@pytest.mark.parametrize("filler", [-np.inf, np.finfo(np.float32).min])
def test_fused_attention_keeps_the_meaning_of_its_parts(tmp_path, axis, by, filler):
    mask = np.zeros((2, 4, 4), np.float32)
    mask[0, 1], mask[1, :, 2] = filler, filler
    feed = {"q": normal(2, 4, 8), "k": normal(2, 8, 4), "v": normal(2, 4, 8), "mask": mask}
    found = OnnxRunner(saved(tmp_path, parsed(ATTENTION % axis, by=by)))(feed)["y"]
    q, k, v, mask = map(torch.tensor, feed.values())
    wanted = (q @ k / torch.tensor(by) + mask).softmax(axis) @ v
    np.testing.assert_allclose(found.numpy(), wanted, atol=1e-5)


def test_a_near_miss_is_not_fused(tmp_path):
    text = """g (float[3,4] x) => (float[3,4] y, float[3,4] z) {
      a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)
      m = ReduceMean<axes=[0]>(x)  e = Sub(x, m)  p = Mul(e, e)  s = ReduceMean<axes=[1]>(p)
      t = Add(s, one)  r = Sqrt(t)  z = Div(e, r) }"""
    numbers = {"root": np.float32(1.414), "one": np.float32(1), "half": np.float32(0.5)}
    runner = agree(
        saved(tmp_path, parsed(text, 13, **numbers)), {"x": normal(3, 4)}, tolerance=2e-6
    )
    assert "Gelu" not in ops_of(runner)


def test_new_sizes_compile_nothing_and_old_ones_are_replayed(block, compiles, monkeypatch):
    runner = agree(block, *({"x0": normal(*sizes, 32)} for sizes in [(2, 20), (3, 24), (4, 28)]))
    compiles.clear()
    for sizes in [(5, 21), (2, 33), (7, 17)]:
        assert first(runner({"x0": normal(*sizes, 32)})).numpy().shape == (*sizes, 1)
    assert not compiles
    monkeypatch.setattr("tinygrad.nn.onnx.running.Run._step", None)
    runner({"x0": normal(2, 20, 32)})


@pytest.mark.parametrize("is_marked", [True, False])
def test_gradients_are_those_of_pytorch(block, is_marked):
    runner, x = OnnxRunner(block), Tensor(normal(2, 6, 32), requires_grad=is_marked or None)
    for _ in range(2):  # the second call is a replay
        loss = first(runner({"x0": x})).square().sum()
    ours = loss.gradient(x, runner.weights["qkv.bias"], runner.weights["out.bias"])
    twin, given = Block(), torch.tensor(x.numpy(), requires_grad=True)
    theirs = torch.autograd.grad(twin(given).square().sum(), [given, twin.qkv.bias, twin.out.bias])
    for own, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own.numpy(), wanted, rtol=1e-3, atol=1e-4)


def test_a_gradient_after_a_replay_has_its_draws_and_its_values(tmp_path):
    text = (
        "g (float[9] x) => (float[9] y) { r = RandomNormalLike(x)  s = Mul(r, w)  y = Mul(s, x) }"
    )
    runner = OnnxRunner(saved(tmp_path, parsed(text, w=np.full(9, 2, np.float32))))
    y, other = (runner({"x": Tensor.ones(9)})["y"] for _ in range(2))
    assert (y != other).all()
    x = Tensor.ones(9)
    y, state = runner({"x": x})["y"], Tensor.get_rng_state()
    runner.weights["w"].assign(Tensor.zeros(9)).realize()
    np.testing.assert_allclose(y.sum().gradient(x)[0].numpy(), y.numpy(), rtol=1e-6)
    assert Tensor.get_rng_state().tolist() == state.tolist()


@pytest.mark.parametrize("wrap", [TinyJit, lambda step: step], ids=["jitted", "plain"])
def test_fine_tuning_follows_pytorch_and_leaves_statistics_alone(tmp_path, wrap):
    layers = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.ReLU(), torch.nn.Linear(8, 1)
    for parameter in (twin := torch.nn.Sequential(*layers).eval()).parameters():
        torch.nn.init.normal_(parameter)
    runner, x = OnnxRunner(exported(tmp_path, twin, normal(6, 4))), normal(6, 4)
    ours, theirs = (
        nn.optim.SGD(get_parameters(runner), 0.01),
        torch.optim.SGD(twin.parameters(), 0.01),
    )

    @wrap
    @Tensor.train()
    def step(x):
        ours.zero_grad()
        first(runner({"x0": x})).square().mean().backward()
        ours.step()

    for _ in range(4):
        step(Tensor(x))
        theirs.zero_grad()
        twin(torch.tensor(x)).square().mean().backward()
        theirs.step()
        with no_grad():
            found = first(runner({"x0": x})).numpy()
        np.testing.assert_allclose(found, twin(torch.tensor(x)).detach(), rtol=1e-3, atol=1e-4)


SCALE = "g (float[2] x) => (y, v, same) { y = Mul(x, w)  v = Identity(w)  same = Identity(x) }"


@pytest.mark.parametrize("wrap", [TinyJit, lambda call: call], ids=["jitted", "plain"])
def test_a_replay_sees_every_change_of_the_weights(tmp_path, wrap):
    runner = OnnxRunner(saved(tmp_path, parsed(SCALE, w=np.float32([1, 2]))))
    call, x = wrap(lambda x: runner({"x": x})), Tensor([1.0, 1.0])
    old = runner.weights["w"]

    def check(*wanted):
        for _ in range(3):
            results = call(x)
            assert [own.tolist() for own in results.values()] == [[*wanted]] * 2 + [[1, 1]]
            for own in results.values():
                own += 100

    check(1, 2)
    old[0] = 5
    check(5, 2)
    runner.weights["w"] = Tensor([7.0, 8.0])
    check(7, 8)
    runner.weights = {"w": old}
    check(5, 2)
    twin = copy.deepcopy(runner)
    load_state_dict(runner, {"weights.w": Tensor([3.0, 4.0])})
    check(3, 4)
    assert twin({"x": x})["y"].tolist() == [5, 2] and list(get_state_dict(runner)) == ["weights.w"]


def test_vmap_takes_a_runner(tmp_path):
    runner = OnnxRunner(saved(tmp_path, parsed(SCALE, w=np.float32([1, 2]))))
    assert vmap(lambda x: runner({"x": x})["y"])(Tensor.eye(2)).tolist() == [[1, 0], [0, 2]]


def test_sizes_that_follow_from_values_cut_the_graph(tmp_path):
    text = """g (float[n] x) => (float[?] y, int64[?] line) {
      big = Greater(x, limit)  at = NonZero(big)  t = Transpose(at)  y = GatherND(x, t)
      top = ReduceMax<keepdims=0>(x)  count = Cast<to=7>(top)  line = Range(zero, count, one) }"""
    path = saved(tmp_path, parsed(text, limit=np.float32(1), zero=0, one=1))
    runner = agree(path, *({"x": normal(n) * 3} for n in [9, 9, 4, 30, 9, *range(10, 20)]))
    with pytest.raises(JitError) as caught:
        TinyJit(lambda x: runner({"x": x}))(Tensor([2.0]))
    assert "in the ONNX node" in caught.value.__notes__[0]


def test_a_branch_on_shapes_is_folded_and_one_on_values_is_read(tmp_path):
    text = """g (float[n] x) => (float[?] y) {
      measure = %s  is_big = Greater(measure, limit)
      y = If(is_big) <then_branch = a () => (float[?] r) { r = Mul(x, w) },
                      else_branch = b () => (float[?] r) <int64[1] at = {0}> {
                        r = Gather(x, at) }> }"""
    feeds = [{"x": np.float32(x)} for x in ([1], [9, 9, 9], [1, 0, 0], [9], [9, 9, 9])]
    for measure, limit, stages in [("Size(x)", 2, 1), ("ReduceSum(x)", np.float32(2), 3)]:
        runner = agree(
            saved(tmp_path, parsed(text % measure, w=np.float32([3]), limit=limit)), *feeds
        )
        assert len(runner._model.plan.stages) == stages


LOOP = """g (float[n,2] x) => (float[?] last %s) {
  count = Shape<end=1>(x)  start = Gather(x, zero)
  last %s = Loop(count, yes, start) <
    body = b (int64 i, bool c, float[?] h) => (bool d, float[?] next %s) {
      row = Gather(x, i)  %s }> }"""
ADDING = "scaled = Mul(h, w)  next = Add(scaled, row) "
STEPS = {
    "counted": ADDING + "d = Identity(c)",
    "growing": "next = Concat<axis=0>(h, row)  d = Identity(c)",
    "ending": ADDING + "top = ReduceMax<keepdims=0>(next)  d = Less(top, limit)",
    "slicing": """a = Reshape(i, flat)  part = Slice(x, a, count)  d = Identity(c)
      sums = ReduceSum<keepdims=0>(part, flat0)  next = Add(h, sums)""",
}


def loop_model(folder, kind, stacks=False):
    names = (", float[?,2] rows", ", rows", ", float[2] row") if stacks else ("",) * 3
    numbers = {"zero": 0, "yes": True, "limit": np.float32(9), "flat": [1], "flat0": [0]}
    return saved(folder, parsed(LOOP % (*names, STEPS[kind]), w=np.float32([2, 1]), **numbers))


@pytest.mark.parametrize("kind", STEPS)
def test_loops(tmp_path, kind):
    feeds = [{"x": np.abs(normal(n, 2)) + 1} for n in (1, 6, 3, 6)]
    runner = agree(loop_model(tmp_path, kind, stacks=True), *feeds)
    assert runner._model.plan.is_traceable == (kind in ("counted", "growing"))


@pytest.mark.parametrize("kind", ["counted", "ending"])
def test_loops_have_gradients_and_run_under_the_jit(tmp_path, kind):
    runner, x = OnnxRunner(loop_model(tmp_path, kind)), Tensor.ones(5, 2)
    call = TinyJit(lambda x: runner({"x": x})["last"])
    last, slope = {"counted": ([63, 6], [129, 15]), "ending": ([15, 4], [17, 6])}[kind]
    assert call(x).tolist() == call(x).tolist() == last
    assert runner({"x": x})["last"].sum().gradient(runner.weights["w"])[0].tolist() == slope


def test_scan_with_axes_and_directions(tmp_path):
    text = """g (float[2] s, float[2,n] x) => (float[2] last, float[2,?] all) {
      last, all = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
        scan_output_axes=[-1], body = b (float[2] h, float[2] row) => (float[2] next, float[2] y) {
          next = Sub(row, h)  y = Neg(next) }> }"""
    agree(saved(tmp_path, parsed(text)), {"s": normal(2), "x": normal(2, 5)})


def test_sequences_and_functions(tmp_path):
    text = """g (float[3,2] x) => (float[?,2] y) {
      parts = SplitToSequence(x)  a = SequenceAt(parts, one)
      b = local.Twice<slope=0.5>(a)  c = local.Twice(a)
      more = SequenceInsert(parts, b, one)  most = SequenceInsert(more, c)
      y = ConcatFromSequence<axis=0>(most) }
    <domain: "local", opset_import: ["" : 21]>
    Twice <slope: float = 0.1> (x) => (y) {
      a = LeakyRelu<alpha: float = @slope>(x)  y = Add(a, a) }"""
    x = -np.abs(normal(3, 2))
    found = OnnxRunner(saved(tmp_path, parsed(text, one=1)))({"x": x})["y"].numpy()
    np.testing.assert_allclose(found, [x[0], x[1], x[1], x[2], x[1] * 0.2], rtol=1e-6)


def test_four_bit_weights_are_dequantised(tmp_path):
    model = parsed(
        """g (float[3,64] x) => (float[3,40] y) {
          w = DequantizeLinear<axis=0, block_size=32>(q, s)  y = MatMul(x, w) }""",
        s=np.abs(normal(2, 40)) / 8,
    )
    codes = np.arange(64 * 40) % 15 - 7
    model.graph.initializer.append(
        onnx.helper.make_tensor("q", onnx.TensorProto.INT4, (64, 40), codes)
    )
    runner = agree(saved(tmp_path, model), {"x": normal(3, 64)})
    assert [weight.requires_grad for weight in get_parameters(runner)] == [False, False]


def test_the_commands_describe_and_export(block, tmp_path, run_python):
    listed = run_python("-m", "tinygrad", "onnx", block, "--size", "size1=9").stdout
    assert "x0: float32 (size0, size1, 32)" in listed and "size1=9" in listed and " ms" in listed
    command = ("-m", "tinygrad", "export", block, tmp_path, "--size", "size0=2")
    assert "Add --size size1=N" in run_python(*command).stderr
    done = run_python(*command, "--size", "size1=1:40")
    assert "size1: an int64_t from 1 to 40" in done.stdout, done.stderr
    with Running(build(tmp_path, "cc")) as program:
        for x in (normal(2, length, 32) for length in (1, 40, 13)):
            wanted = Block()(torch.tensor(x)).detach().numpy()
            np.testing.assert_allclose(program([x, x.shape[1]], [wanted])[0], wanted, atol=1e-5)


def test_a_loop_of_no_steps_stacks_the_declared_type(tmp_path):
    text = """g (int64[2] x, bool c) => (last, rows) { last, rows = Loop("", c, x) <
      body = b (int64 i, bool c, int64[2] h) => (bool d, int64[2] next, int64[2] row) {
        d = Not(c)  next = Neg(h)  row = Abs(h) }> }"""
    agree(
        saved(tmp_path, parsed(text)),
        *({"x": np.array([1, 2]), "c": np.array(c)} for c in (False, True)),
    )


def test_fused_attention_hides_the_nan_that_its_parts_hide(tmp_path):
    text = """g (float[3,8] q, float[8,4] k, float[4,8] v) => (y) {
      s = MatMul(q, k)  w = Softmax(s)  n = IsNaN(w)  u = Where(n, zero, w)  y = MatMul(u, v) }"""
    feed = {"q": normal(3, 8), "k": normal(8, 4), "v": normal(4, 8)}
    feed["q"][1, 0] = feed["v"][2, 3] = np.nan
    assert "fused.Attention" in ops_of(
        agree(saved(tmp_path, parsed(text, zero=np.float32(0))), feed)
    )
