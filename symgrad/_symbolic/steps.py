"""The recorded steps of a derivation. A result is the last line of its calculation."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._base.value import Value

T = TypeVar("T")


class Prose:
    """Sentences with mathematics in them.

    Each `{}` of the template stands for one item. A SymPy item is typeset as mathematics, and a Prose item in place.
    Anything else is shown as plain text, so users' words go in as items, never in the template.
    """

    def __init__(self, template: str, *items: object) -> None:
        self.template, self.items = template, items

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prose) and (self.template, self.items) == (other.template, other.items)

    def __hash__(self) -> int:
        return hash(self.template)

    @staticmethod
    def join(separator: str, items: Sequence[object]) -> "Prose":
        return Prose(separator.join(["{}"] * len(items)), *items)

    @staticmethod
    def listing(items: Sequence[object]) -> "Prose":
        """a, b and c."""
        return Prose("{} and {}", Prose.join(", ", items[:-1]), items[-1]) if len(items) > 1 else Prose("{}", *items)


class Reference(sp.Expr):
    """Reference(name), as an item of Prose, is the number of the latest numbered equation for that name."""


class StepKind(Enum):
    """What a step does, for the steps that a derivation's layout treats specially."""

    SUBSTITUTION = auto()  # puts in the results of earlier calculations
    EXPANSION = auto()
    SHORTENING = auto()  # of a result, which need not be shown first if it is long
    OTHER = auto()


@dataclass(frozen=True)
class Step:
    """One line of a calculation, and why it equals the line before."""

    reason: Prose
    line: sp.Expr
    kind: StepKind = StepKind.OTHER


@dataclass(frozen=True)
class Calculation:
    """A chain of equalities: `name` = first line = second line = ..."""

    name: sp.Expr
    steps: tuple[Step, ...]
    numbered: bool = False

    @staticmethod
    def start(name: sp.Expr, reason: Prose, line: sp.Expr) -> "Calculation":
        return Calculation(name, (Step(reason, line),))

    @property
    def result(self) -> sp.Expr:
        return self.steps[-1].line

    def apply(
        self, reason: Prose, rule: Callable[[sp.Expr], sp.Expr], kind: StepKind = StepKind.OTHER
    ) -> "Calculation":
        """Grows the calculation by one rule, applied to its last line. A rule that changes nothing adds no line."""
        line = rule(self.result)
        return self if line == self.result else replace(self, steps=(*self.steps, Step(reason, line, kind)))


@dataclass(frozen=True)
class Display:
    """`name` = `formula` on a line of its own, followed by the definitions of the names that it uses."""

    name: sp.Expr
    formula: sp.Expr
    where: tuple[tuple[sp.Symbol, sp.Expr], ...] = ()
    numbered: bool = False


@dataclass(frozen=True)
class Grid:
    """A table. A cell is anything that can be an item of Prose."""

    header: tuple[object, ...]
    rows: tuple[tuple[object, ...], ...]


@dataclass(frozen=True)
class Illustration:
    """A figure in a file, whose path is relative to the document."""

    path: str
    caption: Prose

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._/-]+", self.path):  # LaTeX has no safe way to quote any other
            raise InputError(f"A figure's path may hold only letters, digits and . _ / -; got {self.path!r}.")


@dataclass(frozen=True)
class Section:
    """A titled run of blocks. A whole document is a Section too.

    A section with a `key` is a lemma: where documents are joined, it is shown only the first time. With a `topic`
    too it is context, such as the problem: it is shown again whenever the key for that topic has changed.
    """

    title: Prose
    blocks: tuple["Prose | Calculation | Display | Grid | Illustration | Section", ...]
    key: object = None
    topic: str = ""
    run_in: bool = False  # in print, its title opens its first paragraph
    instead: Prose | None = None  # what stands in its place when it has been shown before


@dataclass(frozen=True, eq=False)
class Lemma:
    """An identity that a derivation may quote. Its formulas are built only when it is shown, since that is slow."""

    title: str
    statement: Callable[[], list[Prose | Display]]

    @cached_property
    def section(self) -> Section:
        return Section(Prose(f"Lemma: {self.title}"), tuple(self.statement()), key=self.title, run_in=True)


def with_formulas(change: Callable[[sp.Basic], sp.Basic], item: T) -> T:
    """A block or an item of Prose, with the change made in each of its formulas."""

    def visit(part: Any) -> Any:
        match part:
            case sp.Basic():
                return change(part)
            case tuple():
                return tuple(map(visit, part))
            case Prose():
                return Prose(part.template, *visit(part.items))
            case Step():
                return replace(part, reason=visit(part.reason), line=change(part.line))
            case Calculation():
                return replace(part, name=change(part.name), steps=visit(part.steps))
            case Display():
                return replace(part, name=change(part.name), formula=change(part.formula), where=visit(part.where))
            case Section():
                return replace(part, blocks=visit(part.blocks), key=visit(part.key), instead=visit(part.instead))
        return part

    return visit(item)


Block: TypeAlias = Prose | Calculation | Display | Grid | Illustration | Section | sp.Basic | sp.MatrixBase | Value
ExplanationBlock = Prose | Calculation | Display  # what the explanation of an estimator or a question is made of
