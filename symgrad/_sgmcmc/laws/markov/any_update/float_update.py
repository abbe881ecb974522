"""An update on float64 arrays, and the places to which one step takes a state, with their probabilities."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
import sympy as sp

from symgrad._balls.float_intervals import FloatInterval, IntervalFunction
from symgrad._balls.floats import FloatFunction
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import grad, gradient_calls
from symgrad._sgmcmc.laws.markov.any_update.batch_rule import MOST_GAUSS_NODES, batch_sum_rule
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.models.quadrature_axes import break_points
from symgrad._sgmcmc.symbols import ETA, MODE, THETA
from symgrad._symbolic import functions as fn
from symgrad._symbolic.rough_places import rough_places

_MOST_LISTED = 500  # batches that are taken one by one

_MOST_HERMITE, _NORMAL_REACH = 40, 8.5


class RuleSizes(NamedTuple):
    """The nodes for each normal, and for the batch's gradient."""

    normal: int
    batch: int


class FloatUpdate:
    """A state is a list of arrays that broadcast: θ, and the other variable if there is one.

    Attributes:
        outputs: The new state in `variables`, `normals` and `gradients`, at the kernel's step size. With a
            preconditioner R², its first variable is θ/R.
        gradients: The place at which each gradient is taken, by its symbol, the inner ones first.
        anchor: The point whose gradient a control variate takes off the one gradient.
    """

    def __init__(self, kernel: Kernel, target: LikelihoodTarget) -> None:
        self.kernel, self.target, self.batching = kernel, target, kernel.batching
        self.factor = 1.0 if kernel.factor is None else float(kernel.factor[0, 0])
        self.variables, self.normals = list(kernel.step), [z for z in kernel.update.normals if kernel.uses(z)]
        outputs = sp.Tuple(
            *(fn.substitute(x, {ETA: kernel.schedule.constant or sp.S.One}) for x in kernel.step.values())
        )
        self._mode = (kernel.anchor or kernel.target).quadratic.mode[0] if kernel.uses(MODE) else 0.0
        self.anchor = None
        if len(others := gradient_calls(outputs) - {grad(MODE)}) == 1 and outputs.has(grad(MODE)):
            shifted = outputs.xreplace({call: call + grad(MODE) for call in others})
            if not (shifted := sp.Tuple(*map(sp.expand_mul, shifted))).has(grad(MODE)):
                outputs, self.anchor = shifted, np.array([[self._mode]])
        names = {call: sp.Dummy(real=True) for call in sorted(gradient_calls(outputs), key=_innermost_first)}
        self.gradients = {name: call.args[0].xreplace(names) for call, name in names.items()}
        self.outputs = list(outputs.xreplace(names))

    @property
    def has_batch_noise(self) -> bool:
        return bool(self.gradients) and not self.batching.is_full

    @property
    def obstacle(self) -> str:
        """Why no mesh would give the law, as a clause that can open a sentence; or nothing."""
        if not (self.normals or self.has_batch_noise):
            return "The update has no noise, from a normal or a batch, to spread θ into a law"
        if len(self.gradients) > 1 and self.batch_count > _MOST_LISTED:
            return f"The true law of several gradients on one batch needs at most {_MOST_LISTED} different batches"
        return ""

    @cached_property
    def is_positive(self) -> bool:
        """Whether the second variable never falls below 0, like a running mean of squares."""
        inputs = [MODE, *self.variables, *self.normals, *self.gradients]
        ranges = [FloatInterval(0.0 if x in self.variables[1:] else -np.inf, np.inf) for x in inputs]
        return len(self.variables) > 1 and bool(IntervalFunction(inputs, self.outputs[1:])(*ranges)[0].low >= 0)

    @cached_property
    def batch_count(self) -> int:
        """Of distinct batches, or any number past those that can be listed."""
        rows, size = self.batching.rows, self.batching.size
        pool = rows + size - 1 if self.batching.replace else rows
        return math.comb(pool, min(size, pool - size, 20)) if self.has_batch_noise else 1

    @cached_property
    def has_kinks(self) -> bool:
        """Whether the update or the log-density has a kink or a jump."""
        own = rough_places(sp.Tuple(*self.outputs, *self.gradients.values()))
        return any(place.kind != "singular" for place in (*own, *self.target.energies.rough_places))

    @cached_property
    def cuts(self) -> tuple[float, ...]:
        """The log-density's kinks, if the one gradient is taken at θ itself."""
        model = self.target.energies
        if list(self.gradients.values()) != [THETA] or not model.is_defined_everywhere:
            return ()
        return tuple(map(float, break_points(model.rough_places, model.parameters, model.columns, 20)[0]))

    @cached_property
    def is_affine_in_gradient(self) -> bool:
        slopes = sp.Matrix(self.outputs).jacobian(list(self.gradients) or [MODE])
        return not (self.has_kinks or slopes.has(*self.gradients))

    def lists_batches(self, count: int) -> bool:
        """In place of a rule with so many nodes, which serves only one gradient, and serves it badly at a kink."""
        most = _MOST_LISTED if self.has_kinks or len(self.gradients) > 1 else 3 * MOST_GAUSS_NODES
        return self.batch_count <= max(most, 3 * count)

    def outcomes_per_state(self, sizes: RuleSizes) -> int:
        batches = self.batch_count if self.lists_batches(sizes.batch) else sizes.batch
        return sizes.normal ** len(self.normals) * batches

    def advance(
        self, state: Sequence[np.ndarray], normals: Sequence[np.ndarray], gradient: Callable[[np.ndarray], np.ndarray]
    ) -> list[np.ndarray]:
        """One step, given the normals and the batch's gradient as a function of θ."""
        inputs = [self._mode / self.factor, state[0] / self.factor, *state[1:], *normals]
        *places, last = self._compiled
        for place in places:
            inputs.append(self.factor * gradient(self.factor * np.asarray(place(*inputs)[0])))
        first, *rest = last(*inputs)
        return [self.factor * first, *rest]

    def outcomes(
        self, state: Sequence[np.ndarray], sizes: RuleSizes, offsets: np.ndarray | float = 0.0
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The new states and their weights, along a new last axis. `offsets`, shaped like θ, add to the gradient."""
        nodes, weights = _normal_rule(sizes.normal)
        normals = [axis.reshape(-1, 1) for axis in np.meshgrid(*[nodes] * len(self.normals), indexing="ij")]
        chances = [np.prod(np.meshgrid(*[weights] * len(normals)), axis=0).reshape(-1, 1)]

        def gradient(theta: np.ndarray) -> np.ndarray:
            values, chances[1:] = self._over_batches(np.atleast_1d(theta), sizes.batch)
            return values + np.asarray(offsets)[..., None, None]

        found = self.advance([x[..., None, None] for x in state], normals, gradient)
        joint, states = reduce(np.multiply, chances), np.broadcast_shapes(*(x.shape for x in state))
        *found, joint = (np.broadcast_to(x, states + joint.shape[-2:]).reshape(*states, -1) for x in (*found, joint))
        return found, joint

    def row_terms(self, points: np.ndarray) -> np.ndarray:
        """What each row adds to the full gradient if it is in the batch, shaped (points, rows)."""
        terms = self.target.row_gradients(points)[..., 0]
        if self.anchor is not None:
            terms = terms - self.target.row_gradients(self.anchor)[..., 0]
        return (terms - terms.mean(axis=1, keepdims=True)) * (self.batching.rows / self.batching.size)

    def _over_batches(self, theta: np.ndarray, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """The gradients, and their weights as a factor if they have any. The last axis runs over the batches."""
        points = theta.reshape(-1, 1)
        full = self.target.gradient(points, None).reshape(theta.shape)
        if not self.has_batch_noise:
            return full, []
        if self.lists_batches(count):
            counts, weights = self._listed
            terms = self.row_terms(points).reshape(*theta.shape, -1)
            return full + np.einsum("...br,br->...b", terms, counts), [weights]
        most = max(1, 2**21 // (self.target.rows * count))
        parts = [
            batch_sum_rule(self.row_terms(points[k : k + most]), self.batching, count)
            for k in range(0, len(points), most)
        ]
        nodes, weights = (np.concatenate(part).reshape(*theta.shape[:-1], count) for part in zip(*parts, strict=True))
        return full + nodes, [weights]

    @cached_property
    def _listed(self) -> tuple[np.ndarray, np.ndarray]:
        """How often each batch holds each row, and the batches' probabilities."""
        rows, size, replace = self.batching.rows, self.batching.size, self.batching.replace
        batches = (combinations_with_replacement if replace else combinations)(range(rows), size)
        counts = np.array([np.bincount(batch, minlength=rows) for batch in batches])
        orders = [math.factorial(size) // math.prod(map(math.factorial, row)) for row in counts.tolist()]
        total = sum(orders)
        return counts.astype(float), np.array([order / total for order in orders])

    @cached_property
    def _compiled(self) -> list[FloatFunction]:
        """The place of each gradient, and then the new state. Each takes the gradients before it."""
        inputs, stages = [MODE, *self.variables, *self.normals], [[place] for place in self.gradients.values()]
        return [FloatFunction([*inputs, *list(self.gradients)[:k]], x) for k, x in enumerate([*stages, self.outputs])]


def _innermost_first(call: sp.Expr) -> tuple[object, ...]:
    return len(call.atoms(grad)), sp.default_sort_key(call)


def _normal_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Many of Gauss's nodes would lie where there is no mass, so a large rule is the trapezoid's."""
    if count <= _MOST_HERMITE:
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    else:
        weights = np.exp(-((nodes := np.linspace(-_NORMAL_REACH, _NORMAL_REACH, count)) ** 2) / 2)
    return nodes, weights / weights.sum()
