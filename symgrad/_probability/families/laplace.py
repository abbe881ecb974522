import numpy as np
import sympy as sp

from symgrad._probability.families.family import LocationScale
from symgrad._symbolic.functions import absolute


class Laplace(LocationScale):
    """Laplace(loc, scale), with density exp(−|x − loc|/scale) / (2·scale)."""

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        return -absolute(t) - sp.log(2)

    def unit_quantile(self, u: np.ndarray) -> np.ndarray:
        return np.sign(0.5 - u) * np.log(2 * np.minimum(u, 1 - u))
