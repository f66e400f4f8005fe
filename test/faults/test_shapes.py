"""A shape beyond the limits is refused as it is built, by whichever route."""

import pytest

from tinygrad import Tensor, Variable, nn
from tinygrad.errors import ShapeError

BIG, HUGE, MAX_RANK = 2**40, 2**70, 4096


def ones(*shape):
    return Tensor([1.0]).expand(shape)


def image():
    return ones(1, 1, 2, 2)


# The op that the error must name, and a way to overflow through it.
OVERFLOWS = [
    ("zeros", lambda: Tensor.zeros(BIG, BIG)),
    ("empty", lambda: Tensor.empty(0, HUGE)),
    ("randn", lambda: Tensor.randn(BIG, BIG)),
    ("uniform", lambda: nn.Linear(BIG, BIG)),
    ("arange", lambda: Tensor.arange(0, 1, 1e-30)),
    ("linspace", lambda: Tensor.linspace(0, 1, HUGE)),
    ("eye", lambda: Tensor.eye(BIG)),
    ("reshape", lambda: Tensor.zeros(0).reshape(0, HUGE)),
    ("sum", lambda: Tensor.zeros(0).reshape(0, BIG, BIG).sum(0)),
    ("expand", lambda: ones(BIG, BIG)),
    ("add", lambda: ones(BIG, 1) + ones(BIG)),
    ("add", lambda: ones(Variable("n", 1, BIG).bind(2), 1) + ones(BIG)),
    ("where", lambda: (ones(BIG, 1) > 0).where(ones(BIG), 0)),
    ("meshgrid", lambda: Tensor.meshgrid(ones(BIG), ones(BIG))),
    ("pad", lambda: image().pad((0, BIG, 0, BIG))),
    ("pad_to", lambda: ones(2, 2).pad_to(BIG, BIG)),
    ("repeat", lambda: ones(2, 2).repeat(BIG, BIG)),
    ("repeat_interleave", lambda: ones(BIG).repeat_interleave(BIG)),
    ("cat", lambda: Tensor.cat(*[ones(2**60)] * 8)),
    ("stack", lambda: Tensor.stack(*[ones(2**60)] * 8)),
    ("diag", lambda: ones(BIG).diag()),
    ("unfold", lambda: ones(BIG).unfold(0, BIG // 2, 1)),
    ("bitcast", lambda: ones(2**60).double().bitcast("uint8")),
    ("getitem", lambda: ones(1, BIG)[Tensor(0).expand(BIG)]),
    ("matmul", lambda: ones(BIG, 1) @ ones(1, BIG)),
    ("einsum", lambda: Tensor.einsum("i,j->ij", ones(BIG), ones(BIG))),
    ("conv2d", lambda: image().conv2d(image(), padding=BIG)),
    ("conv_transpose2d", lambda: image().conv_transpose2d(image(), stride=BIG)),
    ("max_pool2d", lambda: image().max_pool2d(2, padding=BIG)),
    ("avg_pool2d", lambda: image().avg_pool2d(BIG, stride=1, padding=BIG // 2)),
    ("one_hot", lambda: ones(BIG).int().one_hot(BIG)),
    ("interpolate", lambda: image().interpolate((BIG, BIG))),
]
TOO_MANY_AXES = [
    ("ones", lambda: Tensor.ones((2,) * 100_000)),
    ("reshape", lambda: ones(1).reshape((1,) * (MAX_RANK + 1))),
    ("unsqueeze", lambda: ones(*[1] * MAX_RANK).unsqueeze(0)),
    ("getitem", lambda: ones(1)[(None,) * MAX_RANK]),
    ("stack", lambda: Tensor.stack(*[ones(*[1] * MAX_RANK)] * 2)),
]


@pytest.mark.parametrize(("op", "build"), OVERFLOWS, ids=[op for op, _ in OVERFLOWS])
def test_a_size_that_overflows_is_refused(op, build):
    with pytest.raises(ShapeError, match=f"^{op}: the shape .* has too many elements"):
        build()


@pytest.mark.parametrize(("op", "build"), TOO_MANY_AXES, ids=[op for op, _ in TOO_MANY_AXES])
def test_too_many_axes_are_refused(op, build):
    with pytest.raises(ShapeError, match=rf"^{op}: \d+ axes are too many. The most is {MAX_RANK}"):
        build()


def test_shapes_at_the_limits_give_right_values():
    line = Tensor.arange(2**31, dtype="int64")
    assert (line.reshape(-1, 1) * 2**31 + line).flatten()[2**62 - 3].item() == 2**62 - 3
    assert (Tensor([1.0, 2.0]).reshape((1,) * (MAX_RANK - 1) + (2,)) + 1).sum().item() == 5


def test_a_shape_that_only_memory_lacks_room_for_is_a_memory_error():
    with pytest.raises(MemoryError):
        Tensor.cat(*[ones(2**60).double()] * 4).numpy()
