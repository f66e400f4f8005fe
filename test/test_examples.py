"""The examples, run as a user runs them, on small generated data."""

import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import soundfile
from matplotlib.image import imread

from examples import mnist, pinn, train_gpt, vae
from tinygrad import Tensor, nn

ROOT = Path(__file__).parents[1]
# What follows a letter depends on the letters before it, so a bigram model cannot learn this.
TEXT = "the cat sat on the mat, and then the rat ate that hat.\n" * 40


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    """The examples save their checkpoints where they are run."""
    monkeypatch.chdir(tmp_path)


def run(example, *arguments):
    return subprocess.run(
        [sys.executable, ROOT / "examples" / example, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )


def figure(result, label):
    assert result.returncode == 0, result.stderr
    return float(re.search(rf"{label}: +([\d.]+)", result.stdout)[1])


def assert_fails_with_one_line(result, *phrases):
    assert result.returncode != 0
    [line] = result.stderr.splitlines()
    for phrase in phrases:
        assert phrase in line


@pytest.mark.slow
def test_gpt_beats_the_bigram_model_and_writes_its_words(tmp_path):
    path = tmp_path / "my text.txt"
    path.write_text(TEXT)
    result = run("train_gpt.py", path, "--steps", 200, "--sample", 150)
    assert figure(result, "held-out loss") < figure(result, "bigram loss") / 2
    generated = result.stdout.split("\n\n", 1)[1].removesuffix("\n")
    assert len(generated) == 150
    assert np.mean([word in TEXT.split() for word in generated.split()]) > 0.7


@pytest.mark.slow
def test_gpt_repeats_for_a_seed_on_the_shortest_text_allowed(tmp_path):
    path = tmp_path / "short.txt"
    path.write_text(TEXT[: train_gpt.MIN_CHARACTERS])
    first, again, other = (
        run("train_gpt.py", path, "--steps", 3, "--sample", 20, "--seed", seed)
        for seed in (1, 1, 2)
    )
    assert figure(first, "held-out loss") != figure(other, "held-out loss")
    assert first.stdout == again.stdout


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        pytest.param(None, "cannot read", id="missing"),
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(b"hello", "has only 5 characters", id="short"),
        pytest.param("café ".encode("latin-1") * 200, "not UTF-8", id="latin-1"),
        pytest.param(bytes(2000), "not UTF-8", id="binary"),
    ],
)
@pytest.mark.slow
def test_gpt_explains_a_bad_file_in_one_line(tmp_path, content, phrase):
    path = tmp_path / "input.txt"
    if content is not None:
        path.write_bytes(content)
    assert_fails_with_one_line(run("train_gpt.py", path), str(path), phrase)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_gpt_reads_text_with_a_byte_order_mark_and_crlf(tmp_path, encoding):
    text = TEXT + "naïve 🐈\n"
    path = tmp_path / "windows.txt"
    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode(encoding))
    assert train_gpt.read_text(path) == text


def test_the_default_text_repeats_no_paragraph():
    paragraphs = train_gpt.python_reference().split("\n\n")
    assert len(set(paragraphs)) == len(paragraphs) > 1000


def test_the_bigram_loss_is_the_entropy_of_the_next_character():
    coin_flips = np.random.default_rng(0).integers(2, size=20_000)
    loss = train_gpt.bigram_loss(coin_flips[:10_000], coin_flips[10_000:], 2)
    assert loss == pytest.approx(np.log(2), abs=0.01)
    alternating = np.arange(1000) % 2
    assert train_gpt.bigram_loss(alternating, alternating, 2) < 0.01


def write_stripes(folder, prefix, count):
    """Noisy images whose class is the height of a bright stripe."""
    rng = np.random.default_rng(count)
    labels = rng.integers(10, size=count, dtype=np.uint8)
    images = rng.integers(64, size=(count, 28, 28), dtype=np.uint8)
    images[np.arange(count), 4 + 2 * labels] = 255
    for name, array in {"images-idx3": images, "labels-idx1": labels}.items():
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (folder / f"{prefix}-{name}-ubyte").write_bytes(header + array.tobytes())


@pytest.mark.slow
def test_cnn_learns_to_tell_stripes_apart(tmp_path):
    write_stripes(tmp_path, "train", 300)
    write_stripes(tmp_path, "t10k", 130)
    untrained, trained = (run("mnist.py", "--data", tmp_path, "--steps", n) for n in (0, 60))
    assert figure(untrained, "test accuracy") < 50
    assert 95 < figure(trained, "test accuracy") <= 100


