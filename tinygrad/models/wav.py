"""Read a WAV file: a path goes in, and mono float32 samples come out with their rate.

Python's `wave` module reads no floats, so the few chunks that matter are parsed here.
"""

from __future__ import annotations

import os
import struct
from pathlib import Path

from tinygrad import Tensor, dtypes

PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE  # the format tags
SAMPLE_BYTES = {PCM: (1, 2, 3, 4), FLOAT: (4, 8)}
MIN_RATE, MAX_RATE = 1_000, 768_000  # which bound what resampling allocates
FORMAT = struct.Struct("<HHIIHH")  # tag, channels, rate, bytes a second, bytes a frame, bits
SUBFORMAT = slice(24, 26)  # where an extensible file keeps its true tag


def read_wav(path: str | os.PathLike[str], device: str | None = None) -> tuple[Tensor, int]:
    """The mean of a file's channels, from -1 to 1, and the samples per second.

    It reads PCM of 8, 16, 24 or 32 bits and floats of 32 or 64, plain or extensible.

    >>> from tinygrad.models import read_wav
    >>> read_wav("absent.wav")
    Traceback (most recent call last):
    FileNotFoundError: ...
    """
    content = memoryview(Path(path).read_bytes())
    if not content:
        raise ValueError(f"{path} is empty")
    if bytes(content[:4]) != b"RIFF" or bytes(content[8:12]) != b"WAVE":
        raise ValueError(f"{path} is not a WAV file")
    header, data = _chunk(content, b"fmt "), _chunk(content, b"data")
    if len(header) < FORMAT.size:
        raise ValueError(f"{path} is damaged: its format chunk is missing or cut short")
    tag, channels, rate, _, frame, bits = FORMAT.unpack_from(header)
    if tag == EXTENSIBLE:
        tag = int.from_bytes(header[SUBFORMAT], "little")
    width = -(-bits // 8)
    if width not in SAMPLE_BYTES.get(tag, ()):
        raise ValueError(
            f"{path} has {bits}-bit samples of format {tag:#06x}. "
            "Convert it to PCM of 8 to 32 bits, or to floats"
        )
    if channels == 0 or frame != channels * width:
        raise ValueError(
            f"{path} is damaged: {channels} channels of {bits} bits are no frame of {frame} bytes"
        )
    if not MIN_RATE <= rate <= MAX_RATE:
        raise ValueError(f"{path} has a rate of {rate} Hz, outside {MIN_RATE} to {MAX_RATE}")
    if (frames := len(data) // frame) == 0:
        raise ValueError(f"{path} holds no samples")
    raw = Tensor(bytes(data[: frames * frame]), device=device).reshape(frames, channels, width)
    samples = _decoded(raw, tag).mean(axis=1).realize()
    if tag == FLOAT and not samples.isfinite().all().item():
        raise ValueError(f"{path} is damaged: some samples are not finite")
    return samples, rate


def _chunk(content: memoryview, name: bytes) -> memoryview:
    """The body of a chunk, or nothing. A recorder that streams overstates the last one's size."""
    at = 12
    while at + 8 <= len(content):
        found, size = struct.unpack_from("<4sI", content, at)
        if found == name:
            return content[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    return content[:0]


def _decoded(raw: Tensor, tag: int) -> Tensor:
    """The little-endian bytes on the last axis, as one float32."""
    width = raw.shape[-1]
    if tag == FLOAT:
        return raw.bitcast(dtypes.float32 if width == 4 else dtypes.float64).squeeze(-1).float()
    if width == 1:  # the only unsigned kind
        return raw.squeeze(-1).float() / 128 - 1
    return raw.pad((4 - width, 0)).bitcast(dtypes.int32).squeeze(-1).float() / 2**31
