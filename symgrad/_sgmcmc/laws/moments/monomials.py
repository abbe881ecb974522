"""The linear map by which one step moves the expectations of the state's monomials.

Each new entry of the state is a polynomial in the old entries and the step's random variables, which are independent.
So the expectations of the monomials up to any degree obey a closed linear recursion.
"""

import math
from bisect import bisect_left
from collections import Counter
from itertools import combinations_with_replacement, product

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import compiled, matrices
from symgrad._probability.families.normal import standard_normal_moment
from symgrad._sgmcmc.laws.moments import lyapunov
from symgrad._sgmcmc.laws.moments.batches import Monomial, MonomialSum, times, total
from symgrad._sgmcmc.laws.moments.coefficients import Weights
from symgrad._sgmcmc.laws.moments.recursion import Frame, MomentOperator
from symgrad._sgmcmc.symbols import COUNT, ETA
from symgrad._symbolic.sums_of_products import gathered

# These name the factors that change from step to step, and the entries of x. They sort before every random variable.
_VARYING, STATE = -3, -2

# A matrix Σ f·A that may change from step to step: each A, by its factor f, which is an expression in η and t.
VaryingMatrix = dict[sp.Expr, np.ndarray]


def monomials(size: int, *degrees: int) -> list[Monomial]:
    entries = [(STATE, i) for i in range(size)]
    return [monomial for degree in degrees for monomial in combinations_with_replacement(entries, degree)]


def transition(frame: Frame, weights: Weights, basis: list[Monomial], with_offsets: bool = True) -> VaryingMatrix:
    """The matrix that takes the expectations of the basis one step on. The weights are balls, or formulas."""
    factors: dict[sp.Expr, int] = {}
    new, moment = _new_state(frame, weights, factors, with_offsets), frame.batches.moment
    index = {monomial: i for i, monomial in enumerate(basis)}
    expanded: dict[Monomial, MonomialSum] = {(): {(): arb(1)}}
    parts: dict[Monomial, np.ndarray] = {(): matrices.zeros(len(basis), len(basis))}
    for row, monomial in enumerate(basis):
        for length in range(1, len(monomial) + 1):
            if monomial[:length] not in expanded:
                expanded[monomial[:length]] = times(expanded[monomial[: length - 1]], new[monomial[length - 1][1]])
        for key, value in expanded[monomial].items():
            varying, cut = bisect_left(key, (STATE, 0)), bisect_left(key, (STATE + 1, 0))
            if (mean := moment(key[cut:])) == 0:
                continue
            if key[:varying] not in parts:
                parts[key[:varying]] = matrices.zeros(len(basis), len(basis))
            parts[key[:varying]][row, index[key[varying:cut]]] += value * mean
    named = list(factors)
    return gathered((sp.Mul(*(named[i] for _, i in key)), matrix) for key, matrix in parts.items())


def _new_state(frame: Frame, weights: Weights, factors: dict[sp.Expr, int], with_offsets: bool) -> list[MonomialSum]:
    """Each entry of M·x + u, or of M·x alone. It numbers the `factors` that change from step to step."""

    def written(weight: arb | sp.Expr) -> MonomialSum:
        if isinstance(weight, arb):
            return {} if weight.contains(0) else {(): weight}
        terms = (term.as_independent(ETA, COUNT, as_Add=False) for term in sp.Add.make_args(weight) if term != 0)
        return total(
            {() if rest == 1 else ((_VARYING, factors.setdefault(rest, len(factors))),): compiled.ball(number)}
            for number, rest in terms
        )

    d, k = frame.target.size, len(weights[""])
    parts: list[list[MonomialSum]] = [[] for _ in range(k * d)]
    for (word, own), variable, column in product(weights.items(), range(k), range(d)):
        sources: list[MonomialSum] = [{((STATE, old * d + column),): arb(1)} for old in range(k)]
        sources += [{} if x.is_zero() or not with_offsets else {(): x} for x in frame.sources[:, column]]
        entry = total(times(written(weight), source) for weight, source in zip(own[variable], sources, strict=True))
        for row, random in enumerate(frame.batches.matrix(word)):
            parts[variable * d + row].append(times(entry, random[column]))
    return [total(part) for part in parts]


def fourth_moment_converges(step: MomentOperator) -> bool:
    """Fourth moments form a semidefinite matrix, indexed by pairs of entries, and each step keeps it so."""
    basis, pairs = monomials(step.size, 4), monomials(step.size, 2)
    index = {monomial: i for i, monomial in enumerate(basis)}
    places = np.array([[index[tuple(sorted(a + b))] for a in pairs] for b in pairs])
    normal = [math.prod(map(standard_normal_moment, Counter(monomial).values())) for monomial in basis]
    operator = transition(step.frame, step.weights, basis, with_offsets=False)[sp.S.One]
    return lyapunov.solve(operator, places, matrices.balls(normal), matrices.zeros(len(basis))).stable
