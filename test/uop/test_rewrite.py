"""Rewriting by rules, and walks that never recurse."""

import numpy as np
import pytest

from tinygrad import Tensor
from tinygrad.dtype import FLOAT32
from tinygrad.uop import build
from tinygrad.uop.node import const, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.printer import format_graph
from tinygrad.uop.rewrite import Rules, rewrite
from tinygrad.uop.verify import verify_graph

LONG = 20_000
rules = Rules()


@rules.on(Op.NEG)
def cancel_negations(node, x):
    return x.src[0] if x.op is Op.NEG else None


@rules.on(Op.SUB)
def add_the_negation(node, a, b):
    return a + -b


def ops_of(roots):
    return [node.op for node in toposort(roots)]


def test_rules_apply_to_what_other_rules_build():
    x = build.iota(4, FLOAT32)
    assert ops_of(rewrite([x - -x], rules)) == [Op.IOTA, Op.ADD]


def test_the_original_graph_is_untouched():
    x = build.iota(4, FLOAT32)
    root = x - -x
    rewrite([root], rules)
    assert ops_of([root]) == [Op.IOTA, Op.NEG, Op.SUB]


def test_equal_nodes_merge():
    a, b = rewrite([build.iota(4, FLOAT32).exp(), build.iota(4, FLOAT32).exp()], Rules())
    assert a is b


def test_zeros_of_opposite_sign_stay_apart():
    a, b = rewrite([const(0.0, FLOAT32), const(-0.0, FLOAT32)], Rules())
    assert a is not b


def test_a_long_chain_is_verified_printed_and_rewritten():
    x = build.iota(4, FLOAT32)
    for _ in range(LONG):
        x = -x
    verify_graph([x])
    assert format_graph([x]).endswith(f"return %{LONG}")
    assert ops_of(rewrite([x], rules)) == [Op.IOTA]


@pytest.mark.slow
def test_a_long_chain_is_differentiated_and_run(device):
    y = x = Tensor(np.arange(3, dtype=np.float32))
    step = Tensor(np.ones(3, np.float32))
    for _ in range(LONG):
        y = y + step
    (slope,) = y.sum().gradient(x)
    assert y.tolist() == [LONG, LONG + 1, LONG + 2]
    assert slope.tolist() == [1, 1, 1]
