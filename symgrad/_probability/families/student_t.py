import numpy as np
import sympy as sp

from symgrad._probability.families.family import LocationScale, Parameter
from symgrad._symbolic.functions import loggamma
from symgrad._symbolic.functions.registry import special


class StudentT(LocationScale):
    """StudentT(df, loc, scale), with density proportional to (1 + t²/df)**(−(df + 1)/2) at t = (x − loc)/scale."""

    parameters = (Parameter("df", "positive", (3, 9)), *LocationScale.parameters)
    shapes = (0,)

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        df = self.args[0]
        return loggamma((df + 1) / 2) - loggamma(df / 2) - sp.log(sp.pi * df) / 2 - (df + 1) * sp.log(1 + t**2 / df) / 2

    def unit_quantile(self, u: np.ndarray, *shapes: np.ndarray) -> np.ndarray:
        return special("stdtrit")(*shapes, u)
