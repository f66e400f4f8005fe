"""Compare our speed and memory with NumPy, PyTorch and JAX: `python -m extra.bench --help`.

    rows/      what is measured, one file per kind of work; `catalogue` lists every row
    twins/     the examples' models in PyTorch
    engines    who is measured
    worker     an engine's own process
    drivers    which GPU engines start here, and on what
    speed      times a row on each engine in turn, and checks that their answers agree
    memory     peak and growth of resident memory while training
    cost       how time and memory grow with size
    limits     the machine's FMA peak and memory bandwidth
    report     the tables

Libraries are imported inside the functions that use them, so a worker loads only its own.
"""
