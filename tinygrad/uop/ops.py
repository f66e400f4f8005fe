"""The operations of the graph. Beside each stands what its node holds in `arg`."""

from enum import IntEnum, auto


class Op(IntEnum):
    # Sources
    BUFFER = auto()  # data that came from outside
    PARAM = auto()  # (position, is it a scalar): an input of a graph that is being compiled
    CONST = auto()  # bits: a number that is compiled into kernels
    SCALAR = auto()  # bits: a number that is passed at launch
    IMMEDIATE = auto()  # bits: a constant that is passed at launch, so that kernels can be shared
    SIZE = auto()  # an Extent, whose value it has
    FORMAL = auto()  # stands for a value of each step or element: see formal.py
    IOTA = auto()  # 0, 1, 2, ...

    # Elementwise. Operands broadcast, and share a dtype unless noted.
    ALIAS = auto()  # the same value under a new identity
    CAST = auto()
    BITCAST = auto()
    NEG = auto()
    ABS = auto()
    FLOOR = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    TANH = auto()
    ERF = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # truncates on integers, where x / 0 is 0
    REM = auto()  # integers only; has the sign of the dividend, and x % 0 is 0
    POW = auto()  # floats only
    LOGADDEXP = auto()  # floats only
    MAX = auto()  # NaN if either operand is
    MIN = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    MUL_PAIRS = auto()  # of two words of 16-bit halves, in a kernel: see schedule/pairs.py
    WHERE = auto()  # the first operand is bool
    THREEFRY = auto()  # which of the two words to give; operands are key 0, key 1, x0, x1

    # Views: each element is one element of the source, or a constant
    RESHAPE = auto()
    REREAD = auto()  # the same elements, for work that is done again on purpose
    EXPAND = auto()
    PERMUTE = auto()  # order
    FLIP = auto()  # axes
    SLICE = auto()  # (start, step) per axis; a start of None is the next extra operand
    PAD = auto()  # (the same, bits of the fill or None): the inverse of SLICE
    WINDOW = auto()  # (stride, dilation, padding) per axis: (..., *in) -> (..., *out, *kernel)
    TAPS = auto()  # as WINDOW: (..., *out, *kernel) -> (..., *in, *taps), which sums to FOLD

    # The rest are computed into memory
    CONTIGUOUS = auto()
    COPY = auto()  # to the node's device
    FOLD = auto()  # as WINDOW: adds each window back to where it came from
    CONCAT = auto()  # axis
    UPDATE = auto()  # as SLICE: the first operand with a slice replaced by the second
    GATHER = auto()  # axis; operands are data and index
    SCATTER = auto()  # (axis, combiner or None); operands are base, index and values
    SCATTER_ONCE = auto()  # the same, where no index occurs twice, so order does not matter
    REDUCE = auto()  # (combiner, axes); the axes stay, with size 1
    SCAN = auto()  # (combiner, axis)
    ARGSORT = auto()  # (axis, descending); keeps as many positions as its shape says
    CONTRACT = auto()  # axis labels of the two operands and of the result, as in einsum
    PACKED = auto()  # a Coding; operands are (rows, blocks, codes) and a weight: see packed.py
    ATTEND = auto()  # scale; operands are a few queries, k, v, how many keys each sees, any bias
    TILE = auto()  # (a tile program, the operand whose new value this is): see tiling/ir.py
    COMPOSITE = auto()  # (a Composite, its parameters): see composite.py
    CALL = auto()  # a Subgraph, whose inputs are the operands: see call.py
    LOOP = auto()  # an Iteration: see loop.py
    OUTPUT = auto()  # which result of its operand, a call or a loop

    # These never reach the scheduler
    EXCHANGE = auto()  # a function that trades the operand with other processes or shared memory
    SHARD = auto()  # a layout over the node's mesh, unless it is to follow a second operand's


def _span(first: Op, last: Op) -> frozenset[Op]:
    return frozenset(op for op in Op if first <= op <= last)


SOURCES = _span(Op.BUFFER, Op.IOTA)
ELEMENTWISE = _span(Op.ALIAS, Op.THREEFRY)
VIEWS = _span(Op.RESHAPE, Op.TAPS)
COMPARISONS = _span(Op.LT, Op.NE)
TRANSCENDENTALS = _span(Op.EXP, Op.ERF) | {Op.POW, Op.LOGADDEXP}
TRANSFERS = frozenset({Op.COPY, Op.EXCHANGE})
COMBINERS = frozenset({Op.ADD, Op.MUL, Op.MAX, Op.MIN, Op.LOGADDEXP})

# For the paths that every call takes, since looking up a member of an enum is slow.
BUFFER, PARAM, SCALAR, COMPOSITE = Op.BUFFER, Op.PARAM, Op.SCALAR, Op.COMPOSITE
CALL, LOOP, OUTPUT = Op.CALL, Op.LOOP, Op.OUTPUT
