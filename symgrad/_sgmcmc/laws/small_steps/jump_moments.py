"""The moments of one step's move as series in √η: the coefficients of the Kramers–Moyal expansion.

A series is the list of its coefficients of √η⁰, √η¹ and so on. Those of the moments are functions of θ, of U's
derivatives and of inert `BatchMean`s, and polynomials in the update's second variable, if it has one.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, product

import sympy as sp
from sympy.polys.rings import PolyElement

from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._probability.families.normal import standard_normal_moment
from symgrad._sgmcmc.laws.small_steps.taylor import (
    BATCH_GRADIENT_AT_MODE,
    BATCH_GRADIENTS,
    StepSizeExpander,
    exponent_of,
)
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.symbols import ETA, THETA

HIGHEST_ORDER = 4  # the power of η up to which a bias is looked for

SECOND = sp.Symbol("(a)", real=True)  # the second variable, in the units in which it has a limit
GRADIENTS = tuple(sp.Symbol(f"U({k + 1})", real=True) for k in range(len(BATCH_GRADIENTS)))
# What each of the batch's gradients is on average, and the name of what it differs from that by.
MEANS: dict[sp.Symbol, sp.Expr] = dict(zip(BATCH_GRADIENTS, GRADIENTS, strict=True))
MEANS[BATCH_GRADIENT_AT_MODE] = sp.S.Zero
NOISES = {gradient: sp.Symbol(f"ξ{gradient.name[1:]}", real=True) for gradient in MEANS}

_UNITS = (0, 1, 2, -1, 3, -2, 4)  # the powers of √η in which a second variable may be measured

RootSeries = list[sp.Expr]


class BatchMean(sp.Function):
    """The mean over batches of a product of `NOISES`, or of a function of the batch's gradients."""

    is_real = True


@dataclass(frozen=True)
class SmallStep:
    """A step that moves θ less and less as η tends to 0.

    Attributes:
        moves: What a step adds to θ, and to the second variable if there is one.
        is_noisy: Whether the gradient varies with the batch.
    """

    moves: tuple[sp.Expr, ...]
    normals: tuple[sp.Symbol, ...]
    is_noisy: bool

    def expanded(self, depth: int) -> list[RootSeries]:
        """Each move up to that power of √η."""
        try:
            return [_in_roots(move, depth) for move in self.moves]
        except UnknownAsymptotics:
            raise BeyondSolver("The step has no series in powers of √η, so its bias has no leading order.") from None

    def jump_moments(
        self, depth: int, most_second: int, most_first: int | None = None
    ) -> dict[tuple[int, int], RootSeries]:
        """At (r, s): the mean of Δθʳ·Δaˢ/(r!·s!) over the normals and the batch, given θ and the second variable a."""
        moves = self.expanded(depth)
        terms = self._polynomials([c for move in moves for c in move])
        of_first = _powers(terms[: depth + 1], most_first or depth)
        of_second = _powers(terms[depth + 1 :], most_second) if moves[1:] else of_first[:1]
        found = {}
        for (r, left), (s, right) in product(enumerate(of_first), enumerate(of_second)):
            if (r or s) and any(means := [self._mean(c) for c in _times(left, right)]):
                found[r, s] = means
        return found

    def mean(self, coefficient: sp.Expr) -> sp.Expr:
        """Over the normals and the batch."""
        return self._mean(*self._polynomials([coefficient]))

    def _polynomials(self, coefficients: list[sp.Expr]) -> list[PolyElement]:
        """In one ring, whose unknowns are whatever they hold that is no rational number."""
        ring, found = sp.sring([SECOND, *coefficients], field=True)
        if any(not unknown.is_Symbol and unknown.has(SECOND, *self.normals) for unknown in ring.symbols):
            raise BeyondSolver(
                "For a small η the step must be a polynomial in its normals and in its second variable. "
                "Otherwise, as for RMSprop, the chain need not tend to the posterior at all."
            )
        return found[1:]

    def _mean(self, polynomial: PolyElement) -> sp.Expr:
        ring = polynomial.ring
        is_normal, rest = [unknown in self.normals for unknown in ring.symbols], ring.zero
        for powers, weight in polynomial.terms():
            moment = math.prod(map(standard_normal_moment, compress(powers, is_normal)))
            rest += ring({tuple(0 if z else k for k, z in zip(powers, is_normal, strict=True)): weight * int(moment)})
        return sp.expand(sp.Add(*map(self._over_batches, sp.Add.make_args(rest.as_expr()))))

    def _over_batches(self, term: sp.Expr) -> sp.Expr:
        if not self.is_noisy:
            return term.xreplace(MEANS)
        factor, random = term.as_independent(*MEANS, as_Add=False)
        if not random.is_polynomial(*MEANS):
            return factor * BatchMean(random)
        means = []
        for part in sp.Add.make_args(sp.expand(random.xreplace({g: MEANS[g] + NOISES[g] for g in MEANS}))):
            steady, noise = part.as_independent(*NOISES.values(), as_Add=False)
            means.append(steady if noise == 1 else sp.S.Zero if noise.is_Symbol else steady * BatchMean(noise))
        return factor * sp.Add(*means)


