"""Checks, at one point, that the gradient may be taken under the integral sign."""

import sympy as sp

from symgrad._balls.signs import sign_of
from symgrad._base.errors import NoAnswer
from symgrad._gradients.objective import Objective
from symgrad._gradients.question import Point, Question, holds
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.growth import End, leading
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.zeros import gap, zeros
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, expectations

_NEARBY = sp.Rational(1, 2**70)


def check_exchange(question: Question, theta: sp.Symbol, point: Point) -> None:
    objective = question.objective
    try:
        fault = _moving_singularity(objective, theta, point) or _heavy_tail(objective, theta, point)
    except UnknownAsymptotics:
        fault = "the cost has a singular point that moves, and it could not be followed"
    if fault := fault or _infinite_nearby(question, theta, point):
        raise NoAnswer(f"The gradient in {theta} cannot be vouched for here: {fault}. Try other parameter values.")


def _is_finite(tree: sp.Expr, point: Point) -> bool:
    return all(existence.of(node) == existence.FINITE for node in expectations(fn.substitute(tree, point)))


def _moving_singularity(objective: Objective, theta: sp.Symbol, point: Point) -> str:
    """A singular point may move only as a simple zero, with the cost finite and continuous across it."""
    for edge in objective.singular_edges(theta):
        u = fn.substitute(edge.args[0] if isinstance(edge, fn.absolute) else edge, point)
        if not u.free_symbols and sign_of(u):
            continue
        if len(u.free_symbols) != 1:
            raise UnknownAsymptotics
        (x,) = u.free_symbols
        low, high = fn.substitute(objective.measures[x], point).support
        ends = [end for end in (low, high) if not end.is_infinite and not sign_of(fn.substitute(u, {x: end}))]
        for zero in [*zeros(u, x, low, high), *ends]:
            if not sign_of(fn.substitute(u.diff(x), {x: zero})) or not _is_continuous(objective, point, x, zero, ends):
                return f"the cost is singular where {fn.plain(edge)} = 0, and that place moves with {theta}"
    return ""


def _is_continuous(objective: Objective, point: Point, x: sp.Symbol, place: sp.Expr, ends: list[sp.Expr]) -> bool:
    cost, low = fn.substitute(objective.cost, point), fn.substitute(objective.measures[x], point).support[0]
    if cost.free_symbols - {x}:
        raise UnknownAsymptotics
    sides = [1, -1] if place not in ends else [-1 if gap(low, place) else 1]
    series = [leading(cost, x, End(place, side)) for side in sides]
    if any(s.part(1).terms or not s.is_settled or s.limit.free_symbols for s in series):
        return False
    return sign_of(series[0].limit - series[-1].limit) == 0


def _heavy_tail(objective: Objective, theta: sp.Symbol, point: Point) -> str:
    """Where θ switches a function of x off, as in cos(θ·x) at 0, the derivative there says nothing of the tails."""
    for node in objective.cost.atoms(sp.Function, sp.Pow):
        for x in node.free_symbols & set(objective.measures) if node.has(theta) else ():
            if not fn.substitute(node, point).has(x):
                law = objective.measures[x]
                if not _is_finite(Expectation(fn.absolute(x) ** (2 * _degree(objective.cost) + 4), (x, law)), point):
                    return f"{fn.plain(node)} is flat at this point, and the tails of {law} are heavy"
    return ""


def _degree(cost: sp.Expr) -> int:
    return int(sum(abs(power.exp) for power in cost.atoms(sp.Pow) if power.exp.is_Rational))


def _infinite_nearby(question: Question, theta: sp.Symbol, point: Point) -> str:
    mean = question.objective.expectation(question.objective.cost)
    step = _NEARBY * (abs(point[theta]) if sign_of(point[theta]) else _NEARBY)
    for nearby in (point | {theta: point[theta] + side * step} for side in (-1, 1)):
        if not all(holds(condition, nearby) for condition in question.requirements):
            continue
        for node in expectations(fn.substitute(mean, nearby)):
            if existence.of(node).kind not in ("finite", "unknown"):
                return f"the expectation is not finite for values of {theta} right beside it"
    return ""
