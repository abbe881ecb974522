"""Writes everything that is not arithmetic: functions, expectations, integrals, conditions and arrays."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.logic.boolalg import BooleanFunction

from symgrad._core import functions as own
from symgrad._core.nodes import Expectation, Law, Mean, Running
from symgrad._render.boxes import COMMA, PRODUCT, RELATION, SPACE, Box, joined, row
from symgrad._render.medium import Kind
from symgrad._render.names import Name, read_name
from symgrad._render.normal import CDF, DENSITY

if TYPE_CHECKING:
    from symgrad._render.formula import Part, Writer

Rule = Callable[["Writer", Any, bool], "Part"]

_RULES: dict[type, Rule] = {}
_WORDS = {"signum": "sign", "maximum": "max", "minimum": "min", "Max": "max", "Min": "min", "held_log": "log"}
_WORDS |= {"atan": "arctan", "asin": "arcsin", "acos": "arccos", "re": "Re", "im": "Im", "beta": "B", "LambertW": "W"}
_WORDS |= {"Trace": "tr", "Determinant": "det"}
_LETTERS = {"gamma": "Γ", "uppergamma": "Γ", "lowergamma": "γ", "zeta": "ζ", "DiracDelta": "δ"}
_CONSTANTS = {sp.pi: "π", sp.oo: "∞"}
_CONSTANT_WORDS = {sp.I: "i", sp.nan: "undefined", sp.zoo: "undefined", sp.true: "true", sp.false: "false"}
_RELATIONS = {"==": "=", "!=": "≠", "<": "<", "<=": "≤", ">": ">", ">=": "≥"}
_MOST_SUBSCRIPTS = 3
_SHORT_ARGUMENT, _SHORT_EXPONENT = 40, 38  # in points


def construct(writer: "Writer", node: sp.Basic, display: bool) -> "Part":
    rule = next((_RULES[kind] for kind in type(node).__mro__ if kind in _RULES), _function)
    return rule(writer, node, display)


def is_statement(node: sp.Basic) -> bool:
    """Whether the node is no factor of a product: a condition, a law, a list or a matrix."""
    return not isinstance(node, sp.Expr) or isinstance(node, sp.MatrixBase)


def _rule(*kinds: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def applied(w: "Writer", head: Box, args: Sequence[sp.Basic], display: bool, brackets: str = "()") -> "Part":
    """A function of its arguments. A short argument keeps its slashes, as in Φ(μ/σ)."""
    m = w.medium
    body = m.listed(w.write(arg) for arg in args)
    if display and (body.width > _SHORT_ARGUMENT or any(arg.has(sp.Sum, sp.Integral, sp.MatrixBase) for arg in args)):
        body = m.listed(w.write(arg, True) for arg in args)
    one_letter = head.pieces[0].width <= m.sign("W").width
    return m.call(head, body, brackets), Kind.LETTER_CALL if one_letter else Kind.CALL


def _keyword(w: "Writer", word: str, cost: int = COMMA) -> Box:
    after = w.medium.space(8 * PRODUCT)
    return row(w.medium.space(cost), w.medium.word(word), after)


def _function(w: "Writer", node: sp.Basic, display: bool) -> "Part":
    m, name = w.medium, type(node).__name__
    if node in _CONSTANTS:
        return m.sign(_CONSTANTS[node]), Kind.LETTER
    if node is sp.E:
        return _exponential(w, sp.exp(1, evaluate=False), display)
    if node is sp.EulerGamma:
        w.special.add("γ")
        return w.name(Name("γ", low="E"))
    if not node.args:
        return m.word(_CONSTANT_WORDS.get(node) or str(node)), Kind.WORD
    if name == "loggamma":
        head = row(m.function("log"), m.space(8 * PRODUCT), m.sign("Γ"))
    else:
        head = m.sign(_LETTERS[name]) if name in _LETTERS else m.function(_WORDS.get(name, name))
    return applied(w, head, [arg for arg in node.args if isinstance(arg, sp.Basic)], display)


@_rule(AppliedUndef)
def _undefined(w: "Writer", node: sp.Function, display: bool) -> "Part":
    name = type(node).__name__
    if node.func in (CDF, DENSITY):
        w.special.add(name)
    if name in ("E", "Var", "Cov"):
        return applied(w, w.medium.sign("𝔼") if name == "E" else w.medium.word(name), node.args, display, "[]")
    head, kind = w.name(read_name(name))
    return applied(w, head, node.args, display) if node.args else (head, kind)


@_rule(sp.exp)
def _exponential(w: "Writer", node: sp.exp, display: bool) -> "Part":
    m, small = w.medium, w.write(node.args[0])
    short = m.stacks and "/" not in small.source and small.height == 0 and small.width <= _SHORT_EXPONENT
    if short and (raised := m.scripts(m.word("e"), high=None if node.args[0] == 1 else small)):
        return raised, Kind.RAISED
    return applied(w, m.function("exp"), node.args, display and small.width > 2 * _SHORT_EXPONENT)


@_rule(sp.polygamma, own.polygamma)
def _polygamma(w: "Writer", node: sp.Function, display: bool) -> "Part":
    order, argument = node.args
    w.special.add("ψ")
    if order in (0, 1):
        return applied(w, w.name(Name("ψ", marks="′" * int(order)))[0], [argument], display)
    head = w.medium.scripts(w.medium.sign("ψ"), w.write(order))
    return applied(w, head, [argument], display) if head else _function(w, node, display)


@_rule(sp.Abs, own.absolute, sp.floor, sp.ceiling)
def _enclosed(w: "Writer", node: sp.Function, display: bool) -> "Part":
    left, right = "⌊⌋" if isinstance(node, sp.floor) else "⌈⌉" if isinstance(node, sp.ceiling) else "||"
    return w.medium.fence(left, w.write(node.args[0], display), right), Kind.CALL


@_rule(sp.factorial)
def _factorial(w: "Writer", node: sp.Function, display: bool) -> "Part":
    box = w.write(node.args[0], display)
    return row(box if node.args[0].is_Symbol else w.medium.group(box), w.medium.sign("!")), Kind.CALL


@_rule(own.step)
def _step(w: "Writer", node: own.step, display: bool) -> "Part":
    parts = sp.Add.make_args(node.switch)
    left = sp.Add(*(term for term in parts if not term.could_extract_minus_sign()))
    right = sp.Add(*(-term for term in parts if term.could_extract_minus_sign()))
    condition = sp.Lt(right, left, evaluate=False) if left.is_number else sp.Gt(left, right, evaluate=False)
    return _indicator(w, condition, display)


def _indicator(w: "Writer", condition: sp.Basic, display: bool) -> "Part":
    w.special.add("𝟙")
    return applied(w, w.medium.sign("𝟙"), [condition], display, "[]")


@_rule(sp.hyper)
def _hypergeometric(w: "Writer", node: sp.hyper, display: bool) -> "Part":
    m = w.medium
    sizes = [m.scripts(base, m.sign(str(len(part)))) for base, part in ((m.nothing(), node.ap), (m.sign("F"), node.bq))]
    lists = [m.listed(map(w.write, part)) if part else m.sign("−") for part in (node.ap, node.bq)]
    body = joined(m.comma(";"), [*lists, w.write(node.argument, display)])
    return m.call(row(*(size for size in sizes if size)), body), Kind.CALL


@_rule(sp.Piecewise)
def _piecewise(w: "Writer", node: sp.Piecewise, display: bool) -> "Part":
    if len(node.args) == 2 and node.args[0].expr == 1 and node.args[1].args == (0, sp.true):
        return _indicator(w, node.args[0].cond, display)
    return _cases(w, [case.args for case in node.args], display)


@_rule(own.pick)
def _pick(w: "Writer", node: own.pick, display: bool) -> "Part":
    index, *values = node.args
    return _cases(w, [(value, sp.Eq(index, k, evaluate=False)) for k, value in enumerate(values)], display)


def _cases(w: "Writer", cases: Sequence[tuple[sp.Expr, sp.Basic]], display: bool) -> "Part":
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


@_rule(sp.MatrixBase)
def _matrix(w: "Writer", node: sp.MatrixBase, display: bool) -> "Part":
    m = w.medium
    rows = [[w.write(entry) for entry in entries] for entries in node.tolist()]
    stacked = m.array(rows, cases=False) if display else None
    return stacked or m.fence("[", m.listed(m.fence("[", m.listed(entries), "]") for entries in rows), "]"), Kind.CALL


@_rule(sp.Transpose, sp.MatPow)
def _matrix_power(w: "Writer", node: sp.MatrixExpr, display: bool) -> "Part":
    m, inner = w.medium, w.write(node.args[0], display)
    base = inner if isinstance(node.args[0], sp.MatrixSymbol) and "^" not in inner.source else m.group(inner)
    raised = m.scripts(base, high=w.write(node.exp) if isinstance(node, sp.MatPow) else m.word("T"))
    return (raised, Kind.LETTER) if raised else _function(w, node, display)


@_rule(sp.Identity)
def _identity(w: "Writer", node: sp.Identity, display: bool) -> "Part":
    return w.medium.sign("I"), Kind.LETTER


@_rule(sp.MatrixSymbol, sp.IndexedBase, sp.Idx)
def _labelled(w: "Writer", node: sp.Basic, display: bool) -> "Part":
    return w.name(read_name(str(node.args[0])))


@_rule(sp.UnevaluatedExpr)
def _unevaluated(w: "Writer", node: sp.Basic, display: bool) -> "Part":
    inner = node.args[0]
    return w.medium.group(w.write(inner, display)), Kind.GROUP


@_rule(sp.Indexed)
def _indexed(w: "Writer", node: sp.Indexed, display: bool) -> "Part":
    name = read_name(str(node.base))
    head, kind = w.name(name)
    low = None if name.low or name.marks else w.medium.scripts(head, w.medium.listed(map(w.write, node.indices)))
    return (low, kind) if low else applied(w, head, node.indices, False, "[]")


@_rule(sp.Tuple)
def _list(w: "Writer", node: sp.Tuple, display: bool) -> "Part":
    return w.medium.fence("[", w.medium.listed(w.write(item, display) for item in node), "]"), Kind.CALL


@_rule(Law)
def _law(w: "Writer", node: Law, display: bool) -> "Part":
    m = w.medium
    name, arguments = node.label()
    boxes = [
        row(m.word(key), m.named(), w.write(value, display)) if key else w.write(value, display)
        for key, value in arguments
    ]
    return m.call(m.word(name), m.listed(boxes)), Kind.CALL


@_rule(Expectation)
def _expectation(w: "Writer", node: Expectation, display: bool) -> "Part":
    m = w.medium
    bound = [w.write(symbol) for symbol in node.bound_symbols]
    if len(bound) > _MOST_SUBSCRIPTS:
        bound = [bound[0], m.sign("…"), bound[-1]]
    head = m.scripts(m.sign("𝔼"), joined(m.sign(","), bound)) if bound else None
    if head is None or head.width > m.limit:
        head = m.sign("𝔼")
    return applied(w, head, [node.integrand], display, "[]")


@_rule(Mean)
def _mean(w: "Writer", node: Mean, display: bool) -> "Part":
    barred = None if node.args[0].has(Mean) else w.medium.overline(w.write(node.args[0]))
    if barred:
        w.special.add("bar")
        return barred, Kind.WORD
    return applied(w, w.medium.word("mean"), node.args, display)


def _big(w: "Writer", sign: str, low: Box | None, high: Box | None, display: bool) -> Box:
    m = w.medium
    head = m.big(sign, display=display)
    limits = m.scripts(head, low, high)
    if limits is None:
        words = [part for word, end in (("from", low), ("to", high)) if end for part in (_keyword(w, word), end)]
        limits = row(head, m.fence("[", row(*words), "]"))
    return row(limits, m.space(4 * PRODUCT, thin=True))


@_rule(sp.Integral, Running)
def _integral(w: "Writer", node: sp.Basic, display: bool) -> "Part":
    m = w.medium
    box = w.operand(node.args[0], display)
    for variable, *ends in [node.args[1:4]] if isinstance(node, Running) else node.limits:
        low, high = [None] * (2 - len(ends)) + [w.write(end) for end in ends]
        measure = row(m.space(2 * PRODUCT), m.word("d"), w.write(variable))
        box = row(_big(w, "∫", low, high, display), box, measure)
    return box, Kind.OPEN


@_rule(sp.Sum, sp.Product)
def _series(w: "Writer", node: sp.Sum, display: bool) -> "Part":
    box = w.operand(node.function, display)
    for index, low, high in node.limits:
        start = row(w.write(index), w.medium.sign("="), w.write(low))
        box = row(_big(w, "∑" if isinstance(node, sp.Sum) else "∏", start, w.write(high), display), box)
    return box, Kind.OPEN


@_rule(sp.Derivative)
def _derivative(w: "Writer", node: sp.Derivative, display: bool) -> "Part":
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


@_rule(sp.core.relational.Relational)
def _relation(w: "Writer", node: sp.core.relational.Relational, display: bool) -> "Part":
    sign = _RELATIONS[node.rel_op]
    return row(w.write(node.lhs, display), w.medium.operator(sign, RELATION), w.write(node.rhs, display)), Kind.OPEN


@_rule(sp.And, sp.Or, sp.Not)
def _logic(w: "Writer", node: BooleanFunction, display: bool) -> "Part":
    m = w.medium
    if isinstance(node, sp.Not):
        return applied(w, m.word("not"), node.args, display)
    if isinstance(node, sp.And) and (chain := _between(w, node, display)):
        return chain, Kind.OPEN
    parts = sorted(node.args, key=lambda arg: (isinstance(arg, BooleanFunction), sorted(map(str, arg.free_symbols))))
    boxes = [m.group(w.write(p, display)) if isinstance(p, sp.And | sp.Or) else w.write(p, display) for p in parts]
    return joined(_keyword(w, "and" if isinstance(node, sp.And) else "or", SPACE), boxes), Kind.OPEN


def _between(w: "Writer", node: sp.And, display: bool) -> Box | None:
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
