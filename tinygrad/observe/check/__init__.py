"""CHECK=1: raise where a NaN reaches a result. Nothing here is imported while it is off.

listeners.py   puts checks around each program, and takes back the writes that fail them
program.py     runs the real program with its writes held back, and looks at what it gave
blame.py       follows a NaN back to the op that made it
"""
