"""A damaged file of weights is refused with its reason, before anything large is allocated."""

import contextlib
import io
import json
import os
import random
import re
import struct
import tracemalloc
import zipfile
from pathlib import Path

import pytest
import torch

from tinygrad.errors import FileFormatError
from tinygrad.nn.state import files, load_checkpoint, pickles, safe_load, streams, torch_load

MUTANTS = int(os.environ.get("FUZZ_FILES", 500))
CHECKPOINT = Path(__file__).parent / "checkpoint_v1.safetensors"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 548105171\n"


@pytest.fixture
def refused(tmp_path):
    def check(load, data, message):
        path = tmp_path / "weights"
        path.write_bytes(data)
        tracemalloc.start()
        try:
            with pytest.raises(FileFormatError, match=message) as error:
                load(path)
            assert tracemalloc.get_traced_memory()[1] < 5_000_000
        finally:
            tracemalloc.stop()
        assert f"cannot read {path}: " in str(error.value)

    return check


def entry(begin, end, shape=None, dtype="U8"):
    shape = [end - begin] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def safetensors(header, size):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + bytes(size)


def torch_file(value, is_zip=True):
    torch.save(value, buffer := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    return buffer.getvalue()


def rezipped(data, changes, compression=zipfile.ZIP_STORED, twice=None):
    """A change is an entry's new contents, a function of the old ones, or None to drop it."""
    with zipfile.ZipFile(io.BytesIO(data)) as old:
        entries = {name.partition("/")[2]: old.read(name) for name in old.namelist()}
    for name, change in changes.items():
        entries[name] = change(entries[name]) if callable(change) else change
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as new:
        for name, contents in entries.items():
            if contents is not None:
                new.writestr(f"archive/{name}", contents)
        if twice:
            new.filelist.append(new.getinfo(f"archive/{twice}"))
    return buffer.getvalue()


class Strided:
    """Saved as a tensor over four float32, whether or not that can be."""

    def __init__(self, *layout):
        self.layout = layout

    def __reduce__(self):
        rebuild, (storage, *_) = torch.zeros(4).__reduce_ex__(2)
        return rebuild, (storage, *self.layout, False, {})


def cases(table):
    return pytest.mark.parametrize(("data", "message"), table, ids=[row[1] for row in table])


@pytest.mark.parametrize("load", [safe_load, torch_load, lambda path: load_checkpoint({}, path)])
@cases(
    [
        (b"", "it is empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\n <!DOCTYPE html>\n<html><title>Sign in</title>", "HTML page"),
    ]
)
def test_what_a_failed_download_leaves_is_named(refused, load, data, message):
    refused(load, data, message)


@cases(
    [
        (b"\1\0\0", "length takes bytes 0 to 8"),
        (struct.pack("<Q", 2**63) + b"{}", "the header takes bytes"),
        (safetensors("{", 0), "not JSON"),
        (safetensors("[" * 100_000, 0), "not JSON: maximum recursion"),
        (safetensors([], 0), "header is not a JSON object"),
        (safetensors({"__metadata__": [1]}, 0), "__metadata__ is not"),
        (safetensors({"a": {"dtype": "U8"}}, 0), "needs a dtype, a shape"),
        (safetensors({"a": entry(0, 4)}, 3), "cut short"),
        (safetensors({"a": entry(0, 2**40)}, 4), "'a' takes bytes"),
        (safetensors({"a": entry(0, 4)}, 5), "last 1 bytes"),
        (safetensors({"a": entry(0, 4), "b": entry(2, 6)}, 6), "'b' overlaps"),
        (safetensors({"a": entry(0, 4), "b": entry(5, 6)}, 6), "hole before 'b'"),
        (safetensors('{"a": %s, "a": %s}' % ((json.dumps(entry(0, 1)),) * 2), 1), "appears twice"),
        (safetensors({"a": entry(0, 4, [-2, -2])}, 4), "impossible shape"),
        (safetensors({"a": entry(0, 4, [4.0])}, 4), r"shape \[4.0\]"),
        (safetensors({"a": entry(-4, 0)}, 4), "impossible offsets"),
        (safetensors({"a": entry(0, 0, [2**32, 2**32, 0])}, 0), "overflows"),
        (safetensors({"a": entry(0, 1, [1] * 33)}, 1), "33 axes"),
        (safetensors({"a": entry(0, 6, [1], "F32")}, 6), "has 6 bytes, but float32"),
        (safetensors({"a": entry(0, 1, [1], "F8_E4M3")}, 1), "unsupported dtype 'F8_E4M3'"),
        (torch_file({}), "Use torch_load"),
    ]
)
def test_an_inconsistent_safetensors_file_is_refused(refused, data, message):
    refused(safe_load, data, message)


ZIP, LEGACY = (torch_file({"aa": torch.ones(4), "bb": torch.ones(2)}, z) for z in (True, False))


def with_pickle(program):
    return rezipped(ZIP, {"data.pkl": b"\x80\x02" + program})


def with_longer_entry(name):
    data = bytearray(rezipped(ZIP, {}))
    sizes = data.rindex(name) - 26  # in the directory, they stand this far before the name
    data[sizes : sizes + 8] = struct.pack("<II", 24, 24)
    return bytes(data)


@cases(
    [
        (ZIP[:-30], "zip archive is cut short"),
        (LEGACY[:-1], "cut short or damaged: the storage"),
        (LEGACY[:200], "pickle is cut short"),
        (LEGACY + b"\0", "last 1 bytes"),
        (rezipped(ZIP, {"data/1": None}), "storage '1' is missing"),
        (rezipped(ZIP, {"data/0": bytes(15)}), "15 bytes, which are not 4 of float32"),
        (rezipped(ZIP, {"data.pkl": None}), "data.pkl"),
        (rezipped(ZIP, {"data.pkl": lambda x: x.replace(b"bb", b"aa")}), "'aa' appears twice"),
        (rezipped(ZIP, {}, twice="data/0"), "data/0' appears twice"),
        (rezipped(ZIP, {"byteorder": b"big"}), "little-endian"),
        (rezipped(ZIP, {"constants.pkl": b""}), "TorchScript"),
        (rezipped(ZIP, {}, zipfile.ZIP_DEFLATED), "compressed"),
        (with_longer_entry(b"archive/data/0"), "overlaps 'archive/data/0'"),
        (torch_file(Strided(1, (4,), (1,))), "past the end of its storage"),
        (torch_file(Strided(0, (2,), (2**62,)), False), "reaches past the end"),
        (torch_file(Strided(3, (2,), (-1,))), r"strides \(-1,\)"),
        (torch_file(Strided(-1, (2,), (1,))), "impossible offset -1"),
        (torch_file(Strided(0, (-2,), (1,))), "impossible shape"),
        (torch_file(Strided(0, (2**40, 2**40), (0, 0))), "overflows"),
        (with_pickle(b"B\xff\xff\xff\x7f."), "expected 2147483647 bytes"),
        (with_pickle(b"})" + b"\x85" * 10_000 + b"Ns."), "a key in it"),
        (with_pickle(b"ctorch\nSize\n}b."), "expected a dict"),
        (with_pickle(b"ctorch\nSize\n)\x81."), "opcode NEWOBJ"),
        (safetensors({}, 0), "Use safe_load"),
        (b"plain text", "neither of the formats"),
    ]
)
def test_an_inconsistent_pytorch_file_is_refused(refused, data, message):
    refused(torch_load, data, message)


def test_the_stated_limits_hold(refused, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_STEPS", 100)
    refused(torch_load, torch_file(list(range(100))), "more than 100 steps")
    monkeypatch.setattr(files, "MAX_HEADER_BYTES", 1000)
    refused(safe_load, safetensors("{}" + " " * 999, 0), "the limit is 1000")
    monkeypatch.setattr(streams, "MAX_HEADER_BYTES", 1000)
    refused(torch_load, torch_file("x" * 1001, False), "the limit is 1000")


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, source, length = rng.randrange(len(data)), rng.randrange(len(data)), rng.randint(1, 8)
        patch = rng.choice(
            [
                rng.randbytes(1),
                bytes([data[at] ^ 1 << rng.randrange(8)]),
                bytes([rng.choice(b'0123456789-[]{}",')]),
                b"\xff" * length,
                data[source : source + length],
            ]
        )
        data[at : at + (len(patch) if rng.random() < 0.9 else length)] = patch
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def varied():
    grid = torch.arange(6.0).reshape(2, 3)
    views = [grid.T, grid[:, 1], grid[0].expand(2, 3), torch.nn.Parameter(grid.half())]
    return {"views": views, "wide": grid.to(torch.uint16), "rest": ({1}, b"x", grid.shape)}


@pytest.mark.filterwarnings("ignore:load_checkpoint", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["safetensors", "checkpoint", "index", "zip", "pickle", "legacy"])
def test_a_mutated_file_loads_or_is_refused(tmp_path, kind):
    small = safetensors({"a": entry(0, 8, [2, 1], "F32"), "b": entry(8, 9)}, 9)
    (tmp_path / "s").write_bytes(small)
    load, original = {
        "safetensors": (safe_load, small),
        "checkpoint": (lambda path: load_checkpoint({}, path), CHECKPOINT.read_bytes()),
        "index": (safe_load, b'{"weight_map": {"a": "s", "b": "s"}}'),
    }.get(kind, (torch_load, torch_file(varied(), kind != "legacy")))
    if kind == "legacy":  # its keys are addresses, which differ between runs
        for number, key in enumerate(dict.fromkeys(re.findall(rb"\d{8,}", original))):
            original = original.replace(key, b"%d" % number * len(key))
    path = tmp_path / ("x.index.json" if kind == "index" else "x")
    path.write_bytes(original)
    assert load(path)
    rng, loaded = random.Random(0), 0
    for _ in range(MUTANTS):
        path.unlink()
        if kind == "pickle":
            path.write_bytes(rezipped(original, {"data.pkl": lambda x: mutated(rng, x)}))
        else:
            path.write_bytes(mutated(rng, original))
        with contextlib.suppress(FileFormatError):
            load(path)
            loaded += 1
    assert 0 < loaded < MUTANTS
