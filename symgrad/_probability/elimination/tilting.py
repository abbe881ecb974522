"""Exponential tilting: jointly Normal variables stay so under a weight exp(Q), where Q is quadratic in them.

So E[f·exp(Q)] = Z·E′[f] in any dimension, with Z = E[exp(Q)] and another chain of Normals under E′. This is a change of
measure, which hides no sign and no pole of f. It needs Z to be finite, which `completing_squares` decides. Where Z is
not, no polynomial f but 0 is integrable either, since the weighted density does not decay along some direction.
"""

from collections.abc import Iterable
from functools import cache, reduce
from math import prod
from operator import add

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._probability.elimination import conditioning
from symgrad._probability.elimination.completing_squares import (
    ONE,
    PROBE,
    AffineRow,
    CompletedSquares,
    NormalChain,
    completed_squares,
)
from symgrad._probability.elimination.linear_forms import LinearForms
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import (
    Held,
    Symbols,
    atoms_of,
    components,
    holder,
    inseparable_sets,
    is_arithmetic,
    opened,
)
from symgrad._probability.elimination.reach import TIED, out_of_reach
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting, namer, variables_of
from symgrad._probability.elimination.running_sums import scheduled
from symgrad._probability.families import Normal
from symgrad._symbolic import functions as fn
from symgrad._symbolic.functions.powers import limited_exp
from symgrad._symbolic.nodes import Draws, Expectation, PointMass, ancestral
from symgrad._symbolic.rings import TooManyTerms
from symgrad._symbolic.steps import Prose
from symgrad._symbolic.sums_of_products import gathered, product

_EXPONENTIALS = (sp.exp, fn.held_exp)
_EXPONENTS = 300  # the different ones in one integrand
_WRITTEN = 50_000  # the parts of a definition, as a tree
_SYMBOLIC = 12  # the pivots in symbols that a formula may hold in its conditions, or in the tilted laws
_REGIMES = 64  # the joint values of the finite variables that are summed over first


class _Swollen(Exception):
    """The rule applies, but its coefficients are too long to write in symbols."""


def by_tilting(node: Expectation) -> Rewriting | None:
    """For the terms whose exponent ties three or more Normals, and for those in two that diverge.

    Smaller integrals are left to the closed forms and to quadrature, which can then check each other.
    """
    held = holder(node.bound_symbols)
    if sum(type(law) is Normal for law in node.draws.values()) < 2 or not any(map(held, node.atoms(*_EXPONENTIALS))):
        return None
    if hidden := _nonlinear_definitions(node.draws, held):
        line = conditioning.inlined(node, hidden).line
        return by_tilting(line) if isinstance(line, Expectation) else None
    lines, needs, others = [], [], []
    try:
        for exponent, factor in _by_exponent(node.integrand, held).items():
            term = _WeightedTerm(node, exponent, factor, held)
            if term.regimes:
                return conditioning.summed_over(node, term.regimes[0])
            if (line := term.tilted()) is None:
                others.append(factor * limited_exp(exponent))
            else:
                lines.append(line)
                needs += term.needs
    except TooManyTerms:
        return None
    except _Swollen:
        raise out_of_reach(variables_of(node.draws), "the formula for their Gaussian integral is too long") from None
    if not lines:
        return None
    reason = Prose("complete the square in each Normal variable, from the last to the first")
    line = sp.Add(*lines, Expectation.over(sp.Add(*others), node.draws))
    return Rewriting(EliminationRule.TILT, reason, line, tuple(needs))


def _nonlinear_definitions(draws: Draws, held: Held) -> list[sp.Basic]:
    """Those that may accumulate a weight or a log-weight. There are none if they are too long to write out."""
    sizes: dict[sp.Basic, int] = {}
    for x, law in draws.items():
        if isinstance(law, PointMass) and (held(law) & sizes.keys() or _degree(law.value, held) > 1):
            sizes[x] = sum(sizes.get(part, 1) for part in sp.preorder_traversal(law))
            if sizes[x] > _WRITTEN:
                return []
    return list(sizes)


def _degree(expr: sp.Expr, held: Held) -> float:
    """An upper bound on its degree as a polynomial, which is infinite if it is none."""
    if not held(expr) or expr.is_Symbol:
        return len(held(expr))
    if not is_arithmetic(expr):
        return float("inf")
    degrees = [_degree(arg, held) for arg in expr.args]
    return max(degrees) if expr.is_Add else sum(degrees) if expr.is_Mul else degrees[0] * int(expr.exp)


