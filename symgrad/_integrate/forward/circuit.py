"""A program and its integrand as one circuit of gates, cut into a step for each draw.

A gate is computed as soon as its inputs are drawn. Its exact value is part of the *state* while a later law or a
nonlinear function needs it. Any other value, such as a running reward, enters the integrand through a polynomial. It is
*carried*: only the means of its products are kept. Which products those are is found backwards from the integrand.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import sympy as sp

from symgrad._integrate.forward import Unsuited
from symgrad._integrate.forward.exact_values import GateOperation, moment
from symgrad._probability.elimination.conditioning import standard_path
from symgrad._probability.elimination.rewriting import parents_of
from symgrad._probability.elimination.running_sums import scheduled, with_running_sums
from symgrad._probability.families import Density, Mass, Measure
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, PointMass

MOMENTS = 300  # the products of carried values that one step may need
_TERMS = 20_000  # in the expansion of one of those
_SPLIT = 4  # the exponential of a sum of more terms is carried as a product

GateProduct = tuple[int, ...]  # gates in rising order, each as often as its power
GatePolynomial = dict[GateProduct, int]
Instruction = tuple[GateOperation | sp.Basic, tuple[int, ...]]
MomentTerm = tuple[
    int, int, int, tuple[int, ...]
]  # a new moment, an old one, a whole number, and places among the factors


class TooManyMoments(Unsuited):
    """The integrand's degree in the carried values is too high."""


@dataclass(frozen=True)
class Gate:
    """`operation` of some earlier gates, known from the step `time` on. A constant is its own operation."""

    operation: GateOperation | sp.Basic
    inputs: tuple[int, ...]
    time: int


@dataclass(frozen=True)
class CircuitStep:
    """What one draw does. A place counts along the `constants`, the old state, the draw and the `operations`.

    Attributes:
        law: The place of the law whose outcomes are followed. None where only the draw's moments are used.
        is_endless: Set if those outcomes have no end.
        constants: Each is a number or a parameter, or like the `operations` a function and the places of its inputs.
        state: The places that make the new state.
        checked: For each check that falls due, its position among all the checks and the place of its value.
        factors: The places of the values that `terms` multiply, and `choices` those of them that choose a branch.
        terms: Each new moment is a sum of old ones, times factors. The first moment is the state's probability.
        shape: How many moments there are after the step, and before it.
    """

    law: int | None
    is_endless: bool
    constants: tuple[Instruction, ...]
    operations: tuple[Instruction, ...]
    state: tuple[int, ...]
    checked: tuple[tuple[int, int], ...]
    factors: tuple[int, ...]
    choices: frozenset[int]
    terms: tuple[MomentTerm, ...]
    shape: tuple[int, int]


def _draw() -> None:
    """The operation of a gate whose value is drawn. Its input is its law."""


def steps_of(integrand: sp.Expr, draws: Draws, checks: Sequence[sp.Expr] = ()) -> list[CircuitStep]:
    """The steps after which the last moment is the expectation. They see that each of the `checks` is defined."""
    ordered = scheduled(_prepared(draws))
    integrand, program = with_running_sums(integrand, ordered)
    # The sums' new names must not draw one kind of variable ahead of the others.
    places, parents = {x: place for place, x in enumerate(ordered)}, parents_of(program)
    for x, law in program.items():
        if isinstance(law, PointMass):
            places[x] = max((places[parent] for parent in parents[x]), default=-1)
    program = {x: program[x] for x in sorted(program, key=places.__getitem__)}
    try:
        return _Circuit(integrand, program, checks, ()).steps()
    except TooManyMoments:  # a state may be spelled as a polynomial in the one before, as a·b + (1 − a)·c is
        return _Circuit(integrand, program, checks, [x for x in draws if isinstance(draws[x], PointMass)]).steps()


def _prepared(draws: Draws) -> Draws:
    """With standard noise for each dependent continuous draw, and each observation right after its parents."""
    parents, places, found = parents_of(draws), dict[sp.Basic, int](), Draws()
    feeding: set[sp.Basic] = set()  # the names that a later draw rests on
    for x, law in reversed(draws.items()):
        if not x.is_Symbol or not isinstance(law, Measure | PointMass) or isinstance(law, Density | Mass):
            raise Unsuited(f"{law} is not a named family of one variable")
        if x in feeding or not isinstance(law, PointMass):
            feeding |= parents[x]
    for place, x in enumerate(draws):
        places[x] = place if x in feeding else max((places[parent] for parent in parents[x]), default=place)
    for x in sorted(draws, key=places.__getitem__):
        change = standard_path(x, draws[x], parents[x], lambda stem: sp.Dummy(stem, real=True))
        found |= {change.variable: change.law, x: PointMass(change.value)} if change else {x: draws[x]}
    return found


