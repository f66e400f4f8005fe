"""Training scripts as tinygrad's users write them, in its current style and in its older one."""

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, TinyJit, nn
from tinygrad.helpers import getenv, trange
from tinygrad.nn.optim import SGD
from tinygrad.nn.state import get_parameters


@pytest.fixture
def stripes():
    """Noisy uint8 images whose class is the height of a bright stripe."""
    Tensor.manual_seed(0)
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=96, dtype=np.uint8)
    images = rng.integers(64, size=(96, 1, 8, 8), dtype=np.uint8)
    images[np.arange(96), 0, 2 + labels] = 255
    return images, labels


def test_the_current_style(device, stripes):
    class Classifier:
        def __init__(self):
            self.layers = [
                nn.Conv2d(1, 4, 3),
                Tensor.relu,
                nn.BatchNorm(4, momentum=0.5),
                Tensor.max_pool2d,
                lambda x: x.flatten(1),
                nn.Linear(36, 4),
            ]
            self.temperature = Tensor([2.0]).is_param_(False)

        def __call__(self, x):
            return x.sequential(self.layers) / self.temperature

        @TinyJit
        @Context(TRAINING=1)
        def train_step(self, X, Y):
            opt.zero_grad()
            picks = Tensor.randint(getenv("PICKS_PER_STEP", 16), high=X.shape[0])
            loss = self(X[picks]).sparse_categorical_crossentropy(Y[picks]).backward()
            return loss.realize(*opt.schedule_step())

        @TinyJit
        def accuracy(self, X, Y):
            return (self(X).argmax(axis=1) == Y).mean() * 100

    X, Y = map(Tensor, stripes)
    model = Classifier()
    opt = nn.optim.Adam(nn.state.get_parameters(model), lr=0.03)
    assert model.accuracy(X[64:], Y[64:]).item() < 60
    losses = []
    for _ in (progress := trange(30)):
        GlobalCounters.reset()
        losses.append(model.train_step(X[:64], Y[:64]))
        progress.set_description(f"loss {losses[-1].item():.2f}")
    assert losses[-1].item() < losses[0].item() / 10
    assert model.accuracy(X[64:], Y[64:]).item() == 100
    assert model.temperature.item() == 2


def test_the_older_style(stripes, wrap):
    class Perceptron:
        def __init__(self):
            self.hidden = Tensor.scaled_uniform(64, 16, requires_grad=True)
            self.out = Tensor.glorot_uniform(16, 4)
            self.scale = Tensor([1 / 255], requires_grad=False)

        def forward(self, x):
            x = (x.reshape(-1, 64) * self.scale).dot(self.hidden).leaky_relu().dropout(0.1)
            return x.dot(self.out).log_softmax()

    images, labels = stripes
    model = Perceptron()
    opt = SGD(get_parameters(model), lr=0.1, momentum=0.9)

    @wrap
    def train_step(x, one_hot):
        loss = -(model.forward(x) * one_hot).sum(axis=1).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        return loss.realize()

    def accuracy():
        Tensor.no_grad = True
        guesses = model.forward(Tensor(images[64:])).numpy().argmax(axis=1)
        Tensor.no_grad = False
        return (guesses == labels[64:]).mean()

    assert accuracy() < 0.6
    with Tensor.train():
        for step in range(40):
            picks = np.random.default_rng(step).integers(64, size=16)
            one_hot = np.eye(4, dtype=np.float32)[labels[picks]]
            train_step(Tensor(images[picks], requires_grad=False), Tensor(one_hot))
            opt.lr.assign(opt.lr * 0.99).realize()
    assert accuracy() == 1
    assert opt.lr.numpy() == pytest.approx([0.1 * 0.99**40], rel=1e-5)
