import numpy as np
import sympy as sp

from symgrad._probability.families.exponential import Exponential
from symgrad._probability.families.family import AntitheticDraws, Fresh, Measure, Parameter, WeakDerivative
from symgrad._probability.families.gamma import gamma_draws
from symgrad._symbolic.functions import mirrored, power
from symgrad._symbolic.nodes import Sampler, Standard


class Weibull(Measure):
    """Weibull(shape=, scale=): (x/scale)**shape is a unit exponential variable."""

    parameters = (Parameter("shape", "positive", (1, 3), keyword=True), Parameter("scale", "positive", keyword=True))
    support = (sp.S.Zero, sp.oo)

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        shape, scale = self.args
        return scale, scale / shape

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(self.args[1], sp.S.Zero)]

    def _path(self, t: sp.Expr) -> sp.Expr:
        return self.args[1] * power(t, 1 / self.args[0])

    def pivot(self, x: sp.Expr) -> sp.Expr:
        return power(x / self.args[1], self.args[0])

    def log_density(self, x: sp.Expr) -> sp.Expr:
        shape, scale = self.args
        return sp.log(shape / scale) + (shape - 1) * sp.log(x / scale) - self.pivot(x)

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return 1 - sp.exp(-self.pivot(x)), sp.exp(-self.pivot(x))

    def standard(self, t: sp.Symbol) -> Standard:
        return Standard(self._path(t), sp.exp(-t), *self.support)

    def sampler(self, t: sp.Symbol) -> Sampler:
        return Sampler(self._path(t), lambda u: -np.log1p(-u))

    def antithetic(self, x: sp.Symbol, fresh: Fresh) -> AntitheticDraws:
        t = fresh("E")
        return AntitheticDraws(self._path(t), self._path(mirrored(t)), {t: Exponential.of(1)})

    def weak_derivative(self, index: int, fresh: Fresh, coupled: bool) -> WeakDerivative | None:
        if index == 0:
            return None
        exponential, longer, draws = gamma_draws(sp.S.One, fresh, coupled)
        return WeakDerivative(self.args[0] / self.args[1], self._path(longer), self._path(exponential), draws)