def small_step(step: Mapping[sp.Symbol, sp.Expr], normals: Sequence[sp.Symbol], is_noisy: bool) -> SmallStep:
    """From the new state in terms of the old.

    A second variable is rescaled so that its law has a limit: a velocity that holds the step size is divided by it,
    and a copy of the previous θ is measured from θ.
    """
    if len(step) > 2:
        raise BeyondSolver(f"The leading order needs at most two state variables, and the update has {len(step)}.")
    if len(step) == 1:
        found = SmallStep((step[THETA] - THETA,), tuple(normals), is_noisy)
        if found.expanded(0)[0][0] != 0:
            raise BeyondSolver("The step does not shrink with η, so its bias has no leading order.")
        return found
    name = list(step)[1]
    for origin, power in product((0, 1), _UNITS):
        unit = sp.sqrt(ETA) ** power
        theta, other = (value.xreplace({name: origin * THETA + unit * SECOND}) for value in step.values())
        found = SmallStep((theta - THETA, (other - origin * theta) / unit - SECOND), tuple(normals), is_noisy)
        with suppress(UnknownAsymptotics):
            settled = _in_roots(found.moves[0], 0)[0] == 0 and second_variable(found)
            if settled and (settled[0] or not origin):  # a copy of θ is replaced at every step
                return found
    raise BeyondSolver(f"As η tends to 0, no rescaling of {name} is seen to settle, so no leading order is known.")


def second_variable(step: SmallStep) -> tuple[bool, sp.Expr] | None:
    """Whether it forgets in a few steps however small η is, and its variance given θ, were θ held. None without one.

    To first order its move is −rate·a + forcing. A forcing by normals balances the rate as its square does.
    """
    move = _in_roots(step.moves[1], 4)
    rates = [-c.diff(SECOND) for c in move]
    forcings = [c.xreplace({SECOND: sp.S.Zero}) for c in move]
    if not (any(rates) and any(forcings)):
        return None
    (slowness, rate), (smallness, forcing) = (next((m, c) for m, c in enumerate(s) if c) for s in (rates, forcings))
    damping = 2 * rate if slowness else rate * (2 - rate)
    if slowness != smallness * (2 if forcing.has(*step.normals) else 1):
        return None
    if not (damping.is_number and damping.is_positive):
        return None
    return not slowness, step.mean(sp.expand(forcing**2)) / damping


def _in_roots(move: sp.Expr, depth: int) -> RootSeries:
    for length in (depth + 3, 2 * depth + 6):  # leading terms may cancel
        series = StepSizeExpander(length).series(move)
        if series.order is None or 2 * exponent_of(series.order) > depth:
            break
    else:
        raise UnknownAsymptotics
    found = [sp.S.Zero] * (depth + 1)
    for monomial, coefficient in series.terms:
        if (power := 2 * exponent_of(monomial)) <= depth:
            if not (power.is_Integer and power >= 0):
                raise UnknownAsymptotics
            found[power] = sp.expand(coefficient)
    return found


def _times(left: list[PolyElement], right: list[PolyElement]) -> list[PolyElement]:
    return [sum(left[k] * right[m - k] for k in range(m + 1)) for m in range(len(left))]


def _powers(series: list[PolyElement], most: int) -> list[list[PolyElement]]:
    """seriesᵏ/k! from k = 0 on, as far as any term is left."""
    ring = series[0].ring
    found = [[ring.one] + [ring.zero] * (len(series) - 1)]
    while len(found) <= most and any(following := _times(found[-1], [c / len(found) for c in series])):
        found.append(following)
    return found
