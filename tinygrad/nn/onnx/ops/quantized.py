"""Quantised ops. Weights are unpacked inside the kernels that read them."""

from __future__ import annotations

from typing import Any, Literal

from tinygrad.dtype import DType, dtypes
from tinygrad.nn.onnx.ops.products import scaled
from tinygrad.nn.onnx.ops.table import MICROSOFT, Ints, along, axis_of, op
from tinygrad.nn.onnx.ops.windows import AutoPad, Sliding, kernel_of
from tinygrad.tensor import Tensor


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or a zero point for all of `x`, for each place along an axis, or for each block."""
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return values.reshape(()) if values.numel() == 1 else along(values, axis, x.ndim)


@op("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
) -> Tensor:
    dtype = output_dtype or (dtypes.uint8 if zero is None else zero.dtype)
    real = precision or scale.dtype
    y = (x.cast(real) / _spread(scale, x, axis, block_size).cast(real)).float().round()
    y = y if zero is None else y + _spread(zero, x, axis, block_size)
    return y.clip(dtype.min, dtype.max).cast(dtype)


@op("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    y = x.float() if zero is None else x.float() - _spread(zero, x, axis, block_size).float()
    return (y * _spread(scale, x, axis, block_size).float()).cast(output_dtype or scale.dtype)


@op("DynamicQuantizeLinear", outputs=3)
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    values = x if x.numel() else x.new_zeros(1)
    low, high = values.min().minimum(0), values.max().maximum(0)
    scale = (low == high).where(1, (high - low) / 255)
    zero = (-low / scale).clip(0, 255).round().cast(dtypes.uint8)
    return quantize(x, scale, zero), scale, zero


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """In 16 bits, which some processors multiply two at a time."""
    return x.short() if zero is None else x.short() - _per_line(zero, x, axis).short()


def _per_line(values: Tensor, x: Tensor, axis: int) -> Tensor:
    return values if values.ndim > 1 else _spread(values, x, axis, 0)


@op("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _centred(a, a_zero, -2).matmul(_centred(b, b_zero, -1), dtype=dtypes.int32)


@op("fused.MatMulAsFloat")
def matmul_as_float(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """Floats multiply faster, and round only a sum that float32 could not hold anyway."""
    return _centred(a, a_zero, -2).float() @ _centred(b, b_zero, -1).float()


@op(MICROSOFT + "MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    scale = _per_line(a_scale, a, -2).float() * _per_line(b_scale, b, -1).float()
    y = matmul_as_float(a, b, a_zero, b_zero) * scale
    return (y if bias is None else y + bias).cast(
        a_scale.dtype if bias is not None else dtypes.float32
    )


@op(MICROSOFT + "DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, a_scale, a_zero = dynamic_quantize(a)
    return matmul_integer_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@op("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    y = matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero)
    return quantize(y, scale.float(), zero, axis=-2)


@op(MICROSOFT + "QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    total = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    y = scaled((total if bias is None else total + bias).float() * (a_scale * b_scale), alpha)
    return y if scale is None else quantize(y, scale, zero)


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sliding = Sliding(kernel_of(w, kernel_shape), strides, dilations, pads)
    options = sliding.options(x.shape[2:], auto_pad)
    image, filters = _centred(x, x_zero, 1), _centred(w, w_zero, 0)
    return image.conv2d(filters, groups=group, dtype=dtypes.int32, **options)


@op("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    options: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    options |= {"auto_pad": auto_pad, "group": group, "kernel_shape": kernel_shape}
    total = conv_integer(x, w, x_zero, w_zero, **options)
    total = total if bias is None else total + along(bias, 1, total.ndim)
    return quantize(dequantize(total, x_scale * w_scale), scale, zero)


def _qlinear(name: str, combine: Any) -> None:
    @op(MICROSOFT + name)
    def apply(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        y = combine(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return quantize(y, scale, zero, output_dtype=a.dtype)


_qlinear("QLinearAdd", Tensor.add)
_qlinear("QLinearMul", Tensor.mul)


@op(MICROSOFT + "QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    image = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    return quantize(dequantize(x, x_scale, x_zero).mean(image, keepdim=True), scale, zero)


@op(MICROSOFT + "QLinearSigmoid")
def qlinear_sigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor | None = None
) -> Tensor:
    return quantize(dequantize(x, x_scale, x_zero).sigmoid(), scale, zero, output_dtype=x.dtype)


@op(MICROSOFT + "QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    y = dequantize(x, x_scale, x_zero).leaky_relu(alpha)
    return quantize(y, scale, zero, output_dtype=x.dtype)


@op(MICROSOFT + "QLinearConcat")
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = (dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3))
    return quantize(Tensor.cat(*parts, dim=axis), scale, zero)


def _unpacked(packed: Tensor, bits: int) -> Any:
    """Each byte along the last axis gives its codes, the lowest first."""
    repeated = packed.unsqueeze(-1).expand(*packed.shape, 8 // bits)
    return ((repeated.int() >> Tensor.arange(0, 8, bits)) & (2**bits - 1)).flatten(-2)


def _from_blocks(
    codes: Tensor, scales: Tensor, zeros: Tensor | int, axis: int, size: int
) -> Tensor:
    centre = zeros if isinstance(zeros, int) else _spread(zeros, codes, axis, size).float()
    return (codes.float() - centre) * _spread(scales, codes, axis, size).float()


@op(MICROSOFT + "MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    group_index: None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    """`accuracy_level` allows `a` to be rounded, which we have no need to do."""
    scales, centre = (
        scales.reshape(N, -1),
        2 ** (bits - 1) if zeros is None else zeros.reshape(N, -1),
    )
    if isinstance(centre, Tensor) and centre.dtype is dtypes.uint8:
        centre = _unpacked(centre, bits)
    weight = _from_blocks(_unpacked(b.reshape(N, -1), bits), scales, centre, 1, block_size)
    return a.linear(weight.shrink_to(N, K).T, bias).cast(a.dtype)


@op(MICROSOFT + "GatherBlockQuantized")
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: Literal[0] = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """A table of 4-bit numbers has been widened to int8, and one of uint8 holds packed codes."""
    if not (axis := axis_of(quantize_axis, table.ndim)):
        raise NotImplementedError("GatherBlockQuantized cannot gather along its quantize_axis")
    rows = indices.flatten()
    is_within = along((rows >= -len(table)) & (rows < len(table)), 0, table.ndim)
    rows = rows.clip(-len(table), len(table) - 1)
    codes, centre = table[rows], 0 if zeros is None else zeros[rows]
    if table.dtype is dtypes.uint8:
        codes = _unpacked(codes, bits)
        centre = _unpacked(centre, bits) if isinstance(centre, Tensor) else 2 ** (bits - 1)
    y = is_within.where(_from_blocks(codes, scales[rows], centre, axis, block_size), 0)
    return y.reshape(*indices.shape, *y.shape[1:]).cast(scales.dtype)
