import sympy as sp

from symgrad._probability.families.binomial import PROBABILITY, Binomial, Trials
from symgrad._probability.families.family import Fresh, WeakDerivative
from symgrad._symbolic.cancellation import as_gaps


class Bernoulli(Trials):
    """Bernoulli(p) or Bernoulli(logits=): 1 with probability p, else 0."""

    parameters = (PROBABILITY,)
    discrete = True
    support = (sp.S.Zero, sp.S.One)

    def log_density(self, x: sp.Expr) -> sp.Expr:
        (p,) = self.args
        return x * sp.log(p) + (1 - x) * sp.log(as_gaps(1 - p))

    def masses(self) -> list[sp.Expr]:
        return [as_gaps(1 - self.args[0]), self.args[0]]

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return Binomial.of(1, self.args[0]).boundaries()

    def convolved(self, count: sp.Expr) -> Binomial:
        return Binomial.of(count, self.args[0])

    def weak_derivative(self, index: int, fresh: Fresh, coupled: bool) -> WeakDerivative:
        return WeakDerivative(sp.S.One, sp.S.One, sp.S.Zero)
