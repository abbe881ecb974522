from typing import Any

import numpy as np
import sympy as sp

from symgrad._probability.families.family import Measure, Parameter
from symgrad._probability.families.normal import Normal
from symgrad._probability.families.uniform import ordered
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import held_exp, maximum, mills, minimum, normal_mass
from symgrad._symbolic.nodes import Sampler, Standard


class TruncatedNormal(Measure):
    """TruncatedNormal(mean, std, low=, high=): a Normal given low < x < high. Each bound is optional."""

    parameters = (
        *Normal.parameters,
        Parameter("low", "bound", (-2, 0), keyword=True),
        Parameter("high", "bound", (1, 3), keyword=True),
    )

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        return super()._read({"low": -sp.oo, "high": sp.oo} | given)

    def requirements(self) -> list[Condition]:
        return [*super().requirements(), *ordered(self)]

    def evident(self) -> list[sp.Expr]:
        return [self._mass(*self.support)]

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[2], self.args[3]

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        centre, std, low, high = self.args
        centre = centre if low.is_infinite else maximum(centre, low)
        return centre if high.is_infinite else minimum(centre, high), std

    @property
    def _parent(self) -> Normal:
        return Normal.of(*self.args[:2])

    def _unit(self, x: sp.Expr) -> sp.Expr:
        return x if x.is_infinite else self._parent.pivot(x)

    def _mass(self, start: sp.Expr, end: sp.Expr) -> sp.Expr:
        return normal_mass(self._unit(start), self._unit(end))

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return self._parent.log_density(x) - sp.log(self._mass(*self.support))

    def standard(self, t: sp.Symbol) -> Standard:
        normal = self._parent.standard(t)
        return Standard(normal.path, normal.density / self._mass(*self.support), *map(self._unit, self.support))

    def sampler(self, t: sp.Symbol) -> Sampler:
        from scipy.stats import truncnorm

        def quantile(u: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
            return np.where(low == high, low, truncnorm.ppf(u, low, high))

        return Sampler(self._parent.sampler(t).path, quantile, tuple(map(self._unit, self.support)))

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        low, high = self.support
        return self._mass(low, x) / self._mass(low, high), self._mass(x, high) / self._mass(low, high)

    def velocity(self, x: sp.Symbol, theta: sp.Symbol) -> sp.Expr:
        # −∂F/p, with each bound's pull weighted by the mass on the far side of x, so that nothing cancels in a tail.
        total, t, (low, high) = self._parent.velocity(x, theta), self._unit(x), self.support
        for side, bound, far_end in ((1, low, high), (-1, high, low)):
            if not bound.is_infinite:
                edge = self._unit(bound)
                beyond = (
                    mills(side * t) if far_end.is_infinite else self._mass(*(x, far_end)[::side]) * held_exp(t**2 / 2)
                )
                total += self.args[1] * edge.diff(theta) * held_exp(-(edge**2) / 2) * beyond / self._mass(low, high)
        return total
