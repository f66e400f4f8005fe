"""Python scalars and slice offsets are passed at launch, so changing one compiles nothing."""

import numpy as np
import pytest

from tinygrad import Context, Tensor
from tinygrad.compiler import driver as compiler
from tinygrad.program import cache as programs


def overwrite(x, n):
    x[n : n + 3] = -1.0
    return x


# Each works on arrays as well as on tensors.
USES = {
    "factor": lambda x, n: x * (n / 4) + n,
    "equal and unequal scalars": lambda x, n: x * float(n) + 3.0,
    "threshold": lambda x, n: x > n,
    "slice offset": lambda x, n: x[n : n + 5] * 2,
    "element": lambda x, n: x[n] + x,
    "written slice": overwrite,
}


@pytest.mark.parametrize("name", USES)
def test_a_changing_number_compiles_nothing_new(compiled_device, monkeypatch, name):
    compiled, compile_graph = [], compiler.compile_graph

    def counted(*args):
        compiled.append(args)
        return compile_graph(*args)

    monkeypatch.setattr(compiler, "compile_graph", counted)
    programs.clear()
    with Context(CACHE=0):
        for n in (2, 0, 1, 3, 7, 15):
            array = np.arange(20, dtype=np.float32)
            np.testing.assert_array_equal(
                USES[name](Tensor(array), n).numpy(), USES[name](array, n)
            )
    assert len(compiled) == 1
