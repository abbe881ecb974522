"""A quantity over a grid of parameter values.

Whole arrays of points go first to the methods that take many at once: the closed form in ball arithmetic, and then
fixed quadrature rules. Each of those gives NaN wherever it is in any doubt, and such a point is evaluated on its own.
The result is an array of floats, or of Values that each say whether they are proven.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.floats import decimal_balls
from symgrad._balls.precision import bits_for, exclusive, working
from symgrad._base import clock, limits
from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError, NoAnswer, SymgradError
from symgrad._base.value import Value, with_error
from symgrad._gradients.evaluation.at_point import admits_proof, check_method
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.derived import Derived, value_at
from symgrad._gradients.evaluation.implicit_derivative import ImplicitDerivative
from symgrad._integrate.closed_form.cases import Case
from symgrad._symbolic.conditions import NEVER, Condition
from symgrad._symbolic.reading import number

if TYPE_CHECKING:
    from symgrad._gradients.evaluation.batch import BatchIntegrals

DOUBLE_DIGITS = 16
_DOUBLE_BITS = 55  # a quarter of a unit in the last place, so that the nearest double is found but for near ties
_SMALLEST = 1e-300  # below this a double may have lost digits to underflow
_CHUNK = 1024  # points at a time: enough to make NumPy's calls cheap, and few enough to stay within the time limit
_QUIET = 4096  # a closed form takes no time worth reporting on up to this many points
_FORMULA_BITS = (128, 640)  # the second serves a formula that cancels
_TASKS = 64  # into which the single points are shared out among workers
_SURELY: dict[str, Callable[[arb], bool]] = {
    ">": lambda value: value > 0,
    ">=": lambda value: value >= 0,
    "!=": lambda value: value > 0 or value < 0,
    "==": arb.is_zero,
    "whole": arb.is_integer,
}


@dataclass(frozen=True)
class SweepOptions:
    """The keywords of `Quantity.sweep`. With `as_values`, the results are Values and not floats."""

    digits: int
    method: str
    jobs: int
    executor: Executor | None
    progress: Callable[[int, int], object] | None
    on_refusal: Callable[[SymgradError], object] | None
    as_values: bool = False

    def __post_init__(self) -> None:
        check_method(self.method)
        if self.as_values:
            bits_for(self.digits)
        else:
            limits.whole_number("digits, for a sweep's float64 values,", self.digits, 1, DOUBLE_DIGITS)
        limits.whole_number("jobs", self.jobs, 1, 1024)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise InputError(f"The executor must be a concurrent.futures.Executor; got {self.executor!r}.")
        for name, function in (("progress", self.progress), ("on_refusal", self.on_refusal)):
            if function is not None and not callable(function):
                raise InputError(f"{name} must be a function, such as print; got {function!r}.")

    @property
    def float_digits(self) -> int:
        """The digits that a float must have. One that becomes a Value has one more, so that it rounds rightly."""
        return self.digits + 1 if self.as_values else self.digits

    @property
    def bits(self) -> int:
        """The relative accuracy that leaves each float within half a unit of its last digit."""
        digits = self.float_digits
        return _DOUBLE_BITS if digits == DOUBLE_DIGITS else math.ceil(digits * math.log2(10)) + 1


class Sweeper:
    """Keeps what is compiled for one quantity from sweep to sweep."""

    def __init__(self, closed: ClosedForm) -> None:
        self.closed, self.question = closed, closed.question
        self._programs: dict[tuple[Condition, ...], BallFunction] = {}
        self._batches: dict[bool, BatchIntegrals | None] = {}

    def run(self, at: Mapping[Any, Any], options: SweepOptions) -> np.ndarray:
        shape, columns, mask = self._grid(at)
        results = np.full(math.prod(shape), None if options.as_values else np.nan)
        waiting = np.ones(results.size, dtype=bool) if mask is None else ~mask.ravel()
        size, done, report = int(waiting.sum()), 0, options.progress or (lambda *_: None)
        for rows in np.split(np.flatnonzero(waiting), range(_CHUNK, size, _CHUNK)) if size else ():
            for method in self._array_methods(options):
                floats = np.full(rows.size, np.nan)
                with exclusive("The sweep"), suppress(NoAnswer):  # a part that has no form for arrays
                    floats = method([c if c.ndim == 0 else c.flat[rows] for c in columns], rows.size, options)
                by_formula = method == self._by_formula
                if options.as_values and not by_formula:
                    floats[abs(floats) < _SMALLEST] = np.nan
                found, floats, rows = rows[~np.isnan(floats)], floats[~np.isnan(floats)], rows[np.isnan(floats)]
                results[found] = self._as_values(floats, by_formula, options) if options.as_values else floats
                waiting[found], done = False, done + found.size
                if found.size and (size > _QUIET or method == self._by_rules):
                    report(done, size)
                if not rows.size:
                    break
        left = np.flatnonzero(waiting)
        points = (
            dict(zip(self.question.parameters, (c[()] if c.ndim == 0 else c.flat[i] for c in columns), strict=True))
            for i in left
        )
        for count, (position, outcome) in enumerate(self._one_by_one(points, left.size, options), 1):
            if not isinstance(outcome, SymgradError):
                results[left[position]] = outcome
            elif options.on_refusal:
                options.on_refusal(outcome)
            report(done + count, size)
        return results.reshape(shape) if mask is None else np.ma.masked_array(results.reshape(shape), mask)

    def _array_methods(self, options: SweepOptions) -> Iterator[Callable[..., np.ndarray]]:
        is_pointwise = isinstance(self.closed, Derived) or NEVER in self.question.requirements
        if options.float_digits > DOUBLE_DIGITS or is_pointwise:
            return
        # A point that the formula leaves, as where it is 0/0, can often be proven on its own. Only a Value shows that.
        with exclusive("The sweep"):
            seeks_proof = options.as_values and options.method == "auto" and self.closed.cases_for("auto")
        if options.method == "auto" and not seeks_proof:
            yield self._by_implicit_rule
        if options.method in ("auto", "formula") and (admits_proof(self.question) or not options.as_values):
            yield self._by_formula
        if options.method in ("auto", "quadrature") and options.executor is None and not seeks_proof:
            yield self._by_rules

    def _as_values(self, floats: np.ndarray, by_formula: bool, options: SweepOptions) -> list[Value]:
        share = 2.0**-52 + (0 if by_formula else 10.0**-options.float_digits)
        method, cause = "formula" if by_formula else "quadrature", self.closed.cause
        return [
            with_error(x, abs(x) * share, options.digits, proven=by_formula, method=method, note=cause if x else "")
            for x in floats.tolist()
        ]

    def _grid(self, at: Mapping[Any, Any]) -> tuple[tuple[int, ...], list[np.ndarray], np.ndarray | None]:
        """The shape, for each parameter its one value or a view of that shape, and the mask if any array has one."""
        given = self.question.given(at)
        try:
            sizes = [len(value) for value in given.values() if isinstance(value, range)]
            arrays = (
                []
                if max(sizes, default=0) > limits.GRID_POINTS
                else [as_array(v, f"The values of {name}", keep_mask=True) for name, v in given.items()]
            )
            shape = np.broadcast_shapes(*(array.shape for array in arrays))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"The parameter values do not broadcast to one grid: {error}") from None
        if (size := max(math.prod(shape), *sizes, 0)) > limits.GRID_POINTS:
            raise InputError(
                f"The grid has {size:,} points, past the limit of {limits.GRID_POINTS:,}. Sweep it in parts."
            )
        for name, array in zip(given, arrays, strict=True):
            if array.dtype.kind == "f" and not np.ma.filled(np.isfinite(array), True).all():
                raise InputError(f"The values of {name} must be finite, but they hold NaN or an infinity.")
        masks = [np.broadcast_to(np.ma.getmaskarray(x), shape) for x in arrays if isinstance(x, np.ma.MaskedArray)]
        columns = [x if x.ndim == 0 else np.broadcast_to(x, shape) for x in map(np.ma.getdata, arrays)]
        return shape, columns, np.asarray(np.any(masks, axis=0)) if masks else None

    def _inputs(self, columns: list[np.ndarray]) -> list[Any]:
        return [_balls(column, name) for name, column in zip(self.question.parameters, columns, strict=True)]

    @cached_property
    def _implicit(self) -> ImplicitDerivative | None:
        return ImplicitDerivative.of(self.question)

    def _by_implicit_rule(self, columns: list[np.ndarray], size: int, options: SweepOptions) -> np.ndarray:
        """A draw's derivative in a shape goes first, since its closed form is slow at large shapes."""
        values = np.full(size, np.nan)
        if self._implicit:
            inputs = self._inputs(columns)
            if (valid := self._surely(self.question.requirements, inputs, size)).any():
                values[valid] = self._implicit(_at(inputs, valid), int(valid.sum()), options.float_digits)
        return values

    def _by_formula(self, columns: list[np.ndarray], size: int, options: SweepOptions) -> np.ndarray:
        values, cases = np.full(size, np.nan), self.closed.cases_for(options.method)
        for bits in _FORMULA_BITS if cases else ():
            if not (waiting := np.isnan(values)).any():
                break
            with working(bits):
                inputs = self._inputs([column if column.ndim == 0 else column[waiting] for column in columns])
                values[waiting] = self._in_cases(cases or [], inputs, int(waiting.sum()), options)
        return values

    def _in_cases(self, cases: list[Case], inputs: list[Any], size: int, options: SweepOptions) -> np.ndarray:
        def within(case: Case) -> np.ndarray:
            return self._surely((*case.when, *case.conditions), inputs, size)

        values, valid = np.full(size, np.nan), self._surely(self.question.requirements, inputs, size)
        smallest = _SMALLEST if options.as_values else 0
        for guard in self.closed.guards:
            valid &= np.any([within(case) for case in guard or ()], axis=0)
        for case in cases:
            if (mask := valid & within(case)).any():
                (found,) = self.closed.program(case)(*_at(inputs, mask))
                values[mask] = [_double(x, smallest) for x in (found if isinstance(found, np.ndarray) else [found])]
        return values

    def _by_rules(self, columns: list[np.ndarray], size: int, options: SweepOptions) -> np.ndarray:
        question, values = self.question, np.full(size, np.nan)
        shortcut = question.shortcut if options.method == "auto" else None
        if bool(shortcut) not in self._batches:
            from symgrad._gradients.evaluation.batch import BatchIntegrals  # loads cubature, which a formula spares

            self._batches[bool(shortcut)] = BatchIntegrals.of(question, shortcut or question.plan)
        if batch := self._batches[bool(shortcut)]:
            valid = (
                self._surely(batch.conditions, self._inputs(columns), size) if batch.conditions else np.isnan(values)
            )
            if valid.any():  # doubles stay as they are, since most of them are never needed as balls
                given = zip(question.parameters, (c[valid] if c.ndim else c[None] for c in columns), strict=True)
                inputs = [column if column.dtype == np.float64 else _balls(column, name) for name, column in given]
                values[valid] = batch(inputs, int(valid.sum()), options.bits)
        return values

    def _surely(self, conditions: tuple[Condition, ...], inputs: list[Any], size: int) -> np.ndarray:
        if conditions not in self._programs:
            self._programs[conditions] = BallFunction(self.question.parameters, [c.expr for c in conditions])
        mask = np.ones(size, dtype=bool)
        for condition, found in zip(conditions, self._programs[conditions](*inputs), strict=True):
            test = _SURELY[condition.relation]
            mask &= [test(value) for value in found] if isinstance(found, np.ndarray) else test(found)
        return mask

    def _one_by_one(
        self, points: Iterator[dict[sp.Symbol, Any]], size: int, options: SweepOptions
    ) -> Iterator[tuple[int, Value | float | SymgradError]]:
        executor: Any = options.executor
        if hasattr(executor, "get_executor"):  # a Dask client, whose own futures are not Python's
            executor = executor.get_executor()
        settings = options.digits, options.method, options.as_values, options.on_refusal is not None
        if size < 2 or (executor is None and options.jobs == 1):
            yield from enumerate(_at_point(self.closed, point, *settings) for point in points)
            return
        batch, listed = math.ceil(size / _TASKS), list(points)
        with _pool(executor, options.jobs) as pool:
            task = (_at_points, self.closed, settings, clock.allowed_seconds())
            futures = {pool.submit(*task, listed[i : i + batch]): i for i in range(0, size, batch)}
            try:
                for future in as_completed(futures):
                    yield from enumerate(future.result(), futures[future])
            finally:
                for future in futures if executor is not None else ():  # our own pool is ended whole
                    future.cancel()


