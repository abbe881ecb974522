"""The slopes of SGLD's moments in the step size, for one parameter, from the first correction to its density."""

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._sgmcmc.kernels.samplers import SGLD
from symgrad._sgmcmc.laws.markov.step import LangevinStep
from symgrad._sgmcmc.laws.small_steps.density_formula import DensityCorrection, U, V, density_correction
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.likelihood import FLOAT_DEPTH
from symgrad._sgmcmc.models.quadrature import PosteriorGrid
from symgrad._sgmcmc.results import Moments
from symgrad._sgmcmc.symbols import THETA

TEMPERATURE = sp.Symbol("T", positive=True)

_GAUSS_NODES = 6  # between neighbouring nodes of the grid, for the indefinite integral


def first_order_density(temperature: sp.Expr = TEMPERATURE) -> DensityCorrection:
    found = density_correction(SGLD, temperature, True)
    assert found is not None
    return found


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
        # A power tail adds to the variance long after its mass has become negligible.
        held = np.flatnonzero(quadrature.moment_shares(grid.points, grid.logs) > np.exp(-FLOAT_DEPTH - 15))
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
