"""Sound files, resampling and log-mel features."""

import io
import struct

import numpy as np
import pytest
import soundfile
import transformers

from tinygrad import Context, Tensor
from tinygrad.models import read_wav
from tinygrad.models.media.audio import cut_at_pauses, log_mel, resample

STEREO = np.array([[-1, -1], [0.5, -0.25], [0, 0.75], [-0.5, 1 / 64], [0.25, 0.25]])


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def wav(data, tag=1, bits=16, channels=2, rate=22050, extensible=False, width=None):
    frame = channels * (width or bits // 8)
    outer = 0xFFFE if extensible else tag
    header = struct.pack("<HHIIHH", outer, channels, rate, rate * frame, frame, bits)
    if extensible:
        header += struct.pack("<HHIH", 22, bits, 3, tag) + bytes.fromhex(
            "000000001000800000aa00389b71"
        )
    body = chunk(b"LIST", b"odd") + chunk(b"fmt ", header) + chunk(b"data", data)
    return chunk(b"RIFF", b"WAVE" + body + chunk(b"id3 ", b"a title"))


def read(tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    samples, rate = read_wav(tmp_path / "a.wav")
    return samples.tolist(), rate


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(("tag", "bits"), [(1, 8), (1, 16), (1, 24), (1, 32), (3, 32), (3, 64)])
def test_every_sample_format_reads_exactly(tmp_path, tag, bits, extensible):
    if tag == 3:
        data = STEREO.astype(f"<f{bits // 8}").tobytes()
    else:
        steps = [int(value * 2 ** (bits - 1)) + 128 * (bits == 8) for value in STEREO.flat]
        data = b"".join(step.to_bytes(bits // 8, "little", signed=bits > 8) for step in steps)
    content = wav(data, tag, bits, extensible=extensible)
    assert read(tmp_path, content) == (STEREO.mean(axis=1).tolist(), 22050)


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("repeats", [1, 1000])
@pytest.mark.parametrize(
    ("bits", "layout"),
    [(24, "high"), (24, "low"), (24, "low, unsigned"), (20, "high"), (16, "high")],
)
def test_samples_padded_to_4_bytes_read_exactly(tmp_path, bits, layout, repeats, extensible):
    steps = np.tile((STEREO * 2 ** (bits - 1)).astype("<i4") + 1, (repeats, 1))
    stored = {"high": steps << (32 - bits), "low": steps}.get(layout, steps & 0xFFFFFF)
    content = wav(stored.tobytes(), bits=bits, width=4, extensible=extensible)
    assert read(tmp_path, content) == ((steps.mean(axis=1) / 2 ** (bits - 1)).tolist(), 22050)


def encoded(samples, kind, **options):
    soundfile.write(file := io.BytesIO(), samples, 16000, format=kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["RF64", "W64", "AIFF", "FLAC", "MP3", "OGG"])
def test_other_formats_are_read_whole(tmp_path, kind):
    sound = 0.5 * tone(440, 16000, 150_000)
    samples, rate = read(tmp_path, encoded(np.stack([sound, 0 * sound], axis=1), kind))
    assert (len(samples), rate) == (len(sound), 16000)
    error = 0.02 if kind in ("MP3", "OGG") else 2**-15
    np.testing.assert_allclose(samples[999:-999], sound[999:-999] / 2, atol=error)


def test_a_flac_file_that_states_no_length_is_read(tmp_path):
    content = bytearray(encoded(STEREO, "FLAC"))
    content[22:26] = bytes(4)  # the count of samples, which an encoder in a pipe cannot know
    assert read(tmp_path, content)[0] == STEREO.mean(axis=1).tolist()


@pytest.mark.parametrize("kind", ["MP3", "OGG"])
def test_joined_files_are_refused_rather_than_read_in_part(tmp_path, kind):
    parts = (encoded(np.random.default_rng(i).uniform(-0.5, 0.5, 48_000), kind) for i in (0, 1))
    with pytest.raises(ValueError, match="cannot be read to its end"):
        read(tmp_path, b"".join(parts))


def test_a_streamed_file_is_read_to_its_last_whole_frame(tmp_path):
    header = wav(b"", channels=3).partition(b"data")[0]
    content = header + b"data\xff\xff\xff\xff" + struct.pack("<4h", 2**14, 2**13, 0, 7)
    assert read(tmp_path, content) == ([0.25], 22050)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"", "is empty"),
        (b"ID3 and then an MP3", "not a WAV"),
        (wav(bytes(8))[:40], "damaged"),
        (wav(b""), "no samples"),
        (wav(bytes(8), tag=0x99), "damaged"),
        (wav(b"\1\2\3\4" * 2, bits=24, width=4), "more than the stated 24 bits"),
        (wav(bytes(8), channels=0), "damaged"),
        (wav(bytes(8), rate=9), "9 Hz"),
        (wav(struct.pack("<2f", 0, np.nan), tag=3, bits=32), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_explained(tmp_path, content, phrase):
    with pytest.raises(ValueError, match=rf"a\.wav .*{phrase}"):
        read(tmp_path, content)


def test_a_damaged_file_reads_or_is_refused_by_name(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for i in range(300):
        content = bytearray(wav(rng.bytes(24), extensible=i % 2))
        content[rng.integers(len(content))] = rng.choice([0, 1, 3, 32, 255])
        content = content[: rng.integers(len(content))] if i % 3 == 0 else content
        try:
            with Context(DEV="NUMPY"):
                samples, _ = read(tmp_path, content)
            assert samples and np.isfinite(samples).all()
        except ValueError as error:
            assert "a.wav" in str(error)
            refused += 1
    assert 50 < refused < 250


def tone(hertz, rate, count):
    return np.sin(2 * np.pi * hertz * np.arange(count) / rate).astype(np.float32)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000, 16001])
def test_resampling_keeps_a_tone_and_drops_one_that_would_alias(rate):
    samples = tone(3000, rate, 2001) + (rate > 20_000) * tone(8100, rate, 2001)
    result = resample(Tensor(samples), rate).numpy()
    assert len(result) == np.ceil(2001 * 16000 / rate)
    inside = slice(100, -100)  # the sound is taken as silent beyond its ends
    np.testing.assert_allclose(result[inside], tone(3000, 16000, len(result))[inside], atol=3e-4)


@pytest.mark.parametrize("bins", [80, 128])
def test_log_mel_matches_transformers(bins):
    samples = 0.1 * np.random.default_rng(0).standard_normal((2, 16000), np.float32)
    samples[0] += tone(440, 16000, 16000)
    samples[1, 9000:] = 0
    extractor = transformers.WhisperFeatureExtractor(feature_size=bins, chunk_length=1)
    expected = extractor(list(samples), sampling_rate=16000, return_tensors="np").input_features
    np.testing.assert_allclose(log_mel(Tensor(samples), bins).numpy(), expected, atol=1e-4)


def test_long_sound_is_cut_in_its_pauses_and_nothing_is_lost():
    samples = tone(440, 16000, 200_000)
    samples[70_000:74_000] = samples[140_000:144_000] = 0
    pieces = [piece.numpy() for piece in cut_at_pauses(Tensor(samples), 80_000)]
    np.testing.assert_array_equal(np.concatenate(pieces), samples)
    first, second, _ = np.cumsum([len(piece) for piece in pieces])
    assert 71_000 < first < 73_000 and 141_000 < second < 143_000
