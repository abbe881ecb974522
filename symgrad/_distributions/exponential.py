import sympy as sp

from symgrad._distributions.gamma import Gamma


def mirrored(t: sp.Expr) -> sp.Expr:
    """The antithetic partner of a unit exponential variable."""
    return -sp.log(1 - sp.exp(-t))


class Exponential(Gamma):
    """Exponential(rate=) or Exponential(scale=), with density rate·exp(−rate·x)."""

    parameters = Gamma.parameters[1:]
    shapes = ()
    _shape = sp.S.One

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return mirrored(self.pivot(x)) / self.args[0]
