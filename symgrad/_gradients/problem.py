"""A program of random variables and a cost: the start of every question about gradients."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any, TypeAlias, overload

import numpy as np
import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._base.errors import InputError
from symgrad._gradients import estimators
from symgrad._gradients import question as questions
from symgrad._gradients.compare.candidates import Choice
from symgrad._gradients.compare.comparison import Comparison, compare
from symgrad._gradients.compare.crossover import Crossover, crossover
from symgrad._gradients.conditional import conditional_question
from symgrad._gradients.derivations import derivation_layout
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.moments import EstimatorMoments
from symgrad._gradients.objective import FreshSymbols, Objective, Point
from symgrad._gradients.quantity import Quantity
from symgrad._gradients.quantity_array import quantity_array
from symgrad._gradients.question import Question
from symgrad._integrate.normalising import differentiable_constants, normalised
from symgrad._probability.families import Measure
from symgrad._probability.source import read_source
from symgrad._render import text
from symgrad._render.shown import Shown
from symgrad._symbolic.conditions import NEVER, Condition
from symgrad._symbolic.reading import Wrt, is_list, name_of
from symgrad._symbolic.steps import Prose, Section

ParameterName: TypeAlias = str | sp.Symbol
ParameterNames: TypeAlias = list[str] | list[sp.Symbol] | tuple[ParameterName, ...]

_ASSUMPTIONS = {"positive": (1, ">"), "negative": (-1, ">"), "nonnegative": (1, ">="), "nonpositive": (-1, ">=")}


class Problem(Shown):
    """The objective E[cost] under a measure, or under a program of several.

    Args:
        measure: Text such as "Normal(mu, sigma)", or `symgrad.Normal(mu, sigma)`; its variable is x. Or a program: a
            mapping, read in order, from names to measures or to definitions, which may use the earlier names. The key
            "x1, x2" names the components of a vector, and "z[K]" makes K independent copies.
        cost: Text or a SymPy expression. It may hold `log_p`, the joint log-density; `log_p(z)`, that of one variable;
            and `sum(e)`, over copies. Any other name is a parameter.
        given: An event such as "x > 0", or a likelihood w ≥ 0. The expectation is then E[cost·w]/E[w].

    >>> import symgrad as sg
    >>> problem = sg.Problem("Normal(mu, sigma)", "cos(k*x)")
    >>> problem.expectation().formula
    exp(-k**2*sigma**2/2)*cos(k*mu)
    >>> problem.gradient("sigma").formula
    -k**2*sigma*exp(-k**2*sigma**2/2)*cos(k*mu)
    """

    def __init__(
        self,
        measure: str | Measure | Mapping[Any, str | Measure | sp.Expr | float],
        cost: str | sp.Expr | float,
        *,
        given: str | sp.Basic | None = None,
    ) -> None:
        with exclusive("Reading the problem"):
            source = read_source(measure, cost, normalised, given)
            objective = Objective.from_source(source)
            assumed = _assumed(questions.user_symbols(sorted(objective.parameters, key=str), source.user_symbols))
            self._objective = replace(objective, assumed=assumed)
            questions.undecided((c for c in self._objective.requirements if c != NEVER), "problem")
        self._quantities: dict[object, Quantity] = {}

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters, in alphabetical order."""
        return tuple(sorted(parameter.name for parameter in self._objective.parameters))

    @property
    def note(self) -> str:
        """A remark on a likely mistake, such as a cost that holds no random variable; otherwise empty."""
        return "\n".join(map(text, derivation_layout.notes(self._objective)))

    def _block(self) -> Section:
        return Section(Prose("Problem"), (derivation_layout.statement(self._objective),))

    def _quantity(self, subject: str, ask: Callable[..., Question], *arguments: object) -> Quantity:
        key = subject, *arguments
        recipe = partial(_problem_at, self._objective, arguments), methodcaller("_quantity", subject, ask, *arguments)
        if self._objective.weight is not None:
            ask = partial(conditional_question, ask)
        if key not in self._quantities:
            with exclusive(f"Setting up {subject}"):
                question = ask(self._differentiable_in(arguments), *arguments)
                self._quantities[key] = Quantity(ClosedForm(question, recipe))
        return self._quantities[key]

    def _refuse_if_conditional(self) -> None:
        if self._objective.weight is not None:
            raise InputError(
                "With `given`, a problem has an expectation, a variance and derivatives, but no estimator and no "
                "score, since its draws are not from the conditional law. Leave out `given`."
            )

    def _differentiable_in(self, thetas: Iterable[object]) -> Objective:
        """The objective, with each normalising constant in a form that has a derivative in those parameters."""
        objective = self._objective
        moved = objective.program.downstream(objective.parameters.intersection(thetas), through_draws=False)
        if not (constants := differentiable_constants(objective.measures.values(), moved)):
            return objective
        draws = {bound: law.xreplace(constants) for bound, law in objective.draws.items()}
        written = {name: value.xreplace(constants) for name, value in objective.written.items()}
        weight = None if objective.weight is None else objective.weight.xreplace(constants)
        return replace(objective, cost=objective.cost.xreplace(constants), draws=draws, written=written, weight=weight)

    def expectation(self) -> Quantity:
        """E[cost]."""
        return self._quantity("the expectation", questions.expectation_question)

    def variance(self) -> Quantity:
        """E[cost²] − E[cost]², the variance of the cost itself.

        >>> import symgrad as sg
        >>> sg.Problem("Poisson(r)", "3*x").variance().formula
        9*r
        """
        return self._quantity("the variance", questions.variance_question)

    @overload
    def gradient(self, wrt: ParameterName) -> Quantity: ...
    @overload
    def gradient(self, wrt: ParameterNames) -> np.ndarray: ...
    def gradient(self, wrt: Wrt) -> Quantity | np.ndarray:
        """The derivative of E[cost] in the parameter `wrt`, which may stand in the measure, the cost or both.

        It is a Quantity. For a list of parameters it is a NumPy array of them.
        """
        found = [
            self._quantity("the gradient", questions.gradient_question, theta)
            for theta in self._objective.parameters_in(wrt)
        ]
        return quantity_array((len(found),), found.__getitem__) if is_list(wrt) else found[0]

    @overload
    def hessian(self, wrt: ParameterName) -> Quantity: ...
    @overload
    def hessian(self, wrt: ParameterNames) -> np.ndarray: ...
    def hessian(self, wrt: Wrt) -> Quantity | np.ndarray:
        """The second derivative of E[cost] in one parameter; for a list, the array of all second derivatives.

        >>> import symgrad as sg
        >>> problem = sg.Problem("Normal(mu, s)", "x**4")
        >>> problem.hessian("mu").formula, problem.hessian(["mu", "s"])[0, 1].formula
        (12*mu**2 + 12*s**2, 24*mu*s)
        """
        thetas = self._objective.parameters_in(wrt)

        def entry(*index: int) -> Quantity:
            pair = (thetas[i] for i in sorted(index))
            return self._quantity("the second derivative", questions.hessian_question, *pair)

        return quantity_array((len(thetas),) * 2, entry) if is_list(wrt) else entry(0, 0)

    @overload
    def estimator(self, name: str, *, wrt: ParameterName, **options: object) -> Estimator[Quantity]: ...
    @overload
    def estimator(self, name: str, *, wrt: ParameterNames, **options: object) -> Estimator[np.ndarray]: ...
    def estimator(self, name: str, *, wrt: Wrt, **options: object) -> Estimator:
        """The named estimator of the gradient in `wrt`, a parameter or a list. One that does not apply is refused.

        Args:
            options: `samples` averages that many draws, and may be a name such as "N". `detach_log_p` holds the
                parameters fixed inside the cost's `log_p`. `score` and `hybrid` take `baseline`, `gumbel-softmax`
                takes `temperature` and `hard`, and `surrogate` takes `loss` and `reparameterized`. `label`, such as
                "GRPO", names it in titles and tables.
        """
        self._refuse_if_conditional()
        label = options.pop("label", "")
        if not isinstance(label, str):
            raise InputError(f"A label must be some text, such as 'GRPO'; got {label!r}.")
        with exclusive("Building the estimator"):
            read_options, thetas = estimators.read_options(name, options), self._objective.parameters_in(wrt)
            objective = self._differentiable_in(thetas)
            added = estimators.option_parameters(read_options, objective)
            names = FreshSymbols([*objective.names, *added, objective.cost_name])
            g = names("g")
            called = [names(f"{g}_{theta}") for theta in thetas] if len(thetas) > 1 else [g]
            entries, runs = estimators.build(name, objective, thetas, names, read_options)
            question = questions.estimator_question(objective, thetas, entries, options, added)
        moments, wrt = EstimatorMoments(entries, called, g, runs), thetas if is_list(wrt) else thetas[0]
        recipe = partial(_problem_at, self._objective, thetas), methodcaller("estimator", name, wrt=wrt, **options)
        return Estimator(name, wrt, moments, question, label, recipe)

    def estimators(self, wrt: Wrt) -> tuple[str, ...]:
        """The names of the estimators that apply to the gradient in `wrt` and need no options.

        `hybrid` is listed only where it differs from both `score` and `pathwise`.
        """

        def applies(name: str) -> bool:
            try:
                return bool(self.estimator(name, wrt=wrt))
            except InputError:
                return False

        return tuple(filter(applies, estimators.usual(self._objective, self._objective.parameters_in(wrt))))

    def compare(
        self,
        wrt: Wrt,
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
        self._refuse_if_conditional()
        return compare(self, wrt, at, estimators, relative_error, digits, method, progress)

    def crossover(
        self,
        first: Choice,
        second: Choice,
        *,
        wrt: Wrt,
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
        self._refuse_if_conditional()
        return crossover(self, (first, second), wrt, over, at, by, digits, method, points, progress)

    def score(self, wrt: str | sp.Symbol) -> Quantity:
        """The score ∂ log p(x)/∂wrt. Its `evaluate` takes a value of x too.

        >>> import symgrad as sg
        >>> sg.Problem("Poisson(r)", "x").score("r").formula
        (-r + x)/r
        """
        self._refuse_if_conditional()
        return self._quantity("the score", questions.score_question, self._objective.parameter(wrt))

    def sample_derivative(self, wrt: str | sp.Symbol, *, variable: str | sp.Symbol | None = None) -> Quantity:
        """dx/d(wrt) = −∂F/p, the derivative that a reparameterised sampler gives its draw x.

        Args:
            variable: Which draw, where `wrt` moves several.

        >>> import symgrad as sg
        >>> print(sg.Problem("Gamma(a, rate=1)", "x").sample_derivative("a").evaluate({"a": 1, "x": 1}))
        1.17356302722473
        """
        self._refuse_if_conditional()
        theta, name = self._objective.parameter(wrt), None if variable is None else name_of(variable)
        return self._quantity("the sample's derivative", questions.sample_derivative_question, theta, name)


def _problem_at(objective: Objective, thetas: Iterable[object], point: Point) -> Problem:
    """The problem with the point's values in its laws, but for those of the `thetas` that it is differentiated in."""
    problem = object.__new__(Problem)
    problem._objective, problem._quantities = objective.with_values_in_laws(point, thetas), {}
    return problem


def _assumed(own: dict[sp.Symbol, sp.Expr]) -> tuple[Condition, ...]:
    """What the user's symbols declare. SymPy may have used it already, as in sqrt(k**2) = k."""
    found = []
    for parameter, declaring in own.items():
        declared = [word for word in _ASSUMPTIONS if getattr(declaring, f"is_{word}")]
        for word in declared[:1]:
            sign, relation = _ASSUMPTIONS[word]
            found.append(Condition(sign * parameter, relation, f"the symbol {parameter} is declared {word}"))  # type: ignore[arg-type]
        if declaring.is_integer:
            found.append(Condition(parameter, "whole", f"the symbol {parameter} is declared an integer"))
    return tuple(found)
