"""Runs on every rank, which also trains alone on the whole batch to know the right answer.

python training.py FOLDER [a part of each wanted check's name]

The first check compiles kernels. The others use the NUMPY device, to be quick.
"""

import itertools
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, TinyJit, dtypes, nn
from tinygrad import distributed as dist
from tinygrad.distributed import buckets
from tinygrad.errors import DistributedError, ShapeError, StateError
from tinygrad.events import Listeners
from tinygrad.jit.tinyjit import traced
from tinygrad.nn import optim
from tinygrad.nn.state import get_parameters, get_state_dict

RANK, RANKS = dist.rank(), dist.world_size()
OPTIMIZERS = {
    "SGD": lambda params: optim.SGD(params, 0.1, momentum=0.9, nesterov=True),
    "AdamW": lambda params: optim.AdamW(params, 0.01),
    "LAMB": lambda params: optim.LAMB(params, 0.05, weight_decay=0.1),
    "LARS": lambda params: optim.LARS(params, 1.0, tcoef=0.05),
    "adaptive": lambda params: optim.OptimizerGroup(
        optim.RMSprop(params[:1], momentum=0.5, centered=True, eps=1e-3),
        optim.Adagrad(params[1:], initial_accumulator_value=0.1),
    ),
    "group": lambda params: optim.OptimizerGroup(
        optim.Muon([p for p in params if p.ndim == 2], 0.05),
        optim.Adam([p for p in params if p.ndim != 2], 0.01),
    ),
}


class Model:
    """Its sizes divide by no number of ranks, and one is below all of them."""

    def __init__(self, seed=0, dtype=dtypes.float32):
        rng = np.random.default_rng(seed)
        self.first, self.bias, self.second, self.scale, self.unused = (
            Tensor(rng.standard_normal(shape) / 2, dtype=dtype)
            for shape in [(5, 7), (7,), (7, 5), (), (3,)]
        )
        self.shift = Tensor(rng.standard_normal(5), dtype=dtype, requires_grad=False)

    def loss(self, x):
        x = x.cast(self.first.dtype)
        y = (x @ self.first + self.bias).tanh() @ self.second * self.scale + self.shift
        return (y - x.flip(1)).float().square().mean()


class Run:
    """`shard` is None for a run that is alone. In any other, only rank 0 starts out right."""

    def __init__(self, kind, shard=None, jit=False, clip=False, micro=1, rows=12, **options):
        self.is_parallel, self.clip, self.micro, self.rows = shard is not None, clip, micro, rows
        self.model = Model(RANK if self.is_parallel else 0, **options)
        self.optimizer = OPTIMIZERS[kind](get_parameters(self.model))
        self.schedule = optim.StepLR(self.optimizer, 2, 0.5)
        if self.is_parallel:
            assert dist.data_parallel(self.optimizer, shard_state=shard) is self.optimizer
        self.parts = {"model": self.model, "optimizer": self.optimizer, "schedule": self.schedule}
        self.step = TinyJit(self.step) if jit else self.step

    def step(self, *batches):
        weight = dist.part_weight(self.rows) if self.is_parallel else 1
        with Tensor.train():
            self.optimizer.zero_grad()
            loss = sum((self.model.loss(x) * weight).backward() for x in batches)
            if self.clip:
                loss = loss + optim.clip_grad_norm_(self.optimizer.params, 0.1)
            self.optimizer.step()
            self.schedule.step()
        return loss

    def train(self, steps=range(3)):
        losses = []
        for step in steps:
            data = np.random.default_rng(step).standard_normal((self.micro, self.rows, 5))
            rows = [dist.part(x, uneven=True) if self.is_parallel else x for x in data]
            loss = self.step(*(Tensor(x, dtype=dtypes.float32) for x in rows))
            if step == RANK:
                str(self.model.first.numpy())  # what one rank reads changes nothing
            losses.append((dist.all_reduce(loss, "mean") if self.is_parallel else loss).item())
        return losses


def assert_same_on_all(tensor):
    assert (dist.all_gather(tensor.detach()[None]).numpy() == tensor.numpy()).all()


def assert_alike(ours, right, tolerance=1e-5):
    for (name, x), y in zip(get_state_dict(ours).items(), get_parameters(right), strict=True):
        np.testing.assert_allclose(x.numpy(), y.numpy(), tolerance, tolerance, err_msg=name)
        assert_same_on_all(x)


