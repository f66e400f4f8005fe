"""Compare our speed and memory with those of the peers: `python -m extra.bench --help`.

    rows/      what is measured, one file per kind of work; `catalogue` lists every row
    networks   the trained models that are not examples
    twins/     the models in PyTorch and JAX
    q8_0       quantises a language model
    engines    who is measured
    worker     an engine's own process
    drivers    which GPU engines start here, and on what
    speed      times a row on each engine in turn, and checks that their answers agree
    memory     peak and growth of resident memory while training
    cost       how time and memory grow with size
    sizes      what a new size costs, and what 10,000 of them leave behind
    viz        what recording for the viewer costs
    limits     the machine's FMA peak and memory bandwidth
    report     what a run prints
    results    the figures that runs save, and `store`, where
    quick      times only us, against saved figures
    export     the manual's table and chart, from saved figures

Libraries are imported inside the functions that use them, so a worker loads only its own.
"""
