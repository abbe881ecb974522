"""One expectation over one variable, step by step: standardise, split at the kinks, expand, and apply a rule."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import sympy as sp

from symgrad._integrate.closed_form import rules, sums
from symgrad._integrate.closed_form.assumptions import Assumptions, DerivationContext, NeedsCases, decide
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.pieces import Subinterval, inside, order, split
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._integrate.closed_form.rules.rule import Antiderivative
from symgrad._integrate.closed_form.terms import coefficients, evaluated, expand, varying
from symgrad._integrate.closed_form.tidy import tidy
from symgrad._integrate.closed_form.work import cached_with_cost
from symgrad._probability.elimination import factors_of
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Standard
from symgrad._symbolic.steps import Calculation, Lemma, Prose, StepKind


@dataclass(frozen=True)
class SolvedExpectation:
    """A calculation that ends in a closed form, with its `Assumptions`: conditions, provisos and lemmas."""

    calculation: Calculation
    conditions: tuple[sp.Expr, ...]
    provisos: tuple[Condition, ...]
    lemmas: tuple[Lemma, ...]


@cached_with_cost
def solve(node: Expectation, context: DerivationContext) -> SolvedExpectation | None:
    """The result of the rules, if they apply. One with an Antiderivative shows only where the integral converges."""
    calculation = Calculation.start(node, Prose(""), node)
    if pair := factors_of(node):
        (law,) = node.draws.values()
        if (line := law.product_moment(*pair)) is None:
            return None
        calculation = calculation.apply(Prose("average over {} given {}", pair[1], pair[3]), lambda _: line)
        if not isinstance(line, Expectation):
            decided = calculation.apply(Prose("in this case"), lambda total: _decided(total, context))
            return SolvedExpectation(decided, (), (), ())
    ((x, law),) = calculation.result.draws.items()
    solved = None
    for t, route in routes(calculation.result):
        assumed = Assumptions(context.facts, context.sign_of_number)
        try:
            if law.discrete:
                done = sums.close(calculation, assumed)
            else:
                done = _integrate(calculation, route, t, assumed, context)
            provisos = tuple(free_of(assumed, x, t))
        except NoRule:
            continue
        if not any(condition.has(x, t) for condition in assumed.conditions):
            solved = SolvedExpectation(done, tuple(assumed.conditions), provisos, tuple(assumed.lemmas))
            if law.discrete or not done.result.has(Antiderivative):
                break
    return solved


def free_of(assumed: Assumptions, *variables: sp.Symbol) -> Iterator[Condition]:
    """The provisos for the parameters alone. A switch may vanish at points, so one nonzero coefficient will do."""
    provisos, field = list(assumed.provisos), assumed.field()
    for proviso in provisos:
        if not proviso.expr.has(*variables):
            yield proviso
        elif proviso.relation == "!=":
            top = Fraction(field.of(proviso.expr).top)
            parts = top.collect({i for variable in variables for i in varying(field, top, variable)}).values()
            surest = min(parts, key=lambda part: (part.number is None, not field.signs.of(part), len(part.top)))
            yield Condition(field.expr(surest), "!=")


def _decided(total: sp.Expr, context: DerivationContext) -> sp.Expr:
    """Puts each minimum or maximum of parameters on one of its branches."""
    field = Field(context.facts, context.sign_of_number)
    return total.replace(
        lambda node: isinstance(node, fn.relu | fn.minimum | fn.maximum),
        lambda kink: kink.branch(decide(field, field.of(kink.switch), strict=False)),
    )


def routes(node: Expectation) -> list[tuple[sp.Symbol, Standard]]:
    """The variables to integrate in: the standardised one, and x itself if that is no mere shift and scaling of it."""
    ((x, law),) = node.draws.items()
    t = next(s for s in sp.symbols("t u v w t_1 t_2 t_3 t_4", real=True) if not node.has(s))
    standard = law.standard(t)
    if standard.path == t:
        return [(x, law.standard(x))]
    return [
        (t, standard),
        *([] if standard.path.is_polynomial(t) else [(x, Standard(x, law.density(x), *law.support))]),
    ]


def as_integral(node: Expectation, route: Standard, t: sp.Symbol) -> sp.Expr:
    (x,) = node.bound_symbols
    integrand = fn.substitute(node.integrand, {x: route.path}, hold_logs=False) * fn.as_product(route.density)
    return _integral(Subinterval(integrand, route.low, route.high), t)


def _integral(piece: Subinterval, t: sp.Symbol) -> sp.Expr:
    return sp.Integral(piece.integrand, (t, piece.low, piece.high)) if piece.integrand != 0 else sp.S.Zero


def with_constants_outside(line: sp.Basic) -> sp.Basic:
    """Takes out of each integral the factors that do not hold its variable."""

    def outside(node: sp.Integral) -> sp.Expr:
        constant, rest = node.function.as_independent(*node.variables, as_Add=False)
        return constant * sp.Integral(rest, *node.limits)

    return line.xreplace({node: outside(node) for node in line.atoms(sp.Integral)})


def _each(rule: Callable[[Subinterval], sp.Expr]) -> Callable[[sp.Expr], sp.Expr]:
    """Lifts a rule for one integral to a sum of them."""

    def apply(line: sp.Expr) -> sp.Expr:
        if line.has(sp.nan, sp.zoo):
            raise NoRule
        parts = (term.as_coeff_Mul() for term in sp.Add.make_args(line) if term != 0)
        return sp.Add(*(c * rule(Subinterval(node.function, *node.limits[0][1:])) for c, node in parts))

    return apply


def _integrate(
    calculation: Calculation, route: Standard, t: sp.Symbol, assumed: Assumptions, context: DerivationContext
) -> Calculation:
    def cut(rule: Callable[[Subinterval, sp.Symbol, Assumptions], list[Subinterval]]) -> Callable[[sp.Expr], sp.Expr]:
        return _each(lambda piece: sp.Add(*(_integral(part, t) for part in rule(piece, t, assumed))))

    (x,) = calculation.result.bound_symbols
    reason = Prose("write in the density") if t == x else Prose("substitute {}", sp.Eq(x, route.path, evaluate=False))
    calculation = calculation.apply(reason, lambda node: as_integral(node, route, t))
    calculation = calculation.apply(Prose("do the inner integral"), cut(_inner_integral_done))
    calculation = calculation.apply(Prose("split at the kinks"), cut(split))
    if context.in_full:
        expand = _each(lambda piece: _expanded(piece, t, assumed, context))
        calculation = calculation.apply(Prose("expand"), expand, StepKind.EXPANSION)
    total = _each(lambda piece: _value(piece, t, assumed, inside(t, piece.low, piece.high)))(calculation.result)
    if total.has(Antiderivative):
        total = _collected(total, assumed)
    if context.in_full:
        total = tidy(total, assumed.field(), whole=context.whole)
    named = max(assumed.lemmas, key=rules.LEMMAS.index, default=None)
    return calculation.apply(Prose("{}", named.title if named else "integrate"), lambda _: total)


def _collected(expr: sp.Expr, assumed: Assumptions) -> sp.Expr:
    field = assumed.field()
    return field.collected(field.read(expr))


def _opened(integrand: sp.Expr, t: sp.Symbol) -> sp.Expr:
    """Writes in exponentials the functions that only a path can cancel, such as sigmoid of a logit."""

    def opened(node: sp.Basic) -> sp.Basic:
        entry = fn.entry_of(node)
        return entry.reduced(*node.args) if entry.reduced and entry.monotone and node.has(t) else node

    return integrand.replace(lambda node: node.is_Function, opened)


def _expanded(piece: Subinterval, t: sp.Symbol, assumed: Assumptions, context: DerivationContext) -> sp.Expr:
    """The integral in the terms that the rules read. One with nothing to part or to merge is left as it stands."""
    field = assumed.field(*inside(t, piece.low, piece.high))
    common, rest = piece.integrand.as_independent(t, as_Add=False)
    terms = list(expand(field, field.read(_opened(rest, t)), t))
    exponentials = [node for node in piece.integrand.atoms(sp.exp, fn.held_exp) if node.has(t)]
    if len(terms) == 1 and (len(exponentials) < 2 or sum(map(bool, terms[0].polynomial)) < 2):
        return _integral(piece, t)
    polynomials = [evaluated(term.polynomial, field.of(t)) for term in terms]
    parts = []
    for polynomial, term in zip(polynomials, terms, strict=True):
        constant, rest = field.expr(polynomial).as_independent(t, as_Add=False)
        parts.append(constant * tidy(rest, assumed.field(), whole=context.whole, by=t) * term.kernel(field, t))
    return _integral(piece._replace(integrand=common * sp.Add(*parts)), t)


def _value(piece: Subinterval, t: sp.Symbol, assumed: Assumptions, local: list[sp.Expr]) -> sp.Expr:
    field = assumed.field(*local)
    earlier, field.provisos = field.provisos, []
    integrand = field.read(_opened(piece.integrand, t))
    radicands = [proviso.expr for proviso in field.provisos if proviso.relation != "!=" and proviso.expr.has(t)]
    total = field.collected(rules.integrate(integrand, t, piece.low, piece.high, field, assumed))
    for radicand in radicands:
        _require_throughout(field, radicand, piece, t, assumed)
    earlier += field.provisos
    return total


def _require_throughout(field: Field, part: sp.Expr, piece: Subinterval, t: sp.Symbol, assumed: Assumptions) -> None:
    """Requires that a part be positive on the whole piece. Its root may have cancelled before any rule saw it."""
    if field.signs.of(field.of(part)) != 1:
        offset, slope = coefficients(field, field.of(part), t, 1)
        for end in (piece.low, piece.high):
            value = slope * int(sp.sign(end)) if end.is_infinite else offset + slope * field.of(end)
            assumed.require(field, Condition(field.expr(value), ">="))


def _inner_integral_done(piece: Subinterval, t: sp.Symbol, assumed: Assumptions) -> list[Subinterval]:
    nodes = sorted(piece.integrand.atoms(IndefiniteIntegral), key=sp.default_sort_key)
    if not nodes:
        return [piece]
    if len(nodes) > 1 or nodes[0].args[3] != t:
        raise NoRule
    parts = primitives(nodes[0], piece.low, piece.high, assumed)
    return [part._replace(integrand=piece.integrand.xreplace({nodes[0]: part.integrand})) for part in parts]


def primitives(node: IndefiniteIntegral, low: sp.Expr, high: sp.Expr, assumed: Assumptions) -> list[Subinterval]:
    """The indefinite integral as a function of its upper end, on each piece from `low` to `high`."""
    integrand, s, anchor, x, _ = node.args
    pieces = split(Subinterval(integrand, low, high), s, assumed)
    first = next(
        (i for i, piece in enumerate(pieces[:-1]) if order(assumed.field(), anchor, piece.high) > 0), len(pieces) - 1
    )
    found: dict[int, Subinterval] = {}
    for i in [*range(first, len(pieces)), *reversed(range(first))]:
        piece = pieces[i]
        start = anchor if i == first else piece.low if i > first else piece.high
        before = fn.substitute(found[i - 1 if i > first else i + 1].integrand, {x: start}) if i != first else 0
        local = [*inside(s, piece.low, piece.high), *inside(x, piece.low, piece.high)]
        try:
            found[i] = piece._replace(
                integrand=before + _value(Subinterval(piece.integrand, start, x), s, assumed, local)
            )
        except NeedsCases as needed:
            raise NoRule if needed.expr.has(x) else needed from None
    return [found[i] for i in sorted(found)]
