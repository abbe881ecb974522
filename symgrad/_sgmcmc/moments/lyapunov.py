"""Proves whether a recursion for moments settles, and encloses its limit.

The recursion v ← L·v + q acts on the entries of a symmetric matrix, and L keeps positive semidefinite matrices so.
Such a recursion settles if and only if the solution P of P − L·P = D is positive definite, for any one positive
definite D. So an approximate solution, whose residual is checked in balls, is a proof either way.
"""

from dataclasses import dataclass

import numpy as np
from flint import arb, arb_mat

from symgrad._balls import matrices
from symgrad._balls.matrices import InsufficientPrecision


@dataclass(frozen=True)
class Settled:
    """`witness` is P, and `limit` the fixed point, both as matrices. They mean moments only if `stable`."""

    stable: bool
    witness: np.ndarray
    limit: np.ndarray


def pack(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of a symmetric matrix's distinct entries, and where in that list each entry is."""
    rows, columns = np.triu_indices(size)
    places = np.zeros((size, size), dtype=int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


def settle(operator: np.ndarray, places: np.ndarray, probe: np.ndarray, source: np.ndarray) -> Settled:
    """Solves v = operator·v + source. v[places] is v as a matrix, and probe[places] − I must be semidefinite."""
    count = len(operator)
    system = -operator
    system[np.diag_indices(count)] += 1
    left, right = matrices.to_flint(system), matrices.to_flint(np.column_stack([probe, source]))
    try:
        guess: arb_mat = left.solve(right, algorithm="approx").mid()
    except ZeroDivisionError:
        raise InsufficientPrecision from None
    residual = matrices.to_array(left * guess - right)
    slack, error = (sum(x.abs_upper() for x in residual[places, j].ravel()) for j in (0, 1))
    if not slack < 0.5:
        raise InsufficientPrecision
    solution = matrices.to_array(guess)
    witness = solution[places, 0]
    # P − L·P is at least I/2, so a stable P is too, and the limit is within 2·error·P of the guess either way.
    if not matrices.is_definite(witness, gap=0.25):
        return Settled(False, witness, solution[places, 1])
    spread = matrices.elementwise(arb.sqrt, witness.diagonal())
    return Settled(True, witness, solution[places, 1] + np.outer(spread, spread) * (arb(0, 2) * error))
