from typing import Any

import sympy as sp

from symgrad._probability.families.family import INNER, Measure, Parameter
from symgrad._probability.families.uniform import ordered
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import as_product
from symgrad._symbolic.parser import symbol

_X = sp.Dummy("x", real=True, dummy_index=2)


class Density(Measure):
    """Density(log_density, low=, high=): your own continuous measure. Each bound is optional.

    The log-density is an expression in x, and must be normalised: that is checked before any digits are given.

    >>> import symgrad as sg
    >>> pareto = sg.Density("log(a) - (a + 1)*log(x)", low=1)
    >>> print(sg.Problem(pareto, "log(x)").gradient("a").formula)
    -1/a**2
    """

    parameters = (
        Parameter("log_density"),
        Parameter("low", "bound", keyword=True),
        Parameter("high", "bound", keyword=True),
    )

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        log_density, *bounds = super()._read({"low": -sp.oo, "high": sp.oo} | given)
        return [log_density.xreplace({symbol("x"): _X}), *bounds]

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return sp.Tuple(*self.args).free_symbols - {_X}

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        name, arguments = super().label()
        return name, [(key, value.xreplace({_X: symbol("x")})) for key, value in arguments]

    def requirements(self) -> list[Condition]:
        return ordered(self)

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1], self.args[2]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return self.args[0].xreplace({_X: x})

    def density_at_end(self, end: sp.Expr) -> sp.Expr:
        return as_product(self.density(_X)).xreplace({_X: end})  # a logarithm may be infinite there

    def velocity(self, x: sp.Symbol, theta: sp.Symbol) -> sp.Expr:
        # First move with the ends of the support. What is left of the density's change then has mean 0.
        low, high = self.support
        speeds = [end.diff(theta) for end in (low, high) if not end.is_infinite]
        drift = speeds[0] if speeds else sp.S.Zero
        if len(speeds) == 2:
            drift += (speeds[1] - speeds[0]) * (INNER - low) / (high - low)
        rest = self.score(INNER, theta) + drift * self.log_density(INNER).diff(INNER) + drift.diff(INNER)
        return drift.xreplace({INNER: x}) + (self._transport(rest, x) if rest != 0 else 0)
