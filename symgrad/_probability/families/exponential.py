import sympy as sp

from symgrad._core.functions import mirrored
from symgrad._distributions.gamma import Gamma


class Exponential(Gamma):
    """Exponential(rate=) or Exponential(scale=), with density rate·exp(−rate·x)."""

    parameters = Gamma.parameters[1:]
    shapes = ()
    _shape = sp.S.One

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return mirrored(self.pivot(x)) / self.args[0]
