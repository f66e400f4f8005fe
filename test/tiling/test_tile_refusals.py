"""A kernel that one trace cannot stand for raises, with its own line."""

import inspect

import pytest

from tinygrad import Tensor, jvp, tile
from tinygrad.errors import DeviceError, GradientError, ShapeError, TraceError


def mismatched_blocks(x, out):
    for i, j in tile.parallel(*x.shape):
        out[i, j] = x[i, j] + x[i, j].T  # here


def mismatched_product(x, out):
    for i, j in tile.parallel(*x.shape):
        out[i, j] = x[i, j] @ x[i, j]  # here


def mismatched_write(x, out):
    for i, j in tile.parallel(*x.shape):
        out[i, j] = x[j, i]  # here


def short_axis(x, out):
    for i in tile.parallel(len(x) + 1):
        out[i] = x[i]  # here


def branch(x, out):
    for i in tile.parallel(len(x)):
        if x[i].sum() > 0:  # here
            out[i] = 1


def read(x, out):
    for i in tile.parallel(len(x)):
        out[i] = x[i].sum().item()  # here


def branch_on_size(x, out):
    for i in tile.parallel(len(x)):
        out[i] = x[i] * int(x[i].shape[0])  # here


def rebound_carry(x, out):
    for i in tile.parallel(len(x)):
        total = tile.zeros(i)
        for k in tile.sequential(len(x)):
            total = total + x[i, k].sum(1)  # here
        out[i, 0] = total


def carry_in_a_dict(x, out):
    state = {"top": tile.zeros()}
    for k in tile.sequential(len(x)):
        out[k] = x[k] - state["top"]  # here
        state["top"] = x[k].max()


def carry_from_a_number(x, out):
    total = 0
    for k in tile.sequential(len(x)):
        total += x[k].sum()  # here


def used_after_its_loop(x, out):
    for i in tile.parallel(len(x)):
        for k in tile.sequential(len(x)):
            last = x[i, k].sum(1)
        out[i, 0] = last  # here


def swapped_carries(x, out):
    a, b = tile.zeros(), tile.zeros() + 1
    for k in tile.sequential(len(x)):  # here
        out[k], a, b = x[k] + a, b, a * 1


def python_counter(x, out):
    count = 0
    for k in tile.sequential(len(x)):  # here
        out[k], count = x[k], count + 1


def shared_element(x, out):
    for i, j in tile.parallel(*x.shape):
        out[i, 0] = x[i, j].sum(1)  # here


def shared_scalar(x, out):
    for i in tile.parallel(len(x)):
        out[0, 0] += x[i].sum()  # here


def shared_block(x, out):
    total = tile.zeros()
    for i in tile.parallel(len(x)):
        total += x[i].sum()  # here


def reads_anothers(x, out):
    for i, j in tile.parallel(*x.shape):
        out[i, j] = out[j, i].T  # here


def reads_a_view_of_its_output(x, out):
    for i in tile.parallel(len(x)):  # here
        out[i] = out.T[i]


def reads_its_output_whole(x, out):
    for i in tile.parallel(len(x)):  # here
        out[i] = x[i] @ out


def updates_a_copy(x, out):
    for i in tile.parallel(len(x)):
        out[i].assign(x[i])  # here


def scans(x, out):
    for i in tile.parallel(len(x)):
        out[i] = x[i].cumsum(1)  # here


def draws(x, out):
    for i in tile.parallel(len(x)):
        out[i] = x[i] * Tensor.rand(5)  # here


def breaks(x, out):  # here
    for i in tile.parallel(len(x)):
        out[i] = x[i]
        break


REFUSED = {
    mismatched_blocks: "cannot broadcast",
    mismatched_product: "inner sizes",
    mismatched_write: "cannot (broadcast|write)",
    short_axis: "6 elements cannot index an axis of 5",
    branch: "cannot branch",
    read: "reads a value",
    branch_on_size: "plan chooses the size",
    rebound_carry: "would be lost",
    carry_in_a_dict: "would be lost",
    carry_from_a_number: "would be lost",
    used_after_its_loop: "would be lost",
    swapped_carries: "steps of this loop differ",
    python_counter: "steps of this loop differ",
    shared_element: "write the same element",
    shared_scalar: "write the same element",
    shared_block: "write the same element",
    reads_anothers: "reads what another writes",
    reads_a_view_of_its_output: "view",
    reads_its_output_whole: "as a whole",
    updates_a_copy: "through its block",
    scans: "no scan",
    draws: "draws random numbers",
    breaks: "break",
}


@pytest.mark.parametrize("body", REFUSED)
def test_a_fault_names_its_line_and_harms_nothing(body):
    lines, first = inspect.getsourcelines(body)
    line = first + next(n for n, text in enumerate(lines) if "# here" in text)
    x, out = Tensor.ones(5, 5), Tensor.zeros(5, 5)
    with pytest.raises((TraceError, ShapeError), match=REFUSED[body]) as caught:
        tile.kernel(body)(x, out)
    assert str(caught.value).startswith(f"{body.__name__}: at {__file__}:{line}: ")
    assert out.add_(x).tolist() == x.tolist()


@tile.kernel
def doubled(x, y=2):
    out = tile.empty(*x.shape)
    for i in tile.parallel(len(x)):
        out[i] = x[i] * y
    return out


def test_a_derivative_needs_a_rule():
    x = Tensor([1.0, 2.0])
    for derive in (lambda: doubled(x).sum().gradient(x), lambda: jvp(doubled, (x,), (x,))):
        with pytest.raises(GradientError, match=r"doubled has no gradient.*custom_gradient"):
            derive()


def test_operands_share_a_device():
    with pytest.raises(DeviceError):
        doubled(Tensor([1.0], "CPU"), Tensor([1.0], "NUMPY"))


def test_loops_need_a_kernel():
    with pytest.raises(TraceError, match=r"tile\.kernel"):
        list(tile.parallel(3))


def test_a_block_too_large_for_the_device_is_refused(compiled_device):
    @tile.kernel
    def column_sums(x):
        total = tile.zeros(x.shape[1])
        for i in tile.sequential(len(x)):
            total += x[i].sum(0)
        return total

    with pytest.raises(ShapeError, match=r"column_sums: its blocks need .* tile\.sequential"):
        column_sums(Tensor.ones(2, 2_000_000)).realize()
