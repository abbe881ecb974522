"""Runs the steps of a circuit. Each state holds its probability, and the means of the carried products on it."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import sympy as sp
from flint import arb, arb_mat

from symgrad._integrate.forward import Unsuited
from symgrad._integrate.forward.circuit import CircuitStep
from symgrad._integrate.forward.exact_values import UNDEFINED, ValueTable
from symgrad._integrate.forward.trellis import NOT_SMOOTH, TrellisLayer, trellis


def propagated(steps: Sequence[CircuitStep], values: ValueTable, least: arb) -> tuple[arb, arb]:
    """The probability of the paths that are followed, and the integrand's sum over them.

    A transition whose probability is below `least` is dropped.
    """
    propagation, states = _Propagation(values), {0: arb_mat([[1]])}
    for step, layer in zip(steps, trellis(steps, values, least), strict=True):
        states = propagation.advanced(states, step, layer)
    if propagation.undefined:
        raise Unsuited(NOT_SMOOTH)
    moments = states.get(0, arb_mat(2, 1))
    return moments[0, 0], moments[1, 0]


class _Transfer(NamedTuple):
    """What takes the old moments to the new.

    Attributes:
        links: The new and the old moment of each term on the chosen branches.
        undefined: The new moments that have an undefined factor in such a term.
    """

    matrix: arb_mat
    links: list[tuple[int, int]]
    undefined: set[int]


class _Propagation:
    """`undefined` has the moments of each state that are so. That is harmless if no later choice takes their branch."""

    def __init__(self, values: ValueTable) -> None:
        self._zero = values.number_of(sp.S.Zero)
        self._ball = cache(lambda number: values.enclosed(values[number]))
        self.undefined: dict[int, set[int]] = {}
        self._transfers: dict[object, dict[tuple[int, ...], _Transfer]] = {}  # steps that are alike share theirs

    def advanced(self, states: dict[int, arb_mat], step: CircuitStep, layer: TrellisLayer) -> dict[int, arb_mat]:
        """The moments of each state after the step."""
        transfers = self._transfers.setdefault((step.shape, step.terms, step.choices), {})
        following: dict[int, arb_mat] = {}
        undefined, self.undefined = self.undefined, {}
        for source, target, mass, factors in zip(*layer, strict=True):
            if factors not in transfers:
                transfers[factors] = self._transfer(step, factors)
            matrix, links, rows = transfers[factors]
            arriving, spoilt = matrix * states[source] * mass, undefined.get(source)
            if rows := rows.union(new for new, old in links if old in spoilt) if spoilt else rows:
                self.undefined.setdefault(target, set()).update(rows)
            following[target] = following[target] + arriving if target in following else arriving
        return following

    def _transfer(self, step: CircuitStep, factors: tuple[int, ...]) -> _Transfer:
        transfer = _Transfer(arb_mat(*step.shape), [], set())
        not_chosen = {i for i in step.choices if factors[i] == self._zero}
        for new, old, number, places in step.terms:
            if not_chosen.isdisjoint(places):
                transfer.links.append((new, old))
                if UNDEFINED in (numbers := [factors[place] for place in places]):
                    transfer.undefined.add(new)
                else:
                    transfer.matrix[new, old] += math.prod(map(self._ball, numbers), start=arb(number))
        return transfer
