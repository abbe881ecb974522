"""A quantity over a grid of parameter values, right to double precision."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import exclusive, working
from symgrad._base import clock, limits
from symgrad._base.errors import InputError, NoAnswer, SymgradError
from symgrad._gradients.closed_form import ClosedForm
from symgrad._gradients.evaluation import evaluate
from symgrad._gradients.question import Question
from symgrad._integrate.closed_form.cases import Case
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.reading import number

Progress = Callable[[int, int], object]

_CHUNK, _DIGITS = 4096, 16
_SURELY: dict[str, Callable[[arb], bool]] = {
    ">": lambda value: value > 0,
    ">=": lambda value: value >= 0,
    "!=": lambda value: value > 0 or value < 0,
    "==": arb.is_zero,
    "whole": arb.is_integer,
}


class Sweeper:
    def __init__(self, closed: ClosedForm) -> None:
        self.closed, self.question = closed, closed.question
        self._programs: dict[tuple[Condition, ...], BallFunction] = {}

    def run(
        self, at: Mapping[Any, Any], method: str, jobs: int, executor: Executor | None, progress: Progress | None
    ) -> np.ndarray:
        shape, columns = self._grid(at)
        values = np.full(math.prod(shape), np.nan)
        for start in range(0, values.size if method in ("auto", "formula") else 0, _CHUNK):
            with exclusive("The sweep"):
                indices = np.arange(start, min(start + _CHUNK, values.size))
                for bits in (128, 640) if self.closed.cases else ():
                    if indices.size:
                        values[indices] = self._by_formula(
                            [c if c.ndim == 0 else c.flat[indices] for c in columns], indices.size, bits
                        )
                        indices = indices[np.isnan(values[indices])]
            if progress and not indices.size and values.size > _CHUNK:
                progress(min(start + _CHUNK, values.size), values.size)
        left = np.flatnonzero(np.isnan(values))
        points = (
            dict(zip(self.question.parameters, (c[()] if c.ndim == 0 else c.flat[i] for c in columns), strict=True))
            for i in left
        )
        for done, (position, value) in enumerate(self._one_by_one(points, left.size, method, jobs, executor), 1):
            values[left[position]] = value
            if progress:
                progress(values.size - left.size + done, values.size)
        return values.reshape(shape)

    def _grid(self, at: Mapping[Any, Any]) -> tuple[tuple[int, ...], list[np.ndarray]]:
        """The shape, and for each parameter its one value or a view of that shape."""
        given = self.question.given(at)
        try:
            sizes = [len(value) for value in given.values() if isinstance(value, range)]
            arrays = [] if max(sizes, default=0) > limits.GRID_POINTS else [_array(value) for value in given.values()]
            shape = np.broadcast_shapes(*(array.shape for array in arrays))
        except ValueError as error:
            raise InputError(f"The parameter values do not broadcast to one grid: {error}") from None
        if (size := max(math.prod(shape), *sizes, 0)) > limits.GRID_POINTS:
            raise InputError(
                f"The grid has {size:,} points, past the limit of {limits.GRID_POINTS:,}. Sweep it in parts."
            )
        for name, array in zip(given, arrays, strict=True):
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError(f"The values of {name} must be finite, but they hold NaN or an infinity.")
        return shape, [array if array.ndim == 0 else np.broadcast_to(array, shape) for array in arrays]

    def _by_formula(self, columns: list[np.ndarray], size: int, bits: int) -> np.ndarray:
        """NaN wherever a condition or the last digit is in any doubt."""
        values = np.full(size, np.nan)
        with working(bits):
            inputs = [_balls(column, name) for name, column in zip(self.question.parameters, columns, strict=True)]

            def within(case: Case) -> np.ndarray:
                return self._surely((*case.when, *case.conditions), inputs, size)

            valid = self._surely(self.question.requirements, inputs, size)
            for guard in self.closed.guards:
                valid &= np.any([within(case) for case in guard or ()], axis=0)
            for case in self.closed.cases or ():
                if (mask := valid & within(case)).any():
                    (found,) = self.closed.program(case)(*(x[mask] if isinstance(x, np.ndarray) else x for x in inputs))
                    values[mask] = (
                        [_double(value) for value in found] if isinstance(found, np.ndarray) else _double(found)
                    )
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
        self, points: Iterator[dict[sp.Symbol, Any]], size: int, method: str, jobs: int, executor: Executor | None
    ) -> Iterator[tuple[int, float]]:
        if size < 2 or (executor is None and jobs == 1):
            yield from enumerate(_at_point(self.closed, point, method) for point in points)
            return
        batch, listed = math.ceil(size / 64), list(points)
        with _pool(executor, jobs) as pool:
            task = (_at_points, self.question, method, clock.allowed_seconds())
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


def _array(value: Any) -> np.ndarray:
    """Lists keep their entries as they are: NumPy would round a long integer that stands beside a float."""
    return np.asarray(value) if hasattr(value, "__array__") else np.array(value, dtype=object)


def _balls(column: np.ndarray, name: sp.Symbol) -> Any:
    if column.ndim == 0:
        return ball(number(column[()], f"The value of {name}"))
    if column.dtype == np.float64:
        return np.array([arb(repr(value)) for value in column.tolist()], dtype=object)
    return np.array([ball(number(value, f"Each value of {name}")) for value in column], dtype=object)


def _double(value: arb) -> float:
    result = float(value) if value.is_finite() and (value.rel_accuracy_bits() >= 60 or value.is_zero()) else math.nan
    return result if math.isfinite(result) else math.nan


def _at_point(closed: ClosedForm, at: dict[sp.Symbol, Any], method: str) -> float:
    try:
        with exclusive("One point of the sweep"):
            value = evaluate(closed, closed.question.point(at), _DIGITS, method)
        if math.isinf(float(value)) and value.value not in (math.inf, -math.inf):
            raise NoAnswer(f"The value {value} is finite, but too large for a double. Use `evaluate`.")
    except SymgradError as error:
        raise type(error)(f"At {', '.join(f'{key} = {x}' for key, x in at.items())}: {error}") from None
    return float(value)


def _at_points(question: Question, method: str, seconds: float, points: list[dict[sp.Symbol, Any]]) -> list[float]:
    closed = ClosedForm(question)
    with clock.time_limit(seconds):
        return [_at_point(closed, point, method) for point in points]
