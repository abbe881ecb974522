"""Checks the numbers that set up a model or a chain, and writes them back."""

from collections.abc import Iterator, Sequence
from decimal import MAX_PREC, Context, Decimal

import sympy as sp

from symgrad._base import limits
from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError, unknown
from symgrad._sgmcmc.results import counted
from symgrad._symbolic.numbers import exact

_UNROUNDED = Context(prec=MAX_PREC)


def positive(value: object, name: str) -> sp.Rational:
    number = exact(value, name)
    if not number > 0:
        raise InputError(f"{name} must be above 0; got {value}.")
    return number


def shown(number: sp.Rational) -> str:
    """A setting as the user would write it: a decimal if that is exact, or else a fraction."""
    for text in (f"{float(number):.15g}", repr(float(number))):
        if "inf" not in text and exact(text) == number:
            return text
    places = number.q.bit_length()
    whole, rest = divmod(number.p * 10**places, number.q)
    if rest:
        return str(number)
    return f"{Decimal(whole).scaleb(-places, _UNROUNDED).normalize(_UNROUNDED):g}"


def listed(value: object, name: str) -> list[object]:
    """One number or several: in a sequence or an array, or in text with commas between them."""
    if isinstance(value, str):
        return list(value.split(","))
    array = as_array(list(value) if isinstance(value, Iterator | range) else value, name)
    return list(array) if array.ndim else [array[()]]


def checked_start(value: object, size: int) -> tuple[sp.Rational, ...]:
    numbers = tuple(exact(x, "The start") for x in listed(value, "The start"))
    if len(numbers) not in (1, size):
        raise InputError(
            f"The start has {len(numbers)} numbers for {counted(size, 'coefficient')}. Give one, or one for each."
        )
    return numbers * (size // len(numbers))


def position_of(coefficient: int | str, names: Sequence[str]) -> int:
    """Of a coefficient that is given by its name or its position."""
    if isinstance(coefficient, str) and coefficient not in names:
        raise unknown("coefficient", coefficient, names)
    position = names.index(coefficient) if isinstance(coefficient, str) else coefficient
    return limits.whole_number("The coefficient", position, 0, len(names) - 1)
