"""Run the node cases of the `onnx` package, and say of each whether it is right, refused or wrong.

    python -m extra.onnx_cases [PART_OF_A_NAME ...]

Only the cases whose inputs and outputs are all tensors of NumPy's own number types count.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad.nn.onnx import OnnxRunner

# Their expected values are draws from NumPy's generator, which ONNX does not prescribe.
RANDOM = "test_bernoulli"


@cache
def all_cases() -> list[Any]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(load_model_tests(kind="node"))


def plain(value: Any) -> Any:
    import onnx

    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_numeric(case: Any) -> bool:
    values = [plain(value) for side in case.data_sets[0] for value in side]
    return all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.char in "?bBhHiIlLqQefd" for x in values
    )


def compare(ours: Any, expected: Any, case: Any, roundings: int) -> None:
    """Beyond the case's own tolerance, allow so many roundings of the largest value."""
    if isinstance(expected, list):
        for own, item in zip(ours, expected, strict=True):
            compare(own, item, case, roundings)
    elif expected is None:
        assert ours is None
    else:
        assert (ours.shape, ours.dtype.name) == (expected.shape, expected.dtype.name)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(ours.numpy(), expected)
        elif not case.name.startswith(RANDOM):
            values = ours.numpy()
            slack = roundings and roundings * np.finfo(values.dtype).eps * np.abs(values).max()
            np.testing.assert_allclose(
                values, expected.astype(values.dtype), case.rtol, case.atol + slack
            )


def check(case: Any, folder: Path, roundings: int = 0) -> None:
    """Raises `NotImplementedError` for a case that is refused."""
    (path := folder / "model.onnx").write_bytes(case.model.SerializeToString())
    runner = OnnxRunner(path)
    for inputs, outputs in case.data_sets:
        results = runner(dict(zip(runner.graph_inputs, map(plain, inputs), strict=False)))
        for ours, expected in zip(results.values(), outputs, strict=True):
            compare(ours, plain(expected), case, roundings)


def verdict_on(case: Any, folder: Path) -> tuple[str, str]:
    """And the reason."""
    reason = ""
    for roundings, verdict in enumerate(["right", "off by one rounding"]):
        try:
            check(case, folder, roundings)
            return verdict, reason
        except NotImplementedError as error:
            return "refused", str(error).rpartition("supported:")[2]
        except Exception as error:
            reason = str(error)
    return "wrong", reason


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only the cases with one of these in their name")
    names, counts = parser.parse_args().names or [""], Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for case in filter(is_numeric, all_cases()):
            if any(name in case.name for name in names):
                verdict, reason = verdict_on(case, Path(folder))
                counts[verdict] += 1
                if verdict != "right":
                    print(f"{case.name} is {verdict}: {' '.join(reason.split())[:160]}", flush=True)
    print(", ".join(f"{n} {verdict} ({n / counts.total():.1%})" for verdict, n in counts.items()))
    sys.exit(bool(counts["wrong"]))


if __name__ == "__main__":
    main()
