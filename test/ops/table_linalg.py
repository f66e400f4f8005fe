"""Matrix products, einsum, factorisations and norms."""

import math

import torch
import torch.nn.functional as F
from optable import INTS, Entry, Error, Sample, bools, exactly, floats, ints, special, strided

MATRIX, SQUARE, TALL, CUBE = floats(3, 4), floats(3, 3), floats(4, 3), floats(2, 3, 4)


def wide(function):
    """Our products of small integers have 32 bits, where PyTorch's wrap."""

    def oracle(*args):
        is_small = [isinstance(x, torch.Tensor) and x.dtype == torch.uint8 for x in args]
        return function(
            *(x.long() if small else x for x, small in zip(args, is_small, strict=True))
        )

    return oracle


def product(name, samples):
    errors = [
        Error(RuntimeError, MATRIX, MATRIX).saying("4 and 3"),
        Error(RuntimeError, MATRIX, floats()),
        Error(RuntimeError, CUBE, floats(3, 4, 3)).saying("broadcast"),
        Error(TypeError, MATRIX, None),
    ]
    return Entry(name, samples, oracle=wide(torch.matmul), errors=errors, dtypes=INTS)


def signless(u, s, vh):
    """What does not depend on the signs of the vectors, which are anyone's choice."""
    count = s.shape[-1]
    return s, u[..., :count] * vh[..., :count, :1].transpose(-1, -2), vh[..., :count, :] ** 2


def newton_schulz(x, steps, params, eps=1e-7):
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + eps)
    for _ in range(steps):
        x = sum(c * torch.linalg.matrix_power(x @ x.mT, i) @ x for i, c in enumerate(params))
    return x


QUERY, KEY, VALUE = floats(2, 3, 4), floats(2, 5, 4), floats(2, 5, 3)

