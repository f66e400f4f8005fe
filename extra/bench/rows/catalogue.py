"""Every row. Each kind has prime or odd sizes too, which fit no tile and so test the tails."""

from extra.bench.rows import loops
from extra.bench.rows.axes import Cumsum, Sort, Sum
from extra.bench.rows.base import Row
from extra.bench.rows.beam import Beam
from extra.bench.rows.conv import Conv, DepthwiseConv
from extra.bench.rows.decode import Decode
from extra.bench.rows.examples import TrainCNN, TrainGPT
from extra.bench.rows.first_steps import (
    FirstOfAdamW,
    FirstOfDeepMLP,
    FirstOfResNet,
    FirstOfTransformer,
)
from extra.bench.rows.gpu import GpuMatmul, HalfMatmul
from extra.bench.rows.images import Crop, Suppression
from extra.bench.rows.imported import IMPORTED_ROWS, Exported
from extra.bench.rows.kernel import KernelRow
from extra.bench.rows.language import DecodeAtBandwidth, Prefill
from extra.bench.rows.layers import CausalAttention, Embedding, LayerNormGelu, Softmax
from extra.bench.rows.matmul import BatchedMatmul, Matmul, MatVec, SkinnyMatmul, TransposedMatmul
from extra.bench.rows.models import MiniLM, ResNet18
from extra.bench.rows.networks import TrainConvNet, TrainMLP, TrainTransformer
from extra.bench.rows.ops import OP_ROWS
from extra.bench.rows.overheads import FirstStep, Import, Replay, WithoutJit
from extra.bench.rows.quantised import QUANTISED_ROWS
from extra.bench.rows.steps import STEP_ROWS
from extra.bench.rows.tiles import TILE_ROWS
from extra.bench.rows.training import TrainingRow
from extra.bench.rows.unsteady import AtLaunch, EmbeddingGradient, Map, TinyUnjitted, Unjitted
from extra.bench.rows.workloads import FineTuning, GraphNetwork, Policy, Transformer

KERNEL_ROWS: tuple[KernelRow, ...] = (
    Matmul(256, 256, 256),
    Matmul(1024, 1024, 1024),
    Matmul(2048, 2048, 2048),
    Matmul(500, 1000, 777),
    Matmul(1021, 1031, 1033),
    Matmul(127, 2003, 509),
    SkinnyMatmul(16, 2048, 2048),
    SkinnyMatmul(8192, 512, 32),
    SkinnyMatmul(61, 16381, 67),
    BatchedMatmul(128, 64, 128, batch=64),
    BatchedMatmul(256, 256, 256, batch=16),
    BatchedMatmul(97, 53, 101, batch=37),
    TransposedMatmul(1024, 384, 1536),
    TransposedMatmul(64, 2048, 2048),
    TransposedMatmul(509, 769, 1013),
    TransposedMatmul(768, 1024, 768, left=True),
    TransposedMatmul(128, 8192, 512, left=True),
    TransposedMatmul(383, 2003, 521, left=True),
    MatVec(4096, 4096),
    MatVec(2048, 1024),
    MatVec(3001, 1531),
    MatVec(4096, 4096, vector_first=True),
    MatVec(1024, 2048, vector_first=True),
    MatVec(1531, 3001, vector_first=True),
    Conv(8, 64, 56, 56, 64),
    Conv(7, 61, 53, 59, 67),
    Conv(5, 127, 13, 17, 131),
    Conv(8, 256, 28, 28, 128, kernel=1),
    Conv(1, 64, 56, 56, 256, kernel=1),
    Conv(5, 131, 19, 23, 251, kernel=1),
    Conv(8, 128, 28, 28, 256, stride=2),
    Conv(4, 3, 224, 224, 64, kernel=7, stride=2),
    Conv(3, 61, 53, 59, 67, stride=2),
    DepthwiseConv(8, 128, 56, 56, 128),
    DepthwiseConv(8, 384, 14, 14, 384, kernel=7),
    DepthwiseConv(5, 97, 37, 41, 97),
    CausalAttention(8, 8, 128, 64),
    CausalAttention(1, 8, 1024, 64),
    CausalAttention(3, 5, 331, 40),
    Softmax(4096, 1024),
    Softmax(16384, 64),
    Softmax(37, 50257),
    LayerNormGelu(4096, 768),
    LayerNormGelu(8192, 128),
    LayerNormGelu(1009, 1531),
    Sum(4096, 4096),
    Sum(32768, 64),
    Sum(1009, 3001),
    Sum(4096, 4096, axis=0),
    Sum(32768, 64, axis=0),
    Sum(1009, 3001, axis=0),
    Cumsum(1024, 2048),
    Cumsum(1, 1_000_003),
    Cumsum(1009, 1531, axis=0),
    Embedding(4096, 32000, 768),
    Embedding(32768, 100_000, 64),
    Embedding(3001, 50257, 333),
    Sort(64, 1024),
    Sort(2048, 32),
    Sort(1, 50257),
)

