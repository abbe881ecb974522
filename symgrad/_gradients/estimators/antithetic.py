"""Antithetic variates: the average of an estimator over a draw F⁻¹(u) and its mirror image F⁻¹(1 − u)."""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._gradients.objective import FreshSymbols, Objective
from symgrad._gradients.sample_gradient import SampleGradient
from symgrad._probability.families import Bernoulli, Categorical, Measure
from symgrad._probability.families.family import AntitheticDraws, Fresh, LocationScale
from symgrad._probability.program import Program, components, copied_like, one_copy, put
from symgrad._symbolic.functions import minimum, pick, relu
from symgrad._symbolic.nodes import Draws, PointMass
from symgrad._symbolic.steps import Prose


def antithetic(
    plain: Callable[..., SampleGradient], objective: Objective, theta: sp.Symbol, names: FreshSymbols
) -> SampleGradient:
    single = plain(objective, theta, names)
    program = Program(single.draws)
    original, values = program.indexed
    parents = frozenset[sp.Symbol]().union(*map(program.parents, program.draws))
    draws: Draws = {}
    sides: tuple[dict[sp.Basic, sp.Expr], ...] = ({}, {})
    pairs: dict[sp.Basic, AntitheticDraws] = {}
    for bound, law in original.items():
        own, other = (put(one_copy(law), side) for side in sides)
        fresh = names.shared("mirror", bound)
        is_linked = isinstance(own, Bernoulli) and (own != other or bound in parents)
        pair = _coupled_coins(own, other, fresh) if is_linked else _coupled(bound, own, other, fresh)
        draws |= {x: copied_like(law, each) for x, each in pair.draws.items()}
        for side, value in zip(sides, (pair.draw, pair.mirror), strict=True):
            for x, part in zip(components(bound), components(value), strict=True):
                if x != part and program.deserves_name(part, shared=own != other):
                    name = names.shared("side", x, side is sides[0])(f"{x.name}'")
                    draws[name], part = PointMass(part), name
                side[x] = part
        pairs[bound] = pair
    expr = sp.Add(*(put(put(single.expr, values), side) for side in sides)) / 2
    first = next(pair for bound, pair in pairs.items() if not isinstance(original[bound], PointMass))
    laws = [Prose(", where {}", law.described(bound)) for bound, law in first.draws.items() if bound not in pairs]
    words = Prose(
        "That is averaged over a draw {} and its mirror image {}, which has as much mass above it as the draw has "
        "below{}.{}",
        *(first.draw, first.mirror, laws[0] if laws and not first.mirror.is_Symbol else ""),
        " Every variable is mirrored at once." * (len(pairs) > 1),
    )
    explanation = (*single.explanation, words)
    return SampleGradient(expr, draws, explanation, evaluations=2, bias=single.bias)


def _coupled(bound: sp.Basic, own: Measure, other: Measure, fresh: Fresh) -> AntitheticDraws:
    """A draw from one law and its mirror image under the other. They differ where the parents are mirrored."""
    if isinstance(own, PointMass):
        return AntitheticDraws(own.value, other.args[0], {})
    if own == other and (not own.dimension or own.mirror(bound) is not None):
        return own.antithetic(bound, fresh)
    if isinstance(own, LocationScale) and own.args[:-2] == other.args[:-2]:
        unit = own.of(*own.args[:-2], 0, 1).antithetic(fresh("T"), fresh)
        draw, mirror = (law.args[-2] + law.args[-1] * t for law, t in ((own, unit.draw), (other, unit.mirror)))
        return replace(unit, draw=draw, mirror=mirror)
    raise InputError(
        f"There is no mirror image for a draw from {own} here. A vector needs to be Normal, and a variable with "
        "parents needs to be Bernoulli or to depend on them by its location and scale. Use another estimator."
    )


def _coupled_coins(own: Measure, other: Measure, fresh: Fresh) -> AntitheticDraws:
    """Two Bernoulli draws as one variable of four outcomes. They are 1 together as rarely as their chances allow."""
    p, q, outcome = own.args[0], other.args[0], fresh("c")
    masses = sp.Tuple(relu(1 - p - q), minimum(q, 1 - p), minimum(p, 1 - q), relu(p + q - 1))
    return AntitheticDraws(
        pick(outcome, 0, 0, 1, 1), pick(outcome, 0, 1, 0, 1), {outcome: Categorical.of(masses, sp.false)}
    )
