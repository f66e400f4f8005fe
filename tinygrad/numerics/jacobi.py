"""Make the rows of matrices orthogonal by rotating them: one-sided Jacobi, in blocks.

pair up blocks of rows  ->  their inner products  ->  rotations that diagonalise those
                        ->  one product applies them all  ->  each block meets its next partner
"""

from __future__ import annotations

from functools import partial

from tinygrad.dtype import BOOL, INT32
from tinygrad.numerics import panels
from tinygrad.numerics.panels import picked, repeat
from tinygrad.uop import build
from tinygrad.uop.loop import Loop
from tinygrad.uop.matrices import product, transposed
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op

MAX_SWEEPS = 60  # About log2 of the size do, so this only bounds the loop
MAX_BLOCK = 16  # rows. More make the products faster, and the rotations between them slower


def longest_first(vectors: UOp) -> UOp:
    order = build.argsort(build.total(vectors * vectors, [2]), 1, True, vectors.shape[1])
    return picked(vectors, order, 1)


def orthogonal_rows(vectors: UOp) -> UOp:
    """The longest first. It ends with the first sweep that turns nothing."""
    if (size := vectors.shape[1]) < 2 or not vectors.size:
        return vectors
    blocks = 2 * -(-size // (2 * MAX_BLOCK))
    loop, padded = Loop(None), build.pad(vectors, [(0, -size % blocks), (0, 0)])
    goes_on, sweeps, own = map(loop.carry, (const(True, BOOL), const(1, INT32), padded))
    (turned,) = repeat(partial(_round, blocks), blocks - 1, ordered := longest_first(own))
    has_turned = (turned - ordered).apply(Op.ABS) > 0  # which a NaN is not
    is_moving = build.reshape(build.reduce(has_turned, Op.MAX, range(3)), ())
    loop.nexts = {goes_on: is_moving & (sweeps < MAX_SWEEPS), sweeps: sweeps + 1, own: turned}
    return build.narrow(longest_first(loop.close().lasts[own]), 1, 0, size)


def _round(blocks: int, number: UOp, vectors: UOp) -> list[UOp]:
    """Neighbouring blocks meet, and then all but the first move on, as in a tournament."""
    batch, size, length = vectors.shape
    pairs = build.reshape(vectors, (batch * blocks // 2, rows := 2 * size // blocks, length))
    # The batch goes last, so that picking a row or a column reads whole vectors.
    start = product(pairs, transposed(pairs)), panels.identity(pairs, rows, rows)
    step, steps = partial(_rotate, length), 2 ** (rows - 1).bit_length() - 1
    _, turns = repeat(step, steps, *(build.permute(x, (1, 2, 0)) for x in start))
    turned = product(build.permute(turns, (2, 0, 1)), pairs)
    if blocks > 2:
        turned = build.reshape(turned, (batch, blocks, size * length // blocks))
        seat = build.positions(turned.shape, 1)
        lower = (seat < 3).where(seat / 2, seat - 2)
        upper = seat.eq(blocks - 1).where(seat - 1, seat + 2)
        turned = picked(turned, (seat & 1).eq(0).where(lower, upper), 1)
    return [build.reshape(turned, vectors.shape)]


def _rotate(length: int, number: UOp, products: UOp, turns: UOp) -> list[UOp]:
    """Make each row i orthogonal to row i ^ (number + 1), knowing only their inner products."""
    (rows, _, count), epsilon = products.shape, panels.epsilon(products)
    row = build.positions((rows, 1, count), 0)
    partner = row.apply(Op.XOR, number.cast(row.dtype) + 1)
    flat = build.reshape(products, (rows * rows, 1, count))
    # Both rows of a pair read the same elements, so that they agree on the angle.
    first, second = row.apply(Op.MIN, partner), row.apply(Op.MAX, partner)
    own, other, overlap = (
        picked(flat, i * rows + j, 0)
        for i, j in ((first, first), (second, second), (second, first))
    )
    gap = own - other
    reach = gap.apply(Op.ABS) + (gap * gap + 4 * overlap * overlap).sqrt()
    tangent = (gap < 0).ne(row > partner).where(-overlap, overlap) * 2 / reach
    is_orthogonal = overlap * overlap <= own * other * (length * epsilon**2 / 4)
    is_noise = own.apply(Op.MIN, other) <= epsilon**2 / length
    tangent = (is_orthogonal | is_noise).where(0, tangent)
    cosine = 1 / (1 + tangent * tangent).sqrt()

    def rotated(x: UOp) -> UOp:
        return (x + tangent * picked(x, partner, 0)) * cosine

    return [rotated(build.permute(rotated(products), (1, 0, 2))), rotated(turns)]
