"""Conditions on the parameters under which an expectation that has no closed form exists.

The integrand is bounded, up to a factor in the parameters, by a sum of terms weight·(1 + Σ|x|)**n. A plain power needs
only moments, which most families have. Any other bound is integrated in closed form, and its conditions serve. Each
bound is continuous in the parameters, so it dominates a derivative too.
"""

from collections.abc import Iterable, Iterator
from itertools import product

import sympy as sp

from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import close
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.polynomial_growth import polynomial_degree
from symgrad._integrate.convergence.ranges import Box, range_over
from symgrad._integrate.convergence.sufficient_conditions import Sufficient, SufficientConditions, all_of, first_of
from symgrad._integrate.convergence.verdict import FINITE
from symgrad._probability import families
from symgrad._probability.elimination import OutOfReach, parts, separate
from symgrad._probability.families.skew_logistic import SkewLogistic
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import (
    Copies,
    Draws,
    Expectation,
    IndefiniteIntegral,
    LaplaceIntegral,
    Law,
    Mean,
    Pair,
    PointMass,
    expectations,
)
from symgrad._symbolic.steps import Prose

SizeBound = dict[sp.Expr, sp.Expr]  # for each positive weight, the highest power of 1 + Σ|x| that multiplies it
_CONSTANT: SizeBound = {sp.S.One: sp.S.Zero}
_TERMS = 40

# The families whose moments all exist. Those of the first kind are at most polynomials in the arguments.
_POLYNOMIAL_MOMENTS = (
    families.Normal,
    families.MultivariateNormal,
    families.TruncatedNormal,
    families.Laplace,
    families.Logistic,
    families.Gumbel,
    families.Uniform,
    families.VonMises,
    families.Poisson,
    families.Binomial,
    PointMass,
)
_ALL_MOMENTS = (families.Gamma, families.LogNormal, families.Weibull, families.Geometric, SkewLogistic)


class _NoBound(Exception):
    pass


def for_existence(tree: sp.Expr, constants: Iterable[sp.Symbol], box: Box, context: DerivationContext) -> Sufficient:
    """That every expectation in the tree is finite, and the rest of it real. `box` holds the parameters."""

    def of_node(node: Expectation) -> Iterator[Sufficient]:
        yield _by_majorant(node, box, context)
        if not node.free_symbols:
            yield [] if existence.verdict_on(node) == FINITE else None
        elif (leaves := parts(node, constants)) != [node]:
            outside = SufficientConditions({}, box).for_realness(separate(node, constants))
            yield all_of([outside, *(first_of(of_node(leaf)) for leaf in leaves)])
        else:
            yield _closed(node, context)

    try:
        inside = all_of(first_of(of_node(node)) for node in expectations(tree))
    except OutOfReach:
        return None
    return all_of([inside, SufficientConditions({}, box).for_realness(tree)])


def _closed(node: sp.Expr, context: DerivationContext) -> Sufficient:
    cases = close(Plan((Definition(sp.Dummy(), node, Prose("")),)), context)
    return None if cases is None else all_of(list(case.conditions) for case in cases)


def _by_majorant(node: Expectation, box: Box, context: DerivationContext) -> Sufficient:
    if isinstance(node, LaplaceIntegral):
        return None
    draws = _marginals(node.draws)
    majorants = _Majorants(draws, box)
    try:
        bound = majorants.bound(node.integrand)
        is_light = all(map(majorants.has_all_moments, draws.values()))
    except _NoBound:
        return None
    names = sorted(node.integrand.free_symbols & majorants.sufficient.names, key=str)
    found = [majorants.conditions, majorants.sufficient.for_realness(node.integrand)]
    for weight, degree in bound.items():
        if weight == 1 and (is_light or degree <= 0):
            continue
        if node.has(Pair, Copies):
            return None
        # An even power is the easier to integrate, but would ask too much of a heavy tail.
        power = 2 * sp.ceiling(degree / 2) if is_light else max(degree, sp.S.Zero)
        sizes = [sp.S.One, *(x**power if power.is_even else fn.absolute(x) ** power for x in names)]
        found += [_closed(Expectation.over(weight * size, draws), context) for size in dict.fromkeys(sizes)]
    return all_of(found)


def _marginals(draws: Draws) -> Draws:
    """One copy of each variable, and each member of a pair apart. By Hölder's inequality their moments are enough."""
    found: Draws = {}
    for bound, law in draws.items():
        while isinstance(law, Copies):
            law = law.law
        found |= dict(zip(bound, law.marginals, strict=True)) if isinstance(law, Pair) else {bound: law}
    return found


