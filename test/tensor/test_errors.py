"""A mistake raises on the line that makes it, and names the op and the values."""

import pytest

from tinygrad import Tensor

ones = Tensor.ones

# (the mistake, the exception, the op, then the values that the message must name)
MISTAKES = [
    (lambda x: x + ones(4), RuntimeError, "add", "(2, 3)", "(4,)"),
    (lambda x: x + ones(3, device="NUMPY:1"), RuntimeError, "add", "NUMPY:1"),
    (lambda x: x * "two", TypeError, "mul", "str"),
    (lambda x: x & 1, RuntimeError, "bitwise_and", "float32"),
    (lambda x: x.int().add_(0.5), RuntimeError, "add_", "float32", "int32"),
    (lambda x: x @ x, RuntimeError, "matmul", "(2, 3)", "3 and 2"),
    (lambda x: x.linear(ones(3, 4), ones(5)), RuntimeError, "linear", "(5,)"),
    (lambda x: x.reshape(4, -1), RuntimeError, "reshape", "(2, 3)", "(4, -1)"),
    (lambda x: x.expand(4, 3), RuntimeError, "expand", "(2, 3)", "(4, 3)"),
    (lambda x: x.permute(0, 0), RuntimeError, "permute", "(0, 0)"),
    (lambda x: x.sum(2), IndexError, "sum", "axis 2", "(2, 3)"),
    (lambda x: x.softmax(-3), IndexError, "softmax", "axis -3"),
    (lambda x: x[:0].max(), RuntimeError, "max", "(0, 3)"),
    (lambda x: x.cat(ones(2, 4)), RuntimeError, "cat", "(2, 3)", "(2, 4)"),
    (lambda x: x.split([1, 1], 1), RuntimeError, "split", "[1, 1]"),
    (lambda x: x.pad((1, 2, 3)), RuntimeError, "pad", "(1, 2, 3)"),
    (lambda x: x.pad((1, 1), value="a"), TypeError, "pad", "'a'"),
    (lambda x: x.shrink(((0, 1, 2), None)), RuntimeError, "shrink", "(0, 1, 2)"),
    (lambda x: x.topk(4), RuntimeError, "topk", "4", "(2, 3)"),
    (lambda x: x.gather(0, x), RuntimeError, "gather", "float32"),
    (lambda x: x.assign(ones(4)), RuntimeError, "assign", "(4,)", "(2, 3)"),
    (lambda x: x.item(), RuntimeError, "item", "(2, 3)"),
    (lambda x: x.backward(), RuntimeError, "backward", "(2, 3)"),
    (lambda x: x.bitcast("int64"), RuntimeError, "bitcast", "float32", "int64", "(2, 3)"),
    (lambda x: x.cross_entropy(Tensor([0])), RuntimeError, "cross_entropy", "(2,)", "(1,)"),
    (lambda x: x.max_pool2d(4), RuntimeError, "max_pool2d", "(4, 4)", "(2, 3)"),
    (lambda x: x[None].conv2d(ones(1, 2, 1, 1)), RuntimeError, "conv2d", "(1, 2, 1, 1)"),
    (lambda x: x.dropout(2), ValueError, "dropout", "2"),
    (lambda x: Tensor.zeros(-1), RuntimeError, "zeros", "-1"),
    (lambda x: Tensor.rand(2, dtype="int32"), RuntimeError, "rand", "int32"),
    (lambda x: Tensor([[1], [2, 3]]), ValueError, "Tensor", "ragged"),
    (lambda x: Tensor([None]), TypeError, "Tensor", "None"),
]


@pytest.mark.parametrize("row", MISTAKES, ids=lambda row: row[2])
def test_the_message_names_the_op_and_the_values(row):
    mistake, exception, op, *values = row
    with pytest.raises(exception, match=f"^{op}: ") as caught:
        mistake(ones(2, 3))
    assert [value for value in values if value not in str(caught.value)] == []


@pytest.mark.parametrize("option", ["device", "dtype"])
def test_an_unknown_name_is_quoted(option):
    with pytest.raises(RuntimeError, match="abacus"):
        Tensor([1.0], **{option: "abacus"})
