"""A measure and a cost: the start of every question about gradients."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._gradients import derivation_layout, estimators
from symgrad._gradients.compare.candidates import Choice
from symgrad._gradients.compare.comparison import Comparison, compare
from symgrad._gradients.compare.crossover import Crossover, crossover
from symgrad._gradients.estimator import E, Estimator
from symgrad._gradients.estimators import pathwise
from symgrad._gradients.estimators.score import derived_score
from symgrad._gradients.leibniz import defined_gradient, gradient, no_corner
from symgrad._gradients.objective import Block, FreshSymbols, Objective
from symgrad._gradients.quantity import Quantity
from symgrad._gradients.question import Question, holds
from symgrad._integrate.closed_form.pieces import inside
from symgrad._integrate.normalising import normalised
from symgrad._probability.families import Density, Measure, read_measure
from symgrad._probability.plan import Definition, Plan
from symgrad._render.shown import Shown
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import own_symbols, read
from symgrad._symbolic.steps import Prose, Section

_ASSUMPTIONS = {"positive": (1, ">"), "negative": (-1, ">"), "nonnegative": (1, ">="), "nonpositive": (-1, ">=")}


class Problem(Shown):
    """The objective E[cost] under a measure.

    Args:
        measure: Text such as "Normal(mu, sigma)", or `symgrad.Normal(mu, sigma)`; its variable is x. For several
            independent variables, a mapping from their names to their measures.
        cost: Text or a SymPy expression. It may hold `log_p`, the log-density. Any other name is a parameter.

    >>> import symgrad as sg
    >>> problem = sg.Problem("Normal(mu, sigma)", "cos(k*x)")
    >>> problem.expectation().formula
    exp(-k**2*sigma**2/2)*cos(k*mu)
    >>> problem.gradient("sigma").formula
    -k**2*sigma*exp(-k**2*sigma**2/2)*cos(k*mu)
    """

    def __init__(self, measure: str | Measure | Mapping[Any, str | Measure], cost: str | sp.Expr | float) -> None:
        with exclusive("Reading the problem"):
            measures = _read_measures(measure)
            self._own = _by_name(own_symbols(cost).union(*(m.user_symbols for m in measures.values())))
            objective = Objective(read(cost), measures)
            if objective.cost.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I):
                raise InputError(f"The cost must be finite and real; got {cost}.")
            if objective.cost.has(symbol("log_p")):
                objective = Objective(objective.cost.xreplace({symbol("log_p"): objective.log_density}), measures)
            self._objective = replace(objective, assumed=_assumed(self._own, objective.parameters))
            _ = self._objective.requirements  # now, under the lock that working them out needs
        self._expectation: Quantity | None = None
        self._gradients: dict[sp.Symbol, Quantity] = {}

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters, in alphabetical order."""
        return tuple(sorted(parameter.name for parameter in self._objective.parameters))

    def _block(self) -> Section:
        return Section(Prose("Problem"), (derivation_layout.statement(self._objective),))

    def _question(
        self, definition: Definition, title: Prose, *extra: Condition, symbols: frozenset[sp.Symbol] = frozenset()
    ) -> Question:
        objective = self._objective
        own = {s: self._own.get(s, sp.Symbol(s.name)) for s in objective.parameters | symbols}
        own_made = {x: m for x, m in objective.measures.items() if isinstance(m, Density) and m.is_normalised_by_user}
        masses = (m.total_mass(x) - 1 for x, m in own_made.items())
        identities = tuple(Definition(definition.name, mass, Prose(""), "its mass") for mass in masses)
        requirements = (*objective.requirements, *extra)
        return Question(
            objective, Plan((definition,)), definition.subject, title, own, requirements, identities=identities
        )

    def _mean_cost(self) -> Definition:
        objective = self._objective
        return Definition(
            E(derivation_layout.cost_name(objective)),
            objective.expectation(objective.cost),
            Prose(""),
            "the expectation",
        )

    def expectation(self) -> Quantity:
        """E[cost]."""
        if self._expectation is None:
            with exclusive("Setting up the expectation"):
                self._expectation = Quantity(self._question(self._mean_cost(), Prose("The expected cost")))
        return self._expectation

    def _parameter(self, wrt: str | sp.Symbol) -> sp.Symbol:
        return self._objective.parameter(wrt)

    def gradient(self, wrt: str | sp.Symbol) -> Quantity:
        """The derivative of E[cost] in the parameter `wrt`, which may stand in the measure, the cost or both."""
        theta, objective = self._parameter(wrt), self._objective
        if theta not in self._gradients:
            with exclusive("Setting up the gradient"):
                mean = self._mean_cost()
                definition = defined_gradient(objective, theta, mean)
                question = self._question(definition, Prose("The gradient in {}", theta), *objective.interior)
                drifts = tuple(
                    Definition(
                        mean.name,
                        gradient(Objective(sp.S.One, {x: m}), theta),
                        Prose(""),
                        f"the derivative of its mass in {theta}",
                    )
                    for x, m in objective.touched(theta).items()
                    if isinstance(m, Density) and m.is_normalised_by_user
                )
                plan = replace(question.plan, needs=(mean, *no_corner(objective, theta)))
                self._gradients[theta] = Quantity(replace(question, plan=plan, identities=question.identities + drifts))
        return self._gradients[theta]

    def estimator(self, name: str, *, wrt: str | sp.Symbol, **options: object) -> Estimator:
        """The named estimator of the gradient in `wrt`. One that does not apply is refused with the reason.

        Args:
            options: `samples=N` averages N draws. `score` takes `baseline`, `gumbel-softmax` takes `temperature`,
                and `surrogate` takes `loss` and `reparameterized`.
        """
        objective = self._objective
        with exclusive("Building the estimator"):
            read_options = estimators.read_options(name, options)
            theta, target = self._parameter(wrt), self.gradient(wrt)._question
            added = estimators.option_parameters(read_options, objective)
            names = FreshSymbols(
                [*objective.parameters, *objective.measures, *added, derivation_layout.cost_name(objective)]
            )
            g = names("g")
            draw, copies = estimators.build(name, objective, theta, names, read_options)
            own = _by_name(set().union(*map(own_symbols, options.values())))
            symbols = {s: own.get(s, sp.Symbol(s.name)) for s in added} | target.symbols
            target = replace(target, symbols=symbols, requirements=(*target.requirements, *_open(draw.conditions)))
        return Estimator(name, theta, draw, copies, g, target)

    def estimators(self, wrt: str | sp.Symbol) -> tuple[str, ...]:
        """The names of the estimators that apply to the gradient in `wrt` and need no options."""
        self._parameter(wrt)

        def applies(name: str) -> bool:
            try:
                return bool(self.estimator(name, wrt=wrt))
            except InputError:
                return False

        return tuple(filter(applies, estimators.ESTIMATORS))

    def compare(
        self,
        wrt: str | sp.Symbol,
        at: Mapping[Any, Any] | None = None,
        *,
        estimators: Iterable[Choice] | None = None,
        relative_error: object = "0.01",
        digits: int = 6,
        method: str = "auto",
        progress: Callable[[int, int], object] | None = None,
    ) -> Comparison:
        """One table of estimators of the gradient in `wrt`: digits at the point `at`, or formulas without it.

        An estimator that is refused, or passes the time limit, keeps its row with the reason.

        Args:
            estimators: Names, pairs such as ("score", {"baseline": 1}), or Estimators. The default is all that apply.
            relative_error: A row's `draws` is the least N with bias² + variance/N ≤ (relative_error·gradient)².
            progress: Is called with the number of rows done and their total.

        >>> import symgrad as sg
        >>> table = sg.Problem("Normal(mu, 1)", "step(x)").compare("mu", {"mu": 0}, estimators=["score", "pathwise"])
        >>> print(table["pathwise"].variance, table["pathwise"].bias, table.best)
        0 -0.398942 ('score',)
        """
        return compare(self, wrt, at, estimators, relative_error, digits, method, progress)

    def crossover(
        self,
        first: Choice,
        second: Choice,
        *,
        wrt: str | sp.Symbol,
        over: Mapping[Any, Any],
        at: Mapping[Any, Any] | None = None,
        by: str = "mse",
        digits: int = 6,
        method: str = "auto",
        points: int = 17,
        progress: Callable[[int, int], object] | None = None,
    ) -> Crossover:
        """Where the difference of two estimators' errors changes sign, as one parameter runs over a range.

        Args:
            first: An estimator, given as for `compare`. So is `second`.
            over: One parameter and the ends of its range. `at` gives the others.
            by: "mse", which is the variance of an unbiased estimator; "variance"; or "equal-cost-variance".
            points: Where no formula proves that all crossings are found, a scan starts from this many.

        >>> import symgrad as sg
        >>> problem = sg.Problem("Normal(mu, 1)", "cos(k*x)")
        >>> found = problem.crossover("pathwise", "score", wrt="mu", over={"k": (0.5, 5)}, at={"mu": 1}, digits=4)
        >>> print(*found.crossings, found.winners)
        1.064 ('pathwise', 'score')
        """
        return crossover(self, (first, second), wrt, over, at, by, digits, method, points, progress)

    def score(self, wrt: str | sp.Symbol) -> Quantity:
        """The score ∂ log p(x)/∂wrt. Its `evaluate` takes a value of x too.

        >>> import symgrad as sg
        >>> sg.Problem("Poisson(r)", "x").score("r").formula
        (-r + x)/r
        """
        theta, objective = self._parameter(wrt), self._objective
        with exclusive("Deriving the score"):
            calculation = derived_score(
                objective, theta, FreshSymbols([*objective.parameters, *objective.measures])("s")
            )
            definition = Definition(calculation.name, calculation.result, Prose(""), "the score")
            return self._per_sample(
                definition, Prose("The score for {}", theta), list(objective.touched(theta)), (calculation,)
            )

    def sample_derivative(self, wrt: str | sp.Symbol, *, variable: str | sp.Symbol | None = None) -> Quantity:
        """dx/d(wrt) = −∂F/p, the derivative that a reparameterised sampler gives its draw x.

        Args:
            variable: Which draw, where `wrt` moves several.

        >>> import symgrad as sg
        >>> print(sg.Problem("Gamma(a, rate=1)", "x").sample_derivative("a").evaluate({"a": 1, "x": 1}))
        1.17356302722473
        """
        theta = self._parameter(wrt)
        with exclusive("Deriving the sample's derivative"):
            moving = pathwise.velocities(self._objective, theta)
            asked = [x for x in moving if variable is None or x == symbol(str(getattr(variable, "name", variable)))]
            if len(asked) != 1:
                raise InputError(
                    f"{theta} moves the draws of: {', '.join(map(str, moving)) or 'none'}. "
                    "Name one of them as `variable`."
                )
            (x,) = asked
            definition = Definition(
                sp.Derivative(x, theta), moving[x], Prose("hold the CDF fixed"), "the sample's derivative"
            )
            return self._per_sample(definition, Prose("The derivative of a draw in {}", theta), asked, ())

    def _per_sample(
        self, definition: Definition, title: Prose, variables: list[sp.Symbol], explanation: tuple[Block, ...]
    ) -> Quantity:
        within = []
        for x in variables:
            measure = self._objective.measures[x]
            why = f"{x} must lie inside the support of {measure}"
            within += [Condition(gap, ">=" if measure.discrete else ">", why) for gap in inside(x, *measure.support)]
            within += [Condition(x, "whole", why)] * measure.discrete
        question = self._question(definition, title, *self._objective.interior, *within, symbols=frozenset(variables))
        measures = {x: self._objective.measures[x] for x in variables}
        needed = set(variables).union(*(measure.free_symbols for measure in measures.values()))
        symbols = {s: own for s, own in question.symbols.items() if s in needed}
        requirements = tuple(c for c in question.requirements if c.expr.free_symbols <= needed)
        objective = Objective(sp.S.Zero, measures)
        return Quantity(
            replace(question, objective=objective, symbols=symbols, requirements=requirements, explanation=explanation)
        )


