"""A linear form of independent Normals is one Normal.

Where an integrand is a polynomial times a function of r linear forms, Gram–Schmidt turns the forms into r independent
Normals u. Given u, the variables are Normal with some covariance C, and the polynomial's conditional mean is
exp(½·Σ Cᵢⱼ·∂ᵢ∂ⱼ) applied to it, which is Isserlis's theorem. That leaves an integral of dimension r.

The tower rule holds only for an integrand that is absolutely integrable, and the conditional mean does not show that:
the mean of x/(x + y) given x + y is ½. So bounds on the integrand's terms come with it, and must be integrable too.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

import sympy as sp
from flint import fmpq_mpoly

from symgrad._probability.elimination.polynomials import Polynomial, by_monomials, in_one_ring
from symgrad._probability.elimination.products import Held, atoms_of
from symgrad._probability.elimination.rewriting import Fresh
from symgrad._probability.families import Normal
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Law
from symgrad._symbolic.sums_of_products import gathered

LinearForm = tuple[sp.Expr, ...]  # a coefficient for each Normal variable
_TIDIED = 40  # the operations in a variance that is worth factoring


class Reduction(NamedTuple):
    """An integrand in new variables with the same mean as the old one, provided that each of `needs` is integrable."""

    integrand: sp.Expr
    draws: Draws
    needs: list[sp.Expr]


def _dot(first: Iterable[sp.Expr], second: Iterable[sp.Expr]) -> sp.Expr:
    return sp.Add(*(a * b for a, b in zip(first, second, strict=True)))


def _cancelled(expr: sp.Expr) -> sp.Expr:
    return expr if expr.is_Atom else sp.cancel(expr)


def _coordinates(forms: Iterable[LinearForm]) -> dict[LinearForm, LinearForm]:
    """Each form, with its coordinates in the first of them that are linearly independent."""
    rows: list[tuple[int, list[sp.Expr]]] = []  # Gaussian elimination, with each row's origin at its right
    found = {}
    for form in forms:
        row = [*form, *[sp.S.Zero] * len(form)]
        for pivot, other in rows:
            if row[pivot] != 0:
                row = [_cancelled(a - row[pivot] / other[pivot] * b) for a, b in zip(row, other, strict=True)]
        if (lead := next((i for i in range(len(form)) if _cancelled(row[i]) != 0), None)) is None:
            found[form] = tuple(-c for c in row[len(form) :])
        else:
            row[len(form) + len(rows)] = sp.S.One
            found[form] = tuple(sp.Integer(i == len(rows)) for i in range(len(form)))
            rows.append((lead, row))
    return {form: coordinates[: len(rows)] for form, coordinates in found.items()}


class LinearForms:
    """Finds the linear forms of those variables that are Normal, and changes to them."""

    def __init__(self, laws: dict[sp.Symbol, Law], held: Held) -> None:
        self.laws = {x: law for x, law in laws.items() if type(law) is Normal}
        self.variables, self.held = frozenset(self.laws), held
        self.affine, self.forms = cache(self._affine), cache(self._forms)

    def _affine(self, node: sp.Expr) -> dict[sp.Expr, sp.Expr] | None:
        """The coefficients of the Normals and of 1, if the node is linear in them and holds no other variable."""
        if node in self.variables:
            return {node: sp.S.One}
        if not self.held(node):
            return {sp.S.One: node}
        if node.is_Add and None not in (terms := [self.affine(arg) for arg in node.args]):
            return gathered(item for term in terms if term for item in term.items())
        varying = [arg for arg in node.args if self.held(arg)]
        if node.is_Mul and len(varying) == 1 and (inner := self.affine(varying[0])):
            scale = sp.Mul(*(arg for arg in node.args if not self.held(arg)))
            return {x: scale * coefficient for x, coefficient in inner.items()}
        return None

    def _operands(self, node: sp.Expr) -> Sequence[sp.Expr]:
        """Its arguments, with the linear terms of a sum as one."""
        if not node.is_Add:
            return node.args
        return [sp.Add(*filter(self.affine, node.args)), *(arg for arg in node.args if not self.affine(arg))]

    def _form(self, affine: dict[sp.Expr, sp.Expr]) -> LinearForm:
        return tuple(affine.get(x, sp.S.Zero) for x in self.laws)

    def _forms(self, node: sp.Expr) -> tuple[LinearForm, ...]:
        """The longest linear forms in the node, each up to its sign."""
        if not self.held(node) & self.variables:
            return ()
        if affine := self.affine(node):
            form = self._form(affine)
            negative = next((c.could_extract_minus_sign() for c in form if c != 0), False)
            return (tuple(-c for c in form) if negative else form,)
        return tuple(dict.fromkeys(form for operand in self._operands(node) for form in self.forms(operand)))

    def _sorted_forms(self, exprs: Iterable[sp.Expr]) -> list[LinearForm]:
        return sorted({form for expr in exprs for form in self.forms(expr)}, key=sp.default_sort_key)

    def rank(self, exprs: Iterable[sp.Expr]) -> int:
        """How many forms are independent, at arbitrary values of the parameters. It only chooses the route."""
        forms = sp.Tuple(*self._sorted_forms(exprs))
        point = {p: sp.Rational(sp.prime(50 + i), 1009) for i, p in enumerate(sorted(forms.free_symbols, key=str))}
        return len(next(iter(_coordinates(map(tuple, forms.xreplace(point))).values()), ()))

    def without_extremes(self, expr: sp.Expr) -> sp.Expr:
        """Writes the larger or the smaller of two linear forms through their difference, which is one form."""

        def through_difference(node: sp.Expr) -> sp.Expr:
            a, b = node.args
            return b + fn.relu(a - b) if isinstance(node, fn.maximum) else a - fn.relu(a - b)

        extremes = (atom for atom in atoms_of(expr, self.held) if isinstance(atom, fn.maximum | fn.minimum))
        linear = (atom for atom in extremes if all(self.held(arg) and self.affine(arg) for arg in atom.args))
        return expr.xreplace({atom: through_difference(atom) for atom in linear})

    def in_one_form(self, expr: sp.Expr, name: sp.Symbol) -> tuple[sp.Expr, dict[sp.Symbol, sp.Expr]] | None:
        """The expression with a name for its one linear form, and that form's coefficients."""
        if len(forms := self.forms(expr)) != 1:
            return None
        return self._rewritten(expr, {forms[0]: name}), dict(zip(self.laws, forms[0], strict=True))

    def reduced(self, expr: sp.Expr, fresh: Fresh) -> Reduction:
        """An integrand with the same mean, in one new Normal for each independent form inside its functions."""
        atoms = list(atoms_of(expr, self.held))
        is_polynomial_free = self.rank([expr]) == self.rank(atoms)
        basis = _coordinates(self._sorted_forms([expr] if is_polynomial_free else atoms))
        means, variances = [law.args[0] for law in self.laws.values()], [law.args[1] ** 2 for law in self.laws.values()]
        draws: Draws = {}
        values: list[sp.Expr] = []
        directions: list[tuple[list[sp.Expr], sp.Expr, sp.Expr]] = []  # Cov(x, u), Var(u) and u − E[u], for each u
        for j in range(len(next(iter(basis.values())))):
            form = next(form for form, coordinates in basis.items() if coordinates[j] != 0)
            u, mean = fresh("u"), _dot(form, means)
            covariances = [c * variance for c, variance in zip(form, variances, strict=True)]
            value, variance = u, _dot(form, covariances)
            for others, spread, deviation in directions:
                slope = _dot(form, others) / spread
                covariances = [a - slope * b for a, b in zip(covariances, others, strict=True)]
                value, variance = value + slope * deviation, variance - slope**2 * spread
            variance = sp.factor(variance) if sp.count_ops(variance) < _TIDIED else variance
            draws[u] = Normal.of(mean, _root(variance))
            values.append(value)
            directions.append((covariances, variance, u - mean))
        images = {form: _dot(coordinates, values) for form, coordinates in basis.items()}
        if is_polynomial_free:
            return Reduction(self._rewritten(expr, images), draws, [])
        found = self._conditional_mean(expr, means, variances, directions)
        # The functions are rewritten first, since a product of them may hold a new form, as exp(u)² does.
        functions = {a: self._rewritten(a, images) for a in found.atoms if self._is_function(a) and not a.is_Symbol}
        found = Polynomial(tuple(functions.get(atom, atom) for atom in found.atoms), found.terms)
        terms = found.collected(set(functions.values()).__contains__)
        averaged = sp.Add(*(key * factor.expr() for key, factor in terms.items()))
        return Reduction(averaged, draws, self._bounds(expr, images, draws))

    def _bounds(self, expr: sp.Expr, images: dict[LinearForm, sp.Expr], draws: Draws) -> list[sp.Expr]:
        """Functions of the forms u whose integrability implies that of the expression.

        A term is g(u) times a product of n Normals. Given u, that product's absolute mean is O(1 + |u|ⁿ).
        """
        atoms = {atom: self._rewritten(atom, images) for atom in atoms_of(expr, self.held)}
        expr = expr.xreplace(atoms)
        if any(p.exp.is_negative and not p.base.is_positive for atom in atoms for p in atom.atoms(sp.Pow)):
            expr = expr.xreplace(self._solved(images))  # a polynomial that vanishes with a form may cancel its pole
        degrees: dict[sp.Expr, int] = {}
        for monomial, g in by_monomials(expr, self._is_function).items():
            _, g = g.as_content_primitive()[1].as_independent(*draws, *self.held(g), as_Add=False)
            degree = 0 if monomial == 1 else sum(monomial.as_powers_dict().values())
            degrees[g] = max(degree, degrees.get(g, 0))
        return [g * (1 + sp.Add(*(u**2 for u in draws))) ** ((n + 1) // 2) for g, n in degrees.items()]

    def _solved(self, images: dict[LinearForm, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
        """One Normal for each independent form, in terms of the forms' images and the other Normals."""
        values: dict[sp.Symbol, sp.Expr] = {}
        for form, image in images.items():
            gap = (_dot(form, self.laws) - image).xreplace(values)
            if slopes := {x: slope for x in self.laws if (slope := _cancelled(gap.diff(x))) != 0}:
                x = max(slopes, key=lambda x: slopes[x].is_number)
                value = -gap.xreplace({x: sp.S.Zero}) / slopes[x]
                values = {y: other.xreplace({x: value}) for y, other in values.items()} | {x: value}
        return values

    def _is_function(self, atom: sp.Expr) -> bool:
        return bool(self.held(atom) & self.variables)

    def _rewritten(self, node: sp.Expr, images: dict[LinearForm, sp.Expr]) -> sp.Expr:
        if not self.held(node) & self.variables:
            return node
        if affine := self.affine(node):
            (form,) = self.forms(node)
            return affine.get(sp.S.One, 0) + (images[form] if form == self._form(affine) else -images[form])
        return node.func(*(self._rewritten(operand, images) for operand in self._operands(node)))

    def _conditional_mean(
        self,
        expr: sp.Expr,
        means: list[sp.Expr],
        variances: list[sp.Expr],
        directions: list[tuple[list[sp.Expr], sp.Expr, sp.Expr]],
    ) -> Polynomial:
        """Averages the polynomial part given the forms. The functions of the forms are atoms, and stay as they are."""
        size, deviations = len(means), [sp.Dummy(real=True) for _ in directions]
        given = [
            entry for (row, spread, _), d in zip(directions, deviations, strict=True) for entry in (*row, 1 / spread, d)
        ]
        atoms, (terms, *numbers) = in_one_ring([expr, *means, *variances, *given], self._is_function, self.laws)
        centre, diagonal, *rows = [numbers[:size], numbers[size : 2 * size]] + [
            numbers[start : start + size + 2] for start in range(2 * size, len(numbers), size + 2)
        ]

        def along(p: fmpq_mpoly, row: list[fmpq_mpoly]) -> fmpq_mpoly:
            return sum((row[i] * p.derivative(i) for i in range(size)), 0 * p)

        total = terms
        for order in count(1):
            curvature = sum((diagonal[i] * terms.derivative(i).derivative(i) for i in range(size)), 0 * terms)
            terms = (curvature - sum((row[-2] * along(along(terms, row), row) for row in rows), 0 * terms)) / (
                2 * order
            )
            if terms.is_zero():
                break
            total = total + terms
        regression = [sum((row[i] * row[-2] * row[-1] for row in rows), centre[i]) for i in range(size)]
        named = dict(zip(deviations, (deviation for *_, deviation in directions), strict=True))
        found = total.compose(*regression, *total.context().gens()[size:])
        return Polynomial(tuple(named.get(atom, atom) for atom in atoms), found)


def _root(variance: sp.Expr) -> sp.Expr:
    """SymPy would write the root of s² as its own Abs, and search a long rational for square factors."""
    if variance.is_Rational and max(variance.p, variance.q) > 10**6:
        return fn.held_power(variance, sp.S.Half)
    return fn.internal(sp.sqrt(variance))
