import numpy as np
import sympy as sp

from symgrad._probability.families.gamma import Gamma
from symgrad._symbolic.functions import mirrored
from symgrad._symbolic.nodes import Sampler


class Exponential(Gamma):
    """Exponential(rate=) or Exponential(scale=), with density rate·exp(−rate·x)."""

    parameters = Gamma.parameters[1:]
    shapes = ()
    _shape = sp.S.One

    def sampler(self, t: sp.Symbol) -> Sampler:
        return Sampler(t / self.args[0], lambda u: -np.log1p(-u))

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return 1 - sp.exp(-self.pivot(x)), sp.exp(-self.pivot(x))

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return mirrored(self.pivot(x)) / self.args[0]
