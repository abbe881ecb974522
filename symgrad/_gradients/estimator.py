"""An estimator of one gradient, and its moments. They are written once, for every estimator."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from math import comb

import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._gradients import derivation_layout
from symgrad._gradients.estimators import TITLES
from symgrad._gradients.objective import Block, SampleGradient
from symgrad._gradients.quantity import Quantity
from symgrad._gradients.question import Question
from symgrad._probability.groups import Group
from symgrad._probability.plan import Definition, Plan
from symgrad._render.shown import Shown
from symgrad._symbolic.nodes import Expectation, Mean
from symgrad._symbolic.steps import Display, Prose, Section

E, Var, Bias, MSE = map(sp.Function, ("E", "Var", "Bias", "MSE"))


class Estimator(Shown):
    """One estimator of one gradient. `Problem.estimator` makes these.

    Attributes:
        name: Such as "pathwise".
        wrt: The name of the parameter.
        evaluations: How often one draw of it evaluates the cost or the cost's derivative.

    >>> import symgrad as sg
    >>> estimator = sg.Problem("Uniform(0, t)", "x").estimator("score", wrt="t")
    >>> estimator.bias().formula, estimator.variance().formula
    (-1, 1/12)
    """

    def __init__(
        self, name: str, theta: sp.Symbol, draw: SampleGradient, copies: int, g: sp.Symbol, gradient: Question
    ) -> None:
        self.name, self.wrt, self.evaluations = name, theta.name, draw.evaluations * copies
        self._draw, self._copies, self._g, self._gradient = draw, copies, g, gradient
        self._called = Prose("the {} estimator for {}", TITLES.get(name, name), theta)
        self._quantities: dict[object, Quantity] = {}

    @cached_property
    def _explanation(self) -> tuple[Block, ...]:
        averaged = (Prose("It averages {} independent copies of this.", self._copies),) if self._copies > 1 else ()
        return *self._draw.explanation, Prose("One draw of it is"), Display(self._g, self._draw.expr), *averaged

    def _block(self) -> Section:
        return Section(
            Prose("The {} estimator for {}", *self._called.items),
            (derivation_layout.statement(self._gradient.objective), *self._explanation),
        )

    def _quantity(
        self, key: object, word: str, plans: Callable[[], tuple[Plan, Plan | None]], cause: str = ""
    ) -> Quantity:
        if key not in self._quantities:
            with exclusive(f"Setting up the {word}"):
                plan, shortcut = plans()
                plan, shortcut = self._with_constants(plan), shortcut and self._with_constants(shortcut)
            title = Prose("{} of {}", word.capitalize(), self._called)
            question = replace(
                self._gradient, plan=plan, subject=f"the {word}", title=title, shortcut=shortcut, cause=cause
            )
            self._quantities[key] = Quantity(replace(question, explanation=self._explanation))
        return self._quantities[key]

    def _with_constants(self, plan: Plan) -> Plan:
        """A constant that the value does not depend on must still exist."""
        constants = self._draw.constants
        if plan.definitions[-1] in constants:
            return plan
        if len(plan.definitions) == 1 and plan.definitions[0].tree == 0:
            return replace(plan, needs=(*constants, *plan.needs))
        return replace(plan, definitions=(*constants, *plan.definitions))

    def _moments(self, copies: int = 1) -> tuple[Callable[[int], Definition], Callable[[int], tuple[sp.Expr, ...]]]:
        """E[g**k] for the average of some copies, and the expectations whose divergence makes it infinite."""
        draw = self._draw
        group = Group(Mean(draw.expr) if copies > 1 else draw.expr, draw.draws, max(copies, draw.group))

        @cache
        def moment(k: int) -> Definition:
            tree = group.moment(k) if group.size > 1 else Expectation.over(draw.expr**k, draw.draws)
            return Definition(
                E(self._g**k), tree, Prose("over the group" if group.size > 1 else ""), "the estimator's mean"
            )

        def powers(k: int) -> tuple[sp.Expr, ...]:
            parts = group.parts if group.size > 1 else [draw.expr]
            return tuple(Expectation.over(part**k, draw.draws) for part in parts)

        return moment, powers

    def mean(self) -> Quantity:
        """E[g], where g is one draw of the estimator."""
        return self._quantity("mean", "mean", lambda: (Plan((self._moments()[0](1),)), None))

    def _variance_plan(self) -> Plan:
        moment, powers = self._moments()
        first, second = moment(1), moment(2)
        tree = (second.name - first.name**2) / self._copies
        return Plan((first, second, Definition(Var(self._g), tree, Prose(""))), powers(2))

    def variance(self) -> Quantity:
        """E[g²] − E[g]². With `samples=N`, it is that of the average of N draws."""
        return self._quantity("variance", "variance", lambda: (self._variance_plan(), None))

    def _against_gradient(
        self, moments: Plan, name: sp.Expr, combine: Callable[[sp.Expr], sp.Expr]
    ) -> tuple[Plan, Plan | None]:
        (truth,), needs, mean = self._gradient.plan.definitions, self._gradient.plan.needs, moments.definitions[0]
        last = Definition(name, combine(mean.name - truth.name), Prose(""))
        plan = Plan((truth, *moments.definitions, last), moments.squares, needs)
        if self._draw.bias:
            return plan, None
        theorem = Definition(name, combine(sp.S.Zero), Prose("the derivative and the expectation may be exchanged"))
        kept = moments.definitions if theorem.tree != 0 else ()
        return plan, Plan((*kept, theorem), moments.squares, (*needs, truth, *([] if kept else [mean])))

    def bias(self) -> Quantity:
        """E[g] minus the true gradient. Where that is not zero, the `note` of its value gives the cause."""

        def plans() -> tuple[Plan, Plan | None]:
            return self._against_gradient(Plan((self._moments()[0](1),)), Bias(self._g), lambda bias: bias)

        return self._quantity("bias", "bias", plans, self._draw.bias)

    def mse(self) -> Quantity:
        """The mean squared error, bias² + variance."""

        def plans() -> tuple[Plan, Plan | None]:
            return self._against_gradient(self._variance_plan(), MSE(self._g), lambda bias: bias**2 + Var(self._g))

        return self._quantity("mse", "mean squared error", plans)

    def central_moment(self, order: int) -> Quantity:
        """E[(g − E[g])**order], for an order from 2 to 16."""
        order = limits.whole_number("order", order, 2, 16)

        def plans() -> tuple[Plan, None]:
            moment, powers = self._moments(self._copies)
            raw = [moment(k) for k in range(1, order + 1)]
            names = [sp.S.One, *(definition.name for definition in raw)]
            tree = sp.Add(*(comb(order, k) * name * (-names[1]) ** (order - k) for k, name in enumerate(names)))
            last = Definition(E((self._g - names[1]) ** order), tree, Prose("the binomial theorem"))
            return Plan((*raw, last), () if order % 2 else powers(order)), None

        return self._quantity(order, f"central moment of order {order}", plans)

    def baseline(self) -> Quantity:
        """The baseline b of `score-mean-baseline` or `score-optimal-baseline`."""
        if not self.name.endswith("-baseline"):
            raise InputError(f"{self.name} derives no baseline. Use score-mean-baseline or score-optimal-baseline.")
        return self._quantity("baseline", "baseline", lambda: (Plan(self._draw.constants), None))
