import sympy as sp

from symgrad._core.functions import absolute
from symgrad._distributions.family import LocationScale


class Laplace(LocationScale):
    """Laplace(loc, scale), with density exp(−|x − loc|/scale) / (2·scale)."""

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        return -absolute(t) - sp.log(2)
