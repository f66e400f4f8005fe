"""A matrix product, a softmax and causal attention, written as tile kernels.

python examples/tile_kernels.py

Each runs on the default device, which DEV chooses, and is compared with the built-in op.
"""

import argparse
import math

from tinygrad import Tensor, tile


@tile.kernel
def matmul(a: Tensor, b: Tensor) -> Tensor:
    out = tile.empty(a.shape[0], b.shape[1], dtype=a.dtype)
    for i, j in tile.parallel(*out.shape):
        total = tile.zeros(i, j)
        for k in tile.sequential(a.shape[1]):
            total += a[i, k] @ b[k, j]
        out[i, j] = total
    return out


@tile.kernel
def softmax(x: Tensor) -> Tensor:
    out = tile.empty(*x.shape, dtype=x.dtype)
    for i in tile.parallel(len(x)):
        powers = (x[i, :] - x[i, :].max(1, keepdim=True)).exp()
        out[i, :] = powers * (1 / powers.sum(1, keepdim=True))
    return out


@tile.kernel
def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Over (batch, heads, tokens, width). The softmax is online, so no score is stored."""
    out = tile.empty(*q.shape[:-1], v.shape[-1], dtype=q.dtype)
    for b, h, i in tile.parallel(*q.shape[:-1]):
        top, total = tile.full((b, h, i, 1), -math.inf), tile.zeros(b, h, i, 1)
        result = tile.zeros(b, h, i, v.shape[-1])
        for j in tile.sequential(i.end):
            scores = q[b, h, i] @ k[b, h, j].transpose(-1, -2) * q.shape[-1] ** -0.5
            scores = (j.index <= i.index[:, None]).where(scores, -math.inf)
            new_top = top.maximum(scores.max(-1, keepdim=True))
            weights, fading = (scores - new_top).exp(), (top - new_top).exp()
            total.assign(total * fading + weights.sum(-1, keepdim=True))
            result.assign(result * fading + weights @ v[b, h, j])
            top.assign(new_top)
        out[b, h, i] = result / total
    return out


def main() -> None:
    argparse.ArgumentParser(description="Compare three tile kernels with our own.").parse_args()
    x, (q, k, v) = Tensor.randn(200, 200), Tensor.randn(3, 2, 4, 200, 32).unbind(0)
    pairs = {
        "matmul": (matmul(x, x), x @ x),
        "softmax": (softmax(x), x.softmax(1)),
        "attention": (attention(q, k, v), q.scaled_dot_product_attention(k, v, is_causal=True)),
    }
    for name, (ours, built_in) in pairs.items():
        print(f"{name}: {(ours - built_in).abs().max().item():.7f} from the built-in op")


if __name__ == "__main__":
    main()
