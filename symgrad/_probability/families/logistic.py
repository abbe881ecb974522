import numpy as np
import sympy as sp

from symgrad._probability.families.family import LocationScale
from symgrad._symbolic.functions import sigmoid, softplus
from symgrad._symbolic.nodes import Standard


class Logistic(LocationScale):
    """Logistic(loc, scale), whose CDF is sigmoid((x − loc)/scale)."""

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        return -softplus(t) - softplus(-t)

    def unit_tails(self, t: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return sigmoid(t), sigmoid(-t)

    def unit_quantile(self, u: np.ndarray) -> np.ndarray:
        return np.log(u / (1 - u))

    def standard(self, t: sp.Symbol) -> Standard:
        loc, scale = self.args
        return Standard(loc + scale * (sp.log(t) - sp.log(1 - t)), sp.S.One, sp.S.Zero, sp.S.One)
