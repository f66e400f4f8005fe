"""Fourier transforms. A complex tensor has a last axis of 2, which `dim` does not count."""

from __future__ import annotations

import math
from typing import Any, Self, Unpack

from tinygrad.dtype import as_float
from tinygrad.lazy.refusals import refuse_where
from tinygrad.numerics import fourier
from tinygrad.tensor.arguments import either_spelling, integer, one_axis
from tinygrad.tensor.base import Operand
from tinygrad.tensor.convert import choice, flag
from tinygrad.tensor.creation import Options
from tinygrad.tensor.derived.basic import Basic, beside, in_common_float, places, require
from tinygrad.uop import build

MIN_COVER = 1e-11  # PyTorch's least sum of squared windows that a sample can be recovered from
_NORMS = ("backward", "ortho", "forward")


def _fitted(x: Any, size: int) -> Any:
    """With its last axis cut, or padded with zeros."""
    return x if size == x.shape[-1] else x.pad((0, size - x.shape[-1]))


def _transformed(op: str, tensor: Any, n: int | None, dim: int, norm: str | None) -> Any:
    dtype, (x,) = in_common_float(op, tensor)
    is_inverse, is_halved = op.startswith("i"), op.endswith("rfft")
    x = x.unsqueeze(-1) if op == "rfft" else x
    require(op, op == "rfft" or x.shape[-1:] == (2,), "a last axis of 2, for complex numbers", x)
    require(op, x.ndim > 1, "an axis to transform", tensor)
    x = x.movedim(axis := one_axis(op, dim, x.shape[:-1]), -1)
    own = 2 * (x.shape[-1] - 1) if op == "irfft" else x.shape[-1]
    size = integer(op, own if n is None else n, "n")
    require(op, size > 0, f"at least one point, and not {size}")
    x, batch = _fitted(x, size // 2 + 1 if op == "irfft" else size), x.shape[:-2]
    if op == "irfft":  # each frequency also stands for its mirror image
        k = places(x, x.shape[-1])
        x = _fitted(((k == 0) | (2 * k == size)).where(x, 2 * x), size)
    signal = build.reshape(x._value, (int(math.prod(batch)), x.shape[-2], size))
    signal = fourier.conjugate(signal) if is_inverse else signal
    found = fourier.transform(signal, size // 2 + 1 if is_halved and not is_inverse else size)
    y = beside(x, fourier.conjugate(found) if is_inverse else found)
    power = _NORMS.index(choice(op, norm or "backward", "norm", _NORMS)) / 2
    power = 1 - power if is_inverse else power
    y = (y * size**-power if power else y).reshape(*batch, *y.shape[1:]).movedim(-1, axis)
    return (y[..., 0] if op == "irfft" else y).cast(dtype)


def _framing(op: str, x: Any, size: int, hop: Any, length: Any, window: Any) -> tuple[int, Any]:
    """The hop, and the window in the middle of a frame."""
    size = integer(op, size, "n_fft")
    hop = integer(op, size // 4 if hop is None else hop, "hop_length")
    length = integer(op, size if length is None else length, "win_length")
    require(op, hop > 0 and 0 < length <= size, "a positive hop, and a window within n_fft")
    own = beside(x, build.expand(x._node.like(1), (length,)))
    own = own if window is None else in_common_float(op, x, window)[1][1]
    require(op, own.shape == (length,), f"a window of {length} samples", own)
    return hop, own.pad(((size - length) // 2, (size - length + 1) // 2))


def _overlapped(frames: Any, hop: int) -> Any:
    *batch, count, size = frames.shape
    shape = (*batch, (count - 1) * hop + size)
    return beside(frames, build.fold(frames._value, ((hop, 1, 0),), shape))


class Signals(Basic):
    @either_spelling
    def fft(self, n: int | None = None, dim: int = -1, norm: str | None = None) -> Self:
        """The Fourier transform of a complex tensor, cut or padded to `n` points.

        `norm` says which direction divides by `n`: "backward", "forward", or "ortho" for both.

        >>> print(Tensor([[1.0, 0.0], [2.0, 1.0]]).fft().numpy())
        [[ 3.  1.]
         [-1. -1.]]
        """
        found: Self = _transformed("fft", self, n, dim, norm)
        return found

    @either_spelling
    def ifft(self, n: int | None = None, dim: int = -1, norm: str | None = None) -> Self:
        """The inverse of `fft`.

        >>> Tensor([[3.0, 1.0], [-1.0, -1.0]]).ifft()[1].tolist()
        [2.0, 1.0]
        """
        found: Self = _transformed("ifft", self, n, dim, norm)
        return found

    @either_spelling
    def rfft(self, n: int | None = None, dim: int = -1, norm: str | None = None) -> Self:
        """The first `n // 2 + 1` frequencies of a real tensor, which decide the rest.

        >>> Tensor([1.0, 2.0, 3.0, 4.0]).rfft()[1].tolist()
        [-2.0, 2.0]
        """
        found: Self = _transformed("rfft", self, n, dim, norm)
        return found

    @either_spelling
    def irfft(self, n: int | None = None, dim: int = -1, norm: str | None = None) -> Self:
        """The inverse of `rfft`. Pass `n` where that was odd.

        >>> Tensor([1.0, 2.0, 3.0, 4.0]).rfft().irfft().tolist()
        [1.0, 2.0, 3.0, 4.0]
        """
        found: Self = _transformed("irfft", self, n, dim, norm)
        return found

    @classmethod
    def hann_window(
        cls, window_length: int, periodic: bool = True, **options: Unpack[Options]
    ) -> Self:
        """A raised cosine. A periodic one, as `stft` wants, lacks its last 0.

        >>> print(Tensor.hann_window(4).numpy())
        [0.  0.5 1.  0.5]
        """
        op, marks = "hann_window", options.pop("requires_grad", None)
        size = integer(op, window_length, "window_length")
        require(op, size >= 0, f"a length of at least 0, and not {size}")
        _, (x,) = in_common_float(op, ones := cls.ones(size, **options))
        if size > 1:
            step = math.pi / (size - (not flag(op, periodic, "periodic")))
            x = (places(x, size).cast(x.dtype) * step).sin().square()
        found: Self = x.cast(as_float(ones.dtype))
        return found._marked(marks)

    def stft(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Operand | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        normalized: bool = False,
        onesided: bool | None = True,
        return_complex: bool | None = None,
    ) -> Self:
        """The spectrum of each frame of real samples, in shape (..., frequencies, frames, 2).

        With `center`, the samples are padded by half a frame. `return_complex` changes nothing.

        >>> Tensor.ones(16).stft(8, 4, window=Tensor.hann_window(8)).shape
        (5, 5, 2)
        """
        dtype, (x,) = in_common_float("stft", self)
        hop, weights = _framing("stft", x, n_fft, hop_length, win_length, window)
        half = n_fft // 2 * flag("stft", center, "center")
        least = max(n_fft - 2 * half, half + 1 if pad_mode == "reflect" else 1)
        require("stft", x.ndim and x.shape[-1] >= least, f"at least {least} samples", x)
        frames = (x.pad((half, half), mode=pad_mode) if half else x).unfold(
            -1, n_fft, hop
        ) * weights
        norm = "ortho" if flag("stft", normalized, "normalized") else None
        if onesided is None or flag("stft", onesided, "onesided"):
            spectra = frames.rfft(norm=norm)
        else:
            spectra = frames.unsqueeze(-1).pad((0, 1)).fft(norm=norm)
        found: Self = spectra.transpose(-3, -2).cast(dtype)
        return found

    def istft(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Operand | None = None,
        center: bool = True,
        normalized: bool = False,
        onesided: bool | None = None,
        length: int | None = None,
    ) -> Self:
        """The real samples that come nearest to having this `stft`, cut or padded to `length`.

        >>> print(Tensor([1.0, 2.0, 3.0, 4.0]).stft(4, 2).istft(4, 2).numpy())
        [1. 2. 3. 4.]
        """
        op = "istft"
        dtype, (x,) = in_common_float(op, self)
        hop, weights = _framing(op, x, n_fft, hop_length, win_length, window)
        counts = (
            [n_fft // 2 + 1, n_fft] if onesided is None else [n_fft // 2 + 1 if onesided else n_fft]
        )
        is_fit = x.ndim >= 3 and x.shape[-1] == 2 and x.shape[-3] in counts and x.shape[-2]
        require(op, is_fit, f"the shape (..., {counts[0]}, frames, 2)", x)
        frames = x.transpose(-3, -2).irfft(n_fft, norm="ortho" if normalized else None)
        total = _overlapped(frames * weights, hop)
        cover = _overlapped(weights.square().expand(frames.shape[-2:]), hop)
        start = n_fft // 2 * flag(op, center, "center")
        size = len(cover) - 2 * start if length is None else integer(op, length, "length")
        total, cover = total[..., start : start + size], cover[start : start + size]
        problem = f"{op}: the windows leave a sample uncovered. Overlap them more, or center them"
        refuse_where((cover < MIN_COVER)._value, ValueError, problem)
        found: Self = _fitted(total / cover, size).cast(dtype)
        return found
