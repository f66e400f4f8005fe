"""The scratch data that BEAM runs plans on, and its comparison of their results."""

import numpy as np
import pytest

from extra.fuzz_plans import kernels_of, stored
from tinygrad import Variable
from tinygrad.compiler.beam.contents import CannotSearch, Contents
from tinygrad.compiler.beam.scratch import Scratch
from tinygrad.compiler.driver import generate
from tinygrad.compiler.kernels import CompiledKernel
from tinygrad.dtype import FLOAT32, INT32
from tinygrad.runtime.registry import runtime_for
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, Slot, Store, apply, constant, load
from tinygrad.schedule.stencil import find_stencil
from tinygrad.uop.index import Data, Index, Var
from tinygrad.uop.ops import Op


def last_kernel(tensor):
    return kernels_of([tensor], runtime_for("CPU").target())[-1]


def compiled(kernel):
    cpu = runtime_for("CPU")
    record, source = generate(kernel, "", cpu.language, cpu.target())
    return CompiledKernel("", record, cpu.load(*cpu.compile([source], cpu.target()), record.name))


def agrees(kernel, other):
    scratch = Scratch(runtime_for("CPU"), kernel)
    scratch.expect(compiled(kernel))
    return scratch.agrees(compiled(other))


def integer_scalars(kernel):
    contents = Contents(kernel)
    return [contents.scalar(s) for s in kernel.slots if s.by_value and s.dtype.is_int]


def test_indices_cover_their_table_and_no_more():
    kernel = last_kernel(stored(50, 4)[stored(2000, dtype="int32")])
    (index,) = (slot for slot in kernel.slots if slot.dtype is INT32)
    assert set(Contents(kernel).array(index)) == set(range(50))


def test_an_offset_leaves_room_for_its_slice():
    start = Variable("start", 0, 2).bind(1)
    assert integer_scalars(last_kernel(stored(5)[start : start + 3] + 1)) == [2]


def test_a_symbolic_size_is_at_its_largest():
    length = Variable("length", 1, 40).bind(3)
    assert integer_scalars(last_kernel(stored(2, 40)[:, :length].sum(1))) == [40]


def test_attention_sees_no_more_keys_than_there_are():
    keys = stored(1, 5, 8)[:, : Variable("length", 1, 5).bind(3)]
    kernel = last_kernel(stored(1, 2, 8).scaled_dot_product_attention(keys, keys))
    assert kernel.anchor is Anchor.ATTEND and set(integer_scalars(kernel)) == {5}


def test_a_tile_kernel_loops_over_all_queries_and_keys():
    keys = stored(1, 300, 8)[:, : Variable("length", 1, 300).bind(3)]
    kernel = last_kernel(stored(1, 74, 8).scaled_dot_product_attention(keys, keys))
    assert kernel.anchor is Anchor.TILE
    queries, length = integer_scalars(kernel)
    assert queries >= 74 and length == 300


def copy_from(offset):
    axis = Var(4)
    value = load(Slot(FLOAT32, 10), Index.of(axis) + Index.of(Data(offset, 0, 6)))
    return Kernel(Anchor.MAP, (axis,), (), (Store(Slot(FLOAT32, 4), Index.of(axis), value),))


def test_winograd_is_timed_on_filters_without_zeros():
    image, filters = stored(1, 16, 12, 12), stored(32, 16, 3, 3)
    kernels = kernels_of([image.conv2d(filters)], runtime_for("CPU").target())
    (kernel,) = filter(find_stencil, kernels)
    assert Contents(kernel).array(find_stencil(kernel).filters.arg).all()


def test_an_immediate_keeps_its_value():
    slot = Slot(INT32, 1, by_value=True, immediate=3)
    assert integer_scalars(copy_from(Expr(Kind.SCALAR, INT32, arg=slot))) == [3]


def test_an_offset_that_cannot_be_bounded_is_not_run():
    a, b = (Expr(Kind.SCALAR, INT32, arg=Slot(INT32, 1, by_value=True)) for _ in range(2))
    with pytest.raises(CannotSearch, match="offset"):
        Contents(copy_from(apply(Op.ADD, a, b)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: (stored(99) - 0.25).log() + stored(99).sqrt() / stored(99),
        lambda: (stored(4, 3000) @ stored(3000, 5)).exp(),
        lambda: stored(3, 5000).prod(1),
    ],
    ids=["domains", "long contraction", "long product"],
)
def test_results_are_ordinary_numbers(build):
    kernel = last_kernel(build())
    scratch = Scratch(runtime_for("CPU"), kernel)
    scratch.expect(compiled(kernel))
    (data,) = scratch._expected.values()
    sizes = np.abs(data[256:-256].view(np.float32))
    assert sizes.min() > 1e-6 and sizes.max() < 1e6


def test_outputs_that_are_written_in_place_start_afresh():
    scatter = last_kernel(
        stored(5, 3).scatter_reduce(0, stored(9, 3, dtype="int32"), stored(9, 3), "sum")
    )
    update = last_kernel(stored(7).exp())
    assert scatter.anchor is Anchor.SCATTER and agrees(scatter, scatter) and agrees(update, update)


def scaled(factor, is_sum=False, written=8):
    """out[i] = x[i, 0] * factor, or the same of each row's sum."""
    i, r = Var(written), Var(4)
    value = load(Slot(FLOAT32, 64), Index.of(i) * 4 + (Index.of(r) if is_sum else 0))
    value = Expr(Kind.REDUCE, FLOAT32, [value], Op.ADD) if is_sum else value
    store = Store(Slot(FLOAT32, 8), Index.of(i), apply(Op.MUL, value, constant(factor, FLOAT32)))
    return Kernel(Anchor.REDUCE if is_sum else Anchor.MAP, (i,), (r,) * is_sum, (store,))


def test_a_map_must_match_exactly_and_a_sum_to_rounding():
    assert not agrees(scaled(1), scaled(1 + 1e-6))
    assert agrees(scaled(1, is_sum=True), scaled(1 + 1e-6, is_sum=True))
    assert not agrees(scaled(1, is_sum=True), scaled(1 + 1e-3, is_sum=True))


@pytest.mark.parametrize("written", [7, 9])
def test_a_store_too_few_or_too_many_is_noticed(written):
    assert not agrees(scaled(1), scaled(1, written=written))
