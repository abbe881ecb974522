"""Numbers are exact on entry: 0.1, "0.1" and "1/10" all mean one tenth."""

import re
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from numbers import Rational

import sympy as sp

from symgrad._base import limits
from symgrad._base.arrays import as_array, shortest_forms
from symgrad._base.errors import InputError


def exact(value: object, name: str = "The value") -> sp.Rational:
    """The rational that `value` denotes. A float of any width means its shortest decimal form."""
    if hasattr(value, "__array__") and getattr(value, "ndim", None) == 0:
        value = as_array(value, name)[()]
    if isinstance(value, Rational):
        return sp.Rational(int(value.numerator), int(value.denominator))
    if isinstance(value, sp.Float) and value._prec == 53:
        value = float(value)
    elif hasattr(value, "_mpf_") and not isinstance(value, sp.NumberSymbol):
        sign, mantissa, exponent, _ = value._mpf_
        if mantissa and abs(exponent) <= 4 * limits.NUMBER_DIGITS:
            return (-1) ** sign * sp.Integer(mantissa) * sp.Integer(2) ** exponent
    with shortest_forms():
        top, slash, bottom = str(value).replace("−", "-").partition("/")
    try:
        fraction = _decimal(top, name) / (_decimal(bottom, name) if slash else 1)
    except (InvalidOperation, ZeroDivisionError):
        shown = re.sub(r"\s+", " ", repr(value))[:60]
        raise InputError(f"{name} must be one finite number, such as 0.1, '1e-3' or '1/3'; got {shown}.") from None
    return sp.Rational(fraction.numerator, fraction.denominator)


def _decimal(text: str, name: str) -> Fraction:
    number = Decimal(text)
    if not number.is_finite():
        raise InvalidOperation
    if len(text) > limits.NUMBER_DIGITS or abs(number.adjusted()) > limits.NUMBER_DIGITS:
        raise InputError(f"{name}, {text[:30]}, is past the limit of {limits.NUMBER_DIGITS:,} digits written out.")
    return Fraction(number)
