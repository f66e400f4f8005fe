"""A node that carries a derivative rule of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tinygrad.config import Scope
from tinygrad.uop.composite import PassThrough
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op

CustomRule = Callable[..., Sequence[UOp | None]]

for_many = Scope(is_for_many=True)  # a rule that is called in it is called once for many values


@PassThrough
def custom(result: UOp, *inputs: UOp) -> UOp:
    return result


class Custom(UOp):
    """Has the value of `result`. `rule(g, y, *inputs)` gives one share for each input.

    The rule is not in `arg`, since it changes no value and so must stay out of every cache key.
    """

    __slots__ = ("rule",)

    def __init__(self, rule: CustomRule, result: UOp, *inputs: UOp) -> None:
        src = (result, *inputs)
        super().__init__(Op.COMPOSITE, src, (custom, ()), result.shape, result.dtype, result.device)
        self.rule = rule

    def with_sources(self, src: Iterable[UOp]) -> UOp:
        return type(self)(self.rule, *src)


class UsersCustom(Custom):
    """Its rule is not one of ours, and so may not be linear."""

    __slots__ = ()
