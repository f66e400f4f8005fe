"""A path that starts with `~` lies in the home folder."""

import json

import pytest
import torch

from tinygrad import Tensor
from tinygrad.nn import state
from tinygrad.runtime import cc, diskcache
from tinygrad.viz import output


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # on Windows
    yield tmp_path
    assert not list((tmp_path / "here").iterdir())


def test_safetensors_and_their_index(home):
    state.safe_save({"x": Tensor([1])}, "~/new/a.safetensors")
    (home / "new/a.index.json").write_text(json.dumps({"weight_map": {"x": "a.safetensors"}}))
    for path in ("~/new/a.safetensors", "~/new/a.index.json"):
        assert state.safe_load(path)["x"].item() == 1
    assert "x" in state.safe_load_metadata("~/new/a.safetensors")[2]


def test_checkpoints(home):
    state.save_checkpoint({}, "~/run", {"step": 1})
    assert (
        state.load_checkpoint({}, "~/run") == state.load_checkpoint({}, home / "run") == {"step": 1}
    )


def test_pytorch_and_gguf_files(home):
    torch.save(torch.ones(1), home / "a.pt")
    (home / "a.gguf").write_bytes(b"GGUF\x03" + bytes(27))
    assert (state.torch_load("~/a.pt").item(), state.gguf_load("~/a.gguf")) == (1, ({}, {}))


@pytest.mark.posix
def test_the_settings_that_name_a_path(home, monkeypatch):
    (home / "my-cc").touch(0o700)
    monkeypatch.setenv("CC", "~/my-cc -O1")
    monkeypatch.setenv("CACHE_DIR", "~/cache")
    assert cc.find_compiler() == (str(home / "my-cc"), "-O1")
    assert diskcache.folder.__wrapped__() == home / "cache"
    assert output.resolve("~/page.html") == home.resolve() / "page.html"
