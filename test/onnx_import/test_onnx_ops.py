"""Single ops: ONNX's own node cases, and ONNX Runtime as the oracle for what those leave out."""

import zlib
from collections import Counter

import numpy as np
import pytest
from onnx_models import RNG, agree, normal, one_node, saved

from extra import onnx_cases
from tinygrad import Context

MS = "com.microsoft."
# What they expect holds the rounding errors of NumPy's own steps.
ROUNDED = {"test_dft_inverse", "test_dft_inverse_opset19", "test_attention_4d_causal_fp16_expanded"}


@pytest.mark.slow
def test_no_node_case_is_wrong_and_few_are_refused(tmp_path):
    """All on the interpreter, and one in eight with compiled kernels."""
    counts = Counter()
    for case in filter(onnx_cases.is_numeric, onnx_cases.all_cases()):
        for device in ("NUMPY", "CPU")[: 1 + (zlib.crc32(case.name.encode()) % 8 == 0)]:
            with Context(DEV=device):
                verdict, reason = onnx_cases.verdict_on(case, tmp_path)
            counts[verdict] += 1
            allowed = ["right", "refused", *["off by one rounding"] * (case.name in ROUNDED)]
            assert verdict in allowed, (case.name, device, reason)
    assert counts["right"] > 0.95 * counts.total() > 1500


def codes(*shape, dtype=np.uint8):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(*shape):
    return RNG.uniform(0.01, 0.03, shape).astype(np.float32)


def i32(*values):
    return np.array(values, np.int32)


X, ROW, MASK, IDS = (
    normal(2, 5, 16),
    normal(16),
    i32([1] * 5, [1, 1, 1, 0, 0]),
    i32([0, 3, 2], [1, 1, 0]),
)
QKV, PAST = [normal(2, 5, 16) for _ in range(3)], [normal(2, 2, 3, 8) for _ in range(2)]
TURNS = [np.cos(angles := normal(20, 8)), np.sin(angles)]
FLOORED = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
GROUPED = {"num_heads": 4, "kv_num_heads": 2}
CACHES = [normal(2, 2, 9, 16) for _ in range(2)]
SCALE, ZERO = np.float32(0.05), np.uint8(120)


def grouped(count):
    return [normal(2, count, 64), normal(2, count, 32), normal(2, count, 32)]


