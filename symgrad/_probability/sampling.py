"""Ancestral sampling: each variable of a program in turn, by its inverse CDF given the earlier ones.

An array has one axis for the runs and one for each plate, so a mean over copies is a mean along an axis. The runs are
computed in float64. One is repeated from the same uniforms in ball arithmetic if its result is not finite, or if a
draw is so near an end of its support that a double has lost the distance, as is common under Beta(0.2, 0.2).
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._balls.precision import working
from symgrad._balls.ties import TiedBalls, TiedFloats
from symgrad._base.errors import InputError, NoAnswer
from symgrad._probability.families import Measure
from symgrad._probability.families.antithetic_pairs import Antithetic
from symgrad._probability.quantiles import sampler_of
from symgrad._symbolic.functions import held_exp
from symgrad._symbolic.nodes import (
    Copies,
    Draws,
    IndefiniteIntegral,
    Joint,
    Largest,
    Law,
    Mean,
    Pair,
    Plate,
    PointMass,
    Rank,
)

NUMBERS_AT_ONCE, NUMBERS = 10**7, 10**10  # that are drawn for one run, and in all
_BLOCK = 2**21  # numbers that are held at a time, where a run has fewer
_INTEGRALS = 4096  # that are worked on at a time
_BALLS = 2**14  # numbers that are repeated at a time
_BALL_BITS = (192, 1536, 12_288, 98_304)  # in turn. The last two serve only draws that are still too near an end
_RESOLVED_BITS = 17  # that a draw must have beyond those that it shares with its neighbours
_SMALLEST = 1e-290  # below this a double may have underflowed
_T = sp.Dummy("t", real=True)


class _ScalarStep(NamedTuple):
    """A variable with the law of one copy, and its numbers of copies."""

    bound: sp.Basic
    law: Law
    counts: dict[Plate, int]


def sampled(exprs: Sequence[sp.Expr], draws: Draws, size: int, rng: np.random.Generator) -> np.ndarray:
    """`size` rows of independent values of the expressions. Every symbol must be one of the draws.

    NaN stands for a run that is undefined. After the first of those, the later runs are not all computed.
    """
    steps = _scalar_steps(draws)
    plates = list({plate: None for step in steps for plate in step.counts})
    each = max(1, sum(prod(counts.values()) for _, _, counts in steps))
    if each > NUMBERS_AT_ONCE or each * size > NUMBERS:
        raise InputError(
            f"That takes {size:,} runs of {each:,} random numbers, past the limit of {NUMBERS_AT_ONCE:,} for a run or "
            f"{NUMBERS:,} in all. Use fewer copies, or a smaller size."
        )
    found, block = np.full((size, len(exprs)), np.nan), max(1, _BLOCK // each)
    for start in range(0, size, block):
        runs = min(block, size - start)
        uniforms = {
            bound: _uniform(rng, (runs, *(counts.get(plate, 1) for plate in plates)))
            for bound, law, counts in steps
            if not isinstance(law, PointMass)
        }
        values, unresolved = _Runs(runs, plates, TiedFloats()).results(exprs, steps, uniforms)
        doubtful, chunk = np.flatnonzero(unresolved | ~np.isfinite(values).all(axis=1)), max(1, _BALLS // each)
        for first in range(0, len(doubtful), chunk):
            rows = doubtful[first : first + chunk]
            values[rows] = _in_balls(exprs, steps, plates, {x: u[rows] for x, u in uniforms.items()}, len(rows))
            if np.isnan(values[rows]).any():
                return found
        found[start : start + block] = values
    return found


def _uniform(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Strictly between 0 and 1, and symmetric about ½."""
    return (rng.integers(2**52, size=shape) + 0.5) / 2**52


def _in_balls(
    exprs: Sequence[sp.Expr],
    steps: list[_ScalarStep],
    plates: list[Plate],
    uniforms: dict[sp.Basic, np.ndarray],
    size: int,
) -> np.ndarray:
    """The runs of these uniforms, each at the first precision that serves it."""
    found, rows = np.empty((size, len(exprs))), np.arange(size)
    for bits in _BALL_BITS:
        with working(bits):
            some = {bound: u[rows] for bound, u in uniforms.items()}
            found[rows], unresolved = _Runs(len(rows), plates, TiedBalls(bits)).results(exprs, steps, some)
        rows = rows[unresolved | (np.isnan(found[rows]).any(axis=1) & (bits == _BALL_BITS[0]))]
        if not len(rows):
            return found
    raise NoAnswer(
        f"Some draws are nearer to an end of their support than {_BALL_BITS[-1]:,} bits can tell. Use larger shapes."
    )


