"""Writes continuous noise that is only compared with one threshold as the coin that it is: u < p is Bernoulli(p).

Such a program has discrete states after all. The rewriting keeps its expectation, but would change its estimators.
"""

from dataclasses import replace
from functools import lru_cache

import sympy as sp

from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._probability.elimination.reach import TIED
from symgrad._probability.families import Bernoulli, Exponential, Measure, Uniform
from symgrad._probability.families.family import LocationScale
from symgrad._probability.null_paths import variables_with_atoms
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws
from symgrad._symbolic.rough_places import singular_places


@lru_cache(maxsize=64)
def with_coins(objective: Objective) -> Objective:
    """It is rewritten only if that leaves no continuous variable in use, and they are too many for quadrature."""
    program, fresh = objective.program, FreshSymbols(objective.names)
    if len(program.continuous) <= TIED or program.counts or objective.weight is not None:
        return objective
    texts = [*objective.draws.values(), sp.Tuple(objective.cost, *objective.typed_parts)]
    users: dict[sp.Basic, list[int]] = {}
    for place, text in enumerate(texts):
        for x in text.free_symbols & program.continuous:
            users.setdefault(x, []).append(place)
    coins: list[Draws] = [{} for _ in texts]
    for x in sorted(users, key=str):
        if (found := _coin(x, program.measures.get(x), [texts[place] for place in users[x]], fresh)) is None:
            return objective
        name, law, jumps = found
        coins[users[x][0]][name] = law
        for place in users[x]:
            texts[place] = texts[place].xreplace(jumps)
    tossed = sp.Tuple(*texts, *(arg for each in coins for law in each.values() for arg in law.args))
    if len(users) <= TIED or tossed.free_symbols & program.continuous:
        return objective
    if objective.random_requirements or variables_with_atoms(program.draws):
        return objective
    draws: Draws = {}
    for bound, law, before in zip(objective.draws, texts, coins, strict=False):
        draws |= before if bound in users else before | {bound: law}
    cost, *parts = texts[-1]
    parts += sorted(objective.parameters, key=str)  # one that only the noise held is still a parameter
    assumed = objective.requirements
    return replace(objective, cost=cost, draws=draws | coins[-1], typed_parts=tuple(parts), assumed=assumed, written={})


def _coin(
    x: sp.Symbol, law: Measure | None, texts: list[sp.Basic], fresh: FreshSymbols
) -> tuple[sp.Symbol, Bernoulli, dict[fn.Kink, sp.Expr]] | None:
    """A variable that is 1 where x is above its threshold, its law, and each jump in terms of it."""
    if not isinstance(law, LocationScale | Uniform | Exponential):
        return None
    parts = (kink for text in texts for kink in text.atoms(fn.step, fn.signum, fn.cases) if kink.switch.has(x))
    slopes = {kink: kink.switch.diff(x) for kink in parts if not fn.innermost_kink(kink.switch, x)}
    if not all(slope.is_Rational and slope and kink.switch.is_polynomial(x) for kink, slope in slopes.items()):
        return None
    thresholds = {-kink.switch.xreplace({x: sp.S.Zero}) / slope for kink, slope in slopes.items()}
    if len(thresholds) != 1:
        return None
    (threshold,), (low, high) = thresholds, law.support
    is_always_met = any(part in slopes for part in fn.eager_parts(texts[0]))
    if not is_always_met and (singular_places(threshold) or threshold.has(fn.pick)):  # it may be undefined elsewhere
        return None
    if (tails := law.tails(fn.WORDS["clip"].build(threshold, low, high))) is None:
        return None
    name = fresh(f"{x.name}_above")
    sides = {kink: int(sp.sign(slope)) for kink, slope in slopes.items()}
    jumps = {kink: fn.where(name, kink.branch(side), kink.branch(-side)) for kink, side in sides.items()}
    return name, Bernoulli.of(tails[1]), jumps
