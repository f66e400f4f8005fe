"""What both the tests and the examples in docstrings run under."""

import gc
import getpass
import os
import signal
import sys
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

# Tests never touch the user's cache. Theirs persists between runs, which makes a second run quick.
os.environ.setdefault(
    "CACHE_DIR", str(Path(tempfile.gettempdir(), f"forge-tests-{getpass.getuser()}"))
)
os.environ.setdefault("POCL_CACHE_DIR", os.environ["CACHE_DIR"] + "-pocl")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # else it compiles each kernel twice
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore Ctrl-C

WINDOWS = sys.platform == "win32"
# These need a C compiler, MPI, make or signals that stop a process.
POSIX_FILES = ["test/distributed", "test/export", "test/faults/test_fences.py", "test/test_bench*"]
POSIX_FILES += [
    "test/test_packaging.py",
    "test/gpu/test_check_gpu.py",
    "tinygrad/support/system/posix.py",
]
collect_ignore_glob = POSIX_FILES if WINDOWS else ["tinygrad/support/system/windows.py"]


def pytest_addoption(parser):
    explanation = "run the whole table of ops on every device, not a sample of it"
    parser.addoption("--everywhere", action="store_true", help=explanation)
    explanation = "run only a quick sample of the tests, or only the others"
    parser.addoption("--part", choices=("quick", "rest"), help=explanation)


def pytest_configure(config):
    explanation = "without --everywhere, runs only where is_chosen(**parameters) is true"
    config.addinivalue_line("markers", f"sampled(is_chosen): {explanation}")
    config.addinivalue_line("markers", "posix: is about what Windows lacks, such as fork or modes")
    config.addinivalue_line("markers", "windows: is about Windows alone, and runs under Wine")
    config.addinivalue_line("markers", "slow: has no case in --part=quick")


def quick_sample(items):
    """About the square root of each test's cases, chosen by a checksum of their names."""
    cases = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for own in cases.values():
        own.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
        yield from own[: round(len(own) ** 0.5)]


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        marker = item.get_closest_marker("sampled")
        return marker is None or marker.args[0](**item.callspec.params)

    foreign = "posix" if WINDOWS else "windows"
    items[:] = [item for item in items if not item.get_closest_marker(foreign)]
    if not config.getoption("--everywhere"):
        items[:] = filter(is_wanted, items)
    if part := config.getoption("--part"):
        quick = set(quick_sample(items))
        items[:] = [item for item in items if (item in quick) == (part == "quick")]


def pytest_collection_finish():
    gc.freeze()  # else each full collection walks PyTorch, transformers and all the test cases


@pytest.fixture(autouse=True)
def public_names_for_examples(request, doctest_namespace):
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    import tinygrad

    doctest_namespace.update({name: getattr(tinygrad, name) for name in tinygrad.__all__}, np=np)
    tinygrad.Tensor.manual_seed(42)
    request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    with np.printoptions(precision=4, suppress=True):
        yield
