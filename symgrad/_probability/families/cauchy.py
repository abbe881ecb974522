import numpy as np
import sympy as sp

from symgrad._probability.families.family import LocationScale


class Cauchy(LocationScale):
    """Cauchy(loc, scale), with density 1 / (π·scale·(1 + ((x − loc)/scale)²))."""

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        return -sp.log(1 + t**2) - sp.log(sp.pi)

    def unit_tails(self, t: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return sp.S.Half + sp.atan(t) / sp.pi, sp.S.Half - sp.atan(t) / sp.pi

    def unit_quantile(self, u: np.ndarray) -> np.ndarray:
        return np.sign(u - 0.5) / np.tan(np.pi * np.minimum(u, 1 - u))
