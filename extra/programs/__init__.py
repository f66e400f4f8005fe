"""Random programs of ops, views, writes, reads and TinyJit, compared with eager NumPy.

    python -m extra.programs --device CPU --count 20000

A program is Python source. It runs twice: with `Tensor` bound to ours, and bound to `Eager`, which
does every line at once in NumPy. All values are small whole numbers, so the two must agree exactly.

    storage.py, eager.py, stream.py   the reference: views and writes, other ops, random numbers
    expressions.py, statements.py     draw a program from Hypothesis
    compare.py                        run one both ways, and print it as a script
    search.py                         run many, and shrink those that fail
    state/                            the programs of `--state`, compared with plain execution
"""
