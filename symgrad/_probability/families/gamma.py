"""The Gamma family, and the coupling of its measure-valued derivative."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import sympy as sp

from symgrad._probability.families.family import INNER, Fresh, Measure, Parameter, WeakDerivative, read_argument
from symgrad._symbolic.functions import held_exp, loggamma, power, uppergamma
from symgrad._symbolic.functions.registry import special
from symgrad._symbolic.nodes import Draws, Expectation, IndefiniteIntegral, Law, Pair, PointMass, Sampler, Standard
from symgrad._symbolic.steps import Prose


def _log_quantile(u: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """At a small shape the quantile underflows. But near 0 the CDF is x**shape/Γ(shape + 1), times 1 + O(x)."""
    near_zero = (np.log(u) + special("gammaln")(shape + 1)) / shape
    return np.where(near_zero < -50, near_zero, np.log(special("gammaincinv")(shape, u)))


class Gamma(Measure):
    """Gamma(shape, rate=) or Gamma(shape, scale=), with density proportional to x**(shape − 1)·exp(−rate·x)."""

    parameters: ClassVar[tuple[Parameter, ...]] = (
        Parameter("shape", "positive"),
        Parameter("rate", "positive", keyword=True),
    )
    shapes: ClassVar[tuple[int, ...]] = (0,)
    support = (sp.S.Zero, sp.oo)

    @classmethod
    def usage(cls) -> str:
        return f"{super().usage()} or {super().usage().replace('rate', 'scale')}"

    @classmethod
    def _keywords(cls) -> Iterable[str]:
        return [*super()._keywords(), "scale"]

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        if ("rate" in given) == ("scale" in given):
            raise cls._misuse("needs either its rate or its scale")
        return super()._read(given if "rate" in given else given | {"rate": 1 / read_argument(given["scale"]).expr})

    @property
    def _shape(self) -> sp.Expr:
        return self.args[0]

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        return self._shape / self.args[-1], sp.sqrt(self._shape + 1) / self.args[-1]

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(self._shape, sp.S.Zero), (1 / self.args[-1], sp.S.Zero)]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        shape, rate = self._shape, self.args[-1]
        return shape * sp.log(rate) + (shape - 1) * sp.log(x) - rate * x - loggamma(shape)

    def pivot(self, x: sp.Expr) -> sp.Expr:
        return self.args[-1] * x

    def standard(self, t: sp.Symbol) -> Standard:
        return Standard(t / self.args[-1], Gamma.of(self._shape, 1).density(t), *self.support)

    def sampler(self, t: sp.Symbol) -> Sampler:
        return Sampler(sp.exp(t) / self.args[-1], _log_quantile, (self._shape,))

    def convolved(self, count: sp.Expr) -> Law:
        return Gamma.of(count * self._shape, self.args[-1])

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        shape, t = self._shape, self.pivot(x)
        whole = held_exp(loggamma(shape))
        return sp.lowergamma(shape, t, evaluate=False) / whole, uppergamma(shape, t) / whole

    def weak_derivative(self, index: int, fresh: Fresh, coupled: bool) -> WeakDerivative | None:
        if index in self.shapes:
            return None
        rate = self.args[-1]
        first, second, draws = gamma_draws(self._shape, fresh, coupled)
        return WeakDerivative(self._shape / rate, first / rate, second / rate, draws)


def gamma_draws(shape: sp.Expr, fresh: Fresh, coupled: bool) -> tuple[sp.Symbol, sp.Symbol, dict[sp.Basic, Law]]:
    """Draws from Gamma(shape) and Gamma(shape + 1), both of rate 1."""
    a, b, pair = fresh("G"), fresh("H"), GammaCoupling(shape)
    return a, b, {sp.Tuple(a, b): pair} if coupled else dict(zip((a, b), pair.marginals, strict=True))


class GammaCoupling(Pair):
    """(G, G + E), with G from Gamma(shape, rate=1) and E exponential. Given the sum, G/(G + E) is Beta(shape, 1)."""

    def described(self, bound: sp.Basic) -> Prose:
        return Prose("{}, and {} adds a unit exponential to it", self.marginals[0].described(bound[0]), bound[1])

    @property
    def marginals(self) -> tuple[Law, Law]:
        return Gamma.of(self.args[0], 1), Gamma.of(self.args[0] + 1, 1)

    def factorised(self, bound: sp.Tuple, fresh: Fresh) -> Draws:
        (first, second), added = bound, fresh("E")
        return {first: self.marginals[0], added: Gamma.of(1, 1), second: PointMass(first + added)}

    def product_moment(self, first: sp.Expr, a: sp.Symbol, second: sp.Expr, b: sp.Symbol) -> sp.Expr:
        (shape,) = self.args
        total = IndefiniteIntegral(first.xreplace({a: INNER}) * power(INNER, shape - 1), INNER, sp.S.Zero, b, sp.S.Zero)
        return Expectation(second * total * shape * power(b, -shape), (b, self.marginals[1]))
