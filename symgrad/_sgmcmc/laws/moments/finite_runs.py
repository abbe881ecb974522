"""A finite run as a product of matrices: θ's moments after the last step, and the error of the run's average.

With S the running sum and ψ the monomials up to its power, the moments of the state up to twice that power, E[S·ψ] and
E[S²] obey one linear recursion together. For a constant step the product is a matrix power. Under a schedule it is
taken in a binary tree, where balls widen far less than they would step by step.
"""

import math
from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, reduce
from itertools import product

import numpy as np
import sympy as sp
from flint import arb, arb_mat

from symgrad._balls import compiled, matrices
from symgrad._balls.floats import FloatFunction
from symgrad._sgmcmc.kernels.schedules import Schedule
from symgrad._sgmcmc.kernels.update import NotReal
from symgrad._sgmcmc.laws.moments.batches import Monomial, MonomialSum, times, total
from symgrad._sgmcmc.laws.moments.coefficients import Weights
from symgrad._sgmcmc.laws.moments.monomials import STATE, VaryingMatrix, monomials, transition
from symgrad._sgmcmc.laws.moments.recursion import Frame
from symgrad._sgmcmc.models.quadratic import EPSILON
from symgrad._sgmcmc.symbols import COUNT, ETA
from symgrad._symbolic import functions

# Takes a vector through the steps in a range, in balls.
Propagator = Callable[[VaryingMatrix, range, np.ndarray], np.ndarray]

_BLOCK_CELLS = 2**18
# The relative error that one step in float64 adds to a moment, if all its roundings fall the same way.
_ROUNDING = 8 * EPSILON


def by_squaring(matrix: VaryingMatrix, steps: range, vector: np.ndarray) -> np.ndarray:
    moved = matrices.apply_power(matrices.to_flint(matrix[sp.S.One]), len(steps), matrices.to_flint(vector[:, None]))
    return matrices.to_array(moved)[:, 0]


