"""Cases, matrices, lists and conditions."""

from collections.abc import Sequence

import sympy as sp
from sympy.logic.boolalg import BooleanFunction

from symgrad._render.boxes import COMMA, PRODUCT, RELATION, SPACE, LayoutBox, joined, row
from symgrad._render.constructs.functions import applied, by_name, indicator, keyword
from symgrad._render.constructs.typesetter import NodeRule, Part, Typesetter
from symgrad._render.medium import Kind
from symgrad._symbolic import functions as own
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Reference

_RELATIONS = {"==": "=", "!=": "≠", "<": "<", "<=": "≤", ">": ">", ">=": "≥"}


def _piecewise(w: Typesetter, node: sp.Piecewise, display: bool) -> Part:
    if len(node.args) == 2 and node.args[0].expr == 1 and node.args[1].args == (0, sp.true):
        return indicator(w, node.args[0].cond, display)
    return _cases(w, [case.args for case in node.args], display)


def _pick(w: Typesetter, node: own.pick, display: bool) -> Part:
    index, *values = node.args
    if set(values) == {0, 1} and values.count(1) == 1:
        return indicator(w, sp.Eq(index, values.index(1), evaluate=False), display)
    return _cases(w, [(value, sp.Eq(index, k, evaluate=False)) for k, value in enumerate(values)], display)


def _branches(w: Typesetter, node: own.cases, display: bool) -> Part:
    """In the words of the comparison that made it: {a if x ≥ k; b otherwise}."""
    u, below, at, above = node.args

    def test(relation: str) -> sp.Basic:
        return Condition(u, relation).relational()  # type: ignore[arg-type]

    if below == above:
        rows = [(at, test("==")), (above, sp.true)] if at != 0 else [(above, test("!=")), (at, sp.true)]
    elif at in (below, above):
        when = test(">=" if at == above else ">")
        rows = [(above, when), (below, sp.true)] if above != 0 else [(below, when.negated), (above, sp.true)]
    else:
        rows = [(above, test(">")), (at, test("==")), (below, sp.true)]
    return indicator(w, rows[0][1], display) if [row[0] for row in rows] == [1, 0] else _cases(w, rows, display)


def _cases(w: Typesetter, cases: Sequence[tuple[sp.Expr, sp.Basic]], display: bool) -> Part:
    m = w.medium
    rows = [
        (
            w.write(value),
            m.word("otherwise") if when is sp.true else row(m.word("if"), m.space(8 * PRODUCT), w.write(when)),
        )
        for value, when in cases
    ]
    if display and (stacked := m.array(rows, cases=True)):
        return stacked, Kind.OPEN
    body = joined(row(m.sign(";"), m.space(SPACE)), (row(value, m.space(COMMA), when) for value, when in rows))
    return m.fence("{", body, "}"), Kind.CALL


def _matrix(w: Typesetter, node: sp.MatrixBase, display: bool) -> Part:
    m = w.medium
    rows = [[w.write(entry) for entry in entries] for entries in node.tolist()]
    stacked = m.array(rows, cases=False) if display else None
    return stacked or m.fence("[", m.listed(m.fence("[", m.listed(entries), "]") for entries in rows), "]"), Kind.CALL


def _matrix_power(w: Typesetter, node: sp.MatrixExpr, display: bool) -> Part:
    m, inner = w.medium, w.write(node.args[0], display)
    base = inner if isinstance(node.args[0], sp.MatrixSymbol) and "^" not in inner.source else m.group(inner)
    raised = m.scripts(base, high=w.write(node.exp) if isinstance(node, sp.MatPow) else m.word("T"))
    return (raised, Kind.LETTER) if raised else by_name(w, node, display)


def _identity(w: Typesetter, node: sp.Identity, display: bool) -> Part:
    return w.medium.sign("I"), Kind.LETTER


def _reference(w: Typesetter, node: Reference, display: bool) -> Part:
    return w.medium.reference(int(node.args[0])), Kind.WORD


def _list(w: Typesetter, node: sp.Tuple, display: bool) -> Part:
    return w.medium.fence("[", w.medium.listed(w.write(item, display) for item in node), "]"), Kind.CALL


def _relation(w: Typesetter, node: sp.core.relational.Relational, display: bool) -> Part:
    sign = _RELATIONS[node.rel_op]
    return row(w.write(node.lhs, display), w.medium.operator(sign, RELATION), w.write(node.rhs, display)), Kind.OPEN


def _logic(w: Typesetter, node: BooleanFunction, display: bool) -> Part:
    m = w.medium
    if isinstance(node, sp.Not):
        return applied(w, m.word("not"), node.args, display)
    if isinstance(node, sp.And) and (chain := _between(w, node, display)):
        return chain, Kind.OPEN
    parts = sorted(node.args, key=lambda arg: (isinstance(arg, BooleanFunction), sorted(map(str, arg.free_symbols))))
    boxes = [m.group(w.write(p, display)) if isinstance(p, sp.And | sp.Or) else w.write(p, display) for p in parts]
    return joined(keyword(w, "and" if isinstance(node, sp.And) else "or", SPACE), boxes), Kind.OPEN


def _between(w: Typesetter, node: sp.And, display: bool) -> LayoutBox | None:
    """0 < p < 1, if the conjunction is two inequalities that chain."""
    if len(node.args) != 2 or not all(isinstance(arg, sp.Lt | sp.Le | sp.Gt | sp.Ge) for arg in node.args):
        return None
    for first, second in (node.args, node.args[::-1]):
        if first.gts == second.lts and not first.gts.is_number:
            lower, upper = (w.medium.operator("≤" if "=" in part.rel_op else "<", RELATION) for part in (first, second))
            return row(
                w.write(first.lts, display), lower, w.write(first.gts, display), upper, w.write(second.gts, display)
            )
    return None


RULES: dict[type, NodeRule] = {
    sp.Piecewise: _piecewise,
    own.pick: _pick,
    own.cases: _branches,
    sp.MatrixBase: _matrix,
    sp.Transpose: _matrix_power,
    sp.MatPow: _matrix_power,
    sp.Identity: _identity,
    sp.Tuple: _list,
    Reference: _reference,
    sp.core.relational.Relational: _relation,
    sp.And: _logic,
    sp.Or: _logic,
    sp.Not: _logic,
}
