"""Walks a block once for every format: headings, paragraphs and equations, with each lemma shown once."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import sympy as sp

from symgrad._base.value import Value
from symgrad._render.boxes import RELATION, Box, atom, row
from symgrad._render.formula import Writer
from symgrad._render.medium import Medium
from symgrad._render.names import distinct_names
from symgrad._render.numerals import numeral
from symgrad._symbolic.steps import Calculation, Display, Grid, Prose, Section

Block: TypeAlias = Prose | Calculation | Display | Grid | Section | sp.Basic | sp.MatrixBase | Value

_MEANINGS = {
    "Φ": "Φ is the standard normal distribution function",
    "φ": "φ is the standard normal density",
    "ψ": "ψ is the digamma function, whose derivatives take a prime or a subscript",
    "γ": Prose("{} is Euler’s constant", sp.EulerGamma),
    "𝟙": "𝟙[·] is 1 where its condition holds and 0 elsewhere",
    "I": Prose("{} is the modified Bessel function of the first kind", sp.Symbol("I_n")),
    "bar": "a bar is the mean over the group of draws",
}
_LONGEST_INLINE_DEFINITION = 40


class Heading(NamedTuple):
    title: Prose
    level: int


class Equation(NamedTuple):
    """`name` = each of `lines` in turn, for the reason beside it. A lone formula has no name."""

    name: sp.Basic | None
    lines: tuple[tuple[sp.Basic, Prose | None], ...]
    end: str = ""


Element = Heading | Prose | Equation | Grid


class Document:
    """A block as a flat run of elements, whose formulas share one set of names."""

    def __init__(self, block: Block) -> None:
        self._elements = list(_flatten(block, 0, [], {}))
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

    def math(self, item: sp.Basic | Value, medium: Medium, *, display: bool = False) -> Box:
        if isinstance(item, Value):
            return numeral(medium, str(item))
        key = type(medium), medium.limit
        if key not in self._writers:
            self._writers[key] = Writer(medium, self._names, self._special)
        return self._writers[key].write(_immutable(item), display)

    def name(self, equation: Equation, medium: Medium) -> Box:
        if equation.name is None:
            return Box()
        return self.math(equation.name, medium, display=medium.stacks and equation.name.has(sp.Sum, sp.Integral))

    def sides(self, equation: Equation, medium: Medium) -> list[Box]:
        """Each line with its equals sign."""
        lines = [self.math(line, medium, display=medium.stacks) for line, _ in equation.lines]
        if equation.end:
            lines[-1] = row(lines[-1], medium.sign(equation.end))
        if equation.name is None:
            return lines
        equals = medium.operator("=", RELATION)
        return [row(atom(equals.source, equals.width), line) for line in lines]


def _may_interrupt(before: Element | None, after: Element | None) -> bool:
    if after is None or isinstance(after, Heading):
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


def _flatten(block: Block, level: int, keys: list[object], context: dict[str, object]) -> Iterator[Element]:
    if isinstance(block, Section):
        if block.topic:
            if context.get(block.topic) == block.key:
                return
            context[block.topic] = block.key
        elif block.key is not None:
            if block.key in keys:
                return
            keys.append(block.key)
        inner = [element for part in block.blocks for element in _flatten(part, level + 1, keys, context)]
        # A heading over nothing but lemmas that were shown before would stand alone.
        if (inner or not block.blocks or not level) and any(True for _ in runs(block.title)):
            yield Heading(block.title, level)
        yield from inner
    elif isinstance(block, Calculation):
        restated = len(block.steps) > 1 and block.steps[0].line == block.name
        yield Equation(block.name, tuple((_immutable(step.line), step.reason) for step in block.steps[restated:]))
    elif isinstance(block, Display):
        yield Equation(block.name, ((_immutable(block.formula), None),), "," * bool(block.where))
        if any(_is_large(value) for _, value in block.where):
            yield Prose("where")
            for i, (name, value) in enumerate(block.where, 1):
                yield Equation(name, ((_immutable(value), None),), "." if i == len(block.where) else ",")
        elif block.where:
            definitions = [sp.Eq(name, value, evaluate=False) for name, value in block.where]
            yield Prose("where {}.", Prose.listing(definitions))
    elif isinstance(block, Prose | Grid):
        if list(runs(block)) if isinstance(block, Prose) else any((block.header, *block.rows)):
            yield block
    elif isinstance(block, sp.Basic | sp.MatrixBase):
        yield Equation(None, ((_immutable(block), None),))
    else:
        yield Prose("{}", block)


def _is_large(value: sp.Basic) -> bool:
    if isinstance(value, sp.MatrixBase) or value.has(sp.Sum, sp.Integral, sp.Piecewise):
        return True
    return any(i > _LONGEST_INLINE_DEFINITION for i, _ in enumerate(sp.preorder_traversal(value)))


def _formulas(element: Element) -> Iterator[sp.Basic]:
    items: list[object]
    if isinstance(element, Heading):
        items = [element.title]
    elif isinstance(element, Equation):
        items = [element.name, *(part for line in element.lines for part in line)]
    elif isinstance(element, Grid):
        items = [cell for cells in (element.header, *element.rows) for cell in cells]
    else:
        items = [element]
    return (run for item in items for run in runs(item) if isinstance(run, sp.Basic))
