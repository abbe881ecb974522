"""The true gradient, by Leibniz's rule: what every estimator is held against.

The rule holds where the kinks of the cost and of the laws have no mass on them, and their jumps cross simple zeros.
Beside the gradient go markers, which are undefined at the parameters where that fails.
"""

from collections.abc import Container
from dataclasses import replace
from functools import lru_cache

import sympy as sp
from flint import arb

from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._probability.elimination.conditioning import standard_path
from symgrad._probability.null_paths import variables_with_atoms
from symgrad._probability.plan import Definition
from symgrad._probability.program import Program, free_plates, one_copy, put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Joint, Largest, Mean, PointMass
from symgrad._symbolic.quoting import vanishes
from symgrad._symbolic.rough_places import jump_places, singular_places
from symgrad._symbolic.steps import Prose

Marker = sp.Function("Marker")  # Marker(θ) names each marker of the derivative in θ


class tie(fn.corner):
    """tie(u, rate) is 1, but undefined where u is 0 and the rate is not. A kink that stays tied is harmless."""

    @staticmethod
    def _branches(*args: sp.Expr) -> tuple[int, sp.Expr, int]:
        return 1, fn.corner(1 - fn.signum(args[1]) ** 2), 1

    @classmethod
    def eval(cls, u: sp.Expr, rate: sp.Expr) -> sp.Expr | None:
        if rate.is_Rational:
            return fn.corner(u) if rate else sp.S.One
        return super().eval(u, rate)

    @staticmethod
    def on_balls(u: object, rate: object) -> arb:
        is_clear = isinstance(u, arb) and isinstance(rate, arb) and (not u.contains(0) or rate.is_zero())
        return arb(1) if is_clear else arb.nan()


@lru_cache(maxsize=64)
def exposed(objective: Objective, theta: sp.Symbol) -> Objective:
    """The same objective, in a form in which the rule can see and follow each kink and end that moves with θ."""
    # A continuous variable whose parents can make it a point mass has no density.
    objective = _along_paths(objective, variables_with_atoms(objective.draws))
    moved = objective.at_fixed_draws(theta).rates.keys()
    kinks = sp.Tuple(objective.cost, *objective.draws.values()).atoms(fn.Kink)
    is_rough = any(kink.switch.free_symbols & moved for kink in kinks) or objective.moves_support(theta)
    if not (is_rough or (objective.program.definitions and objective.missed_jumps(theta))):
        return objective
    program = objective.program
    used = objective.cost.free_symbols.union(*program.holds.values())
    if used & program.continuous or moved & program.definitions.keys():  # or else no name hides anything that moves
        objective = objective.written_out()
    typed = sp.Tuple(objective.cost, *objective.draws.values())
    if (unfolded := typed.replace(lambda node: isinstance(node, fn.Kink), _unfolded)) != typed:
        objective = replace(objective, cost=unfolded[0], draws=dict(zip(objective.draws, unfolded[1:], strict=True)))
    program, switches = objective.program, [kink.switch for kink in _jumps(objective) if kink.switch.has(theta)]
    crossed = {x for u in switches for x in u.free_symbols & program.continuous}
    if vectors := [bound for bound in map(program.entry_of.get, crossed) if isinstance(objective.draws[bound], Joint)]:
        scalars: Draws = {}
        for bound, law in objective.draws.items():
            scalars |= (
                law.factorised(bound, lambda stem: sp.Dummy(stem, real=True)) if bound in vectors else {bound: law}
            )
        return exposed(replace(objective, draws=scalars), theta)
    if _moves_in_each_copy(objective, theta):
        objective = _in_one_copy(objective)
    if _moves_in_each_copy(objective, theta) and not (_jumps(objective) or objective.cost.has(Largest)):
        return _along_paths(objective, objective.touched(theta).keys() & program.plate_of.keys(), theta)
    return objective


