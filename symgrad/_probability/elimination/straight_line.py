"""A straight-line program: coefficients that have names, each a polynomial in those before it.

It is written out where that is short, and otherwise evaluated step by step in ball arithmetic.
"""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import ClassVar

import sympy as sp
from flint import arb, fmpq

from symgrad._probability.elimination.polynomials import Polynomial, everything, in_one_ring
from symgrad._symbolic.nodes import FiniteSum
from symgrad._symbolic.rings import TooManyTerms

_WRITTEN = 1500  # the terms that a coefficient may have in a formula


class PolynomialRecursion(FiniteSum):
    """The last value of a straight-line program. Each program is a subclass, whose arguments are its inputs."""

    steps: ClassVar[list[list[tuple[fmpq, list[int]]]]]  # sums of terms: a number, and the places of its factors

    def on_balls(self, *arguments: arb) -> arb:
        slots = list(arguments)
        for step in self.steps:
            terms = (reduce(mul, [slots[place] for place in places], arb(number)) for number, places in step)
            slots.append(sum(terms, arb(0)))
        return slots[-1]


class NamedCoefficients:
    def __init__(self) -> None:
        self._hidden: dict[sp.Expr, sp.Expr] = {}
        self._steps: dict[sp.Expr, Polynomial] = {}

    def hidden(self, value: sp.Expr) -> sp.Expr:
        """An unknown that stands for the value until the end, so that nothing cancels against it before then."""
        name = sp.Dummy("c", real=True)
        self._hidden[name] = value
        return name

    def named(self, step: Polynomial) -> sp.Expr:
        if len(step) < 2:
            return step.expr()
        name = sp.Dummy("c", real=True)
        self._steps[name] = step
        return name

    def _needed(self, results: Sequence[Polynomial]) -> tuple[dict[sp.Expr, sp.Expr], dict[sp.Expr, Polynomial]]:
        """The inputs, with their values, and the steps that the results rest on."""
        atoms = dict.fromkeys(result.atoms[place] for result in results for place in result.used())
        for name, step in reversed(self._steps.items()):
            if name in atoms:
                atoms.update(dict.fromkeys(step.atoms[place] for place in step.used()))
        inputs = {atom: self._hidden.get(atom, atom) for atom in atoms if atom not in self._steps}
        return inputs, {name: step for name, step in self._steps.items() if name in atoms}

    def written(self, results: Sequence[Polynomial]) -> list[sp.Expr] | None:
        """The results with every name written out, unless that takes too many terms."""
        inputs, steps = self._needed(results)
        if sp.nan in inputs.values():
            return [sp.nan] * len(results)
        atoms, (zero, *read) = in_one_ring([sp.S.Zero, *inputs.values()], everything)
        known = dict(zip(inputs, read, strict=True))
        try:
            for name, step in [*steps.items(), *enumerate(results)]:
                known[name] = step.composed([known.get(atom, zero) for atom in step.atoms], zero.context())
                if len(known[name]) > _WRITTEN:
                    return None
        except TooManyTerms:
            return None
        return [Polynomial(atoms, known[i]).expr() for i in range(len(results))]

    def value(self, result: Polynomial) -> sp.Expr:
        """The result as a formula, or else as a `PolynomialRecursion`."""
        if written := self.written([result]):
            return written[0]
        inputs, steps = self._needed([result])
        places = {atom: place for place, atom in enumerate([*inputs, *steps])}
        compiled = [
            [
                (number, [places[atom] for atom, n in zip(step.atoms, powers, strict=False) for _ in range(n)])
                for powers, number in step.terms.terms()
            ]
            for step in [*steps.values(), result]
        ]
        return type("recursion", (PolynomialRecursion,), {"steps": compiled})(*inputs.values())