def _by_exponent(expr: sp.Expr, held: Held) -> dict[sp.Expr, sp.Expr]:
    """The expression as Σ factor·exp(exponent). The factors stay unexpanded."""

    def times(first: dict[sp.Expr, sp.Expr], second: dict[sp.Expr, sp.Expr]) -> dict[sp.Expr, sp.Expr]:
        if len(first) * len(second) > _EXPONENTS:
            raise TooManyTerms
        return product(first, second, add)

    @cache
    def split(node: sp.Expr) -> dict[sp.Expr, sp.Expr]:
        if isinstance(node, _EXPONENTIALS) and held(node):
            return {node.args[0]: sp.S.One}
        if not (held(node) and is_arithmetic(node)):
            return {sp.S.Zero: node}
        if node.is_Add:
            return gathered(term for arg in node.args for term in split(arg).items())
        return reduce(times, [split(node.base)] * int(node.exp) if node.is_Pow else map(split, node.args))

    return split(expr)


class _WeightedTerm:
    """factor·exp(exponent), under a program.

    Attributes:
        normals: The variables behind the exponent that are jointly Normal, given those in `given`.
        regimes: The finite variables among the given ones, if it pays to sum over them first.
        needs: Integrals that converge exactly where a pivot is positive, for the pivots that may not be.
    """

    def __init__(self, node: Expectation, exponent: sp.Expr, factor: sp.Expr, held: Held) -> None:
        self.node, self.needs = node, list[sp.Expr]()
        behind = ancestral(node.draws, held(exponent))
        self.given = ancestral(behind, _not_normal(behind, held))
        self.normals = {x: law for x, law in scheduled(behind).items() if x not in self.given}
        self.held = holder(self.normals)
        addends = sp.Add.make_args(opened(exponent, self.held))
        self.quadratic, rest = sp.sift(addends, lambda term: _degree(term, self.held) <= 2, binary=True)
        self.factor = factor * limited_exp(sp.Add(*rest))
        self.dimension = self._dimension()
        finite = {x: masses for x, law in self.given.items() if (masses := law.masses())}
        is_worth_summing = self.dimension > 2 and prod(map(len, finite.values())) <= _REGIMES
        self.regimes = [x for x in finite if not held(self.given[x])] if is_worth_summing else []

    def _dimension(self) -> int:
        """How many Normals would stay tied in one integral without this rule, or 0 if the exponent is linear."""
        squares = [term for term in self.quadratic if _degree(term, self.held) == 2]
        if not squares or any(_degree(law.args[0], self.held) > 1 for law in self.normals.values()):
            return 0
        if any(map(self.held, self.normals.values())):
            return sum(type(law) is Normal for law in self.normals.values())
        ties = inseparable_sets(sp.exp(sp.Add(*squares), evaluate=False) * self.factor, self.held)
        widest = max(map(len, components(ties)))
        return widest if widest < 3 or len(squares) > 2 else LinearForms(self.normals, self.held).rank(squares)

    def _chain(self, probed: dict[sp.Symbol, sp.Expr]) -> NormalChain:
        places = {sp.S.One: ONE} | {x: place for place, x in enumerate(self.normals, PROBE + 1)}
        exponent: list[AffineRow] = [{} for _ in range(len(places) + 1)]
        monomials = gathered(item for term in self.quadratic for item in by_monomials(term, self.held).items())
        for key, coefficient in monomials.items():
            factors = (places[x] for x, n in key.as_powers_dict().items() for _ in range(n))
            low, high = sorted([ONE, ONE, *factors])[-2:]
            exponent[high][low] = coefficient
        for x, coefficient in probed.items():
            exponent[places[x]][PROBE] = coefficient
        laws = self.normals.values()
        means = [{places[x]: c for x, c in by_monomials(law.args[0], self.held).items()} for law in laws]
        variances = [law.args[1] ** 2 if type(law) is Normal else sp.S.Zero for law in laws]
        return NormalChain([{}, {}, *means], [sp.S.Zero, sp.S.Zero, *variances], exponent)

    def _laws(self, found: CompletedSquares) -> Draws:
        if sum(not pivot.is_number for pivot in found.pivots) > _SYMBOLIC:
            raise _Swollen
        variables, laws = dict(enumerate(self.normals, PROBE + 1)) | {ONE: sp.S.One}, {}
        for (x, law), d, row in zip(self.normals.items(), found.pivots[::-1], found.means[::-1], strict=True):
            mean = sp.Add(*(c * variables[j] for j, c in row.items()))
            laws[x] = PointMass(mean) if isinstance(law, PointMass) else Normal.of(mean, law.args[1] / _root(d))
        return laws

    def tilted(self) -> sp.Expr | None:
        """Its mean by the change of measure, or None where this rule does not apply."""
        if self.dimension < 2 or any(law.discrete for law in self.given.values()):
            return None
        later = {x: law for x, law in self.node.draws.items() if x not in self.given and x not in self.normals}
        name, factor, probed = self._one_form(ancestral(later, self.factor.free_symbols))
        try:
            found = completed_squares(self._chain(probed))
        except TooManyTerms:
            if self.dimension > TIED and not self.given:
                raise _Swollen from None
            return None
        for x, pivot in () if self._is_concave() else zip(reversed(self.normals), found.pivots, strict=False):
            sign = known_sign(pivot) if pivot.is_number else 1 if self._signed(pivot).is_positive else None
            if sign is None and (pivot.is_number or pivot.has(*variables_of(self.given))):
                return None
            if sign is None:
                self.needs.append(_converging_with(pivot, x))
            elif sign < 1:
                return self._divergent(x)
            if len(self.needs) > _SYMBOLIC:
                raise _Swollen
        if self.dimension < 3:
            return None
        if probed:
            laws = {name: Normal.of(found.probed_mean, _root(found.probed_variance))}
        else:
            laws = self._laws(found) if self.held(sp.Tuple(factor, *later.values())) else {}
        draws, mass = self.given | laws | later, limited_exp(found.constant) / _root(found.determinant)
        return Expectation.over(mass * factor, draws) if self.given else mass * Expectation.over(factor, draws)

    def _one_form(self, later: Draws) -> tuple[sp.Symbol, sp.Expr, dict[sp.Symbol, sp.Expr]]:
        """Where the factor reads one linear form, its law is enough: a name for it, the factor in that, the form."""
        name, read = namer(self.node)("u"), self.held(sp.Tuple(self.factor, *later.values()))
        if len(read) == 1:
            return min(read), self.factor, dict.fromkeys(read, sp.S.One)
        forms = LinearForms({x: Normal.of(0, 1) for x in self.normals if x in read}, holder(self.node.bound_symbols))
        return name, *((not later and forms.in_one_form(self.factor, name)) or (self.factor, {}))

    def _is_concave(self) -> bool:
        """Whether the exponent is linear terms less squares, as a likelihood's is. No pivot is then below 1."""
        for term in self.quadratic:
            coefficient, square = term.as_independent(*self.held(term), as_Add=False)
            is_negative = all(part.is_nonnegative for part in self._signed(-coefficient).as_numer_denom())
            if _degree(term, self.held) == 2 and not (square.is_Pow and square.exp == 2 and is_negative):
                return False
        return True

    def _signed(self, expr: sp.Expr) -> sp.Expr:
        """With a positive symbol for each given variable that is positive."""
        positive = (x for x, law in self.given.items() if x.is_Symbol and law.support[0].is_nonnegative)
        return expr.xreplace({x: sp.Dummy(positive=True) for x in positive})

    def _divergent(self, along: sp.Symbol) -> sp.Expr | None:
        """A plain integral that diverges as this one does, if the factor is a polynomial that is shown not to be 0.

        It has the factor's sign at one point, so that terms which might cancel get opposite signs.
        """
        draws, held = ancestral(self.node.draws, self.factor.free_symbols), holder(self.node.bound_symbols)
        parts = [self.factor, *(arg for law in draws.values() for arg in law.args)]
        if self.given or _not_normal(draws, held) or any(_degree(part, held) == float("inf") for part in parts):
            return None
        arbitrary = (sp.Rational(sp.prime(50 + i), 1009) for i in range(10**6))
        point = dict(zip(sorted(self.node.free_symbols, key=str), arbitrary, strict=False))
        for x, law in draws.items():
            point[x] = fn.substitute(law.args[0] + sp.Add(*law.args[1:]) * next(arbitrary), point)
        if not (sign := known_sign(fn.substitute(self.factor, point))):
            return None
        self.needs.append(_converging_with(sp.S.Zero, along, sign))
        return self.needs[-1]


def _converging_with(pivot: sp.Expr, x: sp.Symbol, sign: int = 1) -> sp.Expr:
    """An integral in one variable that is finite exactly where the pivot is positive."""
    return Expectation(sign * sp.exp((1 - pivot) * x**2 / 2), (x, Normal.of(0, 1)))


def _not_normal(draws: Draws, held: Held) -> Symbols:
    """The variables of other families, and those that stand in a scale or inside a function in a mean."""
    found: list[Iterable[sp.Symbol]] = []
    for x, law in draws.items():
        if isinstance(law, PointMass) or type(law) is Normal:
            found += map(held, [*atoms_of(law.args[0], held), *law.args[1:]])
        else:
            found.append(x.free_symbols)
    return frozenset().union(*found)


def _root(square: sp.Expr) -> sp.Expr:
    return fn.internal(fn.power(square, sp.S.Half))
