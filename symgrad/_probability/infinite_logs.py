"""Arithmetic on log-densities and logits that are −∞ where there is no mass, restated in finite numbers.

An infinity passes through sums, factors, choices and extremes as it does in IEEE arithmetic, until a function with a
limit there, such as exp or a comparison, takes it back to a number. Wherever else it arrives the text is undefined.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._probability.families import Categorical, Density, Dirichlet, Measure
from symgrad._probability.families.binomial import Trials
from symgrad._probability.families.logits import (
    in_proportion,
    log_of_power,
    odds,
    parts_with_log_masks,
    with_log_masks,
    with_masks_as_logs,
    xlogy,
)
from symgrad._probability.log_prob import off_simplex
from symgrad._probability.null_paths import NullPaths
from symgrad._probability.parent_conditions import for_every_draw
from symgrad._probability.program import Program, one_copy
from symgrad._probability.whole_numbers import is_whole, whole
from symgrad._probability.words import log_p, stop
from symgrad._symbolic import functions as fn
from symgrad._symbolic.cancellation import without_cancellation
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Copies, Draws, Largest, Mean, PointMass, Rank
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.quoting import quoted


class Extended(NamedTuple):
    """`value`, except that it is −∞ where `above_bottom` is 0 and +∞ where `below_top` is 0. Elsewhere those are 1.

    The value is still a real number there, so that a factor of 0 can remove it.
    """

    value: sp.Expr
    above_bottom: sp.Expr = sp.S.One
    below_top: sp.Expr = sp.S.One

    @property
    def finite(self) -> sp.Expr:
        return self.above_bottom * self.below_top

    def negated(self) -> "Extended":
        return Extended(-self.value, self.below_top, self.above_bottom)

    def mapped(self, value: sp.Expr, at_bottom: sp.Expr | int, at_top: sp.Expr | int) -> sp.Expr:
        """A function of it, given that function at its finite values and at the two infinities."""
        return self.finite * value + (1 - self.above_bottom) * at_bottom + (1 - self.below_top) * at_top


class InfiniteLogs:
    """Removes each `xlogy` from the text of a program.

    Attributes:
        parts: Expressions that are real numbers just where all that it has restated is defined.
    """

    def __init__(self, draws: Draws, definitions: Mapping[sp.Basic, Extended]) -> None:
        """`definitions` are the names that may be infinite."""
        self._draws, self._definitions = draws, definitions
        self.parts: list[sp.Expr] = []

    def holds_any(self, node: sp.Basic) -> bool:
        return bool(node.has(xlogy, whole, off_simplex, *self._definitions))

    def finite(self, node: sp.Basic) -> sp.Basic:
        """An expression that must be finite, or a law whose arguments must be."""
        if not self.holds_any(node):
            return node
        if isinstance(node, Categorical) and node.args[1] and any(map(self._may_be_infinite, node.args[0])):
            return node.of(in_proportion([self.finite(odds(logit)) for logit in node.args[0]]), sp.false)
        if isinstance(node, fn.cases | fn.pick):
            selector, branches = self._choice(node)
            values = [self._in_branch(node, selector, branches, each, must_be_finite=True).value for each in branches]
            taken = {value for value, each in zip(values, branches, strict=True) if not _is_constant_infinity(each)}
            return taken.pop() if len(taken) == 1 else node.func(selector, *values)
        if isinstance(node, xlogy | fn.maximum | fn.minimum | Largest | Rank | sp.Symbol) or _has_limits(node):
            found = self.extended(node)
            self._require(found.finite)
            return found.value if not isinstance(node, xlogy) else self._plain_log(node)
        return node.func(*map(self.finite, node.args))

    def extended(self, node: sp.Expr) -> Extended:
        if not self.holds_any(node):
            return Extended(node)
        if node in self._definitions:
            return self._definitions[node]
        if isinstance(node, xlogy):
            return self._logarithm(*map(self.finite, node.args), may_be_pole=not isinstance(node, log_of_power))
        if isinstance(node, sp.log):
            return self._logarithm(sp.S.One, self.finite(node.args[0]))
        if node.is_Add:
            return self._sum([self.extended(term) for term in node.args])
        if node.is_Mul:
            return self._product([self.extended(factor) for factor in node.args])
        if isinstance(node, fn.cases | fn.pick):
            selector, branches = self._choice(node)
            found = [self._in_branch(node, selector, branches, each) for each in branches]
            return Extended(*(node.func(selector, *column) for column in zip(*found, strict=True)))
        if isinstance(node, fn.maximum):
            return _larger(*map(self.extended, node.args))
        if isinstance(node, fn.minimum):
            return _larger(*(self.extended(arg).negated() for arg in node.args)).negated()
        if isinstance(node, Mean):
            return self._over_copies(node, self.extended(node.args[0]))
        if isinstance(node, stop):
            inner = self.extended(node.args[0])
            return inner._replace(value=stop(inner.value))
        if isinstance(node, Rank):
            inner = self.extended(node.args[0])
            return Extended(Rank(inner.value if inner.finite == 1 else inner.mapped(sp.tanh(inner.value), -1, 1)))
        return self._with_limits(node) if _has_limits(node) else Extended(node.func(*map(self.finite, node.args)))

    def _may_be_infinite(self, node: sp.Expr) -> bool:
        return InfiniteLogs(self._draws, self._definitions).extended(node).finite != 1

    def _require(self, truth: sp.Expr) -> None:
        """The part that it adds is log(0) where the truth is 0."""
        self.parts += [sp.log(factor) for factor in sp.Mul.make_args(truth) if factor != 1]

    def _plain_log(self, node: xlogy) -> sp.Expr:
        c, u = map(self.finite, node.args)
        if u == 0:
            return sp.S.Zero
        is_never_zero = 0 not in self._signs(u) or 0 not in self._signs(c)
        return c * (without_cancellation(sp.log(u)) if is_never_zero else fn.log_mass(u))

    def _logarithm(self, c: sp.Expr, u: sp.Expr, *, may_be_pole: bool = False) -> Extended:
        if -1 in (signs := self._signs(u)):
            self.parts.append(fn.power(u, sp.S.Half))
        if 0 not in signs:
            return Extended(c * without_cancellation(sp.log(u)))
        is_zero, signs = 1 - fn.if_mass.of(_unstopped(u), sp.S.One), self._signs(c)
        rises, falls = (fn.step(side * c) if {side} < signs else int(side in signs) for side in (1, -1))
        return Extended(c * fn.log_mass(u), 1 - is_zero * rises, 1 - is_zero * falls if may_be_pole else sp.S.One)

    def _sum(self, terms: list[Extended]) -> Extended:
        values, above_bottom, below_top = zip(*terms, strict=True)
        lower, upper = (
            {f for truth in truths for f in sp.Mul.make_args(truth)} for truths in (above_bottom, below_top)
        )
        total = Extended(sp.Add(*values), sp.Mul(*lower - upper), sp.Mul(*upper - lower))
        self._require(sp.Mul(*lower & upper) * (1 - (1 - total.above_bottom) * (1 - total.below_top)))  # ∞ − ∞
        return total

    def _product(self, factors: list[Extended]) -> Extended:
        """Only one factor may be infinite, and the others must then not be 0."""
        *others, last = sorted(factors, key=lambda factor: factor.finite != 1)
        self._require(sp.Mul(*(other.finite for other in others)))
        scale = sp.Mul(*(other.value for other in others))
        if last.finite == 1 or (signs := self._signs(scale)) == {1}:
            return last._replace(value=scale * last.value)
        if signs == {-1}:
            return last.negated()._replace(value=scale * last.value)
        self._require(fn.cases(scale, 1, last.finite, 1))
        ends = last.above_bottom, last.below_top
        return Extended(scale * last.value, *(fn.cases(scale, b, 1, a) for a, b in (ends, ends[::-1])))

    def _over_copies(self, node: Mean, term: Extended) -> Extended:
        def in_all(truth: sp.Expr) -> sp.Expr:
            return 1 - fn.step(Mean(1 - truth, *node.args[1:]))

        if not isinstance(node, Largest) or term.finite == 1:
            return self._sum([Extended(node.func(term.value, *node.args[1:]), *map(in_all, term[1:]))])
        in_any = 1 - in_all(1 - term.above_bottom)
        odds = Largest(term.above_bottom * sp.exp(term.value), *node.args[1:])
        return Extended(sp.log(odds + 1 - in_any), in_any, in_all(term.below_top))

    def _with_limits(self, node: sp.Expr) -> Extended:
        if isinstance(node, sp.exp) and (powers := dict(self._powers_in(node.exp))):
            rest = self.extended(sp.exp(node.exp - sp.Add(*powers)))
            self._require(fn.cases(sp.Mul(*powers.values()), 1, rest.finite, 1))
            return rest._replace(value=rest.value * sp.Mul(*powers.values()))
        inner = self.extended(node.args[0])
        if node.is_Pow:
            return Extended(inner.mapped(inner.mapped(inner.value, 1, 1) ** node.exp, 0, 0))
        entry = fn.entry_of(node)
        limits = [sp.S(bound) for bound in (entry.bounds if entry.monotone > 0 else entry.bounds[::-1])]
        value = inner.mapped(node.func(inner.value), *(limit if limit.is_finite else 0 for limit in limits))
        pairs = list(zip(limits, inner[1:], strict=True))
        return Extended(value, *(sp.Mul(*(end for limit, end in pairs if limit is far)) for far in (-sp.oo, sp.oo)))

    def _powers_in(self, exponent: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
        """exp(c·log u) is u**c, which needs no choice for u = 0, and has its derivatives there."""
        for term in sp.Add.make_args(exponent):
            number, log = term.as_coeff_Mul()
            if isinstance(log, xlogy) and (c := number * log.args[0]).is_Integer and c > 0:
                self.extended(log)  # for its domain
                yield term, fn.power(self.finite(log.args[1]), c)

    def _choice(self, node: fn.cases | fn.pick) -> tuple[sp.Expr, list[sp.Expr]]:
        """Its selector, and its branches, in which one that is taken stands in for those that never are."""
        selector, *branches = node.args
        if isinstance(node, fn.pick):
            return self.finite(selector), branches
        if isinstance(selector, whole):
            u = self.finite(selector.args[0])
            return sp.S.Zero if is_whole(u, self._draws) else sp.sin(sp.pi * u), branches
        if isinstance(selector, off_simplex):
            return self._off_simplex(self.finite(selector.args[0])), branches
        found = self.extended(selector)
        selector = found.mapped(found.value, -1, 1)
        signs = self._signs(selector) if any(map(_is_constant_infinity, branches)) else {-1, 0, 1}
        if isinstance(node, fn.if_mass) or len(signs) == 3:
            return selector, branches
        return selector, [branches[1 + min(signs, key=lambda sign: abs(sign - side))] for side in (-1, 0, 1)]

    def _in_branch(
        self,
        node: sp.Expr,
        selector: sp.Expr,
        branches: list[sp.Expr],
        branch: sp.Expr,
        *,
        must_be_finite: bool = False,
    ) -> Extended:
        """What a branch needs, it needs only where it is taken."""
        outer, self.parts = self.parts, []
        is_empty = must_be_finite and _is_constant_infinity(branch)
        found = Extended(self.finite(branch)) if must_be_finite and not is_empty else self.extended(branch)
        inner, self.parts = self.parts, outer
        self.parts += [node.func(selector, *(part if each == branch else 0 for each in branches)) for part in inner]
        if is_empty:
            self._require(node.func(selector, *(int(each != branch) for each in branches)))
        return found

    def _off_simplex(self, gap: sp.Expr) -> sp.Expr:
        """Rounding would decide whether a sum of draws is 1, so their form must show it."""
        vectors = (x for x, law in self._draws.items() if isinstance(one_copy(law), Dirichlet))
        if any(gap == sp.Add(*x) - 1 for x in vectors):
            return sp.S.Zero
        gap = sp.cancel(gap.xreplace(self._program.inlined(everything=True)[1]))
        if gap.free_symbols & self._program.continuous:
            raise InputError(
                f"log_prob of a Dirichlet needs values that add up to 1, but theirs differ by {quoted(gap)}. "
                "Write the last as 1 minus the others."
            )
        return gap

    @cached_property
    def _program(self) -> Program:
        return Program(self._draws)

    def _signs(self, u: sp.Expr) -> set[int]:
        """All that it may have on paths with mass, at any values of the parameters."""
        sizes = (law.size for law in self._draws.values() if isinstance(law, Copies) and law.size.is_Symbol)
        u = _unstopped(u).xreplace(dict.fromkeys(sizes if u.is_Symbol else (), sp.S.One))
        u = u.xreplace({node: sp.Dummy(real=True) for node in u.atoms(log_p)})
        paths: NullPaths = self._program.null_paths
        span = paths.span(u)
        signs = {side for side, end in ((-1, span.low), (1, span.high)) if side * end > 0}
        if len(signs) == 2 and u.free_symbols & self._program.names and not u.has(Mean, Rank):
            with suppress(InputError):
                signs = {1} if for_every_draw(Condition(u, ">="), self._program) == [] else signs
        return signs | ({0} if paths.vanishing_factors(u) else set())


def _unstopped(expr: sp.Expr) -> sp.Expr:
    return expr.replace(stop, lambda inner: inner)


def with_named_masks(law: Measure, draws: Draws) -> Measure:
    """A law in logits, with each definition put in that may be a mask, as log(s) is."""
    has_logits = (
        law.args[1] if isinstance(law, Categorical) else isinstance(law, Trials) and type(law.args[-1]) is fn.sigmoid
    )
    names = [name for name in law.free_symbols if isinstance(draws.get(name), PointMass)] if has_logits else []
    masks = {name: with_log_masks(draws[name].args[0]) for name in names}
    return law.xreplace({name: mask for name, mask in masks.items() if mask.has(xlogy)})


def with_masked_density(law: Measure, draws: Draws) -> Measure:
    """A Density or Mass that holds a log_prob, with the logarithm of a mask for the places where that is −∞."""
    if not (isinstance(law, Density) and law.args[0].has(xlogy, whole, off_simplex)):
        return law
    x = sp.Dummy("x", real=True)
    logs = InfiniteLogs({**draws, x: law.of(0, *law.support)}, {})
    found = logs.extended(with_masks_as_logs(law.log_density(x)))
    (low, high), (everywhere, mask) = law.support, found.above_bottom.as_independent(x, as_Add=False)
    masked = type(law)(found.value + sp.log(mask), low=low, high=high, normalize=law.awaits_constant)
    # A truth that must hold goes under a fraction bar, since a Density takes its logarithm for a mask.
    needs = (1 / part.args[0] if isinstance(part, sp.log) else part for part in logs.parts)
    parts = sp.Tuple(*needs, 1 / (everywhere * found.below_top)).xreplace({x: symbol("x")})
    masked.user_symbols, masked.typed_parts = law.user_symbols, (*parts_with_log_masks(law.typed_parts, law), *parts)
    return masked


def _is_constant_infinity(node: sp.Expr) -> bool:
    log = node.as_coeff_Mul()[1]
    return isinstance(log, xlogy) and log.args == (1, 0)


def _has_limits(node: sp.Basic) -> bool:
    """Whether it is a function of one argument whose limits at both infinities are known."""
    if node.is_Pow:
        return bool(node.exp.is_Integer and node.exp < 0)
    entry = fn.entry_of(node)
    return len(node.args) == 1 and bool(entry.monotone) and entry.domain is None


def _larger(a: Extended, b: Extended) -> Extended:
    value = fn.where(a.above_bottom, fn.where(b.above_bottom, fn.maximum(a.value, b.value), a.value), b.value)
    return Extended(value, 1 - (1 - a.above_bottom) * (1 - b.above_bottom), a.below_top * b.below_top)
