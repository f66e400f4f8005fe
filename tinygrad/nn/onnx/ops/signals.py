"""Fourier transforms. A complex tensor has a last axis of 2, and a real one of 1."""

from __future__ import annotations

import numpy as np

from tinygrad.dtype import DType, dtypes
from tinygrad.nn.onnx.ops.table import Host, axis_of, op
from tinygrad.tensor import Tensor


def _transformed(
    x: Tensor, n: int | None, axis: int, is_inverse: bool, is_onesided: bool
) -> Tensor:
    if is_inverse and is_onesided:
        return x.irfft(n, axis).unsqueeze(-1)
    if is_onesided and x.shape[-1] == 1:
        return x.squeeze(-1).rfft(n, axis)
    x = x.pad((0, 2 - x.shape[-1]))
    y = x.ifft(n, axis) if is_inverse else x.fft(n, axis)
    return y.narrow(axis, 0, y.shape[axis] // 2 + 1) if is_onesided else y


@op("DFT")
def dft(
    x: Tensor,
    length: Host | None = None,
    axis: Host | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    own = axis_of((1 if opset < 20 else -2) if axis is None else axis.item(), x.ndim)
    n = None if length is None else length.item()
    return _transformed(x, n, own, bool(inverse), bool(onesided)).cast(x.dtype)


@op("STFT")
def stft(
    x: Tensor,
    step: Host,
    window: Tensor | None = None,
    length: Host | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    x = x.unsqueeze(-1) if x.ndim == 2 else x  # as PyTorch exports it
    size = length.item() if length is not None else x.shape[1] if window is None else len(window)
    frames = x.unfold(1, size, step.item()).transpose(2, 3)
    frames = frames if window is None else frames * window.unsqueeze(1)
    return _transformed(frames, None, 2, False, bool(onesided)).cast(x.dtype)


@op("MelWeightMatrix")
def mel_weight_matrix(
    bins: Host,
    length: Host,
    rate: Host,
    low: Host,
    high: Host,
    *,
    output_datatype: DType = dtypes.float32,
) -> Tensor:
    """Triangles whose corners are rounded down to whole bins of the transform."""
    count, n = bins.item(), length.item()
    first, last = (2595 * np.log10(1 + edge.item() / 700) for edge in (low, high))
    mels = first + np.arange(count + 2) * (last - first) / (count + 2)
    corners = (n + 1) * 700 * (10 ** (mels / 2595) - 1) // rate.item()
    left, top, right, rows = (
        corners[:-2],
        corners[1:-1],
        corners[2:],
        np.arange(n // 2 + 1)[:, None],
    )
    rising, falling = (
        (rows - left) / np.maximum(top - left, 1),
        (right - rows) / np.maximum(right - top, 1),
    )
    weights = np.where(rows == top, 1, np.maximum(np.where(rows < top, rising, falling), 0))
    return Tensor(weights, dtype=output_datatype)
