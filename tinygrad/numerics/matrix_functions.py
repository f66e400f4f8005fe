"""The pseudo-inverse and the exponential of matrices."""

from __future__ import annotations

from tinygrad.config import no_grad
from tinygrad.dtype import FLOAT32, INT32
from tinygrad.numerics import panels
from tinygrad.uop import build, elementary, floats
from tinygrad.uop.custom import Custom
from tinygrad.uop.loop import Loop
from tinygrad.uop.matrices import product, transposed
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op


def pseudo_inverse(a: UOp, u: UOp, s: UOp, v: UOp, is_kept: UOp) -> UOp:
    """From its singular value decomposition. The derivative is that at a constant rank."""
    found = product(v * is_kept.where(1 / s, 0), transposed(u))
    return Custom(_pseudo_inverse_rule, found.detach(), a)


def _pseudo_inverse_rule(g: UOp, p: UOp, a: UOp) -> list[UOp]:
    """Golub and Pereyra, 1973."""
    pt, gt = transposed(p), transposed(g)
    left, right = product(gt, product(p, pt)), product(product(pt, p), gt)
    beside = left - product(a, product(p, left)) + right - product(right, p, a)
    return [beside - product(pt, g, pt)]


def exponential(a: UOp) -> UOp:
    """Taylor's series of a matrix that is halved until its norm is 1, squared as many times."""
    with no_grad():
        norm = build.reduce(build.total(a.apply(Op.ABS), [1]), Op.MAX, [2])
        halvings = floats.ceil(elementary.log2(norm)).apply(Op.MAX, 0)
        halvings = floats.is_finite(halvings).where(halvings, 0)
        small, one = a * elementary.exp2(-halvings), panels.identity(a, *a.shape[1:])
        terms = 10 if a.dtype is FLOAT32 else 18  # 1 / (terms + 1)! is below the rounding error

        def horner(number: UOp, total: UOp) -> list[UOp]:
            return [one + product(small, total) / (terms - number).cast(a.dtype)]

        (result,) = panels.repeat(horner, terms, one)
        result = _squared(result, halvings.cast(INT32)) if a.size else result
    return Custom(_exponential_rule, result.detach(), a)


def _squared(x: UOp, times: UOp) -> UOp:
    loop, most = Loop(None), build.reshape(build.reduce(times, Op.MAX, [0]), ())
    goes_on, done, own = map(loop.carry, (most > 0, const(0, INT32), x))
    squares = (done < times).where(product(own, own), own)
    loop.nexts = {goes_on: done + 1 < most, done: done + 1, own: squares}
    return loop.close().lasts[own]


def _exponential_rule(g: UOp, y: UOp, a: UOp) -> list[UOp]:
    """The corner of the exponential of [[a.T, g], [0, a.T]] (Mathias, 1996).

    That is linear in g, which is scaled so that it adds no squarings.
    """
    size, top = a.shape[1], build.reduce(build.total(g.apply(Op.ABS), [1]), Op.MAX, [2]).detach()
    scale = top.eq(0).where(1, top)
    rows = [transposed(a), g / scale], [panels.filled_like(a, a.shape), transposed(a)]
    whole = exponential(build.concat([build.concat(row, 2) for row in rows], 1))
    return [build.take(whole, [(0, 1), (0, 1), (size, 1)], a.shape) * scale]
