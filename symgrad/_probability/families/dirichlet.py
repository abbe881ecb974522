"""The Dirichlet law, as the breaking of a stick by independent Beta variables."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._probability.families.beta import Beta
from symgrad._probability.families.family import Fresh, Measure
from symgrad._probability.families.vectors import entries, listed
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import loggamma
from symgrad._symbolic.nodes import Draws, Joint, PointMass


class Dirichlet(Measure, Joint):
    """Dirichlet([a1, a2, ...]), with density proportional to Π pᵢ**(aᵢ − 1) on positive pᵢ that add up to 1.

    The variable's key names its components.

    >>> import symgrad as sg
    >>> print(sg.Problem({"p, q, r": sg.Dirichlet(["a", 2, 3])}, "q").expectation().formula)
    2/(a + 5)
    """

    @classmethod
    def usage(cls) -> str:
        return "Dirichlet([a1, a2, ...])"

    @classmethod
    def _keywords(cls) -> Iterable[str]:
        return ["concentration"]

    @classmethod
    def _bind(cls, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        given = [*args, *super()._bind((), keywords).values()]
        if len(given) != 1 or len(values := listed(given[0], "concentration", cls._misuse)) < 2:
            raise cls._misuse("needs one list of two or more concentrations")
        return {"concentration": values}

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        return [entries(given["concentration"], cls._misuse)]

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        return "Dirichlet", [(None, self.args[0])]

    @property
    def dimension(self) -> int:
        return len(self.args[0])

    @property
    def component_supports(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(sp.S.Zero, sp.S.One)] * self.dimension

    def requirements(self) -> list[Condition]:
        return [Condition(a, ">", "Dirichlet's concentrations must be positive") for a in self.args[0]]

    def check_differentiable(self, theta: sp.Symbol) -> None:
        """It is so in every concentration."""

    def log_density(self, x: sp.Tuple) -> sp.Expr:
        terms = ((a - 1) * sp.log(p) - loggamma(a) for a, p in zip(self.args[0], x, strict=True))
        return sp.Add(*terms, loggamma(sp.Add(*self.args[0])))

    def velocity(self, x: sp.Tuple, theta: sp.Symbol) -> sp.Tuple:
        raise InputError(
            f"A draw from {self} has no one derivative in {theta}: it depends on how the sampler is built. "
            "Use a score-function estimator, or write it as Gamma variables divided by their sum."
        )

    def factorised(self, bound: sp.Tuple, fresh: Fresh, first: Sequence[sp.Symbol] = ()) -> Draws:
        """Each component takes a Beta share of what is left. The k-th is then a function of k variables."""
        concentrations = dict(zip(bound, self.args[0], strict=True))
        *order, last = dict.fromkeys([*first, *bound])
        draws: Draws = {}
        left = sp.S.One
        for p in order:
            share = fresh(f"epsilon_{p.name}")
            draws[share] = Beta.of(concentrations.pop(p), sp.Add(*concentrations.values()))
            draws[p], left = PointMass(left * share), left * (1 - share)
        return draws | {last: PointMass(left)}
