"""Bad files and bad calls each get a clear error."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx_models import agree, normal, parsed, saved

from tinygrad import Context, Tensor
from tinygrad.errors import DTypeError, FileFormatError, ShapeError, UnsupportedOnnxError
from tinygrad.nn.onnx import OnnxRunner

LINEAR = "g (float[n,80] x) => (float[n,80] y) { y = MatMul(x, w) }"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"
EXTERNAL = {"save_as_external_data": True, "location": "data.bin"}


def linear():
    return parsed(LINEAR, w=normal(80, 80))


def test_all_that_is_unsupported_is_listed_at_once(tmp_path, run_python):
    text = """g (float[2] x, bool c, string[1] words) => (float[2] y) {
      a = local.Magic(x)  b = local.Magic(a)  d = Relu<slope=2.0>(b)  e = Cast<to=17>(d)
      f = Resize<mode="lanczos">(e)  g = Neg(f, f)  h, i = Abs(g)  j = Concat(h)  k = Add(j)
      y = If(c) <then_branch = p () => (float[2] r) { r = StringSplit(x) },
                 else_branch = q () => (float[2] r) { r = Gelu<approximate=1>(k) }> }"""
    with pytest.raises(UnsupportedOnnxError) as caught:
        OnnxRunner(path := saved(tmp_path, parsed(text)))
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "Abs: output 1",
        "Add: without input 1",
        "Cast: the type FLOAT8E4M3FN",
        "Concat: without the attribute axis",
        "Gelu: approximate=1",
        "Neg: input 1",
        "Relu: the attribute slope",
        "Resize: mode='lanczos'",
        "StringSplit",
        "local.Magic (2 times)",
        "the type STRING",
    ]
    done = run_python("-m", "tinygrad", "onnx", path)
    assert done.returncode == 1 and done.stdout.count("unsupported: ") == 11


def test_an_opset_from_the_future_is_refused(tmp_path):
    with pytest.raises(UnsupportedOnnxError, match="opset 99"):
        OnnxRunner(saved(tmp_path, parsed(LINEAR, 99, w=normal(80, 80))))


def test_a_file_that_is_no_model_says_what_it_is(tmp_path, run_python):
    path, whole = tmp_path / "model.onnx", linear().SerializeToString()
    cuts = [(whole[:n], "cut short") for n in (2, 30, 9000, len(whole) - 40)]
    for data, words in [
        *cuts,
        (POINTER, "Git LFS"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"PK\3\4", "no ONNX"),
    ]:
        path.write_bytes(data)
        with pytest.raises(FileFormatError, match=words):
            OnnxRunner(path)
    with path.open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(FileFormatError, match="over 2 GiB"):
        OnnxRunner(path)
    [line] = run_python("-m", "tinygrad", "onnx", tmp_path / "none.onnx").stderr.splitlines()
    assert "No such file" in line


def test_a_damaged_file_gives_one_of_our_errors(tmp_path):
    text = "g (float[2] x) => (float y) { a = Softmax<axis=0>(x) b = Reshape(a, s) y = Add(b, w) }"
    whole, chance = parsed(text, s=[2], w=normal(2)).SerializeToString(), random.Random(0)
    for _ in range(600):
        data = bytearray(whole)
        data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "model.onnx").write_bytes(data)
        with contextlib.suppress(FileFormatError, UnsupportedOnnxError), Context(DEV="NUMPY"):
            OnnxRunner(tmp_path / "model.onnx")


def test_external_data_is_read_also_through_the_links_of_a_hub(tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    path, feed = saved(tmp_path / "blobs", linear(), **EXTERNAL), {"x": normal(2, 80)}
    wanted = agree(path, feed)(feed)["y"].tolist()
    for name in ("model.onnx", "data.bin"):
        (tmp_path / "snapshot" / name).symlink_to(
            path.with_name(name).rename(path.with_name(name[:3]))
        )
    assert OnnxRunner(tmp_path / "snapshot/model.onnx")(feed)["y"].tolist() == wanted


def test_bad_external_data(tmp_path):
    (folder := tmp_path / "inner").mkdir()
    path = saved(folder, linear(), **EXTERNAL)
    model, outside = onnx.load(path, load_external_data=False), tmp_path / "data.bin"
    (folder / "data.bin").rename(outside)
    (folder / "link").symlink_to(outside)
    (folder / "short").write_bytes(bytes(100))
    (folder / "pointer").write_bytes(POINTER)
    places = dict.fromkeys(["../data.bin", str(outside), "link"], "outside the model's folder")
    places |= {"data.bin": "is missing", "short": "cut short", "pointer": "Git LFS"}
    for location, words in places.items():
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(FileFormatError, match=words):
            OnnxRunner(path)


@pytest.mark.parametrize(
    ("levels", "words"),
    [(22, "over 1,000,000 nodes"), (40, "nested over 24"), (0, "nested over 24")],
)
def test_functions_that_explode_are_refused(tmp_path, levels, words):
    head = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    bodies = [f"a = local.F{n + 1}(x)  y = local.F{n + 1}(a)" for n in range(levels)]
    bodies.append("y = Neg(x)" if levels else "y = local.F0(x)")
    functions = "".join(f"{head} F{n} (x) => (y) {{ {body} }}" for n, body in enumerate(bodies))
    with pytest.raises(FileFormatError, match=words):
        OnnxRunner(
            saved(tmp_path, parsed("g (float x) => (float y) { y = local.F0(x) }" + functions))
        )


@pytest.mark.parametrize(
    ("feed", "error", "words"),
    [
        (
            {"X": normal(1, 80)},
            ValueError,
            r"'X' is no input, and 'x' is missing.*float32 \(n, 80\)",
        ),
        ([normal(1, 80)], TypeError, "expected a dict"),
        ({"x": np.zeros((1, 80))}, DTypeError, "'x' must be float32, not float64"),
        ({"x": Tensor.zeros(1, 80, dtype="int32")}, DTypeError, "not int32"),
        ({"x": normal(80)}, ShapeError, r"\(n, 80\), but its shape is \(80,\)"),
        ({"x": normal(2, 81)}, ShapeError, "its shape is"),
    ],
)
def test_wrong_inputs(tmp_path, feed, error, words):
    with pytest.raises(error, match=words):
        OnnxRunner(saved(tmp_path, linear()))(feed)


def test_an_index_out_of_range_raises_in_a_replay_too(tmp_path):
    text = "g (int64[1] i) => (float[1] y) { y = Gather(w, i) }"
    runner = OnnxRunner(saved(tmp_path, parsed(text, w=np.float32([1, 2]))))
    for _ in range(3):
        assert runner({"i": [-1]})["y"].tolist() == [2]
        with pytest.raises(IndexError):
            runner({"i": [2]})
