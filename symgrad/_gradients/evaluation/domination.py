"""Checks the condition of the dominated convergence theorem at a point where θ switches a term off.

Elsewhere the integrand has the same form for every θ nearby, so the derivative at the point shows how it grows. Where a
term vanishes, as in tanh(θ·exp(x))² or θ²/(θ² + x²) at 0, it does not. The derivative then needs one integrable bound
that holds for all θ in an interval. The term may stand in the cost, in a definition or in the argument of a law.
"""

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._base.errors import NoAnswer, OutOfTime
from symgrad._gradients.objective import Objective, Point
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.majorant import Majorant
from symgrad._integrate.convergence.polynomial_growth import polynomial_degree
from symgrad._integrate.convergence.ranges import box_of, range_over
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._probability.elimination import OutOfReach, standardised
from symgrad._probability.families import Categorical, Uniform
from symgrad._probability.program import Program, components, one_copy
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import domain_of
from symgrad._symbolic.nodes import Draws, Expectation, Mean, ancestral, expectations
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.sums_of_products import gathered

_RADIUS = sp.Rational(1, 2**12)  # of the interval, relative to θ or else to 1


def obstacle(objective: Objective, theta: sp.Symbol, point: Point) -> str:
    """Why the derivative may have no such bound, or an empty string."""
    if all(law.masses() for law in objective.measures.values()):
        return ""
    if not (parts := _with_vanishing_terms(objective, theta, point)):
        return ""
    others = {name: value for name, value in point.items() if name != theta}
    whole = fn.substitute(_derivative(objective, theta), others)
    if not isinstance(whole, Expectation):
        return ""
    if (flat := standardised(whole)) is not None:
        is_dominated = _has_uniform_bound(flat, theta, point[theta])
    else:
        is_dominated = all(_changes_boundedly(part, objective, theta, point) for part in parts)
    return "" if is_dominated else f"a term of {quoted(parts[0])} vanishes here, and the derivative has no bound nearby"


def _with_vanishing_terms(objective: Objective, theta: sp.Symbol, point: Point) -> list[sp.Expr]:
    """The functions, and the arguments of laws, in which the point switches a term off."""
    names = objective.program.names
    nodes = sorted(objective.parts.atoms(sp.Function, sp.Pow), key=sp.default_sort_key)
    found = [
        node
        for node in nodes
        if any(
            _loses_a_term(argument, names, theta, point, _is_kept_from_zero(argument, node)) for argument in node.args
        )
    ]
    arguments = (argument for parts in objective.law_parts.values() for argument in parts)
    return found + [argument for argument in arguments if _loses_a_term(argument, names, theta, point, False)]


def _is_kept_from_zero(argument: sp.Expr, node: sp.Expr) -> bool:
    return (needs := domain_of(node)) is not None and needs.expr == argument


def _loses_a_term(
    total: sp.Expr, names: frozenset[sp.Symbol], theta: sp.Symbol, point: Point, is_singular_at_zero: bool
) -> bool:
    """A term without a variable counts only where it kept the sum away from a singular point."""
    if not (total.has(theta) and total.free_symbols & names):
        return False
    terms = (term.as_independent(*names, as_Add=False)[::-1] for term in sp.Add.make_args(total))
    return any(
        coefficient.has(theta) and not known_sign(fn.substitute(coefficient, point))
        for shape, coefficient in gathered(terms).items()
        if shape != 1 or is_singular_at_zero
    )


def _derivative(objective: Objective, theta: sp.Symbol) -> sp.Expr:
    """An expectation whose integrand is bounded for θ nearby only if the derivative of the objective's integrand is.

    A mass is at most 1, and changes no faster than its law's arguments do. So each finite variable is drawn evenly,
    and the derivatives of those arguments stand for its score.
    """
    program, tangents = objective.program, objective.at_fixed_draws(theta)
    draws, rates = dict(tangents.draws), list[sp.Expr]()
    for bound, law in program.measures.items():
        masses = law.masses() if components(bound)[0] not in program.plate_of else None
        if masses:
            family = type(law) if isinstance(law, Categorical) else Categorical
            draws[bound] = family.of(sp.Tuple(*[sp.Rational(1, len(masses))] * len(masses)), sp.false)
        if bound in tangents.reached:
            rates += (
                map(tangents.derivative, objective.law_parts[bound])
                if masses
                else [objective.score_of(bound, tangents)]
            )
    slope = objective.direct(theta) + objective.cost * sp.Add(*map(fn.absolute, rates))
    return Expectation.over(*Program(draws).stated(slope))


def _changes_boundedly(part: sp.Expr, objective: Objective, theta: sp.Symbol, point: Point) -> bool:
    """For a program that cannot be written in independent variables, such as one with copies or many steps.

    The part's own derivative must have a bound, and its variables the moments that the rest of the integrand can ask.
    """
    program, others = objective.program, {name: value for name, value in point.items() if name != theta}
    draws: Draws = {
        x: _in_one_copy(fn.substitute(one_copy(law), point))
        for x, law in ancestral(program.draws, part.free_symbols).items()
    }
    slope, laws = Program(draws).stated(fn.substitute(_in_one_copy(part).diff(theta), others))
    if (degree := polynomial_degree(slope, laws | {theta: _around(point[theta])})) is None:
        flat = standardised(node) if isinstance(node := Expectation.over(slope, laws), Expectation) else None
        if flat is None or not _has_uniform_bound(flat, theta, point[theta]):
            return False
    degree = max(degree or 0, 2) + sum(abs(p.exp) for p in objective.cost.atoms(sp.Pow) if p.exp.is_Rational)
    box = box_of(draws)
    unbounded = (x for x in part.free_symbols & program.names if any(end.value.is_infinite for end in box[x]))
    return all(_is_finite(fn.substitute(objective.expectation(x ** (2 * int(degree))), point)) for x in unbounded)


def _in_one_copy(expr: sp.Basic) -> sp.Basic:
    """An average over copies grows no faster than its terms."""
    return expr.replace(Mean, lambda term, *_: term)


def _around(value: sp.Expr) -> Uniform:
    radius = _RADIUS * (abs(value) if known_sign(value) else 1)
    return Uniform.of(value - radius, value + radius)


def _has_uniform_bound(node: Expectation, theta: sp.Symbol, value: sp.Expr) -> bool:
    """θ joins the variables, so that a bound over all of them is uniform in it."""
    draws = {x: fn.substitute(law, {theta: value}) for x, law in node.draws.items()}
    laws = draws | {theta: _around(value)}
    if (degree := polynomial_degree(node.integrand, laws)) is not None:
        powers = (fn.absolute(x) ** degree for x in node.bound_symbols)
        if all(_is_finite(Expectation.over(power, draws)) for power in powers):
            return True
    try:
        bound = _at_its_largest(Majorant(laws).bound(node.integrand), theta, laws[theta])
        return _is_finite(Expectation.over(bound, draws))
    except OutOfTime:
        raise
    except (UnknownAsymptotics, NoAnswer):
        return False


def _at_its_largest(bound: sp.Expr, theta: sp.Symbol, law: Uniform) -> sp.Expr:
    """A majorant rises with each of its parts in θ alone."""
    if bound.free_symbols == {theta}:
        if (high := range_over(bound, box_of({theta: law})).high.value).is_infinite:
            raise UnknownAsymptotics
        return high
    return bound.func(*(_at_its_largest(arg, theta, law) for arg in bound.args)) if bound.has(theta) else bound


def _is_finite(tree: sp.Expr) -> bool:
    try:
        return all(existence.verdict_on(node).kind == "finite" for node in expectations(tree))
    except OutOfReach:
        return False
