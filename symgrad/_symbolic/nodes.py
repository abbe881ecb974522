"""Inert nodes: the law of a random variable, the expectation over an ordered program, and a mean over copies.

They only state what is to be computed. `symgrad._probability.elimination` reduces them to low-dimensional integrals.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import sympy as sp
from flint import arb

from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import comparison, held_exp, maximum
from symgrad._symbolic.functions.registry import RealFunction
from symgrad._symbolic.quoting import as_typed
from symgrad._symbolic.steps import Prose


@dataclass(frozen=True)
class Standard:
    """A law written as `path`, a function of a simpler variable that has the given density from `low` to `high`."""

    path: sp.Expr
    density: sp.Expr
    low: sp.Expr
    high: sp.Expr


@dataclass(frozen=True)
class Sampler:
    """A law drawn by inversion: `path` at t = quantile(u, *arguments), for a uniform u. The draw rises with u.

    Only t is found in float64. The path is an expression, so it can be evaluated to any precision.
    """

    path: sp.Expr
    quantile: Callable[..., Any]
    arguments: tuple[sp.Expr, ...] = ()


class Law(sp.Basic):
    """What integration needs to know of a distribution. `args` are its parameters."""

    discrete: ClassVar[bool] = False

    @property
    def func(self) -> Callable[..., "Law"]:
        return partial(sp.Basic.__new__, type(self))  # a subclass's constructor reads users' spellings instead

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.args)

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        """The family's name, and each argument with the keyword that it needs, if any."""
        return type(self).__name__, [(None, arg) for arg in self.args]

    def described(self, bound: sp.Basic) -> Prose:
        """A clause that says how `bound` is drawn."""
        return Prose("{} is drawn from {}", bound, self)

    def log_density(self, x: sp.Expr) -> sp.Expr:
        raise NotImplementedError

    def density(self, x: sp.Expr) -> sp.Expr:
        return held_exp(self.log_density(x))

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return -sp.oo, sp.oo

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        """Roughly where the mass lies, and how widely. A poor hint costs time, not digits."""
        return sp.S.Zero, sp.S.One

    def standard(self, t: sp.Symbol) -> Standard:
        return Standard(t, self.density(t), *self.support)

    def sampler(self, t: sp.Symbol) -> Sampler | None:
        """How to draw from it. Without one, its masses or a table of its density are inverted."""
        return None

    def generating_function(self, z: sp.Expr) -> tuple[sp.Expr, list[Condition]] | None:
        """E[z**x] for a discrete law, and the conditions on z > 0 under which it converges."""
        return None

    @property
    def is_listed(self) -> bool:
        """Whether it has `masses`. A family may tell without building them."""
        return bool(self.masses())

    def tilted_tail(self, z: sp.Expr, k: sp.Expr) -> sp.Expr | None:
        """The share of E[z**x] that comes from x > k, for a whole k that is at most 1 below the support."""
        return None

    def convolved(self, count: sp.Expr) -> "Law | None":
        """The law of the sum of that many independent draws, where it is a family's."""
        return None

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
        """The masses below and above x, which lies in the support of a continuous law."""
        return None

    def masses(self) -> list[sp.Expr] | None:
        """The masses of 0, 1, 2, ..., if they are few enough to list."""
        return None

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        """Pairs of a gap and a point. Where the gap is 0, the law is the point mass that it tends to there."""
        return []

    def _sympystr(self, printer: object) -> str:
        name, arguments = self.label()
        return f"{name}({', '.join((f'{key}=' if key else '') + as_typed(arg) for key, arg in arguments)})"


def _rebuild(family: type[Law], args: tuple[sp.Basic, ...]) -> Law:
    return sp.Basic.__new__(family, *args)


Draws = dict[sp.Basic, Law]  # a program: each variable, or Tuple of components, with its law given the earlier ones


class PointMass(Law):
    """PointMass(value) is the law of a definition. Naming a value keeps a long program's expressions small."""

    @property
    def value(self) -> sp.Expr:
        return self.args[0]

    def described(self, bound: sp.Basic) -> Prose:
        return Prose("{} is {}", bound, self.value)


class Plate(sp.Symbol):
    """The label that ties copies to the means over them. It is no parameter, so it counts as no free symbol."""

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return set()


GROUP = Plate("group", real=True)  # the draws that `samples` asks for


