from collections.abc import Iterable
from typing import Any

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._probability.families.family import Measure
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import pick
from symgrad._symbolic.reading import read


class Categorical(Measure):
    """Categorical(probs=[...]) or Categorical(logits=[...]), on 0, 1, 2, ..."""

    discrete = True

    @classmethod
    def usage(cls) -> str:
        return "Categorical(probs=[...]) or Categorical(logits=[...])"

    @classmethod
    def _keywords(cls) -> Iterable[str]:
        return "probs", "logits"

    @classmethod
    def _bind(cls, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        given = super()._bind(args, keywords)
        if len(given) != 1 or any(isinstance(v, str) or not isinstance(v, Iterable) for v in given.values()):
            raise cls._misuse("needs one list, of probs or of logits")
        return {name: list(values) for name, values in given.items()}

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        ((name, values),) = given.items()
        entries = sp.Tuple(*map(read, values[: limits.VARIABLES + 1]))
        if not 0 < len(entries) <= limits.VARIABLES or entries.has(sp.oo, -sp.oo):
            raise cls._misuse(f"needs from 1 to {limits.VARIABLES} finite {name}")
        return [entries, sp.true if name == "logits" else sp.false]

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        return "Categorical", [("logits" if self.args[1] else "probs", self.args[0])]

    def requirements(self) -> list[Condition]:
        entries, logits = self.args
        if logits:
            return []
        signs = [Condition(p, ">=", "Categorical's probs must not be negative") for p in entries]
        return [*signs, Condition(sum(entries) - 1, "==", "Categorical's probs must add up to 1")]

    def check_differentiable(self, theta: sp.Symbol) -> None:
        if not self.args[1] and sp.cancel(sp.Add(*self.args[0]).diff(theta)) != 0:
            raise InputError(
                f"The probs of {self} stop adding up to 1 when {theta} moves. "
                "Write the last as 1 minus the others, or use logits."
            )

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return sp.S.Zero, sp.Integer(len(self.args[0]) - 1)

    @property
    def _normaliser(self) -> sp.Expr:
        return sp.Add(*map(sp.exp, self.args[0]))

    def log_density(self, x: sp.Expr) -> sp.Expr:
        entries, logits = self.args
        if logits:
            return pick(x, *entries) - sp.log(self._normaliser)
        return pick(x, *(sp.log(p) if p != 0 else sp.S.Zero for p in entries))  # a value of no mass is never read

    def masses(self) -> list[sp.Expr]:
        entries, logits = self.args
        total = self._normaliser
        return [sp.exp(entry) / total for entry in entries] if logits else list(entries)