def test_cnn_explains_a_missing_folder_in_one_line(tmp_path):
    result = run("mnist.py", "--data", tmp_path / "absent")
    assert_fails_with_one_line(result, f"no folder {tmp_path / 'absent'}")


@pytest.mark.slow
def test_the_neural_ode_learns_the_pendulum():
    result = run("neural_ode.py")
    assert figure(result, "largest error") < 0.2 and abs(figure(result, "gravity") - 4) < 0.2


@pytest.mark.slow
def test_pinn_finds_the_solution_and_plots_it(tmp_path):
    result = run("pinn.py", "--steps", 1500, "--out", tmp_path / "u.png")
    assert figure(result, "largest error") < 0.01
    assert imread(tmp_path / "u.png")[..., :3].std() > 0


@pytest.mark.slow
def test_the_gaussian_process_finds_the_noise_and_plots_its_posterior(tmp_path):
    result = run("gaussian_process.py", "--out", tmp_path / "curve.png")
    assert figure(result, "noise") == pytest.approx(0.2, abs=0.05)
    assert imread(tmp_path / "curve.png")[..., :3].std() > 0


def test_the_exact_oscillation_solves_the_equation():
    t, h = np.linspace(0, 1, 50), 1e-5
    before, u, after = (pinn.exact(t + shift) for shift in (-h, 0, h))
    velocity, acceleration = (after - before) / (2 * h), (after - 2 * u + before) / h**2
    force = -2 * pinn.DAMPING * velocity - pinn.FREQUENCY**2 * u
    np.testing.assert_allclose(acceleration, force, atol=1e-4)
    assert (u[0], velocity[0]) == pytest.approx((1, 0), abs=1e-6)


@pytest.mark.slow
def test_vae_draws_new_stripes_at_the_heights_that_it_saw(tmp_path):
    write_stripes(tmp_path, "train", 300)
    write_stripes(tmp_path, "t10k", 130)
    result = run("vae.py", "--data", tmp_path, "--steps", 300, "--out", tmp_path / "drawn.png")
    assert figure(result, "test loss") < 320  # the noise alone costs 283, and grey guesses 543
    picture = imread(tmp_path / "drawn.png")[:: vae.ZOOM, :: vae.ZOOM, 0]
    rows = picture.reshape(vae.ROWS, 28, vae.COLUMNS, 28).mean(axis=3)
    assert set(rows.argmax(axis=1).flat) == set(range(4, 24, 2))
    assert np.median(rows.max(axis=1)) > 0.4  # the average image's brightest row has 0.21


@pytest.mark.parametrize("example", ["gaussian_process.py", "pinn.py", "vae.py"])
def test_a_picture_with_no_place_to_go_is_refused_before_training(tmp_path, example):
    path = tmp_path / "absent" / "out.png"
    assert_fails_with_one_line(run(example, "--out", path), f"cannot write {path}")


def call(monkeypatch, example, *arguments):
    monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
    example.main()


@pytest.mark.parametrize(
    ("example", "options"),
    [
        pytest.param(train_gpt, ["text.txt", "--sample", 5], id="gpt"),
        pytest.param(mnist, ["--data", "."], id="cnn"),
        pytest.param(vae, ["--data", "."], id="vae"),
        pytest.param(pinn, [], id="pinn"),
    ],
)
@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path, monkeypatch, example, options):
    Path("text.txt").write_text(TEXT)
    write_stripes(tmp_path, "train", 300)
    write_stripes(tmp_path, "t10k", 130)
    options = [*options, "--steps", 5]
    monkeypatch.setattr(example, "SAVE_EVERY", 2)
    call(monkeypatch, example, *options, "--checkpoint", "unbroken")

    def save_and_stop(*arguments, save=nn.state.save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(nn.state, "save_checkpoint", save_and_stop)
        call(patch, example, *options, "--checkpoint", "broken")
    assert Path("broken").read_bytes() != Path("unbroken").read_bytes()
    # With another seed, only the checkpoint can lead to the same end.
    call(monkeypatch, example, *options, "--checkpoint", "broken", "--resume", "--seed", 9)
    assert Path("broken").read_bytes() == Path("unbroken").read_bytes()
    assert not list(tmp_path.glob("*broken.*"))  # a run replaces its own checkpoint


@pytest.mark.parametrize(
    ("example", "options", "names"),
    [
        pytest.param(train_gpt, ["text.txt", "--sample", 0], ["a.ckpt"], id="gpt"),
        pytest.param(mnist, ["--data", "."], ["a.ckpt"], id="cnn"),
        pytest.param(vae, ["--data", ".", "--out", "~/a.png"], ["a.ckpt", "a.png"], id="vae"),
        pytest.param(pinn, ["--out", "~/a.png"], ["a.ckpt", "a.png"], id="pinn"),
    ],
)
def test_a_new_run_keeps_the_files_of_the_last(
    tmp_path, monkeypatch, capsys, example, options, names
):
    Path("text.txt").write_text(TEXT)
    write_stripes(tmp_path, "train", 300)
    write_stripes(tmp_path, "t10k", 130)
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))  # on Windows
    for name in names:
        (home / name).write_text("earlier")
    call(monkeypatch, example, *options, "--steps", 5, "--checkpoint", "~/a.ckpt")
    said = capsys.readouterr().err
    for name in names:
        kept = home / name.replace(".", ".1.")
        assert kept.read_bytes() == b"earlier" != (home / name).read_bytes()
        assert f"kept as {kept}" in said


