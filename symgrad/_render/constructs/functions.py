"""Functions, constants and named arrays."""

from collections.abc import Sequence

import sympy as sp
from sympy.core.function import AppliedUndef

from symgrad._render.boxes import COMMA, PRODUCT, LayoutBox, joined, row
from symgrad._render.constructs.typesetter import NodeRule, Part, Typesetter
from symgrad._render.medium import Kind
from symgrad._render.names import Name, read_name
from symgrad._render.normal import CDF, DENSITY
from symgrad._symbolic import functions as own
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import IndefiniteIntegral, Law

# SymPy's own nodes, which only appear in print. The registry has the display of each function that is computed with.
_DISPLAYS = {"Max": "max", "Min": "min", "asin": "arcsin", "acos": "arccos", "re": "Re", "im": "Im", "beta": "B"}
_DISPLAYS |= {"LambertW": "W", "Trace": "tr", "Determinant": "det"}
_DISPLAYS |= {"gamma": "Γ", "loggamma": "log Γ", "uppergamma": "Γ", "DiracDelta": "δ"}
_CONSTANTS = {sp.pi: "π", sp.oo: "∞"}
_CONSTANT_WORDS = {sp.I: "i", sp.nan: "undefined", sp.zoo: "undefined", sp.true: "true", sp.false: "false"}
_TALL = (sp.Sum, sp.Integral, IndefiniteIntegral, sp.MatrixBase)
_SHORT_ARGUMENT, _SHORT_EXPONENT = 40, 38  # in points


def applied(w: Typesetter, head: LayoutBox, args: Sequence[sp.Basic], display: bool, brackets: str = "()") -> Part:
    """A function of its arguments. A short argument keeps its slashes, as in Φ(μ/σ)."""
    m = w.medium
    body = m.listed(w.write(arg) for arg in args)
    if display and (body.width > _SHORT_ARGUMENT or any(arg.has(*_TALL) for arg in args)):
        body = m.listed(w.write(arg, True) for arg in args)
    one_letter = head.pieces[0].width <= m.sign("W").width
    return m.call(head, body, brackets), Kind.LETTER_CALL if one_letter else Kind.CALL


def keyword(w: Typesetter, word: str, cost: int = COMMA) -> LayoutBox:
    after = w.medium.space(8 * PRODUCT)
    return row(w.medium.space(cost), w.medium.word(word), after)


def by_name(w: Typesetter, node: sp.Basic, display: bool) -> Part:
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
    if name == "sum":  # over the copies in a program
        w.special.add("∑")
        head = row(m.big("∑", display=False), m.space(4 * PRODUCT, thin=True))
        return row(head, w.operand(node.args[0], display)), Kind.OPEN
    words = (own.entry_of(node).display or _DISPLAYS.get(name, name)).split()
    w.special.update({"Φ"}.intersection(words))
    head = joined(m.space(8 * PRODUCT), [m.function(word) if word.isascii() else m.sign(word) for word in words])
    return applied(w, head, [arg for arg in node.args if isinstance(arg, sp.Basic)], display)


def _undefined(w: Typesetter, node: sp.Function, display: bool) -> Part:
    name = type(node).__name__
    if node.func in (CDF, DENSITY):
        w.special.add(name)
    if name in ("E", "Var", "Cov"):
        return applied(w, w.medium.sign("𝔼") if name == "E" else w.medium.word(name), node.args, display, "[]")
    if name == "sum":
        return by_name(w, node, display)
    if name in ("var", "std") and len(node.args) == 2:
        m = w.medium
        ddof = row(m.word("ddof"), m.named(), w.write(node.args[1]))
        return m.call(m.word(name), m.listed([w.write(node.args[0], display), ddof])), Kind.CALL
    head, kind = w.name(read_name(name))
    return applied(w, head, node.args, display) if node.args else (head, kind)


def _exponential(w: Typesetter, node: sp.exp, display: bool) -> Part:
    m, small = w.medium, w.write(node.args[0])
    short = m.stacks and "/" not in small.source and small.height == 0 and small.width <= _SHORT_EXPONENT
    if short and (raised := m.scripts(m.word("e"), high=None if node.args[0] == 1 else small)):
        return raised, Kind.RAISED
    return applied(
        w, m.function("exp"), node.args, display and (small.width > 2 * _SHORT_EXPONENT or small.grouped > 0)
    )