def _scalar_steps(draws: Draws) -> list[_ScalarStep]:
    """A vector, or a coupled pair, is drawn a component at a time."""
    steps = []
    for bound, law in draws.items():
        counts = {}
        while isinstance(law, Copies):
            counts[law.plate], law = int(law.size), law.law
        is_vector = isinstance(law, Joint | Pair) and not isinstance(law, Antithetic)
        parts = law.factorised(bound, lambda stem: sp.Dummy(stem, real=True)) if is_vector else {bound: law}
        steps += [_ScalarStep(x, part, counts) for x, part in parts.items()]
    return steps


class _Runs:
    """Some independent runs of a program, as far as they have been drawn."""

    def __init__(self, size: int, plates: list[Plate], arithmetic: TiedFloats | TiedBalls) -> None:
        self.size, self.plates = size, plates
        self.arithmetic: Any = arithmetic
        self.values: dict[sp.Basic, Any] = {}
        self._known: dict[sp.Basic, sp.Basic] = {}
        self._unresolved = np.zeros(size, dtype=bool)

    def results(
        self, exprs: Sequence[sp.Expr], steps: list[_ScalarStep], uniforms: dict[sp.Basic, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row of values for each run, and whether the run has a draw that this arithmetic cannot resolve."""
        with np.errstate(all="ignore"):
            for bound, law, _ in steps:
                if isinstance(law, PointMass):
                    (self.values[bound],) = self._evaluated([law.value])
                elif isinstance(law, Antithetic):
                    for x, u in zip(bound, (uniforms[bound], 1 - uniforms[bound]), strict=True):
                        self.values[x] = self._drawn(law.args[0], u)
                else:
                    self.values[bound] = self._drawn(law, uniforms[bound])
            columns = [np.broadcast_to(value.ravel(), self.size) for value in self._floats(exprs)]
        return np.column_stack(columns), self._unresolved

    def _drawn(self, law: Law, u: np.ndarray) -> Any:
        """On the boundary of its range a law is the point mass that it tends to. Outside, its draw is NaN."""
        law = self._with_parts_known(law)
        sampler = sampler_of(law, _T)
        t, is_point = sampler.quantile(u, *self._floats(sampler.arguments)), np.False_
        positive = [c.expr for c in law.requirements() if c.relation == ">"] if isinstance(law, Measure) else []
        for size in self._floats(positive):
            t, is_point = np.where(size < 0, np.nan, t), is_point | (size == 0)
        known = {**self.values, _T: self.arithmetic.exact(t)}
        (x,) = self.arithmetic.evaluate([sampler.path], known)
        if not law.discrete:
            lost = self._is_unresolved(x, sampler.path.diff(_T), known) & ~is_point & np.isfinite(t)
            self._unresolved |= lost.reshape(self.size, -1).any(axis=1)
        return x

    def _is_unresolved(self, x: Any, slope: sp.Expr, known: dict[sp.Basic, Any]) -> np.ndarray:
        """Whether the draws for nearby t round to nearly the same number."""
        (speed,) = self.arithmetic.evaluate([slope], known)
        if isinstance(self.arithmetic, TiedFloats):
            return abs(speed.values) <= abs(x.values) * 2.0 ** (_RESOLVED_BITS - 53) + _SMALLEST
        return np.asarray(abs(speed) * 2 ** (self.arithmetic.bits - 53) < abs(x), dtype=bool)

    def _evaluated(self, exprs: Sequence[sp.Expr]) -> list[Any]:
        return self.arithmetic.evaluate([self._with_parts_known(expr) for expr in exprs], self.values)

    def _floats(self, exprs: Sequence[sp.Expr]) -> list[np.ndarray]:
        return [self.arithmetic.floats(value) for value in self._evaluated(exprs)]

    def _with_parts_known(self, expr: sp.Basic) -> sp.Basic:
        """With a symbol of known value in place of each mean and each integral."""

        def visit(node: sp.Basic) -> sp.Basic:
            if node not in self._known:
                self._known[node] = replaced(node)
            return self._known[node]

        def replaced(node: sp.Basic) -> sp.Basic:
            if isinstance(node, Mean | Rank):
                return self._over_copies(node)
            factors = sp.Mul.make_args(node) if node.is_Mul else (node,)
            if integral := next((factor for factor in factors if isinstance(factor, IndefiniteIntegral)), None):
                scales = [factor for factor in factors if isinstance(factor, held_exp)]
                rest = (visit(factor) for factor in factors if factor not in (integral, *scales))
                return sp.Mul(self._integral(integral, scales), *rest)
            args = [visit(arg) for arg in node.args]
            return node if args == list(node.args) else node.func(*args)

        return visit(expr)

    def _over_copies(self, node: Mean | Rank) -> sp.Expr:
        (term,) = self._evaluated([node.args[0]])
        axis = 1 + self.plates.index(node.plate) if node.plate in self.plates else None
        if axis is None or not self.arithmetic.floats(term).ndim:
            return sp.S.Zero if isinstance(node, Rank) else self._named(term)
        if isinstance(node, Rank):
            return self._named(self.arithmetic.exact(self.arithmetic.ranks(term, axis)))
        return self._named((self.arithmetic.largest if isinstance(node, Largest) else self.arithmetic.mean)(term, axis))

    def _integral(self, node: IndefiniteIntegral, scales: list[held_exp]) -> sp.Expr:
        """The integral times the scales. Its total is 0, so it is taken from the end that gives the smaller error."""
        _, _, low, _, high = node.args
        below, above = (self._from_end(node, scales, end, side) for end, side in ((low, 1), (high, -1)))
        is_better = np.nan_to_num(above.log_error, nan=np.inf) < np.nan_to_num(below.log_error, nan=np.inf)
        factor, log_unit = (
            self._named(self.arithmetic.exact(np.where(is_better, *pair)))
            for pair in ((above.factor, below.factor), (above.log_unit, below.log_unit))
        )
        return factor * held_exp(log_unit)

    def _from_end(self, node: IndefiniteIntegral, scales: list[held_exp], end: sp.Expr, side: int) -> "_Area":
        """From a finite end, the variable is the logarithm of the distance, which cannot round away."""
        from scipy.integrate import tanhsinh

        integrand, t, _, x, _ = node.args
        exponentials, rest = sp.sift(sp.Mul.make_args(integrand), lambda f: isinstance(f, held_exp), binary=True)
        exponent, rest = sp.Add(*(factor.args[0] for factor in exponentials)), sp.Mul(*rest)
        shift, log_unit = sp.Dummy(real=True), sp.Dummy(real=True)
        parts = {shift: sp.Add(*(scale.args[0] for scale in scales)), log_unit: sp.S.Zero}
        if end.is_infinite:
            limits = [end, x]
        else:
            parts[log_unit], limits = sp.log(side * (x - end)), [sp.S.Zero, sp.oo]
            place = {t: end + side * sp.exp(log_unit - _T)}
            exponent, rest, t = exponent.xreplace(place) - _T, side * rest.xreplace(place), _T
        # The scales join the density's exponent, so that neither overflows.
        integrand = self._with_parts_known(rest * held_exp(exponent + shift))
        symbols = [log_unit, *integrand.free_symbols - {t, log_unit}]
        function = FloatFunction([t, *symbols], [integrand])
        arrays = np.broadcast_arrays(*self._floats([*limits, *(parts.get(symbol, symbol) for symbol in symbols)]))
        found = np.empty((2, arrays[0].size))
        for start in range(0, arrays[0].size, _INTEGRALS):
            first, last, *args = (array.flat[start : start + _INTEGRALS] for array in arrays)
            area = tanhsinh(lambda *point: function(*point)[0], first, last, args=tuple(args), rtol=1e-9, maxlevel=8)
            found[:, start : start + _INTEGRALS] = area.integral, area.error
        factor, error = found.reshape(2, *arrays[0].shape)
        return _Area(factor, arrays[2], np.log(error) + arrays[2])

    def _named(self, value: Any) -> sp.Symbol:
        name = sp.Dummy(real=True)
        self.values[name] = value
        return name


class _Area(NamedTuple):
    """An integral that is factor·exp(log_unit), and the logarithm of its error."""

    factor: np.ndarray
    log_unit: np.ndarray
    log_error: np.ndarray
