"""Full expansion, in FLINT's sparse polynomials over the rationals.

An *atom* is a part that is not opened, such as a symbol, sigmoid(t) or 1/s. Atoms count as unrelated unknowns.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from itertools import count

import sympy as sp
from flint import fmpq_mpoly, fmpq_mpoly_ctx

from symgrad._base import limits
from symgrad._symbolic import functions as fn
from symgrad._symbolic.rings import TooManyTerms, bounded_product, from_flint, ring_context, to_flint

AtomFilter = Callable[[sp.Expr], object]

_POWER = 64  # a higher power stays an atom


def everything(_: sp.Expr) -> bool:
    """The filter that opens every sum and product."""
    return True


def _by_powers(terms: fmpq_mpoly, unknown: fmpq_mpoly) -> Iterator[tuple[int, fmpq_mpoly]]:
    """Each power of one unknown that occurs, with its coefficient."""
    for power in count():
        if terms.is_zero():
            return
        terms, coefficient = divmod(terms, unknown)
        if not coefficient.is_zero():
            yield power, coefficient


def _by_products(terms: fmpq_mpoly, places: list[int]) -> Iterator[tuple[dict[int, int], fmpq_mpoly]]:
    """Each product of the unknowns at some places, as their powers, with its coefficient."""
    pending = [(dict[int, int](), terms, places)]
    while pending:
        powers, part, places = pending.pop()
        degrees = part.degrees() if places else ()
        if places := [place for place in places if degrees[place]]:
            rows = list(_by_powers(part, part.context().gen(places[0])))
            pending += [(powers | {places[0]: n} if n else powers, row, places[1:]) for n, row in reversed(rows)]
        else:
            yield powers, part


@lru_cache(maxsize=4096)
def _raised(atom: sp.Expr, exponent: int) -> sp.Expr:
    return fn.power(atom, sp.Integer(exponent))


def in_one_ring(
    exprs: Sequence[sp.Expr], opens: AtomFilter, atoms: Iterable[sp.Expr] = ()
) -> tuple[tuple[sp.Expr, ...], list[fmpq_mpoly]]:
    """The atoms, after those given, and each expression as a polynomial in them. `opens` picks what is expanded."""
    places = {atom: place for place, atom in enumerate(atoms)}

    @cache
    def operands(node: sp.Expr) -> list[sp.Expr]:
        found: list[sp.Expr] = []
        if node.is_Pow and node.exp.is_Integer and node.exp != -1 and abs(node.exp) <= _POWER and opens(node):
            found = [node.base if node.exp > 0 else 1 / node.base] * abs(int(node.exp))
        elif (node.is_Add or node.is_Mul) and opens(node):
            found = list(node.args)
        elif not node.is_Rational:
            places.setdefault(node, len(places))
        for operand in found:
            operands(operand)
        return found

    for expr in exprs:
        operands(expr)
    context = ring_context(len(places))

    @cache
    def read(node: sp.Expr) -> fmpq_mpoly:
        if node.is_Rational:
            return context.constant(to_flint(node))
        if not operands(node):
            return context.gen(places[node])
        return reduce(fmpq_mpoly.__add__ if node.is_Add else bounded_product, map(read, operands(node)))

    return tuple(places), [read(expr) for expr in exprs]


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A polynomial whose unknowns stand for `atoms`."""

    atoms: tuple[sp.Expr, ...]
    terms: fmpq_mpoly

    @staticmethod
    def of(expr: sp.Expr, opens: AtomFilter) -> "Polynomial":
        atoms, (terms,) = in_one_ring([expr], opens)
        return Polynomial(atoms, terms)

    @staticmethod
    def combination(pairs: Sequence[tuple["Polynomial", sp.Expr]], opens: AtomFilter) -> "Polynomial":
        """Σ p·e, where all of the p have the same atoms."""
        atoms, factors = in_one_ring([expr for _, expr in pairs], opens, pairs[0][0].atoms if pairs else ())
        context = ring_context(len(atoms))
        total = context.constant(0)
        for (polynomial, _), factor in zip(pairs, factors, strict=True):
            total += bounded_product(polynomial.terms, factor)
        if len(total) > limits.TERMS:
            raise TooManyTerms
        return Polynomial(atoms, total)

    def __len__(self) -> int:
        return len(self.terms)

    def used(self) -> list[int]:
        """The places of the atoms that occur."""
        return [place for place, degree in enumerate(self.terms.degrees()) if degree > 0]

    def monomials(self, chosen: AtomFilter) -> int:
        """About how many products of chosen atoms occur. It is quick, as it puts numbers for the other atoms."""
        others: dict[str | int, int] = {place: place + 2 for place in self.used() if not chosen(self.atoms[place])}
        return len(self.terms.subs(others))

    def collected(self, chosen: AtomFilter) -> dict[sp.Expr, "Polynomial"]:
        """The coefficient of each product of chosen atoms, as a polynomial in the other atoms."""
        used = self.used()
        keys = [place for place in used if chosen(self.atoms[place])]
        others = sorted(set(used) - set(keys))
        atoms, context = tuple(self.atoms[place] for place in others), ring_context(len(others))
        moves: dict[str | int, str | int] = dict(zip(others, range(len(others)), strict=True))
        found: dict[sp.Expr, Polynomial] = {}
        for powers, row in _by_products(self.terms, keys):  # two of them may be equal, as x·(1/x) and 1 are
            key, terms = self._monomial(powers, powers.values()), row.project_to_context(context, moves)
            found[key] = Polynomial(atoms, terms + found[key].terms if key in found else terms)
        return {key: coefficient for key, coefficient in found.items() if len(coefficient)}

    def _monomial(self, places: Iterable[int], powers: Iterable[int]) -> sp.Expr:
        pairs = zip(places, powers, strict=False)
        return sp.Mul(*(_raised(self.atoms[place], int(n)) for place, n in pairs if n))

    def expr(self) -> sp.Expr:
        places = range(len(self.atoms))
        return sp.Add(*(from_flint(c) * self._monomial(places, n) for n, c in self.terms.terms()))

    def composed(self, values: Sequence[fmpq_mpoly], context: fmpq_mpoly_ctx) -> fmpq_mpoly:
        """Its value where each atom is a polynomial of the given ring."""
        total = context.constant(0)
        for powers, number in self.terms.terms():
            factors = (value for value, n in zip(values, powers, strict=False) for _ in range(n))
            total += reduce(bounded_product, factors, context.constant(number))
        return total


def by_monomials(expr: sp.Expr, varies: AtomFilter) -> dict[sp.Expr, sp.Expr]:
    """The coefficient of each product of atoms that vary. What does not vary is left unexpanded."""
    return {key: coefficient.expr() for key, coefficient in Polynomial.of(expr, varies).collected(varies).items()}
