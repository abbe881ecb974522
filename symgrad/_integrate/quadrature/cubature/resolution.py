"""Finds the gaps between nodes in which a feature of the integrand could hide from both rules of a comparison.

A narrow peak, a near pole or a quick wave comes from a function whose argument moves too far between two nodes. So each
argument is sampled too, and its steps are held against the distance over which that function changes.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

import numpy as np
import sympy as sp

from symgrad._balls.compiled import ball
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import domain_of
from symgrad._symbolic.nodes import Expectation, distinct

# A "wave" changes over a distance of 1 everywhere, a "singular" function such as log u over |u|, and any other, such as
# exp or the sigmoid, over 1 + |u|.
Smoothness = Literal["wave", "singular", "smooth"]

_STEP = 2.0  # of those distances. It gives a wave three nodes a period, and a Gaussian peak one for each of its σ
_SATURATED = 40.0  # beyond this, exp(−|u|) is below the rounding of a double, and the sigmoid and its kin are flat
_STEEP_POWER = 8  # a higher power can make a narrow peak of a broad one
_NARROW, _SHARPEST = 12.0, 1e150  # a peak is narrow below a width of 1 over the first, and the second keeps a double


def arguments_of(expr: sp.Basic) -> list[tuple[sp.Expr, Smoothness]]:
    """Those outside any inner Expectation. Kinks have none, since the pieces end at them."""
    found: list[tuple[sp.Expr, Smoothness]] = []
    for node in distinct(expr):
        if isinstance(node, fn.Kink | fn.pick) or not (node.is_Function or node.is_Pow) or node.has(Expectation):
            continue
        if needs := domain_of(node):
            found.append((needs.expr, "singular"))
        if isinstance(node, sp.Pow | fn.held_power):
            base, exponent = node.args
            if not (exponent.is_Rational and abs(exponent) <= _STEEP_POWER):
                found.append((exponent * fn.held_log(fn.absolute(base)), "smooth"))
        elif not isinstance(node, sp.log | fn.held_log):
            kind: Smoothness = "wave" if isinstance(node, sp.sin | sp.cos | sp.tan | sp.cot) else "smooth"
            found += [(u, kind) for argument in node.args if argument.free_symbols for u in _with_squares(argument)]
    return list(dict.fromkeys(found))


def _with_squares(argument: sp.Expr) -> list[sp.Expr]:
    """A peak in several variables, such as exp(−x² − y²), misses almost every line of nodes. Each square does not."""
    powers = (term for term in sp.Add.make_args(argument) if any(power.exp.is_even for power in term.atoms(sp.Pow)))
    nested = ((sharpness * base) ** 2 for base, sharpness in _narrow(argument, 1.0))
    return [argument, *((*powers, *nested) if len(argument.free_symbols) > 1 else ())]


def peak_lines(expr: sp.Basic) -> list[sp.Expr]:
    """What vanishes at a narrow peak in several variables, as x − 3 and y do in exp(−10⁶·((x − 3)² + y²)²)."""
    lines = []
    for u, kind in arguments_of(expr):
        least, rest = u.as_coeff_Add()
        if len(u.free_symbols) > 1 and (kind == "smooth" or (kind == "singular" and least > 0)):
            lines += [base for base, _ in _narrow(rest, 1.0 if kind == "smooth" else float(1 / least))]
    return list(dict.fromkeys(lines))


def _narrow(u: sp.Expr, scale: float) -> Iterator[tuple[sp.Expr, int]]:
    """The bases of the even powers through which scale·u changes quickly, each with 1 over the width of that change."""
    if u.is_Add:
        for term in u.args:
            yield from _narrow(term, scale)
    elif u.is_Mul:
        number, rest = u.as_independent(*u.free_symbols, as_Add=False)
        for factor in sp.Mul.make_args(rest) if u.free_symbols else ():
            yield from _narrow(factor, min(scale * float(ball(number).abs_upper()), _SHARPEST))
    elif u.is_Pow and u.exp.is_Rational and u.exp >= sp.S.Half and u.free_symbols:
        sharpness = min(scale ** float(1 / u.exp), _SHARPEST)
        yield from _narrow(u.base, sharpness)
        if u.exp.is_even and not u.base.is_nonnegative and sharpness * _slope(u.base) > _NARROW:
            yield u.base, math.ceil(sharpness)


def _slope(u: sp.Expr) -> float:
    """The largest number that multiplies a term of u which varies."""
    terms = (term for term in sp.Add.make_args(u) if term.free_symbols)
    numbers = (term.as_independent(*u.free_symbols, as_Add=False)[0] for term in terms)
    return max(float(ball(number).abs_upper()) for number in numbers)


@lru_cache(maxsize=1024)
def peak_height(expr: sp.Expr) -> float:
    """How high a peak between the nodes is taken to be: the expression's numbers, with 1 for all that varies."""
    if expr.is_number:
        return float(ball(expr).abs_upper())
    if expr.is_Add or expr.is_Mul:
        return float((sum if expr.is_Add else math.prod)(map(peak_height, expr.args)))
    if isinstance(expr, sp.exp):
        return peak_height(sp.exp(expr.exp.as_independent(*expr.free_symbols, as_Add=True)[0]))
    if expr.is_Pow and expr.exp.is_Rational and expr.exp > 0:
        return float(np.float64(peak_height(expr.base)) ** float(expr.exp))
    return peak_height(expr.integrand) if isinstance(expr, Expectation) else 1.0


def unresolved(u: np.ndarray, kind: Smoothness) -> np.ndarray | None:
    """Two masks of the gaps between the columns of u, or None if all are narrow enough.

    The first has those that are too wide. The second has those among them where a whole peak may lie between two nodes.
    """
    steps = np.abs(np.diff(u))
    if kind != "singular" and not steps.max() > _STEP:
        return None
    if kind == "wave":
        return np.array([steps > _STEP] * 2)
    size = np.abs(u)
    least = np.minimum(size[:, 1:], size[:, :-1])
    wide = steps > _STEP * (least + (kind == "smooth"))
    if not wide.any():
        return None
    # Far from its feature, an argument may take long strides, unless it turns round or changes sign on the way.
    turns = np.zeros(u.shape, dtype=bool)
    turns[:, 1:-1] = (size[:, 1:-1] < size[:, :-2]) & (size[:, 1:-1] <= size[:, 2:]) & (size[:, 2:] > 0)
    if kind == "smooth":  # it may turn just beyond the last node, too
        turns[:, 0], turns[:, -1] = size[:, 0] < size[:, 1], size[:, -1] < size[:, -2]
    suspect = turns[:, 1:] | turns[:, :-1] | (np.sign(u[:, 1:]) * np.sign(u[:, :-1]) < 0)
    flagged = np.array([wide & (suspect | (least < _SATURATED) if kind == "smooth" else suspect), wide & suspect])
    # The gap that holds a turn may have equal ends, so that only the gap beside it looks wide.
    beside = np.pad(flagged, ((0, 0), (0, 0), (1, 1)))
    return np.asarray(flagged | beside[..., 2:] | beside[..., :-2])
