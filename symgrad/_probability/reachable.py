"""The values that finite variables can take together, by a forward pass over the states of a program.

A state holds only the names that are still needed, so the work grows with the number of states and not of paths. The
pass never follows an outcome of no mass.
"""

from collections.abc import Iterable, Mapping
from functools import cache

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._probability.families import Binomial
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Copies, Law, Mean, PointMass

_STATES = 256

Assignment = frozenset[tuple[sp.Basic, sp.Expr]]  # names with their values. One whose value is not known is left out


def is_zero(mass: sp.Expr) -> bool:
    """Whether it is proved to be 0, as relu(√2 − 2) is."""
    return bool(mass.is_number and known_sign(mass) == 0)


def outcomes(masses: list[sp.Expr]) -> list[tuple[sp.Integer, sp.Expr]]:
    """Each value of a finite law with its mass, but for those that are proved to have none."""
    return [(sp.Integer(k), mass) for k, mass in enumerate(masses) if not is_zero(mass)]


def on_boundary(law: Law) -> Law:
    """The point mass that a law on the boundary of its range is, such as Poisson(0). Any other law stays as it is."""
    if isinstance(law, Copies):
        return Copies(on_boundary(law.law), *law.args[1:])
    return next((PointMass(point) for gap, point in law.boundaries() if is_zero(gap)), law)


class ReachableValues:
    def __init__(self, draws: Mapping[sp.Basic, Law]) -> None:
        self._draws = draws
        self._holds = cache(lambda bound: frozenset(draws[bound].free_symbols))
        self._steps = cache(self._values_given)
        self._entries: list[sp.Basic] = []
        self._places: dict[sp.Symbol, int] = {}
        self._states: dict[frozenset[sp.Symbol], list[Assignment] | None] = {frozenset(): [frozenset()]}

    def of(self, names: Iterable[sp.Symbol]) -> list[dict[sp.Basic, sp.Expr]]:
        """Assignments that cover every path with mass. Each leaves out the names that have no short list of values.

        Where the states are too many, that is all of the names.
        """
        states = self._forward(frozenset(names))
        return [{}] if states is None else [dict(state) for state in states]

    def _forward(self, names: frozenset[sp.Symbol]) -> list[Assignment] | None:
        """Goes back to names whose states are known, and on from there. So a program's steps share one pass."""
        if len(self._entries) < len(self._draws):  # elimination adds draws as it goes
            self._entries = list(self._draws)
            self._places = {x: place for place, bound in enumerate(self._entries) for x in bound.free_symbols}
        later, alive = [], frozenset(x for x in names if x in self._places)
        while alive not in self._states:
            bound = self._entries[max(map(self._places.__getitem__, alive))]
            later.append((bound, alive))
            alive = frozenset(x for x in (alive | self._holds(bound)) - bound.free_symbols if x in self._places)
        states = self._states[alive]
        for bound, alive in reversed(later):
            self._states[alive] = states = None if states is None else self._after(states, bound, alive)
        return states

    def _after(self, states: list[Assignment], bound: sp.Basic, alive: frozenset[sp.Symbol]) -> list[Assignment] | None:
        following: dict[Assignment, None] = {}
        for state in states:
            parents = frozenset((x, value) for x, value in state if x in self._holds(bound))
            kept = frozenset((x, value) for x, value in state if x in alive)
            following |= dict.fromkeys(kept | step for step in self._steps(bound, parents))
        return list(following) if len(following) <= _STATES else None

    def _values_given(self, bound: sp.Basic, parents: Assignment) -> list[Assignment]:
        law = self._draws[bound]
        if not bound.is_Symbol or law.has(Copies, Mean):
            return [frozenset()]
        law = on_boundary(fn.substitute(law, dict(parents), hold_logs=False))
        if isinstance(law, PointMass):
            return [frozenset([(bound, law.value)] if law.value.is_Rational else [])]
        if isinstance(law, Binomial) and law.is_listed:  # off its boundary, every count has mass
            return [frozenset([(bound, sp.Integer(k))]) for k in range(law.args[0] + 1)]
        masses = law.masses()
        return [frozenset([(bound, k)]) for k, _ in outcomes(masses)] if masses else [frozenset()]
