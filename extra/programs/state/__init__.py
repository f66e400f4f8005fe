"""Random programs whose jitted step reads and changes Python state, against plain execution.

    python -m extra.programs --state --count 20000

A program runs twice from a fresh start: with `TinyJit`, and with a decorator that does nothing.
Results, tensors, gradients and Python state must agree exactly after every call.

    pieces.py, *.toml   fragments of source: places that hold state, and code that uses it
    writer.py           put pieces together into a program
    twice.py            run one both ways, count its replays, and print it as a script
"""
