"""Random programs of views, writes and reads give what eager NumPy gives, jitted or not."""

import random

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit

SHAPES = [(2, 3), (3, 2), (6,)]


def random_key(rng, shape):
    def item(size):
        start = rng.randrange(size)
        if rng.random() < 0.3:
            return start - size * rng.randrange(2)
        return slice(start, None, rng.choice([1, 1, 2, -1]))

    return (*(item(size) for size in shape[: rng.randint(1, 2)]), ...)


class Machine:
    """Runs instructions on a growing list of arrays or of tensors."""

    def __init__(self, values):
        self.values, self.reads = list(values), []
        self.is_eager = isinstance(values[0], np.ndarray)

    def view(self, i, key):
        self.values.append(self.values[i][key])

    def transpose(self, i):
        self.values.append(self.values[i].T)

    def flatten(self, i):
        self.values.append(self.values[i].reshape(-1))

    def detach(self, i):
        self.values.append(self.values[i][...] if self.is_eager else self.values[i].detach())

    def clone(self, i):
        self.values.append(self.values[i].copy() if self.is_eager else self.values[i].clone())

    def subtract(self, i, j):
        self.values.append(self.values[i] - self.values[j])

    def total(self, i):
        self.values.append(self.values[i].sum(axis=0, keepdims=True))

    def assign(self, i, j):
        self.values[i][...] = self.values[j].copy() if self.is_eager else self.values[j]

    def fill(self, i, key, number):
        self.values[i][key] = number

    def scatter(self, i, rows, number):
        self.values[i][rows] = number

    def increment(self, i, j):
        self.values[i] += self.values[j]

    def realize(self, *chosen):
        if not self.is_eager:
            Tensor.realize(*(self.values[i] for i in chosen))

    def read(self, i):
        self.reads.append(self.values[i].tolist())

    def drop(self, i):
        self.values[i] = None

    def run(self, program):
        for name, *arguments in program:
            getattr(self, name)(*arguments)
        return self

    def alive(self):
        return [value for value in self.values if value is not None]


def starting_arrays():
    return [
        np.arange(6, dtype=np.float32).reshape(shape) + 10 * n for n, shape in enumerate(SHAPES)
    ]


def random_program(rng, length, reads):
    machine, program = Machine(starting_arrays()), []
    while len(program) < length:
        alive = [i for i, value in enumerate(machine.values) if value is not None]
        i = rng.choice(alive)
        x = machine.values[i]
        j = rng.choice([k for k in alive if machine.values[k].shape in (x.shape, x.shape[-1:], ())])
        choices = [("detach", i), ("clone", i), ("assign", i, j), ("increment", i, j)]
        choices += [("increment", i, j), ("realize", i, rng.choice(alive))]
        choices += [("read", i)] * reads + [("drop", i)] * (i >= len(SHAPES))
        if x.ndim:
            key, number = random_key(rng, x.shape), rng.randrange(9)
            choices += [("view", i, key), ("view", i, key), ("fill", i, key, number)]
            choices += [("transpose", i), ("subtract", i, j), ("total", i)]
            choices += [("scatter", i, [rng.randrange(len(x)), -1], number)]
            choices += [("flatten", i)] * x.flags.c_contiguous  # else NumPy would copy
        program.append(rng.choice(choices))
        machine.run(program[-1:])
    return program


def read_shuffled(rng, values):
    order = rng.sample(range(len(values)), len(values))
    return [value for _, value in sorted((i, values[i].tolist()) for i in order)]


def check_lazy(seed):
    rng = random.Random(seed)
    program = random_program(rng, 16, reads=2)
    eager = Machine(starting_arrays()).run(program)
    lazy = Machine([Tensor(array) for array in starting_arrays()]).run(program)
    assert lazy.reads == eager.reads, program
    assert read_shuffled(rng, lazy.alive()) == [x.tolist() for x in eager.alive()], program


def check_jitted(seed):
    rng = random.Random(seed)
    body = random_program(rng, 8, reads=0)
    between = [random_program(rng, 3, reads=1) for _ in range(3)]
    passed = rng.randint(0, len(SHAPES))

    def run(state, wrap):
        function = wrap(lambda *given: Machine([*given, *state[passed:]]).run(body).alive())
        kept, reads = [], []
        for program in between:
            kept += function(*state[:passed])
            outside = Machine(state).run(program)
            kept += outside.alive()
            reads += outside.reads
        return kept, reads

    expected, expected_reads = run(starting_arrays(), lambda function: function)
    found, reads = run([Tensor(array) for array in starting_arrays()], TinyJit)
    assert reads == expected_reads, (body, between)
    assert read_shuffled(rng, found) == [x.tolist() for x in expected], (body, between)


@pytest.mark.parametrize("check", [check_lazy, check_jitted])
def test_interpreted_programs_match_numpy(check):
    with Context(DEV="NUMPY"):
        for seed in range(100):
            check(seed)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("check", [check_lazy, check_jitted])
def test_compiled_programs_match_numpy(check, seed):
    check(seed)
