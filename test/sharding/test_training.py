"""Data-parallel and tensor-parallel steps, checkpoints, and a Llama over several devices."""

import functools

import numpy as np
import pytest
import tiny_language as tiny

from tinygrad import GlobalCounters, Tensor, TinyJit, checkpoint, nn
from tinygrad.models import from_pretrained
from tinygrad.nn import optim
from tinygrad.program.base import InterpretedProgram

OPTIMIZERS = {
    "SGD": functools.partial(optim.SGD, lr=0.1, momentum=0.9),
    "AdamW": functools.partial(optim.AdamW, lr=0.01, eps=1e-4),
    "LAMB": functools.partial(optim.LAMB, lr=0.01, eps=1e-4),
    "LARS": functools.partial(optim.LARS, lr=0.1),
    "Muon": functools.partial(optim.Muon, lr=0.01),
}


class Network:
    def __init__(self):
        self.conv, self.norm = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm(4)
        self.up, self.down = nn.Linear(16, 10), nn.Linear(10, 5)

    def __call__(self, x):
        x = self.norm(self.conv(x)).relu().max_pool2d().flatten(1)
        return self.down(self.up(x).gelu().dropout(0.25))


def build(kind, count, style, optimizer):
    Tensor.manual_seed(0)
    model, devices = Network(), [f"{kind}:{i}" for i in range(count)]
    axes = {"conv.weight": 0, "up.weight": 0, "up.bias": 0, "down.weight": 1}
    for name, weight in nn.state.get_state_dict(model).items():
        if style in ("data", "split"):  # the second splits the weights and the batch alike
            weight.shard_(devices, axes.get(name) if style == "split" else None)
        elif style == "tensor" and name in axes:
            weight.shard_(devices, axes[name])
    opt = OPTIMIZERS[optimizer](nn.state.get_parameters(model))

    @Tensor.train()
    def step(x, y):
        if style in ("data", "split"):
            x, y = x.shard(devices, 0), y.shard(devices, 0)
        opt.zero_grad()
        loss = model(x).cross_entropy(y).backward()
        optim.clip_grad_norm_(opt.params, 1.0)
        opt.step()
        return loss

    return {"model": model, "optimizer": opt}, step


def train(step, steps=range(3)):
    batches = (np.random.default_rng(n).standard_normal((7, 2, 6, 6), np.float32) for n in steps)
    return [step(Tensor(x), Tensor(np.arange(7) % 5)).item() for x in batches]


def assert_same_state(parts, wanted):
    found = nn.state.get_state_dict(parts)
    for name, tensor in nn.state.get_state_dict(wanted).items():
        np.testing.assert_allclose(found[name].numpy(), tensor.numpy(), 1e-4, 1e-5, err_msg=name)


def assert_trains_as_on_one_device(kind, count, style, optimizer, wrap):
    wanted, step = build(kind, 1, None, optimizer)
    losses = train(wrap(step))
    parts, step = build(kind, count, style, optimizer)
    axes = [weight.shard_axis for weight in parts["optimizer"].params]
    np.testing.assert_allclose(train(wrap(step)), losses, 1e-5)
    assert [weight.shard_axis for weight in parts["optimizer"].params] == axes
    assert_same_state(parts, wanted)


