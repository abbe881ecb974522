"""Checks, at one point, that the gradient may be taken under the integral sign.

Leibniz's rule needs the differentiated integrand to be dominated near the point. That can fail where a kink has mass,
where a singular point moves, where a jump comes in from an end of a support, where θ switches a term off, or where
the expectation is infinite close by.
"""

from collections.abc import Iterable
from contextlib import suppress

import sympy as sp

from symgrad._balls.signs import known_sign, sign_of
from symgrad._base.errors import NoAnswer, OutOfTime
from symgrad._gradients.evaluation import domains, domination, finiteness
from symgrad._gradients.leibniz import Marker, curved_jumps, exposed
from symgrad._gradients.objective import Objective, Point
from symgrad._gradients.question import Question, holds
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.growth import End, leading
from symgrad._integrate.convergence.partition import pieces
from symgrad._integrate.convergence.ranges import box_of, gap, interior, range_over
from symgrad._integrate.convergence.removable import with_values
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.verdict import Convergence, undecided
from symgrad._integrate.convergence.zeros import zeros
from symgrad._probability.null_paths import NullPaths
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Mean, ancestral, expectations
from symgrad._symbolic.quoting import vanishes
from symgrad._symbolic.rough_places import singular_places

_NEARBY = sp.Rational(1, 2**70)  # relative to θ
_LINE = -sp.oo, sp.oo


def obstacles(question: Question, point: Point) -> dict[sp.Symbol, str]:
    """For each parameter in which the question takes a derivative, why the rule may not hold here, if it may not."""
    every = (*question.plan.needs, *question.plan.definitions)
    thetas = dict.fromkeys(definition.theta for definition in every if definition.theta is not None)
    return {theta: why for theta in thetas if (why := _obstacle(question, theta, point))}


def _obstacle(question: Question, theta: sp.Symbol, point: Point) -> str:
    for definition in (d for d in (*question.plan.needs, *question.plan.definitions) if d.theta == theta):
        if isinstance(definition.tree, sp.Derivative):
            return "endless jumps move, or a jump or an end of a support moves along a curve"
        if (verdict := _existence_at(definition, point)).kind != "finite":
            return definition.subject if definition.name.func == Marker else verdict.reason
    objective = exposed(question.objective, theta)
    try:
        fault = _moving_singularity(objective, theta, point)
    except UnknownAsymptotics:
        fault = "a singular point moves, and it could not be followed"
    fault = fault or _vanishing_mass(objective, theta, point)
    fault = fault or _entering_jump(objective, theta, point) or _infinite_nearby(question, theta, point)
    return fault or domination.obstacle(objective, theta, point)


def parameter_checks(question: Question) -> tuple[Condition, ...] | None:
    """Conditions under which a point raises no objection, given that every integrand is dominated near it.

    None means that each point must be checked on its own.
    """
    plan, found = question.plan, list(question.requirements)
    derivatives = [d for d in (*plan.definitions, *plan.needs) if d.theta is not None]
    if question.mass_checks or any(d.differentiates is not None for d in derivatives):
        return None
    for demand in domains.demands(question):
        if demand.conditions is None:
            return None
        found += demand.conditions
    for marker in sp.Tuple(*(d.tree for d in derivatives)).atoms(fn.corner):
        if not marker.switch.free_symbols <= set(question.symbols):
            return None
        found.append(Condition(marker.switch, "!="))
    for theta in dict.fromkeys(d.theta for d in derivatives if d.theta is not None):
        for mass in _poles_and_masses(exposed(question.objective, theta), theta)[1]:
            if not mass.free_symbols <= set(question.symbols):
                return None
            found.append(Condition(mass, "!="))
    return tuple(found)


def _existence_at(derivative: Definition, point: Point) -> Convergence:
    try:
        (fixed,) = finiteness.at_point(Plan((derivative,)), point).definitions
        return finiteness.first_fault(fixed.tree, frozenset())
    except OutOfTime:
        raise
    except NoAnswer:
        jumps = sorted(derivative.tree.atoms(fn.delta), key=sp.default_sort_key)
        part = f"the jump where {vanishes(jumps[0].switch)}" if jumps else "the differentiated integrand"
        return undecided(f"{part} could not be followed")


def _vanishing_mass(objective: Objective, theta: sp.Symbol, point: Point) -> str:
    """A path that has no mass at the point may have some beside it, where a pole in θ can make up for how little."""
    poles, masses = _poles_and_masses(objective, theta)
    if not masses:
        return ""
    paths = NullPaths({x: fn.substitute(law, point) for x, law in objective.draws.items()})
    if all(any(paths.vanishing_factors(fn.substitute(u, point)) for u in factors) for factors in (poles, masses)):
        return f"a mass that depends on {theta} may be 0 at a pole of the cost"
    return ""


def _poles_and_masses(objective: Objective, theta: sp.Symbol) -> tuple[list[sp.Expr], list[sp.Expr]]:
    """The factors that move with θ and may be 0: those that make a pole, and those of a mass. Without a pole, none."""
    moved = objective.at_fixed_draws(theta).rates.keys()

    def factors(exprs: Iterable[sp.Expr]) -> list[sp.Expr]:
        found = (u for expr in exprs for u in objective.program.null_paths.vanishing_factors(expr))
        return [u for u in found if u.free_symbols & moved]

    if not (poles := factors(place.switch for place in singular_places(objective.parts, moved))):
        return [], []
    laws = (law for law in objective.touched(theta).values() if law.discrete)
    return poles, factors(mass for law in laws for mass in [gap for gap, _ in law.boundaries()] or law.masses() or ())