def compare(kind, modes=((False, False), (False, True), (True, False), (True, True)), **options):
    tolerance = options.pop("tolerance", 1e-5)
    alone = Run(kind, **options)
    losses = alone.train()
    assert not np.allclose(alone.model.first.numpy(), Model().first.numpy(), atol=1e-2)
    for shard, jit in modes:
        run = Run(kind, shard, jit, **options)
        np.testing.assert_allclose(run.train(), losses, tolerance, err_msg=f"{kind} {shard} {jit}")
        assert_alike(run.model, alone.model, tolerance)
        assert run.model.unused.grad is None


def check_compiled_steps_equal_those_of_one_process():
    with Context(DEV="CPU"):
        compare("AdamW", [(False, False), (False, True), (True, True)])


def check_every_optimizer():
    for kind in OPTIMIZERS:
        compare(kind, [(False, True), (True, False), (True, True)])


def check_a_jitted_step_is_replayed_and_equals_that_of_one_process():
    for kind, shard, clip in itertools.product(OPTIMIZERS, (False, True), (False, True)):
        alone, run = Run(kind, clip=clip), Run(kind, shard, jit=True, clip=clip)
        losses, traces, listeners = run.train(range(3)), [], Listeners()
        listeners.on(traced)(lambda function, *_, traces=traces: traces.append(function))
        with listeners:
            losses += run.train(range(3, 7))
        assert not traces, (kind, shard, clip)
        np.testing.assert_allclose(losses, alone.train(range(7)), 1e-5)
        assert_alike(run.model, alone.model)


def check_clipping_accumulation_and_uneven_batches():
    compare("SGD", clip=True, micro=2, rows=13)
    with pytest.raises(ShapeError, match=f"13 rows do not divide among {RANKS} ranks"):
        dist.part(Tensor.ones(13))
    with pytest.raises(ShapeError, match="too few"):
        dist.part([1], uneven=True)


def check_many_buckets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buckets, "MIN_ALONE_BYTES", 100)
        patch.setattr(buckets, "MAX_BUCKET_BYTES", 28)
        compare("AdamW", [(False, False), (True, True)])


def check_halves_keep_their_master_copies():
    compare("SGD", dtype=dtypes.float16, tolerance=5e-3)
    for shard in (False, True):
        w = Tensor.ones(5, dtype=dtypes.bfloat16)
        optimizer = dist.data_parallel(optim.SGD([w], 2**-10), shard_state=shard)
        for _ in range(4):  # each step alone would round away
            w.grad = Tensor.full((5,), RANKS * (RANK == 1), dtype=dtypes.bfloat16)
            with Tensor.train():
                optimizer.step()
        assert w.tolist() == [1 - 2**-8] * 5


def check_gradients_are_sent_once_in_one_bucket():
    for jit in (False, True):
        for clip in (False, True):
            run = Run("SGD", False, jit, clip)
            GlobalCounters.reset()
            run.step(Tensor.ones(2, 5))
            assert (GlobalCounters.collectives, GlobalCounters.collective_bytes) == (1, 4 * 78)


def check_backward_and_step_in_separate_jitted_functions():
    w = Tensor([0.0])
    optimizer = dist.data_parallel(optim.SGD([w], 1.0))
    add, step = TinyJit(lambda x: (w * x).sum().backward()), TinyJit(lambda: optimizer.step())
    for number, update in enumerate([step, optimizer.step] * 2):
        optimizer.zero_grad()
        for _ in range(3):
            dist.average_gradients([w])  # which does no harm, though more is added to it
            add(Tensor([2.0 * RANK]))
        with Tensor.train():
            update()
        assert w.item() == pytest.approx(-3 * (RANKS - 1) * (number + 1))


def check_a_gradient_that_only_some_ranks_have():
    for shard in (False, True):
        a, b = Tensor([0.0]), Tensor([0.0])
        optimizer = dist.data_parallel(optim.SGD([a, b], 1.0), shard_state=shard)

        @Tensor.train()
        def step(a=a, b=b, optimizer=optimizer):
            optimizer.zero_grad()
            ((b if RANK else a) * RANKS).sum().backward()
            optimizer.step()

        step()
        assert (a.item(), b.item()) == pytest.approx((-1, 1 - RANKS))
        with pytest.raises(DistributedError, match=r"(?s)parameters 0 .*parameters 1 .*TinyJit"):
            TinyJit(step)()


def check_an_optimizer_with_a_step_of_its_own():
    class Plain(optim.Optimizer):
        def step(self):
            for param in self.params:
                param.assign(param.detach() - param.grad)

    optimizer = dist.data_parallel(Plain([w := Tensor([0.0])], 1.0))
    w.grad = Tensor([2.0 * RANK])
    optimizer.step()
    assert w.item() == pytest.approx(1 - RANKS)
    with pytest.raises(ValueError, match="is data-parallel now"):
        dist.data_parallel(optimizer)


