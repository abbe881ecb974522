"""How the sentences of reports and advice write their numbers."""

import math

import mpmath

from symgrad._base.value import Value


def short(number: float | Value, digits: int = 3, *, about: float = 0.0) -> str:
    """So many digits, and more where it takes them to show two of the distance from `about`."""
    exact = number.value if isinstance(number, Value) else mpmath.mpf(float(number))
    if 999 < exact < 10**6:
        return f"{float(exact):,.0f}"
    if about and exact and exact != about:
        digits = max(digits, min(12, math.floor(mpmath.log10(abs(exact / (exact - about)))) + 3))
    return str(Value(exact, mpmath.mpf(0), False, "", min(digits, getattr(number, "digits", digits))))


def change(amount: float | Value, least: float) -> str:
    """What a cause does to a ratio. An amount below `least` cannot be told from none."""
    if abs(float(amount)) < least:
        return "adds nothing"
    return f"{'adds' if float(amount) > 0 else 'takes off'} {short(amount if amount > 0 else -amount)}"


def rounded_up(steps: float) -> int:
    """To two significant digits."""
    unit = 10 ** max(len(str(math.ceil(steps))) - 2, 0)
    return -(-math.ceil(steps) // unit) * unit
