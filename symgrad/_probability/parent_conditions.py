"""Turns a condition on a law's arguments, which may hold its parents, into conditions on the parameters alone.

It is quantifier elimination for the cases where that is easy and exact. A finite parent is tried at each value, and a
function that is linear in a parent at the ends of its support. What is left is checked at each point.
"""

from collections.abc import Iterator
from itertools import count

import sympy as sp

from symgrad._balls.identities import normal_form
from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError
from symgrad._probability.null_paths import variables_with_atoms
from symgrad._probability.program import Program, one_copy, put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, Relation
from symgrad._symbolic.nodes import Draws, Joint, Mean, PointMass, distinct

_STEPS = 2000  # values and ends that one condition may be tried at


class _Intractable(Exception):
    """No exact rule applies."""


def for_every_draw(condition: Condition, program: Program) -> list[Condition] | None:
    """What the parameters need for the condition to hold with probability 1, or None if that takes numbers.

    A condition that no parameters can meet is refused.
    """
    names = condition.expr.free_symbols & program.names
    states = program.null_paths.reachable.of(names)
    if all(len(state) == len(names) for state in states):
        exprs, draws = [put(condition.expr, state) for state in states], {}
    else:
        expr, draws = program.stated(condition.expr)
        exprs = [expr]
    scalars: Draws = {}
    for bound, law in draws.items():
        law = one_copy(law)
        scalars |= (
            law.factorised(bound, lambda stem: sp.Dummy(stem, real=True)) if isinstance(law, Joint) else {bound: law}
        )
    try:
        elimination = _Elimination(scalars, program)
        found = [each for expr in exprs for each in elimination.conditions(expr, condition.relation, sp.S.One)]
    except _Intractable:
        if condition.relation in (">", ">="):
            return None
        raise InputError(f"The program cannot be shown to be valid: {condition.why}. Write that more simply.") from None
    if any(each.expr.is_number for each in found):
        raise InputError(f"The program is not valid: {condition.why}.")
    return [Condition(each.expr, each.relation, condition.why) for each in dict.fromkeys(found)]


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
    def __init__(self, draws: Draws, program: Program) -> None:
        self.draws, self.counts, self.steps = draws, program.counts, count()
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
            yield Condition(u, relation)
            return
        if next(self.steps) > _STEPS:
            raise _Intractable
        if relation in (">", ">=") and self._within_bounds(u, relation):
            return
        if mean := next((node for node in distinct(u) if isinstance(node, Mean)), None):
            if not _linear(u, mean):  # an average lies within the range of its terms
                raise _Intractable
            share = self.counts[mean.plate] if relation == "whole" else 1
            yield from self.conditions(u.xreplace({mean: mean.args[0] / share}), relation, mass)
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
            for end in _at_ends(*line, *law.support, relation, closed=x in self.closed):
                yield from self.conditions(end.expr, end.relation, mass)
        elif relation == "whole" and law.discrete and u.is_polynomial(x):
            for coefficient in sp.Poly(u, x).coeffs():
                yield from self.conditions(coefficient, relation, mass)
        elif not self._on_every_branch(u, relation, mass):
            raise _Intractable

    def _on_every_branch(self, u: sp.Expr, relation: Relation, mass: sp.Expr) -> bool:
        """Whether it holds by an identity, or whichever branch a jump or a table takes.

        A branch may have no mass, so one that fails shows nothing.
        """
        if relation == "==" and normal_form(u) == 0:
            return True
        node = next((node for node in fn.eager_parts(u) if isinstance(node, fn.Kink | fn.pick)), None)
        if node is None:
            return False
        if isinstance(node, fn.pick):
            tables = [t for t in u.atoms(fn.pick) if t.args[0] == node.args[0] and len(t.args) == len(node.args)]
            choices = [{table: table.args[k] for table in tables} for k in range(1, len(node.args))]
        else:
            kinks = [kink for kink in u.atoms(fn.Kink) if kink.switch == node.switch]
            choices = [{kink: kink.branch(side) for kink in kinks} for side in (-1, 0, 1)]
        return not any(any(self.conditions(u.xreplace(choice), relation, mass)) for choice in choices)

    def _within_bounds(self, u: sp.Expr, relation: Relation) -> bool:
        """Whether the bounds of one function settle it, as they do for 1 − sigmoid(...), whatever its argument."""
        for node in distinct(u):
            entry = fn.entry_of(node)
            if entry.is_bounded and (line := _linear(u, node)):
                attained = not entry.monotone or isinstance(node, fn.Kink)
                low, high = map(sp.S, entry.bounds)
                ends = _at_ends(*line, low, high, relation, closed=attained)
                if all(_always(end.expr.xreplace(self.signed), end.relation) for end in ends):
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
