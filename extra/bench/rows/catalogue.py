"""The rows that run by default. The prime sizes fit no tile or vector, and so test the tails."""

from extra.bench.rows.base import Row
from extra.bench.rows.conv import Conv
from extra.bench.rows.decode import Decode
from extra.bench.rows.examples import TrainCNN, TrainGPT
from extra.bench.rows.gpu import GpuMatmul, HalfMatmul
from extra.bench.rows.matmul import Matmul
from extra.bench.rows.training import TrainingRow

TRAINING_ROWS: tuple[TrainingRow, ...] = (TrainGPT(), TrainCNN())
DECODE_ROWS: tuple[Decode, ...] = (Decode("float32"), Decode("bfloat16"))

SPEED_ROWS: tuple[Row, ...] = (
    Matmul(1024, 1024, 1024),
    Matmul(2048, 2048, 2048),
    Matmul(500, 1000, 777),
    Matmul(1021, 1031, 1033),
    Matmul(127, 2003, 509),
    Conv(8, 64, 56, 56, 64),
    Conv(7, 61, 53, 59, 67),
    Conv(5, 127, 13, 17, 131),
    *TRAINING_ROWS,
    *DECODE_ROWS,
    GpuMatmul(1024, 1024, 1024),
    HalfMatmul(4096, 4096, 4096),
)
