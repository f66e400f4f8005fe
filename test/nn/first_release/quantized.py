"""Run by the first release, this wrote quantized.model and quantized.ckpt."""

from pathlib import Path

import numpy as np

from tinygrad import Tensor, nn
from tinygrad.nn.quant_formats import FORMATS
from tinygrad.nn.quantized import QuantizedLinear, QuantizedWeight

# Q4_0 had one layout for an even count of blocks, and another for an odd one.
WIDTHS = [("Q8_0", 64), ("Q4_0", 64), ("Q4_0", 96), ("Q4_K", 512), ("Q5_K", 512), ("Q6_K", 512)]


def blocks(kind, columns, seed):
    """Each pair of bytes is a finite float16, as those that are scales must be."""
    shape = 3, columns // FORMATS[kind].values * FORMATS[kind].nbytes // 2
    pairs = np.random.RandomState(seed).randint(0, 1 << 16, shape).astype(np.uint16)
    return np.where(pairs & 0x7C00 == 0x7C00, pairs ^ 0x4000, pairs).view(np.uint8)


def parts(seed):
    model = [
        QuantizedLinear(QuantizedWeight(Tensor(blocks(kind, columns, seed)), kind), Tensor.zeros(3))
        for kind, columns in WIDTHS
    ]
    return {"model": model, "optimizer": nn.optim.Adam(nn.state.get_parameters(model), 0.5)}


def step(model, optimizer):
    with Tensor.train():
        optimizer.zero_grad()
        sum((layer.bias - n).square().sum() for n, layer in enumerate(model, 1)).backward()
        optimizer.step()


if __name__ == "__main__":
    step(**(saved := parts(0)))
    folder = Path(__file__).parent
    nn.state.safe_save(nn.state.get_state_dict(saved["model"]), folder / "quantized.model")
    nn.state.save_checkpoint(saved, folder / "quantized.ckpt")
