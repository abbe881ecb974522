"""Walks a block once for every format: headings, paragraphs and equations, with each lemma shown once."""

from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp

from symgrad._base.value import Value
from symgrad._render.boxes import RELATION, LayoutBox, atom, row
from symgrad._render.formula import Writer
from symgrad._render.medium import Medium
from symgrad._render.names import distinct_names
from symgrad._render.numerals import numeral
from symgrad._symbolic.steps import (
    Block,
    Calculation,
    Display,
    Grid,
    Illustration,
    Prose,
    Reference,
    Section,
    with_formulas,
)

_MEANINGS = {
    "Φ": "Φ is the standard normal distribution function",
    "φ": "φ is the standard normal density",
    "ψ": "ψ is the digamma function, whose derivatives take a prime or a subscript",
    "γ": Prose("{} is Euler’s constant", sp.EulerGamma),
    "𝟙": "𝟙[·] is 1 where its condition holds and 0 elsewhere",
    "I": Prose("{} is the modified Bessel function of the first kind", sp.Symbol("I_n")),
    "∑": "∑ without limits is the sum over the copies",
    "bar": "a bar is the mean over the group of draws",
}
_LONGEST_INLINE_DEFINITION = 40


class SectionHeading(NamedTuple):
    title: Prose
    level: int
    run_in: bool = False


class Equation(NamedTuple):
    """`name` = each of `lines` in turn, for the reason beside it. A lone formula has no name."""

    name: sp.Basic | None
    lines: tuple[tuple[sp.Basic, Prose | None], ...]
    end: str = ""
    number: int = 0


Element = SectionHeading | Prose | Equation | Grid | Illustration


class Document:
    """A block as a flat run of elements, whose formulas share one set of names."""

    def __init__(self, block: Block) -> None:
        self._elements = list(_Outline().elements(block, 0))
        self._names = distinct_names(formula for element in self._elements for formula in _formulas(element))
        self._special: set[str] = set()
        self._writers: dict[tuple[type, float], Writer] = {}
        self._explains = isinstance(block, Section)

    def __iter__(self) -> Iterator[Element]:
        """The elements. In a section, a note explains new notation once the sentence that used it is over."""
        explained: set[str] = set()
        previous = None
        for element in [*self._elements, None]:
            if self._explains and _may_interrupt(previous, element):
                new: list[object] = [text for sign, text in _MEANINGS.items() if sign in self._special - explained]
                explained |= self._special
                if new:
                    yield Prose("Here {}.", Prose.listing(new))
            if element is not None:
                yield element
            previous = element

    def math(self, item: sp.Basic | Value, medium: Medium, *, display: bool = False) -> LayoutBox:
        if isinstance(item, Value):
            return numeral(medium, str(item))
        key = type(medium), medium.limit
        if key not in self._writers:
            self._writers[key] = Writer(medium, self._names, self._special)
        return self._writers[key].write(_immutable(item), display)

    def name(self, equation: Equation, medium: Medium) -> LayoutBox:
        if equation.name is None:
            return LayoutBox()
        return self.math(equation.name, medium, display=medium.stacks and equation.name.has(sp.Sum, sp.Integral))

    def sides(self, equation: Equation, medium: Medium) -> list[LayoutBox]:
        """Each line with its equals sign."""
        lines = [self.math(line, medium, display=medium.stacks) for line, _ in equation.lines]
        if equation.end:
            lines[-1] = row(lines[-1], medium.sign(equation.end))
        if equation.name is None:
            return lines
        equals = medium.operator("=", RELATION)
        return [row(atom(equals.source, equals.width), line) for line in lines]


def _may_interrupt(before: Element | None, after: Element | None) -> bool:
    if after is None or isinstance(after, SectionHeading):
        return True
    if isinstance(before, Equation) and isinstance(after, Equation):
        return not before.end
    opening = next(runs(after), "") if isinstance(after, Prose) else ""
    return isinstance(before, Equation | Grid | Prose) and isinstance(opening, str) and opening[:1].isupper()


def runs(item: object) -> Iterator[str | sp.Basic | Value]:
    """An item of prose as alternating stretches of plain text and mathematics."""
    words = ""
    for part in _parts(item):
        if isinstance(part, str):
            words += part
        else:
            if words:
                yield words
            yield part
            words = ""
    if words:
        yield words