def _sum(bounds: Iterable[SizeBound]) -> SizeBound:
    total: SizeBound = {}
    for weight, degree in (term for bound in bounds for term in bound.items()):
        total[weight] = max(total.get(weight, degree), degree)
    if len(total) > _TERMS:
        raise _NoBound
    return total


def _product(bounds: Iterable[SizeBound]) -> SizeBound:
    total = _CONSTANT
    for bound in bounds:
        total = _sum({a * b: total[a] + bound[b]} for a, b in product(total, bound))
    return total


class _Majorants:
    """Bounds on the sizes of expressions in the variables of one program.

    Attributes:
        conditions: What the bounds that have been given so far need of the parameters.
    """

    def __init__(self, draws: Draws, box: Box) -> None:
        self._draws, self.sufficient = draws, SufficientConditions(draws, box)
        self._laws = {x: law for bound, law in draws.items() for x in bound.free_symbols}
        self._known: dict[sp.Expr, SizeBound] = {}
        self.conditions: list[Condition] = []
        self._is_heavy_tailed = [type(law) for law in draws.values()] in ([families.Cauchy], [families.StudentT])

    def has_all_moments(self, law: Law) -> bool:
        """Given that its parents have."""
        has_parents = bool(law.free_symbols & self._laws.keys())
        if isinstance(law, _POLYNOMIAL_MOMENTS):
            return all(self._is_polynomial(arg) for arg in sp.flatten(law.args) if isinstance(arg, sp.Expr))
        if isinstance(law, _ALL_MOMENTS) and not has_parents:
            return True
        supports = law.component_supports if isinstance(law, families.Measure) else [law.support]
        return all(not end.is_infinite and self._is_polynomial(end) for ends in supports for end in ends)

    def _is_polynomial(self, expr: sp.Expr) -> bool:
        return self.bound(expr).keys() == {1}

    def bound(self, expr: sp.Expr) -> SizeBound:
        if expr not in self._known:
            if not expr.free_symbols & self._laws.keys():
                return _CONSTANT
            is_plain = not expr.has(fn.delta, IndefiniteIntegral) and all(x.is_Symbol for x in self._draws)
            degree = polynomial_degree(expr, self._laws) if is_plain and not self._is_heavy_tailed else None
            self._known[expr] = self._by_operation(expr) if degree is None else {sp.S.One: degree}
        return self._known[expr]

    def _by_operation(self, node: sp.Expr) -> SizeBound:
        if node.is_Symbol:
            return {sp.S.One: sp.S.One}
        if isinstance(node, fn.delta | IndefiniteIntegral):
            raise _NoBound
        if node.is_Mul:
            integrals = [factor for factor in node.args if isinstance(factor, IndefiniteIntegral)]
            if integrals:
                return self._of_velocity(node, integrals[0])
            return self._of_weighted_average(node) or _product(map(self.bound, node.args))
        if node.is_Add:
            return _sum(map(self.bound, node.args))
        if isinstance(node, Mean):
            return self.bound(node.args[0])
        entry = fn.entry_of(node)
        if entry.is_bounded or isinstance(node, fn.corner):
            return _CONSTANT
        if entry.linear_growth:
            return _sum([_CONSTANT, *map(self.bound, node.args[isinstance(node, fn.cases | fn.pick) :])])
        if isinstance(node, sp.exp | fn.held_exp):
            return self._of_exp(node.args[0])
        if isinstance(node, sp.sinh | sp.cosh):
            return _sum([self._of_exp(node.args[0]), self._of_exp(-node.args[0])])
        if isinstance(node, sp.Pow | fn.held_power):
            return self._of_power(*node.args)
        if isinstance(node, sp.log | fn.held_log):
            return self._of_log(node.args[0])
        if isinstance(node, fn.loggamma | fn.polygamma) and self._is_bounded_below(node.args[-1]):
            return _product([_sum([_CONSTANT, self.bound(node.args[-1])])] * 2)
        raise _NoBound

    def _of_exp(self, u: sp.Expr) -> SizeBound:
        """A term of the exponent that is bounded above is left out."""
        terms = (t for t in sp.Add.make_args(u) if range_over(t, self.sufficient.box).high.value.is_infinite)
        return {sp.exp(sp.Add(*(term for term in terms if self.bound(term) != _CONSTANT))): sp.S.Zero}

    def _of_power(self, base: sp.Expr, exponent: sp.Expr) -> SizeBound:
        if exponent.is_Rational and exponent > 0:
            return {weight**exponent: degree * exponent for weight, degree in self.bound(base).items()}
        if not base.free_symbols & self._laws.keys():
            return self._of_exp(exponent * sp.log(base))
        if exponent.is_Rational:
            return {weight**-exponent: degree * -exponent for weight, degree in self._of_reciprocal(base).items()}
        if self.sufficient.for_sign(base, ">") != []:
            raise _NoBound
        return {base**exponent: sp.S.Zero}

    def _of_reciprocal(self, u: sp.Expr) -> SizeBound:
        quadratic = u.as_poly(*self._laws) if self._is_heavy_tailed else None
        if quadratic is not None and quadratic.degree() == 2:
            a, b, c = quadratic.all_coeffs()  # as in the score of a Cauchy or a Student's t
            positive = (self.sufficient.for_sign(each, ">") for each in (a, sp.factor(4 * a * c - b**2)))
            if (conditions := all_of(positive)) is not None:
                self.conditions += conditions
                return {sp.S.One: sp.Integer(-2)}
        if self._is_bounded_below(u):
            return _CONSTANT
        if isinstance(u, fn.sigmoid | fn.softplus):  # each is at least 1/(1 + exp(−v))
            return _sum([_CONSTANT, self._of_exp(-u.args[0])])
        if u.is_Add and all(self.sufficient.for_sign(term, ">") == [] for term in u.args):
            return self.bound(1 / u.args[0])
        if self.sufficient.for_sign(u, ">") != []:
            raise _NoBound
        return {1 / u: sp.S.Zero}

    def _of_log(self, u: sp.Expr) -> SizeBound:
        if isinstance(u, sp.exp | fn.held_exp | fn.sigmoid | fn.softplus | sp.cosh):
            return _sum([_CONSTANT, self.bound(u.args[0])])
        if self._is_bounded_below(u):
            return _sum([_CONSTANT, self.bound(u)])
        if isinstance(u, Mean):  # it lies between its least and its greatest term
            return self._of_log(u.args[0])
        if u.is_Pow and u.exp.is_number and self.sufficient.for_sign(u.base, ">") == []:
            return self.bound(sp.log(u.base, evaluate=False))
        if (u.is_Add or u.is_Mul) and all(self.sufficient.for_sign(arg, ">") is not None for arg in u.args):
            self.conditions += all_of(self.sufficient.for_sign(arg, ">") for arg in u.args) or []
            return _sum(self.bound(sp.log(arg, evaluate=False)) for arg in u.args)  # within a constant of the largest
        return {1 + sp.log(u) ** 2: sp.S.Zero}

    def _is_bounded_below(self, u: sp.Expr) -> bool:
        """True if u exceeds a positive function of the parameters, under conditions that are then recorded."""
        constant, rest = u.as_independent(*self._laws, as_Add=True)
        if constant == 0:
            return False
        conditions = all_of([self.sufficient.for_sign(constant, ">"), self.sufficient.for_sign(rest, ">=")])
        self.conditions += conditions or []
        return conditions is not None

    def _of_weighted_average(self, term: sp.Expr) -> SizeBound | None:
        """mean(g)/mean(w), for positive w, is at most the greatest |g/w|."""
        totals = [f.base for f in term.args if f.is_Pow and f.exp == -1 and isinstance(f.base, Mean)]
        means = [f for f in term.args if isinstance(f, Mean) and totals and f.plate == totals[0].plate]
        if not means or self.sufficient.for_sign(weight := totals[0].args[0], ">") != []:
            return None
        shares = sp.Add(*(sp.powsimp(part / weight) for part in sp.Add.make_args(means[0].args[0])))
        return _product([self.bound(shares), self.bound(term * totals[0] / means[0])])

    def _of_velocity(self, term: sp.Expr, integral: IndefiniteIntegral) -> SizeBound:
        """Of h(x)·∂F(x)/p(x), where ∂F is the integral up to x of score·p, and is 0 over the whole support.

        By Fubini's theorem its mean size is at most that of score(x)·∫h, with the integral taken from the median to x.
        """
        integrand, t, low, x, high = integral.args
        shapes, score = sp.sift(sp.Mul.make_args(integrand.xreplace({t: x})), _is_exponential, binary=True)
        others, h = sp.sift(sp.Mul.make_args(term / integral), _is_exponential, binary=True)
        if low == high or len(shapes) != 1 or (reciprocal := fn.held_exp(-shapes[0].args[0])) not in others:
            raise _NoBound
        others.remove(reciprocal)
        factors = (self.bound(sp.Mul(*score)), self.bound(x), self.bound(sp.Mul(*h, *others)))
        return _product(_sum([_CONSTANT, factor]) for factor in factors)


def _is_exponential(factor: sp.Expr) -> bool:
    return isinstance(factor, sp.exp | fn.held_exp)
