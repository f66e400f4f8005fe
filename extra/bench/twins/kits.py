"""The layers and ops that designs.py is written in. Each library's weights are `layers.N.name`."""

from collections.abc import Callable
from typing import Any

from extra.bench.rows.layers import EPSILON, jax_causal_attention

Design = Callable[[Any], Callable[[Any], Any]]


class _Layers:
    """What our `nn` and PyTorch's spell alike."""

    def __init__(self, nn: Any) -> None:
        self._nn, self.layers = nn, list[Any]()

    def _add(self, name: str, *args: Any, **kwargs: Any) -> Any:
        self.layers.append(getattr(self._nn, name)(*args, **kwargs))
        return self.layers[-1]

    def conv(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
        sizes = inputs, outputs, kernel, stride, kernel // 2
        return self._add("Conv2d", *sizes, groups=groups, bias=False)

    def linear(self, inputs: int, outputs: int, bias: bool = True) -> Any:
        return self._add("Linear", inputs, outputs, bias)

    def batch_norm(self, width: int) -> Any:
        return self._add("BatchNorm2d", width)

    def group_norm(self, groups: int, width: int) -> Any:
        return self._add("GroupNorm", groups, width)

    def rms_norm(self, width: int) -> Any:
        return self._add("RMSNorm", width, EPSILON)

    def embedding(self, count: int, width: int) -> Any:
        return self._add("Embedding", count, width)

    def relu(self, x: Any) -> Any:
        return x.relu()

    def mean_pool(self, x: Any) -> Any:
        return x.mean((2, 3))

    def swapped(self, x: Any) -> Any:
        return x.transpose(1, 2)

    def pixels(self, x: Any) -> Any:
        return x.permute(0, 2, 3, 1)

    def rows(self, x: Any) -> Any:
        return x

    images = rows


class Ours(_Layers):
    def __init__(self, design: Design) -> None:
        from tinygrad import Tensor, nn

        super().__init__(nn)
        self.relu6, self.silu = Tensor.relu6, Tensor.silu
        self.constant = lambda array: array  # a tensor would count as a weight
        self._forward = design(self)
        del self._nn

    def __call__(self, x: Any) -> Any:
        return self._forward(x)

    def doubled(self, x: Any) -> Any:
        return x.interpolate((2 * x.shape[2], 2 * x.shape[3]), mode="nearest")

    def joined(self, a: Any, b: Any, axis: int = 1) -> Any:
        return a.cat(b, dim=axis)

    def attention(self, q: Any, k: Any, v: Any) -> Any:
        return q.scaled_dot_product_attention(k, v, is_causal=True, enable_gqa=True)


def in_torch(design: Design) -> Any:
    import torch
    from torch.nn import functional

    class Kit(_Layers):
        relu6, silu = staticmethod(functional.relu6), staticmethod(functional.silu)
        constant = staticmethod(torch.tensor)

        def images(self, x: Any) -> Any:
            return x.contiguous(memory_format=torch.channels_last)

        def doubled(self, x: Any) -> Any:
            return functional.interpolate(x, scale_factor=2.0)

        def joined(self, a: Any, b: Any, axis: int = 1) -> Any:
            return torch.cat((a, b), axis)

        def attention(self, q: Any, k: Any, v: Any) -> Any:
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    module, kit = torch.nn.Module(), Kit(torch.nn)
    module.forward, module.layers = design(kit), torch.nn.ModuleList(kit.layers)
    return module


class InJax:
    """Channels are last. Batch norm keeps no running statistics, which no loss depends on."""

    def __init__(self, design: Design) -> None:
        import jax

        self._jax, self._count, self._weights = jax, 0, dict[str, Any]()
        self.relu, self.relu6, self.silu = jax.nn.relu, jax.nn.relu6, jax.nn.silu
        self.constant = jax.numpy.asarray
        self._forward = design(self)

    def __call__(self, weights: dict[str, Any], x: Any) -> tuple[Any, dict[str, Any]]:
        self._weights = weights
        return self._forward(x), {name: x for name, x in weights.items() if ".running_" in name}

    def _add(self, layer: Callable[[Any, Any, Any], Any]) -> Any:
        name, self._count = f"layers.{self._count}", self._count + 1
        return lambda x: layer(x, *(self._weights.get(f"{name}.{n}") for n in ("weight", "bias")))

    def conv(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
        padding, layouts = [(kernel // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        options = (stride, stride), padding, None, None, layouts, groups
        return self._add(lambda x, w, _: self._jax.lax.conv_general_dilated(x, w, *options))

    def linear(self, inputs: int, outputs: int, bias: bool = True) -> Any:
        return self._add(lambda x, w, b: x @ w + b if bias else x @ w)

    def _normalized(self, x: Any, axes: tuple[int, ...]) -> Any:
        variance = x.var(axes, keepdims=True)
        return (x - x.mean(axes, keepdims=True)) * self._jax.lax.rsqrt(variance + EPSILON)

    def batch_norm(self, width: int) -> Any:
        return self._add(lambda x, w, b: self._normalized(x, (0, 1, 2)) * w + b)

    def group_norm(self, groups: int, width: int) -> Any:
        def layer(x: Any, w: Any, b: Any) -> Any:
            grouped = x.reshape(len(x), -1, groups, width // groups)
            return self._normalized(grouped, (1, 3)).reshape(x.shape) * w + b

        return self._add(layer)

    def rms_norm(self, width: int) -> Any:
        rsqrt = self._jax.lax.rsqrt
        return self._add(lambda x, w, _: x * rsqrt((x * x).mean(-1, keepdims=True) + EPSILON) * w)

    def embedding(self, count: int, width: int) -> Any:
        return self._add(lambda x, w, _: w.T[x])

    def images(self, x: Any) -> Any:
        return x.transpose(0, 2, 3, 1)

    def mean_pool(self, x: Any) -> Any:
        return x.mean((1, 2))

    def doubled(self, x: Any) -> Any:
        return x.repeat(2, 1).repeat(2, 2)

    def joined(self, a: Any, b: Any, axis: int = -1) -> Any:
        return self._jax.numpy.concatenate((a, b), axis)

    def swapped(self, x: Any) -> Any:
        return x.swapaxes(1, 2)

    def attention(self, q: Any, k: Any, v: Any) -> Any:
        return jax_causal_attention(q, *(x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v)))

    def rows(self, x: Any) -> Any:
        return x.reshape(-1, x.shape[-1])

    pixels = rows