def _moves_in_each_copy(objective: Objective, theta: sp.Symbol) -> bool:
    """Whether θ moves a jump that copies cross, or an end of their support."""
    program = objective.program
    switches = (kink.switch for kink in _jumps(objective) if kink.switch.has(theta))
    ends = (x for x, law in objective.touched(theta).items() if x.is_Symbol and sp.Tuple(*law.support).has(theta))
    is_crossed = any(u.free_symbols & program.continuous and free_plates(u, program.plate_of) for u in switches)
    return is_crossed or any(x in program.plate_of for x in ends)


def _along_paths(objective: Objective, chosen: Container[sp.Basic], *moving: sp.Symbol) -> Objective:
    """Each chosen variable becomes loc + scale·ε, if those hold its parents or a moving parameter."""
    program, fresh = objective.program, FreshSymbols(objective.names)
    draws: Draws = {}
    for x, law in objective.draws.items():
        change = standard_path(x, law, program.parents(x).union(moving), fresh) if x in chosen else None
        draws |= {change.variable: change.law, x: PointMass(change.value)} if change else {x: law}
    if draws == objective.draws:
        return objective
    draws, values = Program(draws).inlined([objective.cost])
    parts = tuple(put(part, values) for part in objective.typed_parts)
    return replace(objective, cost=put(objective.cost, values), draws=draws, typed_parts=parts)


def _unfolded(jump: fn.Kink) -> sp.Expr:
    """A jump that sits on a kink of its own switch, as in step(relu(u)), as a choice by that kink's switch."""
    for kink in sorted(jump.switch.atoms(fn.Kink), key=sp.default_sort_key) if jump.jumps else ():
        if jump.switch.xreplace({kink: kink.branch(0)}) == 0 and not kink.jumps:
            return fn.cases(kink.switch, *(jump.xreplace({kink: kink.branch(side)}) for side in (-1, 0, 1)))
    return jump


def _in_one_copy(objective: Objective) -> Objective:
    """Copies cross a jump one at a time. Where the cost is linear in their sums, one copy stands for them all."""
    means = {mean: sp.Dummy(real=True) for mean in objective.cost.atoms(Mean)}
    cost = objective.cost.xreplace(means)
    tested = [*(kink.switch for kink in cost.atoms(fn.Kink)), *(table.args[0] for table in cost.atoms(fn.pick))]
    is_linear = not sp.Tuple(*tested, *map(cost.diff, means.values())).has(*means.values())
    if (
        not is_linear
        or objective.cost.has(Largest)
        or any(part.has(Mean) for part in (*(mean.args[0] for mean in means), *objective.draws.values()))
    ):
        return objective
    draws = {bound: one_copy(law) for bound, law in objective.draws.items()}
    return replace(objective, cost=cost.xreplace({name: mean.args[0] for mean, name in means.items()}), draws=draws)


def defined_gradient(objective: Objective, theta: sp.Symbol, mean: Definition) -> Definition:
    objective = exposed(objective, theta)
    name = sp.Derivative(mean.name, theta)
    try:
        tree = (
            None if _moves_in_each_copy(objective, theta) or _reorders(objective, theta) else gradient(objective, theta)
        )
    except fn.EndlessJumps:
        tree = None
    if tree is None:  # the rule cannot list the edges that move, so the mean itself is differentiated
        return Definition(
            name, sp.Derivative(mean.tree, theta), Prose("by definition"), "the gradient", theta, mean.tree
        )
    differentiates = mean.tree if tree.has(fn.delta) or _may_break_at_a_border(objective, theta) else None
    return Definition(name, tree, Prose("Leibniz's rule"), "the gradient", theta, differentiates)


def _reorders(objective: Objective, theta: sp.Symbol) -> bool:
    """Whether θ may change which copy is the largest. The cost then has a kink wherever two of them tie."""
    scores = (largest.args[0] for largest in sp.Tuple(objective.cost, *objective.draws.values()).atoms(Largest))
    rates = map(objective.at_fixed_draws(theta).derivative, scores)
    return any(rate.free_symbols & objective.program.names for rate in rates)


