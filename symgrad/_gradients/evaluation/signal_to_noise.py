"""The signal-to-noise ratio |E g|/√Var g at its extremes, where the variance is infinite or 0."""

from dataclasses import replace

import sympy as sp
from flint import arb

from symgrad._balls.precision import Enclosure
from symgrad._base.errors import NoAnswer, OutOfTime, Undefined
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.enclosing import Finder, Found, Outcome
from symgrad._gradients.objective import Point
from symgrad._integrate.convergence.verdict import Convergence
from symgrad._probability.plan import Definition


def outcome(closed: ClosedForm, point: Point, digits: int, find: Finder) -> Outcome:
    """For a plan that ends with the variance and then the ratio."""
    question = closed.question
    *moments, last = question.plan.definitions

    def part(*definitions: Definition, squares: tuple[sp.Expr, ...] = ()) -> Outcome:
        plan = replace(question.plan, definitions=definitions, squares=squares)
        return find(ClosedForm(replace(question, plan=plan)), point, digits)

    def signal() -> Outcome:
        top = replace(last, tree=last.tree.xreplace({moments[-1].name: sp.S.One}))
        return part(*(d for d in moments if d.name.is_Symbol or top.tree.has(d.name)), top)

    try:
        found = find(closed, point, digits)
    except NoAnswer as refusal:
        noise = None if isinstance(refusal, OutOfTime) else part(*moments, squares=question.plan.squares)
        if not (isinstance(noise, Found) and noise.enclosure.ball.contains(0) and isinstance(mean := signal(), Found)):
            raise
        if mean.enclosure.ball.contains(0):
            raise Undefined("The signal-to-noise ratio is undefined: the mean and the variance are both 0.") from None
        proven = noise.enclosure.proven and mean.enclosure.proven and noise.enclosure.ball.is_zero()
        return Convergence("inf", f"{question.subject} is infinite: the variance is 0", proven=proven)
    if isinstance(found, Convergence) and isinstance(mean := signal(), Found):
        return Found(Enclosure(arb(0), found.proven), mean.method)
    return found
