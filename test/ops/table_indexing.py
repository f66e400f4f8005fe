"""Reading and writing with keys, gathers, scatters and masks."""

import torch
import torch.nn.functional as F
from numpy import s_
from optable import (
    INTS,
    INTS_AND_BOOL,
    Entry,
    Error,
    Sample,
    bools,
    exactly,
    floats,
    indices,
    ints,
    positions,
    special,
    strided,
)

MATRIX, CUBE, EMPTY, SCALAR = floats(3, 4), floats(2, 3, 4), floats(0, 4), floats()
ROWS = indices(5, 4, high=3)  # five values for three places, so some must meet
PAIR, ZERO = positions([1, 0]), positions(0)


def written(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def fitted(found, size, fill_value):
    if size is None:
        return found
    filler = torch.full((size, *found.shape[1:]), fill_value, dtype=found.dtype)
    return torch.cat([found, filler])[:size]


def scatter(x, dim, index, src, reduce=None):
    """PyTorch differentiates these only under their newer name."""
    if reduce is None:
        return x.scatter(dim, index, src)
    src = src if isinstance(src, torch.Tensor) else torch.full(index.shape, src, dtype=x.dtype)
    return x.scatter_reduce(dim, index, src, {"add": "sum", "multiply": "prod"}[reduce])


def scatter_errors(*more):
    return [
        Error(RuntimeError, MATRIX, 0, floats(5, 4), floats(5, 4), *more).saying("integers"),
        Error(RuntimeError, MATRIX, 0, ROWS, floats(4, 4), *more).saying("src"),
        Error(RuntimeError, MATRIX, 1, ROWS, floats(5, 4), *more).saying("does not fit"),
        Error(RuntimeError, MATRIX, 0, PAIR, floats(2), *more),
        Error(IndexError, MATRIX, 2, ROWS, floats(5, 4), *more),
        Error(IndexError, floats(3), 0, [3], floats(1), *more).saying("out of range"),
        Error(TypeError, MATRIX, 0, ROWS, "one", *more),
    ]


def scatter_reduce(name, *more):
    return Entry(
        f"scatter_reduce {name}",
        [
            Sample(MATRIX, 0, ROWS, floats(5, 4), name),
            Sample(strided(3, 4), 0, ROWS, strided(5, 4), name, include_self=False),
            Sample(special(3, 4), 0, ROWS, special(5, 4), name).without_gradient(),
            Sample(ints(3, 4), 0, ROWS, ints(5, 4), name, include_self=False),
            Sample(EMPTY, 1, indices(0, 4, high=4), EMPTY, name),
            *more,
        ],
        errors=[*scatter_errors(name), Error(ValueError, MATRIX, 0, ROWS, floats(5, 4), "max")],
        dtypes=INTS if name == "mean" else INTS_AND_BOOL,
    )


def in_groups(name, base, values):
    return Sample(exactly(base), 0, positions([0, 0, 1, 1, 2, 2]), exactly(values), name)


ENTRIES = [
    Entry(
        "__getitem__",
        [
            Sample(CUBE, (slice(None), indices(2, 1, low=-3, high=3), indices(3, high=4))),
            Sample(strided(2, 3, 4), s_[-1, None, 1:, ::2]),
            Sample(CUBE, (PAIR, slice(None), PAIR)),
            Sample(CUBE, (0, slice(None), PAIR)),
            Sample(CUBE, (ZERO, slice(None), PAIR)),
            Sample(special(2, 3, 4), (..., bools(3, 4))),
            Sample(MATRIX, (slice(None), True)),
            Sample(SCALAR, False),
            Sample(MATRIX, positions([])),
        ],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "__setitem__",
        [
            Sample(CUBE, (slice(None), PAIR), floats(2, 4)),
            Sample(strided(2, 3, 4), s_[-1, 1:, ::2], floats(1, 1, 2)),
            Sample(CUBE, (PAIR, slice(None), PAIR), floats(3)),
            Sample(MATRIX, bools(3, 4), SCALAR),
            Sample(special(2, 3, 4), (slice(None), bools(3)), floats(2, 1, 4)),
            Sample(MATRIX, exactly([True, False, True], "bool"), floats(2, 4)),
            Sample(SCALAR, True, 2.0),
            Sample(MATRIX, positions([]), 2.0),
        ],
        ours=written,
        oracle=written,
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "gather",
        [
            Sample(MATRIX, 0, ROWS),
            Sample(strided(2, 3, 4), -1, indices(2, 2, 5, high=4)),
            Sample(special(3, 4), 0, ROWS),
            Sample(SCALAR, 0, ZERO),
            Sample(floats(3), 0, ZERO),
            Sample(MATRIX, 0, indices(0, 4, high=3)),
        ],
        errors=[
            Error(RuntimeError, MATRIX, 1, ROWS),
            Error(RuntimeError, MATRIX, 0, PAIR),
            Error(RuntimeError, MATRIX, 0, bools(3, 4)),
            Error(IndexError, MATRIX, 2, ROWS),
        ],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "index_select",
        [
            Sample(CUBE, 1, indices(5, high=3)),
            Sample(strided(3, 4), -1, ZERO),
            Sample(SCALAR, 0, positions([0])),
            Sample(MATRIX, 0, positions([])),
        ],
        errors=[
            Error(IndexError, MATRIX, 0, ROWS).saying("vector"),
            Error(IndexError, MATRIX, 0, [0, 3]).saying("3 is out of range"),
            Error(RuntimeError, MATRIX, 0, floats(2)),
            Error(RuntimeError, SCALAR, 0, PAIR),
        ],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "index_add",
        [
            Sample(MATRIX, 0, indices(5, high=3), floats(5, 4)),
            Sample(strided(3, 4), -1, PAIR, special(3, 2), alpha=-2.5),
            Sample(SCALAR, 0, ZERO, SCALAR),
            Sample(MATRIX, 0, positions([]), EMPTY),
        ],
        errors=[
            Error(RuntimeError, MATRIX, 0, PAIR, MATRIX),
            Error(IndexError, MATRIX, 0, ROWS, floats(5, 4)),
            Error(TypeError, MATRIX, 0, PAIR, floats(2, 4), alpha="two"),
        ],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "scatter",
        [
            Sample(MATRIX, 1, positions([[3, 0], [1, 2]]), floats(2, 2)),
            Sample(MATRIX, 0, indices(2, 3, high=3), strided(5, 4)).without_gradient(),
            Sample(special(3, 4), 0, ROWS, 2.5),
            Sample(MATRIX, 0, ROWS, floats(5, 4), reduce="add"),
            Sample(MATRIX, 0, ROWS, 1.5, reduce="multiply"),
            Sample(SCALAR, 0, ZERO, SCALAR),
            Sample(MATRIX, 0, positions([]), 2.5),
        ],
        oracle=scatter,
        errors=[*scatter_errors(), Error(ValueError, MATRIX, 0, ROWS, 1.0, reduce="sum")],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "scatter_add",
        [
            Sample(MATRIX, 0, ROWS, floats(5, 4)),
            Sample(special(3, 4), -1, indices(2, 5, high=4), strided(2, 5)),
            Sample(SCALAR, 0, ZERO, SCALAR),
        ],
        errors=scatter_errors(),
        dtypes=INTS_AND_BOOL,
    ),
    scatter_reduce("sum"),
    scatter_reduce("mean"),
    scatter_reduce("prod", in_groups("prod", [2.0, 3.0, 0.0], [0.0, 5.0, 0.0, 0.0, 2.0, 3.0])),
    scatter_reduce("amax", in_groups("amax", [2.0, 0.0, 4.0], [2.0, 2.0, 1.0, 1.0, 4.0, 3.0])),
    scatter_reduce("amin", in_groups("amin", [2.0, 3.0, 4.0], [2.0, 2.0, 1.0, 1.0, 4.0, 5.0])),
    Entry(
        "masked_select",
        [
            Sample(MATRIX, bools(3, 4)),
            Sample(strided(3, 1), bools(4)),
            Sample(special(3, 4), bools(3, 4), size=14, fill_value=-1.5),
            Sample(MATRIX, bools(3, 4), size=2),
            Sample(SCALAR, exactly(True, "bool")),
            Sample(EMPTY, bools(4)),
            Sample(EMPTY, bools(4), size=2, fill_value=1),
        ],
        oracle=lambda x, mask, size=None, fill_value=0: fitted(
            x.masked_select(mask), size, fill_value
        ),
        errors=[
            Error(RuntimeError, MATRIX, ints(3, 4)).saying("bool"),
            Error(RuntimeError, MATRIX, bools(3)).saying("broadcast"),
            Error(RuntimeError, MATRIX, bools(4), size=-1),
            Error(TypeError, MATRIX, bools(4), size=2, fill_value=None),
        ],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "nonzero",
        [
            Sample(special(2, 3, 4)),
            Sample(bools(3, 4).as_view(), size=14, fill_value=-1),
            Sample(bools(3, 4), size=2),
            Sample(SCALAR),
            Sample(exactly(0.0)),
            Sample(EMPTY),
            Sample(EMPTY, size=2, fill_value=7),
        ],
        oracle=lambda x, size=None, fill_value=0: fitted(x.nonzero(), size, fill_value),
        errors=[Error(TypeError, MATRIX, size=1.5), Error(TypeError, MATRIX, 2, fill_value=0.5)],
    ),
    Entry(
        "one_hot",
        [Sample(ROWS), Sample(ZERO, 4), Sample(positions([]), num_classes=2)],
        oracle=F.one_hot,
        errors=[
            Error(RuntimeError, MATRIX),
            Error(RuntimeError, positions([])),
            Error(RuntimeError, PAIR, -2),
        ],
    ),
]