def _may_break_at_a_border(objective: Objective, theta: sp.Symbol) -> bool:
    """Whether the rule may fail where two cases of its closed form meet, as when a moving kink reaches a pole."""
    program = objective.program
    singular = [place.part for place in singular_places(objective.parts, program.variables)]
    if objective.moves_support(theta) and (objective.jumps(theta) or any(part.has(theta) for part in singular)):
        return True
    if singular and any(_moves(kink, theta) for kink in objective.parts.atoms(fn.Kink)):
        return True
    is_curved = any(u.free_symbols & program.continuous for u in curved_jumps(objective, theta))
    return is_curved or bool(objective.singular_edges(theta))


def curved_jumps(objective: Objective, theta: sp.Symbol) -> list[sp.Expr]:
    """The switches of the jumps that move with θ, other than by a shift along a variable of constant slope."""
    program, found = objective.program, []
    for u in (kink.switch for kink in _jumps(objective) if _moves(kink, theta)):
        slopes = (u.diff(x) for x in u.free_symbols & program.continuous if not fn.innermost_kink(u, x))
        if not any(slope != 0 and not slope.free_symbols & program.names for slope in slopes):
            found.append(u)
    return found


def no_corner(objective: Objective, theta: sp.Symbol) -> list[Definition]:
    """The markers. Each has for its `subject` what is amiss where it is undefined."""
    objective = exposed(objective, theta)
    continuous, parts = objective.program.continuous, objective.parts
    markers: dict[sp.Expr, str] = {}
    for kink in sorted((kink for kink in parts.atoms(fn.Kink) if _moves(kink, theta)), key=sp.default_sort_key):
        u, crossed = kink.switch, continuous & kink.switch.free_symbols
        if not any(u.diff(x).is_nonzero for x in crossed - variables_with_atoms(objective.draws)):
            rate = _factors(u, theta)[0] if kink.jumps else u.diff(theta)
            markers[tie(u, rate)] = f"there may be mass on the kink where {vanishes(u)}"
        moving = _factors(u, theta)[1]
        if kink.jumps and moving.free_symbols & continuous and _linear_in(moving, objective) is None:
            markers[fn.delta(moving)] = f"the jump where {vanishes(u)} is not at simple zeros that can be listed"
    for root in sorted(parts.atoms(sp.Pow), key=sp.default_sort_key):  # a root of a sum of squares is a kink too
        u = root.base
        is_smooth = root.exp.is_Integer or not u.is_Add or u.is_positive or not u.has(theta)
        has_own_marker = any(kink.has(theta) for kink in u.atoms(fn.Kink))
        if not (is_smooth or has_own_marker or u.free_symbols & (continuous | objective.program.definitions.keys())):
            markers[tie(u, _factors(u, theta)[0])] = f"there is mass where {vanishes(u)}, under a root"
    trees = ((objective.expectation(marker), why) for marker, why in markers.items() if marker != 1)
    return [Definition(Marker(theta), tree, Prose(""), why, theta) for tree, why in trees]


def _jumps(objective: Objective) -> list[fn.Kink]:
    return [place.part for place in jump_places(objective.parts)]


def _moves(kink: fn.Kink, theta: sp.Symbol) -> bool:
    """A switch that holds θ only inside jumps of its own changes with those, and no more."""
    return bool(kink.switch.has(theta) and kink.switch.diff(theta) != 0)


