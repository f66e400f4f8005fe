"""What differs between operating systems, under one set of names.

`posix.py` describes the functions for files and memory, and `linux.py` those that ask about the
machine. The thread pool's native calls are beside it, in `runtime/pool_*.ll`.
"""

import sys

if sys.platform == "win32":
    from tinygrad.support.system import windows as _base
    from tinygrad.support.system import windows as _flavour
else:
    from tinygrad.support.system import posix as _base

    if sys.platform == "darwin":
        from tinygrad.support.system import macos as _flavour
    else:  # another POSIX system lacks Linux's files, and then gets the defaults
        from tinygrad.support.system import linux as _flavour

WINDOWS = sys.platform == "win32"

at_fork = _base.at_fork
is_broken_pipe = _base.is_broken_pipe
is_own = _base.is_own
is_trusted = _base.is_trusted
locked = _base.locked
open_for_reading = _base.open_for_reading
private_pages = _base.private_pages
read_at = _base.read_at
replace = _base.replace
user_secret = _base.user_secret
user_temporary_folder = _base.user_temporary_folder

cache_sizes = _flavour.cache_sizes
cpu_count = _flavour.cpu_count
flush = _flavour.flush
has_display = _flavour.has_display
make_writes_stamp = _flavour.make_writes_stamp
