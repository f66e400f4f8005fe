"""GGUF files and quantised layers, with the gguf package as the writer and the oracle."""

import random
import re
import struct
import tracemalloc

import gguf
import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, TinyJit, dtypes, nn
from tinygrad.compiler.driver import generate
from tinygrad.errors import DTypeError, FileFormatError, ShapeError, StateError
from tinygrad.nn.quantized import QuantizedEmbedding, QuantizedLinear, QuantizedWeight
from tinygrad.nn.state import gguf_load
from tinygrad.runtime.llvm import compile_assembly
from tinygrad.schedule import make_schedule
from tinygrad.target import CPU_TARGETS
from tinygrad.tensor.quantized import PANEL
from tinygrad.uop.graph_key import key_of, pending

Types = gguf.GGMLQuantizationType
# Where a block has float16 fields. Any bytes are valid in the rest of it.
HALVES = {
    "Q8_0": [0], "Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q2_K": [80, 82],
    "Q3_K": [108], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208], "IQ4_NL": [0], "IQ4_XS": [0],
}  # fmt: skip


def random_blocks(kind, rows, columns):
    """The bytes, and the oracle's values for them."""
    rng, (values, nbytes) = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[Types[kind]]
    blocks = rng.integers(0, 256, (rows, columns // values, nbytes), dtype=np.uint8)
    for at in HALVES[kind]:
        scales = rng.normal(0, 0.01, (*blocks.shape[:2], 1))
        blocks[..., at : at + 2] = scales.astype(np.float16).view(np.uint8)
    blocks = blocks.reshape(rows, -1)
    return blocks, gguf.dequantize(blocks, Types[kind])


def write(path, tensors, prepare=lambda writer: None):
    writer = gguf.GGUFWriter(path, "test")
    prepare(writer)
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind and Types[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture
def interpreter():
    with Context(DEV="NUMPY"):
        yield


@pytest.mark.parametrize("name", ["NUMPY", "CPU"])
@pytest.mark.parametrize(("kind", "columns"), [*((kind, 512) for kind in HALVES), ("Q4_0", 96)])
def test_quantised_tensors_equal_the_oracles_exactly(tmp_path, name, kind, columns):
    blocks, expected = random_blocks(kind, 6, columns)
    path = write(tmp_path / "x.gguf", {"w": (blocks.reshape(2, 3, -1), kind)})
    with Context(DEV=name):
        found = gguf_load(path)[1]["w"]
    assert (found.dtype, found.device) == (dtypes.float32, name)
    np.testing.assert_array_equal(found.numpy(), expected.reshape(2, 3, columns))


def test_plain_tensors_keep_their_dtypes(tmp_path, interpreter):
    values = np.arange(-3, 3).reshape(2, 3)
    names = ["float16", "float32", "float64", "int8", "int16", "int32", "int64"]
    stored = {name: (values.astype(name), None) for name in names}
    stored["bfloat16"] = gguf.quantize(values.astype(np.float32), Types.BF16), "BF16"
    _, tensors = gguf_load(str(write(tmp_path / "x.gguf", stored)))
    assert list(tensors) == list(stored)
    for name, tensor in tensors.items():
        assert (tensor.dtype, tensor.tolist()) == (getattr(dtypes, name), values.tolist())


def test_metadata_of_every_type_is_read(tmp_path):
    expected = {
        "uint8": 255, "int8": -128, "uint16": 65535, "int16": -2, "uint32": 2**32 - 1,
        "int32": -3, "uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.5, "float64": 0.1,
        "bool": True, "string": "naïve\0", "array": [["a", ""], ["c" * 100_000], [1, 2], [False]],
    }  # fmt: skip

    def prepare(writer):
        for key, value in expected.items():
            getattr(writer, f"add_{key}")(key, value)

    metadata, tensors = gguf_load(write(tmp_path / "x.gguf", {}, prepare))
    assert (metadata, tensors) == ({"general.architecture": "test"} | expected, {})
    assert metadata["bool"] is True


def test_a_tensor_of_bytes_serves_as_the_file(tmp_path):
    blocks, expected = random_blocks("Q8_0", 2, 32)
    stored = {"a": (np.float32([1, 2, 3]), None), "w": (blocks, "Q8_0")}
    path = write(tmp_path / "x.gguf", stored, lambda writer: writer.add_custom_alignment(128))
    (tmp_path / "bundle").write_bytes(b"abc" + path.read_bytes())
    for source in (Tensor(path), Tensor(tmp_path / "bundle")[3:], Tensor(path.read_bytes())):
        tensors = gguf_load(source)[1]
        assert tensors["a"].tolist() == [1, 2, 3]
        np.testing.assert_array_equal(tensors["w"].numpy(), expected)


def test_loading_reads_no_tensor(tmp_path, monkeypatch):
    monkeypatch.setattr("tinygrad.runtime.files.MAX_KEPT_BYTES", 0)
    path = write(tmp_path / "x.gguf", {"w": (random_blocks("Q4_K", 64, 256)[0], "Q4_K")})
    before = GlobalCounters.mem_used, GlobalCounters.kernel_count
    tensors = gguf_load(path)[1]
    assert GlobalCounters.mem_used <= before[0]
    assert (GlobalCounters.kernel_count, tensors["w"].shape) == (before[1], (64, 256))


# Files that the gguf package would not write


def text(data):
    return struct.pack("<Q", len(data)) + data


def key(name, kind, value):
    return text(name) + struct.pack("<I", kind) + value


def array(kind, count, items=b""):
    return struct.pack("<IQ", kind, count) + items


def entry(name=b"a", sizes=(8,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}qIQ", len(sizes), *sizes, kind, offset)


def raw(keys=(), entries=(), data=0, version=3):
    header = struct.pack("<4sIQQ", b"GGUF", version, len(entries), len(keys))
    header += b"".join([*keys, *entries])
    return header + bytes(-len(header) % 32 + data)


def test_version_2_and_tensors_of_no_size_or_out_of_order_are_read(tmp_path, interpreter):
    entries = [entry(b"late", (2,), offset=32), entry(b"none", (32, 0), 8), entry(b"one", ())]
    (tmp_path / "x").write_bytes(raw([], entries, 32, version=2) + struct.pack("<2f", 1, 2))
    tensors = gguf_load(tmp_path / "x")[1]
    assert {k: t.tolist() for k, t in tensors.items()} == {"late": [1, 2], "none": [], "one": 0}


BAD_FILES = [
    ("empty", b""),
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\n"),
    ("HTML page", b"<!DOCTYPE html><html>"),
    ("not a GGUF file", b"ggml" + bytes(60)),
    ("version 1", raw(version=1)),
    ("version 4", raw(version=4)),
    ("big-endian", raw(version=3 << 24)),
    ("limit is 65536", struct.pack("<4sIQQ", b"GGUF", 3, 2**63, 0)),
    ("limit is 65536", struct.pack("<4sIQQ", b"GGUF", 3, 0, 2**64 - 1)),
    ("cut short", raw([struct.pack("<Q", 2**62)])),
    ("cut short", raw([key(b"k", 9, array(12, 2**21))])),
    ("cut short", raw([key(b"k", 9, array(8, 2**21))])),
    ("4194304 values", raw([key(b"k", 9, array(0, 2**63))])),
    ("nested deeper", raw([key(b"k", 9, array(9, 1) * 5000 + array(0, 0))])),
    ("unknown type 13", raw([key(b"k", 13, b"")])),
    ("bool .* is 2", raw([key(b"k", 7, b"\2")])),
    ("not UTF-8", raw([key(b"\xff", 0, b"\0")])),
    ("key 'k' appears twice", raw([key(b"k", 0, b"\0")] * 2)),
    ("alignment 0", raw([key(b"general.alignment", 0, b"\0")])),
    ("alignment 24", raw([key(b"general.alignment", 0, b"\x18")])),
    ("alignment '8'", raw([key(b"general.alignment", 8, text(b"8"))])),
    ("tensor 'a' appears twice", raw([], [entry(), entry(offset=32)], 64)),
    ("5 axes", raw([], [entry(sizes=[1] * 5)], 32)),
    ("impossible shape", raw([], [entry(sizes=[-2, -4])], 32)),
    ("impossible shape", raw([], [entry(sizes=[2**32, 2**32])])),
    ("impossible shape", raw([], [entry(sizes=[2**62, 0])])),
    ("unsupported type IQ2_XXS", raw([], [entry(sizes=[256], kind=16)], 66)),
    ("unsupported type number 99", raw([], [entry(kind=99)], 32)),
    ("blocks of 32", raw([], [entry(sizes=[16, 2], kind=8)], 34)),
    ("not aligned", raw([], [entry(offset=4)], 36)),
    ("cut short", raw([], [entry()], 31)),
    ("cut short", raw([], [entry(sizes=[2**40])], 32)),
    ("cut short", raw([], [entry(offset=2**64 - 32)], 32)),
    ("'b' overlaps", raw([], [entry(sizes=[9]), entry(b"b", offset=32)], 64)),
    ("hole .* before 'b'", raw([], [entry(), entry(b"b", offset=64)], 96)),
    ("hole .* before 'a'", raw([], [entry(offset=32)], 64)),
    ("belong to no tensor", raw([], [entry()], 33)),
]


@pytest.mark.parametrize(("problem", "data"), BAD_FILES, ids=[pair[0] for pair in BAD_FILES])
def test_a_bad_file_is_refused_with_little_memory(tmp_path, problem, data):
    (tmp_path / "x.gguf").write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(FileFormatError, match=rf"^gguf_load: .*x\.gguf: .*{problem}"):
            gguf_load(tmp_path / "x.gguf")
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_string_over_the_limit_is_refused_though_the_file_could_hold_it(tmp_path):
    with (tmp_path / "x.gguf").open("wb") as file:
        file.write(raw([struct.pack("<Q", 150_000_000)]))
        file.truncate(200_000_000)
    with pytest.raises(FileFormatError, match="limit of 100000000 bytes"):
        gguf_load(tmp_path / "x.gguf")


def test_a_damaged_file_is_read_or_refused(tmp_path, interpreter):
    keys = [key(b"n", 4, bytes(4)), key(b"list", 9, array(9, 1, array(8, 2, text(b"ab") * 2)))]
    entries = [entry(b"a", (4, 2)), entry(b"b", (32, 2), 2, 32), entry(b"c", (256,), 14, 96)]
    whole, path, rng = raw(keys, entries, 96 + 210), tmp_path / "x.gguf", random.Random(0)

    def is_read(data):
        path.write_bytes(data)
        try:
            tensors = gguf_load(path)[1]
        except FileFormatError:
            return False
        assert all(tensor.numpy().shape == tensor.shape for tensor in tensors.values())
        return True

    def damaged():
        data = bytearray(whole)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(whole) - 306)
            patch = rng.choice([rng.randbytes(1), bytes([rng.randrange(32)]), b"\xff" * 8, b"\0"])
            data[at : at + rng.choice([len(patch)] * 8 + [0, 4])] = patch
        return data

    assert is_read(whole)
    assert not any(is_read(whole[:size]) for size in range(len(whole)))
    assert {is_read(damaged()) for _ in range(800)} == {True, False}


# Layers


@pytest.mark.parametrize("kind", HALVES)
def test_one_token_takes_one_kernel_and_the_matrix_stays_packed(kind):
    blocks, matrix = random_blocks(kind, 256, 512)
    inputs = np.random.default_rng(1).normal(size=(3, 1, 512)).astype(np.float32)
    with Context(DEV="CPU"):
        layer = QuantizedLinear(QuantizedWeight(Tensor(blocks), kind))
        assert sum(t.nbytes() for t in nn.state.get_parameters(layer)) < 1.12 * blocks.nbytes
        step, memory = TinyJit(lambda x: layer(x)), GlobalCounters.mem_used
        for x in inputs:
            token, kernels = Tensor(x).realize(), GlobalCounters.kernel_count
            assert relative_error(step(token).numpy(), x @ matrix.T) < 1e-6
            assert GlobalCounters.kernel_count == kernels + 1
        assert GlobalCounters.mem_used - memory < matrix.nbytes / 16


@pytest.mark.parametrize("kind", HALVES)
def test_several_tokens_take_one_kernel(kind):
    blocks, matrix = random_blocks(kind, 256, 512)
    x = np.random.default_rng(1).normal(size=(7, 512)).astype(np.float32)
    with Context(DEV="CPU"):
        layer, tokens = QuantizedLinear(QuantizedWeight(Tensor(blocks), kind)), Tensor(x).realize()
        kernels = GlobalCounters.kernel_count
        assert relative_error(layer(tokens).numpy(), x @ matrix.T) < 1e-6
        assert GlobalCounters.kernel_count == kernels + 1


@pytest.mark.parametrize("name", ["avx512", "neon"])
@pytest.mark.parametrize(("kind", "tokens"), [("Q3_K", 1), ("Q5_1", 13), ("IQ4_NL", 1)])
def test_a_product_compiles_to_vector_fmas_for_other_cpus(interpreter, name, kind, tokens):
    layer = QuantizedLinear(QuantizedWeight(Tensor(random_blocks(kind, 64, 256)[0]), kind))
    roots, target = [layer(Tensor.empty(tokens, 256).realize()).uop], CPU_TARGETS[name][0]
    graph, _ = key_of(pending(roots), roots, {})
    (kernel,) = make_schedule(graph.graph(), graph.inputs, {}, target.limits).kernels
    listing = compile_assembly(generate(kernel, "", "llvm", target)[1].text, target)
    assert re.search(r"vfmadd\d+ps.*%zmm|fmla\s+v\d+\.4s", listing)


@pytest.mark.parametrize("kind", ["Q5_K", "IQ4_NL"])
def test_a_layer_works_on_every_device(device, kind):
    blocks, matrix = random_blocks(kind, 3, 256)
    layer = QuantizedLinear(QuantizedWeight(Tensor(blocks), kind), Tensor([1.0, 2.0, 3.0]))
    x = np.random.default_rng(1).normal(size=256).astype(np.float32)
    assert relative_error(layer(Tensor(x)).numpy(), matrix @ x + [1, 2, 3]) < 1e-6


@pytest.mark.parametrize("kind", HALVES)
def test_an_embedding_gives_its_rows(interpreter, kind):
    blocks, matrix = random_blocks(kind, 8, 256)
    layer = QuantizedEmbedding(QuantizedWeight(Tensor(blocks), kind))
    np.testing.assert_array_equal(
        layer(Tensor([[7, 0], [-2, 7]])).numpy(), matrix[[[7, 0], [6, 7]]]
    )
    np.testing.assert_array_equal(layer(Tensor(3)).numpy(), matrix[3])
    with pytest.raises(IndexError, match="Embedding: index 8"):
        layer(Tensor([8])).numpy()
    assert layer(Tensor.zeros(0, dtype="int32")).shape == (0, 256)


def test_an_embedding_unpacks_no_other_rows():
    blocks, matrix = random_blocks("Q4_K", 256, 512)
    with Context(DEV="CPU"):
        layer, ids = QuantizedEmbedding(QuantizedWeight(Tensor(blocks), "Q4_K")), Tensor([5, 200])
        before = GlobalCounters.global_ops
        np.testing.assert_array_equal(layer(ids).numpy(), matrix[[5, 200]])
        assert 0 < GlobalCounters.global_ops - before < matrix.size / 4


def test_training_reaches_the_input_and_leaves_the_planes_alone(interpreter):
    blocks, matrix = random_blocks("Q8_0", 4, 32)
    layer = QuantizedLinear(QuantizedWeight(Tensor(blocks), "Q8_0"), Tensor.zeros(4))
    x = Tensor.ones(32, requires_grad=True)
    optimizer = nn.optim.SGD(nn.state.get_parameters(layer), lr=1.0)
    with Tensor.train():
        layer(x).sum().backward()
        optimizer.step()
    assert relative_error(x.grad.numpy(), matrix.sum(0)) < 1e-6
    assert layer.bias.tolist() == [-1] * 4
    np.testing.assert_array_equal(layer.weight.dequantize().numpy(), matrix)


def test_a_matrix_that_is_repacked_by_parts_keeps_its_values(interpreter, monkeypatch):
    monkeypatch.setattr("tinygrad.nn.quantized.MAX_REPACKED_BYTES", 1)
    blocks, matrix = random_blocks("Q6_K", 3 * PANEL + 5, 256)
    weight = QuantizedWeight(Tensor(blocks), "Q6_K")
    np.testing.assert_array_equal(weight.dequantize().numpy(), matrix)


def test_a_state_opens_in_a_weight_of_its_own_type_only(interpreter, tmp_path):
    for kind in HALVES:
        weight = QuantizedWeight(Tensor(random_blocks(kind, 2, 256)[0]), kind)
        nn.state.safe_save(nn.state.get_state_dict(weight), tmp_path / kind)
    for kind in HALVES:
        blocks, matrix = random_blocks(kind, 2, 256)
        weight = QuantizedWeight(Tensor(np.zeros_like(blocks)), kind)
        for other in HALVES.keys() - {kind}:
            with pytest.raises(StateError):
                nn.state.load_state_dict(weight, nn.state.safe_load(tmp_path / other))
        nn.state.load_state_dict(weight, nn.state.safe_load(tmp_path / kind))
        np.testing.assert_array_equal(weight.dequantize().numpy(), matrix)


def test_blocks_that_cannot_be_a_matrix_are_refused():
    with pytest.raises(ValueError, match="'IQ2_XXS' is none of"):
        QuantizedWeight(Tensor(bytes(66)), "IQ2_XXS")
    with pytest.raises(DTypeError, match="expected uint8"):
        QuantizedWeight(Tensor.zeros(1, 34), "Q8_0")
    with pytest.raises(ShapeError, match="34-byte blocks"):
        QuantizedWeight(Tensor(bytes(36)).reshape(1, 36), "Q8_0")


def test_the_state_of_a_matrix_with_one_row_fewer_is_refused():
    two, three = (QuantizedWeight(Tensor(random_blocks("Q8_0", n, 32)[0]), "Q8_0") for n in (2, 3))
    with pytest.raises(ValueError, match="scales"):
        nn.state.load_state_dict(three, nn.state.get_state_dict(two))