def _factors(u: sp.Expr, theta: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
    """u as a factor whose zeros stay where they are, times one that holds θ."""
    fixed, moving = sp.factor_terms(u).as_independent(theta, as_Add=False)
    return (fixed, moving) if fixed.free_symbols else (sp.S.One, u)


def gradient(objective: Objective, theta: sp.Symbol) -> sp.Expr:
    """E[f·s + ∂f], plus what crosses each end of a support and each jump that moves with θ."""
    cost, jumps = objective.cost, _jumps(objective)
    total = objective.expectation(cost * objective.score(theta) + objective.direct(theta))
    for x, measure in objective.touched(theta).items():
        for side, end in zip((-1, 1), measure.support if x.is_Symbol else (), strict=False):
            if end.has(theta):
                flow = side * measure.density_at_end(end) * end.diff(theta)
                meeting = _corners([kink for kink in jumps if kink.switch.has(x)]) * _poles_met(cost, x, end, theta)
                total += objective.expectation(flow * cost * meeting, given={x: end})
    seen: set[fn.Kink] = set()
    for kink in jumps:
        u = kink.switch
        if kink not in seen and _moves(kink, theta) and u.free_symbols & objective.program.continuous:
            alike = {other: int(sp.sign(q)) for other in jumps if (q := sp.cancel(other.switch / u)).is_Rational}
            seen |= set(alike)
            after, before = ({k: k.branch(side * sign) for k, sign in alike.items()} for side in (1, -1))
            if not any(part.has(*alike) for part in objective.parts[1:]):
                total += _across(_put(cost, after) - _put(cost, before), u, theta, objective)
                continue
            for side, branches in ((1, after), (-1, before)):
                total += side * _across(_put(cost, branches), u, theta, _on_branches(objective, branches))
    return total


def _put(expr: sp.Basic, branches: dict[fn.Kink, sp.Expr]) -> sp.Basic:
    """A branch may hold another of the jumps."""
    while expr.has(*branches):
        expr = expr.xreplace(branches)
    return expr


def _on_branches(objective: Objective, branches: dict[fn.Kink, sp.Expr]) -> Objective:
    """With the laws as they are on one side of a jump. A Density holds its own variable under another name."""

    def moved(x: sp.Basic, law: sp.Basic) -> sp.Basic:
        own = dict(zip([x], law.atoms(sp.Dummy) - law.free_symbols, strict=False))
        return _put(law, {kink.xreplace(own): branch.xreplace(own) for kink, branch in branches.items()})

    return replace(objective, draws={x: moved(x, law) for x, law in objective.draws.items()})


def _corners(jumps: list[fn.Kink]) -> sp.Expr:
    """Where two edges meet, and one of them moves, the objective may have a kink."""
    return sp.Mul(*{fn.corner(kink.switch) for kink in jumps})


def _poles_met(cost: sp.Expr, x: sp.Symbol, end: sp.Expr, theta: sp.Symbol) -> sp.Expr:
    """A corner wherever a moving end meets a zero of a denominator, which may hide a jump, as in x/|x|."""
    powers = (place.part for place in singular_places(cost, [x]))
    denominators = {power.base for power in powers if power.is_Pow and power.exp.is_negative}
    return sp.Mul(*(fn.corner(u) for u in denominators if fn.substitute(u, {x: end}).has(theta)))


def _linear_in(switch: sp.Expr, objective: Objective) -> sp.Symbol | None:
    """A continuous variable that the switch is linear in, and that has no copies and no children."""
    program = objective.program
    for x in (x for x in objective.measures if x in program.continuous and x not in program.plate_of):
        is_linear = (slope := switch.diff(x)) != 0 and not slope.has(x) and not fn.innermost_kink(switch, x)
        if is_linear and not any(x in held for held in program.holds.values()):
            return x
    return None


def _across(height: sp.Expr, switch: sp.Expr, theta: sp.Symbol, objective: Objective) -> sp.Expr:
    """E[height·δ(switch)·∂switch/∂θ], with the delta taken out where the switch is linear in a variable."""
    fixed, switch = _factors(switch, theta)
    if not switch.free_symbols & objective.program.continuous:
        return sp.S.Zero
    height *= fn.signum(fixed)
    others = sp.Tuple(height, switch, *objective.parts[1:]).atoms(fn.Kink)
    crossed = switch.free_symbols & objective.program.continuous
    weight = height * switch.diff(theta) * _corners([k for k in others if k.jumps and k.switch.free_symbols & crossed])
    if (x := _linear_in(switch, objective)) is None:
        return objective.expectation(weight * fn.delta(switch))
    measure, slope = objective.measures[x], switch.diff(x)
    root = -switch.xreplace({x: sp.S.Zero}) / slope
    gaps = [side * (end - root) for side, end in zip((-1, 1), measure.support, strict=True) if not end.is_infinite]
    within = sp.Mul(
        *(fn.step(gap) * tie(gap, _factors(gap, theta)[0] if gap.has(theta) else sp.S.Zero) for gap in gaps)
    )
    return objective.expectation(within * fn.substitute(weight * measure.density(x), {x: root}) / fn.absolute(slope))
