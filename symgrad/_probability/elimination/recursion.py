"""Backward recursion over a long program: bucket elimination (Dechter 1999), with a polynomial as the message.

From the last variable to the first, each monomial of the integrand is replaced by its conditional mean. The polynomial
holds only the variables and running sums that are alive, so the work grows with the width of the dependence and not
with the number of paths. Coefficients that grow are given names, which makes the result a straight-line program.
"""

from collections.abc import Callable
from functools import cache
from operator import mul

import sympy as sp

from symgrad._base.work import MILLISECOND, SECOND
from symgrad._probability.elimination.conditioning import (
    Change,
    conditional_bounds,
    conditional_mean,
    density_ratio,
    standard_path,
)
from symgrad._probability.elimination.linear_forms import LinearForms
from symgrad._probability.elimination.polynomials import Polynomial, by_monomials, everything
from symgrad._probability.elimination.products import Held, Symbols, atoms_of, holder, is_arithmetic, opened
from symgrad._probability.elimination.reach import NOISE, TIED, out_of_reach, too_many_tied
from symgrad._probability.elimination.rewriting import EliminationRule, Rewriting, namer, parents_of, variables_of
from symgrad._probability.elimination.running_sums import with_running_sums
from symgrad._probability.elimination.straight_line import NamedCoefficients
from symgrad._probability.families import Beta, Gamma, Laplace, Logistic, Normal, Poisson, Uniform
from symgrad._probability.null_paths import NullPaths, is_undefined
from symgrad._probability.reachable import outcomes
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Expectation, Law, PointMass, expectations
from symgrad._symbolic.rings import TooManyTerms, from_flint
from symgrad._symbolic.steps import Prose
from symgrad._symbolic.sums_of_products import gathered

_UNNAMED, _RATIO = 150, 6  # coefficients get names past so many terms: in all, and for each product of variables
_MONOMIALS = 1500  # the different products that one variable may stand in
_ATOM = 3000  # the size of one function of the variables, as a tree
# The size of all functions of one finite variable, in a long program and times the entries of a short one. Past it they
# double with each step, and the forward pass gives the digits.
_NESTED, _NESTED_IN_ALL = 2000, 200_000
# The terms of all messages together, at about 10 µs each. A formula gets less, since each point has another try.
_WORK, _WORK_IN_SYMBOLS, _WORK_PER_VARIABLE = 1.5 * SECOND, 100 * MILLISECOND, 1.5 * MILLISECOND


def by_recursion(node: Expectation, constants: Symbols) -> Rewriting:
    elimination = _Backward(node, _WORK_IN_SYMBOLS if node.free_symbols - constants else _WORK)
    try:
        line = elimination.result()
    except TooManyTerms:
        alive = (x for x in elimination.variables if x in elimination.alive and x not in elimination.sums)
        raise out_of_reach(alive, "too many of their products are needed at once") from None
    reason = Prose("eliminate the variables from the last to the first, carrying each running sum as an unknown")
    return Rewriting(EliminationRule.RECURSION, reason, line, tuple(elimination.needs))


def _has_all_moments(integrand: sp.Expr, draws: Draws, held: Held) -> bool:
    """Whether all that is met is sure to be integrable: functions of polynomial growth, under light tails."""
    parents, unbounded = parents_of(draws), set[sp.Symbol]()

    def is_tame(node: sp.Basic) -> bool:
        entry = fn.entry_of(node)
        slow = is_arithmetic(node) or node.is_Symbol or entry.linear_growth or (entry.is_bounded and not entry.domain)
        return not held(node) & unbounded or (slow and all(map(is_tame, node.args)))

    for bound, law in draws.items():
        inherits = bool(parents[bound] & unbounded)
        if not (law.masses() or isinstance(law, PointMass)):
            shifted = isinstance(law, Normal | Uniform | Laplace | Logistic | Poisson)
            if not (shifted or (isinstance(law, Gamma | Beta) and not inherits)):
                return False
        if not all(map(is_tame, law.masses() or law.args)):
            return False
        if not law.masses() and (inherits or not isinstance(law, PointMass)):
            unbounded |= bound.free_symbols
    return is_tame(integrand)


def _check_nesting(draws: Draws, held: Held) -> None:
    """Refuses at once where functions nest too deep with fresh noise between them, as in a nonlinear controller."""
    parents = parents_of(draws)
    noise: dict[sp.Basic, Symbols] = {}  # the continuous variables behind each name
    nests: dict[sp.Basic, tuple[Symbols, ...]] = {}  # and those behind each level of its deepest function
    for bound, law in draws.items():
        sources = () if law.masses() else parents[bound]
        chains = [nests[x] for x in sources]
        atoms = (atom for arg in law.args if sources for atom in atoms_of(arg, held))
        for atom in (a for a in atoms if not isinstance(a, sp.Pow | sp.exp | sp.log)):  # those may undo each other
            behind = frozenset().union(*(noise[x] for x in held(atom)))
            inner = max((nests[x] for x in held(atom)), key=len)
            chains.append(inner if not behind or behind in inner else (*inner, behind))
        own = () if law.masses() or isinstance(law, PointMass) else bound.free_symbols
        for x in bound.free_symbols:
            noise[x], nests[x] = (
                frozenset(own).union(*(noise[y] for y in sources)),
                max(chains, key=len, default=()),
            )
            if len(nests[x]) > TIED:
                raise too_many_tied(y for y in variables_of(draws) if y in nests[x][-1])


