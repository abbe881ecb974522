"""An estimator of a gradient: its moments, its expression and its draws."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from operator import itemgetter, methodcaller
from typing import Any, Generic, TypeVar, cast

import numpy as np
import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._gradients.derivations import derivation_layout
from symgrad._gradients.derivations.notation import EstimatorDraw
from symgrad._gradients.estimators import TITLES
from symgrad._gradients.evaluation.closed_form import ClosedForm, Recipe
from symgrad._gradients.moments import SNR, EstimatorMoments, Plans
from symgrad._gradients.one_draw import OneDraw
from symgrad._gradients.quantity import Quantity
from symgrad._gradients.quantity_array import quantity_array
from symgrad._gradients.question import Diagnosis, Question, gradient_plan
from symgrad._probability.plan import Plan
from symgrad._render.shown import Shown
from symgrad._symbolic.steps import ExplanationBlock, Prose, Section

Entries = TypeVar("Entries", bound=Quantity | np.ndarray)  # for one parameter, and for a list


class Estimator(Shown, Generic[Entries]):
    """One estimator of a gradient. `Problem.estimator` makes these.

    Where `wrt` is a list, the estimator is a vector whose entries come from the same draws. Its `mean`, `bias`,
    `central_moment` and `baseline` are then NumPy arrays with a Quantity for each parameter.

    Attributes:
        name: Such as "pathwise".
        label: What titles call it, if the user has said.
        wrt: The name of the parameter, or a tuple of the names.
        evaluations: How often one draw of it evaluates the cost or the cost's derivative.

    >>> import symgrad as sg
    >>> estimator = sg.Problem("Uniform(0, t)", "x").estimator("score", wrt="t")
    >>> estimator.bias().formula, estimator.variance().formula
    (-1, 1/12)
    """

    def __init__(
        self,
        name: str,
        wrt: sp.Symbol | Sequence[sp.Symbol],
        moments: EstimatorMoments,
        question: Question,
        label: str,
        recipe: Recipe,
    ) -> None:
        self._is_vector = not isinstance(wrt, sp.Symbol)
        self._thetas = tuple(wrt) if self._is_vector else (wrt,)
        self.name, self.label = name, label
        self.wrt: Any = tuple(theta.name for theta in self._thetas) if self._is_vector else self._thetas[0].name
        places = frozenset().union(*(entry.places for entry in moments.entries))
        evaluations = moments.runs * (len(places) or moments.entries[0].evaluations)
        self.evaluations: Any = int(evaluations) if evaluations.is_Integer else evaluations.xreplace(question.symbols)
        self._moments, self._question, self._recipe = moments, question, recipe
        self._quantities: dict[object, Quantity] = {}

    def _called(self, indices: Sequence[int]) -> Prose:
        thetas = derivation_layout.listed([self._thetas[i] for i in indices])
        if self.name == "surrogate" and not self.label:
            return Prose("loss's gradient in {}", thetas)
        return Prose("{} estimator for {}", self.label or TITLES.get(self.name, self.name), thetas)

    @cached_property
    def _every(self) -> tuple[int, ...]:
        return tuple(range(len(self._thetas)))

    def _explanation(self, indices: Sequence[int]) -> tuple[ExplanationBlock, ...]:
        moments, blocks = self._moments, list[ExplanationBlock]()
        for i in indices:
            entry = moments.entries[i]
            draw = EstimatorDraw(
                moments.names[i],
                entry.expr,
                theta=self._thetas[i],
                compact=entry.compact,
                notation=entry.notation,
                centred=entry.centred,
                in_loss=entry.in_loss,
            )
            blocks += [*entry.explanation, Prose("One draw of it is"), draw]
        if moments.runs != 1:
            blocks.append(Prose("It averages {} independent copies of this.", moments.runs))
        return tuple(blocks)

    def _block(self) -> Section:
        statement = derivation_layout.statement(self._question.objective)
        return Section(Prose("The {}", self._called(self._every)), (statement, *self._explanation(self._every)))

    def _plans(self, moment: str, *arguments: int) -> Plans:
        """`moment` names a method of EstimatorMoments. The bias and the mse are held against the true gradient."""
        gradient = partial(gradient_plan, self._question.objective)
        if moment == "bias":
            return self._moments.bias(arguments[0], gradient(self._thetas[arguments[0]]))
        if moment == "mse":
            return self._moments.mse(list(map(gradient, self._thetas)))
        return getattr(self._moments, moment)(*arguments)

    def _quantity(self, word: str, indices: Sequence[int], moment: str, *arguments: int) -> Quantity:
        key, with_cause = (word, tuple(indices)), moment == "bias"
        if key not in self._quantities:
            with exclusive(f"Setting up the {word}"):
                plan, shortcut = self._plans(moment, *arguments)
                diagnosis = self._diagnosis(indices[0]) if with_cause else None
            recipe: Recipe = (*self._recipe, methodcaller("_quantity", word, indices, moment, *arguments))
            indices = sorted(set(indices))
            question = replace(
                self._question,
                plan=plan,
                shortcut=shortcut,
                subject=f"the {word}",
                title=Prose("{} of the {}", word.capitalize(), self._called(indices)),
                explanation=self._explanation(indices),
                cause=self._moments.entries[indices[0]].bias if with_cause and not diagnosis else "",
                diagnosis=diagnosis,
                is_ratio=plan.definitions[-1].name.func == SNR,
            )
            self._quantities[key] = Quantity(ClosedForm(question, recipe))
        return self._quantities[key]

    def _diagnosis(self, i: int) -> Diagnosis | None:
        if (suspects := self._moments.entries[i].suspects) is None:
            return None
        gradient, remainders = gradient_plan(self._question.objective, self._thetas[i]), {}
        for suspect in suspects:
            with suppress(InputError):  # past a limit, so it cannot be checked
                remainders[suspect.cause] = self._moments.bias_left_by(i, suspect, gradient)
        return Diagnosis(self._thetas[i], gradient, remainders)

    def _each(self, word: str, moment: str, *arguments: int) -> Entries:
        def entry(i: int) -> Quantity:
            return self._quantity(word, [i], moment, i, *arguments)

        return cast(Entries, quantity_array((len(self._thetas),), entry) if self._is_vector else entry(0))

    def mean(self) -> Entries:
        """E[g], where g is one draw of the estimator. It is a Quantity, or an array of them."""
        return self._each("mean", "mean")

    def bias(self) -> Entries:
        """E[g] minus the true gradient. Where that is not zero, the `note` of its value gives any known cause."""
        return self._each("bias", "bias")

    def variance(self) -> Quantity:
        """E[g²] − E[g]², which for several parameters is summed over them: the trace of the covariance.

        With `samples=N`, it is that of the average of N draws.
        """
        return self._quantity("variance", self._every, "variance")

    def covariance(self) -> np.ndarray:
        """The matrix of E[gᵢ·gⱼ] − E[gᵢ]·E[gⱼ], as an array of quantities.

        >>> import symgrad as sg
        >>> both = sg.Problem("Normal(mu, s)", "x**2").estimator("pathwise", wrt=["mu", "s"])
        >>> both.covariance()[0, 1].formula
        4*mu*s
        """

        def entry(i: int, j: int) -> Quantity:
            pair = min(i, j), max(i, j)
            return self._quantity("covariance", pair, "covariance", *pair)

        return quantity_array((len(self._thetas),) * 2, entry)

    def mse(self) -> Quantity:
        """The mean squared error, bias² + variance, summed over the parameters."""
        return self._quantity("mean squared error", self._every, "mse")

    def snr(self) -> Quantity:
        """The signal-to-noise ratio: the Euclidean length of the mean, over the square root of `variance`.

        >>> import symgrad as sg
        >>> print(sg.Problem("Normal(mu, 1)", "x**2").estimator("pathwise", wrt="mu").snr().evaluate({"mu": -3}, 3))
        3.00
        """
        return self._quantity("signal-to-noise ratio", self._every, "snr")

    def central_moment(self, order: int) -> Entries:
        """E[(g − E[g])**order], for an order from 2 to 16."""
        order = limits.whole_number("order", order, 2, 16)
        return self._each(f"central moment of order {order}", "central_moment", order)

    def baseline(self) -> Entries:
        """The baseline b of `score-mean-baseline` or `score-optimal-baseline`."""
        if self.name not in ("score-mean-baseline", "score-optimal-baseline"):
            raise InputError(f"{self.name} derives no baseline. Use score-mean-baseline or score-optimal-baseline.")
        return self._each("baseline", "baseline")

    @cached_property
    def _one_draw(self) -> OneDraw:
        constants = {}
        for entry in self._moments.entries:
            for k, constant in enumerate(entry.constants, 1):
                plan, subject = Plan(entry.constants[:k]), constant.subject
                constants[constant.name] = (
                    constant,
                    Quantity(replace(self._question, plan=plan, subject=subject, caveat=None)),
                )
        return OneDraw(self._moments, self._question, list(constants.values()))

    @cached_property
    def expression(self) -> sp.Expr | sp.ImmutableMatrix:
        """One draw as plain SymPy, in the variables and the parameters. For a list of parameters it is a column.

        Copies and the draws of a group are indexed, as in z[i], inside a `Sum`. Printing the estimator says how any
        further noise is drawn. A baseline that has no formula stays a symbol.

        >>> import symgrad as sg
        >>> sg.Problem("Normal(mu, 1)", "cos(x)").estimator("score", wrt="mu").expression
        (-mu + x)*cos(x)
        """
        with exclusive("Writing the estimator out"):
            exprs = self._one_draw.expressions()
        return sp.ImmutableMatrix(exprs) if self._is_vector else exprs[0]

    def lambdify(self, module: str = "mpmath") -> Callable[..., Any]:
        """One draw as a function of the variables, in the order that they are drawn, and then of the parameters.

        Values may be given by name. A variable with copies takes a sequence, or an array with the copies on its last
        axis. For a list of parameters the function returns a tuple with a value for each.

        Args:
            module: "mpmath" is right to mpmath's working precision, and "numpy" takes arrays.

        >>> import symgrad as sg
        >>> g = sg.Problem("Normal(mu, 1)", "relu(x)**2").estimator("pathwise", wrt="mu").lambdify("numpy")
        >>> g(x=[-1, 3], mu=0)
        array([0., 6.])
        """
        with exclusive("Writing the estimator out"):
            return self._one_draw.function(module, tuple if self._is_vector else itemgetter(0))

    def sample(self, at: Mapping[Any, Any] | None = None, *, size: int = 1, seed: int = 0) -> np.ndarray:
        """`size` independent draws in float64, with a column for each parameter where `wrt` is a list.

        This is Monte Carlo. It reaches programs whose exact moments are refused, and no exact result uses it.

        >>> import symgrad as sg
        >>> draws = sg.Problem("Normal(mu, 1)", "x**2").estimator("score", wrt="mu").sample({"mu": 1}, size=10**5)
        >>> draws.shape, round(draws.mean())
        ((100000,), 2)
        """
        size = limits.whole_number("size", size, 1, limits.KEPT_DRAWS // len(self._thetas))
        rng = np.random.default_rng(limits.whole_number("seed", seed, 0, 2**128))
        draws = self._one_draw.sample(at, size, rng)
        return draws if self._is_vector else draws[:, 0]


def labelled(estimator: Estimator, label: str) -> Estimator:
    """The same estimator under that label."""
    if estimator.label == label:
        return estimator
    wrt = estimator._thetas if estimator._is_vector else estimator._thetas[0]
    return Estimator(estimator.name, wrt, estimator._moments, estimator._question, label, estimator._recipe)
