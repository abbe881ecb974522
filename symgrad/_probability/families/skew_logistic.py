"""The noise of a Gumbel-softmax over more than two categories."""

import numpy as np
import sympy as sp

from symgrad._probability.families.family import Measure, Parameter
from symgrad._symbolic.functions import sigmoid, softplus
from symgrad._symbolic.nodes import Sampler
from symgrad._symbolic.steps import Prose


class SkewLogistic(Measure):
    """SkewLogistic(k), the generalised logistic law of type I, whose CDF is sigmoid(x)**k."""

    parameters = (Parameter("shape", "positive"),)

    def described(self, bound: sp.Basic) -> Prose:
        return Prose("{} has the CDF {}", bound, sigmoid(bound) ** self.args[0])

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        return sp.log(self.args[0]), sp.S.One

    def sampler(self, t: sp.Symbol) -> Sampler:
        return Sampler(t, lambda u, shape: -np.log(np.expm1(-np.log(u) / shape)), self.args)

    def log_density(self, x: sp.Expr) -> sp.Expr:
        (k,) = self.args
        return sp.log(k) - k * softplus(-x) - softplus(x)
