"""CHECK=1: raise where a NaN reaches a result.

watched.py   marks the operands that can be wrong while the result looks right
program.py   runs the real program with its writes held back, and looks at what it gave
blame.py     follows a NaN back to the op that made it
undo.py      takes back the lazy writes that a failed check has spoilt

Nothing here is imported while CHECK is off.
"""
