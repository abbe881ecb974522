"""A number with its error."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, Decimal, localcontext
from fractions import Fraction
from numbers import Rational, Real
from typing import Any

import mpmath
from mpmath import libmp

from symgrad._base.arrays import shortest_forms

_SPEC = re.compile(
    r"(?P<fill>.?[<>=^])?(?P<sign>[-+ ]?)z?(?P<alternate>#?)(?P<width>\d*)(?P<group>[,_]?)"
    r"(?:\.(?P<places>\d+))?(?P<kind>[eEfFgG%]?)"
)
_Float = tuple[int, int, int, int]  # the form of mpmath.libmp, whose functions read no global precision
_Endpoints = tuple[_Float, _Float]


def _arithmetic(
    operation: Callable[[_Endpoints, _Endpoints, int], _Endpoints], *, reflected: bool = False
) -> Callable[["Value", object], "Value"]:
    def apply(self: "Value", other: object) -> "Value":
        bits = math.ceil(3.33 * self.digits) + 64
        if (given := _interval(other, bits)) is None:
            return NotImplemented
        operands = _interval(self, bits), given
        low, high = operation(*(operands[::-1] if reflected else operands), bits)  # type: ignore[call-arg]
        return _between(low, high, self, other if isinstance(other, Value) else self)

    return apply


def _comparison(holds: Callable[[int, int], bool]) -> Any:
    def apply(self: "Value", other: object) -> bool:
        if isinstance(other, float) and (math.isnan(other) or (other and other == float(self))):
            return not math.isnan(other) and holds(0, 0)
        bits = math.ceil(3.33 * self.digits) + 64
        mine, theirs = _interval(self, bits), _interval(other, bits)
        if mine is None or theirs is None:
            return NotImplemented
        return holds(int(libmp.mpf_gt(mine[0], theirs[1])) - int(libmp.mpf_lt(mine[1], theirs[0])), 0)

    return apply


@dataclass(frozen=True, repr=False, eq=False)
class Value:
    """A number with a bound on its absolute error. `str` and `format` show right digits only.

    Arithmetic gives another Value, whose error and digits allow for those of the operands. Two numbers compare as
    equal where their errors cannot tell them apart, and a Value equals the float nearest to it.

    Attributes:
        value: An mpmath number, or `mpmath.inf`. A value that cannot be told from zero is 0.
        error: A bound on the absolute error of `value`.
        proven: True if that bound is proven, False if it is an estimate.
        method: How it was found, such as "formula", "quadrature", "certified" or "iteration".
        digits: How many significant digits are right.
        note: Why the value is infinite, or where a bias comes from; otherwise empty.

    >>> import symgrad as sg
    >>> third = sg.Problem("Uniform(0, 1)", "x**2").expectation().evaluate(digits=20)
    >>> f"{third:.25f}", 3*third == 1, third < 0.4
    ('0.33333333333333333333', True, True)
    """

    __module__ = "symgrad"  # the name under which it is pickled

    value: mpmath.mpf
    error: mpmath.mpf
    proven: bool
    method: str
    digits: int
    note: str = ""

    def __str__(self) -> str:
        if mpmath.isinf(self.value):
            return "inf" if self.value > 0 else "-inf"
        if not self.value:
            return f"0 ± {mpmath.nstr(self.error, 2)}" if self.error else "0"
        return str(mpmath.nstr(self.value, self.digits, strip_zeros=False, min_fixed=-5)).replace(".e", "e").rstrip(".")

    def __repr__(self) -> str:
        note = f": {self.note}" if self.note else ""
        return f"<{self} ({self.method}, {'proven' if self.proven else 'estimated'}){note}>"

    def __float__(self) -> float:
        return float(self.value)

    def __int__(self) -> int:
        nearest = round(self)
        return nearest if self == nearest else int(self.value)

    def __round__(self, places: int | None = None) -> Any:
        return int(libmp.to_int(self.value._mpf_, "n")) if places is None else round(float(self), places)

    def __hash__(self) -> int:
        return hash(float(self))

    def __format__(self, spec: str) -> str:
        """As a float is formatted, but from the value's own digits, and with none past them."""
        parts = _SPEC.fullmatch(spec)
        if parts is None or not any(parts[key] for key in ("kind", "places", "sign", "group")):
            return format(str(self), spec)
        if mpmath.isinf(self.value):
            return format(float(self), spec)
        number = Decimal(mpmath.nstr(self.value, self.digits + 10)) if self.value else Decimal(0)
        places = int(parts["places"] or (6 if parts["kind"] else self.digits))
        sign = "-" if number < 0 else parts["sign"].strip("-")
        with localcontext(rounding=ROUND_HALF_EVEN):  # the user's own context may round otherwise
            body = (
                _numeral(number.copy_abs(), self.digits, places, parts) if number else _zero(self.error, places, parts)
            )
        align = parts["fill"] or ("0=" if parts["width"].startswith("0") else ">")
        width = int(parts["width"] or 0)
        if align.endswith("="):
            return sign + body.rjust(width - len(sign), align[:-1] or " ")
        return format(sign + body, f"{align}{width or ''}")

    def __neg__(self) -> "Value":
        return self * -1

    def __pos__(self) -> "Value":
        return self

    def __abs__(self) -> "Value":
        return -self if self.value < 0 else self

    __add__ = __radd__ = _arithmetic(libmp.mpi_add)
    __mul__ = __rmul__ = _arithmetic(libmp.mpi_mul)
    __sub__, __rsub__ = _arithmetic(libmp.mpi_sub), _arithmetic(libmp.mpi_sub, reflected=True)
    __truediv__, __rtruediv__ = _arithmetic(libmp.mpi_div), _arithmetic(libmp.mpi_div, reflected=True)
    __pow__, __rpow__ = _arithmetic(libmp.mpi_pow), _arithmetic(libmp.mpi_pow, reflected=True)
    __eq__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, (operator.eq, operator.lt, operator.le, operator.gt, operator.ge)
    )


