"""Check a kernel's size, stride, dilation and padding, and work out how it slides over an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tinygrad.errors import ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Sizes, per_axis
from tinygrad.tensor.convert import flag
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp


@dataclass(frozen=True)
class Slide:
    """How a kernel moves along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    def extent(self, count: int) -> int:
        """The length, without the padding, that `count` windows cover."""
        reach = (count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return reach - self.before - self.after

    def count(self, size: int, ceil_mode: bool) -> int:
        """The number of windows. With `ceil_mode` the last may overhang."""
        room = size - self.extent(1)
        if not ceil_mode:
            return room // self.stride + 1
        count = (room + self.stride - 1) // self.stride + 1
        # It must still start inside the image or its leading padding.
        return count if (count - 1) * self.stride < size + self.before else count - 1


def slides_of(
    op: str, shape: Shape, kernel: Shape, stride: Sizes, dilation: Sizes, padding: Sizes
) -> list[Slide]:
    """Padding is an int, one per axis, or two per axis with the last axis first."""
    rank = len(kernel)
    if not 0 < rank <= len(shape) or min(kernel) < 1:
        raise ShapeError(f"{op}: a kernel of size {kernel} does not fit shape {shape}")
    strides = per_axis(op, stride, rank, "stride")
    dilations = per_axis(op, dilation, rank, "dilation")
    if isinstance(padding, str):
        raise TypeError(f"{op}: padding must be an int or a sequence of ints, not {padding!r}")
    given = padding if isinstance(padding, Sequence) else [padding] * rank
    amounts = arguments.integers(op, [given], "padding")
    if len(amounts) not in (rank, 2 * rank):
        raise ShapeError(
            f"{op}: padding must be an int, or {rank} or {2 * rank} ints, not {padding}"
        )
    before, after = (amounts, amounts) if len(amounts) == rank else (amounts[-2::-2], amounts[::-2])
    return list(map(Slide, kernel, strides, dilations, before, after))


@dataclass(frozen=True)
class Windows:
    """The places of a kernel over the trailing axes of an image."""

    slides: Sequence[Slide]
    counts: Shape

    @staticmethod
    def of(op: str, shape: Shape, slides: Sequence[Slide], ceil_mode: bool = False) -> Windows:
        ceil_mode = flag(op, ceil_mode, "ceil_mode")
        sizes = zip(slides, shape[-len(slides) :], strict=True)
        windows = Windows(slides, tuple(slide.count(size, ceil_mode) for slide, size in sizes))
        if any(count < 1 for count in windows.counts):
            raise ShapeError(
                f"{op}: a kernel of size {windows.kernel} does not fit shape {shape} "
                f"with padding {windows.padding}"
            )
        return windows

    @property
    def kernel(self) -> Shape:
        return tuple(slide.kernel for slide in self.slides)

    @property
    def padding(self) -> list[tuple[int, int]]:
        return [(slide.before, slide.after) for slide in self.slides]

    @property
    def steps(self) -> build.Steps:
        return tuple((slide.stride, slide.dilation, slide.before) for slide in self.slides)

    def over(self, x: UOp) -> UOp:
        """The windows, which read zeros outside of `x`."""
        return build.window(x, self.counts, self.kernel, self.steps)

    def over_padded(self, x: UOp, fill: float, beyond: float) -> UOp:
        """The windows, which read `fill` in the padding and `beyond` past its end."""
        axes = zip(self.slides, self.counts, x.shape[-len(self.slides) :], strict=True)
        overhang = [(0, max(0, slide.extent(count) - size)) for slide, count, size in axes]
        padded = build.pad(build.pad(x, self.padding, fill), overhang, beyond)
        steps = tuple((slide.stride, slide.dilation, 0) for slide in self.slides)
        return build.window(padded, self.counts, self.kernel, steps)
