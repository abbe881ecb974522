"""The check that a density which the user typed has total mass 1."""

from collections.abc import Iterator, Sequence

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._gradients.leibniz import gradient
from symgrad._gradients.moments import E
from symgrad._gradients.objective import Objective
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import close
from symgrad._integrate.closed_form.pieces import inside
from symgrad._probability.families import Density, Measure
from symgrad._probability.plan import Definition, Plan
from symgrad._probability.program import components, one_copy, put
from symgrad._symbolic.nodes import PointMass, ancestral
from symgrad._symbolic.steps import Prose

# Where, in its support, a parent is put for checking that its child's own density has mass 1.
_PARENT_PLACES = (sp.Rational(1, 7), sp.Rational(3, 5), sp.Rational(10, 11))


def mass_identities(objective: Objective, thetas: Sequence[sp.Symbol]) -> tuple[Definition, ...]:
    """What must be 0 for each typed density: its mass less 1, and the derivative of its mass in each θ."""
    identities, name = [], E(objective.cost_name)
    for x, law in _own_densities(objective):
        mass = law.total_mass(x) - 1
        identities.append(Definition(name, mass, Prose(""), "its mass"))
        for theta in (theta for theta in thetas if theta in law.free_symbols):
            drift = gradient(Objective(sp.S.One, {x: law}), theta)
            identities.append(Definition(name, drift, Prose(""), f"the derivative of its mass in {theta}", theta))
    return tuple(identities)


def _own_densities(objective: Objective) -> Iterator[tuple[sp.Symbol, Density]]:
    """The user's own laws, whose mass must be checked. One with parents comes at several values of them."""
    for x, measure in objective.measures.items():
        if not (isinstance(measure, Density) and measure.is_normalised_by_user):
            continue
        earlier = ancestral(objective.program.indexed[0], objective.program.parents(x))
        for share in _PARENT_PLACES if earlier else [None]:
            values: dict[sp.Basic, sp.Expr] = {}
            for bound, law in earlier.items():
                values |= zip(components(bound), _typical(put(one_copy(law), values), share), strict=True)
            own = sp.Dummy(x.name, real=True, dummy_index=4)  # the point of a per-sample quantity gives x a value
            yield own, put(put(measure, objective.program.indexed[1]), values)


def has_mass_one_for_all_parents(objective: Objective, x: sp.Basic) -> bool:
    """For the user's own law with parents, only a closed form of its mass in the parents shows that."""
    measure, program = objective.measures[x], objective.program
    if not (isinstance(measure, Density) and measure.is_normalised_by_user and program.parents(x)):
        return True
    facts = [condition.expr for condition in objective.requirements if condition.relation == ">"]
    for parent, law in objective.measures.items():
        if parent in measure.free_symbols and not law.discrete:
            facts += inside(parent, *law.support)
    excess = Definition(sp.Dummy(), measure.total_mass(x) - 1, Prose(""))
    cases = close(Plan((excess,)), DerivationContext(tuple(facts), known_sign))
    needs = [condition.expr for case in cases or () for condition in case.conditions]
    return bool(cases) and all(case.formula == 0 for case in cases or ()) and not sp.Tuple(*needs).has(*program.names)


def _typical(law: Measure | PointMass, share: sp.Rational) -> list[sp.Expr]:
    if isinstance(law, PointMass):
        return [law.value]
    found = []
    for low, high in law.component_supports:
        start = (-2 if high.is_infinite else high - 4) if low.is_infinite else low
        span = 4 if low.is_infinite or high.is_infinite else high - low
        found.append(start + (sp.floor((span + 1) * share) if law.discrete else span * share))
    return found
