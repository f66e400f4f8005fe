"""CHECK=1 finds NaN and bad indices, says where they come from, and harms nothing."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, Variable, checkpoint, nn
from tinygrad.errors import CheckError


@pytest.fixture(autouse=True)
def checking():
    with Context(CHECK=1, DEV="NUMPY"):
        yield


def failure(function, *args):
    with pytest.raises(CheckError) as caught:
        function(*args).realize()
    return str(caught.value)


def test_a_nan_and_an_index_are_found_in_a_replay_on_every_device(device):
    @TinyJit
    def step(x, index):
        logs = x.log()
        return logs[index] * 2

    good, index = Tensor([1.0, 1.0, 1.0]), Tensor([0, -2])
    for _ in range(2):
        assert step(good, index).tolist() == [0, 0]
    message = failure(step, Tensor([1.0, -3.0, 1.0]), index)
    assert message.startswith("log made a NaN at [1] of shape (3,): log(-3.0) in float32")
    assert __file__ in message and message.endswith("logs = x.log()")
    message = failure(step, good, Tensor([0, 3]))
    assert message.startswith("index: index 3 at [1] of shape (2,) is out of range for an axis of")
    assert message.endswith("return logs[index] * 2")


@pytest.mark.parametrize(
    "onward",
    [
        lambda y: y @ y.T,
        lambda y: y.T.flip(0).pad((1, 1)).cat(Tensor.ones(1, 4)).cumsum(0),
        lambda y: y.reshape(1, 1, 2, 3).conv2d(Tensor.ones(1, 1, 2, 2)).max(),
        lambda y: y.softmax().layernorm().half(),
        lambda y: Tensor.zeros(2, 3).scatter_add(1, Tensor([[0, 0, 0], [1, 1, 1]]), y),
        lambda y: Tensor.zeros(2, 3).scatter(1, Tensor([[0, 1, 2], [2, 1, 0]]), y),
        lambda y: y.sort()[0],
        lambda y: y.to("CPU") + 1,
        lambda y: y.argmax(),
        lambda y: y.multinomial(),
    ],
)
def test_the_nan_that_matters_is_blamed_and_not_an_earlier_one_that_is_discarded(onward):
    x = Tensor([[-1.0, 2.0, 3.0], [4.0, 5.0, 0.5]])
    logs = (x > 0).where(x.log(), 0)
    assert failure(onward, logs.sqrt()).startswith("sqrt made a NaN at [1, 2] of shape (2, 3)")


def test_an_infinite_operand_is_traced_too():
    message = failure(lambda: Tensor([1.0, 100.0]).exp().softmax())
    assert message.startswith("softmax made a NaN at [1] of shape (2,): sub(inf, inf)")
    assert "exp made the infinity at [1] of shape (2,): exp(100.0)" in message


def test_a_gradient_names_the_forward_line():
    x = Tensor([1.0, 0.0], requires_grad=True)
    length = (x * x).sqrt()
    length.sum().backward()
    message = failure(lambda: x.grad)
    assert "the gradient of" in message and "length = (x * x).sqrt()" in message


def test_a_nan_that_was_given_is_reported_as_such():
    assert "input already holds a NaN at [1]" in failure(lambda: Tensor([1, math.nan]) + 1)
    assert "a NaN was given as a number" in failure(lambda: Tensor([1.0]) * math.nan)


def test_an_overflow_that_only_the_device_has_is_reported():
    with Context(DEV="CPU"):
        big = Tensor([[3e38, 3e38, -3e38]]).expand(2, 3).contiguous().realize()
        assert "not on NUMPY" in failure(lambda: (big @ Tensor([2.0, 0.0, 2.0])) * 0)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda x, i: x.gather(1, i.reshape(2, 1)), "gather: index 3 at [1, 0]"),
        (lambda x, i: x.scatter(1, i.reshape(2, 1), 1.0), "scatter: index 3 at [1, 0]"),
        (lambda x, i: x.index_select(1, -i - 1), "index_select: index -4 at [1]"),
        (lambda x, i: x[i * 0, i], "index: index 3 at [1]"),
        (lambda x, i: nn.Embedding(3, 2)(i), "Embedding: index 3 at [1]"),
        (lambda x, i: checkpoint(lambda y: y[:, i] ** 2, x).sum().gradient(x)[0], "index: index 3"),
        (lambda x, i: x.cross_entropy(i), "cross_entropy: label 3 at [1]"),
        (lambda x, i: x.nll_loss(i - 1), "nll_loss: label -1 at [0]"),
        (lambda x, i: i.one_hot(3), "one_hot: label 3 at [1]"),
    ],
)
def test_an_index_out_of_range_is_named(use, words):
    assert failure(use, Tensor.ones(2, 3), Tensor([0, 3])).startswith(words)


def test_what_is_done_on_purpose_raises_no_alarm():
    x = Tensor([[-1.0, 1.0], [1.0, 1.0]])
    assert x.cross_entropy(Tensor([-100, 1])).item() == pytest.approx(math.log(2))
    assert x.log().isnan().sum().item() == 1
    assert x.log().isnan().where(0, x.log()).tolist() == [[0, 0], [0, 0]]
    assert x.masked_select(x < 0, size=2, fill_value=7).tolist() == [-1, 7]
    assert x.masked_fill(x < 0, -math.inf).softmax().tolist() == [[0, 1], [0.5, 0.5]]


def test_only_the_true_part_of_a_symbolic_size_counts():
    x, index = Tensor([1.0, 1.0, -1.0, 1.0]), Tensor([0, 1, 2, 9])
    logs, picks = TinyJit(lambda n: x[:n].log()), TinyJit(lambda n, m: x[:n][index[:m]])
    n, m = Variable("n", 1, 4), Variable("m", 1, 4)
    assert [logs(n.bind(size)).tolist() for size in (1, 2)] == [[0], [0, 0]]
    assert failure(logs, n.bind(3)).startswith("log made a NaN at [2] of shape (3,)")
    assert picks(n.bind(3), m.bind(3)).tolist() == [1, 1, -1]
    message = failure(picks, n.bind(2), m.bind(3))
    assert "index 2 at [2] of shape (3,) is out of range for an axis of size 2" in message


def train(batches, wrap):
    Tensor.manual_seed(0)
    model = [nn.Linear(2, 3), nn.BatchNorm(3)]
    optimizer = nn.optim.Adam(nn.state.get_parameters(model))

    @wrap
    @Tensor.train()
    def step(x, labels):
        optimizer.zero_grad()
        loss = x.sequential(model).cross_entropy(labels).backward()
        optimizer.step()
        return loss

    failures = 0
    for x, labels in batches:
        try:
            step(Tensor(x), Tensor(labels))
        except CheckError:
            failures += 1
    return failures, [t.numpy() for t in nn.state.get_parameters([model, optimizer])]


GOOD = [[1.0, 2.0], [3.0, -1.0]], [0, 2]
WITH_NAN = [[1.0, math.nan], [3.0, -1.0]], [0, 2]


@pytest.mark.parametrize(("name", "wrap"), [("NUMPY", lambda f: f), ("CPU", TinyJit)])
def test_a_failed_step_leaves_no_trace_and_the_others_are_unchanged(name, wrap):
    with Context(DEV=name):
        failures, found = train([WITH_NAN, GOOD, GOOD, WITH_NAN, GOOD], wrap)
        with Context(CHECK=0):
            _, expected = train([GOOD] * 3, wrap)
    assert failures == 2
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_only_the_writes_that_failed_are_taken_back():
    x, other = Tensor([1.0, 2.0]), Tensor([0.0])
    x += 1
    other += 5
    x[0] = Tensor(-1.0).log()
    x *= 2
    with pytest.raises(CheckError):
        x.realize(other)
    assert (x.tolist(), other.tolist()) == ([2, 3], [5])


def test_a_capture_from_before_is_checked_too():
    root = TinyJit(Tensor.sqrt)
    with Context(CHECK=0):
        assert math.isnan(root(Tensor([-1.0])).item())
    assert failure(root, Tensor([-1.0])).startswith("sqrt made a NaN")


@pytest.mark.parametrize("level", ["0", "1"])
def test_the_environment_turns_it_on_and_else_it_is_not_imported(level, tmp_path):
    script = tmp_path / "odd\x1b[31m.py"
    script.write_text(
        "import sys\nfrom tinygrad import Tensor\n"
        "try: Tensor([-1.0]).log()[Tensor([0])].item()\n"
        "except RuntimeError as error: print(error)\n"
        "print('tinygrad.observe.check' in sys.modules)"
    )
    environment = {**os.environ, "CHECK": level, "DEV": "NUMPY"}
    output = subprocess.check_output([sys.executable, script], env=environment, text=True)
    if level == "0":
        assert output == "False\n"
    else:
        assert 'odd\\x1b[31m.py", line 3' in output and "\x1b" not in output
