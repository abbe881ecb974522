"""Ancestral sampling in float64: each variable of a program in turn, by its inverse CDF given the earlier ones.

An array has one axis for the runs and one for each plate, so a mean over copies is a mean along an axis.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._base.errors import InputError
from symgrad._probability.families.antithetic_pairs import Antithetic
from symgrad._probability.quantiles import on_arrays, quantile
from symgrad._symbolic.functions import held_exp
from symgrad._symbolic.nodes import Copies, Draws, IndefiniteIntegral, Joint, Law, Mean, Pair, Plate, PointMass

NUMBERS_AT_ONCE, NUMBERS = 10**7, 10**10  # that are drawn for one run, and in all
_BLOCK = 2**21  # numbers that are held at a time, where a run has fewer
_INTEGRALS = 4096  # that are worked on at a time


def sampled(exprs: Sequence[sp.Expr], draws: Draws, size: int, rng: np.random.Generator) -> np.ndarray:
    """`size` rows of independent values of the expressions. Every symbol must be one of the draws."""
    steps = _scalar_steps(draws)
    plates = {plate: count for _, _, counts in steps for plate, count in counts.items()}
    each = max(1, sum(prod(counts.values()) for _, _, counts in steps))
    if each > NUMBERS_AT_ONCE or each * size > NUMBERS:
        raise InputError(
            f"That takes {size:,} runs of {each:,} random numbers, past the limit of {NUMBERS_AT_ONCE:,} for a run or "
            f"{NUMBERS:,} in all. Use fewer copies, or a smaller size."
        )
    found, block = np.empty((size, len(exprs))), max(1, _BLOCK // each)
    for start in range(0, size, block):
        run = _Runs(min(block, size - start), list(plates), rng)
        for bound, law, counts in steps:
            run.draw(bound, law, counts)
        for column, value in enumerate(run.values_of(exprs)):
            found[start : start + block, column] = value.ravel()
    return found


def _scalar_steps(draws: Draws) -> list[tuple[sp.Basic, Law, dict[Plate, int]]]:
    """Each entry with the law of one copy and its numbers of copies. A vector is drawn a component at a time."""
    steps = []
    for bound, law in draws.items():
        counts = {}
        while isinstance(law, Copies):
            counts[law.plate], law = int(law.size), law.law
        is_vector = isinstance(law, Joint | Pair) and not isinstance(law, Antithetic)
        parts = law.factorised(bound, lambda stem: sp.Dummy(stem, real=True)) if is_vector else {bound: law}
        steps += [(x, part, counts) for x, part in parts.items()]
    return steps


class _Runs:
    """Some independent runs of a program, as far as they have been drawn."""

    def __init__(self, size: int, plates: list[Plate], rng: np.random.Generator) -> None:
        self.size, self.plates, self.rng = size, plates, rng
        self.values: dict[sp.Basic, np.ndarray] = {}
        self._known: dict[sp.Basic, sp.Basic] = {}

    def draw(self, bound: sp.Basic, law: Law, counts: dict[Plate, int]) -> None:
        if isinstance(law, PointMass):
            (self.values[bound],) = self.values_of([law.value])
            return
        shape = (self.size, *(counts.get(plate, 1) for plate in self.plates))
        law, u = self._with_parts_known(law), self._uniform(shape)
        if isinstance(law, Antithetic):
            found = [quantile(law.args[0], side, self.values) for side in (u, 1 - u)]
        else:
            found = [quantile(law, u, self.values)]
        self.values.update(zip(bound if isinstance(bound, sp.Tuple) else [bound], found, strict=True))

    def _uniform(self, shape: tuple[int, ...]) -> np.ndarray:
        """Strictly between 0 and 1, and symmetric about ½."""
        return (self.rng.integers(2**52, size=shape) + 0.5) / 2**52

    def values_of(self, exprs: Sequence[sp.Expr]) -> list[np.ndarray]:
        return on_arrays([self._with_parts_known(expr) for expr in exprs], self.values)

    def _with_parts_known(self, expr: sp.Basic) -> sp.Basic:
        """With a symbol of known value in place of each mean and each integral."""

        def visit(node: sp.Basic) -> sp.Basic:
            if node not in self._known:
                self._known[node] = replaced(node)
            return self._known[node]

        def replaced(node: sp.Basic) -> sp.Basic:
            if isinstance(node, Mean):
                (term,) = self.values_of([node.args[0]])
                if term.ndim and node.plate in self.plates:
                    term = term.mean(axis=1 + self.plates.index(node.plate), keepdims=True)
                return self._named(term)
            factors = sp.Mul.make_args(node) if node.is_Mul else (node,)
            if integral := next((factor for factor in factors if isinstance(factor, IndefiniteIntegral)), None):
                scales = [factor for factor in factors if isinstance(factor, held_exp)]
                rest = (visit(factor) for factor in factors if factor not in (integral, *scales))
                return sp.Mul(self._named(self._integral(integral, scales)), *rest)
            args = [visit(arg) for arg in node.args]
            return node if args == list(node.args) else node.func(*args)

        return visit(expr)

    def _integral(self, node: IndefiniteIntegral, scales: list[held_exp]) -> np.ndarray:
        """The integral times the scales, which join the density's exponent so that neither overflows.

        Where the whole integral is 0, it is taken from the end that gives the smaller error.
        """
        from scipy.integrate import tanhsinh

        integrand, t, *ends = node.args
        factors = [*sp.Mul.make_args(integrand), *scales]
        exponent = sp.Add(*(factor.args[0] for factor in factors if isinstance(factor, held_exp)))
        integrand = sp.Mul(held_exp(exponent), *(factor for factor in factors if not isinstance(factor, held_exp)))
        integrand = self._with_parts_known(integrand)
        symbols = list(integrand.free_symbols - {t})
        function = FloatFunction([t, *symbols], [integrand])
        arrays = np.broadcast_arrays(*self.values_of([*ends, *symbols]))
        found = np.empty(arrays[0].size)
        for start in range(0, len(found), _INTEGRALS):
            low, x, high, *args = (array.flat[start : start + _INTEGRALS] for array in arrays)
            below, above = (
                tanhsinh(lambda *point: function(*point)[0], end, x, args=tuple(args), rtol=1e-9, maxlevel=8)
                for end in (low, high)
            )
            is_better = np.nan_to_num(above.error, nan=np.inf) < np.nan_to_num(below.error, nan=np.inf)
            found[start : start + _INTEGRALS] = np.where(is_better, above.integral, below.integral)
        return found.reshape(arrays[0].shape)

    def _named(self, value: np.ndarray) -> sp.Symbol:
        name = sp.Dummy(real=True)
        self.values[name] = value
        return name
