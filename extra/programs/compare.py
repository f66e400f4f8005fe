"""Run a program in NumPy and on a device, and print it as a script that checks itself."""

from __future__ import annotations

import contextlib
import copy
import re
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from extra.programs.eager import Eager
from extra.programs.storage import Array, Shape
from tinygrad import Context, Tensor, TinyJit, no_grad

HEADER = """\
from copy import deepcopy

import numpy as np
from pytest import raises

from tinygrad import Context, Tensor, TinyJit, no_grad


def data(shape, seed):
    steps = (np.arange(np.prod(shape, dtype=int)) + 1) * (2 * seed + 1)
    return ((steps * steps * 40503 >> 7) % 9 - 4).reshape(shape)


def expect(tensor, values, shape, dtype):
    wanted = np.array(values, dtype).reshape(shape)
    np.testing.assert_array_equal(tensor.numpy(), wanted, strict=True)


Tensor.manual_seed(0)"""


def data(shape: Shape, seed: int) -> Array:
    """No random generator, which would keep a jitted body from being replayed."""
    steps = (np.arange(np.prod(shape, dtype=int)) + 1) * (2 * seed + 1)
    return np.reshape((steps * steps * 40503 >> 7) % 9 - 4, shape)


@contextlib.contextmanager
def raises(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__} was raised")


def namespace(reads: list[Array], is_eager: bool) -> dict[str, Any]:
    """The names that a program may use. What it reads is added to `reads`."""
    tensor_class: Any = Eager if is_eager else Tensor
    tensor_class.manual_seed(0)
    return {
        "__name__": "program",
        "Tensor": tensor_class,
        "TinyJit": (lambda function: function) if is_eager else TinyJit,
        "data": data,
        "deepcopy": copy.deepcopy,
        "no_grad": no_grad,
        "raises": raises,
        "read": lambda tensor: reads.append(tensor.numpy()),
    }


def reads_of(program: str, is_eager: bool) -> list[Array]:
    reads: list[Array] = []
    names = namespace(reads, is_eager)
    try:
        exec(compile(program, "<program>", "exec"), names)
    finally:
        names.clear()  # its functions and the namespace refer to each other
    return reads


def describe(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"


def fault(program: str, device: str) -> str | None:
    """How `device` departs from NumPy, if it does. Raises if the program is not valid."""
    wanted = reads_of(program, is_eager=True)
    try:
        with Context(DEV=device), warnings.catch_warnings(action="ignore"):
            found = reads_of(program, is_eager=False)
    except Exception as error:
        return describe(error)
    for number, (got, want) in enumerate(zip(found, wanted, strict=True), 1):
        if got.dtype != want.dtype or not np.array_equal(got, want):
            return f"wrong value: read {number} gave {got.dtype} {got.shape} {got.tolist()}"
    return None


def script(program: str, device: str) -> str:
    """The program on its own, with each read turned into a check of the right value."""
    wanted = iter(reads_of(program, is_eager=True))

    def check(match: re.Match[str]) -> str:
        want = next(wanted)
        return f"expect({match[1]}, {want.tolist()}, {want.shape}, {want.dtype.name!r})"

    lines = re.sub(r"^read\((.*)\)$", check, program, flags=re.MULTILINE).splitlines()
    return "\n    ".join([f"{HEADER}\nwith Context(DEV={device!r}):", *lines]) + "\n"