def _proportional_sums(terms: dict[sp.Expr, Polynomial]) -> list[sp.Expr]:
    """Adds up the products whose coefficients are proportional. Each sum must be integrable on its own.

    Other products cancel only for certain values of the weights, which is to say on average and not on each path.
    """
    leading = {key: factor.terms.leading_coefficient() for key, factor in terms.items()}
    scaled = ((tuple((terms[key].terms / c).terms()), from_flint(c) * key) for key, c in leading.items())
    return list(gathered(scaled).values())


class _Backward:
    def __init__(self, node: Expectation, work: float) -> None:
        self.integrand, self.draws = with_running_sums(node.integrand, node.draws)
        self.parents, self.sums = parents_of(self.draws), self.draws.keys() - node.draws.keys()
        self.fresh = cache(namer(node))
        self.alive = set(variables_of(self.draws))
        self.variables = [*variables_of(self.draws), *(self.fresh(NOISE + x.name) for x in node.bound_symbols)]
        self.held, self.size, self.atom_at = holder(self.variables), cache(self._size), cache(self._atom_at)
        self.put = cache(lambda atom, x, value: fn.substitute(atom, {x: value}, hold_logs=False))
        self.paths = NullPaths(self.draws, self.variables)
        self.work = work + _WORK_PER_VARIABLE * len(self.draws)
        self.may_cancel = _has_all_moments(self.integrand, self.draws, self.held)
        self.is_finite = all(isinstance(law, PointMass) or law.masses() for law in self.draws.values())
        self.coefficients = NamedCoefficients()
        self.deferred: Draws = {}  # the independent variables that are tied to others, and left to quadrature
        self.needs: list[sp.Expr] = []
        self.first: dict[Law, sp.Basic] = {}  # so that equal integrals are one

    def _size(self, node: sp.Basic) -> int:
        return 1 + sum(map(self.size, node.args))

    def _guarded(self, weight: sp.Expr) -> sp.Expr:
        """A mass or a moment. A term that may not be integrable must not cancel, so its weight becomes an unknown."""
        if self.may_cancel:
            return weight
        return self.coefficients.hidden(sp.S.One) * weight if self.held(weight) else self.coefficients.hidden(weight)

    def _at(self, monomial: sp.Expr, x: sp.Basic, value: sp.Expr) -> sp.Expr:
        pairs = (f.args if f.is_Pow and is_arithmetic(f) else (f, 1) for f in sp.Mul.make_args(monomial))
        return sp.Mul(*(self.atom_at(atom, x, value) ** n for atom, n in pairs))

    def _atom_at(self, atom: sp.Expr, x: sp.Basic, value: sp.Expr) -> sp.Expr:
        return self._usable(self.put(atom, x, value))

    def _usable(self, expr: sp.Expr) -> sp.Expr:
        """An undefined value becomes an unknown, so that no algebra can lose it."""
        return self.coefficients.hidden(sp.nan) if is_undefined(expr) else self._normalised(expr)

    def _on_outcome(self, monomial: sp.Expr, x: sp.Basic, k: sp.Expr, mass: sp.Expr, weight: sp.Expr) -> sp.Expr:
        """One term of a sum over a finite law. `weight` is the mass, or an unknown that stands for it."""
        if any(self.paths.needs_guard(self.put(atom, x, k), mass) for atom in atoms_of(monomial, self.held)):
            return self._guarded(sp.S.One) * self._usable(self.paths.weighted(mass, monomial, {x: k}))
        return weight * self._at(monomial, x, k)

    def _normalised(self, expr: sp.Expr) -> sp.Expr:
        """Expands the functions' arguments, which would else double at each step, and splits exp over a sum."""
        found = {}
        for atom in atoms_of(expr, self.held):
            if self.size(atom) > _ATOM:
                raise TooManyTerms
            args = [self._collected(arg) if self.held(arg) and is_arithmetic(arg) else arg for arg in atom.args]
            if isinstance(atom, sp.exp):
                found[atom] = sp.Mul(*map(sp.exp, sp.Add.make_args(opened(args[0], self.held))))
            elif not isinstance(atom, sp.log) and tuple(args) != atom.args:
                found[atom] = atom.func(*args)
        return expr.xreplace(found)

    def _collected(self, argument: sp.Expr) -> sp.Expr:
        if all(term.as_coeff_Mul()[1].is_Atom for term in sp.Add.make_args(argument)):
            return argument
        terms = by_monomials(argument, self.held)
        is_linear = all(key.is_Atom for key in terms)
        return sp.Add(*(key * factor for key, factor in terms.items())) if is_linear else argument

    def _mapped(self, message: Polynomial, symbols: Symbols, image: Callable[[sp.Expr], sp.Expr]) -> Polynomial:
        """Replaces each product of the atoms that hold one of the symbols."""
        terms = message.collected(lambda atom: self.held(atom) & symbols)
        self.work -= len(message) + 100 * len(terms)  # SymPy takes that much longer over a term than FLINT
        if len(terms) > _MONOMIALS or self.work < 0:
            raise TooManyTerms
        atoms = (message.atoms[place] for place in message.used())
        size = sum(self.size(atom) for atom in atoms if self.held(atom) & symbols) if self.is_finite else 0
        if size > max(_NESTED, _NESTED_IN_ALL / len(self.draws)):
            raise TooManyTerms
        pairs = [(factor, image(key) if self.held(key) & symbols else key) for key, factor in terms.items()]
        message = Polynomial.combination(pairs, everything)
        self.alive = set().union(*(self.held(message.atoms[place]) for place in message.used()))
        return message

    def _named(self, message: Polynomial) -> Polynomial:
        if len(message) <= _UNNAMED or len(message) <= _RATIO * message.monomials(self.held):
            return message
        terms = (key * self.coefficients.named(factor) for key, factor in message.collected(self.held).items())
        return Polynomial.of(sp.Add(*terms, evaluate=False), everything)

    def result(self) -> sp.Expr:
        _check_nesting(self.draws, self.held)
        message = Polynomial.of(self._normalised(self.integrand), everything)
        program = list(self.draws.items())
        last = next((i for i, (x, law) in enumerate(program) if self.parents[x] and x not in self.sums), 0)
        for place, (bound, law) in reversed(list(enumerate(program))):
            message = self._named(self._eliminated(message, bound, law, self.parents[bound], place < last))
        terms = message.collected(self.held)
        values = self.coefficients.written(list(terms.values()))
        if values is not None and not expectations(sp.Tuple(*values)):
            self.needs += [] if self.may_cancel else map(self._leaf, _proportional_sums(terms))
            return Expectation.over(sp.Add(*map(mul, terms, values)), self.deferred)
        message = Polynomial.combination([(factor, self._leaf(key)) for key, factor in terms.items()], everything)
        self.needs += [atom for atom in message.atoms if isinstance(atom, Expectation)]
        return self.coefficients.value(message)

    def _leaf(self, monomial: sp.Expr) -> sp.Expr:
        return Expectation.over(monomial, self.deferred)

    def _eliminated(self, message: Polynomial, x: sp.Basic, law: Law, parents: Symbols, is_early: bool) -> Polynomial:
        """`is_early` marks a variable ahead of all dependence, whose terms can still share one integral."""
        symbols = frozenset(x.free_symbols)
        if isinstance(law, PointMass):
            return self._mapped(message, symbols, lambda key: self._at(key, x, law.value))
        if masses := law.masses():
            terms = [(k, mass, self._guarded(mass)) for k, mass in outcomes(masses)]
            return self._mapped(message, symbols, lambda key: sp.Add(*(self._on_outcome(key, x, *t) for t in terms)))
        if change := standard_path(x, law, parents, self.fresh):
            self.draws[change.variable] = change.law
            message = self._mapped(message, symbols, lambda key: self._at(key, x, change.value))
            return self._eliminated(message, change.variable, change.law, self.held(change.law), False)
        ratio = cache(lambda: density_ratio(x, self.draws, self.fresh))
        if not parents:
            self.deferred[x] = law

        def mean(key: sp.Expr) -> sp.Expr:
            if x.is_Symbol and (found := conditional_mean(key, x, law)) is not None:
                bounds = conditional_bounds(key, x, law) if parents else []
                return sp.Add(self._guarded(found), *(self.coefficients.hidden(sp.S.Zero) * bound for bound in bounds))
            if parents:
                return self._by_ratio(key, x, ratio())
            if is_early or self.held(key) - symbols or not x.is_Symbol:
                return self._within_reach(key)
            first = self.first.setdefault(law, x) if self.may_cancel else x
            self.needs.append(Expectation(key.xreplace({x: first}), (first, law)))
            return self.needs[-1]

        return self._mapped(message, symbols, mean)

    def _by_ratio(self, monomial: sp.Expr, x: sp.Basic, change: Change) -> sp.Expr:
        weighted = change.applied(lambda value: fn.substitute(monomial, {x: value}, hold_logs=False), self.paths)
        if masses := change.law.masses():
            return sp.Add(*(self._guarded(m) * self._at(weighted, change.variable, k) for k, m in outcomes(masses)))
        self.deferred[change.variable] = change.law
        return self._within_reach(self._usable(weighted))

    def _within_reach(self, monomial: sp.Expr) -> sp.Expr:
        """Refuses as soon as functions of one variable tie more others than quadrature will be able to take."""
        atoms = [atom for atom in atoms_of(monomial, self.held) if not isinstance(atom, sp.sin | sp.cos)]
        tied = frozenset().union(*map(self.held, atoms)).intersection(self.deferred)
        if len(tied) > TIED:
            forms = LinearForms({x: law for x, law in self.deferred.items() if x in tied}, holder(tied))
            if forms.rank(atoms) + len(tied) - len(forms.variables) > TIED:
                raise too_many_tied(x for x in reversed(self.deferred) if x in tied)
        return monomial
