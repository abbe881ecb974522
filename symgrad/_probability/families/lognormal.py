import sympy as sp

from symgrad._probability.families.family import Measure, Parameter
from symgrad._probability.families.normal import Normal
from symgrad._symbolic.functions import normal_cdf
from symgrad._symbolic.nodes import Sampler, Standard


class LogNormal(Measure):
    """LogNormal(mu, sigma): the law of exp(y), where y is Normal(mu, sigma)."""

    parameters = (Parameter("mu", typical=(-1, 1)), Parameter("sigma", "positive", (0.2, 1)))
    support = (sp.S.Zero, sp.oo)

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        mu, sigma = self.args
        return sp.exp(mu), sp.exp(mu) * sigma

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(self.args[1], sp.exp(self.args[0]))]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return Normal.of(*self.args).log_density(sp.log(x)) - sp.log(x)

    def pivot(self, x: sp.Expr) -> sp.Expr:
        return Normal.of(*self.args).pivot(sp.log(x))

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return normal_cdf(self.pivot(x)), normal_cdf(-self.pivot(x))

    def standard(self, t: sp.Symbol) -> Standard:
        normal = Normal.of(*self.args).standard(t)
        return Standard(sp.exp(normal.path), normal.density, normal.low, normal.high)

    def sampler(self, t: sp.Symbol) -> Sampler:
        normal = Normal.of(*self.args).sampler(t)
        return Sampler(sp.exp(normal.path), normal.quantile)

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return sp.exp(2 * self.args[0]) / x
