"""The true gradient, by Leibniz's rule: what every estimator is held against."""

import sympy as sp

from symgrad._gradients.objective import Objective
from symgrad._integrate.convergence.partition import singular_parts
from symgrad._probability.plan import Definition
from symgrad._symbolic import functions as fn
from symgrad._symbolic.steps import Prose


def defined_gradient(objective: Objective, theta: sp.Symbol, mean: Definition) -> Definition:
    rough = objective.jumps(theta) or any(u.has(theta) for u in singular_parts(objective.cost, set(objective.measures)))
    delicate = objective.singular_edges(theta) or (objective.moves_support(theta) and rough)
    name, tree = sp.Derivative(mean.name, theta), gradient(objective, theta)
    return Definition(name, tree, Prose("Leibniz's rule"), "the gradient", theta, mean.tree if delicate else None)


def no_corner(objective: Objective, theta: sp.Symbol) -> list[Definition]:
    """Undefined where every x sits on a kink at once, as in abs(k·x) at k = 0."""
    continuous = [x for x, measure in objective.measures.items() if not measure.discrete]
    switches = {kink.switch for kink in objective.cost.atoms(fn.Kink) if kink.switch.has(theta)}
    flat = (
        u for u in switches if u.free_symbols & set(continuous) and not any(u.diff(x).is_nonzero for x in continuous)
    )
    trees = sorted((objective.expectation(fn.corner(u)) for u in flat), key=sp.default_sort_key)
    return [
        Definition(sp.Derivative(objective.cost, theta), tree, Prose(""), "the cost's derivative") for tree in trees
    ]


def gradient(objective: Objective, theta: sp.Symbol) -> sp.Expr:
    """E[f·s + ∂f], plus what crosses each end of a support and each jump of the cost that moves with θ."""
    cost = objective.cost
    continuous = {x for x, measure in objective.measures.items() if not measure.discrete}
    kinks = sp.Tuple(cost, *objective.measures.values()).atoms(fn.Kink)
    parameters = objective.parameters | set(objective.measures) - continuous
    corners = {fn.corner(kink.switch) for kink in kinks if kink.switch.has(theta) and kink.free_symbols <= parameters}
    total = objective.expectation((cost * objective.score(theta) + cost.diff(theta)) * sp.Mul(*corners))
    if corners and total == 0:
        total = objective.expectation(sp.Add(*(fn.delta(corner.switch) for corner in corners)))
    for x, measure in objective.touched(theta).items():
        for side, end in zip((-1, 1), measure.support, strict=True):
            if end.has(theta):
                flow = side * measure.density_at_end(end) * end.diff(theta)
                total += objective.expectation(flow * fn.substitute(cost * _corners(objective.jumps(x)), {x: end}))
    seen: set[fn.Kink] = set()
    for kink in objective.jumps(theta):
        if kink not in seen and kink.switch.free_symbols & continuous:
            alike = {
                other: sp.sign(q)
                for other in objective.jumps(theta)
                if (q := sp.cancel(other.switch / kink.switch)).is_number
            }
            seen |= set(alike)
            after, before = (cost.xreplace({k: k.branch(side * int(s)) for k, s in alike.items()}) for side in (1, -1))
            others = [other for other in objective.jumps(*continuous) if other not in alike]
            total += _across((after - before) * _corners(others) * kink.switch.diff(theta), kink.switch, objective)
    return total


def _corners(jumps: list[fn.Kink]) -> sp.Expr:
    """Where two moving edges meet, the objective has a kink."""
    return sp.Mul(*{fn.corner(kink.switch) for kink in jumps})


def _across(weight: sp.Expr, switch: sp.Expr, objective: Objective) -> sp.Expr:
    """E[weight·δ(switch)], with the delta taken out where the switch is linear in a variable."""
    for x, measure in objective.measures.items():
        slope = switch.diff(x)
        if not measure.discrete and slope != 0 and not slope.has(x) and not fn.innermost_kink(switch, x):
            root = -switch.xreplace({x: sp.S.Zero}) / slope
            gaps = [
                side * (end - root) for side, end in zip((-1, 1), measure.support, strict=True) if not end.is_infinite
            ]
            within = sp.Mul(*(fn.step(gap) * fn.corner(gap) for gap in gaps))
            return objective.expectation(
                within * fn.substitute(weight * measure.density(x), {x: root}) / fn.absolute(slope)
            )
    return objective.expectation(weight * fn.delta(switch))