def _parts(item: object) -> Iterator[str | sp.Basic | Value]:
    if isinstance(item, Prose):
        first, *rest = item.template.split("{}")
        yield first
        for inner, words in zip(item.items, rest, strict=True):
            yield from _parts(inner)
            yield words
    else:
        yield _immutable(item) if isinstance(item, sp.Basic | sp.MatrixBase | Value) else str(item)


def _immutable(item: sp.Basic) -> sp.Basic:
    if isinstance(item, int):
        return sp.Integer(item)
    return item.as_immutable() if isinstance(item, sp.MatrixBase) else item


class _Outline:
    """Flattens blocks in order. It remembers what has been shown, and numbers the equations that ask for it."""

    def __init__(self) -> None:
        self._shown: list[tuple[object, dict[sp.Basic, int]]] = []  # each key, with the numbers given under it
        self._topics: dict[str, object] = {}
        self._numbers: dict[sp.Basic, int] = {}
        self._count = 0

    def elements(self, block: Block, level: int) -> Iterator[Element]:
        if isinstance(block, Section):
            yield from self._section(block, level)
        elif isinstance(block, Calculation):
            restated = len(block.steps) > 1 and block.steps[0].line == block.name
            lines = tuple((_immutable(step.line), self._cited(step.reason)) for step in block.steps[restated:])
            yield Equation(block.name, lines, number=self._number(block))
        elif isinstance(block, Display):
            end = "," * bool(block.where)
            yield Equation(block.name, ((_immutable(block.formula), None),), end, self._number(block))
            yield from _definitions(block.where)
        elif isinstance(block, Prose):
            yield from [self._cited(block)] * any(True for _ in runs(block))
        elif isinstance(block, Grid):
            yield from [block] * any((block.header, *block.rows))
        elif isinstance(block, Illustration):
            yield block
        elif isinstance(block, sp.Basic | sp.MatrixBase):
            yield Equation(None, ((_immutable(block), None),))
        else:
            yield Prose("{}", block)

    def _section(self, section: Section, level: int) -> Iterator[Element]:
        if section.topic:
            if self._topics.get(section.topic) == section.key:
                return
            self._topics[section.topic] = section.key
        elif section.key is not None:
            for numbers in (numbers for key, numbers in self._shown if key == section.key):
                self._numbers |= numbers
                yield from [self._cited(section.instead)] if section.instead else []
                return
        before = self._count
        inner = [element for part in section.blocks for element in self.elements(part, level + 1)]
        if section.key is not None and not section.topic:
            self._shown.append((section.key, {name: n for name, n in self._numbers.items() if n > before}))
        # A heading over nothing but lemmas that were shown before would stand alone.
        if (inner or not section.blocks or not level) and any(True for _ in runs(section.title)):
            yield SectionHeading(section.title, level, section.run_in)
        yield from inner

    def _number(self, block: Calculation | Display) -> int:
        if not block.numbered:
            return 0
        self._numbers[block.name] = self._count = self._count + 1
        return self._count

    def _cited(self, prose: Prose) -> Prose:
        """With each reference holding its number in place of its name."""

        def resolved(item: sp.Basic) -> sp.Basic:
            return Reference(sp.Integer(self._numbers[item.args[0]])) if isinstance(item, Reference) else item

        return with_formulas(resolved, prose)


def _definitions(where: tuple[tuple[sp.Symbol, sp.Expr], ...]) -> Iterator[Element]:
    if any(_is_large(value) for _, value in where):
        yield Prose("where")
        for i, (name, value) in enumerate(where, 1):
            yield Equation(name, ((_immutable(value), None),), "." if i == len(where) else ",")
    elif where:
        yield Prose("where {}.", Prose.listing([sp.Eq(name, value, evaluate=False) for name, value in where]))


def _is_large(value: sp.Basic) -> bool:
    if isinstance(value, sp.MatrixBase) or value.has(sp.Sum, sp.Integral, sp.Piecewise):
        return True
    return any(i > _LONGEST_INLINE_DEFINITION for i, _ in enumerate(sp.preorder_traversal(value)))


def _formulas(element: Element) -> Iterator[sp.Basic]:
    items: list[object]
    if isinstance(element, SectionHeading):
        items = [element.title]
    elif isinstance(element, Equation):
        items = [element.name, *(part for line in element.lines for part in line)]
    elif isinstance(element, Grid):
        items = [cell for cells in (element.header, *element.rows) for cell in cells]
    else:
        items = [element.caption if isinstance(element, Illustration) else element]
    return (run for item in items for run in runs(item) if isinstance(run, sp.Basic))
