"""Every entry in the table of ops, against PyTorch and against numerical differences.

Compiling is what takes the time. So devices CPU and NUMPY get the whole table, and the others a
seeded sample of it, unless pytest is run with `--everywhere`.
"""

import zlib
from collections import Counter

import pytest
from opchecks import check_against_differences, check_against_pytorch, check_error, smooth_calls
from optable import HALVES, all_entries

from tinygrad import Context, Tensor

ENTRIES = all_entries()
# These ask, read, write or move a tensor, and have tests of their own. So has `rand`, which the
# entries of the other random ops are defined by.
NOT_OPS = {
    *("shape", "dtype", "device", "ndim", "dim", "size", "numel", "element_size", "nbytes"),
    *("is_floating_point", "on_gpu", "uop", "lazydata", "train", "test"),
    *("realize", "schedule", "schedule_with_vars", "data", "item", "tolist", "numpy"),
    *("assign", "replace", "fill_", "zero_", "to", "to_", "cpu", "gpu", "cuda"),
    *("shard", "shard_", "shard_like", "shard_axis"),
    *("from_blob", "from_dlpack", "from_file", "from_uop", "from_url"),
    *("backward", "gradient", "grad", "requires_grad", "requires_grad_", "is_leaf"),
    *("is_param", "is_param_"),
    *("rand", "manual_seed", "get_rng_state", "set_rng_state"),
}
SAMPLED_ONE_IN = 25  # C and CL take five to ten times as long as CPU to compile a kernel
# Each back end plans these kinds of kernel in its own way, so they are not left to chance.
ON_EVERY_DEVICE = (
    *("matmul", "conv2d", "max_pool2d", "scaled_dot_product_attention", "layernorm"),
    *("sum", "max", "softmax", "cross_entropy", "cumsum", "sort", "gather", "cat", "pad"),
)


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def sampled(always=()):
    """Marks a test to run in full on CPU and NUMPY, and elsewhere on a few entries."""

    def is_chosen(device, entry):
        lot = zlib.crc32(f"{entry.name} {device} {len(always)}".encode())
        return device in ("CPU", "NUMPY") or entry.name in always or lot % SAMPLED_ONE_IN == 0

    return pytest.mark.sampled.with_args(is_chosen)


@each(ENTRIES)
@sampled(always=ON_EVERY_DEVICE)
def test_float32_matches_pytorch(device, entry):
    check_against_pytorch(entry, entry.samples, ["float32"])


@each(ENTRIES)
@sampled()
def test_other_dtypes_match_pytorch(device, entry):
    dtypes = ["float64", *(HALVES if entry.halves else ()), *entry.dtypes]
    check_against_pytorch(entry, entry.samples[:1], dtypes)


@each(ENTRIES)
def test_every_sample_matches_pytorch_in_float64(entry):
    with Context(DEV="NUMPY"):
        check_against_pytorch(entry, entry.samples, ["float64"])


@each([entry for entry in ENTRIES if smooth_calls(entry)])
@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_match_differences(entry, order):
    with Context(DEV="NUMPY"):
        for call in smooth_calls(entry):
            check_against_differences(call, order)


@each([entry for entry in ENTRIES if entry.errors])
def test_bad_arguments_raise_at_once_and_name_the_op(entry):
    with Context(DEV="NUMPY"):
        for error in entry.errors:
            check_error(entry, error)


def test_every_public_op_has_an_entry():
    tested = {name for entry in ENTRIES for name in (entry.op, *entry.covers)}
    public = {name for name in dir(Tensor) if not name.startswith("_")}
    assert sorted(public - tested - NOT_OPS) == []


def test_the_ops_for_every_device_are_in_the_table():
    assert set(ON_EVERY_DEVICE) <= {entry.name for entry in ENTRIES}


def test_no_two_entries_share_a_name():
    assert [name for name, count in Counter(e.name for e in ENTRIES).items() if count > 1] == []
