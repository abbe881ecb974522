"""One exact quantity: its formula, its digits and its derivation."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import cached_property
from numbers import Real
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symgrad._balls.lambdify import lambdified
from symgrad._balls.precision import exclusive
from symgrad._base.errors import NoAnswer, OutOfTime, SymgradError
from symgrad._base.value import Value
from symgrad._gradients.derivations import derivation_layout, derived_layout
from symgrad._gradients.evaluation.at_point import check_method
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.derived import Combination, Derived, constant, value_at
from symgrad._gradients.evaluation.sweep import DOUBLE_DIGITS, Sweeper, SweepOptions
from symgrad._gradients.question import Question
from symgrad._gradients.requirements import pruned
from symgrad._gradients.search.optimum import Optimum, optimum
from symgrad._gradients.search.span import counts_of
from symgrad._gradients.series.power_series import PowerSeries
from symgrad._render import Block, markdown
from symgrad._render.derivation import Derivation
from symgrad._render.shown import Shown
from symgrad._symbolic.functions import plain
from symgrad._symbolic.reading import number
from symgrad._symbolic.steps import Display, Prose, Section


def _arithmetic(word: str, *, reflected: bool = False) -> Callable[["Quantity", Any], "Quantity"]:
    def apply(self: "Quantity", other: Any) -> "Quantity":
        if not isinstance(other, Quantity | Real | sp.Expr):
            return NotImplemented
        with exclusive(f"Setting up the {word}"):
            second = other.closed_form if isinstance(other, Quantity) else constant(number(other, "The other operand"))
            operands = (second, self.closed_form) if reflected else (self.closed_form, second)
            return Quantity(Combination(word, *operands))

    return apply


class Quantity(Shown):
    """An expectation, a gradient or a moment of an estimator. `Problem` and `Estimator` make these.

    Quantities and numbers can be added, subtracted, multiplied and divided, which gives another.

    >>> import symgrad as sg
    >>> variance = sg.Problem("Normal(mu, sigma)", "(x - k)**2").estimator("pathwise", wrt="sigma").variance()
    >>> variance.formula
    8*sigma**2 + 4*(-k + mu)**2
    >>> print(variance.evaluate({"mu": 1, "sigma": "1/3", "k": 0.1}, digits=20))
    4.1288888888888888889
    """

    def __init__(self, question: Question | ClosedForm) -> None:
        # Comparisons, plots and assertions build on these two. Their types are the engine's, and may change.
        self.closed_form = question if isinstance(question, ClosedForm) else ClosedForm(question)
        self.question = self.closed_form.question
        self._sweeper = Sweeper(self.closed_form)

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantity, (self.closed_form,)

    __add__, __radd__ = _arithmetic("sum"), _arithmetic("sum", reflected=True)
    __sub__, __rsub__ = _arithmetic("difference"), _arithmetic("difference", reflected=True)
    __mul__, __rmul__ = _arithmetic("product"), _arithmetic("product", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("ratio"), _arithmetic("ratio", reflected=True)

    def __neg__(self) -> "Quantity":
        return -1 * self

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names that `evaluate` and `sweep` need values for."""
        return tuple(parameter.name for parameter in self.question.parameters)

    @property
    def counts(self) -> tuple[str, ...]:
        """Those of the `parameters` that must be whole numbers, such as the K of z[K]."""
        return tuple(parameter.name for parameter in counts_of(self.question))

    @cached_property
    def formula(self) -> sp.Expr | None:
        """A plain, real SymPy expression in the problem's symbols, or None if no rule gives a closed form."""
        with exclusive("Deriving the formula"):
            formula = self.closed_form.formula
            return None if formula is None else plain(formula, self.question.symbols)

    @cached_property
    def conditions(self) -> sp.Basic:
        """Where the formula holds, as a SymPy condition. Without a formula, where the problem is valid."""
        with exclusive("Deriving the formula"):
            found = [
                *(condition.relational() for condition in pruned(self.question.requirements)),
                *self.closed_form.conditions,
            ]
            return sp.And(*(plain(condition, self.question.symbols) for condition in found))

    @cached_property
    def derivation(self) -> Derivation:
        """The steps that produced the formula, or that lead to the integral where there is none."""
        return self.derive()

    def derive(self, at: Mapping[Any, Any] | None = None, *, digits: int = 15) -> Derivation:
        """The derivation. With `at`, it ends by checking the formula against quadrature at that point."""
        check = None
        if at is not None:
            values = [self.evaluate(at, digits=digits)]
            if values[0].method == "formula" and mpmath.isfinite(values[0].value):
                try:
                    values.append(self.evaluate(at, digits=digits, method="quadrature"))
                except NoAnswer as refusal:  # the formula's digits stand without the check
                    if isinstance(refusal, OutOfTime):
                        raise
        with exclusive("Writing the derivation"):
            check = None if at is None else (self.question.point(at), values)
            return Derivation(derived_layout.derivation(self.closed_form, check))

    def evaluate(self, at: Mapping[Any, Any] | None = None, digits: int = 15, method: str = "auto") -> Value:
        """The value at one point, to `digits` significant digits.

        Args:
            at: A value for each parameter, by name or by symbol. 0.1, "0.1" and "1/10" all mean one tenth.
            method: "auto" takes the formula if there is one. "formula" and "certified" give proven digits;
                "quadrature" integrates the definition and uses no closed form.
        """
        check_method(method)
        with exclusive(f"Evaluating {self.question.subject}"):
            return value_at(*self.closed_form.valid_at(at), digits, method)

    def sweep(
        self,
        at: Mapping[Any, Any],
        *,
        digits: int | None = None,
        method: str = "auto",
        jobs: int = 1,
        executor: Executor | None = None,
        progress: Callable[[int, int], object] | None = None,
        on_refusal: Callable[[SymgradError], object] | None = None,
    ) -> np.ndarray:
        """The values over a grid, as a float64 array. The entries of `at` broadcast, and a mask carries over.

        Args:
            digits: How many significant digits must be right, up to 16. By default the values are right to double
                precision. Where there is no formula, 10 digits or fewer are many times quicker.
            jobs: How many processes share the points that have to be evaluated one by one.
            executor: Runs each point that has no formula, and may be a Dask client.
            progress: Is called with the number of points done and their total, as a long sweep goes on.
            on_refusal: Is called with the error of each point that is refused, which names the point. Its value is
                then NaN, and the sweep goes on. Without it, the first such error is raised.

        >>> import symgrad as sg
        >>> sg.Problem("Normal(0, s)", "x**2").expectation().sweep({"s": [1, 2, 3]})
        array([1., 4., 9.])
        >>> mean, refusals = sg.Problem("Normal(0, s)", "softplus(x)").expectation(), []
        >>> mean.sweep({"s": [1, 0]}, digits=8, on_refusal=refusals.append)
        array([0.80605918,        nan])
        >>> str(refusals[0])[:8]
        'At s = 0'
        """
        digits = DOUBLE_DIGITS if digits is None else digits
        return self._sweeper.run(at, SweepOptions(digits, method, jobs, executor, progress, on_refusal))

    def evaluate_grid(
        self,
        at: Mapping[Any, Any],
        *,
        digits: int = 15,
        method: str = "auto",
        jobs: int = 1,
        executor: Executor | None = None,
        progress: Callable[[int, int], object] | None = None,
        on_refusal: Callable[[SymgradError], object] | None = None,
    ) -> np.ndarray:
        """As `sweep`, but each point is a Value, with any number of digits and its own proof. A refused one is None.

        >>> import symgrad as sg
        >>> sg.Problem("Normal(0, s)", "x**2").expectation().evaluate_grid({"s": [1, "1/3"]}, digits=4).tolist()
        [<1.000 (formula, proven)>, <0.1111 (formula, proven)>]
        """
        return self._sweeper.run(at, SweepOptions(digits, method, jobs, executor, progress, on_refusal, as_values=True))

    def series(
        self, parameter: str | sp.Symbol, point: object, *, terms: int = 2, at: Mapping[Any, Any] | None = None
    ) -> "PowerSeries[Quantity]":
        """The first `terms` terms that are not 0 of the expansion in powers of a parameter.

        Args:
            point: "inf", or 0, which is approached from above.
            at: A point for the other parameters, where the form of the series depends on them.

        >>> import symgrad as sg
        >>> found = sg.Problem({"z[K]": "Exponential(rate=1)"}, "log(sum(z)/K)").expectation().series("K", "inf")
        >>> found.formula, found.coefficient(-2).formula
        (-1/(2*K) - 1/(12*K**2), -1/12)
        """
        return PowerSeries(self.closed_form, parameter, point, terms, at, Quantity)

    def minimize(
        self,
        *,
        over: Mapping[Any, Any],
        at: Mapping[Any, Any] | None = None,
        digits: int = 6,
        method: str = "auto",
        points: int = 17,
    ) -> Optimum:
        """The global minimum as one parameter runs over a closed range. A count runs over the whole numbers.

        Args:
            over: One parameter and the ends of its range. `at` gives the others.
            points: Where no formula proves that the minimum is global, a scan starts from this many.

        >>> import symgrad as sg
        >>> variance = sg.Problem("Normal(m, 1)", "x**2").estimator("score", wrt="m", baseline="b").variance()
        >>> best = variance.minimize(over={"b": (0, 10)}, at={"m": 1}, digits=3)
        >>> print(best.location, best.value, best.proven_global)
        4.00 14.0 True
        """
        return optimum(self.closed_form, 1, over, at, digits, method, points)

    def maximize(
        self,
        *,
        over: Mapping[Any, Any],
        at: Mapping[Any, Any] | None = None,
        digits: int = 6,
        method: str = "auto",
        points: int = 17,
    ) -> Optimum:
        """The global maximum, as for `minimize`.

        >>> import symgrad as sg
        >>> print(sg.Problem("Bernoulli(p)", "x").variance().maximize(over={"p": (0, 1)}).location)
        0.500000
        """
        return optimum(self.closed_form, -1, over, at, digits, method, points)

    def lambdify(self, module: str = "mpmath") -> Callable[..., Any]:
        """The formula as a function of the `parameters`, in that order or by name. It holds under `conditions`.

        Args:
            module: With "mpmath" the function is right to mpmath's working precision, however the formula cancels.
                With "numpy" it takes arrays, and is plain float64 arithmetic; `sweep` vouches for its digits instead.

        >>> import symgrad as sg
        >>> mean = sg.Problem("Normal(mu, sigma)", "relu(x)").expectation().lambdify("numpy")
        >>> mean(mu=0, sigma=[1, 2]).round(6)
        array([0.398942, 0.797885])
        """
        with exclusive("Deriving the formula"):
            if (formula := self.closed_form.formula) is None:
                raise NoAnswer(f"No rule gives {self.question.subject} in closed form. Use `evaluate` or `sweep`.")
            return lambdified(formula, self.question.parameters, module)

    def _block(self) -> Block:
        with exclusive("Deriving the formula"):
            return Section(Prose(""), tuple(derived_layout.result(self.closed_form)))

    def _repr_latex_(self) -> str | None:
        with exclusive("Deriving the formula"):
            if not isinstance(self.closed_form, Derived) and derivation_layout.is_too_long(self.closed_form):
                return None
            return markdown(Display(self.question.name, derivation_layout.expression(self.closed_form)))
