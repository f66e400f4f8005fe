"""Reductions, softmax and running totals."""

from optable import INTS_AND_BOOL, Entry, Error, Sample, bools, floats, special, strided

ENTRIES = [
    Entry(
        "cumsum",
        [
            Sample(floats(3, 5), 1),
            Sample(strided(3, 5), dim=0),
            Sample(special(3, 5), 1),
            Sample(floats(), 0),
            Sample(floats(0, 5), 0),
            Sample(bools(3, 5), 1),
        ],
        errors=[Error(IndexError, floats(3, 5), 2).saying("out of range")],
        dtypes=INTS_AND_BOOL,
    ),
]
