import sympy as sp

from symgrad._probability.families.family import Measure, Parameter
from symgrad._symbolic.functions import held_exp, loggamma
from symgrad._symbolic.functions.registry import special
from symgrad._symbolic.nodes import Sampler


def _log_beta(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def _mass_below(a: sp.Expr, b: sp.Expr, x: sp.Expr) -> sp.Expr:
    return sp.betainc(a, b, 0, x) * held_exp(-_log_beta(a, b))


class Beta(Measure):
    """Beta(a, b), with density proportional to x**(a − 1)·(1 − x)**(b − 1)."""

    parameters = (Parameter("a", "positive"), Parameter("b", "positive"))
    shapes = (0, 1)
    support = (sp.S.Zero, sp.S.One)

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        a, b = self.args
        return a / (a + b), sp.sqrt(a * b / (a + b + 1)) / (a + b)

    def log_density(self, x: sp.Expr) -> sp.Expr:
        a, b = self.args
        return (a - 1) * sp.log(x) + (b - 1) * sp.log(1 - x) - _log_beta(a, b)

    def sampler(self, t: sp.Symbol) -> Sampler:
        return Sampler(t, lambda u, a, b: special("betaincinv")(a, b, u), self.args)

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        a, b = self.args
        return _mass_below(a, b, x), _mass_below(b, a, 1 - x)

    def mirror(self, x: sp.Expr) -> sp.Expr | None:
        return 1 - x if self.args[0] == self.args[1] else None
