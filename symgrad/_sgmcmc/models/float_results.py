"""Float64 numbers and their estimated errors as Values, or a refusal where the errors leave too few digits."""

from dataclasses import dataclass

import numpy as np

from symgrad._base.value import Value
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.models.eigenbasis import Eigenbasis
from symgrad._sgmcmc.refusals import ShortOfDigits
from symgrad._sgmcmc.results import EstimatedMatrix, Matrix, Moments, estimated

_FEWEST_DIGITS = 3


def require_digits(scales: np.ndarray, errors: np.ndarray, digits: int) -> None:
    """Declines unless each error leaves the digits of a number of that scale."""
    needed = min(digits, _FEWEST_DIGITS) if isinstance(digits, UpTo) else digits
    if not (np.isfinite(scales).all() and (errors <= np.abs(scales) * 0.1 ** (needed + 1)).all()):
        with np.errstate(all="ignore"):
            reached = np.nan_to_num(np.nanmin(np.log10(np.abs(scales) / errors)) - 1, posinf=0).clip(0)
        raise ShortOfDigits(
            f"Float64 gives {int(reached)} of the {needed} digits asked for, and ball arithmetic is out of reach at "
            "this size. Ask for fewer digits, or centre and rescale the columns."
        )


def in_digits(numbers: np.ndarray, errors: np.ndarray, digits: int) -> tuple[Value, ...]:
    """Float64 results as Values, if they all have the digits."""
    require_digits(numbers, errors, digits)
    return tuple(estimated(*pair, digits) for pair in zip(numbers.tolist(), errors.tolist(), strict=True))


@dataclass(frozen=True)
class FloatResults:
    """With a fallback, every entry must have its digits. Without, one that is tiny for its scale may get fewer."""

    has_fallback: bool = False

    def matrix(self, numbers: np.ndarray, errors: np.ndarray, deviations: np.ndarray, digits: int) -> Matrix:
        self._require(numbers, errors, np.outer(deviations, deviations), digits)
        matrix = EstimatedMatrix(numbers, errors, int(digits))
        return tuple(matrix) if self.has_fallback else matrix

    def moments(self, mean: tuple[np.ndarray, np.ndarray], cov: np.ndarray, errors: np.ndarray, digits: int) -> Moments:
        """The mean comes with its errors. `errors` are the variances', whose geometric means bound the covariances'."""
        deviations, roots = np.sqrt(np.abs(cov.diagonal())), np.sqrt(np.abs(errors))
        self._require(*mean, deviations, digits)
        values = tuple(estimated(float(x), float(error), digits) for x, error in zip(*mean, strict=True))
        return Moments(values, self.matrix((cov + cov.T) / 2, np.outer(roots, roots), deviations, digits))

    def laplace(self, basis: Eigenbasis, temperature: float, digits: int) -> Moments:
        """The mode, and the temperature times Λ⁻¹."""
        covariance = temperature * (basis.basis / basis.eigenvalues) @ basis.basis.T
        return self.moments((basis.mode, basis.mode_error), covariance, basis.error * covariance.diagonal(), digits)

    def _require(self, numbers: np.ndarray, errors: np.ndarray, scales: np.ndarray, digits: int) -> None:
        is_strict = (np.abs(numbers) > errors) & (self.has_fallback and not isinstance(digits, UpTo))
        require_digits(np.where(is_strict, numbers, np.maximum(np.abs(numbers), scales)), errors, digits)