def _product(a: GatePolynomial, b: GatePolynomial) -> GatePolynomial:
    if len(a) * len(b) > _TERMS:
        raise TooManyMoments("the integrand has too high a degree in its running sums")
    found: GatePolynomial = defaultdict(int)
    for first, m in a.items():
        for second, n in b.items():
            found[tuple(sorted(first + second))] += m * n
    return found


def _sum(polynomials: Iterable[GatePolynomial]) -> GatePolynomial:
    found: Counter[GateProduct] = Counter()
    for polynomial in polynomials:
        found.update(polynomial)
    return found


class _Circuit:
    def __init__(
        self, integrand: sp.Expr, program: Draws, checks: Sequence[sp.Expr], named: Sequence[sp.Basic]
    ) -> None:
        """The `named` definitions belong to the state, whatever is made of them."""
        self.gates: list[Gate] = []
        self.horizons: list[float] = []  # for each gate, the last step at which the state determines its value
        self._places: dict[Gate, int] = {}
        self._read: dict[sp.Basic, int] = {}
        self._choices: set[int] = set()
        self._laws: dict[int, Measure] = {}
        self._draws: list[int] = [-1]  # step 0 draws nothing, and has only constants
        for x, law in program.items():
            if isinstance(law, PointMass):
                self._read[x] = self._gate_of(law.value)
            else:
                self._read[x] = self._gate(_draw, (self._gate_of(law),), len(self._draws))
                self._laws[self._read[x]] = law
                self._draws.append(self._read[x])
        self._result = self._gate_of(integrand)
        self._checks: dict[int, dict[int, int]] = defaultdict(dict)
        for position, gate in enumerate(map(self._gate_of, checks)):
            self._checks[self.gates[gate].time][gate] = position
        exact = [*(self._read[x] for x in named if x in self._read), *map(self._gate_of, checks)]
        self._last_uses = self._needed_exactly(exact)
        self._extend_horizons()

    def _gate(self, operation: GateOperation | sp.Basic, inputs: tuple[int, ...], time: int = 0) -> int:
        gate = Gate(operation, inputs, max([time, *(self.gates[i].time for i in inputs)]))
        if gate not in self._places:
            self._places[gate] = len(self.gates)
            self.gates.append(gate)
        return self._places[gate]

    def _gate_of(self, node: sp.Basic) -> int:
        if node not in self._read:
            self._read[node] = self._built(node)
        return self._read[node]

    def _built(self, node: sp.Basic) -> int:
        if not node.args:
            return self._gate(node, ())
        if isinstance(node, sp.exp) and len(terms := sp.Add.make_args(sp.expand_mul(node.exp, deep=False))) > _SPLIT:
            return self._chain(sp.Mul, [self._gate(sp.exp, (self._gate_of(term),)) for term in terms])
        inputs = [self._gate_of(arg) for arg in node.args]
        if node.is_Add or node.is_Mul:
            return self._chain(node.func, inputs)
        if isinstance(node, Measure):
            return self._gate(type(node).of, tuple(inputs))
        if node.func not in fn.ENTRIES and not isinstance(node, sp.Tuple):
            raise Unsuited(f"it holds {node.func}")
        return self._gate(node.func, tuple(inputs))

    def _chain(self, operation: GateOperation, inputs: list[int]) -> int:
        """A sum or a product that takes in each operand at its own step, so that the state need not keep them all."""
        by_time: dict[int, list[int]] = defaultdict(list)
        for gate in inputs:
            by_time[self.gates[gate].time].append(gate)
        so_far: list[int] = []
        for time in sorted(by_time):
            operands = (*so_far, *by_time[time])
            so_far = [self._gate(operation, operands) if len(operands) > 1 else operands[0]]
        return so_far[0]

    def _is_polynomial(self, gate: Gate) -> bool:
        if gate.operation is sp.Pow:
            exponent = self.gates[gate.inputs[1]].operation
            return isinstance(exponent, sp.Integer) and bool(exponent > 0)
        return gate.operation in (sp.Add, sp.Mul)

    def _needed_exactly(self, exact: list[int]) -> dict[int, int]:
        """The gates whose values no moments can replace, each with the last step that uses it so."""
        last_uses = {gate: self.gates[gate].time for gate in exact}
        reached = {self._result, *self._draws[1:]}
        for place, gate in reversed(list(enumerate(self.gates))):
            if place in last_uses or place in reached:
                reached.update(gate.inputs)
                if place not in last_uses and gate.operation in (fn.cases, fn.if_mass, fn.pick):
                    last_uses.setdefault(gate.inputs[0], self.gates[gate.inputs[0]].time)
                elif place in last_uses or not self._is_polynomial(gate):
                    last_uses |= {i: max(gate.time, last_uses.get(i, 0)) for i in gate.inputs}
        for place, law in self._laws.items():
            if place in last_uses and not law.discrete:
                raise Unsuited(f"a draw from {law} enters a law or a function that is no polynomial")
            if law.is_listed:
                last_uses.setdefault(place, self.gates[place].time)
        return last_uses

    def _extend_horizons(self) -> None:
        for place, gate in enumerate(self.gates[len(self.horizons) :], len(self.horizons)):
            derived = -1 if gate.operation is _draw else min((self.horizons[i] for i in gate.inputs), default=math.inf)
            self.horizons.append(max(derived, self._last_uses.get(place, -1)))

    def _further(self, operation: GateOperation, inputs: Iterable[int], *numbers: int) -> int:
        """A gate that the expansion calls for, on some others and on whole numbers."""
        gate = self._gate(operation, (*inputs, *(self._gate_of(sp.Integer(n)) for n in numbers)))
        self._extend_horizons()
        return gate

    def _expansions(self, monomials: Iterable[GateProduct], time: int) -> list[GatePolynomial]:
        """Each as a polynomial in earlier gates, and in those that the state determines at this step."""

        @cache
        def expanded(place: int) -> GatePolynomial:
            gate = self.gates[place]
            if gate.operation is sp.S.Zero or gate.operation is sp.S.One:
                return {(): int(gate.operation)} if gate.operation else {}
            if gate.time < time or self.horizons[place] >= time or gate.operation is _draw:
                return {(place,): 1}
            if gate.operation is sp.Add:
                return _sum(map(expanded, gate.inputs))
            if gate.operation is sp.Mul:
                return product(gate.inputs)
            if gate.operation is sp.Pow:
                return product(gate.inputs[:1] * int(self.gates[gate.inputs[1]].operation))  # type: ignore[arg-type]
            switch, *branches = gate.inputs
            taken = {b: self._further(gate.operation, [switch], *(b == other for other in branches)) for b in branches}
            self._choices.update(taken.values())
            return _sum(_product({(choice,): 1}, expanded(branch)) for branch, choice in taken.items())

        def product(places: Iterable[int]) -> GatePolynomial:
            return reduce(_product, map(expanded, places), {(): 1})

        return [product(monomial) for monomial in monomials]

    def steps(self) -> list[CircuitStep]:
        monomials: list[GateProduct] = [(), (self._result,)]
        state: list[int] = []
        steps = []
        for time, draw in reversed(list(enumerate(self._draws))):
            earlier: dict[GateProduct, int] = {(): 0}
            factors: dict[int, int] = {}
            terms = []
            for row, polynomial in enumerate(self._expansions(monomials, time)):
                for monomial, number in polynomial.items():
                    known = [gate for gate in monomial if self.horizons[gate] >= time]
                    if draw in monomial and draw not in known:
                        known.append(self._further(moment, self.gates[draw].inputs, monomial.count(draw)))
                    carried = tuple(gate for gate in monomial if self.horizons[gate] < time and gate != draw)
                    places = tuple(factors.setdefault(gate, len(factors)) for gate in known)
                    terms.append((row, earlier.setdefault(carried, len(earlier)), number, places))
            if len(earlier) > MOMENTS:
                raise TooManyMoments(f"it needs more than {MOMENTS} moments of its running sums at once")
            state, step = self._step(time, state, list(factors), tuple(terms), (len(monomials), len(earlier)))
            steps.append(step)
            monomials = list(earlier)
        return steps[::-1]

    def _step(
        self, time: int, state: list[int], factors: list[int], terms: tuple[MomentTerm, ...], shape: tuple[int, int]
    ) -> tuple[list[int], CircuitStep]:
        """The gates of the state before the step, and the step that leads from there to `state`."""
        draw = self._draws[time]
        law = list(self.gates[draw].inputs) if draw in self._last_uses else []
        needed, stack = set(), [*state, *factors, *self._checks[time], *law]
        while stack:
            if (place := stack.pop()) not in needed and place != draw:
                needed.add(place)
                stack += self.gates[place].inputs if self.gates[place].time in (0, time) else ()
        before = sorted(place for place in needed if 0 < self.gates[place].time < time)
        constants = sorted(place for place in needed if self.gates[place].time == 0)
        computed = sorted(needed.difference(before, constants))
        places = {gate: place for place, gate in enumerate([*constants, *before, draw, *computed])}

        def placed(gates: Iterable[int]) -> tuple[int, ...]:
            return tuple(places[gate] for gate in gates)

        return before, CircuitStep(
            law=places[law[0]] if law else None,
            is_endless=bool(law) and sp.oo in self._laws[draw].support,
            constants=tuple((self.gates[gate].operation, placed(self.gates[gate].inputs)) for gate in constants),
            operations=tuple((self.gates[gate].operation, placed(self.gates[gate].inputs)) for gate in computed),
            state=placed(state),
            checked=tuple((position, places[gate]) for gate, position in self._checks[time].items()),
            factors=placed(factors),
            choices=frozenset(place for place, gate in enumerate(factors) if gate in self._choices),
            terms=terms,
            shape=shape,
        )