def in_balls(schedule: Schedule) -> Propagator:
    def propagate(matrix: VaryingMatrix, steps: range, vector: np.ndarray) -> np.ndarray:
        size, program = (
            compiled.BallFunction([COUNT], [schedule.formula]),
            compiled.BallFunction([ETA, COUNT], [*matrix]),
        )
        parts = [matrices.to_flint(part) for part in matrix.values()]

        def at(step: int) -> arb_mat:
            factors = program(size(arb(step))[0], arb(step))
            if not all(x.is_finite() for x in factors):  # a root of exactly 0 needs exact numbers
                exact = [functions.substitute(f, {ETA: schedule.at(step), COUNT: sp.Integer(step)}) for f in matrix]
                if any(x.has(sp.I, sp.nan, sp.zoo) for x in exact):
                    raise NotReal
                factors = [compiled.ball(x) for x in exact]
            return reduce(arb_mat.__add__, map(arb_mat.__mul__, parts, factors))

        def over(some: range) -> arb_mat:
            return at(some[0]) if len(some) == 1 else over(some[len(some) // 2 :]) * over(some[: len(some) // 2])

        return matrices.to_array(over(steps) * matrices.to_flint(vector[:, None]))[:, 0] if steps else vector

    return propagate


def in_float64(schedule: Schedule) -> Propagator:
    """Its balls have no radius. `FiniteRun` gives them an estimated one."""

    def propagate(matrix: VaryingMatrix, steps: range, vector: np.ndarray) -> np.ndarray:
        parts, moved = np.array(list(matrix.values()), dtype=float), vector.astype(float)
        with np.errstate(all="ignore"):
            for factors in evaluated(list(matrix), schedule, steps, _BLOCK_CELLS // parts[0].size + 1):
                block = np.tensordot(factors, parts, 1)
                while len(block) > 1:
                    block = np.concatenate([block[1::2] @ block[:-1:2], block[len(block) // 2 * 2 :]])
                moved = block[0] @ moved
        return matrices.balls(moved)

    return propagate


def evaluated(formulas: list[sp.Expr], schedule: Schedule, steps: range, length: int) -> Iterator[np.ndarray]:
    """Expressions in η and t at each step, in float64: a row for each step, and `length` rows at a time."""
    program = FloatFunction([ETA, COUNT], formulas)
    for first in steps[::length]:
        counts = np.arange(first, min(first + length, steps.stop), dtype=float)
        block = np.column_stack(np.broadcast_arrays(counts, *program(schedule.sizes(counts), counts))[1:])
        if not np.isfinite(block).all():
            raise NotReal
        yield block


class FiniteRun:
    """Runs from the start, with moments up to twice `power`. `rounds` says that the propagator works in float64."""

    def __init__(self, frame: Frame, weights: Weights, power: int, propagate: Propagator, rounds: bool = False) -> None:
        self._frame, self._power, self._propagate, self._rounding = frame, power, propagate, rounds * _ROUNDING
        start = frame.first_state(len(weights[""]))
        self._basis = monomials(len(start), *range(2 * power + 1))
        self._index = {monomial: i for i, monomial in enumerate(self._basis)}
        self._matrix = transition(frame, weights, self._basis)
        self._first = matrices.balls([math.prod(start[i] for _, i in monomial) for monomial in self._basis])

    def at(self, eta: arb) -> "FiniteRun":
        """The run at one constant step size, from weights that were formulas. A search needs those only once."""
        fixed, (program, parts) = copy(self), self._stacked
        factors = program(eta)
        if not all(x.is_finite() for x in factors):
            raise NotReal
        matrix = matrices.to_array(arb_mat([factors]) * parts).reshape(len(self._basis), -1)
        fixed._matrix = {sp.S.One: matrix}
        return fixed

    @cached_property
    def _stacked(self) -> tuple[compiled.BallFunction, arb_mat]:
        parts = np.array([part.ravel() for part in self._matrix.values()])
        return compiled.BallFunction([ETA], list(self._matrix)), matrices.to_flint(parts)

    def final(self, steps: int) -> list[arb]:
        """θ's mean after the last step, then the rows of its covariance."""
        frame, end = self._frame, self._propagate(self._matrix, range(1, steps + 1), self._first)
        entries: list[Monomial] = monomials(frame.target.size, 1)
        mean = np.array([end[self._index[a]] for a in entries])
        squares = np.array([[end[self._index[tuple(sorted(a + b))]] for a in entries] for b in entries])
        if self._rounding:
            size, doubt = matrices.elementwise(lambda x: abs(x).sqrt(), squares.diagonal()), self._doubt(steps)
            mean, squares = mean + size * doubt, squares + np.outer(size, size) * doubt
        return [*(frame.mode + frame.factor @ mean), *frame.of_theta(squares - np.outer(mean, mean)).ravel()]

    def average(self, steps: int, burn_in: int, j: int = 0) -> list[arb]:
        """The posterior's E[θⱼ**power], and the mean and mean squared error of its average over burn_in < k ≤ steps."""
        frame, count = self._frame, len(self._basis)
        theta: MonomialSum = {(): frame.mode[j], **{((STATE, i),): x for i, x in enumerate(frame.factor[j])}}
        target = frame.mode[j] if self._power == 1 else frame.mode[j] ** 2 + frame.posterior[j, j]
        summand = total([theta if self._power == 1 else times(theta, theta), {(): -target}])
        low = [monomial for monomial in self._basis if len(monomial) <= self._power]
        weights, times_summand = matrices.balls([[summand.get(m, 0) for m in low]]), matrices.zeros(len(low), count)
        for (row, monomial), (key, value) in product(enumerate(low), summand.items()):
            times_summand[row, self._index[tuple(sorted(monomial + key))]] = value

        def with_sum(factor: sp.Expr, moments: np.ndarray) -> np.ndarray:
            carried, added = moments[: len(low), : len(low)], matrices.product(times_summand, moments)
            return np.block(
                [
                    [moments, matrices.zeros(count, len(low) + 1)],
                    [added, carried, matrices.zeros(len(low), 1)],
                    [weights @ added, 2 * weights @ carried, matrices.balls([[int(factor == 1)]])],
                ]
            )

        kept = range(burn_in + 1, steps + 1)
        warm = np.append(self._propagate(self._matrix, range(1, kept.start), self._first), matrices.zeros(len(low) + 1))
        end = self._propagate({factor: with_sum(factor, part) for factor, part in self._matrix.items()}, kept, warm)
        bias, mse = end[count] / len(kept), end[-1] / len(kept) ** 2
        if self._rounding:
            size = abs(mse) + abs(times_summand[0] @ end[:count]) ** 2 + frame.posterior[j, j] ** self._power
            bias, mse = bias + size.sqrt() * self._doubt(steps), mse + (size * abs(mse)).sqrt() * self._doubt(steps)
        return [target, target + bias, mse]

    def _doubt(self, steps: int) -> arb:
        return arb(0, self._rounding * (steps + 8))