class Copies(Law):
    """Copies(law, count, plate): that many independent draws from the law, given the earlier variables.

    Where the law holds a variable of the same plate, each copy reads its own. The law may be Copies of another plate.
    """

    @property
    def law(self) -> Law:
        return self.args[0]

    @property
    def size(self) -> sp.Expr:
        return self.args[1]

    @property
    def plate(self) -> Plate:
        return self.args[2]

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        return self.law.label()

    def described(self, bound: sp.Basic) -> Prose:
        return Prose("{}, in {} independent copies", self.law.described(bound), self.size)


def group(draws: Mapping[sp.Basic, Law], size: sp.Expr | int) -> Draws:
    """The draws of `size` independent runs of a program. `Mean(e)` averages over them."""
    return {bound: Copies(law, sp.S(size), GROUP) for bound, law in draws.items()}


class Joint(Law):
    """The law of a vector, which an Expectation binds as a Tuple. `log_density` takes that Tuple."""

    def factorised(self, bound: sp.Tuple, fresh: Callable[[str], sp.Symbol], first: Sequence[sp.Symbol] = ()) -> Draws:
        """The same law as a program of scalars. The components in `first` should need as few of those as can be."""
        raise NotImplementedError


class Pair(Law):
    """The joint law of two coupled variables, which an Expectation binds as a Tuple."""

    @property
    def marginals(self) -> tuple[Law, Law]:
        raise NotImplementedError

    def factorised(self, bound: sp.Tuple, fresh: Callable[[str], sp.Symbol]) -> Draws:
        """The same law as a program of scalars."""
        raise NotImplementedError

    def product_moment(self, first: sp.Expr, a: sp.Symbol, second: sp.Expr, b: sp.Symbol) -> sp.Expr | None:
        """E[first(a)·second(b)] as an expectation over b alone, or a finite sum.

        None stands for an antithetic pair with no such form: F(a) + F(b) = 1, where F is the CDF of both marginals.
        """
        raise NotImplementedError


class _Binder(sp.Expr):
    """A node that binds symbols, and guards them against `subs`."""

    is_commutative = True
    is_number = False

    @property
    def bound_symbols(self) -> list[sp.Symbol]:
        raise NotImplementedError

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Basic | None:
        return self if old.free_symbols & set(self.bound_symbols) else None


def ancestral(draws: Mapping[sp.Basic, Law], symbols: Iterable[sp.Symbol]) -> Draws:
    """The part of a program that it takes to draw the symbols, in order."""
    needed, used = set(symbols), []
    for bound, law in reversed(list(draws.items())):
        if bound.free_symbols & needed:
            needed |= law.free_symbols
            used.append((bound, law))
    return dict(reversed(used))


class Expectation(_Binder):
    """Expectation(integrand, (x, law), (y, law), ...) over a program: a law may hold the variables before it."""

    def __new__(cls, integrand: sp.Expr, *draws: Iterable[sp.Basic]) -> sp.Expr:
        return sp.Expr.__new__(cls, sp.S(integrand), *(sp.Tuple(*draw) for draw in draws))

    @staticmethod
    def over(integrand: sp.Expr, draws: Mapping[sp.Basic, Law]) -> sp.Expr:
        """The expectation over those of the draws that the integrand holds, and their ancestors."""
        used = ancestral(draws, integrand.free_symbols)
        return Expectation(integrand, *used.items()) if used else integrand

    @property
    def integrand(self) -> sp.Expr:
        return self.args[0]

    @property
    def draws(self) -> Draws:
        return {bound: law for bound, law in self.args[1:]}  # noqa: C416  (a SymPy Tuple is no pair to dict)

    @property
    def bound_symbols(self) -> list[sp.Symbol]:
        return [symbol for bound in self.draws for symbol in (bound if isinstance(bound, sp.Tuple) else [bound])]

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return set(self._free)

    @cached_property
    def _free(self) -> frozenset[sp.Symbol]:
        return frozenset().union(*(arg.free_symbols for arg in self.args)).difference(self.bound_symbols)


class LaplaceIntegral(Expectation):
    """LaplaceIntegral(integrand, (t, HalfLine(w))) is the integral over t > 0 of a function of inner expectations.

    Each of those is an Expectation of a·exp(−t·w), where neither a nor w holds t.
    """

    @property
    def weight(self) -> sp.Expr:
        return self.args[1][1].args[0].integrand


