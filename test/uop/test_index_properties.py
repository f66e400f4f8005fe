"""The index algebra against brute force, on expressions that Hypothesis draws and shrinks.

Beside loop variables they have run-time data, negative factors, and factors beyond 32 bits.
"""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tinygrad.uop.index import Data, Div, Index, Mod, Var, dot, row_major, unravel

quick = settings(derandomize=True, database=None, deadline=None, max_examples=40)

extents = st.sampled_from([1, 2, 3, 4, 6, 7, 8, 12])
divisors = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 24, 2**32])
factors = st.sampled_from([1, -1, 0, 2, -2, 3, 4, -4, 6, 8, 12, -12, 24, 2**32, 2**31 + 15])
offsets = st.integers(-30, 30)


@st.composite
def grids(draw):
    """Each leaf's value at every point, as Python ints, which cannot overflow."""
    low = draw(offsets)
    leaves = [Var(draw(extents)), Var(draw(extents)), Data(object(), low, low + draw(extents) // 2)]
    ranges = [np.array(range(leaf.low, leaf.high + 1), object) for leaf in leaves]
    return dict(zip(leaves, np.meshgrid(*ranges, indexing="ij"), strict=True))


@st.composite
def expressions(draw, grid):
    """Pairs of an index and its values, which are computed without simplifying."""
    pairs = [(Index.of(leaf), values) for leaf, values in grid.items()]
    for _ in range(draw(st.integers(3, 10))):
        (a, x), (b, y) = draw(st.sampled_from(pairs[:-4:-1])), draw(st.sampled_from(pairs))
        factor, offset, divisor = draw(factors), draw(offsets), draw(divisors)
        match draw(st.sampled_from(["sum", "sum", "//", "%", "pieces", "near pieces"])):
            case "sum":
                pairs.append((a * factor - b + offset, x * factor - y + offset))
                pairs.append((a * factor + b, x * factor + y))
            case "//":
                pairs.append((a // divisor, x // divisor))
            case "%":
                pairs.append((a % divisor, x % divisor))
            case "pieces":
                whole = dot([a // divisor, b, a % divisor], [factor * divisor, 1, factor], offset)
                pairs.append((whole, x * factor + y + offset))
            case "near pieces":  # of two different values, so they must stay apart
                mixed = b // divisor * divisor + a % divisor
                pairs.append((mixed, y // divisor * divisor + x % divisor))
    return pairs


@st.composite
def cases(draw):
    grid = draw(grids())
    return grid, draw(expressions(grid))


@settings(quick, max_examples=150)
@given(cases())
def test_values_bounds_strides_leaves_and_text_agree_with_brute_force(case):
    grid, pairs = case
    names = dict(zip(grid, "ijd", strict=True))
    for index, values in pairs:
        assert (index.evaluate(grid.get) == values).all()
        assert index.low <= values.min() and values.max() <= index.high
        assert (eval(index.format(names.get), {names[k]: grid[k] for k in grid}) == values).all()
        for axis, leaf in enumerate(grid):
            steps, stride = np.diff(values, axis=axis), index.stride(leaf)
            assert stride is None or (steps == stride).all()
            assert leaf in index.leaves or not steps.any()
        for inner in index.sums():
            for atom in inner.terms:
                assert not isinstance(atom, Div | Mod) or atom.value.low >= 0


@quick
@given(grids(), st.lists(factors, min_size=3, max_size=3), offsets)
def test_an_affine_sum_has_tight_bounds_and_known_strides(grid, coefficients, offset):
    index = dot(map(Index.of, grid), coefficients, offset)
    values = sum(c * x for c, x in zip(coefficients, grid.values(), strict=True)) + offset
    assert (index.low, index.high) == (values.min(), values.max())
    for leaf, coefficient in zip(grid, coefficients, strict=True):
        assert index.stride(leaf) == (coefficient if leaf.low < leaf.high else 0)


@quick
@given(cases(), cases(), st.sets(st.integers(0, 1), min_size=1))
def test_substituting_expressions_composes_their_values(outer, inner, replaced):
    (grid, pairs), (inner_grid, inner_pairs) = outer, inner
    substitutes, points = {}, []
    for axis, leaf in enumerate(grid):
        if axis in replaced:
            index, values = inner_pairs[-1 - axis]
            substitutes[leaf] = index % leaf.extent
            points.append((values % leaf.extent).astype(int))
        else:
            points.append(leaf.high - leaf.low)

    def value_of(leaf):  # the leaves that stay are held at their highest
        return inner_grid.get(leaf, leaf.high)

    for index, values in pairs:
        result, expected = index.substitute(substitutes), values[tuple(points)]
        assert (result.evaluate(value_of) == expected).all()
        assert result.low <= expected.min() and expected.max() <= result.high


shapes = st.lists(st.sampled_from([1, 2, 2, 3, 4, 5, 6]), min_size=1, max_size=4)


@quick
@given(shapes)
def test_unravelling_is_numpys_and_ravelling_undoes_it(shape):
    flat = Var(math.prod(shape))
    positions = np.arange(flat.extent)
    coordinates = unravel(Index.of(flat), shape)
    for index, expected in zip(coordinates, np.unravel_index(positions, shape), strict=True):
        assert (index.evaluate({flat: positions}.get) == expected).all()
    assert dot(coordinates, row_major(shape)) == Index.of(flat)


@quick
@given(shapes)
def test_unravelling_gives_back_the_very_coordinates(shape):
    coordinates = [Index.of(Var(size)) for size in shape]
    assert unravel(dot(coordinates, row_major(shape)), shape) == coordinates


@quick
@given(shapes, st.data())
def test_a_chain_of_reshapes_transposes_and_flips_reads_what_numpy_reads(shape, data):
    flat = Var(math.prod(shape))
    positions = np.arange(flat.extent)
    index, expected = Index.of(flat), positions
    for _ in range(3):
        shape = data.draw(st.permutations(shape))
        order = data.draw(st.permutations(range(len(shape))))
        coordinates = unravel(index, shape)
        coordinates[-1] = coordinates[-1] * -1 + (shape[-1] - 1)
        source = [shape[axis] for axis in order]
        index = dot([coordinates[axis] for axis in order], row_major(source))
        view = np.flip(positions.reshape(source).transpose(np.argsort(order)), -1)
        expected = view.ravel()[expected]
        assert (index.evaluate({flat: positions}.get) == expected).all()