def check_models_that_differ_are_refused():
    optimizer = optim.Adam([Tensor([float(RANK)] * 4), Tensor.ones(RANK + 1)])
    with pytest.raises(DistributedError, match=r"params.1 as float32 \(1,\), but rank 1 .* \(2,\)"):
        dist.data_parallel(optimizer, shard_state=True)
    assert optimizer.params[0].tolist() == [RANK] * 4 and optimizer.m[0].shape == (4,)


def check_sharded_state_takes_its_share_of_the_memory():
    w = Tensor.ones(600, 200).contiguous().realize()
    before = GlobalCounters.mem_used
    optimizer = dist.data_parallel(optim.AdamW([w]), shard_state=True)
    w.grad = w.detach() * 2
    with Tensor.train():
        optimizer.step()
    optimizer.zero_grad()
    assert GlobalCounters.mem_used - before == pytest.approx(2 * w.nbytes() / RANKS, rel=0.02)


def check_each_rank_has_a_stream_that_follows_from_the_seed():
    drop = TinyJit(lambda: Tensor.ones(64).dropout(0.5))

    def masks(seed):
        Tensor.manual_seed(seed)
        with Tensor.train():
            return dist.all_gather(Tensor.stack(drop(), drop(), Tensor.rand(64))).tolist()

    assert masks(1) == masks(1)
    assert len(set(map(tuple, masks(1) + masks(2)))) == 6 * RANKS


def check_a_checkpoint_moves_between_one_process_and_many():
    folder = Path(sys.argv[1])
    for kind, options in [("group", {}), ("SGD", {"dtype": dtypes.float16})]:
        tolerance = 5e-3 if options else 1e-5
        alone = Run(kind, **options)
        alone.train(range(2))
        nn.state.save_checkpoint(alone.parts, own := folder / f"alone-{RANK}", {"step": 2})
        alone.train(range(2, 4))
        for shard in (False, True):
            run = Run(kind, shard, jit=True, **options)
            run.train(range(1))
            assert dist.load_checkpoint(run.parts, own) == {"step": 2}
            run.train(range(2, 3))
            dist.save_checkpoint(run.parts, folder / "job")
            drawn = Tensor.rand(3).tolist()
            other, single = Run(kind, not shard, **options), Run(kind, **options)
            dist.load_checkpoint(other.parts, folder / "job")
            assert Tensor.rand(3).tolist() == drawn
            nn.state.load_checkpoint(single.parts, folder / "job")
            for resumed in (other, single):
                resumed.train(range(3, 4))
                assert_alike(resumed.model, alone.model, tolerance)


def check_a_weight_that_is_unfrozen_later_trains_and_resumes():
    def train(run, steps):
        run.model.shift.requires_grad, run.model.bias.requires_grad = True, False
        run.train(steps)

    path = Path(sys.argv[1]) / "unfrozen"
    for kind in ("LAMB", "group"):
        alone = Run(kind, clip=True)
        alone.train(range(1))
        train(alone, range(1, 4))
        assert not np.allclose(alone.model.shift.numpy(), Model().shift.numpy(), atol=1e-3)
        for shard in (False, True):
            run, resumed = Run(kind, shard, jit=True, clip=True), Run(kind, not shard, clip=True)
            run.train(range(1))
            train(run, range(1, 3))
            dist.save_checkpoint(run.parts, path)
            dist.load_checkpoint(resumed.parts, path)
            for each in (run, resumed):
                train(each, range(3, 4))
                assert_alike(each.model, alone.model)


def check_a_checkpoints_errors_reach_every_rank_and_change_nothing():
    folder, run = Path(sys.argv[1]), Run("AdamW", shard=True)
    with pytest.raises(FileNotFoundError):
        dist.load_checkpoint(run.parts, folder / "absent")
    with pytest.raises(FileExistsError):
        dist.save_checkpoint(run.parts, folder)
    with pytest.raises(StateError, match="does not fit"):
        dist.load_checkpoint(run.parts, folder / "job")
    with pytest.raises(ValueError, match=r"only a shard of optimizer\. Call distributed\.save"):
        nn.state.save_checkpoint(run.parts, folder / "shard")
    assert_alike(run.model, Model())


if __name__ == "__main__":
    checks = [check for name, check in dict(globals()).items() if name.startswith("check_")]
    if words := sys.argv[2:]:
        checks = [check for check in checks if any(word in check.__name__ for word in words)]
    with Context(DEV="NUMPY"):
        for check in checks:
            check()
    os.write(1, f"passed {len(checks)} checks\n".encode())
