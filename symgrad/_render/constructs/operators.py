"""Expectations, means, integrals, sums and derivatives."""

import sympy as sp
from sympy.core.function import AppliedUndef

from symgrad._render.boxes import COMMA, PRODUCT, RELATION, LayoutBox, joined, row
from symgrad._render.constructs.functions import applied, by_name, keyword
from symgrad._render.constructs.typesetter import NodeRule, Part, Typesetter
from symgrad._render.medium import Kind
from symgrad._render.names import read_name
from symgrad._symbolic.functions import RealFunction
from symgrad._symbolic.nodes import GROUP, Expectation, FiniteSum, IndefiniteIntegral, Largest, Mean, Rank

_MOST_SUBSCRIPTS = 3


def _expectation(w: Typesetter, node: Expectation, display: bool) -> Part:
    m = w.medium
    bound = [w.write(symbol) for symbol in node.bound_symbols]
    if len(bound) > _MOST_SUBSCRIPTS:
        bound = [bound[0], m.sign("…"), bound[-1]]
    head = m.scripts(m.sign("𝔼"), joined(m.sign(","), bound)) if bound else None
    if head is None or head.width > m.limit:
        head = m.sign("𝔼")
    return applied(w, head, [node.integrand], display, "[]")


def _mean(w: Typesetter, node: Mean, display: bool) -> Part:
    """A bar for the mean over the group. That over the copies of a plate is named by their number."""
    if node.plate != GROUP:
        head = w.medium.scripts(w.medium.word("mean"), w.write(sp.Symbol(node.plate.name))) or w.medium.word("mean")
        return applied(w, head, node.args[:1], display)
    barred = None if node.args[0].has(Mean) else w.medium.overline(w.write(node.args[0]))
    if barred:
        w.special.add("bar")
        return barred, Kind.WORD
    return applied(w, w.medium.word("mean"), node.args[:1], display)


def _order_statistic(w: Typesetter, node: Largest | Rank, display: bool) -> Part:
    return applied(w, w.medium.word("rank" if isinstance(node, Rank) else "max"), node.args[:1], display)


def _finite_sum(w: Typesetter, node: FiniteSum, display: bool) -> Part:
    """One of symbolic length has a spelling as a series."""
    if not isinstance(node, RealFunction):
        return by_name(w, node, display)
    shown = node.displayed()
    return _series(w, shown, display) if isinstance(shown, sp.Sum) else (w.operand(shown, display), Kind.OPEN)


def _big(w: Typesetter, sign: str, low: LayoutBox | None, high: LayoutBox | None, display: bool) -> LayoutBox:
    m = w.medium
    head = m.big(sign, display=display)
    limits = m.scripts(head, low, high)
    if limits is None:
        ends = [row(m.word(word), m.space(8 * PRODUCT), end) for word, end in (("from", low), ("to", high)) if end]
        limits = row(head, m.fence("[", joined(m.space(COMMA), ends), "]"))
    return row(limits, m.space(4 * PRODUCT, thin=True))


def _integral(w: Typesetter, node: sp.Basic, display: bool) -> Part:
    m = w.medium
    box = w.operand(node.args[0], display)
    for variable, *ends in [node.args[1:4]] if isinstance(node, IndefiniteIntegral) else node.limits:
        low, high = [None] * (2 - len(ends)) + [w.write(end) for end in ends]
        measure = row(m.space(2 * PRODUCT), m.word("d"), w.write(variable))
        box = row(_big(w, "∫", low, high, display), box, measure)
    return box, Kind.OPEN


def _series(w: Typesetter, node: sp.Sum, display: bool) -> Part:
    box = w.operand(node.function, display)
    for index, low, high in node.limits:
        start = row(w.write(index), w.medium.sign("="), w.write(low))
        box = row(_big(w, "∑" if isinstance(node, sp.Sum) else "∏", start, w.write(high), display), box)
    return box, Kind.OPEN


def _derivative(w: Typesetter, node: sp.Derivative, display: bool) -> Part:
    m, inner = w.medium, node.expr
    if isinstance(inner, AppliedUndef) and len(inner.args) == 1 and node.variable_count[0][0] == inner.args[0]:
        name, (_, order) = read_name(type(inner).__name__), node.variable_count[0]
        if len(node.variable_count) == 1 and order in (1, 2) and not name.word and name.stem != "E":
            return applied(w, w.name(name._replace(marks=name.marks + "′" * int(order)))[0], inner.args, display)
    heads = []
    for variable, order in node.variable_count:
        head = m.scripts(m.sign("∂"), w.write(variable), None if order == 1 else w.write(order))
        if head is None:
            return applied(
                w, m.word("diff"), [inner, *(part for pair in node.variable_count for part in pair)], display
            )
        heads += [head, m.space(4 * PRODUCT, thin=True)]
    body = w.write(inner, display)
    closed = inner.is_Symbol or inner.is_Function or isinstance(inner, Expectation)
    return row(*heads, body if closed else m.group(body)), Kind.OPEN


def _evaluated_at(w: Typesetter, node: sp.Subs, display: bool) -> Part:
    m = w.medium
    points = [
        row(w.write(old), m.operator("=", RELATION), w.write(new))
        for old, new in zip(node.variables, node.point, strict=True)
    ]
    return m.group(row(w.write(node.expr, display), keyword(w, "at"), m.listed(points))), Kind.GROUP


RULES: dict[type, NodeRule] = {
    Expectation: _expectation,
    Mean: _mean,
    FiniteSum: _finite_sum,
    Largest: _order_statistic,
    Rank: _order_statistic,
    sp.Integral: _integral,
    IndefiniteIntegral: _integral,
    sp.Sum: _series,
    sp.Product: _series,
    sp.Derivative: _derivative,
    sp.Subs: _evaluated_at,
}
