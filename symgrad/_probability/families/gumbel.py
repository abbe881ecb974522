import numpy as np
import sympy as sp

from symgrad._probability.families.exponential import Exponential
from symgrad._probability.families.family import AntitheticDraws, Fresh, LocationScale
from symgrad._symbolic.functions import mirrored
from symgrad._symbolic.nodes import Standard


class Gumbel(LocationScale):
    """Gumbel(loc, scale), whose CDF is exp(−exp(−(x − loc)/scale))."""

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        return -t - sp.exp(-t)

    def unit_tails(self, t: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return sp.exp(-sp.exp(-t)), 1 - sp.exp(-sp.exp(-t))

    def unit_quantile(self, u: np.ndarray) -> np.ndarray:
        return -np.log(-np.log(u))

    def _path(self, t: sp.Expr) -> sp.Expr:
        return self.args[0] - self.args[1] * sp.log(t)

    def standard(self, t: sp.Symbol) -> Standard:
        return Standard(self._path(t), sp.exp(-t), sp.S.Zero, sp.oo)

    def antithetic(self, x: sp.Symbol, fresh: Fresh) -> AntitheticDraws:
        t = fresh("E")
        return AntitheticDraws(self._path(t), self._path(mirrored(t)), {t: Exponential.of(1)})