def _polygamma(w: Typesetter, node: sp.Function, display: bool) -> Part:
    order, argument = node.args
    w.special.add("ψ")
    if order in (0, 1):
        return applied(w, w.name(Name("ψ", marks="′" * int(order)))[0], [argument], display)
    head = w.medium.scripts(w.medium.sign("ψ"), w.write(order))
    return applied(w, head, [argument], display) if head else by_name(w, node, display)


def _enclosed(w: Typesetter, node: sp.Function, display: bool) -> Part:
    left, right = "⌊⌋" if isinstance(node, sp.floor) else "⌈⌉" if isinstance(node, sp.ceiling) else "||"
    return w.medium.fence(left, w.write(node.args[0], display), right), Kind.CALL


def _factorial(w: Typesetter, node: sp.Function, display: bool) -> Part:
    box = w.write(node.args[0], display)
    return row(box if node.args[0].is_Symbol else w.medium.group(box), w.medium.sign("!")), Kind.CALL


def _step(w: Typesetter, node: own.step, display: bool) -> Part:
    return indicator(w, Condition(node.switch, ">").relational(), display)


def _bessel(w: Typesetter, node: sp.Function, display: bool) -> Part:
    head = w.medium.scripts(w.medium.sign("I"), w.write(node.args[0]))
    if head is None:
        return by_name(w, node, display)
    w.special.add("I")
    return applied(w, head, node.args[1:], display)


def indicator(w: Typesetter, condition: sp.Basic, display: bool) -> Part:
    w.special.add("𝟙")
    return applied(w, w.medium.sign("𝟙"), [condition], display, "[]")


def _hypergeometric(w: Typesetter, node: sp.hyper, display: bool) -> Part:
    m = w.medium
    sizes = [m.scripts(base, m.sign(str(len(part)))) for base, part in ((m.nothing(), node.ap), (m.sign("F"), node.bq))]
    lists = [m.listed(map(w.write, part)) if part else m.sign("−") for part in (node.ap, node.bq)]
    body = joined(m.comma(";"), [*lists, w.write(node.argument, display)])
    return m.call(row(*(size for size in sizes if size)), body), Kind.CALL


def _labelled(w: Typesetter, node: sp.Basic, display: bool) -> Part:
    return w.name(read_name(str(node.args[0])))


def _indexed(w: Typesetter, node: sp.Indexed, display: bool) -> Part:
    name = read_name(str(node.base))
    head, kind = w.name(name)
    low = None if name.low or name.marks else w.medium.scripts(head, w.medium.listed(map(w.write, node.indices)))
    return (low, kind) if low else applied(w, head, node.indices, False, "[]")


def _law(w: Typesetter, node: Law, display: bool) -> Part:
    m = w.medium
    name, arguments = node.label()
    boxes = [
        row(m.word(key), m.named(), w.write(value, display)) if key else w.write(value, display)
        for key, value in arguments
    ]
    return m.call(m.word(name), m.listed(boxes)), Kind.CALL


def _unevaluated(w: Typesetter, node: sp.Basic, display: bool) -> Part:
    inner = node.args[0]
    return w.medium.group(w.write(inner, display)), Kind.GROUP


RULES: dict[type, NodeRule] = {
    AppliedUndef: _undefined,
    sp.exp: _exponential,
    sp.polygamma: _polygamma,
    own.polygamma: _polygamma,
    sp.Abs: _enclosed,
    own.absolute: _enclosed,
    sp.floor: _enclosed,
    sp.ceiling: _enclosed,
    sp.factorial: _factorial,
    own.step: _step,
    sp.besseli: _bessel,
    own.besseli: _bessel,
    sp.hyper: _hypergeometric,
    sp.MatrixSymbol: _labelled,
    sp.IndexedBase: _labelled,
    sp.Idx: _labelled,
    sp.Indexed: _indexed,
    Law: _law,
    sp.UnevaluatedExpr: _unevaluated,
}
