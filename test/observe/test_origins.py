"""Each node knows the line that built it, while origins are being noted."""

import pytest

from tinygrad import Tensor, Variable, checkpoint, function, nn
from tinygrad.uop import origins
from tinygrad.uop.graph_key import key_of, origins_in, pending
from tinygrad.uop.ops import Op


@pytest.fixture
def noting():
    origins.listeners.start()
    yield
    origins.listeners.stop()


def lines_of(op, tensor):
    nodes = pending([tensor.uop])
    graph_key, _ = key_of(nodes, [tensor.uop], {})
    pairs = zip(graph_key.nodes, origins_in(nodes, [tensor.uop]), strict=True)
    return {(origin.user.text, origin.is_gradient) for node, origin in pairs if node[0] is op}


def test_origins_are_noted_until_the_last_watcher_stops():
    origins.listeners.start()
    origins.listeners.start()
    origins.listeners.stop()
    during = Tensor([1.0]) + 1
    origins.listeners.stop()
    assert origins.origin_of(during.uop).user.text == "during = Tensor([1.0]) + 1"
    assert origins.origin_of((during + 1).uop) is None


def test_a_layer_gives_its_own_line_and_the_users_and_the_blocks(noting):
    @function(name="head")
    def head(x):
        return nn.Linear(2, 2)(x)

    origin = origins.origin_of(head(Tensor.ones(2)).uop)
    assert (origin.user.function, origin.blocks) == ("head", ("head",))
    assert origin.library.function == "__call__"
    assert "return nn.Linear(2, 2)(x)" in str(origin)


def test_a_gradient_has_the_line_of_its_forward_op(noting):
    x = Tensor([1.0, 2.0], requires_grad=True)
    y = x.log()
    y.sum().backward()
    assert lines_of(Op.DIV, x.grad) == {("y = x.log()", True)}


def test_a_recomputed_node_keeps_its_line(noting):
    def block(x):
        y = x.exp()
        return y * y

    x = Tensor([1.0, 2.0], requires_grad=True)
    checkpoint(block, x).sum().backward()
    assert lines_of(Op.EXP, x.grad) == {("y = x.exp()", False)}


def test_the_masks_of_a_symbolic_size_have_the_line_of_their_op(noting):
    part = Tensor([1.0, 2.0, 3.0])[: Variable("n", 1, 3).bind(2)]
    total = part.sum()
    assert lines_of(Op.WHERE, total + 1) == {("total = part.sum()", False)}
