"""The states that a circuit reaches, and the transitions between them.

They are listed before any moment is carried, so that a program past a limit is refused for a fraction of the work.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import count, repeat, takewhile
from typing import NamedTuple

import sympy as sp
from flint import arb

from symgrad._integrate.forward import TooManyStates, Unsuited
from symgrad._integrate.forward.circuit import CircuitStep, Instruction
from symgrad._integrate.forward.exact_values import UNDEFINED, ValueTable
from symgrad._integrate.forward.outcomes import outcomes_of
from symgrad._symbolic import functions as fn

STATES = 20_000  # after one step
LAWS = 4000  # different ones, each of which takes some algebra
TRANSITIONS = 2_000_000  # from a state by an outcome, over all the steps
_ENTRIES_PER_TRANSITION = 200  # of a matrix of moments, which cost as much time as the rest of a transition does
_BATCH = 2000  # transitions that are followed together, before the states are counted again
_TREE, _NESTED = 100, 6  # a tree's growth is extrapolated past so many states, with a value of so many levels

NOT_SMOOTH = "a path that has mass meets a value that is undefined, or on a kink that moves with the parameter"

ValueNumbers = tuple[int, ...]


class FailedCheck(Unsuited):
    """The check at `position` is undefined on a path that has mass."""

    def __init__(self, position: int) -> None:
        super().__init__(NOT_SMOOTH)
        self.position = position


class TrellisLayer(NamedTuple):
    """The transitions of one step, with an entry for each in every list. A state is known by its place in its layer."""

    sources: list[int]
    targets: list[int]
    masses: list[arb]
    factors: list[ValueNumbers]


def trellis(steps: Sequence[CircuitStep], values: ValueTable, least: arb) -> list[TrellisLayer]:
    """A layer for each step. A transition whose probability is below `least` is dropped."""
    search, layers, room = _StateSearch(values, least), [], float(TRANSITIONS)
    to_come = Counter(map(_kind, steps))
    for done, step in enumerate(steps):
        to_come[_kind(step)] -= 1
        each = 1 + math.prod(step.shape) / _ENTRIES_PER_TRANSITION
        # This step's repeats are taken to be at least half as wide, so that the refusal need not wait for them.
        layers.append(search.advanced(step, room / each / (1 + to_come[_kind(step)] / 2)))
        room -= each * len(layers[-1].sources)
        search.check_branching(layers[-1], steps[done:])
    return layers


def _kind(step: CircuitStep) -> Hashable:
    """What a step shares with its repeats."""
    return step.constants, step.law, step.operations


def _rows(columns: Sequence[Sequence[int]], places: Sequence[int], length: int) -> list[ValueNumbers]:
    return list(zip(*(columns[place] for place in places), strict=True)) if places else [()] * length


def _depth(value: sp.Basic) -> int:
    return 1 + max(map(_depth, value.args), default=0)


class _StateSearch:
    """A breadth-first search. It holds the latest layer's states, and their probabilities if it drops any paths."""

    def __init__(self, values: ValueTable, least: arb) -> None:
        self._values, self._least = values, least
        self._outcomes = cache(self._numbered_outcomes)
        self._whole = cache(lambda k: values.number_of(sp.Integer(k)))
        self._laws: set[int] = set()
        self._states: list[ValueNumbers] = [()]
        self._earlier: ValueNumbers = ()  # the last state of the layer before
        self._chances = [arb(1)]

    def _numbered_outcomes(self, law: int | None) -> tuple[list[int], list[arb]]:
        if law is None:
            return [UNDEFINED], [arb(1)]
        if law == UNDEFINED:
            raise Unsuited(NOT_SMOOTH)
        outcomes = outcomes_of(self._values[law], self._values, self._least)
        return [self._whole(k) for k, _ in outcomes], [mass for _, mass in outcomes]

    def _constants(self, instructions: Sequence[Instruction]) -> list[int]:
        slots: list[int] = []
        for operation, inputs in instructions:
            if isinstance(operation, sp.Basic):
                slots.append(self._values.number_of(operation))
            else:
                slots.append(self._values.applied(operation, *(slots[i] for i in inputs)))
        return slots

    def _drawn(self, laws: Sequence[int | None], room: float) -> tuple[list[int], list[int], list[arb]]:
        """The source, the outcome and the mass of each transition, given the law at each state."""
        self._laws.update(law for law in laws if law is not None)
        if len(self._laws) > LAWS:
            raise TooManyStates(f"its states give its draws more than {LAWS:,} different laws")
        sources, outcomes, masses = list[int](), list[int](), list[arb]()
        for source, (own_outcomes, own_masses) in enumerate(map(self._outcomes, laws)):
            kept = len(own_masses)
            if self._least > 0:  # the likeliest outcome comes first
                kept = bisect_left(own_masses, True, key=(self._least / self._chances[source].mid()).__gt__)
            sources += [source] * kept
            outcomes += own_outcomes[:kept]
            masses += own_masses[:kept]
            if len(sources) > room:
                raise TooManyStates(f"at this rate, steps × states × outcomes would pass the limit of {TRANSITIONS:,}")
        return sources, outcomes, masses

    def advanced(self, step: CircuitStep, room: float) -> TrellisLayer:
        """The next layer, unless it has more transitions than there is room for."""
        constants = self._constants(step.constants)
        before = [(*constants, *state) for state in self._states]
        sources, outcomes, masses = self._drawn([None if step.law is None else s[step.law] for s in before], room)
        layer, shared = TrellisLayer(sources, [], masses, []), dict[ValueNumbers, ValueNumbers]()
        places: dict[ValueNumbers, int] = defaultdict(count().__next__)  # a new state takes the next place
        for start in range(0, len(sources), _BATCH):
            batch = slice(start, start + _BATCH)
            columns = [*zip(*map(before.__getitem__, sources[batch]), strict=True), drawn := outcomes[batch]]
            for operation, inputs in step.operations:
                columns.append(list(map(self._values.applied, repeat(operation), *(columns[i] for i in inputs))))
            for position, place in step.checked:
                if UNDEFINED in columns[place]:
                    raise FailedCheck(position)
            layer.targets.extend(map(places.__getitem__, _rows(columns, step.state, len(drawn))))
            if len(places) > STATES:
                raise TooManyStates(f"it has more than {STATES:,} states at once")
            factors = _rows(columns, step.factors, len(drawn))
            layer.factors.extend(map(shared.setdefault, factors, factors))  # equal ones share their memory
        self._earlier, self._states = self._states[-1] if self._states else (), list(places)
        if self._least > 0:
            earlier, self._chances = self._chances, [arb(0)] * len(places)
            for source, target, mass in zip(sources, layer.targets, masses, strict=True):
                self._chances[target] += earlier[source] * mass
        return layer

    def _nests_further(self, step: CircuitStep, index: int) -> bool:
        """Whether an entry of the state is a nested function of an earlier one, and not only of the latest draws."""
        used, first = {step.state[index]}, len(step.constants)
        for place, (_, inputs) in reversed(list(enumerate(step.operations, first + len(self._earlier) + 1))):
            used.update(inputs if place in used else ())
        olds = (number for place, number in enumerate(self._earlier, first) if place in used)
        is_deep = _depth(self._values[self._states[-1][index]]) > _NESTED
        return is_deep and any(_depth(self._values[number]) > _NESTED // 2 for number in olds)

    def check_branching(self, layer: TrellisLayer, steps: Sequence[CircuitStep]) -> None:
        """Refuses a tree of nested functions early, since each such state costs as much as a hundred numbers.

        Where a smooth step, the first of these, has kept all of many paths apart, its repeats are taken to do so too.
        """
        size, step = len(self._states), steps[0]
        if size < max(_TREE, len(layer.sources)) or (before := layer.sources[-1] + 1) ** 2 < _TREE:
            return
        apart = (index for index, numbers in enumerate(zip(*self._states, strict=True)) if len(set(numbers)) == size)
        if not any(self._nests_further(step, index) for index in apart):
            return
        lasting = list(takewhile(lambda later: len(later.state) >= len(step.state), steps[1:]))
        operations = {operation for each in (step, *lasting) for operation, _ in each.operations}
        if not any(isinstance(each, type) and issubclass(each, fn.Kink | fn.pick) for each in operations):
            repeats = sum(_kind(later) == _kind(step) for later in lasting)
            if repeats * math.log(size / before) > math.log(STATES / size):
                raise TooManyStates(f"no paths have met, and at this rate it would pass {STATES:,} states at once")
