"""A square convolution from NCHW to NCHW, padded by half the kernel's size."""

from dataclasses import dataclass
from math import prod

from extra.bench.engines import CPU_ENGINES
from extra.bench.rows.base import C_KEEPS_UP, CUDA_KEEPS_UP
from extra.bench.rows.kernel import KEEPS_UP, Function, KernelRow, Shape, spell


@dataclass(frozen=True)
class Conv(KernelRow):
    batch: int
    channels: int
    height: int
    width: int
    out_channels: int
    kernel: int = 3
    stride: int = 1

    libraries = ("tinygrad", "torch", "jax")
    default_engines = CPU_ENGINES
    goals = (KEEPS_UP, C_KEEPS_UP, CUDA_KEEPS_UP)

    @property
    def groups(self) -> int:
        return 1

    @property
    def name(self) -> str:
        image = spell(self.shapes()[0])
        stride = f", stride {self.stride}" if self.stride > 1 else ""
        return f"conv {self.kernel}x{self.kernel}, {image} to {self.out_channels}{stride}"

    def shapes(self) -> list[Shape]:
        return [
            (self.batch, self.channels, self.height, self.width),
            (self.out_channels, self.channels // self.groups, self.kernel, self.kernel),
        ]

    def function(self, library: str) -> Function:
        stride, padding, groups = self.stride, self.kernel // 2, self.groups
        if library == "torch":
            from torch.nn.functional import conv2d

            return lambda x, w: conv2d(x, w, stride=stride, padding=padding, groups=groups)
        if library == "jax":
            from jax.lax import conv_general_dilated

            return lambda x, w: conv_general_dilated(
                x, w, [stride] * 2, [(padding, padding)] * 2, feature_group_count=groups
            )
        return lambda x, w: x.conv2d(w, stride=stride, padding=padding, groups=groups)

    def flops_and_bytes(self) -> tuple[int, int]:
        image, weight = self.shapes()
        margin = 2 * (self.kernel // 2) - self.kernel
        pixels = self.batch * prod((size + margin) // self.stride + 1 for size in image[2:])
        values = prod(image) + prod(weight) + pixels * self.out_channels
        return 2 * pixels * prod(weight), 4 * values


class DepthwiseConv(Conv):
    """Each channel has a filter of its own."""

    @property
    def groups(self) -> int:
        return self.channels

    @property
    def name(self) -> str:
        return super().name.replace("conv", "conv depthwise")
