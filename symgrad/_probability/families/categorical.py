"""The Categorical family, as an index or as a one-hot vector."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._probability.families.family import Measure, read_argument
from symgrad._probability.families.logits import MASK_WORDS, is_masked, softmax, with_log_masks
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import pick


def _is_constant(total: sp.Expr, theta: sp.Symbol) -> bool:
    """Whether θ cancels out of the expression, in each row of any table that it holds."""
    tables = (node for node in sp.preorder_traversal(total) if isinstance(node, pick) and node.has(theta))
    if table := next(tables, None):
        index, *rows = table.args
        alike = [node for node in total.atoms(pick) if node.args[0] == index and len(node.args) == len(table.args)]
        return all(_is_constant(total.xreplace({n: n.args[k + 1] for n in alike}), theta) for k in range(len(rows)))
    return bool(sp.cancel(total.diff(theta)) == 0)


class Categorical(Measure):
    """Categorical(probs=[...]) or Categorical(logits=[...]), on 0, 1, 2, ...

    Under a key with a name for each category, such as "h0, h1, h2", it is a one-hot vector.

    >>> import symgrad as sg
    >>> sg.Problem({"h0, h1, h2": "Categorical(probs=[p, p, 1 - 2*p])"}, "h1 + 3*h2").gradient("p").formula
    -5
    """

    discrete = True
    words = MASK_WORDS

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
        entries = sp.Tuple(*(read_argument(value, cls.words).expr for value in values[: limits.VARIABLES + 1]))
        if name == "logits":
            entries = with_log_masks(entries)
        if name == "logits" and is_masked(entries):
            name, entries = "probs", softmax(entries)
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
        if not self.args[1] and not _is_constant(sp.Add(*self.args[0]), theta):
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

    @property
    def logits(self) -> list[sp.Expr]:
        """The log-masses, up to a constant. A category of no mass is never drawn, and gets 0."""
        entries, are_logits = self.args
        return list(entries) if are_logits else [sp.log(p) if p != 0 else sp.S.Zero for p in entries]

    def chosen(self, x: sp.Basic, values: Sequence[sp.Expr]) -> sp.Expr:
        """The value that belongs to the category drawn."""
        return pick(x, *values)

    def one_hot(self, x: sp.Basic) -> list[sp.Expr]:
        """For each category, 1 if it is the one drawn and otherwise 0."""
        size = range(len(self.args[0]))
        return [self.chosen(x, [sp.Integer(j == k) for j in size]) for k in size]

    def from_weights(self, weights: Sequence[sp.Expr]) -> list[sp.Expr]:
        """The variable's components as linear functions of a one-hot vector, or of a relaxed one."""
        return [sp.Add(*(k * weight for k, weight in enumerate(weights)))]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return self.chosen(x, self.logits) - (sp.log(self._normaliser) if self.args[1] else 0)

    def score(self, x: sp.Expr, theta: sp.Symbol) -> sp.Expr:
        """Only the logits that hold θ are differentiated, since it is asked once for each of them."""
        entries, are_logits = self.args
        if not are_logits:
            return super().score(x, theta)
        slopes = [entry.diff(theta) if entry.has(theta) else sp.S.Zero for entry in entries]
        growth = sp.Add(*(slope * sp.exp(entry) for slope, entry in zip(slopes, entries, strict=True) if slope != 0))
        return self.chosen(x, slopes) - growth / self._normaliser

    def masses(self) -> list[sp.Expr]:
        entries, logits = self.args
        total = self._normaliser
        return [sp.exp(entry) / total for entry in entries] if logits else list(entries)


class OneHot(Categorical):
    """A Categorical whose variable is a vector, with 1 at the category drawn and 0 elsewhere."""

    @property
    def dimension(self) -> int:
        return len(self.args[0])

    @property
    def component_supports(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(sp.S.Zero, sp.S.One)] * self.dimension

    @property
    def index_law(self) -> Categorical:
        return Categorical.of(*self.args)

    def chosen(self, x: sp.Basic, values: Sequence[sp.Expr]) -> sp.Expr:
        return sp.Add(*(h * value for h, value in zip(x, values, strict=True)))

    def from_weights(self, weights: Sequence[sp.Expr]) -> list[sp.Expr]:
        return list(weights)
