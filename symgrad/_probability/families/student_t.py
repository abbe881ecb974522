import numpy as np
import sympy as sp

from symgrad._probability.families.family import LocationScale, Parameter
from symgrad._symbolic.functions import loggamma
from symgrad._symbolic.functions.registry import special
from symgrad._symbolic.nodes import Sampler


def _arcsinh_quantile(u: np.ndarray, df: np.ndarray) -> np.ndarray:
    """At a small df the quantile overflows. But far out a tail's mass is (df/x²)**(df/2)/(df·B(df/2, ½))."""
    log_size = np.log(df) / 2 - (np.log(np.minimum(u, 1 - u) * df) + special("betaln")(df / 2, 0.5)) / df
    return np.where(log_size > 50, np.sign(u - 0.5) * (log_size + np.log(2)), np.arcsinh(special("stdtrit")(df, u)))


class StudentT(LocationScale):
    """StudentT(df, loc, scale), with density proportional to (1 + t²/df)**(−(df + 1)/2) at t = (x − loc)/scale."""

    parameters = (Parameter("df", "positive", (3, 9)), *LocationScale.parameters)
    shapes = (0,)

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        df = self.args[0]
        return loggamma((df + 1) / 2) - loggamma(df / 2) - sp.log(sp.pi * df) / 2 - (df + 1) * sp.log(1 + t**2 / df) / 2

    def sampler(self, t: sp.Symbol) -> Sampler:
        df, loc, scale = self.args
        return Sampler(loc + scale * sp.sinh(t), _arcsinh_quantile, (df,))
