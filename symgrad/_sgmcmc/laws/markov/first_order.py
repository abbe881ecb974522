"""SGLD's stationary density for one parameter, to first order in the step size, and the moments' slopes from it.

The density p of a Markov chain with moves Δ is stationary when its flux vanishes. The Kramers–Moyal expansion writes
that flux as Σ (−∂)ᵏ⁻¹(E[Δᵏ]·p)/k!. Putting p = exp(−U/T)·(1 + η·c) in it, the terms in η² give c.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._probability.families.normal import standard_normal_moment
from symgrad._sgmcmc.laws.markov.step import LangevinStep
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.likelihood import FLOAT_DEPTH
from symgrad._sgmcmc.models.quadrature import PosteriorGrid
from symgrad._sgmcmc.results import Moments
from symgrad._sgmcmc.symbols import ETA, THETA
from symgrad._symbolic.steps import Calculation, Display, Prose, Section

TEMPERATURE = sp.Symbol("T", positive=True)
U, V, CORRECTION, DENSITY = (sp.Function(name)(THETA) for name in ("U", "V", "c", "p"))
STEP_SHARE, BATCH_SHARE = (sp.Function(name)(THETA) for name in ("c_s", "c_b"))

_E = sp.Function("E")
_MOVE, _NORMAL, _BATCH_NOISE = sp.symbols("Delta Z xi", real=True)
_ORDERS = (1, 2, 3, 4)
_GAUSS_NODES = 6  # between neighbouring nodes of the grid, for the indefinite integral


@dataclass(frozen=True)
class FirstOrderDensity:
    """c = `step` + `batch`, in U, V and the temperature, and the steps that lead there."""

    step: sp.Expr
    batch: sp.Expr
    section: Section


@cache
def first_order_density(temperature: sp.Expr = TEMPERATURE) -> FirstOrderDensity:
    move = -ETA * (U.diff(THETA) + _BATCH_NOISE) + sp.sqrt(2 * ETA * temperature) * _NORMAL
    moments = {_E(_MOVE**k): _mean_to_second_order(move**k) for k in _ORDERS}
    flux = sp.Add(*(_derivative(_E(_MOVE**k) * DENSITY, k - 1) * (-1) ** (k - 1) / sp.factorial(k) for k in _ORDERS))
    boltzmann = sp.exp(-U / temperature)

    def differentiated(line: sp.Expr) -> sp.Expr:
        terms = sp.expand(line.xreplace({DENSITY: boltzmann * (1 + ETA * CORRECTION)}).doit() / boltzmann)
        return boltzmann * sp.Add(*(ETA**k * terms.coeff(ETA, k) for k in range(3)))

    steps = Calculation.start(sp.Function("J")(THETA), Prose("the first four terms of the expansion"), flux)
    steps = steps.apply(Prose("insert the moments"), lambda line: line.xreplace(moments))
    steps = steps.apply(Prose("insert the density, and differentiate; the terms in {} cancel", ETA), differentiated)
    (slope,) = sp.solve(sp.expand(steps.result / boltzmann).coeff(ETA, 2), CORRECTION.diff(THETA))
    alone = sp.expand(slope.subs(V, 0).doit())
    shares = [
        Calculation.start(name, Prose(reason, V), sp.Integral(part, THETA)).apply(Prose("integrate"), _integrated)
        for name, reason, part in (
            (STEP_SHARE, "the terms without {}", alone),
            (BATCH_SHARE, "the terms with {}", sp.expand(slope - alone)),
        )
    ]
    blocks: tuple[Prose | Calculation | Display, ...] = (
        Prose(
            "On a batch the gradient is {}, where the noise {} has mean 0 and variance {}. With {} standard normal, "
            "one step moves {} by",
            *(U.diff(THETA) + _BATCH_NOISE, _BATCH_NOISE, V, _NORMAL, THETA),
        ),
        Display(_MOVE, move),
        Prose("Up to terms in {}, which are dropped from here on, its moments are", ETA**3),
        *(Display(name, value) for name, value in moments.items()),
        Prose(
            "and the higher ones are 0. A density {} is stationary when no probability flows past any point. Try one "
            "that is proportional to {}. By the Kramers–Moyal expansion, the flow in one step is",
            *(DENSITY, boltzmann * (1 + ETA * CORRECTION)),
        ),
        steps,
        Prose("It vanishes when"),
        Display(CORRECTION.diff(THETA), sp.expand(slope)),
        Prose(
            "So {} is the sum of the step's share {} and the batch's {}, up to a constant:",
            CORRECTION,
            STEP_SHARE,
            BATCH_SHARE,
        ),
        *shares,
        Prose(
            "For any function {}, the chain's mean of it is then the posterior's plus {}, with the covariance taken "
            "under the posterior.",
            *(sp.Function("f")(THETA), ETA * sp.Function("Cov")(sp.Function("f")(THETA), CORRECTION)),
        ),
    )
    section = Section(Prose("The density to first order in the step size"), blocks, key=("first order", temperature))
    return FirstOrderDensity(shares[0].result, shares[1].result, section)


def _derivative(expr: sp.Expr, order: int) -> sp.Expr:
    return sp.Derivative(expr, (THETA, order)) if order else expr


def _mean_to_second_order(polynomial: sp.Expr) -> sp.Expr:
    """Each power of the batch's noise comes with one of η, so its third moment is not needed."""
    total = sp.S.Zero
    for (normals, noises), weight in sp.Poly(polynomial, _NORMAL, _BATCH_NOISE).terms():
        if noises in (0, 2):
            total += weight * standard_normal_moment(normals) * (V if noises else 1)
    return sp.Add(*(ETA**k * sp.expand(total).coeff(ETA, k) for k in (1, 2)))


