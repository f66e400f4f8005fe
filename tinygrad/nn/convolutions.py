"""Convolution layers. A `kernel_size` that is a tuple decides the number of spatial axes."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.errors import ShapeError
from tinygrad.nn import checks
from tinygrad.nn.layers import initial
from tinygrad.tensor import Tensor
from tinygrad.tensor.convert import choice

Sizes = int | Sequence[int]


class _Convolution:
    _RANK = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes,
        groups: int,
    ) -> None:
        self.in_channels = checks.count(self, "in_channels", in_channels)
        self.out_channels = checks.count(self, "out_channels", out_channels)
        self.groups = checks.count(self, "groups", groups, least=1)
        if in_channels % groups or out_channels % groups:
            raise ShapeError(
                f"{type(self).__name__}: {groups} groups do not divide "
                f"{in_channels} and {out_channels} channels"
            )
        self.kernel_size = checks.counts(self, "kernel_size", kernel_size, self._RANK, least=1)
        self.stride = self._per_axis("stride", stride)
        self.dilation = self._per_axis("dilation", dilation)

    def _per_axis(self, what: str, value: Sizes) -> tuple[int, ...]:
        values = checks.counts(self, what, value, len(self.kernel_size), least=1)
        if len(values) != len(self.kernel_size):
            raise ShapeError(
                f"{type(self).__name__}: {what} {value} does not fit a kernel of {self.kernel_size}"
            )
        return values

    def _initialise(self, channels: tuple[int, int], bias: bool) -> None:
        shape = (*channels, *self.kernel_size)
        self.weight = initial(shape, shape)
        self.bias = initial([self.out_channels], shape) if bias else None


class Conv2d(_Convolution):
    """Convolves (batch, channels, height, width). `padding="same"` keeps the image's size.

    Padding is otherwise "valid", an int, one per axis, or two per axis with the last axis first.

    >>> nn.Conv2d(3, 8, 3, padding="same")(Tensor.ones(1, 3, 6, 6)).shape
    (1, 8, 6, 6)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = self._named_padding(padding) if isinstance(padding, str) else padding
        self._initialise((out_channels, in_channels // groups), bias)

    def _named_padding(self, name: str) -> Sizes:
        layer = type(self).__name__
        if choice(layer, name, "padding", ("same", "valid")) == "valid":
            return 0
        if set(self.stride) != {1}:
            raise ValueError(f'{layer}: padding "same" needs a stride of 1, not {self.stride}')
        totals = [d * (k - 1) for k, d in zip(self.kernel_size, self.dilation, strict=True)]
        return tuple(n for total in reversed(totals) for n in (total // 2, total - total // 2))

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        return x.conv2d(
            self.weight, self.bias, self.groups, self.stride, self.dilation, self.padding
        )


class Conv1d(Conv2d):
    """Convolves (batch, channels, length), with the arguments of `Conv2d`.

    >>> nn.Conv1d(3, 8, 3, stride=2)(Tensor.ones(1, 3, 9)).shape
    (1, 8, 4)
    """

    _RANK = 1


class ConvTranspose2d(_Convolution):
    """The transpose of a convolution, which enlarges an image by `stride`.

    `output_padding` adds to the far end of each axis, to pick one of the sizes that the
    convolution would shrink to the input's.

    >>> nn.ConvTranspose2d(8, 3, 4, stride=2, padding=1)(Tensor.ones(1, 8, 5, 5)).shape
    (1, 3, 10, 10)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        if isinstance(padding, str):
            raise ValueError(f"{type(self).__name__}: padding must be numbers, not {padding!r}")
        self.padding, self.output_padding = padding, output_padding
        self._initialise((in_channels, out_channels // groups), bias)

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        geometry = self.stride, self.dilation, self.padding, self.output_padding
        return x.conv_transpose2d(self.weight, self.bias, self.groups, *geometry)


class ConvTranspose1d(ConvTranspose2d):
    """The transpose of `Conv1d`, with the arguments of `ConvTranspose2d`.

    >>> nn.ConvTranspose1d(8, 3, 3, stride=2)(Tensor.ones(1, 8, 4)).shape
    (1, 3, 9)
    """

    _RANK = 1
