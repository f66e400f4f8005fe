"""What both the tests and the examples in docstrings run under."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

# Tests never touch the user's cache. Theirs persists between runs, which makes a second run quick.
os.environ.setdefault("CACHE_DIR", str(Path(tempfile.gettempdir()) / f"forge-tests-{os.getuid()}"))
os.environ.setdefault("POCL_CACHE_DIR", os.environ["CACHE_DIR"] + "-pocl")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # else it compiles each kernel twice
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


@pytest.fixture(autouse=True)
def public_names_for_examples(request, doctest_namespace):
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    import tinygrad

    doctest_namespace.update({name: getattr(tinygrad, name) for name in tinygrad.__all__}, np=np)
    tinygrad.Tensor.manual_seed(42)
    with np.printoptions(precision=4, suppress=True):
        yield
