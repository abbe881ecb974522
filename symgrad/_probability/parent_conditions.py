"""Turns a condition on a law's arguments, which may hold its parents, into conditions on the parameters alone.

It is quantifier elimination for the cases where that is easy and exact. A finite parent is tried at each value, and a
function that is linear in a parent at the ends of its support. What is left is checked at each point.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import count

import sympy as sp

from symgrad._balls.identities import normal_form
from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError
from symgrad._probability.null_paths import NullPaths, variables_with_atoms
from symgrad._probability.program import Program, free_plates, one_copy, put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import NEVER, Condition, Relation
from symgrad._symbolic.nodes import Copies, Draws, Joint, Largest, Mean, Plate, PointMass, ancestral, distinct

_STEPS = 2000  # values and ends that one condition may be tried at

OtherCopies = dict[Plate, dict[sp.Symbol, sp.Symbol]]


class _Intractable(Exception):
    """No exact rule applies."""


def for_every_draw(condition: Condition, program: Program, *, or_never: bool = False) -> list[Condition] | None:
    """What the parameters need for the condition to hold with probability 1, or None if that takes numbers.

    A condition that no parameters can meet is refused, or with `or_never` gives NEVER if a parent's mass may vanish.
    """
    if _within_bounds(condition.expr, condition.relation, {}):  # or else each state would leave a condition of its own
        return []
    names = condition.expr.free_symbols & program.names
    states = program.null_paths.reachable.of(names)
    if all(len(state) == len(names) for state in states):
        exprs, draws = [put(condition.expr, state) for state in states], Draws()
    else:
        draws, components = program.indexed
        exprs = [put(condition.expr, components)]
        draws = ancestral(draws, exprs[0].free_symbols)
    scalars, plate_of = _as_scalars(draws)
    others = _other_copies(exprs, scalars, plate_of)
    try:
        elimination = _Elimination(_with_other_copies(scalars, others), program, others)
        found = [each for expr in exprs for each in elimination.conditions(expr, condition.relation, sp.S.One)]
    except _Intractable:
        if condition.relation in (">", ">="):
            return None
        raise InputError(f"The program cannot be shown to be valid: {condition.why}. Write that more simply.") from None
    if any(each.expr.is_number for each in found):
        paths, laws = program.null_paths, map(one_copy, ancestral(program.draws, names).values())
        gaps = (gap for law in laws if law.discrete for gap in law.masses() or [gap for gap, _ in law.boundaries()])
        if or_never and any(paths.parameters_behind(u) for gap in gaps for u in paths.vanishing_factors(gap)):
            return [Condition(NEVER.expr, NEVER.relation, condition.why)]
        raise InputError(f"The program is not valid: {condition.why}.")
    return [Condition(each.expr, each.relation, condition.why) for each in dict.fromkeys(found)]


def _as_scalars(draws: Draws) -> tuple[Draws, dict[sp.Symbol, Plate]]:
    """One copy of each variable, with vectors taken apart, and the plates of those that have copies."""
    scalars: Draws = {}
    plate_of: dict[sp.Symbol, Plate] = {}
    for bound, whole in draws.items():
        law = one_copy(whole)
        own = law.factorised(bound, lambda stem: sp.Dummy(stem, real=True)) if isinstance(law, Joint) else {bound: law}
        scalars |= own
        for plate in [whole.plate] if isinstance(whole, Copies) else free_plates(law, plate_of):
            plate_of |= dict.fromkeys(own, plate)
    return scalars, plate_of


def _other_copies(exprs: list[sp.Expr], draws: Draws, plate_of: dict[sp.Symbol, Plate]) -> OtherCopies:
    """A second copy of the variables of each plate on which one copy meets an average over all, as in z − mean(z)."""
    parts = [*exprs, *draws.values()]
    found: OtherCopies = {}
    for part in [*parts, *(mean.args[0] for mean in sp.Tuple(*parts).atoms(Mean))] if plate_of else ():
        for plate in free_plates(part, plate_of) & _averaged_plates(part, draws):
            found[plate] = {x: sp.Dummy(x.name, real=True) for x in plate_of if plate_of[x] == plate}
    return found


def _with_other_copies(draws: Draws, others: OtherCopies) -> Draws:
    names = {x: other for copy in others.values() for x, other in copy.items()}
    found: Draws = {}
    for x, law in draws.items():
        found |= {x: law, names[x]: _renamed(law, names)} if x in names else {x: law}
    return found


def _renamed(expr: sp.Basic, names: dict[sp.Symbol, sp.Symbol]) -> sp.Basic:
    """At another copy. An average is the same for all of them."""
    return expr.xreplace(names | {mean: mean for mean in expr.atoms(Mean)})


def _averaged_plates(expr: sp.Basic, draws: Draws) -> set[Plate]:
    """The plates of the averages that the expression rests on."""
    return {mean.plate for mean in sp.Tuple(expr, *ancestral(draws, expr.free_symbols).values()).atoms(Mean)}


@lru_cache(maxsize=4096)
def _always(u: sp.Expr, relation: Relation) -> bool:
    if u.is_number:
        return Condition(u, relation).admits(known_sign(Condition(u, relation).tested))
    return bool({">": u.is_extended_positive, ">=": u.is_extended_nonnegative}.get(relation))


def _linear(u: sp.Expr, part: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """a and b, where u = a + b·part."""
    t = sp.Dummy(real=True)
    line = u.xreplace({part: t})
    if not line.is_polynomial(t) or (slope := line.diff(t)).has(t):
        return None
    return line.xreplace({t: sp.S.Zero}), slope


class _Elimination:
    def __init__(self, draws: Draws, program: Program, others: OtherCopies) -> None:
        self.draws, self.counts, self.others, self.steps = draws, program.counts, others, count()
        self.paths = NullPaths(draws)
        self.at_ends: set[sp.Basic] = set()  # the variables that have been tried at their ends, and their ancestors
        self.closed = {x for x, law in draws.items() if law.discrete} | variables_with_atoms(draws)  # ends have mass
        self.signed = {}  # the variables that are never negative, as symbols that SymPy knows that of
        for x, law in draws.items():
            if not isinstance(law, PointMass) and law.support[0].is_nonnegative:
                strict = law.support[0].is_positive or x not in self.closed
                self.signed[x] = sp.Dummy(positive=True) if strict else sp.Dummy(nonnegative=True)

    def conditions(self, u: sp.Expr, relation: Relation, mass: sp.Expr) -> Iterator[Condition]:
        """Those under which u stands in the relation to 0. `mass` is that of the values that have been put in."""
        if mass == 0 or _always(u.xreplace(self.signed), relation):
            return
        held = u.free_symbols & self.draws.keys()
        if not held:
            is_tied = not self.at_ends.isdisjoint(ancestral(self.draws, mass.free_symbols))
            if is_tied and relation in (">", ">=") and self.paths.may_vanish_by_chance(mass):
                raise _Intractable  # these values may have no mass near those ends
            yield Condition(u, relation)
            return
        if next(self.steps) > _STEPS:
            raise _Intractable
        if _within_bounds(u, relation, self.signed):
            return
        if mean := next((node for node in distinct(u) if isinstance(node, Mean)), None):
            yield from self.conditions(self._without_average(u, mean, relation), relation, mass)
            return
        x, law = next((x, law) for x, law in reversed(self.draws.items()) if x in held)
        if isinstance(law, PointMass):
            yield from self.conditions(put(u, {x: law.value}), relation, put(mass, {x: law.value}))
        elif relation == "==" and (flat := sp.cancel(u)) != u and not flat.has(x):
            yield from self.conditions(flat, relation, mass)
        elif masses := law.masses():
            for k, own in enumerate(masses):
                value = {x: sp.Integer(k)}
                yield from self.conditions(put(u, value), relation, put(mass, value) * own)
        elif line := _linear(u, x):
            self.at_ends.update(ancestral(self.draws, [x]))
            for end in _at_ends(*line, *law.support, relation, closed=x in self.closed):
                yield from self.conditions(end.expr, end.relation, mass)
        elif relation == "whole" and law.discrete and u.is_polynomial(x):
            for coefficient in sp.Poly(u, x).coeffs():
                yield from self.conditions(coefficient, relation, mass)
        elif not self._on_every_branch(u, relation, mass):
            raise _Intractable

    def _without_average(self, u: sp.Expr, mean: Mean, relation: Relation) -> sp.Expr:
        """A linear function of averages is most extreme where the copies are alike, but for one that it singles out."""
        line = _linear(u, mean)
        if (
            not line
            or isinstance(mean, Largest)
            or (relation != "whole" and mean.plate in _averaged_plates(line[1], self.draws))
        ):
            raise _Intractable
        rest, slope = line
        term, size = mean.args[0], self.counts[mean.plate]
        if mean.plate not in self.others:
            return u.xreplace({mean: term / size if relation == "whole" else term})
        other = _renamed(term, self.others[mean.plate])
        return rest + slope / size * term + slope / size * (1 if relation == "whole" else size - 1) * other

    def _on_every_branch(self, u: sp.Expr, relation: Relation, mass: sp.Expr) -> bool:
        """Whether it holds by an identity, or whichever branch a jump or a table takes.

        A branch may have no mass, so one that fails shows nothing.
        """
        if relation == "==" and normal_form(u) == 0:
            return True
        node = next((node for node in fn.eager_parts(u) if isinstance(node, fn.Kink | fn.pick)), None)
        if node is None or isinstance(node, fn.floor):
            return False
        if isinstance(node, fn.pick):
            tables = [t for t in u.atoms(fn.pick) if t.args[0] == node.args[0] and len(t.args) == len(node.args)]
            choices = [{table: table.args[k] for table in tables} for k in range(1, len(node.args))]
        else:
            kinks = [kink for kink in u.atoms(fn.Kink) if kink.switch == node.switch]
            choices = [{kink: kink.branch(side) for kink in kinks} for side in (-1, 0, 1)]
        return not any(any(self.conditions(u.xreplace(choice), relation, mass)) for choice in choices)


def _within_bounds(u: sp.Expr, relation: Relation, signed: Mapping[sp.Basic, sp.Dummy]) -> bool:
    """Whether the bounds of one function settle it, as they do for 1 − sigmoid(...), whatever its argument."""
    for node in distinct(u) if relation in (">", ">=") else ():
        entry = fn.entry_of(node)
        if entry.is_bounded and (line := _linear(u, node)):
            attained = not entry.monotone or isinstance(node, fn.Kink)
            low, high = map(sp.S, entry.bounds)
            ends = _at_ends(*line, low, high, relation, closed=attained)
            if all(_always(end.expr.xreplace(signed), end.relation) for end in ends):
                return True
    return False


def _at_ends(a: sp.Expr, b: sp.Expr, low: sp.Expr, high: sp.Expr, relation: Relation, closed: bool) -> list[Condition]:
    """The conditions for a + b·x to stand in the relation to 0 from `low` to `high`. `closed` ends have mass."""
    if relation in ("==", "whole"):
        return [Condition(a, relation), Condition(b, relation if closed else "==")]
    sides = [(side, end) for side, end in ((-1, low), (1, high)) if end.is_infinite]
    values = [a + b * end for end in (low, high) if not end.is_infinite]
    found = [Condition(side * b, ">=") for side, _ in sides]
    found += [Condition(value, relation if closed else ">=") for value in values or [a]]
    if relation == ">" and not closed and not b.is_nonzero:  # it may vanish at an end, but not all along
        found.append(Condition(sp.Add(*values or [a], *(side * b for side, _ in sides)), ">"))
    return found