def _moving_singularity(objective: Objective, theta: sp.Symbol, point: Point) -> str:
    """A singular point may move only as a simple zero, with the cost and the laws finite and continuous across it."""
    for edge in objective.singular_edges(theta):
        signed = edge.args[0] if isinstance(edge, fn.absolute) else edge
        if all(_keeps_its_sign(signed, objective, each) for each in (point, *_neighbours(theta, point))):
            continue
        u = fn.substitute(signed, point)
        if len(u.free_symbols) != 1 or not u.free_symbols <= _roots(objective):
            raise UnknownAsymptotics
        (x,) = u.free_symbols
        support = fn.substitute(objective.measures[x], point).support
        # A singular point that moves off an end of the support brings its far side in with it.
        ends = (end for end in objective.measures[x].support if not end.is_infinite)
        own_ends = [fn.substitute(end, point) for end in ends if fn.substitute(edge, {x: end}) == 0]
        rough = [
            fn.substitute(part, point)
            for part in objective.parts
            if singular_places(part, [x]) or any(kink.jumps and kink.has(x) for kink in part.atoms(fn.Kink))
        ]
        for piece in pieces(u, x, *support):
            if piece.unsure is not None or piece.expr.has(fn.Kink):
                raise UnknownAsymptotics
            if piece.expr == 0:  # harmless if it stays flat. Its ends are those of its neighbours
                inside = fn.substitute(edge, {x: interior(piece.low, piece.high)})
                is_tame = all(known_sign(fn.substitute(inside, nearby)) == 0 for nearby in _neighbours(theta, point))
            else:
                ends = (end for end in (piece.low, piece.high) if not end.is_infinite)
                places = [end for end in ends if not known_sign(fn.substitute(piece.expr, {x: end}))]
                is_tame = all(
                    known_sign(fn.substitute(piece.expr.diff(x), {x: zero}))
                    and all(_is_continuous(part, x, zero, support if zero in own_ends else _LINE) for part in rough)
                    for zero in (*zeros(piece.expr, x, piece.low, piece.high), *places)
                )
            if not is_tame:
                return f"the integrand is singular where {vanishes(edge)}, and that place moves with {theta}"
    return ""


def _keeps_its_sign(expr: sp.Expr, objective: Objective, point: Point) -> bool:
    box = box_of({x: fn.substitute(law, point) for x, law in objective.draws.items()})
    return bool(range_over(fn.substitute(expr, point), box).sign)


def _roots(objective: Objective) -> set[sp.Basic]:
    """The variables that have no parents and no copies."""
    program = objective.program
    return {x for x in objective.measures if not program.parents(x) and x not in program.plate_of}


def _is_continuous(expr: sp.Expr, x: sp.Symbol, place: sp.Expr, support: tuple[sp.Expr, sp.Expr]) -> bool:
    """True if the expression has one finite limit at the place, from each side that lies in the support."""
    if expr.free_symbols - {x}:
        raise UnknownAsymptotics
    low, high = support
    sides = [side for side, room in ((1, gap(place, high)), (-1, gap(low, place))) if room]
    series = [leading(expr, x, End(place, side)) for side in sides]
    if any(s.part(1).terms or not s.is_settled or s.limit.free_symbols for s in series):
        return False
    return sign_of(series[0].limit - series[-1].limit) == 0


def _entering_jump(objective: Objective, theta: sp.Symbol, point: Point) -> str:
    """A jump that is not there at the point may lie far out for every θ beside it, as in exp(x) > θ at 0.

    Its switch then takes another sign near that end of the support.
    """
    for u in curved_jumps(objective, theta):
        with suppress(UnknownAsymptotics):
            if len({_signs_at_ends(u, objective, each) for each in (point, *_neighbours(theta, point))}) == 1:
                continue
        return f"the jump where {vanishes(u)} may come in from an end of the support"
    return ""


def _signs_at_ends(switch: sp.Expr, objective: Objective, point: Point) -> tuple[int | None, ...]:
    """Along each variable in turn, with the others at ordinary values. Only an endless sum has ends to come in from."""
    variables = sorted(switch.free_symbols & objective.program.variables, key=str)
    box = box_of({x: fn.substitute(law, point) for x, law in ancestral(objective.draws, variables).items()})
    ordinary = {x: interior(box[x].low.value, box[x].high.value) for x in variables}
    switch, signs = switch.replace(Mean, lambda term, *_: term), []
    for x in variables:
        line = fn.substitute(switch, point | {y: value for y, value in ordinary.items() if y != x})
        for end in (End(box[x].low.value, 1), End(box[x].high.value, -1)):
            if end.point.is_infinite or x in objective.program.continuous:
                series = leading(line, x, end)
                coefficient = series.factored()[1] if series.size is not None else sp.S.Zero
                if not coefficient.is_number:  # it oscillates
                    raise UnknownAsymptotics
                signs.append(sign_of(coefficient))
    return tuple(signs)


def _neighbours(theta: sp.Symbol, point: Point) -> list[Point]:
    step = _NEARBY * (abs(point[theta]) if sign_of(point[theta]) else _NEARBY)
    return [point | {theta: point[theta] + side * step} for side in (-1, 1)]


def _infinite_nearby(question: Question, theta: sp.Symbol, point: Point) -> str:
    mean = question.objective.expectation(question.objective.cost)
    is_finite_sum = all(x.is_Symbol and law.masses() for x, law in question.objective.measures.items())
    for nearby in () if is_finite_sum and not domains.demands(question) else _neighbours(theta, point):
        if not all(holds(condition, nearby) for condition in question.requirements):
            continue
        for node in expectations(with_values(mean, nearby)):
            if existence.verdict_on(node).kind not in ("finite", "unknown"):
                return f"the expectation is not finite for values of {theta} right beside it"
    return ""
