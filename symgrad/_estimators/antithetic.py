"""The average of an estimator over a draw and its mirror image."""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp

from symgrad._core.functions import substitute
from symgrad._core.nodes import Law
from symgrad._core.steps import Prose
from symgrad._distributions.antithetic import Antithetic
from symgrad._estimators.objective import Names, Objective, Recipe


def antithetic(plain: Callable[..., Recipe], objective: Objective, theta: sp.Symbol, names: Names) -> Recipe:
    recipe = plain(objective, theta, names)
    mirrors: dict[sp.Symbol, sp.Expr] = {}
    draws: dict[sp.Basic, Law] = {}
    for x, measure in objective.measures.items():
        mirror = measure.mirror(x)
        mirrors[x] = names(f"{x.name}'") if mirror is None else mirror
        draws.update({sp.Tuple(x, mirrors[x]): Antithetic(measure)} if mirror is None else {x: measure})
    words = Prose(
        "That is averaged over a draw and its mirror image, which has as much mass above it as the draw has below: {}.",
        Prose.join(", ", [Prose("{} for {}", mirror, x) for x, mirror in list(mirrors.items())[:4]]),
    )
    expr = (recipe.expr + substitute(recipe.expr, mirrors, hold_logs=False)) / 2
    return replace(recipe, expr=expr, draws=draws, explanation=(*recipe.explanation, words), evaluations=2)
