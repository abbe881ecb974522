"""A posterior with linear bounds, such as σ > 0 or a > b, in coordinates that have none.

Each distance to a bound becomes scale·exp(u). The moments wanted are still those of θ, which grow like exp(2u). So the
density in u is tilted by W = Π(1 + exp(2u)): a bound on the tilted mass that a grid leaves out then covers them too.
"""

from dataclasses import replace

import numpy as np
import sympy as sp

from symgrad._sgmcmc.models.energies import Energies
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget, SymbolicLikelihood
from symgrad._symbolic import functions as fn


def linear_bounds(model: Energies) -> list[sp.Expr]:
    """Linear forms that are positive on the support, no two of them parallel."""
    found: list[sp.Expr] = []
    for form in (needs.expr for needs in model.support):
        if form.has(*model.columns) or not form.is_polynomial(*model.parameters):
            continue
        is_linear = not any(form.diff(theta).free_symbols for theta in model.parameters)
        if is_linear and sp.Matrix([*found, form]).jacobian(model.parameters).rank() > len(found):
            found.append(form)
    return found


class Unconstrained:
    """The first coordinates are logarithms of the `bounds`, and the others are parameters as they were.

    Attributes:
        tilted: The density in those coordinates, with the temperature, the Jacobian and W in it.
    """

    def __init__(self, target: LikelihoodTarget, bounds: list[sp.Expr], temperature: float) -> None:
        model, top, self._count = target.energies, target.modes[0], len(bounds)
        forms = list(bounds)
        for theta in model.parameters:
            if sp.Matrix([*forms, theta]).jacobian(model.parameters).rank() > len(forms):
                forms.append(theta)
        slopes = sp.Matrix(forms).jacobian(model.parameters)
        levels = sp.Matrix(forms).xreplace(dict.fromkeys(model.parameters, sp.S.Zero))
        # The peak's width keeps a scale positive where the mode is on the bound.
        normals = np.array(slopes, dtype=float)
        sizes = normals @ top.point + np.array(levels, dtype=float)[:, 0]
        sizes += np.sqrt((normals @ top.spread @ normals.T).diagonal())
        scales = [sp.Rational(f"{size:.3g}") if j < self._count else 1 for j, size in enumerate(sizes)]
        matrix, offset = slopes.inv() * sp.diag(*scales), -slopes.inv() * levels
        self._matrix, self._offset = np.array(matrix, dtype=float), np.array(offset, dtype=float)[:, 0]

        coordinates = tuple(sp.Dummy(real=True) for _ in forms)
        logs = coordinates[: self._count]
        distances = {sp.Dummy(positive=True): sp.exp(u) for u in logs}
        linear = [*distances, *coordinates[self._count :]]
        images = list(matrix * sp.Matrix(linear) + offset)

        def moved(expr: sp.Expr) -> sp.Expr:
            return sp.expand_log(model.substituted(expr, images, linear)).xreplace(distances)

        # The multiples of u go into one term, since bounds on separate terms would not see them cancel.
        heat, log_tilt = sp.Rational(repr(temperature)), sp.Add(*(2 * u + fn.softplus(-2 * u) for u in logs))
        shared, row = moved(model.row).as_independent(*model.columns, as_Add=True)
        energies = replace(
            model,
            parameters=coordinates,
            prior=(moved(model.prior) + target.rows * shared) / heat - sp.Add(*logs) - log_tilt,
            row=row / heat,
            typed_parts=tuple(map(moved, model.typed_parts)),
        )
        if model.minorants:
            low_prior, low_row = map(moved, model.minorants)
            gaps = (low_prior - moved(model.prior) - target.rows * shared) / heat, (low_row - row) / heat
            energies = replace(energies, inherited_gaps=gaps)
        self.tilted = SymbolicLikelihood(energies, target.rows)

    def parameters_at(self, points: np.ndarray) -> np.ndarray:
        return (
            np.column_stack([np.exp(points[:, : self._count]), points[:, self._count :]]) @ self._matrix.T
            + self._offset
        )

    def log_tilt(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, 2 * points[:, : self._count]).sum(axis=1)

    @property
    def stretches(self) -> np.ndarray:
        """For each parameter, a k with |θ − θ₀| ≤ k·√W·z, at z widths from the tilted density's mode θ₀.

        It follows from |exp(u) − exp(u₀)| ≤ |u − u₀|·max(exp(u), exp(u₀)).
        """
        top = self.tilted.modes[0]
        widths = np.sqrt(top.spread.diagonal())
        widths[: self._count] *= np.exp(np.maximum(top.point[: self._count], 0))
        return np.abs(self._matrix) @ widths
