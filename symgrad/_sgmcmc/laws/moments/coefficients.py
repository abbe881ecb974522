"""The coefficients of an affine update, as a recursion x ← M·x + u for the state's distance from the mode.

x lists each state variable's coefficients in turn, θ − m first. M and u are sums over words of (a small matrix of the
update's coefficients) ⊗ (the word's random matrix). Each small matrix has a row for each new variable. Its columns are
the old variables, which give M, and then the constant vectors in `SOURCES`, which give u.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import flint
import numpy as np
import sympy as sp
from flint import arb, fmpq

from symgrad._balls import compiled, matrices, precision
from symgrad._sgmcmc.kernels.affine import ONES, Form, NotAffine, affine_forms
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import NotReal
from symgrad._sgmcmc.models.linear import rational, symbolic
from symgrad._sgmcmc.symbols import ETA, MODE, THETA
from symgrad._symbolic import functions

SOURCES = ("ones", "the control variate's anchor", "the start", "the mode")

# Beyond the inputs' own length, the bits at which a number that cannot be told from zero counts as zero.
ZERO_BITS = 2000

Weights = dict[str, np.ndarray]


def forms_of(kernel: Kernel) -> dict[sp.Symbol, Form] | NotAffine:
    def analyse() -> dict[sp.Symbol, Form] | NotAffine:
        try:
            return affine_forms(kernel.step, kernel.update.normals)
        except NotAffine as reason:
            return reason

    return kernel.keep("forms", analyse)


def coefficients_of(kernel: Kernel) -> "Coefficients":
    forms = forms_of(kernel)
    assert not isinstance(forms, NotAffine)
    return kernel.keep("coefficients", lambda: Coefficients(forms, any(kernel.start)))


class Coefficients:
    def __init__(self, forms: dict[sp.Symbol, Form], has_start: bool) -> None:
        self.forms, self._has_start = forms, has_start
        self.words = sorted({"", *(word for form in forms.values() for word, _ in form)})
        self._terms = [value for form in forms.values() for value in form.values()]
        self.bits = max((rational(r).height_bits() for term in self._terms for r in term.atoms(sp.Rational)), default=0)

    @cached_property
    def descent_scale(self) -> sp.Expr | None:
        """The number s, if M is I − s·η·H as for SGLD. The stable step sizes are then known to be one interval."""
        own = {word: value for (word, source), value in self.forms[THETA].items() if source == THETA}
        is_descent = len(self.forms) == 1 and set(own) == {"", "H"} and own[""] == 1 and (own["H"] / ETA).is_number
        return -own["H"] / ETA if is_descent else None

    @cached_property
    def formulas(self) -> Weights:
        """The weights as expressions in η and t."""
        centred = _centred(self._arranged(self._terms, sp.S.Zero, has_start=True))
        return {word: matrices.elementwise(sp.expand_mul, weights) for word, weights in centred.items()}

    def at(self, eta: fmpq) -> Weights:
        """The weights in balls of the working precision, for as few variables as will do."""
        with precision.working(flint.ctx.prec + ZERO_BITS + 6 * (eta.height_bits() + self.bits)):
            numbers = self._program(arb(eta))
            if not all(x.is_finite() for x in numbers):  # a root of exactly 0 needs exact numbers
                terms = [functions.substitute(term, {ETA: symbolic(eta)}) for term in self._terms]
                is_real = not any(term.has(sp.I, sp.nan, sp.zoo) for term in terms)
                numbers = [compiled.ball(term) for term in terms] if is_real else [arb.nan()]
            if not all(x.is_finite() for x in numbers):
                raise NotReal
            weights = _centred(_minimal(self._arranged(numbers, arb(0), self._has_start)))
        return {word: matrices.balls(matrix) for word, matrix in weights.items()}

    @cached_property
    def _program(self) -> compiled.BallFunction:
        return compiled.BallFunction([ETA], self._terms)

    def _arranged(self, numbers: Sequence[object], zero: object, has_start: bool) -> Weights:
        """The weights for the state less its start, which begins at 0. They have no column for the mode yet."""
        sources, k = [*self.forms, ONES, MODE], len(self.forms)
        weights = {word: np.full((k, k + 3), zero, dtype=object) for word in self.words}
        keys = [(row, *key) for row, form in enumerate(self.forms.values()) for key in form]
        for (row, word, source), number in zip(keys, numbers, strict=True):
            weights[word][row, sources.index(source)] = number
        if has_start:  # a start of 0 moves nothing, which lets more variables be dropped
            for word, matrix in weights.items():
                matrix[:, -1] = _shift(word, matrix)
        return weights


def _shift(word: str, weights: np.ndarray) -> np.ndarray:
    """What moving θ's origin adds to u, for each unit that it moves: the first column of M − I."""
    column = weights[:, 0].copy()
    column[0] -= int(not word)
    return column


def _centred(weights: Weights) -> Weights:
    """Moves θ's origin from the start to the mode."""
    shifts = {word: _shift(word, w) for word, w in weights.items()}
    return {word: np.column_stack([w[:, :-1], w[:, -1] - shifts[word], shifts[word]]) for word, w in weights.items()}


def _minimal(weights: Weights) -> Weights:
    """Kalman's reduction: drops each combination of variables that θ never sees, or that nothing ever moves.

    Such a combination may wander or stay put for ever, and must not be taken for an unstable chain.
    """
    k = len(weights[""])
    seen, pivots = matrices.invariant_span([matrices.identity(k)[0]], [w[:, :k].T for w in weights.values()])
    if len(seen) < k:
        weights = {word: np.array(seen) @ w[:, [*pivots, k, k + 1, k + 2]] for word, w in weights.items()}
        k = len(seen)
    offsets = [offset for w in weights.values() for offset in w[:, k:].T]
    moved, pivots = matrices.invariant_span(offsets, [w[:, :k] for w in weights.values()])
    if 0 not in pivots:
        return {word: matrices.zeros(1, 4) for word in weights}
    if len(moved) < k:
        basis = np.array(moved)[np.argsort(pivots)].T
        weights = {word: np.hstack([w[:, :k] @ basis, w[:, k:]])[sorted(pivots)] for word, w in weights.items()}
    return weights


def is_hessian_polynomial(forms: dict[sp.Symbol, Form]) -> bool:
    """Whether each term is a power of H times a state variable, a constant, one normal or the gradient's offset."""
    return all(
        re.fullmatch("H*[C0-9]?" if source == ONES else "H*", word) for f in forms.values() for word, source in f
    )


def by_power_of_hessian(weights: Weights, normals: int) -> np.ndarray:
    """For such an update: the coefficients of the step's change x′ − x, at [power of H, new variable, column].

    The columns are the old variables, the normals, the `SOURCES` with the anchor counted from the mode, and last the
    batch's gradient g at the mode m. That comes in through C·1 = H·m − g. Terms cancel here, before any rounding.
    """
    k, zero = len(weights[""]), sp.S.Zero if isinstance(weights[""][0, 0], sp.Expr) else arb(0)
    table = np.full((max(map(len, weights)) + 1, k, k + normals + len(SOURCES) + 1), zero, dtype=object)
    table[0, range(k), range(k)] -= 1
    for word, own in weights.items():
        power, last, of_ones = word.count("H"), word.lstrip("H"), own[:, k]
        if last == "C":
            table[power + 1, :, -2] += of_ones
            table[power, :, -1] -= of_ones
        elif last:
            table[power, :, k + int(last)] += of_ones
        else:
            table[power, :, :k] += own[:, :k]
            table[power, :, k + normals : -1] += own[:, k:]
            table[power, :, -2] += own[:, k + 1]
    return table
