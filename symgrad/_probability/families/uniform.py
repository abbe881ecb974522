import sympy as sp

from symgrad._probability.families.family import Fresh, Measure, Parameter, WeakDerivative
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Sampler


def ordered(measure: Measure) -> list[Condition]:
    """The condition that the measure's support is not empty, unless an open end settles that."""
    low, high = measure.support
    why = f"{type(measure).__name__}'s low must be below its high"
    if low is sp.oo or high is -sp.oo:
        return [Condition(sp.S.Zero, ">", why)]
    return [] if low.is_infinite or high.is_infinite else [Condition(high - low, ">", why)]


class Uniform(Measure):
    """Uniform(low, high), with density 1/(high − low)."""

    parameters = (Parameter("low", typical=(-2, 0)), Parameter("high", typical=(1, 3)))

    def requirements(self) -> list[Condition]:
        return ordered(self)

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[0], self.args[1]

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        low, high = self.args
        return low, high - low

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        low, width = self.location_scale
        return [(width, low)]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return -sp.log(self.location_scale[1])

    def density(self, x: sp.Expr) -> sp.Expr:
        return 1 / self.location_scale[1]

    def pivot(self, x: sp.Expr) -> sp.Expr:
        return (x - self.args[0]) / self.location_scale[1]

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        return self.pivot(x), 1 - self.pivot(x)

    def sampler(self, t: sp.Symbol) -> Sampler:
        low, width = self.location_scale
        return Sampler(low + width * t, lambda u: u)

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return sum(self.args) - x

    def weak_derivative(self, index: int, fresh: Fresh, coupled: bool) -> WeakDerivative:
        low, high = self.args
        inside = fresh("U")
        plus, minus = (high, inside) if index else (inside, low)
        return WeakDerivative(1 / (high - low), plus, minus, {inside: self})
