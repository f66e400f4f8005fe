"""Run the chosen checks, and exit with 1 if any fails or cannot run."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable

from extra import check_models
from extra.check_models import Result, language

Check = Callable[[str], Iterable[Result]]


def known_checks() -> dict[str, Check]:
    checks: dict[str, Check] = {}
    for module in pkgutil.iter_modules(check_models.__path__):
        if not module.name.startswith("_"):
            checks |= importlib.import_module(f"{check_models.__name__}.{module.name}").CHECKS
    return checks


def passes(name: str, check: Check) -> bool:
    print(name, flush=True)
    try:
        results = list(check(name))
    except (OSError, ValueError, ImportError) as error:
        results = [Result(str(error), False)]
    for result in results:
        print(f"  {'ok    ' if result.passed else 'FAILED'} {result.description}", flush=True)
    return all(result.passed for result in results)


def main() -> int:
    checks = known_checks()
    parser = argparse.ArgumentParser(
        prog="python -m extra.check_models",
        description="Compare real pretrained models with their reference, in float32.",
        epilog="models:\n  " + "\n  ".join(checks),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    meaning = "parts of the names below (default: all), or any language model's name or folder"
    parser.add_argument("names", nargs="*", help=meaning)
    chosen: dict[str, Check] = {}
    for part in parser.parse_args().names or [""]:
        matches = {name: check for name, check in checks.items() if part.lower() in name.lower()}
        chosen |= {part: checks[part]} if part in checks else matches or {part: language.check}
    failed = [name for name, check in chosen.items() if not passes(name, check)]
    print(f"\nfailed: {', '.join(failed)}" if failed else "\nall agree")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
