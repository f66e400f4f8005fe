"""Functions exported to C give what they give in Python, with both compilers and a sanitizer."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from checkers import missing

from extra.run_export import Running, build
from tinygrad import Context, Tensor, TinyJit, Variable, export_c, nn, scan, while_loop
from tinygrad.errors import JitError
from tinygrad.runtime.host import runnable_targets

SANITIZED = ("-fsanitize=address", "-g")


def built(folder, compiler="gcc", *options):
    if not shutil.which(compiler):
        missing(f"{compiler} is not installed")
    return build(folder, compiler, *options)


def agree(exported, function, *arguments):
    """A symbol among the arguments goes to C as its value."""
    results = function(*arguments)
    expected = [x.numpy() for x in (results if isinstance(results, tuple | list) else [results])]
    given = [x.numpy() if isinstance(x, Tensor) else np.int64(int(x)) for x in arguments]
    for ours, theirs in zip(exported(given, expected), expected, strict=True):
        assert exported.status == 0
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5)


class Network:
    def __init__(self):
        Tensor.manual_seed(0)
        self.convs = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)
        self.norm, self.head = nn.BatchNorm(32), nn.Linear(32, 37)

    def __call__(self, images):
        x = self.norm(self.convs[1](self.convs[0](images.float() / 255).relu())).max_pool2d()
        x = x.flatten(2).transpose(1, 2)
        logits = self.head(x.scaled_dot_product_attention(x, x).gelu().mean(1))
        return logits.softmax(), logits.half().sort()[0], logits > 0


def images():
    return Tensor.randint(2, 3, 22, 18, high=256, dtype="uint8").realize()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("target", ["native", *runnable_targets()])
def test_a_network_builds_without_warnings_and_is_clean(tmp_path, compiler, target):
    export_c(model := Network(), [images()], tmp_path, target=target)
    with Running(built(tmp_path, compiler, *SANITIZED), threads=3) as exported:
        like = [x.numpy() for x in model(images())]
        for x in (images(), images()):
            chances, ordered, _ = exported([x.numpy()], like)
            np.testing.assert_allclose(chances, model(x)[0].numpy(), rtol=1e-4)
            np.testing.assert_allclose(ordered, model(x)[1].numpy(), atol=1e-3)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_avx512_builds_on_any_x86(tmp_path, compiler):
    if "x86-64" not in runnable_targets():
        pytest.skip("it needs a compiler for x86")
    export_c(Network(), [images()], tmp_path, target="avx512")
    done = subprocess.run([built(tmp_path, compiler), tmp_path / "model.weights", "1"], input=b"")
    assert done.returncode == (0 if "avx512" in runnable_targets() else 2)


def test_neon_runs_under_qemu(tmp_path):
    model = Network()
    export_c(chances := lambda x: model(x)[0], [images()], tmp_path, target="neon")
    if not shutil.which("qemu-aarch64"):
        missing("qemu-user is not installed")
    program = built(tmp_path, "aarch64-linux-gnu-gcc", "-static")
    with Running(program, emulator=["qemu-aarch64"]) as exported:
        agree(exported, chances, images())


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_integers_wrap_without_flags(tmp_path, compiler):
    def wraps(x):
        return x + 1 > x, x * 3 // 3, x.cast("uint16") * x.cast("uint16")

    export_c(wraps, [x := Tensor([2**31 - 1])], tmp_path)
    with Running(built(tmp_path, compiler)) as exported:
        agree(exported, wraps, x)


def test_a_decoder_keeps_its_cache_and_checks_its_arguments(tmp_path):
    table, cache, position = (
        nn.Embedding(50, 32),
        Tensor.zeros(4096, 32).contiguous(),
        Variable("at", 0, 4095),
    )

    def step(at, token):
        cache[at : at + 1] = x = table(token) + Tensor([0.125]) * at
        return x.scaled_dot_product_attention(cache[: at + 1], cache[: at + 1])

    export_c(step, [position.bind(5), Tensor([1])], tmp_path)
    assert not cache.numpy().any()
    assert (tmp_path / "model.weights").stat().st_size < 8000  # zeros are not stored
    like = [np.zeros((1, 32), np.float32)]
    with Running(built(tmp_path, "gcc", *SANITIZED)) as exported:
        for at in range(6):
            for arguments, status in [((4096, 1), 2), ((-1, 1), 2), ((0, 50), 3), ((0, -51), 3)]:
                exported([np.int64(arguments[0]), np.int32(arguments[1])], like)
                assert exported.status == status
            agree(exported, step, position.bind(at), Tensor([7 * at - 9]))


@pytest.mark.parametrize(("least", "width"), [(1, 8), (1, 600), (0, 600)])
def test_a_variable_size_takes_dense_tensors(tmp_path, least, width):
    layer, n = nn.Linear(width, 40), Variable("*/ #error", least, 70)

    def function(length, x):
        y = layer(x)
        return y.relu(), y.sum(1), y.transpose(1, 2).softmax()

    def rows(length):
        return Tensor.randn(3, 70, width)[:, : (own := n.bind(length))].contiguous(), own

    export_c(function, rows(9)[::-1], tmp_path)
    assert (
        "*/ #error" not in (tmp_path / "model.c").read_text() + (tmp_path / "model.h").read_text()
    )
    with Running(built(tmp_path, "clang", *SANITIZED)) as exported:
        for length in (70, 1, least, 33):
            agree(exported, function, *rows(length)[::-1])


def test_what_the_function_learnt_of_two_variables_is_checked(tmp_path):
    given = [Tensor([2.0]), Variable("a", 0, 9).bind(5), Variable("b", 0, 9).bind(2)]
    export_c(lambda x, a, b: x * (a - b) if a > b else x, given, tmp_path)
    with Running(built(tmp_path)) as exported:
        like = np.float32([2])
        assert exported([like, np.int64(9), np.int64(1)], [like])[0] == 16
        exported([like, np.int64(3), np.int64(3)], [like])
        assert exported.status == 2


@pytest.mark.parametrize("clears_first", [True, False])
def test_a_training_step_with_dropout_follows_python(tmp_path, clears_first):
    Tensor.manual_seed(3)
    layers = [nn.Linear(8, 32), nn.BatchNorm(32), lambda x: x.relu().dropout(0.3), nn.Linear(32, 3)]
    optimizer = nn.optim.AdamW(nn.state.get_parameters(layers), lr=0.01)

    @TinyJit
    @Tensor.train()
    def step(x, labels):
        if clears_first:
            optimizer.zero_grad()
        (loss := x.sequential(layers).cross_entropy(labels)).backward()
        optimizer.step()
        if not clears_first:
            optimizer.zero_grad()
        return loss

    x, labels = Tensor.randn(16, 8).realize(), Tensor.randint(16, high=3).realize()
    export_c(step, [x, labels], tmp_path)
    with Running(built(tmp_path, "gcc", *SANITIZED)) as exported:
        for _ in range(5):
            agree(exported, step, x, labels)
            exported([x.numpy(), labels.numpy() + 1], [np.float32(0)])
            assert exported.status == 3


def test_state_that_moves_and_gradients_that_add_up(tmp_path):
    window, w = Tensor.arange(5.0).realize(), Tensor([1.0, 2.0], requires_grad=True)
    (w * w).sum().backward()

    def function(x):
        window.assign(window.flip(0) + x.sum())
        (w * x).sum().backward()
        return window, w.grad

    export_c(function, [x := Tensor([1.0, 5.0])], tmp_path)
    with Running(built(tmp_path)) as exported:
        for _ in range(3):
            agree(exported, function, x)


def test_loops_and_refused_values(tmp_path):
    def function(x):
        _, totals = scan(lambda total, row: (total * 0.5 + row,) * 2, x[0], x)
        return totals, while_loop(lambda y: y.sum() < 100, lambda y: y * 2, x.abs()), x.inv()

    export_c(function, [x := Tensor([[1.0, 2.0], [3.0, 5.0]])], tmp_path)
    with Running(built(tmp_path, "clang", *SANITIZED)) as exported:
        agree(exported, function, x)
        exported([ones := np.ones((2, 2), np.float32)], [ones] * 3)
        assert exported.status == 3


def test_examples_that_are_one_tensor_or_unused_stay_inputs(tmp_path):
    def function(a, unused, b):
        return a - b, b, b

    export_c(function, [x := Tensor([1.0]), x, x], tmp_path)
    with Running(built(tmp_path)) as exported:
        agree(exported, function, Tensor([5.0]), x, Tensor([3.0]))


def test_open_refuses_a_wrong_weights_file(tmp_path):
    for name in ("other", "own"):
        export_c(nn.Linear(8, 8), [Tensor.ones(8)], tmp_path / name)
    program, own = built(tmp_path / "own"), (tmp_path / "own/model.weights").read_bytes()
    other = (tmp_path / "other/model.weights").read_bytes()
    swapped = own[:40] + own[48:56] + own[40:48] + own[56:]
    for data in (own, b"", own[:20], own[:-1], own + b"\0", other, own[:40] + other[40:], swapped):
        (path := tmp_path / "file").write_bytes(data)
        assert subprocess.run([program, path, "0"], input=b"").returncode == (data is not own) * 2


def test_two_models_share_a_process_and_nothing_is_global(tmp_path):
    for name, step in (("one", 1), ("ten", 10)):
        count = Tensor([0]).realize()
        export_c(lambda count=count, step=step: count.add_(step), [], tmp_path, name)
    (tmp_path / "main.cc").write_text("""
        #include <stdio.h>
        #include "one.h"
        #include "ten.h"
        int main() {
          one *a = one_open("one.weights", 2), *b = one_open("one.weights", 2);
          ten *c = ten_open("ten.weights", 2);
          int x, y, z; void *to[] = {&x, &y, &z};
          one_run(a, 0, to), one_run(a, 0, to), one_run(b, 0, to + 1), ten_run(c, 0, to + 2);
          printf("%d %d %d %d", x, y, z, one_run(a, 0, 0));
          one_close(a), one_close(b), ten_close(c);
        }""")

    def shell(command):
        return subprocess.check_output(command, shell=True, cwd=tmp_path, text=True)

    shell("gcc -std=c99 -fno-pic -c one.c ten.c && gcc -no-pie main.cc one.o ten.o -pthread")
    assert shell("./a.out") == "2 1 10 1"
    symbols = shell("nm one.o")
    assert not re.search(r" [bBdDC] ", symbols)
    assert set(re.findall(r" T (\w+)", symbols)) == {"one_open", "one_run", "one_close"}
    run = (tmp_path / "one.c").read_text().partition("one_open(")
    assert "alloc(" not in run[0] + run[2].partition("one_run(")[2]


def test_tensors_on_any_device_can_be_exported(tmp_path, device):
    export_c(layer := nn.Linear(5, 3), [x := Tensor.randn(2, 5)], tmp_path)
    with Running(built(tmp_path)) as exported:
        agree(exported, layer, x)


def test_a_first_call_may_set_up_state(tmp_path):
    state = {}

    def function(x):
        if not state:
            state["w"] = Tensor([3.0])
        return x * state["w"]

    export_c(function, [x := Tensor([2.0])], tmp_path)
    with Running(built(tmp_path)) as exported:
        agree(exported, function, x)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, n: x * np.random.rand(), "cannot be replayed"),
        (lambda x, n: x.item(), "cannot read"),
        (lambda x, n: x.add_(1), "writes to an argument"),
        (lambda x, n: (x, "text"), "returns a str"),
        (lambda x, n: x * int(n), "plain int"),
        (lambda x, n: x if n > 1 else -x, "'n' from 2 to 4"),
        (lambda x, n: x.to("CPU:1") + 1, "several devices"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_leaves_no_file(tmp_path, function, words):
    with pytest.raises(JitError, match=words), Context(DEV="CPU"):
        export_c(function, [Tensor([1.0]), Variable("n", 1, 4).bind(2)], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["", "my-model", "../up", "int", "tg_run", "x;", "é", "a\n"])
def test_a_name_must_be_an_identifier(tmp_path, name):
    with pytest.raises(ValueError, match="identifier"):
        export_c(Tensor.neg, [Tensor([1.0])], tmp_path, name)
