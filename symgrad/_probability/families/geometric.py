from typing import Any

import numpy as np
import sympy as sp

from symgrad._probability.families.binomial import PROBABILITY
from symgrad._probability.families.family import Measure, Parameter
from symgrad._symbolic.cancellation import as_gaps
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import held_exp
from symgrad._symbolic.nodes import Sampler


class Geometric(Measure):
    """Geometric(p, start=0) counts the failures before a success, and Geometric(p, start=1) the trials."""

    parameters = (PROBABILITY, Parameter("start", typical=(1, 1), keyword=True))
    discrete = True

    @classmethod
    def usage(cls) -> str:
        return "Geometric(p, start=0) or Geometric(p, start=1)"

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        values = super()._read(given)
        if values[1] not in (0, 1):
            raise cls._misuse(f"cannot start at {values[1]}")
        return values

    def requirements(self) -> list[Condition]:
        return [*super().requirements(), Condition(self.args[0], ">", "Geometric's p must be positive")]

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1], sp.oo

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1], 1 / self.args[0]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        p, start = self.args
        return sp.log(p) + (x - start) * sp.log(as_gaps(1 - p))

    def generating_function(self, z: sp.Expr) -> tuple[sp.Expr, list[Condition]]:
        p, start = self.args
        return p * z**start / (1 - (1 - p) * z), [Condition(1 - (1 - p) * z)]

    def tilted_tail(self, z: sp.Expr, k: sp.Expr) -> sp.Expr:
        p, start = self.args
        return held_exp((k + 1 - start) * (sp.log(as_gaps(1 - p)) + sp.log(z)))

    def sampler(self, t: sp.Symbol) -> Sampler:
        p, start = self.args
        return Sampler(start + t, lambda u, p: np.floor(np.log1p(-u) / np.log1p(-p)), (p,))

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        p, start = self.args
        return [(as_gaps(1 - p), start)]

    def masses(self) -> list[sp.Expr] | None:
        p, start = self.args
        return [sp.S.Zero] * int(start) + [sp.S.One] if p == 1 else None
