"""Runs the steps of a circuit. Each state holds its probability, and the means of the carried products on it."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import sympy as sp
from flint import arb, arb_mat

from symgrad._integrate.forward import Unsuited
from symgrad._integrate.forward.circuit import CircuitStep, Instruction
from symgrad._integrate.forward.exact_values import UNDEFINED, ValueTable
from symgrad._integrate.forward.outcomes import outcomes_of

STATES = 20_000  # after one step
LAWS = 4000  # different ones, each of which takes some algebra
TRANSITIONS = 2_000_000  # from a state by an outcome, over all the steps
_ENTRIES_PER_TRANSITION = 200  # of a matrix of moments, which cost as much time as the rest of a transition does

_NOT_SMOOTH = "a path that has mass meets a value that is undefined, or on a kink that moves with the parameter"

DiscreteState = tuple[int, ...]


class TooManyStates(Unsuited):
    """The pass is past one of its limits."""


class FailedCheck(Unsuited):
    """The check at `position` is undefined on a path that has mass."""

    def __init__(self, position: int) -> None:
        super().__init__(_NOT_SMOOTH)
        self.position = position


def propagated(steps: Sequence[CircuitStep], values: ValueTable, least: arb) -> tuple[arb, arb]:
    """The probability of the paths that are followed, and the integrand's sum over them.

    A transition whose probability is below `least` is dropped.
    """
    propagation = _Propagation(values, least)
    states = {DiscreteState(): arb_mat([[1]])}
    room = float(TRANSITIONS)
    for done, step in enumerate(steps):
        # The steps to come are taken to be half as wide as this one, so that the refusal need not wait for them.
        states, work = propagation.advanced(states, step, room / (1 + (len(steps) - done - 1) / 2))
        room -= work
    if propagation.undefined:
        raise Unsuited(_NOT_SMOOTH)
    moments = states.get((), arb_mat(2, 1))
    return moments[0, 0], moments[1, 0]


def _down_to(smallest: arb, outcomes: list[tuple[int, arb]]) -> list[tuple[int, arb]]:
    """The outcomes, likeliest first, up to the first whose mass is smaller."""
    return list(takewhile(lambda outcome: not outcome[1] < smallest, outcomes))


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

    def __init__(self, values: ValueTable, least: arb) -> None:
        self._values, self._least = values, least
        self._outcomes = cache(self._numbered_outcomes)
        self._laws: set[int] = set()
        self._whole = cache(lambda k: values.number_of(sp.Integer(k)))
        self._ball = cache(lambda number: values.enclosed(values[number]))
        self.undefined: dict[DiscreteState, set[int]] = {}
        self._transfers: dict[object, dict[tuple[int, ...], _Transfer]] = {}  # steps that are alike share theirs

    def _numbered_outcomes(self, law: int) -> list[tuple[int, arb]]:
        if law == UNDEFINED:
            raise Unsuited(_NOT_SMOOTH)
        return [(self._whole(k), mass) for k, mass in outcomes_of(self._values[law], self._values, self._least)]

    def _constants(self, instructions: Sequence[Instruction]) -> list[int]:
        slots: list[int] = []
        for operation, inputs in instructions:
            if isinstance(operation, sp.Basic):
                slots.append(self._values.number_of(operation))
            else:
                slots.append(self._values.applied(operation, *(slots[i] for i in inputs)))
        return slots

    def advanced(
        self, states: dict[DiscreteState, arb_mat], step: CircuitStep, room: float
    ) -> tuple[dict[DiscreteState, arb_mat], float]:
        """The states after the step, and the work that it took, in transitions."""
        constants, applied = self._constants(step.constants), self._values.applied
        if step.law is not None:  # the laws are counted before the algebra for any of them is done
            self._laws.update((*constants, *state)[step.law] for state in states)
            if len(self._laws) > LAWS:
                raise TooManyStates(f"its states give its draws more than {LAWS:,} different laws")
        transfers = self._transfers.setdefault((step.shape, step.terms, step.choices), {})
        following: dict[DiscreteState, arb_mat] = {}
        undefined, self.undefined = self.undefined, {}
        work, each = 0.0, 1 + math.prod(step.shape) / _ENTRIES_PER_TRANSITION
        followed: dict[DiscreteState, list[tuple[int, arb]]] = {}
        for state, moments in states.items():  # the transitions too are counted before any is made
            outcomes = [(UNDEFINED, arb(1))] if step.law is None else self._outcomes((*constants, *state)[step.law])
            followed[state] = _down_to(self._least / moments[0, 0].mid(), outcomes)
            if (work := work + each * len(followed[state])) > room:
                raise TooManyStates(f"its steps, times their states and outcomes, pass the limit of {TRANSITIONS:,}")
        for state, moments in states.items():
            before, spoilt = [*constants, *state], undefined.get(state)
            for outcome, mass in followed[state]:
                slots = [*before, outcome]
                for operation, inputs in step.operations:
                    slots.append(applied(operation, *[slots[i] for i in inputs]))
                for position, place in step.checked:
                    if slots[place] == UNDEFINED:
                        raise FailedCheck(position)
                if (factors := tuple([slots[i] for i in step.factors])) not in transfers:
                    transfers[factors] = self._transfer(step, factors)
                matrix, links, rows = transfers[factors]
                reached, arriving = tuple([slots[i] for i in step.state]), matrix * moments * mass
                if rows := rows.union(new for new, old in links if old in spoilt) if spoilt else rows:
                    self.undefined.setdefault(reached, set()).update(rows)
                following[reached] = following[reached] + arriving if reached in following else arriving
            if len(following) > STATES:
                raise TooManyStates(f"it has more than {STATES:,} states at once")
        return following, work

    def _transfer(self, step: CircuitStep, factors: tuple[int, ...]) -> _Transfer:
        transfer = _Transfer(arb_mat(*step.shape), [], set())
        not_chosen = {i for i in step.choices if factors[i] == self._whole(0)}
        for new, old, number, places in step.terms:
            if not_chosen.isdisjoint(places):
                transfer.links.append((new, old))
                if UNDEFINED in (numbers := [factors[place] for place in places]):
                    transfer.undefined.add(new)
                else:
                    transfer.matrix[new, old] += math.prod(map(self._ball, numbers), start=arb(number))
        return transfer
