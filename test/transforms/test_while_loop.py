import signal

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit, jacobian, jvp, scan, vmap, while_loop
from tinygrad.errors import GradientError


def collatz(n):
    def step(state):
        n, count = state
        return (n % 2 == 0).where(n // 2, 3 * n + 1), count + 1

    return while_loop(lambda state: state[0] != 1, step, (n, 0))[1]


def root(a):
    return while_loop(lambda x: (x * x - a).abs().max() > 1e-5, lambda x: (x + a / x) / 2, a)


def test_it_runs_for_as_long_as_the_data_says(device):
    jitted = TinyJit(collatz)
    assert [jitted(Tensor(n)).item() for n in (6, 1, 27, 7)] == [8, 0, 111, 16]


def test_each_element_of_a_batch_ends_by_itself(device):
    assert vmap(collatz)(Tensor([6, 1, 27, 7])).tolist() == [8, 0, 111, 16]
    assert vmap(vmap(collatz))(Tensor([[6, 1], [2, 7]])).tolist() == [[8, 0], [1, 16]]


def test_within_a_scan_and_around_one(device):
    assert scan(lambda c, n: (c + collatz(n), c), 0, Tensor([6, 7, 1]))[1].tolist() == [0, 8, 24]

    def thrice(x):
        return scan(lambda c, _: (c * 2, None), x, length=3)[0]

    assert while_loop(lambda x: x < 100, thrice, 1).item() == 512


def test_on_a_sharded_tensor():
    found = root(Tensor([4.0, 9.0, 16.0]).shard(("CPU", "CPU:1"), 0))
    np.testing.assert_allclose(found.numpy(), [2, 3, 4], rtol=1e-5)


def test_forward_mode_passes_through_and_a_gradient_is_refused():
    a = Tensor([4.0, 9.0])
    np.testing.assert_allclose(jvp(root, (a,), (a,))[1].numpy(), [1, 1.5], rtol=1e-4)
    found = jacobian(lambda a: root(a).sum())(a)
    np.testing.assert_allclose(found.numpy(), [1 / 4, 1 / 6], rtol=1e-4)
    with pytest.raises(GradientError, match=r"while_loop: .* Use scan"):
        root(a).sum().gradient(a)
    np.testing.assert_allclose((root(a.detach()) * a).sum().gradient(a)[0].numpy(), [2, 3], 1e-5)


def test_each_step_draws_anew():
    Tensor.manual_seed(0)
    _, tries = while_loop(lambda c: c[0] < 0.99, lambda c: (Tensor.rand(), c[1] + 1), (0.0, 0))
    assert tries.item() > 1
    assert (
        while_loop(lambda n: (Tensor.rand() < 0.99) & (n < 5000), lambda n: n + 1, 0).item() < 5000
    )


@pytest.mark.parametrize("ending", ["x.realize()", "w.assign(x + w).realize()"])
def test_ctrl_c_stops_an_endless_loop(run_script, ending):
    script = f"""
        import os, signal, threading
        from tinygrad import Tensor, while_loop
        w = Tensor(1.0).realize()
        def run(limit):
            x = while_loop(lambda x: x < limit, lambda x: x * w, Tensor(1.0))
            {ending}
        run(0.0)
        w.assign(1.0).realize()
        threading.Timer(0.3, os.kill, (os.getpid(), {int(signal.SIGINT)})).start()
        try:
            run(2.0)
        except KeyboardInterrupt:
            print(while_loop(lambda x: x < 3, lambda x: x + 1, 0).item())
    """
    assert run_script(script) == ["3"]
