"""Constant preconditioners. With P = R·Rᵀ for a lower triangular R, the sampler runs on u = R⁻¹θ."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from os import PathLike
from pathlib import Path

import numpy as np
import sympy as sp
from flint import fmpq, fmpq_mat

from symgrad._balls import matrices, precision
from symgrad._base.errors import InputError
from symgrad._data.columns import Column, array_column, split_columns
from symgrad._data.table import Table
from symgrad._sgmcmc.models.quadratic import cholesky
from symgrad._sgmcmc.models.target import Target
from symgrad._sgmcmc.results import counted

NAMED = ("diagonal", "full")

# A matrix that was inverted in floats, or saved to a few digits, is symmetric only to about this.
_ASYMMETRY = 1e-6
# Up to this size, positive definiteness is decided exactly.
_EXACT_SIZE = 50


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """`diagonal` is diag(1/Λⱼⱼ) and `full` is Λ⁻¹. A `given` one has its columns, whose lower triangle counts."""

    name: str
    columns: tuple[Column, ...] = ()

    @staticmethod
    def checked(given: object, size: int) -> "Preconditioner | None":
        if given is None or (isinstance(given, str) and given == "none"):
            return None
        if isinstance(given, str) and given in NAMED:
            return Preconditioner(given)
        if not isinstance(given, Preconditioner):
            given = Preconditioner("given", tuple(_columns(given, size)))
        if given.name not in NAMED:
            given._check(size)
        return given

    @property
    def setting(self) -> str | np.ndarray:
        """Its name, or else its matrix in float64."""
        return self._floats.copy() if self.columns else self.name

    @property
    def argument(self) -> str | dict[str, np.ndarray]:
        """What gives a chain exactly this preconditioner."""
        return {str(j): column.cells for j, column in enumerate(self.columns)} or self.name

    def factor(self, target: Target) -> np.ndarray:
        """R in float64."""
        if self.columns:
            return np.linalg.cholesky(self._floats)
        curvature = target.quadratic.precision
        if self.name == "diagonal":
            return np.diag(1 / cholesky(np.diag(curvature.diagonal())).diagonal())
        rough = _inverse_factor(curvature)  # a second pass over the rows mends what forming Λ has lost
        return rough @ _inverse_factor(target.quadratic.in_basis(rough).precision)

    def exact(self, curvature: fmpq_mat) -> fmpq_mat:
        """P, for a target whose Λ is `curvature`."""
        span = range(curvature.nrows())
        if self.name == "diagonal":
            return fmpq_mat([[1 / curvature[j, j] if j == k else 0 for k in span] for j in span])
        return curvature.inv() if self.name == "full" else self._rationals

    @cached_property
    def _floats(self) -> np.ndarray:
        return np.column_stack([column.floats() for column in self.columns])

    @property
    def _rationals(self) -> fmpq_mat:
        lower = [[fmpq(int(top), column.denominator) for top in column.numerators] for column in self.columns]
        return fmpq_mat([[lower[min(j, k)][max(j, k)] for k in range(len(lower))] for j in range(len(lower))])

    def _check(self, size: int) -> None:
        if (shape := (len(self.columns[0]) if self.columns else 0, len(self.columns))) != (size, size):
            raise InputError(
                f"The preconditioner is {shape[0]} × {shape[1]}, and the model has {counted(size, 'coefficient')}. "
                f"Give a matrix of size {size} × {size}, with any intercept first."
            )
        scale = np.sqrt(np.abs(self._floats.diagonal()))
        if (np.abs(self._floats - self._floats.T) > _ASYMMETRY * np.outer(scale, scale)).any():
            raise InputError("The preconditioner is not symmetric. Give the matrix P itself, and not a factor of it.")
        try:
            np.linalg.cholesky(self._floats)
            if size <= _EXACT_SIZE:
                with precision.working(512):
                    matrices.cholesky(matrices.balls(self._rationals.tolist()))
        except (np.linalg.LinAlgError, matrices.InsufficientPrecision):
            raise InputError(
                "The preconditioner is not positive definite. Give a matrix such as a covariance, or 'diagonal' or "
                "'full'."
            ) from None


def _inverse_factor(curvature: np.ndarray) -> np.ndarray:
    """The Cholesky factor of Λ⁻¹. With Λ = U·Uᵀ for an upper triangular U, it is U⁻ᵀ."""
    return np.linalg.inv(cholesky(curvature[::-1, ::-1])[::-1, ::-1]).T


def _columns(given: object, size: int) -> list[Column]:
    """The columns of a file or an array. One number for each coefficient is the diagonal."""
    if isinstance(given, str | PathLike):
        columns = _read(Path(given))
    else:
        matrix = [given] if isinstance(given, Number | sp.Expr) else given
        columns = [array_column(*part) for part in split_columns(matrix, "The preconditioner", "column ")]
    if len(columns) == 1 and len(columns[0]) == size:
        cells = columns[0].cells
        diagonal = np.diag(cells if cells.dtype.kind in "iuf" else cells.astype(object))
        return [array_column(f"column {j + 1}", row) for j, row in enumerate(diagonal)]
    return columns


def _read(path: Path) -> list[Column]:
    if not path.exists():
        raise InputError(f"The preconditioner {str(path)!r} is not 'diagonal' or 'full', and no file has that name.")
    if path.suffix.lower() != ".npy":
        table = Table.open(path)
        return table.columns(table.data_positions())
    try:
        matrix = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read the preconditioner {str(path)!r}: {error}") from None
    return [array_column(*part) for part in split_columns(matrix, "The preconditioner", "column ")]
