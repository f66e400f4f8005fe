"""What users do, with NumPy as the only oracle, so that it also runs under Wine and QEMU."""

import functools
import gzip
import http.server
import signal
import threading

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, fetch, models, nn, scan, while_loop


def trainer():
    Tensor.manual_seed(0)
    model = [nn.Conv2d(1, 4, 3), nn.Linear(4 * 36, 3)]
    opt = nn.optim.Adam(nn.state.get_parameters(model), 0.01)
    x, y = Tensor.randn(16, 1, 8, 8).realize(), Tensor.randint(16, high=3).realize()

    @TinyJit
    @Tensor.train()
    def step():
        opt.zero_grad()
        loss = model[1](model[0](x).relu().flatten(1)).cross_entropy(y).backward()
        opt.step()
        return loss

    return {"model": model, "opt": opt}, step


def test_a_run_resumes_from_a_checkpoint_that_it_goes_on_to_replace(tmp_path):
    with Context(DEV="NUMPY"):
        _, step = trainer()
        wanted = [step().item() for _ in range(6)]
    path, losses = tmp_path / "l'été ☃.ckpt", []
    for _ in range(3):
        parts, step = trainer()
        if losses:
            nn.state.load_checkpoint(parts, path)
        losses += [step().item() for _ in range(2)]
        nn.state.save_checkpoint(parts, path)
    np.testing.assert_allclose(losses, wanted, 1e-4)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("code", np.typecodes["AllInteger"])
def test_each_of_c_s_integers_has_a_dtype(code):
    array = np.arange(3, dtype=code)
    doubled = (Tensor(array) * 2).numpy()
    assert doubled.dtype == array.dtype and doubled.tolist() == [0, 2, 4]


def test_loops_run_natively():
    total, _ = scan(lambda total, x: (total + x, total), Tensor(0.0), Tensor.arange(100).float())
    assert total.item() == 4950
    assert while_loop(lambda n: n < 1000, lambda n: n * 3, Tensor(1)).item() == 2187


def test_a_language_model_is_saved_loaded_and_generates(tmp_path):
    options = {"model_type": "llama", "vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1}
    options |= {"intermediate_size": 64, "num_attention_heads": 2, "max_position_embeddings": 32}
    Tensor.manual_seed(0)
    models.from_config(options).save_pretrained(tmp_path)
    with Context(DEV="NUMPY"):
        wanted = list(models.from_pretrained(tmp_path).generate([1, 2, 3], 5, temperature=0))
    model = models.from_pretrained(tmp_path)
    model.save_pretrained(tmp_path)
    assert list(model.generate([1, 2, 3], 5, temperature=0)) == wanted and len(wanted) == 5


def test_fetch_downloads_and_unpacks(tmp_path):
    (tmp_path / "data.gz").write_bytes(gzip.compress(data := b"a\r\nb\n\x1a\0"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/data.gz"
        assert fetch(url, tmp_path / "data", gunzip=True).read_bytes() == data


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_native_code_that_would_never_end(threads):
    def count_to(end):
        start = Tensor.zeros(100_000)
        return while_loop(lambda x: x[0] != end, lambda x: x + 1, start).sum().item()

    with Context(THREADS=threads):
        assert count_to(Tensor([2.0]).realize()[0]) == 200_000
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
            count_to(Tensor([-1.0]).realize()[0])
        assert count_to(Tensor([3.0]).realize()[0]) == 300_000


def test_a_second_process_compiles_nothing_and_the_viewer_writes_its_page(run_script, tmp_path):
    script = """
        import sys
        from tinygrad import Tensor
        from tinygrad.runtime import llvm

        compile_object = llvm.compile_object
        llvm.compile_object = lambda *args: print("compiled") or compile_object(*args)
        print((Tensor([[1.0, 2.0]]) @ Tensor([[3.0], [4.0]])).item())
    """
    places = {"DEV": "CPU", "CACHE_DIR": tmp_path / "é"}
    assert run_script(script, quiet=True, **places)[0] == "compiled"
    assert run_script(script, quiet=True, **places) == ["11.0"]
    (page := tmp_path / "page.html").write_text("old")
    assert "11.0" in run_script(script, VIZ=page, DEBUG=2, **places)
    assert "<script" in page.read_text(encoding="utf-8")