def test_resuming_from_nothing_or_from_another_text_is_explained(monkeypatch):
    Path("text.txt").write_text(TEXT)
    Path("other.txt").write_text(TEXT[::-1])
    with pytest.raises(SystemExit, match=r"cannot use the checkpoint gpt\.ckpt"):
        call(monkeypatch, train_gpt, "text.txt", "--resume")
    call(monkeypatch, train_gpt, "text.txt", "--steps", 1, "--sample", 0)
    with pytest.raises(SystemExit, match="trained on another text"):
        call(monkeypatch, train_gpt, "other.txt", "--resume")


def test_gpt_does_not_save_over_its_text(monkeypatch):
    Path("text.txt").write_text(TEXT)
    with pytest.raises(SystemExit, match="it is also the text"):
        call(monkeypatch, train_gpt, "text.txt", "--steps", 1, "--checkpoint", "./text.txt")
    assert Path("text.txt").read_text() == TEXT


@pytest.mark.parametrize("example", ["pinn.py", "vae.py"])
def test_an_example_that_draws_says_what_to_install(example):
    absent = "import runpy, sys; sys.modules['matplotlib'] = None; runpy.run_path(sys.argv[1])"
    result = subprocess.run(
        [sys.executable, "-c", absent, ROOT / "examples" / example],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert_fails_with_one_line(result, "matplotlib", 'pip install ".[examples]"')


def test_the_tile_kernels_match_the_built_in_ops():
    result = run("tile_kernels.py")
    assert max(figure(result, name) for name in ("matmul", "softmax", "attention")) < 1e-4


@pytest.mark.posix
def test_the_exported_classifier_gives_the_classes_of_python(tmp_path):
    model, images = mnist.CNN(), np.random.default_rng(0).integers(0, 256, (9, 1, 28, 28), np.uint8)
    optimizer = nn.optim.AdamW(nn.state.get_parameters(model))
    nn.state.save_checkpoint({"model": model, "optimizer": optimizer}, "mnist.ckpt")
    done = run("export_mnist.py")
    assert done.returncode == 0, done.stderr
    sources = [ROOT / "examples/classify_idx.c", "mnist_c/mnist.c"]
    subprocess.run(
        ["cc", "-O2", "-Wall", "-Werror", "-Imnist_c", *sources, "-lm", "-pthread"], check=True
    )
    file = struct.pack(">4i", 0x803, 9, 28, 28) + images.tobytes()
    lines = subprocess.check_output(["./a.out", "mnist_c/mnist.weights"], input=file).splitlines()
    chances = model(Tensor(images)).softmax().numpy()
    np.testing.assert_allclose(
        np.loadtxt(lines), np.stack([chances.argmax(1), chances.max(1)], 1), atol=1e-3
    )


def test_speak_writes_what_the_voice_gives(tmp_path):
    text = """<opset_import: ["" : 21]>
    voice (int64[1,n] input, int64[1] input_lengths, float[3] scales) => (y) <float by = {8}> {
      x = Cast<to=1>(input)  y = Div(x, by) }"""
    onnx.save(onnx.parser.parse_model(text), "voice.onnx")
    config = {
        "audio": {"sample_rate": 8000},
        "inference": dict.fromkeys(["noise_scale", "length_scale", "noise_w"], 1),
        "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "a": [4]},
    }
    Path("voice.onnx.json").write_text(json.dumps(config))
    assert run("speak.py", "--phonemes", "aa", "--voice", "voice.onnx").returncode == 0
    samples, rate = soundfile.read("speech.wav")
    assert rate == 8000 and (samples * 8).round().tolist() == [1, 0, 4, 0, 4, 0, 2]
    assert_fails_with_one_line(
        run("speak.py", "--phonemes", "ab", "--voice", "voice.onnx"), "['b']"
    )