def right_digits(number: Any, error: Any, most: int) -> int:
    """How many significant digits an error leaves, up to `most`. Both numbers are floats, or both are mpmath's.

    d digits are right if the error is at most |number|·10⁻ᵈ/2, which is never more than half a unit in the last.
    """
    if abs(number) < 20 * error:
        return 0
    if not error:
        return most
    log10 = mpmath.log10 if isinstance(number, mpmath.mpf) else math.log10
    return min(most, max(1, int(log10(abs(number)) - log10(2 * error))))


def with_error(
    number: mpmath.mpf | float, error: mpmath.mpf | float, digits: int, *, proven: bool, method: str, note: str = ""
) -> Value:
    """The Value of number ± error, with its right digits up to `digits`. With none, it is 0 ± all that it may be."""
    right = right_digits(number, error, int(digits))
    number, error = (mpmath.mp.make_mpf(libmp.from_float(x)) if isinstance(x, float) else x for x in (number, error))
    if right:
        return Value(number, error, proven, method, right, note)
    size = libmp.mpf_add(libmp.mpf_abs(number._mpf_), error._mpf_, 53, "c")
    return Value(mpmath.mpf(0), mpmath.mp.make_mpf(size), proven, method, int(digits), note)


def _numeral(number: Decimal, digits: int, places: int, spec: re.Match[str]) -> str:
    """A positive number in the notation of the format, with at most `digits` significant digits."""
    kind, suffix, trimmed = spec["kind"].lower() or "g", "", False
    if kind == "%":
        _, figures, exponent = number.as_tuple()
        number, kind, suffix = Decimal((0, figures, int(exponent) + 2)), "f", "%"
    if kind == "g":
        shown, trimmed = min(max(places, 1), digits), not spec["alternate"]
        power = int(format(number, f".{shown - 1}e").partition("e")[2])
        kind, places = ("f", shown - 1 - power) if -4 <= power < shown else ("e", shown - 1)
    known_places = digits - 1 - number.adjusted()
    if kind == "f" and known_places >= 0:
        grouped = format(number, f"{spec['group'] and ','}.{min(places, known_places)}f")
        mantissa, scale = grouped.replace(",", spec["group"]), ""
    else:  # also where fixed notation would have to make up digits before the point
        places = min(places, digits - 1) if kind == "e" else digits - 1
        mantissa, _, scale = format(number, f".{places}e").partition("e")
        scale = f"{'E' if spec['kind'].isupper() else 'e'}{int(scale):+03d}"
    return (mantissa.rstrip("0").rstrip(".") if trimmed and "." in mantissa else mantissa) + scale + suffix


def _zero(error: mpmath.mpf, places: int, spec: re.Match[str]) -> str:
    """Zero in the notation of the format, with no decimal place that its error could change."""
    if error and spec["kind"] in ("f", "F", "%"):
        places = min(places, int(mpmath.floor(-mpmath.log10(2 * error))) - 2 * (spec["kind"] == "%"))
    return format(0.0, f"{spec['alternate']}.{places}{spec['kind']}") if places >= 0 else f"0 ± {mpmath.nstr(error, 2)}"


def _interval(number: object, bits: int) -> _Endpoints | None:
    """The ends of what a number may be. As everywhere, a float means its shortest decimal form."""
    if isinstance(number, Value):
        middle, radius = number.value._mpf_, mpmath.mpmathify(number.error)._mpf_
        return libmp.mpf_sub(middle, radius, bits, "f"), libmp.mpf_add(middle, radius, bits, "c")
    if isinstance(number, Real | Decimal) and not isinstance(number, Rational | mpmath.mpf):
        with shortest_forms():
            number = Fraction(str(number)) if math.isfinite(number) else mpmath.mpf(float(number))
    if isinstance(number, Rational):
        top, bottom = int(number.numerator), int(number.denominator)
        return libmp.from_rational(top, bottom, bits, "f"), libmp.from_rational(top, bottom, bits, "c")
    return (number._mpf_, number._mpf_) if hasattr(number, "_mpf_") else None


def _between(low: _Float, high: _Float, first: Value, second: Value) -> Value:
    """The Value of an interval that arithmetic on these two gave."""
    make, digits = mpmath.mp.make_mpf, min(first.digits, second.digits)
    proven, method = first.proven and second.proven, first.method if not first.proven else second.method
    if low == high and low != libmp.fnan:
        return Value(make(low), mpmath.mpf(0), proven, method, digits)
    if not all(mpmath.isfinite(make(end)) for end in (low, high)):
        raise ArithmeticError("The result is undefined, as after a division by a value that cannot be told from zero.")
    bits = math.ceil(3.33 * digits) + 66
    middle = libmp.mpf_shift(libmp.mpf_add(low, high, bits, "n"), -1)
    radius = max(make(libmp.mpf_sub(high, middle, 30, "c")), make(libmp.mpf_sub(middle, low, 30, "c")))
    return with_error(make(middle), radius, digits, proven=proven, method=method)
