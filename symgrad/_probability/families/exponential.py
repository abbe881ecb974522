import sympy as sp

from symgrad._probability.families.gamma import Gamma
from symgrad._symbolic.functions import mirrored


class Exponential(Gamma):
    """Exponential(rate=) or Exponential(scale=), with density rate·exp(−rate·x)."""

    parameters = Gamma.parameters[1:]
    shapes = ()
    _shape = sp.S.One

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return mirrored(self.pivot(x)) / self.args[0]