def _open(conditions: tuple[Condition, ...]) -> list[Condition]:
    """Those that depend on a parameter. One that is already false is refused."""
    for condition in conditions:
        if condition.expr.is_number and not holds(condition, {}):
            raise InputError(f"The estimator is not valid: {condition.why}.")
    return [condition for condition in conditions if not condition.expr.is_number]


def _read_measures(given: object) -> dict[sp.Symbol, Measure]:
    entries = given if isinstance(given, Mapping) else {"x": given}
    if not 0 < len(entries) <= limits.VARIABLES:
        raise InputError(f"A problem has from 1 to {limits.VARIABLES} variables; got {len(entries)}.")
    measures = {}
    for key, measure in entries.items():
        x = read(key) if isinstance(key, str | sp.Symbol) else None
        if not isinstance(x, sp.Symbol) or x in measures or x.name == "log_p":
            raise InputError(f"{key!r} cannot name a variable. Give each a name of its own, such as x1.")
        measures[x] = normalised(read_measure(measure))
    for measure in measures.values():
        if held := measure.free_symbols & {*measures, symbol("log_p")}:
            raise InputError(
                f"{measure} depends on {min(held, key=str)}, but the variables must be independent. "
                "Rename the parameter."
            )
    return measures


def _by_name(symbols: set[sp.Symbol]) -> dict[sp.Symbol, sp.Symbol]:
    return {symbol(own.name): own for own in sorted(symbols, key=lambda s: (s.name, len(s.assumptions0)))}


def _assumed(own: dict[sp.Symbol, sp.Symbol], parameters: frozenset[sp.Symbol]) -> tuple[Condition, ...]:
    """What the user's symbols declare. SymPy may have used it already, as in sqrt(k**2) = k."""
    found = []
    for parameter in (s for s in own if s in parameters):
        declared = [word for word in _ASSUMPTIONS if getattr(own[parameter], f"is_{word}")]
        for word in declared[:1]:
            sign, relation = _ASSUMPTIONS[word]
            found.append(Condition(sign * parameter, relation, f"the symbol {parameter} is declared {word}"))  # type: ignore[arg-type]
        if own[parameter].is_integer:
            found.append(Condition(parameter, "whole", f"the symbol {parameter} is declared an integer"))
    return tuple(found)
