import sympy as sp

from symgrad._probability.families.family import Measure, Parameter
from symgrad._symbolic.functions import besseli
from symgrad._symbolic.nodes import Standard


class VonMises(Measure):
    """VonMises(loc, concentration), with density ∝ exp(concentration·cos(x − loc)) from loc − π to loc + π.

    The support moves with loc, so for a cost that is not periodic the score estimator in loc is biased.

    >>> import symgrad as sg
    >>> print(sg.Problem(sg.VonMises(0, 2), "cos(x)").expectation().evaluate(digits=6))
    0.697775
    """

    parameters = (Parameter("loc", typical=(-2, 2)), Parameter("concentration", "positive"))
    shapes = (1,)

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[0] - sp.pi, self.args[0] + sp.pi

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[0], 1 / sp.sqrt(1 + self.args[1])

    def log_density(self, x: sp.Expr) -> sp.Expr:
        loc, concentration = self.args
        return concentration * sp.cos(x - loc) - sp.log(2 * sp.pi * besseli(0, concentration))

    def pivot(self, x: sp.Expr) -> sp.Expr:
        return x - self.args[0]

    def standard(self, t: sp.Symbol) -> Standard:
        return Standard(self.args[0] + t, self.density(self.args[0] + t), -sp.pi, sp.pi)

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return 2 * self.args[0] - x
