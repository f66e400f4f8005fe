"""A program may end with work pending, and may compute while Python exits."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from tinygrad.runtime import registry

BUSY = """
    import atexit, itertools, threading
    atexit.register(lambda: print((weights.to(x.device) * 3).tolist()[1]))  # it runs last

    from tinygrad import Tensor, nn
    nn.state.safe_save({"w": Tensor([1.0, 2.0])}, "w.safetensors")
    weights = nn.state.safe_load("w.safetensors")["w"]
    x, has_begun = Tensor([1.0] * 4096).realize(), threading.Event()

    def compile_for_ever():
        for size in itertools.count(3):
            (Tensor([1.0] * size) + 1).tolist()
            has_begun.set()

    def outlive_the_main_thread():
        threading.main_thread().join()
        print((x * 3).tolist()[1])

    for _ in range(20):
        x = (x * 1).realize()
    pending = x + 1
    threading.Thread(target=compile_for_ever, daemon=True).start()
    threading.Thread(target=outlive_the_main_thread).start()
    has_begun.wait()
"""
LATE = """
    import atexit

    @atexit.register
    def compute():
        from tinygrad import Tensor
        from tinygrad.runtime.registry import available
        print(*{(Tensor([1.0, 2.0], device) * 3).tolist()[1] for device in available()})
"""


def test_exit_is_quiet_with_handlers_threads_and_work_pending(device, run_script, tmp_path):
    words = run_script(BUSY, quiet=True, cwd=tmp_path, DEV=device, CACHE="0")
    assert words == ["3.0", "6.0"]


def test_the_first_use_may_be_in_an_exit_handler(run_script):
    assert run_script(LATE, quiet=True, CACHE="0") == ["6.0"]


def test_threads_that_start_a_device_together_get_the_same_one(monkeypatch):
    together = threading.Barrier(2)

    class Slow:
        def __init__(self, name):
            with contextlib.suppress(threading.BrokenBarrierError):
                together.wait(0.2)

    monkeypatch.setattr("tinygrad.runtime.cpu.HostRuntime", Slow)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(registry.runtime_for, ["NUMPY:9137"] * 2)
    assert first is second
