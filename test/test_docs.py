"""The code in the manual runs, and gives what the pages say."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

from extra.docs import public
from tinygrad import Tensor

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.DOTALL | re.MULTILINE)
CLAIM = re.compile(r"`([^`]+)` → `([^`]+)`")
PAGES = [path.name for path in sorted(DOCS.glob("*.md")) if "```pycon" in path.read_text("utf-8")]


def run_blocks(page):
    """A page's blocks share their names. Those marked `pycon` are doctests."""
    text, names = (DOCS / page).read_text("utf-8"), {"__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(2))
        if block[1] == "python":
            exec(compile("\n" * line + block[2], DOCS / page, "exec"), names)
        else:
            test = doctest.DocTestParser().get_doctest(block[2], {}, page, str(DOCS / page), line)
            test.globs = names
            assert runner.run(test, clear_globs=False).failed == 0
    assert runner.tries
    return names


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_blocks(page)


def shown(value):
    """As the page writes it: tensors as lists, and floats to four digits after the point."""
    if isinstance(value, tuple):
        return tuple(map(shown, value))
    if not hasattr(value, "tolist"):
        return value
    return np.round(value.tolist(), 4).tolist() if "float" in str(value.dtype) else value.tolist()


@pytest.mark.filterwarnings("ignore")
def test_each_difference_from_pytorch_is_as_the_page_says():
    names, wrong = run_blocks("coming-from.md"), []
    claims = CLAIM.findall((DOCS / "coming-from.md").read_text("utf-8"))
    for code, expected in claims:
        try:
            found = repr(shown(eval(code, names)))
        except Exception as error:
            is_expected = expected in (kind.__name__ for kind in type(error).__mro__)
            found = expected if is_expected else repr(error)
        if found != expected:
            wrong.append(f"{code} gives {found}, not {expected}")
    assert claims and not wrong, "\n".join(wrong)


def test_the_reference_puts_each_member_of_tensor_in_one_family():
    [tensor] = public.pages()["tensor"]
    grouped = [member.path for _, _, members in public.families(tensor) for member in members]
    members = {name for name in (*dir(Tensor), "training", "no_grad") if name[0] != "_"}
    assert sorted(grouped) == sorted(f"tinygrad.Tensor.{name}" for name in members)
