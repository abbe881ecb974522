"""The Normal law of a vector, as a triangular map of independent Normals."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any

import sympy as sp

from symgrad._probability.families.family import Fresh, Measure
from symgrad._probability.families.normal import LOG_ROOT_TWO_PI, Normal
from symgrad._probability.families.vectors import entries, listed
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Draws, Joint, PointMass

_MatrixRows = Sequence[Sequence[sp.Expr]]


def _dot(first: Iterable[sp.Expr], second: Iterable[sp.Expr]) -> sp.Expr:
    return sp.Add(*(a * b for a, b in zip(first, second, strict=False)))


def _short(expr: sp.Expr) -> sp.Expr:
    """In lowest terms, where that is quick."""
    return sp.factor(expr) if not expr.is_Atom and sp.count_ops(expr) < 60 else expr


@lru_cache(maxsize=64)
def _ldl(covariance: sp.Tuple) -> tuple[_MatrixRows, list[sp.Expr]]:
    """The rows of L up to its unit diagonal, and D, in covariance = L·D·Lᵀ. It takes no square root."""
    rows: list[list[sp.Expr]] = []
    pivots: list[sp.Expr] = []
    for i, given in enumerate(covariance):
        row: list[sp.Expr] = []
        for j in range(i):
            row.append(_short((given[j] - _dot(row, map(sp.Mul, rows[j], pivots))) / pivots[j]))
        pivots.append(_short(given[i] - _dot(row, map(sp.Mul, row, pivots))))
        rows.append([*row, sp.S.One])
    return rows, pivots


@lru_cache(maxsize=64)
def _inverse(rows: tuple[tuple[sp.Expr, ...], ...]) -> _MatrixRows:
    """The inverse of a lower triangular matrix, by forward substitution."""
    found: list[list[sp.Expr]] = []
    for i, row in enumerate(rows):
        below = (_short(-_dot(row[j:i], (found[k][j] for k in range(j, i))) / row[i]) for j in range(i))
        found.append([*below, 1 / row[i]])
    return found


class MultivariateNormal(Measure, Joint):
    """MultivariateNormal(mean, cov=) or MultivariateNormal(mean, scale_tril=): the law of mean + L·z.

    The entries of z are standard Normals, and L is `scale_tril` or the Cholesky factor of `cov`. The variable's key
    names its components.

    >>> import symgrad as sg
    >>> law = sg.MultivariateNormal(["m", 0], cov=[[1, "rho"], ["rho", 2]])
    >>> print(sg.Problem({"x1, x2": law}, "x1*x2").expectation().formula)
    rho
    """

    @classmethod
    def usage(cls) -> str:
        return "MultivariateNormal([...], cov=[[...], ...]) or MultivariateNormal([...], scale_tril=[[...], ...])"

    @classmethod
    def _keywords(cls) -> Iterable[str]:
        return "mean", "cov", "scale_tril"

    @classmethod
    def _bind(cls, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        if args and "mean" in keywords:
            raise cls._misuse("got mean twice")
        given = super()._bind(args[1:], {**dict(zip(["mean"], args, strict=False)), **keywords})
        if "mean" not in given or len(given) != 2:
            raise cls._misuse("needs its mean, and either cov or scale_tril")
        mean = listed(given.pop("mean"), "mean", cls._misuse)
        ((name, matrix),) = given.items()
        rows = [listed(row, f"rows of {name}", cls._misuse) for row in listed(matrix, name, cls._misuse)]
        if any(len(each) != len(mean) for each in (rows, *rows)):
            raise cls._misuse(f"has {len(mean)} means, so its {name} needs {len(mean)} rows of {len(mean)} entries")
        return {"mean": mean, name: [entry for row in rows for entry in row]}

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        mean, flat = (entries(values, cls._misuse) for values in given.values())
        rows = sp.Tuple(*(flat[start : start + len(mean)] for start in range(0, len(flat), len(mean))))
        for i, j in combinations(range(len(mean)), 2):
            if "cov" in given and sp.expand(rows[i][j] - rows[j][i]) != 0:
                raise cls._misuse(f"needs a symmetric cov, but has {rows[i][j]} opposite {rows[j][i]}")
            if "scale_tril" in given and rows[i][j] != 0:
                raise cls._misuse(f"needs a lower triangular scale_tril, but has {rows[i][j]} above the diagonal")
        return [mean, rows, sp.true if "cov" in given else sp.false]

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        return "MultivariateNormal", [(None, self.args[0]), ("cov" if self.args[2] else "scale_tril", self.args[1])]

    @property
    def dimension(self) -> int:
        return len(self.args[0])

    @property
    def component_supports(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [self.support] * self.dimension

    @property
    def _factor(self) -> tuple[_MatrixRows, list[sp.Expr]]:
        """A lower triangular F, and the variances of the independent Normals y in x = mean + F·y."""
        _, rows, is_covariance = self.args
        return _ldl(rows) if is_covariance else ([row[: i + 1] for i, row in enumerate(rows)], [sp.S.One] * len(rows))

    def requirements(self) -> list[Condition]:
        rows, variances = self._factor
        if self.args[2]:
            return [Condition(v, ">", "MultivariateNormal's cov must be positive definite") for v in variances]
        why = "the diagonal of MultivariateNormal's scale_tril must be positive"
        return [Condition(row[-1], ">", why) for row in rows]

    def check_differentiable(self, theta: sp.Symbol) -> None:
        """It is so in every argument."""

    def _decorrelated(self, x: sp.Tuple) -> list[sp.Expr]:
        deviations = [component - mean for component, mean in zip(x, self.args[0], strict=True)]
        return [_dot(row, deviations) for row in _inverse(tuple(map(tuple, self._factor[0])))]

    def log_density(self, x: sp.Tuple) -> sp.Expr:
        each = zip(self._decorrelated(x), *self._factor, strict=True)
        return -sp.Add(*(y**2 / (2 * v) + sp.log(v) / 2 + sp.log(row[-1]) + LOG_ROOT_TWO_PI for y, row, v in each))

    def velocity(self, x: sp.Tuple, theta: sp.Symbol) -> sp.Tuple:
        """The derivative of mean + L·z at a fixed z, where L is F with each column scaled by a standard deviation."""
        (rows, variances), y = self._factor, self._decorrelated(x)
        rates = (
            [_short(f.diff(theta) + f * v.diff(theta) / (2 * v)) for f, v in zip(row, variances, strict=False)]
            for row in rows
        )
        return sp.Tuple(*(mean.diff(theta) + _dot(row, y) for mean, row in zip(self.args[0], rates, strict=True)))

    def mirror(self, x: sp.Tuple) -> sp.Tuple:
        return sp.Tuple(*(2 * mean - component for component, mean in zip(x, self.args[0], strict=True)))

    def factorised(self, bound: sp.Tuple, fresh: Fresh, first: Sequence[sp.Symbol] = ()) -> Draws:
        rows, variances = self._factor
        noise = [fresh(f"epsilon_{x.name}") for x in bound]
        draws: Draws = {y: Normal.of(0, fn.internal(sp.sqrt(v))) for y, v in zip(noise, variances, strict=True)}
        values = (mean + _dot(row, noise) for mean, row in zip(self.args[0], rows, strict=True))
        return draws | dict(zip(bound, map(PointMass, values), strict=True))
