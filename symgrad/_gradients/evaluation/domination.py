"""Checks the condition of the dominated convergence theorem at a point where θ switches a term off.

Elsewhere the integrand has the same form for every θ nearby, so the derivative at the point shows how it grows. Where a
term vanishes, as in tanh(θ·exp(x))² or θ²/(θ² + x²) at 0, it does not. The derivative then needs one integrable bound
that holds for all θ in an interval.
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
from symgrad._probability.elimination import standardised
from symgrad._probability.families import Density, Uniform
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import domain_of
from symgrad._symbolic.nodes import Expectation, expectations
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.sums_of_products import gathered

_RADIUS = sp.Rational(1, 2**12)  # of the interval, relative to θ or else to 1


def obstacle(objective: Objective, theta: sp.Symbol, point: Point) -> str:
    """Why the derivative may have no such bound, or an empty string."""
    variables = objective.program.variables
    own = [law.log_density(x) for x, law in objective.measures.items() if isinstance(law, Density) and law.has(theta)]
    nodes = sorted(sp.Tuple(objective.cost, *own).atoms(sp.Function, sp.Pow), key=sp.default_sort_key)
    part = next((node for node in nodes if node.has(theta) and _loses_a_term(node, variables, theta, point)), None)
    if part is None or all(law.masses() for law in objective.measures.values()):
        return ""
    slope = objective.direct(theta) + (objective.cost * objective.score(theta) if own else 0)
    others = {name: value for name, value in point.items() if name != theta}
    draws = {x: fn.substitute(law, point) for x, law in objective.program.indexed[0].items()}
    node = Expectation.over(fn.substitute(slope, others), draws)
    if not isinstance(node, Expectation):
        return ""
    if (flat := standardised(node)) is not None:
        is_dominated = _has_uniform_bound(flat, theta, point[theta])
    else:  # for copies and discrete children, only the moments of the variables are checked
        degree = 4 + 2 * int(sum(abs(p.exp) for p in objective.cost.atoms(sp.Pow) if p.exp.is_Rational))
        held = part.free_symbols & objective.program.continuous
        is_dominated = all(_is_finite(fn.substitute(objective.expectation(x**degree), point)) for x in held)
    return "" if is_dominated else f"a term of {quoted(part)} vanishes here, and the derivative has no bound nearby"


def _loses_a_term(node: sp.Expr, variables: frozenset[sp.Symbol], theta: sp.Symbol, point: Point) -> bool:
    """A term without a variable counts only where it kept the node away from a singular point."""
    needs = domain_of(node)
    for argument in (arg for arg in node.args if arg.has(theta) and arg.free_symbols & variables):
        terms = (term.as_independent(*variables, as_Add=False)[::-1] for term in sp.Add.make_args(argument))
        for shape, coefficient in gathered(terms).items():
            matters = coefficient.has(theta) and (shape != 1 or (needs is not None and needs.expr == argument))
            if matters and not known_sign(fn.substitute(coefficient, point)):
                return True
    return False


def _has_uniform_bound(node: Expectation, theta: sp.Symbol, value: sp.Expr) -> bool:
    """θ joins the variables, so that a bound over all of them is uniform in it."""
    radius = _RADIUS * (abs(value) if known_sign(value) else 1)
    laws = node.draws | {theta: Uniform.of(value - radius, value + radius)}
    if (degree := polynomial_degree(node.integrand, laws)) is not None:
        powers = (fn.absolute(x) ** degree for x in node.bound_symbols)
        if all(_is_finite(Expectation.over(power, node.draws)) for power in powers):
            return True
    try:
        bound = _at_its_largest(Majorant(laws).of(node.integrand), theta, laws[theta])
        return _is_finite(Expectation.over(bound, node.draws))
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
    return all(existence.of(node).kind == "finite" for node in expectations(tree))