def _integrated(integral: sp.Integral) -> sp.Expr:
    """Integrates each term that is a multiple of the derivative of U′², of U″ or of V."""
    total, rest = sp.S.Zero, integral.function
    for primitive in (U.diff(THETA) ** 2, U.diff(THETA, 2), V):
        for term in sp.Add.make_args(rest):
            if not (multiple := term / primitive.diff(THETA)).has(THETA):
                total, rest = total + multiple * primitive, rest - term
    weight, integrand = rest.as_independent(THETA, as_Add=False)
    return total + (weight * sp.Integral(integrand, THETA) if rest != 0 else 0)


def first_order_moments(step: LangevinStep, digits: int) -> Moments:
    """The derivatives in η, at 0, of the chain's mean and variance."""
    formula, target = first_order_density(), step.target
    correction = formula.step + formula.batch
    (integral,) = formula.batch.atoms(sp.Integral)
    inputs = [U.diff(THETA), U.diff(THETA, 2), V, TEMPERATURE]
    names = {node: sp.Dummy() for node in (integral, *inputs)}
    compiled = FloatFunction(list(names.values()), [correction.xreplace(names), integral.function.xreplace(names)])
    unit, shares = np.polynomial.legendre.leggauss(_GAUSS_NODES)

    def evaluate(places: np.ndarray, integrals: np.ndarray | float) -> list[np.ndarray]:
        points = places.reshape(-1, 1)
        parts = (*target.derivatives(points), step.gradient_covariances(points))
        return compiled(integrals, *(part.reshape(places.shape) for part in parts), step.temperature)

    def slopes(grid: PosteriorGrid) -> tuple[np.ndarray, np.ndarray]:
        held = np.flatnonzero(grid.logs > -FLOAT_DEPTH - 15)
        places, weights = grid.points[held[0] : held[-1] + 1, 0], grid.weights[held[0] : held[-1] + 1]
        halves = np.diff(places)[:, None] / 2
        pieces = (evaluate(places[:-1, None] + halves * (unit + 1), 0.0)[1] * halves) @ shares
        values = evaluate(places, np.concatenate([[0], pieces.cumsum()]))[0]
        # A preconditioner P only turns the step size into η·P.
        tilted = weights * (values - weights @ values) * step.drift_per_eta * step.preconditioner[0, 0]
        gaps = places - weights @ places
        deviation = np.sqrt(weights @ gaps**2)
        return np.array([tilted @ gaps, tilted @ gaps**2]), (np.abs(tilted) @ np.abs(gaps)) * np.array([1, deviation])

    return quadrature.in_floats(target, step.temperature, digits, slopes)
