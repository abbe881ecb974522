import sympy as sp

from symgrad._core.functions import mirrored
from symgrad._core.nodes import Standard
from symgrad._distributions.family import LocationScale


class Gumbel(LocationScale):
    """Gumbel(loc, scale), whose CDF is exp(−exp(−(x − loc)/scale))."""

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        return -t - sp.exp(-t)

    def _path(self, t: sp.Expr) -> sp.Expr:
        return self.args[0] - self.args[1] * sp.log(t)

    def standard(self, t: sp.Symbol) -> Standard:
        return Standard(self._path(t), sp.exp(-t), sp.S.Zero, sp.oo)

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return self._path(mirrored(sp.exp(-self.pivot(x))))
