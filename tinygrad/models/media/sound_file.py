"""Read a sound file through soundfile: a path goes in, and mono float32 samples come out.

A few valid files make libsndfile give noise or stop early, with no error. We mend or refuse those.
"""

from __future__ import annotations

import io
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad import Tensor
from tinygrad.support.extras import need

MIN_RATE, MAX_RATE = 1_000, 768_000  # which bound what resampling allocates
BLOCK = 2**16  # frames read at once. A header's count of them may be absent or wrong
MP3_TAIL = 4096  # bytes that may follow the sound: two frames of padding, and an ID3v1 tag
_OGG_START = b"OggS\0\2"  # the first page of a stream
_WAV_FORMAT = struct.Struct("<8xHH8xHH")  # tag, channels, bytes a frame, bits a sample
_INTEGER_TAGS = (1, 0xFFFE)


def read_wav(path: str | os.PathLike[str], device: str | None = None) -> tuple[Tensor, int]:
    """The mean of a file's channels, from -1 to 1, and the samples per second.

    It reads WAV, FLAC, MP3, Ogg and the other formats of the `soundfile` package.

    >>> from tinygrad.models import read_wav
    >>> read_wav("absent.wav")
    Traceback (most recent call last):
    FileNotFoundError: ...
    """
    content = Path(path).expanduser().read_bytes()
    try:
        frames, rate = _decode(content)
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    return Tensor(frames, device).mean(axis=1).realize(), rate


def _decode(content: bytes) -> tuple[Any, int]:
    """Floats of shape (frames, channels), and the rate."""
    if not content:
        raise ValueError("is empty")
    soundfile = need("soundfile", "reading sound")
    content, bits, stored_bits = _with_whole_samples(content)
    stream, dtype = io.BytesIO(content), "float32" if bits == stored_bits else "int32"
    try:
        with soundfile.SoundFile(stream) as file:
            if not MIN_RATE <= (rate := file.samplerate) <= MAX_RATE:
                raise ValueError(f"has a rate of {rate} Hz, outside {MIN_RATE} to {MAX_RATE}")
            # Else soundfile seeks after each block, which damages MP3 and fails on streamed FLAC.
            file.seekable = lambda: False
            blocks = []
            while len(block := file.read(BLOCK, dtype, always_2d=True)):
                blocks.append(block)
            _check_complete(file.format, content, stream.tell())
    except soundfile.LibsndfileError as error:
        raise ValueError(
            f"is damaged, or is not a WAV, FLAC, MP3 or Ogg file: {error.error_string}"
        ) from None
    if not blocks:
        raise ValueError("holds no samples")
    frames = np.concatenate(blocks)
    if not np.isfinite(frames).all():
        raise ValueError("is damaged: some samples are not finite")
    return frames if bits == stored_bits else _unpadded(frames, bits, stored_bits), rate


def _check_complete(kind: str, content: bytes, read: int) -> None:
    if kind == "OGG" and content.count(_OGG_START) > 1:
        cause = "it holds several streams"
    elif kind == "MP3" and len(content[read:].partition(b"APETAGEX")[0]) > MP3_TAIL:
        cause = "it joins several MP3 files, or has a variable bit rate and no header"
    else:
        return
    raise ValueError(f"cannot be read to its end: {cause}. Convert it to WAV or FLAC")


def _with_whole_samples(content: bytes) -> tuple[bytes, int, int]:
    """A WAV file of 24 bits in 4 bytes, say, relabelled as 32 bits. Gives both sizes, or zeros."""
    at = content.find(b"fmt ") if content[8:12] == b"WAVE" else -1
    if 0 <= at <= len(content) - _WAV_FORMAT.size:
        tag, channels, frame, bits = _WAV_FORMAT.unpack_from(content, at)
        width = frame // max(channels, 1)
        if tag in _INTEGER_TAGS and 8 < bits <= 8 * (width - 1) and width <= 4:
            end = at + _WAV_FORMAT.size
            mended = content[: end - 2] + struct.pack("<H", 8 * width) + content[end:]
            return mended, bits, 8 * width
    return content, 0, 0


def _unpadded(frames: Any, bits: int, stored_bits: int) -> Any:
    """The format puts the padding below a sample's bits, but ALSA puts it above them."""
    if (frames << bits).any():
        above = frames >> (32 - stored_bits + bits)
        if not np.isin(above, (0, -1)).all():
            raise ValueError(f"is damaged: its samples have more than the stated {bits} bits")
        frames = frames << (stored_bits - bits)
    return (frames / 2**31).astype(np.float32)
