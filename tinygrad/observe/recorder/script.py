"""Whether the script's file still says what runs. Python keeps its code, and not its text."""

from __future__ import annotations

import sys
import threading
import traceback
import warnings

from tinygrad.uop.origins import source_of


def edited_script() -> str | None:
    """Its path, if the text that would be quoted compiles to other code than is running."""
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    for frame, _ in traceback.walk_stack(top) if top else ():
        code, names = frame.f_code, frame.f_globals
        is_script = (names.get("__name__"), names.get("__file__")) == ("__main__", code.co_filename)
        if is_script and code.co_name == "<module>":
            text = "".join(source_of(code.co_filename, names))
            try:
                with warnings.catch_warnings(action="ignore"):  # the user has had them once
                    again = compile(text, code.co_filename, "exec", dont_inherit=True)
            except (SyntaxError, ValueError):
                return code.co_filename
            return code.co_filename if text and again != code else None
    return None
