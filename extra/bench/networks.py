"""Our side of the training rows that are not examples: the examples' designs, at any size."""

from itertools import pairwise

from examples import mnist
from tinygrad import Tensor, nn


class MLP:
    def __init__(self, widths: tuple[int, ...]) -> None:
        self.layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer(x).relu()
        return self.layers[-1](x)


class CNN(mnist.CNN):
    def __init__(
        self, image: tuple[int, int, int], widths: tuple[int, int, int], classes: int
    ) -> None:
        channels, height, width = image
        blocks = (mnist.ConvBlock(*pair) for pair in pairwise((channels, *widths)))
        self.first, self.second, self.third = blocks
        self.head = nn.Linear(widths[-1] * (height // 4) * (width // 4), classes)


class Block:
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        query, key, value = (
            part.reshape(batch, length, self.heads, width // self.heads).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        )
        attended = query.scaled_dot_product_attention(key, value, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).reshape(batch, length, width))
        return x + self.down(self.up(self.mlp_norm(x)).gelu())


class Transformer:
    def __init__(self, vocabulary: int, length: int, width: int, heads: int, layers: int) -> None:
        self.characters = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(length, width)
        self.blocks = [Block(width, heads) for _ in range(layers)]
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def __call__(self, tokens: Tensor) -> Tensor:
        x = self.characters(tokens) + self.positions.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))
