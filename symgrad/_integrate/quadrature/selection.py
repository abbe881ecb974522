"""An expectation by quadrature or summation of its definition: which rule takes which kind. No closed form is used."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import permutations

import sympy as sp
from flint import arb

from symgrad._balls.compiled import ball, exactly
from symgrad._balls.precision import Enclosure
from symgrad._balls.signs import with_kinks_decided
from symgrad._base.errors import NoAnswer
from symgrad._base.work import MILLISECOND, SECOND
from symgrad._integrate.convergence import existence
from symgrad._integrate.convergence.majorant import Majorant
from symgrad._integrate.convergence.ranges import between, box_of, interior, range_over
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.quadrature import WorkLimitReached, antithetic, long_sums, needs_cubature, oscillation
from symgrad._integrate.quadrature.cubature import HIGHEST, Cubature, UnknownBreaks, dominated
from symgrad._integrate.quadrature.indefinite import IndefiniteQuadrature, proxies
from symgrad._integrate.quadrature.panels import LooseBounds, Quadrature
from symgrad._integrate.quadrature.segments import over_nearer_tail
from symgrad._integrate.quadrature.substitution import CallbackFactor, Integrand, stretches
from symgrad._integrate.quadrature.summation import Summation, added, exact_sum, upward_sums
from symgrad._probability.elimination import factors_of, separate, summed
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Law, Pair

Method = Callable[..., Enclosure]  # of the bits asked for, and the values of any other variables

_MOST_VARIABLES = 4
_CUBATURE_WORK, _TRIAL_WORK = 20 * SECOND, 6 * SECOND  # the second where adaptive panels can take over
_FLOAT_BITS = 36  # as many as float64 gives with ease, and enough for 8 digits
_NEAR_MISS = 8  # bits. A ball that falls short by no more may still have the digits that the user asked for
_HEADROOM = 1e5  # a fixed rule reaches 12 e-foldings farther into each tail than its digits need
_DIRECT_WORK = 600 * MILLISECOND  # of a sum that an integral can take over from: some 30,000 terms


@lru_cache(maxsize=512)
def integrate(node: Expectation, bits: int) -> Enclosure:
    """Encloses a finite expectation that elimination cannot split, to `bits` of the mean absolute integrand."""
    return _by_cubature(node, bits) if needs_cubature(node) else _rule(node)(bits)


def _by_cubature(node: Expectation, bits: int) -> Enclosure:
    """Fixed rules, and for two variables adaptive panels where those fail."""
    *others, last = map(str, node.bound_symbols)
    tied = f"The integrand ties {', '.join(others)} and {last} together" if others else "The integrals nest"
    advice = "For a Monte Carlo answer, use `estimator.sample`."
    if len(node.bound_symbols) > _MOST_VARIABLES:
        raise NoAnswer(f"{tied}, and cubature covers {_MOST_VARIABLES} variables at most. {advice}")
    if node.has(Pair):
        raise NoAnswer(f"{tied}, and cubature cannot take a coupled pair. {advice}")
    can_adapt, best = len(node.draws) == 2 and not node.integrand.has(Expectation, IndefiniteIntegral), None
    if cubature := _cubature(node):
        best = cubature([], bits, _TRIAL_WORK if can_adapt else _CUBATURE_WORK, of_size=True)
        if not _is_low(node, best.sizes[0]) and _misses_mass(node):
            best = None
        elif best.accurate[0]:
            return best.enclosure(0)
    if can_adapt:
        with suppress(UnknownAsymptotics):
            return _rule(node)(bits)
    if best is None:
        raise NoAnswer(f"{tied}, and it has kinks or far peaks that cubature cannot follow. {advice}")
    if not best.errors[0] < best.sizes[0] * 2.0 ** -min(bits - _NEAR_MISS, 200):
        fewer = "8" if bits > _FLOAT_BITS + _NEAR_MISS else "fewer"
        raise NoAnswer(
            f"{tied}, and cubature cannot reach these digits within its work limit. Ask for {fewer}. {advice}"
        )
    raise WorkLimitReached(best.enclosure(0).ball)


def _is_low(node: Expectation, size: float) -> bool:
    """Whether the integrand stays so near its mean size that the mass which a rule leaves out cannot matter."""
    ends = [end.value for end in range_over(node.integrand, box_of(node.draws))]
    return all(not end.is_infinite and abs(ball(end)) < _HEADROOM * size for end in ends)


@lru_cache(maxsize=256)
def _misses_mass(node: Expectation) -> bool:
    """Whether a fixed rule misses a peak far out in a tail, which only an exponential or a huge factor can raise.

    It is held against adaptive panels along one line in each variable, through an ordinary point.
    """
    parts = node.integrand.atoms(sp.exp, sp.cosh, sp.sinh, sp.Rational)
    may_peak = any(abs(part) > 2**30 if part.is_Rational else part.free_symbols for part in parts)
    if not may_peak or node.integrand.has(Expectation, IndefiniteIntegral):
        return False
    ordinary = {x: _ordinary_value(law) for x, law in node.draws.items()}
    for x, law in node.draws.items():
        line = Expectation(fn.substitute(node.integrand, {y: ordinary[y] for y in ordinary if y != x}), (x, law))
        with suppress(WorkLimitReached, UnknownAsymptotics, NoAnswer):
            found = cubature([], _FLOAT_BITS, _TRIAL_WORK / 10, of_size=True) if (cubature := _cubature(line)) else None
            if found and found.accurate[0] and not found.enclosure(0).ball.overlaps(integrate(line, _FLOAT_BITS).ball):
                return True
    return False


def _ordinary_value(law: Law) -> sp.Expr:
    centre, scale = (fn.substitute(hint, {}) for hint in law.location_scale)
    if law.discrete:
        return sp.Integer(math.ceil(float(ball(centre))))
    return next(iter(between([centre + scale * sp.Rational(3, 8)], *law.support)), interior(*law.support))


@lru_cache(maxsize=256)
def _cubature(node: Expectation) -> Cubature | None:
    """In the first order of the variables in which the kinks can be followed. Sums go outside."""
    for draws in permutations(sorted(node.draws.items(), key=lambda draw: not draw[1].discrete)):
        with suppress(UnknownBreaks):
            return Cubature(Expectation(node.integrand, *draws))
    return None


@lru_cache(maxsize=128)
def _rule(node: Expectation) -> Method:
    (x, law), *others = node.draws.items()
    if pair := factors_of(node):
        return _coupled(*pair, law)
    if isinstance(law, Pair):
        raise NoAnswer(f"The integrand ties {x[0]} and {x[1]} together, and quadrature needs a product of the two.")
    if others:
        return _nested(node.integrand, x, law, *others[0])
    if node.has(IndefiniteIntegral):
        whole = node.integrand * law.density(x)
        return IndefiniteQuadrature(whole, x, law, proxies(whole, x, law))
    return _single(node.integrand, x, law)


def _single(
    integrand: sp.Expr,
    x: sp.Symbol,
    law: Law,
    others: Sequence[sp.Symbol] = (),
    callback: CallbackFactor | None = None,
    proxy: sp.Expr | None = None,
    breaks: Sequence[sp.Expr] = (),
) -> Method:
    if masses := law.masses():
        return partial(exact_sum, summed(integrand, x, masses))
    if law.discrete and law.support[0].is_infinite and not (others or callback):
        halves = [_single(term, x, half) for term, half in upward_sums(integrand, x, law)]
        return partial(_sum_of, halves)
    if law.discrete:
        summation = Summation(integrand, x, law, others, callback, proxy)
        if others or callback:
            return summation
        term = long_sums.on_support(summation.term, x, law)
        if term == 0:
            return partial(exact_sum, term)
        if long_sums.is_smooth(term, x, law):
            return partial(_long_sum, summation, term, x, law)
        if residues := long_sums.split_by_residue(integrand, x, law):
            return partial(_sum_of, [_single(term, x, share) for term, share in residues])
        shares = long_sums.split_at_last_kink(term, x, law) if summation.has_slow_tail(_FLOAT_BITS) else []
        return partial(_sum_of, [_single(integrand, x, share) for share in shares]) if shares else summation
    density = fn.substitute(law.density(x), {})
    parts = stretches(sp.Tuple(integrand * density, (integrand if proxy is None else proxy) * density), x, law, breaks)
    slow = [oscillation.has_slow_waves(replace(part, expr=part.expr[0])) for part in parts]

    @lru_cache(maxsize=1)
    def compiled(bits: int) -> list[Integrand]:
        exprs = (
            oscillation.tapered(part.expr[0], bits) if has_slow_waves else part.expr[0]
            for part, has_slow_waves in zip(parts, slow, strict=True)
        )
        return [
            Integrand(p, e, others, callback, p.expr[1] if callback else None)
            for p, e in zip(parts, exprs, strict=True)
        ]

    def by_panels(bits: int, *values: arb, gives_up: bool = False) -> Enclosure:
        quadrature = Quadrature(compiled(bits * any(slow)), bits, values)
        return Enclosure(quadrature.run(gives_up=gives_up)[0], proven=False, size=quadrature.size)

    def rule(bits: int) -> Enclosure:
        """Where a difference cancels, as in log(softplus(x) − x), no panel has a bound. A fixed rule needs none."""
        with suppress(LooseBounds):
            return by_panels(bits, gives_up=True)
        return _by_fixed_rule(Expectation(integrand, (x, law)), bits) or by_panels(bits)

    return by_panels if others or callback else rule


def _by_fixed_rule(node: Expectation, bits: int) -> Enclosure | None:
    if (cubature := _cubature(node)) is None:
        return None
    proofs = {}
    for integral in cubature.integrals:
        if (proof := dominated(integral, {}, bits)) and HIGHEST < proof.height < math.inf:
            return None
        if proof:  # where a difference cancels, intervals give no height, and the sampled one has to do
            proofs[integral] = proof if proof.height < math.inf else proof._replace(height=0.0)
    found = cubature([], bits, _TRIAL_WORK, of_size=True, proofs=proofs)
    return found.enclosure(0) if found.accurate[0] else None


def _sum_of(methods: Sequence[Method], bits: int) -> Enclosure:
    try:
        return added([method(bits) for method in methods], bits)
    except WorkLimitReached:  # its ball holds only one of the parts
        raise NoAnswer("An endless sum does not settle within its work limit. Ask for fewer digits.") from None


def _long_sum(summation: Summation, term: sp.Expr, x: sp.Symbol, law: Law, bits: int) -> Enclosure:
    if not summation.has_slow_tail(bits):
        with suppress(WorkLimitReached):
            return summation.blocks(bits, work=_DIRECT_WORK)[0]
    return long_sums.windowed_sum(term, x, law, bits) or summation(bits)


def _nested(integrand: sp.Expr, x: sp.Symbol, law: Law, y: sp.Symbol, inner_law: Law) -> Method:
    """The inner integral over y, with its error, at each node of the outer one over x."""
    if inner_law.discrete and not law.discrete:  # a sum of integrals is smooth where an integral of sums may jump
        return _nested(integrand, y, inner_law, x, law)
    outer, rest = integrand.as_independent(y, as_Add=False)
    inner = _single(rest, y, inner_law, [x])
    part = CallbackFactor(sp.Dummy(real=True), lambda value, bits: inner(bits, value).ball)
    bound = Majorant({x: law, y: inner_law}).bound(rest)
    bound = separate(Expectation.over(bound, {y: inner_law}), [x])
    if any(existence.of_leaf(leaf).kind != "finite" for leaf in bound.atoms(Expectation)):
        raise UnknownAsymptotics
    sizes = {leaf: exactly(integrate(leaf, 20).ball.abs_upper()) for leaf in bound.atoms(Expectation)}
    return _single(outer * part.symbol, x, law, (), part, outer * bound.xreplace(sizes))


def _coupled(first: sp.Expr, a: sp.Symbol, second: sp.Expr, b: sp.Symbol, pair: Pair) -> Method:
    line, (law_a, law_b) = pair.product_moment(first, a, second, b), pair.marginals
    first = first.xreplace({a: b})
    if isinstance(line, Expectation):
        guides = [first * law_a.density(b), second * law_b.density(b), first * second * law_b.density(b)]
        return IndefiniteQuadrature(line.integrand * law_b.density(b), b, law_b, guides)
    if line is not None:
        return partial(exact_sum, line)
    if law_b.discrete:
        return partial(antithetic.discrete_moment, first, second, b, law_b)
    if (first * second).has(IndefiniteIntegral):
        raise NoAnswer("Quadrature cannot take an implicit derivative at two dependent draws at once.")
    part = CallbackFactor(sp.Dummy(real=True), antithetic.partner(second, b, law_b))

    def rule(bits: int) -> Enclosure:
        breaks, mask = antithetic.mirrored_pieces(second, b, law_b, bits)
        # The partner's factor is not known until it is sampled. This stands in for it, generously, in the bounds.
        proxy = (1 + first**2) * (fn.signum(first) ** 2 if first.has(fn.Kink) else 1) * 2**10
        return _single(mask * first * part.symbol, b, law_b, (), part, mask * proxy, breaks)(bits)

    return rule


def as_expectations(tree: sp.Expr, law: Law) -> sp.Expr:
    """A draw's implicit derivative at a number, with its integral as an Expectation."""
    return with_kinks_decided(fn.substitute(over_nearer_tail(tree, law), {}))
