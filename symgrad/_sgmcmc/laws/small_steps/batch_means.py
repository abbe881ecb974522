"""The numbers behind the symbols of `jump_moments`, at many values of θ: U's derivatives, and means over batches."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from itertools import combinations, combinations_with_replacement

import numpy as np
import sympy as sp
from flint import fmpq_poly
from sympy.utilities.iterables import multiset_partitions

from symgrad._balls.floats import FloatFunction
from symgrad._sgmcmc.kernels.batching import chance_of_draws, count_cumulant
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.small_steps.jump_moments import GRADIENTS, MEANS, NOISES, BatchMean
from symgrad._sgmcmc.laws.small_steps.taylor import BATCH_GRADIENT_AT_MODE, BATCH_GRADIENTS
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.symbols import MODE, THETA

_MOST_BATCHES = 5000


class JumpCoefficients:
    """Evaluates expressions in θ, the mode, `GRADIENTS` and `BatchMean`s."""

    def __init__(self, kernel: Kernel, target: LikelihoodTarget, expressions: Sequence[sp.Expr]) -> None:
        self._kernel, self._target, whole = kernel, target, sp.Tuple(*expressions)
        self._means = sorted(whole.atoms(BatchMean), key=sp.default_sort_key)
        names = [sp.Dummy() for _ in self._means]
        used = [k for k, g in enumerate(BATCH_GRADIENTS) if whole.has(g, MEANS[g], NOISES[g])]
        self._count = max(used, default=0) + 1
        model = target.energies
        (theta,), orders = model.parameters, range(1, self._count + 1)
        self._prior = FloatFunction([theta], [model.prior.diff(theta, k) for k in orders])
        self._rows = FloatFunction([theta, *model.columns], [model.row.diff(theta, k) for k in orders])
        self._mode = (kernel.anchor or kernel.target).quadratic.mode[0] if kernel.uses(MODE) else 0.0
        self._whole = FloatFunction(
            [THETA, MODE, *GRADIENTS[: self._count], *names], whole.xreplace(dict(zip(self._means, names, strict=True)))
        )

    def __call__(self, places: np.ndarray) -> list[np.ndarray]:
        inputs = self._target.in_chunks(self._inputs, places).T
        return [np.broadcast_to(values, places.shape) for values in self._whole(places, self._mode, *inputs)]

    def _inputs(self, places: np.ndarray) -> np.ndarray:
        """A row for each place: U's derivatives, and then the means over batches."""
        terms, totals = self._terms(places)
        if not self._means:
            return np.column_stack(totals)
        noises = dict(zip(BATCH_GRADIENTS, map(self._centred, terms), strict=False))
        noises[BATCH_GRADIENT_AT_MODE] = self._centred(self._terms(np.array([self._mode]))[0][0])
        means = [
            self._moment(mean.args[0], noises)
            if mean.has(*NOISES.values())
            else self._listed(mean, places, totals, noises)
            for mean in self._means
        ]
        return np.column_stack([*totals, *(np.broadcast_to(mean, places.shape) for mean in means)])

    def _terms(self, places: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each derivative: the rows' terms, shaped (places, rows), and their sum with the prior's."""
        shape = len(places), self._target.rows
        terms = [np.broadcast_to(t, shape) for t in self._rows(places[:, None], *self._target.energies.data)]
        return terms, [prior + t.sum(axis=1) for prior, t in zip(self._prior(places), terms, strict=True)]

    def _centred(self, terms: np.ndarray) -> np.ndarray:
        """What each row adds to the batch's noise if it is drawn."""
        batching = self._kernel.batching
        return (terms - terms.mean(axis=1, keepdims=True)) * (batching.rows / batching.size)

    def _moment(self, monomial: sp.Expr, noises: dict[sp.Symbol, np.ndarray]) -> np.ndarray:
        """Sums over the ways to give its factors to rows, as `BatchMoments` does. A factor alone sums to 0."""
        batching, powers = self._kernel.batching, monomial.as_powers_dict()
        factors = [terms for gradient, terms in noises.items() for _ in range(powers.get(NOISES[gradient], 0))]
        total = np.zeros(1)
        for blocks in multiset_partitions(len(factors)):
            if all(len(block) > 1 for block in blocks):
                cumulants = (count_cumulant(len(block), batching.replace) for block in blocks)
                in_rate = math.prod(cumulants, start=fmpq_poly([1])).coeffs()
                weight = float(sum(c * chance_of_draws(batching, r) for r, c in enumerate(in_rate)))
                sums = (reduce(np.multiply, (factors[k] for k in block)).sum(axis=1) for block in blocks)
                total = total + weight * reduce(np.multiply, sums)
        return total

    def _listed(
        self, mean: sp.Expr, places: np.ndarray, totals: list[np.ndarray], noises: dict[sp.Symbol, np.ndarray]
    ) -> np.ndarray:
        """The mean of a function that is no polynomial, from a list of all batches."""
        rows, size, replace = (getattr(self._kernel.batching, name) for name in ("rows", "size", "replace"))
        if math.comb(rows + (size - 1) * replace, size) > _MOST_BATCHES:
            raise BeyondSolver(
                f"The step's series is no polynomial in the gradient, so it needs a list of all batches, and there are "
                f"more than {_MOST_BATCHES:,}."
            )
        batches = list((combinations_with_replacement if replace else combinations)(range(rows), size))
        ways = np.array([1 / math.prod(map(math.factorial, Counter(batch).values())) for batch in batches])
        counts = np.array(list(map(partial(np.bincount, minlength=rows), batches))).T
        steady = [*(total[:, None] for total in totals), 0.0]
        gradients = [centre + terms @ counts for centre, terms in zip(steady, noises.values(), strict=True)]
        (values,) = FloatFunction([THETA, MODE, *noises], [mean.args[0]])(places[:, None], self._mode, *gradients)
        return values @ ways / ways.sum()
