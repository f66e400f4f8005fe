"""What the table of ops cannot show about movement: aliasing, and what is compiled."""

import pytest

from tinygrad import Tensor
from tinygrad.uop.graph_key import key_of, pending

NEW_VALUES = {
    "shrink_to": lambda x: x.shrink_to(2, 2),
    "pad": lambda x: x.pad((0, 0)),
    "pad reflect": lambda x: x.pad((0, 0), "reflect"),
    "pad_to": lambda x: x.pad_to(2, 2),
    "roll": lambda x: x.roll(0),
    "diagonal": lambda x: x.diagonal(),
    "diag": lambda x: x.diag(),
    "unfold": lambda x: x.unfold(0, 1, 1),
    "repeat": lambda x: x.repeat(1, 1),
    "repeat_interleave": lambda x: x.repeat_interleave(1, 0),
    "rearrange": lambda x: x.rearrange("a b -> a b"),
    "meshgrid": lambda x: x[0].meshgrid()[0],
    "cat": lambda x: x.cat(),
    "list": lambda x: x[[0, 1]],
}


@pytest.mark.parametrize("name", NEW_VALUES)
def test_an_op_that_is_not_a_view_shares_no_writes(name):
    x = Tensor([[1, 2], [3, 4]])
    kept, written = NEW_VALUES[name](x), NEW_VALUES[name](x)
    expected = NEW_VALUES[name](x.clone()).tolist()
    written.assign(0).realize()
    assert x.tolist() == [[1, 2], [3, 4]]
    x.assign(9).realize()
    assert kept.tolist() == expected


WITH_A_NUMBER = {
    "pad": lambda x, n: x.pad((1, 1), value=n / 2),
    "roll": lambda x, n: x.roll(n, 1),
    "triu": lambda x, n: x.triu(n),
    "diagonal": lambda x, n: x.diagonal(n),
    "slice": lambda x, n: x[:, n : n + 2],
    "scatter": lambda x, n: x.scatter(0, [[1]], n),
    "index_add": lambda x, n: x.index_add(0, [1, 0], x, alpha=n / 2),
    "masked_select": lambda x, n: x.masked_select(x > 0, size=3, fill_value=n),
    "nonzero": lambda x, n: x.nonzero(size=3, fill_value=n),
}


@pytest.mark.parametrize("name", WITH_A_NUMBER)
def test_a_new_number_is_the_same_program(name):
    x = Tensor.ones(2, 6).realize()
    results = [WITH_A_NUMBER[name](x, n).uop for n in range(4)]
    assert len({key_of(pending([node]), [node], {})[0] for node in results}) == 1
