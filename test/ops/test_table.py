"""Every entry in the table of ops, against PyTorch and against numerical differences.

Compiling is what takes the time. So devices CPU and NUMPY get the whole table, and the others a
seeded sample of it, unless pytest is run with `--everywhere`.
"""

import zlib
from collections import Counter

import pytest
from opchecks import check_against_differences, check_against_pytorch, check_error, smooth_calls
from optable import HALVES, all_entries

from tinygrad import Context

ENTRIES = all_entries()
SAMPLED_ONE_IN = 25  # keeps the slow compilers' share of the time under that of CPU


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def sampled(*whole_on):
    """Marks a test to run on all entries on these devices, and on a few entries elsewhere."""

    def is_chosen(device, entry):
        lot = zlib.crc32(f"{entry.name} {device} {whole_on}".encode())
        return device in whole_on or lot % SAMPLED_ONE_IN == 0

    return pytest.mark.sampled.with_args(is_chosen)


@each(ENTRIES)
@sampled("CPU", "NUMPY")
def test_float32_matches_pytorch(device, entry):
    check_against_pytorch(entry, entry.samples, ["float32"])


@each(ENTRIES)
@sampled("NUMPY", "CPU")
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


def test_no_two_entries_share_a_name():
    assert [name for name, count in Counter(e.name for e in ENTRIES).items() if count > 1] == []
