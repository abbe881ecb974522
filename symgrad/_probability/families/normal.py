"""The Normal family, and the laws of its measure-valued derivatives."""

import math

import numpy as np
import sympy as sp

from symgrad._probability.families.family import INNER, Fresh, LocationScale, Parameter, WeakDerivative
from symgrad._probability.families.uniform import Uniform
from symgrad._symbolic.functions import absolute, held_exp, normal_cdf
from symgrad._symbolic.functions.registry import special
from symgrad._symbolic.nodes import Draws, Expectation, IndefiniteIntegral, Law, Pair, PointMass, Sampler
from symgrad._symbolic.steps import Prose

LOG_ROOT_TWO_PI = sp.log(2 * sp.pi) / 2


class Normal(LocationScale):
    """Normal(mean, std), with density exp(−(x − mean)²/(2·std²)) / (std·√(2π)).

    >>> import symgrad as sg
    >>> print(sg.Problem(sg.Normal("mu", 2), "x**2").expectation().formula)
    mu**2 + 4
    """

    parameters = (Parameter("mean", typical=(-2, 2)), Parameter("std", "positive"))

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        return -(t**2) / 2 - LOG_ROOT_TWO_PI

    def unit_tails(self, t: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return normal_cdf(t), normal_cdf(-t)

    def unit_quantile(self, u: np.ndarray) -> np.ndarray:
        return special("ndtri")(u)

    def weak_derivative(self, index: int, fresh: Fresh, coupled: bool) -> WeakDerivative:
        mean, std = self.args
        if index == 0:
            up = fresh("W")
            down = up if coupled else fresh("W")
            weights = dict.fromkeys([up, down], Rayleigh())
            return WeakDerivative(1 / (std * sp.sqrt(2 * sp.pi)), mean + std * up, mean - std * down, weights)
        m, z = fresh("M"), fresh("Z")
        draws = {sp.Tuple(z, m): MaxwellCoupling()} if coupled else {m: DoubleMaxwell(), z: Normal.of(0, 1)}
        return WeakDerivative(1 / std, mean + std * m, mean + std * z, draws)


def standard_normal_moment(n: int) -> int:
    """E[Zⁿ] = (n − 1)!! for even n. It is a plain integer, so that it mixes with rationals, balls and symbols alike."""
    return 0 if n % 2 else math.prod(range(1, n, 2))


class Rayleigh(Law):
    support = (sp.S.Zero, sp.oo)

    def described(self, bound: sp.Basic) -> Prose:
        return Prose("{} has the Rayleigh density {} for {}", bound, self.density(bound), bound > 0)

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return sp.log(x) - x**2 / 2

    def density(self, x: sp.Expr) -> sp.Expr:
        return x * held_exp(-(x**2) / 2)

    def sampler(self, t: sp.Symbol) -> Sampler:
        return Sampler(t, lambda u: np.sqrt(-2 * np.log1p(-u)))


class DoubleMaxwell(Law):
    def described(self, bound: sp.Basic) -> Prose:
        return Prose("{} has the double-sided Maxwell density {}", bound, self.density(bound))

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return 2 * sp.log(absolute(x)) - x**2 / 2 - LOG_ROOT_TWO_PI

    def density(self, x: sp.Expr) -> sp.Expr:
        return x**2 * held_exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi)


class MaxwellCoupling(Pair):
    """(Z, M) with Z = M·U: given M, Z is uniform between 0 and M."""

    def described(self, bound: sp.Basic) -> Prose:
        z, m = bound
        words = "{}, and {} is uniform between 0 and {}, which makes it a standard normal"
        return Prose(words, DoubleMaxwell().described(m), z, m)

    @property
    def marginals(self) -> tuple[Law, Law]:
        return Normal.of(0, 1), DoubleMaxwell()

    def factorised(self, bound: sp.Tuple, fresh: Fresh) -> Draws:
        (z, m), share = bound, fresh("U")
        return {m: DoubleMaxwell(), share: Uniform.of(0, 1), z: PointMass(m * share)}

    def product_moment(self, first: sp.Expr, a: sp.Symbol, second: sp.Expr, b: sp.Symbol) -> sp.Expr:
        average = IndefiniteIntegral(first.xreplace({a: INNER}), INNER, sp.S.Zero, b, sp.S.Zero) / b
        return Expectation(second * average, (b, DoubleMaxwell()))
