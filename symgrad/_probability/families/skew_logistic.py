"""The noise of a Gumbel-softmax over more than two categories."""

import sympy as sp

from symgrad._probability.families.family import Measure, Parameter
from symgrad._symbolic.functions import sigmoid, softplus
from symgrad._symbolic.steps import Prose


class SkewLogistic(Measure):
    """SkewLogistic(k), the generalised logistic law of type I, whose CDF is sigmoid(x)**k."""

    parameters = (Parameter("shape", "positive"),)

    def described(self, bound: sp.Basic) -> Prose:
        return Prose("{} has the CDF {}", bound, sigmoid(bound) ** self.args[0])

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        return sp.log(self.args[0]), sp.S.One

    def log_density(self, x: sp.Expr) -> sp.Expr:
        (k,) = self.args
        return sp.log(k) - k * softplus(-x) - softplus(x)
