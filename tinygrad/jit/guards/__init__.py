"""Decide whether the body of a jitted function would do the same again, and notice when not.

    watcher.py   is called by Python for each frame that the body runs, and each instruction
    frames.py    mirrors a frame's stack, to know which objects an instruction works on
    reads.py     notes each lookup in an object from outside the body, as a guard
    guard.py     checks the guards: after the trace for writes, before a replay for changes

Whatever is not understood counts as read in full, and what cannot be guarded as not repeatable.
"""
