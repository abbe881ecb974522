"""The delta method to any order: the mean of a smooth function of sample means, as the number K of copies grows.

The r-th cumulants of the sample means are those of one copy over K**(r − 1). So E F(means) is the operator
exp(Σ κ_r(∂)/K**(r − 1)), summed over r ≥ 2, applied to F at the true means (Hall, 1992, chapter 2).
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from itertools import combinations, combinations_with_replacement
from math import factorial, prod

import sympy as sp

from symgrad._gradients.series.regime import Averages, NoSeries, ParametricExpander, Regime
from symgrad._gradients.series.sample_means import in_frequencies, with_choices_outside
from symgrad._gradients.series.tameness import Tameness
from symgrad._integrate.convergence.series import ONE, Series, X, compare, raised, times
from symgrad._probability.elimination.plates import PlateView, plate_of
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation

Indices = tuple[int, ...]  # of the sample means, in order and with repeats: a cumulant, or a partial derivative


def growing_view(node: Expectation, x: sp.Symbol) -> PlateView | None:
    """The view from the plate whose size holds x, unless the integrand is a polynomial in its means."""
    if (plate := plate_of(node)) is None or not (view := PlateView(node, plate, frozenset([x]))).size.has(x):
        return None
    return None if view.flat is not None and view.flat.is_polynomial(*view.parts) else view


def by_delta_method(view: PlateView, regime: Regime, length: int, order: int, name: sp.Expr | None) -> Series:
    """The series of the expectation, with `order` corrections to the value at the true means."""
    integrand = view.node.integrand
    view = typed = view if view.flat is not None else _rewritten(view, with_choices_outside(view))
    if (counted := _rewritten(view, in_frequencies(view))).flat is not None:
        if view.flat is None:
            view = typed = counted
        elif len(counted.parts) < len(view.parts):  # the work grows as a power of their number
            view = counted
    if view.flat is None:
        raise NoSeries("a single draw stands with a sample mean inside a function, which the delta method cannot take")
    if view.outer:
        raise NoSeries("the copies share a random variable, which the delta method cannot take")
    names = [name for name in view.parts if view.flat.has(name)]
    parts = [view.parts[name] for name in names]
    if (held := sp.Tuple(*parts, *view.inner.values())).has(regime.x) or held.has(Expectation):
        raise NoSeries(f"each copy depends on {regime.x} itself, which the delta method cannot take")
    per_copy = ParametricExpander(regime, length).series(1 / view.size)
    if per_copy.size != raised(X, -1):
        raise NoSeries(f"the number of copies does not grow in proportion to {regime.x}")

    # Markov's inequality with this many moments puts the draws far from the means below the last order.
    finite = 2 * order + 4 + 3 * Tameness(regime, view.inner, of_means=True).degree(integrand)
    finite += finite % 2
    for part in parts:
        regime.require_finite(Expectation.over(part**finite, view.inner), "the delta method", stated=False)

    @cache
    def moment(indices: Indices) -> sp.Expr:
        return regime.moment(Expectation.over(sp.Mul(*(parts[i] for i in indices)), view.inner))

    centre = {name: moment((i,)) for i, name in enumerate(names)}
    function = ParametricExpander(regime, length, centre=centre).series(view.flat)
    operators = _operators(moment, len(names), order)

    @cache
    def derivative(f: sp.Expr, indices: Indices) -> sp.Expr:
        return derivative(f, indices[:-1]).diff(names[indices[-1]]) if indices else f

    total = function.like([], function.order, raised(X, -order - 2))
    if function.size is not None:
        total += function.like([], times(function.size, raised(X, -order - 1)))
    for monomial, f in function.terms:
        scale = function.like([(monomial, sp.S.One)])
        for operator in operators:
            if compare(scale.terms[0][0], total.order or ONE) <= 0:  # it would be lost in the remainder
                break
            value = sp.Add(*(weight * fn.substitute(derivative(f, at), centre) for at, weight in operator.items()))
            if value.has(sp.nan, sp.zoo):
                raise NoSeries("the function of the sample means has no derivative at the true means")
            total, scale = total + scale * scale.constant(value), scale * per_copy
    regime.averages.append(Averages(name, typed, finite))
    return total


def _rewritten(view: PlateView, integrand: sp.Expr) -> PlateView:
    return PlateView(Expectation.over(integrand, view.node.draws), view.plate)


def _operators(moment: Callable[[Indices], sp.Expr], size: int, order: int) -> list[dict[Indices, sp.Expr]]:
    """For each power of 1/K, the weight of each partial derivative."""

    @cache
    def cumulant(indices: Indices) -> sp.Expr:
        first, *others = indices
        total = moment(indices)
        for taken in (c for k in range(len(others)) for c in combinations(range(len(others)), k)):
            rest = tuple(index for i, index in enumerate(others) if i not in taken)
            total -= cumulant((first, *(others[i] for i in taken))) * moment(rest)
        return total

    operators: list[dict[Indices, sp.Expr]] = [{(): sp.S.One}]
    for n in range(1, order + 1):  # the recurrence for the exponential of a power series
        weights: dict[Indices, sp.Expr] = defaultdict(lambda: sp.S.Zero)
        for j in range(1, n + 1):
            for indices in combinations_with_replacement(range(size), j + 1):
                factor = cumulant(indices) * sp.Rational(j, n * prod(map(factorial, Counter(indices).values())))
                for earlier, weight in operators[n - j].items():
                    weights[tuple(sorted(indices + earlier))] += factor * weight
        operators.append(weights)
    return operators