@contextmanager
def _pool(executor: Executor | None, jobs: int) -> Iterator[Executor]:
    if executor is not None:
        yield executor
        return
    import loky  # its workers do not import the user's script, so that needs no __main__ guard

    pool = loky.ProcessPoolExecutor(jobs)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _at(inputs: list[Any], mask: np.ndarray) -> list[Any]:
    return [each[mask] if isinstance(each, np.ndarray) else each for each in inputs]


def _balls(column: np.ndarray, name: sp.Symbol) -> Any:
    if column.ndim == 0:
        return ball(number(column[()], f"The value of {name}"))
    if column.dtype == np.float64:
        return decimal_balls(column)
    return np.array([ball(number(value, f"Each value of {name}")) for value in column], dtype=object)


def _double(value: arb, smallest: float) -> float:
    if value.is_zero():
        return 0.0
    is_sure = value.is_finite() and value.rel_accuracy_bits() >= _DOUBLE_BITS + 5
    return result if is_sure and smallest <= abs(result := float(value)) < math.inf else math.nan


def _at_point(
    closed: ClosedForm, at: dict[sp.Symbol, Any], digits: int, method: str, as_value: bool, goes_on: bool
) -> Value | float | SymgradError:
    """The value. A refusal names the point, and is returned if the sweep `goes_on`."""
    try:
        with exclusive("One point of the sweep"):
            value = value_at(*closed.valid_at(at), digits, method)
        if not as_value and math.isinf(float(value)) and value.value not in (math.inf, -math.inf):
            raise NoAnswer(f"The value {value} is finite, but too large for a double. Use `evaluate`.")
    except SymgradError as error:
        place = ", ".join(f"{key} = {x}" for key, x in at.items())
        refusal = type(error)(f"At {place}: {error}" if place else str(error))
        if not goes_on:
            raise refusal from None
        return refusal
    return value if as_value else float(value)


def _at_points(
    closed: ClosedForm, settings: tuple[int, str, bool, bool], seconds: float, points: list[dict[sp.Symbol, Any]]
) -> list[Value | float | SymgradError]:
    with clock.time_limit(seconds):
        return [_at_point(closed, point, *settings) for point in points]
