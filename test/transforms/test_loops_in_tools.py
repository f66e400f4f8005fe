"""DEBUG, the viewer, BEAM and the disk cache, on programs that have loops."""

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, scan, while_loop


def program():
    w, xs = (Tensor(np.full(shape, 0.01, "f")) for shape in ((16, 16), (7, 4, 16)))
    last, _ = scan(lambda h, x: ((h @ w + x).tanh(), None), xs[0], xs)
    count = while_loop(lambda n: n < 5, lambda n: n + 1, 0)
    return last.sum().gradient(w)[0] * count


@pytest.mark.parametrize(
    "settings", [{"DEBUG": 7}, {"BEAM": 1, "BEAM_SECONDS": 0.05}, {"NOOPT": 1}]
)
def test_a_tool_changes_no_result(settings):
    expected = program().numpy()
    with Context(**settings):
        np.testing.assert_allclose(program().numpy(), expected, rtol=1e-5)


def test_a_kernel_of_a_body_has_one_line_and_counts_for_each_step(compiled_device, capsys):
    xs, first = Tensor(np.ones((50, 3), "f")), Tensor([0.0, 1.0, 2.0])
    GlobalCounters.reset()
    with Context(DEBUG=2):
        assert scan(lambda c, x: (c + x, None), first, xs)[0].tolist() == [50, 51, 52]
    assert capsys.readouterr().err.split("costliest")[0].count("map_3") == 3  # in, step and out
    assert (GlobalCounters.kernel_count, GlobalCounters.global_ops) == (52, 150)


def test_the_viewer_writes_its_page(tmp_path, run_script):
    script = """
        from tinygrad import Tensor, nn
        print(nn.GRU(4, 8)(x := Tensor.ones(5, 2, 4))[0].sum().gradient(x)[0].numpy().shape[0])
    """
    assert run_script(script, VIZ=tmp_path / "page.html") == ["5"]
    assert (tmp_path / "page.html").stat().st_size > 10_000


def test_a_second_process_finds_the_loop_in_the_disk_cache(run_script):
    script = """
        import sys
        from tinygrad import Tensor, scan
        print(scan(lambda c, x: (c * x, None), 1, Tensor([2, 3, 4]), reverse=True)[0].item())
        print("tinygrad.compiler.driver" in sys.modules)
    """
    run_script(script)
    assert run_script(script) == ["24", "False"]