ENTRIES = [
    product(
        "matmul",
        [
            Sample(MATRIX, TALL),
            Sample(strided(2, 1, 3, 4), floats(2, 4, 3)),
            Sample(special(3, 4), floats(4)),
            Sample(floats(3), CUBE),
            Sample(floats(3, 0), floats(0, 4)),
            Sample(floats(0, 3), MATRIX),
        ],
    ),
    product("dot", [Sample(floats(4), floats(4)), Sample(MATRIX, TALL)]),
    Entry(
        "linear",
        [Sample(CUBE, TALL, floats(3)), Sample(MATRIX, floats(4))],
        oracle=lambda x, w, b=None: x * w if w.ndim == 1 else F.linear(x, w.T, b),
        errors=[Error(RuntimeError, MATRIX, MATRIX), Error(RuntimeError, MATRIX, TALL, floats(4))],
        tolerance=2,  # in 16 bits the product is rounded before the bias is added
    ),
    Entry(
        "einsum",
        [
            Sample("ij,jk->ik", MATRIX, TALL),
            Sample("ij, jk, kl, l", [strided(3, 4), TALL, SQUARE, floats(3)]),
            Sample("...ij,...kj->...ik", floats(2, 1, 3, 4), CUBE),
            Sample("b...,b...->b", floats(2, 1, 4), CUBE),
            Sample("aB...", CUBE),
            Sample("ii", SQUARE),
            Sample("ijii->ji", floats(3, 2, 3, 3)),
            Sample("iij,jkl->il", floats(3, 3, 2), CUBE),
            Sample("ij,ij->ji", special(3, 4), floats(3, 1)),
            Sample("ij,jk", floats(3, 1), TALL),
            Sample("i,,j", floats(3), floats(), floats(4)),
            Sample("ij,jk", floats(3, 0), floats(0, 4)),
            Sample("", floats()),
            Sample("ij->ji", bools(3, 4)),
        ],
        oracle=wide(torch.einsum),
        errors=[
            Error(RuntimeError, formula, *operands).saying(reason)
            for formula, operands, reason in [
                ("ij,jk", [MATRIX], "2 operand"),
                ("ij,jk", [MATRIX, MATRIX], "j has the sizes 4 and 3"),
                ("ii", [floats(3, 1)], "i has the sizes 3 and 1"),
                ("...,...", [MATRIX, TALL], "sizes"),
                ("i", [MATRIX], "does not label 2"),
                ("ijk...", [MATRIX], "does not label 2"),
                ("i1", [MATRIX], "letters"),
                ("...i...", [MATRIX], "letters"),
                ("ij->i->i", [MATRIX], "letters"),
                ("ij->k", [MATRIX], "k is in no operand"),
                ("ij->ii", [MATRIX], "i repeats"),
                ("ij", [], "at least one"),
            ]
        ]
        + [Error(TypeError, MATRIX, "ij"), Error(TypeError, "ij", 1)],
        dtypes=INTS,
    ),
    Entry(
        "qr",
        [
            Sample(floats(2, 4, 3)),
            Sample(strided(3, 4)),
            Sample(SQUARE, "complete"),
            Sample(floats(2, 4, 3), mode="complete").without_gradient(),
            Sample(floats(1, 1)),
            Sample(floats(3, 0), "complete").without_gradient(),
            Sample(floats(0, 3)),
            Sample(floats(0, 3, 3)),
        ],
        oracle=torch.linalg.qr,
        errors=[Error(RuntimeError, floats(3)), Error(ValueError, MATRIX, "r")],
        dtypes=INTS,
    ),
    Entry(
        "svd",
        [
            Sample(floats(2, 4, 3)),
            Sample(strided(2, 3, 4), full_matrices=False),
            Sample(floats(1, 1)),
            Sample(floats(0, 3, 3)),
        ],
        ours=lambda x, **options: signless(*x.svd(**options)),
        oracle=lambda x, **options: signless(*torch.linalg.svd(x, **options)),
        errors=[Error(RuntimeError, floats(3))],
        dtypes=INTS,
    ),
    Entry(
        "newton_schulz",
        [
            Sample(MATRIX, 3, (3.4445, -4.775, 2.0315)),
            Sample(strided(2, 4, 3), 2, [2, -1.5, 0.5, 0.1], eps=0.1),
            Sample(MATRIX, 1, (2,)),
            Sample(MATRIX, 0, (1.5, -0.5)),
            Sample(floats(0, 3), 1, (1.5, -0.5)),
        ],
        oracle=newton_schulz,
        errors=[
            Error(RuntimeError, floats(3), 1, (1.5, -0.5)),
            Error(RuntimeError, MATRIX, -1, (1.5, -0.5)),
            *(Error(TypeError, MATRIX, 1, params) for params in ((), 1.5, ("a",))),
        ],
        dtypes=INTS,
    ),
    Entry(
        "normalize",
        [
            Sample(MATRIX),
            *(Sample(strided(3, 4), p, 0) for p in (0, 1, 3, 0.5, -1, math.inf, -math.inf)),
            Sample(CUBE, dim=(0, 2), eps=3.0),
            Sample(special(3, 4)).without_gradient(),
            *(Sample(exactly([[0.0, 0.0], [0.0, 2.0]]), p, eps=0.5) for p in (1, 2, 3)),
            Sample(floats(), dim=0),
            Sample(floats(0, 4)),
            Sample(ints(3, 4)),
        ],
        oracle=lambda x, *args, **options: F.normalize(x * 1.0, *args, **options),
        errors=[Error(IndexError, floats(3)), Error(TypeError, MATRIX, "fro")],
        dtypes=INTS,
    ),
    Entry(
        "scaled_dot_product_attention",
        [
            Sample(QUERY, KEY, VALUE),
            Sample(strided(2, 3, 4), KEY, VALUE, is_causal=True),
            Sample(QUERY, KEY, VALUE, floats(3, 5)),
            Sample(QUERY, KEY, VALUE, exactly([[True], [False], [True]], "bool")),
            Sample(floats(4, 3, 4), KEY, VALUE, enable_gqa=True),
        ],
        oracle=F.scaled_dot_product_attention,
        errors=[
            Error(RuntimeError, QUERY, VALUE, VALUE),
            Error(RuntimeError, QUERY, KEY, VALUE, floats(3, 4)).saying("mask"),
            Error(RuntimeError, floats(3, 3, 4), KEY, VALUE, enable_gqa=True).saying("heads"),
            Error(ValueError, QUERY, KEY, VALUE, dropout_p=2),
        ],
    ),
]
