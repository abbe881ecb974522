import sympy as sp

from symgrad._probability.families.family import Fresh, Measure, Parameter, WeakDerivative
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import loggamma, poisson_tail
from symgrad._symbolic.nodes import Law, Sampler


def shifted_derivative(scale: sp.Expr, law: Law, fresh: Fresh, coupled: bool) -> WeakDerivative:
    """A count from `law` plus 1, against a count from `law`."""
    first = fresh("K")
    second = first if coupled else fresh("K")
    return WeakDerivative(scale, first + 1, second, dict.fromkeys([first, second], law))


class Poisson(Measure):
    """Poisson(rate), with mass exp(−rate)·rate**x / x! on 0, 1, 2, ..."""

    parameters = (Parameter("rate", "positive"),)
    discrete = True
    support = (sp.S.Zero, sp.oo)

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[0], sp.sqrt(self.args[0])

    def log_density(self, x: sp.Expr) -> sp.Expr:
        (rate,) = self.args
        return x * sp.log(rate) - rate - loggamma(x + 1)

    def generating_function(self, z: sp.Expr) -> tuple[sp.Expr, list[Condition]]:
        return sp.exp(self.args[0] * (z - 1)), []

    def tilted_tail(self, z: sp.Expr, k: sp.Expr) -> sp.Expr:
        return poisson_tail(self.args[0] * z, k)

    def sampler(self, t: sp.Symbol) -> Sampler:
        from scipy.stats import poisson

        return Sampler(t, poisson.ppf, self.args)

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(self.args[0], sp.S.Zero)]

    def convolved(self, count: sp.Expr) -> Law:
        return Poisson.of(count * self.args[0])

    def weak_derivative(self, index: int, fresh: Fresh, coupled: bool) -> WeakDerivative:
        return shifted_derivative(sp.S.One, self, fresh, coupled)