EXAMPLE_ROWS: tuple[TrainingRow, ...] = (TrainGPT(), TrainCNN())
SMALL_MLP = TrainMLP(128, (784, 512, 256, 10))
TRAINING_ROWS: tuple[TrainingRow, ...] = (
    SMALL_MLP,
    TrainMLP(512, (1024, 1024, 1024, 1024, 100)),
    TrainMLP(97, (331, 769, 509, 37)),
    TrainCNN(),
    TrainConvNet(32, (3, 32, 32), (64, 128, 128), classes=100),
    TrainConvNet(19, (3, 37, 45), (23, 47, 61), classes=13),
    TrainGPT(),
    TrainTransformer(4, 256, width=256, heads=4, layers=2, vocabulary=2048),
    TrainTransformer(7, 83, width=120, heads=3, layers=2, vocabulary=1009),
)
# On more elements JAX hands the call to another thread, which would flatter us.
TINY_SHAPES = ((16,), (8, 8), (7, 13))
DECODE_ROWS: tuple[Decode, ...] = (Decode("float32"), Decode("bfloat16"))

BEAM_ROWS = (
    Beam(Matmul(512, 512, 512)),
    Beam(SkinnyMatmul(61, 16381, 67)),
    Beam(TransposedMatmul(64, 2048, 2048)),
    Beam(MatVec(1531, 3001, vector_first=True)),
    Beam(Conv(5, 127, 13, 17, 131)),
    Beam(DepthwiseConv(5, 97, 37, 41, 97)),
    Beam(Softmax(16384, 64)),
    Beam(Sum(1009, 3001, axis=0)),
)

WHOLE_RUNS = (Transformer(80), GraphNetwork(350), FineTuning(12), Policy(5000))
SIZE_ROWS: tuple[Row, ...] = (
    *WHOLE_RUNS,
    AtLaunch(Matmul(1000, 512, 512), ("m",)),
    AtLaunch(Matmul(500, 1000, 777), ("m", "k", "n")),
    AtLaunch(TransposedMatmul(384, 2003, 512, left=True), ("k",)),
    AtLaunch(BatchedMatmul(97, 64, 101, batch=37), ("batch", "m", "n")),
    AtLaunch(Conv(7, 64, 53, 59, 64), ("batch", "height", "width")),
    AtLaunch(Softmax(4096, 331), ("rows", "columns")),
    AtLaunch(LayerNormGelu(4001, 768), ("rows",)),
    AtLaunch(Sum(1009, 3001, axis=0), ("rows", "columns")),
    AtLaunch(Map(1009, 1531), ("rows", "columns")),
    AtLaunch(CausalAttention(6, 8, 331, 64), ("batch", "length")),
    AtLaunch(EmbeddingGradient(3001, 8000, 256), ("tokens",)),
    AtLaunch(Sort(64, 1000), ("rows", "columns")),
    Crop(),
    Suppression(),
    *map(Unjitted, TRAINING_ROWS),
    TinyUnjitted(TrainMLP(32, (16, 32, 32, 4))),
    FirstOfResNet(1),
    FirstOfTransformer(1),
    FirstOfDeepMLP(1),
    FirstOfAdamW(),
)

LOOP_ROWS: tuple[Row, ...] = (
    *(
        loops.Recurrent(kind, *sizes)
        for kind in ("LSTM", "GRU")
        for sizes in ((300, 8, 32), (100, 32, 128), (50, 64, 512))
    ),
    *(loops.StateSpace(512, 4, 256, has_gradient) for has_gradient in (False, True)),
    loops.Rollout(200, 1, 32),
    loops.Rollout(200, 64, 64),
    *(
        loops.FirstCall(row)
        for steps in (100, 10_000)
        for row in (
            loops.Recurrent("LSTM", steps, 4, 32),
            loops.Recurrent("GRU", steps, 4, 32),
            loops.StateSpace(steps, 1, 64, has_gradient=True),
            loops.Rollout(steps, 4, 32),
        )
    ),
    loops.PerSample(),
    loops.Hessian(),
    *map(loops.Factorisation, ["qr", "svd"]),
)

SPEED_ROWS: tuple[Row, ...] = (
    *KERNEL_ROWS,
    *TRAINING_ROWS,
    *map(ResNet18, [(1, 3, 224, 224), (4, 3, 224, 224), (3, 3, 157, 203)]),
    *map(MiniLM, [(8, 128), (1, 32), (5, 77)]),
    *DECODE_ROWS,
    *map(DecodeAtBandwidth, ["bfloat16", "Q8_0"]),
    *(Prefill(dtype, length) for dtype in ("float32", "bfloat16") for length in (256, 64, 389)),
    *map(Replay, TINY_SHAPES),
    *map(WithoutJit, TINY_SHAPES),
    Import(),
    *map(FirstStep, [SMALL_MLP, TrainCNN(), TrainGPT()]),
    *SIZE_ROWS,
    *LOOP_ROWS,
    *STEP_ROWS,
    *TILE_ROWS,
    *OP_ROWS,
    *IMPORTED_ROWS,
    *QUANTISED_ROWS,
    *map(Exported, [ResNet18((1, 3, 224, 224)), MiniLM((1, 32)), MiniLM((8, 128))]),
    GpuMatmul(1024, 1024, 1024),
    HalfMatmul(4096, 4096, 4096),
    *BEAM_ROWS,
)
