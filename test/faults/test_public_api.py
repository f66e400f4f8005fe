"""A change to a public name or signature is a deliberate edit of public_api.txt."""

from pathlib import Path

from extra import public_api
from extra.docs import public

LISTED = Path(__file__).with_name("public_api.txt").read_text("utf-8").splitlines()
REGENERATE = "python -m extra.public_api > test/faults/public_api.txt"


def test_the_library_has_the_listed_names_and_signatures():
    found = set(public_api.lines())
    gone, new = sorted(set(LISTED) - found), sorted(found - set(LISTED))
    changes = "\n".join([*(f"- {line}" for line in gone), *(f"+ {line}" for line in new)])
    assert not changes, f"{changes}\nIf every program that worked still does, run: {REGENERATE}"


def test_the_list_has_all_that_the_reference_shows():
    paths = {line.split("(")[0].split()[0] for line in LISTED}
    aliases = tuple(f"{line.split()[0]}." for line in LISTED if " = tinygrad." in line)
    shown = {name.path for name in public.every_name() if not name.path.startswith(aliases)}
    assert shown - paths == set()
