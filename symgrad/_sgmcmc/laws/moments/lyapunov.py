"""A Lyapunov solve with a stability certificate: proves whether moments converge, and encloses their limit.

The recursion v ← L·v + q acts on the entries of a symmetric matrix, and L keeps positive semidefinite matrices so.
Such a recursion converges if and only if the solution P of P − L·P = D is positive definite, for any one positive
definite D. So an approximate solution, whose residual is checked in balls, is a proof either way.
"""

from dataclasses import dataclass

import numpy as np
from flint import arb, arb_mat

from symgrad._balls import matrices
from symgrad._balls.matrices import InsufficientPrecision


@dataclass(frozen=True)
class LyapunovSolution:
    """`certificate` is P, and `limit` the fixed point, both as matrices. They mean moments only if `stable`."""

    stable: bool
    certificate: np.ndarray
    limit: np.ndarray


def pack(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of a symmetric matrix's distinct entries, and where in that list each entry is."""
    rows, columns = np.triu_indices(size)
    places = np.zeros((size, size), dtype=int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


def solve(operator: np.ndarray, places: np.ndarray, loss: np.ndarray, source: np.ndarray) -> LyapunovSolution:
    """Solves v = operator·v + source. v[places] is v as a matrix, and loss[places] − I must be semidefinite."""
    count = len(operator)
    system = -operator
    system[np.diag_indices(count)] += 1
    left, right = matrices.to_flint(system), matrices.to_flint(np.column_stack([loss, source]))
    try:
        guess: arb_mat = left.solve(right, algorithm="approx").mid()
    except ZeroDivisionError:
        raise InsufficientPrecision from None
    residual = matrices.to_array(left * guess - right)
    slack, error = (sum(x.abs_upper() for x in residual[places, j].ravel()) for j in (0, 1))
    if not slack < 0.5:
        raise InsufficientPrecision
    solution = matrices.to_array(guess)
    certificate = solution[places, 0]
    # P − L·P is at least I/2, so a stable P is too, and the limit is within 2·error·P of the guess either way.
    if not matrices.is_definite(certificate, gap=0.25):
        return LyapunovSolution(False, certificate, solution[places, 1])
    spread = matrices.elementwise(arb.sqrt, certificate.diagonal())
    return LyapunovSolution(True, certificate, solution[places, 1] + np.outer(spread, spread) * (arb(0, 2) * error))