def n_bits(bits, zeros, k=64):
    blocks = -(-k // 32)
    zeros = {"packed": codes(6, -(-blocks * bits // 8)), "real": normal(6, blocks), None: None}[
        zeros
    ]
    inputs = [
        normal(2, 3, k),
        codes(6, blocks, 4 * bits),
        scales(6, blocks),
        zeros,
        None,
        normal(6),
    ]
    return MS + "MatMulNBits", inputs, {"K": k, "N": 6, "bits": bits, "block_size": 32}


def recurrent(op, gates, *more, **attributes):
    weights = [normal(2, gates * 4, 3), normal(2, gates * 4, 4), normal(2, gates * 8)]
    inputs = [normal(5, 2, 3), *(x / 2 for x in weights), i32(5, 2), normal(2, 2, 4), *more]
    return op, inputs, {"hidden_size": 4, "direction": "bidirectional", "outputs": 2, **attributes}


def resize(factors, **attributes):
    return "Resize", [normal(1, 2, 7, 6), None, np.float32([1, 1, *factors])], attributes


CASES = [
    (MS + "Gelu", [X], {}),
    (MS + "BiasGelu", [X, ROW], {}),
    (MS + "FastGelu", [X, ROW], {}),
    (MS + "QuickGelu", [X], {}),
    (MS + "FusedMatMul", [X, normal(5, 2, 3)], {"transA": 1, "transBatchB": 1, "alpha": 0.5}),
    ("SimplifiedLayerNormalization", [X, ROW], {"epsilon": 0.1}),
    (MS + "SkipLayerNormalization", [X, X[::-1], ROW, -ROW, ROW], {"outputs": [0, 3]}),
    (MS + "SkipSimplifiedLayerNormalization", [X, X[::-1], ROW, ROW], {"outputs": [0, 3]}),
    (
        MS + "EmbedLayerNormalization",
        [IDS, IDS % 2, *X[:, :4], X[0, 3:], ROW, ROW, MASK[:, 1:4]],
        {"outputs": 3},
    ),
    *(
        (MS + "Attention", [X, normal(16, 48) / 4, normal(48), mask], {"num_heads": 2})
        for mask in (None, MASK, i32(5, 2), i32(5, 4, 0, 2), np.tril(np.ones((2, 5, 5), np.int32)))
    ),
    (
        MS + "Attention",
        [X, normal(16, 48) / 4, normal(48), None, np.stack(PAST)],
        {"num_heads": 2, "unidirectional": 1, "outputs": 2},
    ),
    (
        MS + "Attention",
        [X, normal(16, 40) / 4, normal(40), None, None, normal(1, 2, 5, 5)],
        {"num_heads": 2, "qkv_hidden_sizes": [16, 16, 8], "scale": 0.3},
    ),
    (MS + "MultiHeadAttention", [*QKV, normal(48), MASK], {"num_heads": 2}),
    (MS + "MultiHeadAttention", [X, *PAST], {"num_heads": 2}),
    (
        MS + "MultiHeadAttention",
        [*QKV, None, None, None, *PAST],
        {"num_heads": 2, "unidirectional": 1, "outputs": 3},
    ),
    (MS + "RotaryEmbedding", [normal(2, 3, 32), IDS.astype(int), *TURNS], {}),
    (MS + "RotaryEmbedding", [normal(2, 2, 3, 16), np.array([4]), *TURNS], {"interleaved": 1}),
    (
        MS + "GroupQueryAttention",
        [*grouped(5), None, None, i32(4, 4), np.int32(5)],
        {**GROUPED, "outputs": 3},
    ),
    (
        MS + "GroupQueryAttention",
        [normal(2, 5, 128), None, None, None, None, i32(4, 4), np.int32(5), *TURNS],
        {**GROUPED, "outputs": 3, "do_rotary": 1, "local_window_size": 2},
    ),
    (
        MS + "GroupQueryAttention",
        [*grouped(1), *CACHES, i32(9, 9), np.int32(10), *TURNS],
        {**GROUPED, "outputs": 3, "do_rotary": 1, "softcap": 2.0},
    ),
    n_bits(4, None),
    n_bits(4, "packed", k=80),
    n_bits(4, "real"),
    n_bits(8, "packed"),
    n_bits(2, None),
    (MS + "GatherBlockQuantized", [codes(5, 32), IDS, scales(5, 2)], {"block_size": 32}),
    (
        MS + "DynamicQuantizeMatMul",
        [X, codes(16, 4, dtype=np.int8) // 2, scales(4), None, normal(4)],
        {},
    ),
    (
        MS + "MatMulIntegerToFloat",
        [codes(3, 16), codes(16, 4), SCALE, scales(4), ZERO, codes(4)],
        {},
    ),
    (
        MS + "QGemm",
        [codes(3, 16), SCALE, ZERO, codes(4, 16), scales(4), codes(4), i32(1, 2, 3, 4)],
        {"transB": 1},
    ),
    (MS + "QLinearAdd", [codes(3, 4), SCALE, ZERO, codes(4), scales(), ZERO, SCALE, ZERO], {}),
    (MS + "QLinearMul", [codes(3, 4), SCALE, ZERO, codes(4), scales(), ZERO, SCALE, ZERO], {}),
    (MS + "QLinearGlobalAveragePool", [codes(2, 3, 5, 5), SCALE, ZERO, scales(), ZERO], {}),
    (
        "QLinearConv",
        [
            codes(1, 4, 6, 6),
            SCALE,
            ZERO,
            codes(6, 2, 3, 3),
            scales(6),
            np.full(6, ZERO),
            np.float32(0.5),
            ZERO,
            i32(*range(6)),
        ],
        {"group": 2, "pads": [1, 0, 1, 2]},
    ),
    recurrent("RNN", 1, activations=["Relu", "Tanh"]),
    recurrent("GRU", 3),
    recurrent("GRU", 3, linear_before_reset=1, clip=0.7),
    recurrent("LSTM", 4, normal(2, 2, 4), normal(2, 12), outputs=3),
    resize([2, 3], **FLOORED),
    resize([1.7, 0.6]),
    resize([1.1, 1.1], mode="linear"),
    *(
        ("Resize", [normal(1, 1, 30, 30), None, np.float32([1, 1, *pair])], FLOORED)
        for pair in ([0.2, 1 / 3], [0.6, 1.2])
    ),
    ("MeanVarianceNormalization", [np.float16([[[[300, -300, 100, -100]]]])], {}),
    ("DynamicQuantizeLinear", [normal(0, 3)], {"outputs": 3}),
    (MS + "QLinearSigmoid", [codes(3, 4), SCALE, ZERO, scales(), ZERO], {}),
    (MS + "QLinearLeakyRelu", [codes(3, 4), SCALE, ZERO, scales(), ZERO], {"alpha": 0.3}),
    (
        MS + "QLinearConcat",
        [SCALE, ZERO, codes(3), scales(), ZERO, codes(2), SCALE, ZERO],
        {"axis": 0},
    ),
    resize([1.7, 0.6], mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
    resize([0.5, 0.5], mode="cubic", antialias=1, exclude_outside=1),
    (
        "ConvTranspose",
        [X, normal(5, 2, 4), normal(2)],
        {"strides": [3], "pads": [2, 1], "output_padding": [2]},
    ),
    (
        "Conv",
        [normal(1, 2, 7, 6), normal(3, 2, 2, 3)],
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ),
    (
        "AveragePool",
        [normal(1, 2, 8, 6)],
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
    ),
    ("Softmax", [X], {"opset": 11}),
    ("Slice", [X, *np.array([[-99, 9], [-999, -99], [1, 2], [-1, -3]])], {}),
    ("Pad", [X, np.array([0, 1, -2, 0, -1, 3])], {"mode": "edge"}),
    ("Div", [np.array([7, -7, 7, -7]), np.array([2, 2, -2, -2])], {}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_op_agrees_with_onnx_runtime(tmp_path, op, inputs, attributes):
    model, feed = one_node(op, inputs, **attributes)
    agree(saved(tmp_path, model), feed)
