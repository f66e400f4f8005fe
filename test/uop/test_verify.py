"""The graph's verifier and printer."""

import pytest

from tinygrad.dtype import FLOAT32, FLOAT64, INT32
from tinygrad.errors import CompilerError
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.printer import format_graph
from tinygrad.uop.verify import verify_graph

X, SHORT, WHOLE = build.iota(6, FLOAT32), build.iota(4, FLOAT32), build.iota(6, INT32)
MALFORMED = {
    "mixed dtypes": (Op.ADD, (X, WHOLE), None, (6,), FLOAT32),
    "wrong elementwise shape": (Op.ADD, (X, X), None, (5,), FLOAT32),
    "comparison that is not bool": (Op.LT, (X, X), None, (6,), FLOAT32),
    "condition that is not bool": (Op.WHERE, (X, X, X), None, (6,), FLOAT32),
    "exp of integers": (Op.EXP, (WHOLE,), None, (6,), INT32),
    "xor of floats": (Op.XOR, (X, X), None, (6,), FLOAT32),
    "bitcast to another width": (Op.BITCAST, (X,), None, (6,), FLOAT64),
    "reshape to another size": (Op.RESHAPE, (X,), None, (2, 2), FLOAT32),
    "float index": (Op.GATHER, (X, X), 0, (6,), FLOAT32),
    "unknown combiner": (Op.REDUCE, (X,), (Op.SUB, (0,)), (1,), FLOAT32),
    "unequal inner sizes": (Op.CONTRACT, (X, SHORT), ((0,), (0,), ()), (), FLOAT32),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_node_is_found_inside_a_graph(name):
    with pytest.raises(CompilerError, match=f"malformed node <UOp {MALFORMED[name][0].name}"):
        verify_graph([UOp(*MALFORMED[name]).alias()])


def test_a_sound_graph_prints_a_line_per_node():
    x = build.iota(6, FLOAT32)
    root = build.reshape(x * 2, (2, 3))
    verify_graph([root])
    assert format_graph([root, x]).splitlines() == [
        "%0: float32[6] = iota()",
        "%1: float32[] = const(2.0)",
        "%2: float32[6] = mul(%0, %1)",
        "%3: float32[2, 3] = reshape(%2)",
        "return %3, %0",
    ]


def test_no_two_composites_share_a_name(run_script):
    names = run_script("""
        import gc, pkgutil, tinygrad
        from tinygrad.uop.composite import Composite
        for module in pkgutil.walk_packages(tinygrad.__path__, "tinygrad."):
            if ".system." not in module.name:
                __import__(module.name)
        print(*(x.name for x in gc.get_objects() if issubclass(type(x), Composite)))
    """)
    assert len(names) == len(set(names)) > 20
