import numpy as np
import sympy as sp

from symgrad._probability.families.family import LocationScale
from symgrad._symbolic.functions import absolute, cases


class Laplace(LocationScale):
    """Laplace(loc, scale), with density exp(−|x − loc|/scale) / (2·scale)."""

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        return -absolute(t) - sp.log(2)

    def unit_tails(self, t: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return cases(t, *[sp.exp(t) / 2] * 2, 1 - sp.exp(-t) / 2), cases(t, *[1 - sp.exp(t) / 2] * 2, sp.exp(-t) / 2)

    def unit_quantile(self, u: np.ndarray) -> np.ndarray:
        return np.sign(0.5 - u) * np.log(2 * np.minimum(u, 1 - u))
