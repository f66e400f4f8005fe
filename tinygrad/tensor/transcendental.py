"""Roots, exponentials, logarithms, and circular and hyperbolic functions.

docs/accuracy.md has the error of each.
"""

from __future__ import annotations

from typing import Self

from tinygrad.tensor.base import Base
from tinygrad.uop import elementary
from tinygrad.uop.ops import Op


class Transcendental(Base):
    def sqrt(self) -> Self:
        """The square root. As in every function of floats, ints and bools become the default float.

        >>> Tensor([4, 9]).sqrt().numpy()
        array([2., 3.], dtype=float32)
        """
        return self._in_float(Op.SQRT)

    def rsqrt(self) -> Self:
        """`1 / sqrt(self)`.

        >>> Tensor([4.0, 16.0]).rsqrt().numpy()
        array([0.5 , 0.25], dtype=float32)
        """
        return self._in_float(lambda x: 1 / x.sqrt())

    def reciprocal(self) -> Self:
        """`1 / self`.

        >>> Tensor([2.0, -4.0]).reciprocal().numpy()
        array([ 0.5 , -0.25], dtype=float32)
        """
        return self._in_float(lambda x: 1 / x)

    def exp(self) -> Self:
        """e to the power of each element.

        >>> Tensor([0.0, 1.0]).exp().numpy()
        array([1.    , 2.7183], dtype=float32)
        """
        return self._in_float(Op.EXP)

    def exp2(self) -> Self:
        """2 to the power of each element, exact at whole numbers.

        >>> Tensor([-1.0, 3.0]).exp2().numpy()
        array([0.5, 8. ], dtype=float32)
        """
        return self._in_float(elementary.exp2)

    def expm1(self) -> Self:
        """`exp(self) - 1`, precise near 0.

        >>> Tensor([0.001, 1.0]).expm1().numpy()
        array([0.001 , 1.7183], dtype=float32)
        """
        return self._in_float(elementary.expm1)

    def log(self) -> Self:
        """The natural logarithm.

        >>> Tensor([1.0, 10.0]).log().numpy()
        array([0.    , 2.3026], dtype=float32)
        """
        return self._in_float(Op.LOG)

    def log2(self) -> Self:
        """The logarithm to base 2, exact at powers of two.

        >>> Tensor([0.5, 8.0]).log2().numpy()
        array([-1.,  3.], dtype=float32)
        """
        return self._in_float(elementary.log2)

    def log10(self) -> Self:
        """The logarithm to base 10.

        >>> Tensor([2.0, 1000.0]).log10().numpy()
        array([0.301, 3.   ], dtype=float32)
        """
        return self._in_float(elementary.log10)

    def log1p(self) -> Self:
        """`log(1 + self)`, precise near 0.

        >>> Tensor([0.001, 1.0]).log1p().numpy()
        array([0.001 , 0.6931], dtype=float32)
        """
        return self._in_float(elementary.log1p)

    def sin(self) -> Self:
        """The sine of an angle in radians.

        >>> Tensor([0.0, np.pi / 6]).sin().numpy()
        array([0. , 0.5], dtype=float32)
        """
        return self._in_float(Op.SIN)

    def cos(self) -> Self:
        """The cosine of an angle in radians.

        >>> Tensor([0.0, np.pi / 3]).cos().numpy()
        array([1. , 0.5], dtype=float32)
        """
        return self._in_float(Op.COS)

    def tan(self) -> Self:
        """The tangent of an angle in radians.

        >>> Tensor([0.0, np.pi / 4]).tan().numpy()
        array([0., 1.], dtype=float32)
        """
        return self._in_float(elementary.tan)

    def asin(self) -> Self:
        """The inverse sine, from -pi/2 to pi/2.

        >>> Tensor([0.5, 1.0]).asin().numpy()
        array([0.5236, 1.5708], dtype=float32)
        """
        return self._in_float(elementary.asin)

    def acos(self) -> Self:
        """The inverse cosine, from 0 to pi.

        >>> Tensor([-1.0, 0.5]).acos().numpy()
        array([3.1416, 1.0472], dtype=float32)
        """
        return self._in_float(elementary.acos)

    def atan(self) -> Self:
        """The inverse tangent, from -pi/2 to pi/2.

        >>> Tensor([1.0, np.inf]).atan().numpy()
        array([0.7854, 1.5708], dtype=float32)
        """
        return self._in_float(elementary.atan)

    def sinh(self) -> Self:
        """The hyperbolic sine.

        >>> Tensor([0.0, 1.0]).sinh().numpy()
        array([0.    , 1.1752], dtype=float32)
        """
        return self._in_float(elementary.sinh)

    def cosh(self) -> Self:
        """The hyperbolic cosine.

        >>> Tensor([0.0, 1.0]).cosh().numpy()
        array([1.    , 1.5431], dtype=float32)
        """
        return self._in_float(elementary.cosh)

    def tanh(self) -> Self:
        """The hyperbolic tangent.

        >>> Tensor([1.0, -50.0]).tanh().numpy()
        array([ 0.7616, -1.    ], dtype=float32)
        """
        return self._in_float(Op.TANH)

    def asinh(self) -> Self:
        """The inverse hyperbolic sine.

        >>> Tensor([1.0, -1e4]).asinh().numpy()
        array([ 0.8814, -9.9035], dtype=float32)
        """
        return self._in_float(elementary.asinh)

    def acosh(self) -> Self:
        """The inverse hyperbolic cosine, which is NaN below 1.

        >>> Tensor([1.0, 2.0]).acosh().numpy()
        array([0.   , 1.317], dtype=float32)
        """
        return self._in_float(elementary.acosh)

    def atanh(self) -> Self:
        """The inverse hyperbolic tangent.

        >>> Tensor([0.5, 1.0]).atanh().numpy()
        array([0.5493,    inf], dtype=float32)
        """
        return self._in_float(elementary.atanh)

    def erf(self) -> Self:
        """The error function.

        >>> Tensor([0.0, 1.0]).erf().numpy()
        array([0.    , 0.8427], dtype=float32)
        """
        return self._in_float(Op.ERF)