@pytest.mark.parametrize("device", ["NUMPY"], indirect=True)
@pytest.mark.parametrize("style", ["data", "tensor", "split"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.slow
def test_every_optimizer_trains_as_on_one_device(device, style, optimizer):
    count = 2 + (len(style) + list(OPTIMIZERS).index(optimizer)) % 3
    for wrap in (TinyJit, lambda step: step):
        assert_trains_as_on_one_device(device, count, style, optimizer, wrap)


@pytest.mark.parametrize("device", ["CPU"], indirect=True)
@pytest.mark.parametrize("style", ["data", "tensor"])
@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.slow
def test_compiled_steps_give_the_loss_and_weights_of_one_device(device, count, style):
    assert_trains_as_on_one_device(device, count, style, "SGD", TinyJit)


@pytest.mark.parametrize(("batch_axis", "weight_axis"), [(0, None), (None, 1)])
def test_logical_gpus_train_as_one_device_does(gpu_device, batch_axis, weight_axis):
    def run(place):
        Tensor.manual_seed(0)
        x, w = place(Tensor.rand(6, 9), batch_axis).realize(), place(Tensor.rand(4, 9), weight_axis)
        opt = optim.SGD([w], 0.01)

        @TinyJit
        @Tensor.train()
        def step():
            opt.zero_grad()
            return x.linear(w.T).square().mean().backward().realize(*opt.schedule_step())

        return [step().item() for _ in range(3)] + w.flatten().tolist()

    devices = [f"{gpu_device}:{i}" for i in range(3)]
    found = run(lambda x, axis: x.shard(devices, axis))
    np.testing.assert_allclose(found, run(lambda x, axis: x.to("NUMPY")), 1e-5, 1e-6)


@pytest.mark.parametrize("device", ["NUMPY"], indirect=True)
def test_optimizer_state_is_split_like_its_parameter(device):
    parts, step = build(device, 2, "tensor", "AdamW")
    train(step)
    opt = parts["optimizer"]
    assert [m.shard_axis for m in opt.m] == [0, None, None, 0, 0, 1, None]
    assert [m.device for m in opt.m] == [param.device for param in opt.params]


@pytest.mark.parametrize("device", ["NUMPY"], indirect=True)
@pytest.mark.slow
def test_a_checkpoint_resumes_on_any_other_mesh(device, tmp_path):
    wanted, step = build(device, 3, "split", "AdamW")
    train(step, range(2))
    nn.state.save_checkpoint(wanted, tmp_path / "run")
    losses = train(step, range(2, 4))
    for count, style in ((2, "tensor"), (4, "data"), (1, None)):
        parts, step = build(device, count, style, "AdamW")
        places = [(t.device, t.shard_axis) for t in nn.state.get_parameters(parts)]
        nn.state.load_checkpoint(parts, tmp_path / "run")
        assert [(t.device, t.shard_axis) for t in nn.state.get_parameters(parts)] == places
        np.testing.assert_allclose(train(step, range(2, 4)), losses, 1e-5)
        assert_same_state(parts, wanted)


@pytest.mark.parametrize(("kind", "count"), [("CPU", 2), ("NUMPY", 3)])
@pytest.mark.slow
def test_a_llama_split_over_devices_gives_the_same_tokens(tmp_path, kind, count):
    reference, prompt = tiny.save(tmp_path, "qwen2", num_key_value_heads=2 * count - 2), [5, 6, 7]
    model = from_pretrained(tmp_path, device=kind).shard_([f"{kind}:{i}" for i in range(count)])
    assert list(model.generate(prompt, 8)) == tiny.greedy(reference, prompt, 8)
    GlobalCounters.reset()
    model(Tensor([prompt], kind)).realize()
    assert GlobalCounters.collectives == 1 + 2 * len(model.layers)


def test_checkpointing_saves_memory_when_the_weights_are_split(monkeypatch, still_memory):
    def peak(call):
        weights = [Tensor.ones(*shape).shard(devices, axis).realize() for shape, axis in parts * 8]
        h = Tensor.ones(256, 8).shard(devices).realize()
        for up, down in zip(weights[::2], weights[1::2], strict=True):
            h = h + call(lambda h, up=up, down=down: (h @ up).relu() @ down, h)
        before, used[:] = GlobalCounters.mem_used, []
        Tensor.realize(*h.sum().gradient(*weights))
        return max(used) - before

    devices, parts, used = ("NUMPY:0", "NUMPY:1"), [((8, 128), 1), ((128, 8), 0)], []
    plain = InterpretedProgram.run
    monkeypatch.setattr(
        InterpretedProgram,
        "run",
        lambda *args: (used.append(GlobalCounters.mem_used), plain(*args)),
    )
    assert peak(checkpoint) < peak(lambda f, h: f(h)) / 2
