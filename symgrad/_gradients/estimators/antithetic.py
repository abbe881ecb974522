"""The average of an estimator over a draw and its mirror image."""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from symgrad._gradients.objective import FreshSymbols, Objective, SampleGradient
from symgrad._symbolic.functions import substitute
from symgrad._symbolic.steps import Prose


def antithetic(
    plain: Callable[..., SampleGradient], objective: Objective, theta: sp.Symbol, names: FreshSymbols
) -> SampleGradient:
    draw = plain(objective, theta, names)
    pairs = {x: measure.antithetic(x, names) for x, measure in objective.measures.items()}
    draws = {bound: law for pair in pairs.values() for bound, law in pair.draws.items()}
    sides = ({x: pair.draw for x, pair in pairs.items()}, {x: pair.mirror for x, pair in pairs.items()})
    expr = sp.Add(*(substitute(draw.expr, side, hold_logs=False) for side in sides)) / 2
    first = next(iter(pairs.values()))
    laws = [Prose(", where {}", law.described(bound)) for bound, law in first.draws.items() if bound not in pairs]
    words = Prose(
        "That is averaged over a draw {} and its mirror image {}, which has as much mass above it as the draw has "
        "below{}.{}",
        *(first.draw, first.mirror, laws[0] if laws and not first.mirror.is_Symbol else ""),
        " Every variable is mirrored at once." * (len(pairs) > 1),
    )
    return replace(draw, expr=expr, draws=draws, explanation=(*draw.explanation, words), evaluations=2)
