"""The three trained models in JAX, and a jitted step of AdamW that donates its state.

A model maps (weights, inputs) to the logits and the new values of its running statistics. Weights
keep their names, and are laid out as JAX programs have them: (in, out), and channels last.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from extra.bench.rows.base import Array
from extra.bench.rows.layers import EPSILON, jax_causal_attention, jax_layernorm

Weights = dict[str, Any]
Model = Callable[[Weights, Any], tuple[Any, Weights]]

BETA1, BETA2, ADAM_EPSILON, MOMENTUM = 0.9, 0.999, 1e-8, 0.1
TABLES = ("characters.weight", "positions.weight")


def _linear(weights: Weights, name: str, x: Any) -> Any:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def mlp(weights: Weights, x: Any) -> tuple[Any, Weights]:
    last = len(weights) // 2 - 1
    for i in range(last):
        x = jax.nn.relu(_linear(weights, f"layers.{i}", x))
    return _linear(weights, f"layers.{last}", x), {}


def cnn(weights: Weights, images: Any) -> tuple[Any, Weights]:
    running = {}

    def block(name: str, x: Any) -> Any:
        kernel, layouts = weights[f"{name}.conv.weight"], ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layouts)
        mean, variance, count = x.mean((0, 1, 2)), x.var((0, 1, 2)), x.size // x.shape[-1]
        for kind, value in (("mean", mean), ("var", variance * count / (count - 1))):
            key = f"{name}.norm.running_{kind}"
            running[key] = (1 - MOMENTUM) * weights[key] + MOMENTUM * value
        scale = weights[f"{name}.norm.weight"] * jax.lax.rsqrt(variance + EPSILON)
        return jax.nn.relu((x - mean) * scale + weights[f"{name}.norm.bias"])

    def pool(x: Any) -> Any:
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    x = pool(block("first", images.transpose(0, 2, 3, 1).astype(jnp.float32) / 255))
    x = pool(block("third", block("second", x)))
    return _linear(weights, "head", x.transpose(0, 3, 1, 2).reshape(len(x), -1)), running


def gpt(weights: Weights, tokens: Any, heads: int) -> tuple[Any, Weights]:
    def norm(name: str, x: Any) -> Any:
        return jax_layernorm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = weights["characters.weight"][tokens] + weights["positions.weight"]
    batch, length, width = x.shape
    x = x.reshape(batch * length, width)
    for i in range(sum(name.endswith(".qkv.weight") for name in weights)):
        block = f"blocks.{i}"
        mixed = _linear(weights, f"{block}.qkv", norm(f"{block}.attention_norm", x))
        query, key, value = mixed.reshape(batch, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        attended = jax_causal_attention(query, key, value).swapaxes(1, 2).reshape(x.shape)
        x = x + _linear(weights, f"{block}.project", attended)
        hidden = jax.nn.gelu(_linear(weights, f"{block}.up", norm(f"{block}.mlp_norm", x)))
        x = x + _linear(weights, f"{block}.down", hidden)
    return _linear(weights, "head", norm("norm", x)), {}


def _laid_out(name: str, weight: Array) -> Array:
    if weight.ndim == 4:
        return weight.transpose(2, 3, 1, 0)
    return weight if name in TABLES else weight.T


def make_train_step(
    model: Model, weights: Mapping[str, Array], rate: float, decay: float
) -> Callable[[Any, Any], Any]:
    floats = {name: _laid_out(name, w) for name, w in weights.items() if w.dtype.kind == "f"}
    trained = {name: weight for name, weight in floats.items() if ".running_" not in name}
    running = {name: weight for name, weight in floats.items() if name not in trained}
    zeros = {name: np.zeros_like(weight) for name, weight in trained.items()}
    # Copies, since each donated array needs a buffer of its own.
    state = jax.device_put(jax.tree.map(np.copy, (trained, running, zeros, zeros, np.float32(0))))

    def loss_of(trained: Weights, running: Weights, x: Any, y: Any) -> tuple[Any, Weights]:
        logits, running = model(trained | running, x)
        chosen = jnp.take_along_axis(jax.nn.log_softmax(logits), y.reshape(-1, 1), axis=1)
        return -chosen.mean(), running

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        trained, running, means, squares, steps = state
        (loss, running), grads = jax.value_and_grad(loss_of, has_aux=True)(trained, running, x, y)
        steps += 1
        means = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, means, grads)
        squares = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, squares, grads)
        step_size, correction = rate / (1 - BETA1**steps), 1 / (1 - BETA2**steps)

        def moved(weight: Any, mean: Any, square: Any) -> Any:
            direction = mean / (jnp.sqrt(square * correction) + ADAM_EPSILON)
            return weight * (1 - rate * decay) - step_size * direction

        return (jax.tree.map(moved, trained, means, squares), running, means, squares, steps), loss

    def train_step(x: Any, y: Any) -> Any:
        nonlocal state
        state, loss = update(state, x, y)
        return loss  # one program makes all of its results, so the loss is ready when they are

    return train_step
