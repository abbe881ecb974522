"""A linear model's posterior by completing the square: in rationals, or in float64 where the model is large."""

import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._sgmcmc.digits import with_default_relaxed
from symgrad._sgmcmc.models.eigenbasis import Eigenbasis
from symgrad._sgmcmc.models.float_results import FloatResults
from symgrad._sgmcmc.models.linear import LinearTarget, rational
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.results import Moments, moments_of

# Inverting Λ in rationals takes seconds up to the first of these sizes, and minutes past the second.
_QUICK_COEFFICIENTS, _RATIONAL_COEFFICIENTS = 44, 150


def gaussian_posterior(target: LinearTarget, temperature: sp.Rational, digits: int) -> Moments:
    def moments(wanted: int) -> Moments:
        if not target.is_small:
            try:
                results = FloatResults(has_fallback=target.size <= _QUICK_COEFFICIENTS)
                return results.laplace(Eigenbasis.shared(target.quadratic), float(temperature), wanted)
            except BeyondSolver:
                if target.size > _RATIONAL_COEFFICIENTS:
                    raise
        numbers = [*target.mean, *(target.covariance * rational(temperature)).entries()]
        return moments_of([precision.to_value(arb(x), int(wanted), proven=True) for x in numbers], target.size)

    return with_default_relaxed(moments, digits, target.size)
