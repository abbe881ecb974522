"""Numbers as a person writes them: 0.001 for 1/1000, and 1.2×10⁻⁵."""

import re
from decimal import Decimal

import sympy as sp

from symgrad._render.boxes import PRODUCT, SLASH, SUM, LayoutBox, gap, row
from symgrad._render.medium import Medium

DECIMAL = re.compile(r"(?P<sign>[-+]?)(?P<digits>[0-9]+\.?[0-9]*|\.[0-9]+|inf)(?:[eE](?P<power>[-+]?[0-9]+))?")


def spell(number: sp.Number) -> str | None:
    """The number as one decimal numeral, or None for a fraction that reads better as a fraction."""
    if number.is_Float:
        return re.sub(r"\.0(?=e|$)", "", sp.sstr(number, full_prec=False))
    if number.q > 1 and (number.q % 5 or number.q < 10):
        return None
    places = number.q.bit_length() - 1
    scaled, remainder = divmod(abs(number.p) * 10**places, number.q)
    if remainder:
        return None
    whole = str(Decimal(scaled))  # str() refuses very long integers
    digits = whole.rstrip("0") or "0"
    power = len(whole) - 1 - places
    if power < -5 or power - len(digits) >= 8:
        numeral = f"{digits[0]}.{digits[1:]}".rstrip(".") + f"e{power}"
    else:
        numeral = format(Decimal(f"{digits}e{power - len(digits) + 1}"), "f")
    return "-" * (number.p < 0) + numeral


def numeral(medium: Medium, spelling: str) -> LayoutBox:
    """Typesets a decimal numeral, or two of them with ± between."""
    value, _, error = spelling.partition(" ± ")
    if error:
        return row(numeral(medium, value), medium.operator("±", SUM), numeral(medium, error))
    found = DECIMAL.fullmatch(value)
    if not found:
        return medium.word(value)
    parts = [medium.sign("−")] * (found["sign"] == "-")
    if found["digits"] == "inf":
        return row(*parts, medium.sign("∞"))
    if not found["power"]:
        return row(*parts, medium.digits(found["digits"]))
    if found["digits"] != "1":
        times = medium.operator("×", PRODUCT)
        tight = times.source == " × "
        parts += [medium.digits(found["digits"]), gap("×", 1, 4 * SLASH, "×", 1) if tight else times]
    ten = medium.sign("10")
    power = row(
        *[medium.sign("−")] * found["power"].startswith("-"), medium.digits(found["power"].lstrip("+-0") or "0")
    )
    return row(*parts, medium.scripts(ten, high=power) or medium.call(medium.word("pow"), medium.listed([ten, power])))
