"""The table of ops on sharded inputs, each in a random layout. Values and gradients stay the same.

Device NUMPY compiles nothing, so its meshes get the whole table, twice over.
"""

import random
import zlib

import pytest
from opchecks import check_against_pytorch
from optable import all_entries

ENTRIES = all_entries()
ON_THE_CPU = (
    *("matmul", "conv2d", "max_pool2d", "scaled_dot_product_attention", "layernorm"),
    *("max", "cross_entropy", "cumsum", "sort", "gather", "scatter", "cat", "pad"),
)


def random_layouts(kind, entry, seed):
    rng = random.Random(zlib.crc32(f"{entry.name} {seed}".encode()))
    devices = [f"{kind}:{i}" for i in range(2 + seed % 3)]

    def place(tensor):
        axis = rng.choice([*range(tensor.ndim), *range(tensor.ndim), None, "unsharded"])
        if axis == "unsharded" and seed:  # round 0 has none, so that each op is surely sharded
            return tensor.to(kind)
        sharded = tensor.to(kind).shard(devices, None if axis == "unsharded" else axis)
        return sharded.realize() if rng.random() < 0.5 else sharded

    return place


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
@pytest.mark.parametrize("device", ["NUMPY"], indirect=True)
def test_every_op_gives_the_same_on_sharded_inputs(device, entry):
    for seed in (0, 1 + zlib.crc32(entry.name.encode()) % 2):
        place = random_layouts(device, entry, seed)
        dtypes = ["float32", *entry.dtypes[:seed][-1:]]
        check_against_pytorch(entry, entry.samples, dtypes[:1], place=place)
        check_against_pytorch(entry, entry.samples[:1], dtypes[-1:], place=place)


@pytest.mark.parametrize(
    "entry", [e for e in ENTRIES if e.name in ON_THE_CPU], ids=lambda e: e.name
)
def test_the_pieces_of_an_op_compile(entry):
    check_against_pytorch(
        entry, entry.samples[:2], ["float32"], place=random_layouts("CPU", entry, 0)
    )
