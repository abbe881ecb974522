"""Higher moments of the state: whether the fourth is finite, and the exact error of a finite run's average."""

import math
from collections import Counter
from itertools import combinations_with_replacement, product

import numpy as np
from flint import arb, arb_mat, fmpq

from symgrad._balls import matrices
from symgrad._sgmcmc.moments import lyapunov
from symgrad._sgmcmc.moments.batches import Monomial, Polynomial, add_product
from symgrad._sgmcmc.moments.recursion import MomentOperator

_STATE = -2  # names the entries of x, and sorts before every random variable


def _monomials(size: int, degree: int) -> list[Monomial]:
    return list(combinations_with_replacement([(_STATE, i) for i in range(size)], degree))


def _new_state(step: MomentOperator, with_pushes: bool) -> list[Polynomial]:
    """Each entry of M·x + u, or of M·x alone, as a polynomial in x and the step's random variables."""
    d, k = step.coefficients, step.variables
    new: list[Polynomial] = [{} for _ in range(step.size)]
    for word, matrix in step.recursion.entries.items():
        for variable, column in product(range(k), range(d)):
            source: Polynomial = {((_STATE, old * d + column),): step.links[word][variable, old] for old in range(k)}
            if with_pushes:
                source[()] = step.pushes[word][variable, column]
            source = {key: value for key, value in source.items() if not value.is_zero()}
            for row in range(d):
                add_product(new[variable * d + row], source, matrix[row][column])
    return new


def transition(step: MomentOperator, basis: list[Monomial], with_pushes: bool) -> np.ndarray:
    """The matrix that takes the expectations of the basis monomials one step on."""
    new, moment = _new_state(step, with_pushes), step.recursion.batches.moment
    index = {monomial: i for i, monomial in enumerate(basis)}
    expanded: dict[Monomial, Polynomial] = {(): {(): arb(1)}}
    result = matrices.zeros(len(basis), len(basis))
    for row, monomial in enumerate(basis):
        for length in range(1, len(monomial) + 1):
            if monomial[:length] not in expanded:
                expanded[monomial[:length]] = add_product(
                    {}, expanded[monomial[: length - 1]], new[monomial[length - 1][1]]
                )
        for key, value in expanded[monomial].items():
            cut = sum(name[0] == _STATE for name in key)
            result[row, index[key[:cut]]] += value * moment(key[cut:])
    return result


def fourth_moment_settles(step: MomentOperator) -> bool:
    """Fourth moments form a semidefinite matrix, indexed by pairs of entries, and each step keeps it so."""
    basis, pairs = _monomials(step.size, 4), _monomials(step.size, 2)
    index = {monomial: i for i, monomial in enumerate(basis)}
    places = np.array([[index[tuple(sorted(a + b))] for a in pairs] for b in pairs])
    normal = [math.prod((1, 0, 1, 0, 3)[count] for count in Counter(monomial).values()) for monomial in basis]
    operator = transition(step, basis, with_pushes=False)
    return lyapunov.settle(operator, places, matrices.balls(normal), matrices.zeros(len(basis))).stable


class Average:
    """The average of θ**power over part of one run, for one coefficient.

    With S the running sum and ψ the monomials up to that power, the moments of the state up to twice the power,
    E[S·ψ] and E[S²] obey one linear recursion together. So a run of any length is a matrix power.
    """

    def __init__(self, step: MomentOperator, power: int) -> None:
        basis = [m for degree in range(2 * power + 1) for m in _monomials(step.size, degree)]
        low = [m for m in basis if len(m) <= power]
        index = {monomial: i for i, monomial in enumerate(basis)}
        theta: Polynomial = {(): step.start[0], ((_STATE, 0),): arb(1)}
        summand = theta if power == 1 else add_product({}, theta, theta)
        weights = matrices.balls([[summand.get(m, 0) for m in low]])
        times_summand = matrices.zeros(len(low), len(basis))
        for (row, monomial), (key, value) in product(enumerate(low), summand.items()):
            times_summand[row, index[tuple(sorted(monomial + key))]] = value
        moments = transition(step, basis, with_pushes=True)
        carried, added = moments[: len(low), : len(low)], matrices.product(times_summand, moments)
        self._sum = len(basis)
        whole = np.block(
            [
                [moments, matrices.zeros(len(basis), len(low) + 1)],
                [added, carried, matrices.zeros(len(low), 1)],
                [weights @ added, 2 * weights @ carried, matrices.identity(1)],
            ]
        )
        self._moments, self._whole = matrices.to_flint(moments), matrices.to_flint(whole)
        model = step.recursion.model
        self._target: fmpq = model.mean[0] if power == 1 else model.mean[0] ** 2 + model.covariance[0, 0]

    def over(self, steps: int, burn_in: int) -> list[arb]:
        """The posterior's value, and the expectation and mean squared error of the average over burn_in < k ≤ steps."""
        kept, size = steps - burn_in, self._whole.nrows()
        warm = matrices.apply_power(self._moments, burn_in, arb_mat(self._sum, 1, [1] + [0] * (self._sum - 1)))
        end = matrices.apply_power(self._whole, kept, arb_mat(size, 1, warm.entries() + [0] * (size - self._sum)))
        mean, square = end[self._sum, 0] / kept, end[size - 1, 0] / kept**2
        return [arb(self._target), mean, square - 2 * self._target * mean + self._target**2]
