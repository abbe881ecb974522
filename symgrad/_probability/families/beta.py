import numpy as np
import sympy as sp

from symgrad._probability.families.family import Measure, Parameter
from symgrad._symbolic.functions import held_exp, loggamma, sigmoid
from symgrad._symbolic.functions.registry import special
from symgrad._symbolic.nodes import Sampler


def _log_beta(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def _mass_below(a: sp.Expr, b: sp.Expr, x: sp.Expr) -> sp.Expr:
    return sp.betainc(a, b, 0, x) * held_exp(-_log_beta(a, b))


def _logit_quantile(u: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Found from the nearer end, by symmetry. Near 0 the CDF is x**a/(a·B(a, b)), times 1 + O(b·x)."""
    is_low = u < special("betainc")(a, b, 0.5)
    u, near, far = np.where(is_low, u, 1 - u), np.where(is_low, a, b), np.where(is_low, b, a)
    near_end = (np.log(u * near) + special("betaln")(near, far)) / near
    logit = np.where(near_end < -100, near_end, special("logit")(special("betaincinv")(near, far, u)))
    at_an_end = np.inf * np.sign(a - b)  # where a or b is 0
    return np.where(a * b == 0, at_an_end, np.where(is_low, logit, -logit))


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
        return Sampler(sigmoid(t), _logit_quantile, self.args)

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        a, b = self.args
        return _mass_below(a, b, x), _mass_below(b, a, 1 - x)

    def mirror(self, x: sp.Expr) -> sp.Expr | None:
        return 1 - x if self.args[0] == self.args[1] else None