class HalfLine(Law):
    """HalfLine(Expectation(w, ...), K) is length on t > 0, for the Laplace transform of a sum of K copies of w."""

    support = (sp.S.Zero, sp.oo)

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        """One over the sum's size, by the geometric mean of w. That exists even where the mean does not."""
        weight, count = self.args
        # The exponentials are taken out of the logarithm, since far in a tail they underflow.
        exponentials, rest = sp.sift(sp.Mul.make_args(weight.integrand), lambda f: isinstance(f, sp.exp), binary=True)
        logarithm = sp.Add(sp.log(sp.Mul(*rest)), *(factor.exp for factor in exponentials))
        scale = sp.exp(-Expectation(logarithm, *weight.args[1:])) / count
        return scale, scale

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return sp.S.Zero


class IndefiniteIntegral(_Binder):
    """IndefiniteIntegral(integrand, t, low, x, high) is the integral over t from `low` up to a random variable x.

    Where the integral from `low` to `high` is known to be 0, it may be taken from either end. Otherwise `high` is
    `low` again.
    """

    is_extended_real = True

    @property
    def bound_symbols(self) -> list[sp.Symbol]:
        return [self.args[1]]

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return set().union(*(arg.free_symbols for arg in self.args)) - {self.args[1]}

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr | None:
        integrand, t, _, x, _ = self.args
        return integrand.xreplace({t: x}) if symbol == x else None


class Mean(sp.Function):
    """Mean(e, plate) is the average of e over a plate's copies, and Mean(e) is that over the group."""

    is_extended_real = True
    reads_all_copies = True

    @classmethod
    def eval(cls, argument: sp.Expr, plate: Plate = GROUP) -> sp.Expr | None:
        return argument if argument.is_Number else None

    @property
    def plate(self) -> Plate:
        return self.args[1] if len(self.args) > 1 else GROUP

    @staticmethod
    def of_terms(terms: Sequence[sp.Expr]) -> sp.Expr:
        """Its value, from that of e in each copy."""
        return sp.Add(*terms) / len(terms)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return Mean(self.args[0].diff(symbol), *self.args[1:])


class Largest(Mean):
    """Largest(e, plate) is the greatest e among the copies: their power mean of infinite order.

    Like any mean it is the same for every copy, and lies within the range of e. It is not linear.
    """

    @staticmethod
    def of_terms(terms: Sequence[sp.Expr]) -> sp.Expr:
        half = len(terms) // 2  # a balanced tree stays shallow
        return maximum(Largest.of_terms(terms[:half]), Largest.of_terms(terms[half:])) if half else terms[0]

    @property
    def is_attained(self) -> sp.Expr:
        """1 for a copy whose e is the greatest, and otherwise 0."""
        return comparison("==", self.args[0], self)

    def moved_at(self, rate: sp.Expr) -> sp.Expr:
        """Its derivative, given that of e. Copies that tie share it evenly, as in PyTorch's `amax` and in JAX."""
        return Mean(rate * self.is_attained, *self.args[1:]) / Mean(self.is_attained, *self.args[1:])

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return self.moved_at(self.args[0].diff(symbol))


class Rank(sp.Function):
    """Rank(e) is how many of the group's other draws have a strictly lower e. Each draw has its own."""

    is_extended_real = True
    reads_all_copies = True
    plate = GROUP

    @classmethod
    def eval(cls, argument: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if argument.is_Number and argument.is_finite else None

    @staticmethod
    def of_terms(terms: Sequence[sp.Expr]) -> sp.Expr:
        """Its value, from a term for each draw that is 1 if that draw lies below."""
        return sp.Add(*terms)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero


class FiniteSum(sp.Function):
    """A real function of its arguments that is a sum too long to write out. A loop evaluates it, with proven digits."""

    is_extended_real = True
    is_commutative = True
    length: ClassVar[int] = 0  # the terms that `written_out` would build
    positive: ClassVar[tuple[int, ...]] = ()  # the places of arguments that must be so, for every term to be defined

    def on_balls(self, *arguments: arb) -> arb:
        raise NotImplementedError

    def written_out(self) -> sp.Expr | None:
        """The sum as a formula, which may take long to build. None where it would be of astronomical length."""
        return None

    _eval_evalf = RealFunction._eval_evalf


def distinct(expr: sp.Basic) -> list[sp.Basic]:
    """Each distinct subexpression once, in a fixed order, without entering an Expectation.

    SymPy's own walks visit a shared subexpression every time, and a separated expectation shares them heavily.
    """
    seen: dict[sp.Basic, None] = {}
    stack = [expr]
    while stack:
        if (node := stack.pop()) not in seen:
            seen[node] = None
            stack += [] if isinstance(node, Expectation) else reversed(node.args)
    return list(seen)


def expectations(expr: sp.Basic) -> list[Expectation]:
    return [node for node in distinct(expr) if isinstance(node, Expectation)]
