"""L-BFGS against PyTorch's, and on a valley that needs its line search."""

import numpy as np
import pytest
import torch

from tinygrad import Tensor, TinyJit, distributed, nn

START = [np.array([[0.5, -1.0], [2.0, 0.1]]), np.array([1.5])]


def closure_of(optimizer, loss):
    def closure():
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    return closure


def bowl(a, b):
    return (a - b).cosh().sum() + (a @ a.T).square().sum() / 8 + (b - 1).square().sum()


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
def test_its_moves_are_pytorchs(wrap):
    settings = {"lr": 0.7, "max_iter": 4, "history_size": 3}
    ours, theirs = [Tensor(x) for x in START], [torch.tensor(x, requires_grad=True) for x in START]
    optimizer, oracle = nn.optim.LBFGS(ours, **settings), torch.optim.LBFGS(theirs, **settings)
    closure = wrap(closure_of(optimizer, lambda: bowl(*ours)))
    for _ in range(3):
        expected = oracle.step(closure_of(oracle, lambda: bowl(*theirs)))
        assert optimizer.step(closure).item() == pytest.approx(expected.item(), rel=1e-9)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), rtol=1e-8)


def test_the_line_search_follows_rosenbrocks_valley_and_a_checkpoint_resumes_it(tmp_path):
    def build():
        w = Tensor([-1.2, 1.0], dtype="float64")
        optimizer = nn.optim.LBFGS([w], line_search_fn="strong_wolfe", history_size=5)
        loss = closure_of(optimizer, lambda: 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2)
        return w, optimizer, TinyJit(loss)

    (w, optimizer, closure), (twin, resumed, its_closure) = build(), build()
    optimizer.step(closure)
    nn.state.save_checkpoint({"optimizer": optimizer}, tmp_path / "run")
    nn.state.load_checkpoint({"optimizer": resumed}, tmp_path / "run")
    for _ in range(3):
        assert optimizer.step(closure).item() == resumed.step(its_closure).item()
    np.testing.assert_allclose([w.numpy(), twin.numpy()], 1, atol=1e-4)


def test_uses_that_would_train_wrongly_are_refused():
    optimizer = nn.optim.LBFGS([w := Tensor([1.0])])
    with pytest.raises(TypeError, match="mean loss"):
        distributed.data_parallel(optimizer)
    with pytest.raises(TypeError, match="closure"), Tensor.train():
        nn.optim.OptimizerGroup(optimizer).step()
    w.requires_grad = False
    with pytest.raises(RuntimeError, match="frozen"):
        optimizer.step(w.sum)
