"""The runs whose files lie here. The first release wrote them, by running this script.

Never write them again.
"""

from collections import deque
from pathlib import Path

from tinygrad import Context, Tensor, dtypes, nn
from tinygrad.nn.state import get_parameters, get_state_dict, safe_save, save_checkpoint

HERE = Path(__file__).parent


class Block:
    """All layers have one shape, so that no check of shapes can tell them apart."""

    def __init__(self):
        self.queue = deque([nn.Linear(2, 2), nn.BatchNorm(2)])  # which that release did not find
        self.first, self.norm, self.last = nn.Linear(2, 2), nn.BatchNorm(2), nn.Linear(2, 2)

    def __call__(self, x):
        return x.sequential([self.first, *self.queue, Tensor.tanh, self.norm, self.last])


def walked(a, b):
    return nn.optim.Adam(get_parameters([a, b]), lr=0.1)


def joined(a, b):
    b.last.weight = b.last.weight.cast(dtypes.bfloat16)
    return nn.optim.AdamW(get_parameters(a) + get_parameters(b), lr=0.1)


def listed_by_hand(a, b):
    params = [b.queue[0].weight, *get_parameters(a), *get_parameters(b), a.queue[0].weight]
    return nn.optim.SGD(params, lr=0.1, momentum=0.9)


def frozen(a, b):
    a.queue.clear(), b.queue.clear()
    a.first.weight.requires_grad = a.first.bias.requires_grad = False
    return nn.optim.Adam(get_parameters([a, b]), lr=0.1)


class Run:
    def __init__(self, make, seed):
        Tensor.manual_seed(seed)
        self.model = [Block(), Block()]
        self.optimizer = make(*self.model)
        self.schedule = nn.optim.StepLR(self.optimizer, 2, 0.5)
        self.parts = {"model": self.model, "optimizer": self.optimizer, "schedule": self.schedule}

    @Tensor.train()
    def step(self, depth=2):
        self.optimizer.zero_grad()
        x = Tensor.rand(8, 2)
        (x.sequential(self.model[:depth]) - x).square().mean().backward()
        self.optimizer.step()
        self.schedule.step()


def by_weight(run):
    """The optimizer's state of each layer's tensors, under names that no walk has given."""
    found = {}
    numbers = {id(param): number for number, param in enumerate(run.optimizer.params)}
    for b, block in enumerate(run.model):
        layers = {"first": block.first, "norm": block.norm, "last": block.last}
        for name, layer in (layers | dict(enumerate(block.queue))).items():
            for kind in ("weight", "bias"):
                number = numbers.get(id(getattr(layer, kind)))
                for state in ("params", "m", "v", "velocity", "corrections"):
                    if number is not None and hasattr(run.optimizer, state):
                        found[f"{b} {name} {kind} {state}"] = getattr(run.optimizer, state)[number]
    return {name: tensor.tolist() for name, tensor in found.items()}


if __name__ == "__main__":
    import json

    expected = {}
    with Context(DEV="NUMPY"):
        for make in (walked, joined, listed_by_hand, frozen):
            run, name = Run(make, 0), make.__name__
            run.step(), run.step(), run.step(depth=1)
            save_checkpoint({"model": run.model, "schedule": run.schedule}, HERE / f"{name}.ckpt")
            safe_save(get_state_dict(run.model), HERE / f"{name}.model")
            safe_save(get_state_dict(run.optimizer), HERE / f"{name}.optimizer")
            expected[name] = by_weight(run)
    (HERE / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
