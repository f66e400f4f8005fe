"""Prepare sound for a speech model: change its rate, and turn it into log-mel features.

samples at any rate  ->  resample  ->  samples at 16 kHz  ->  log_mel  ->  (bins, frames)
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tinygrad import Tensor, dtypes
from tinygrad.errors import ShapeError
from tinygrad.mesh import DeviceLike

RATE, WINDOW, HOP = 16_000, 400, 160  # Whisper's: frames of 25 ms, every 10 ms
# The low-pass filter is a sinc under a Blackman window. With this many zeros a side, it falls from
# 1 to -74 dB within 9% of its cutoff either way, so this cutoff lets nothing alias.
ZEROS, CUTOFF = 32, 0.92
# Slaney's mel scale is linear up to 1 kHz, which is 15 mels. Then 27 mels make a factor of 6.4.
KNEE_HERTZ, KNEE_MELS, LOG_STEP = 1000, 15, math.log(6.4) / 27
DECADES = 8  # of power that the features keep, below the loudest
PAUSE = RATE // 5  # longer than the hush before a consonant, so that no word is cut


def resample(samples: Tensor, rate: int, new_rate: int = RATE) -> Tensor:
    """Mono `samples` at another rate, without the frequencies that either rate cannot hold.

    >>> resample(Tensor.zeros(441), 44_100, 16_000).shape
    (160,)
    """
    if samples.ndim != 1 or samples.numel() == 0:
        raise ShapeError(f"resample: expected samples on one axis, got shape {samples.shape}")
    if min(rate, new_rate) < 1:
        raise ValueError(f"resample: rates must be positive, got {rate} and {new_rate}")
    if rate == new_rate:
        return samples
    # Each block of `down` inputs gives `up` outputs, which fall between inputs in the same way.
    common, device = math.gcd(rate, new_rate), samples.device
    up, down = new_rate // common, rate // common
    band = CUTOFF * min(1, up / down)
    reach = math.ceil(ZEROS / band)
    taps = Tensor.arange(2 * reach + 1, device=device)
    starts = Tensor([[i * down // up] for i in range(up)], device)
    fractions = Tensor([[i * down % up / up] for i in range(up)], device, dtypes.float32)
    weights = (band * _windowed_sinc((taps - reach - fractions) * band)).contiguous()

    length = len(samples)
    padded = samples.pad((reach, -length % down + reach))
    blocks = padded.unfold(0, down + 2 * reach, down)
    filtered = (blocks[:, starts + taps] * weights).sum(axis=-1)
    return filtered.flatten()[: -(-length * up // down)]


def _windowed_sinc(x: Tensor) -> Tensor:
    angle = math.pi * x
    turn = (angle / ZEROS).clamp(-math.pi, math.pi)
    blackman = 0.42 + 0.5 * turn.cos() + 0.08 * (2 * turn).cos()
    return (x == 0).where(1, angle.sin() / angle) * blackman


def log_mel(samples: Tensor, bins: int = 80) -> Tensor:
    """Whisper's features, (..., bins, frames), of samples at 16 kHz on the last axis.

    >>> log_mel(Tensor.zeros(1600)).shape
    (80, 10)
    """
    if samples.ndim == 0 or samples.shape[-1] < WINDOW:
        raise ShapeError(f"log_mel: expected at least {WINDOW} samples, got shape {samples.shape}")
    window = Tensor.hann_window(WINDOW, device=samples.device, dtype=dtypes.float32)
    power = samples.float().stft(WINDOW, HOP, window=window)[..., :-1, :].square().sum(-1)
    mels = _mel_filters(bins, samples.device).T @ power
    level = mels.maximum(1e-10).log10()
    level = level.maximum(level.max(axis=(-2, -1), keepdim=True) - DECADES)
    return (level + 4) / 4


def _mel_filters(bins: int, device: DeviceLike) -> Tensor:
    """Triangles of equal area, evenly spaced in mels: (frequency, bins)."""
    top = KNEE_MELS + math.log(RATE / 2 / KNEE_HERTZ) / LOG_STEP
    mels = Tensor.linspace(0, top, bins + 2, device=device, dtype=dtypes.float32)
    above_knee = KNEE_HERTZ * ((mels - KNEE_MELS) * LOG_STEP).exp()
    corners = (mels < KNEE_MELS).where(mels * (KNEE_HERTZ / KNEE_MELS), above_knee)
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = Tensor.arange(WINDOW // 2 + 1, device=device).float().unsqueeze(1) * (RATE / WINDOW)
    triangles = ((hertz - low) / (peak - low)).minimum((high - hertz) / (high - peak)).relu()
    return (triangles * 2 / (high - low)).contiguous()


def cut_at_pauses(samples: Tensor, longest: int) -> Iterator[Tensor]:
    """Pieces of at most `longest` samples, each cut at the quietest moment of its last quarter."""
    start = 0
    while len(samples) - start > longest:
        end = _quietest(samples, start + longest - longest // 4, longest // 4)
        yield samples[start:end]
        start = end
    yield samples[start:]


def halves(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Two pieces, cut at the quietest moment of the middle quarter."""
    cut = _quietest(samples, 3 * len(samples) // 8, len(samples) // 4)
    return samples[:cut], samples[cut:]


def _quietest(samples: Tensor, first: int, count: int) -> int:
    pause = min(PAUSE, count)
    loudness = samples[first : first + count].square().unfold(0, pause, HOP).sum(axis=1)
    return first + int(loudness.argmin().item()) * HOP + pause // 2
