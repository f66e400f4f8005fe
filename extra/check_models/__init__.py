"""Compare real pretrained models with their reference: `python -m extra.check_models [names]`.

Each module in this package has `CHECKS`, which maps a model's name to a function. That takes the
name and yields a `Result` for each thing that it compares.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

TOLERANCE = 1e-4  # relative L2, in float32


@dataclass(frozen=True)
class Result:
    description: str
    passed: bool


def close(what: str, ours: ArrayLike, reference: ArrayLike) -> Result:
    found, expected = np.asarray(ours, np.float64), np.asarray(reference, np.float64)
    if found.shape != expected.shape:
        return Result(f"{what}: shape {found.shape}, not {expected.shape}", False)
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    return Result(f"{what}: relative L2 error {error:.1e}", error <= TOLERANCE)


def identical(what: str, ours: Sequence[int], reference: Sequence[int]) -> Result:
    agreeing = sum(found == expected for found, expected in zip(ours, reference, strict=False))
    passed = 0 < agreeing == len(ours) == len(reference)
    return Result(f"{what}: {agreeing} of {len(reference)} identical", passed)
