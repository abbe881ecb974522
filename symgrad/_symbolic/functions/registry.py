"""The one table of what is known about each function. The parser, the evaluators and the analyses all read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import sympy as sp
from flint import arb

Ball: TypeAlias = Any  # an arb or an acb, which share their methods' names and no base class
NAN = arb.nan()
USUAL_FLOAT_ERROR = 4  # roundoffs of the value, which is two units in its last place
_Class = TypeVar("_Class", bound=type)


class RealFunction(sp.Function):
    """A real function of our own. `fdiff` gives its derivative, and `plain` its spelling in SymPy's functions."""

    is_extended_real = True
    is_commutative = True
    is_estimated = False  # whether its balls come from quadrature, so that nothing which rests on it is proven

    def plain(self) -> sp.Expr:
        raise NotImplementedError

    def _eval_evalf(self, prec: int) -> None:
        """No value, where SymPy would look the class's name up in mpmath.

        SymPy probes a number's sign at two bits. If a factor beside this function rounds to 0 there, it calls the
        number neither positive nor negative, and so zero. A ValueError makes it leave the sign open.
        """
        if prec == 2:
            raise ValueError("only ball arithmetic decides the sign")


def is_estimated(expr: sp.Basic) -> bool:
    """Whether a part of it comes by quadrature. Its sign is then not pursued to thousands of bits."""
    return any(function.is_estimated for function in expr.atoms(RealFunction))


class big_o(RealFunction):
    """The remainder of an asymptotic expansion: something that is at most a constant times its argument."""


@dataclass(frozen=True)
class FunctionEntry:
    """What is known of one function. Only `ball` is required; each further fact adds reach.

    The facts about shape speak of the last argument, u.

    Attributes:
        ball: Its value on real or complex balls. On a complex ball it is finite only where the function is analytic.
        floats: Its value on NumPy arrays.
        float_error: Given the size of that value and the arguments, bounds its error in units of the roundoff, 2⁻⁵³
            for a double. It is needed where tests/balls/test_floats.py measures more than `USUAL_FLOAT_ERROR`.
        domain: Gives an expression, and the relation to 0 that it needs, for the function to be real and finite.
        bounds: Its infimum and supremum over the domain.
        monotone: 1 if it never falls, and −1 if it never rises. Its limits at the ends are then its `bounds`.
        monotone_when_positive: Set if it is monotone in u > 0, at any fixed order that is not negative.
        even: Set if it is a rising function of |u|.
        zeros: Whether it vanishes "never", or only where u does, at the "origin".
        inverse: Gives the u at which it takes a value that is strictly within its bounds.
        gaps: Gives its distances from its two bounds, in forms that do not cancel in a tail.
        difference: Gives f(a) − f(b) in a form that does not cancel in a tail.
        logarithm: Gives its logarithm, for a function that falls so fast that this needs a form of its own.
        reduced: Gives the same function in more basic ones.
        far: Given the arguments, the sign of a large u and a number of terms, gives its expansion, with `big_o` for
            what is left out. Without it, the growth is read from `reduced`.
        linear_growth: Set if its size is at most 1 plus the sizes of its arguments.
        display: Its word or letter in a formula, if that is not its class's name.
    """

    ball: Callable[..., Ball]
    floats: Callable[..., Any] | None = None
    float_error: Callable[..., Any] | None = None
    domain: Callable[..., tuple[sp.Expr, Literal[">", ">=", "!="]] | None] | None = None
    bounds: tuple[sp.Expr | int, sp.Expr | int] = (-sp.oo, sp.oo)
    monotone: Literal[-1, 0, 1] = 0
    monotone_when_positive: bool = False
    even: bool = False
    zeros: Literal["never", "origin", "unknown"] = "unknown"
    inverse: Callable[[sp.Expr], sp.Expr] | None = None
    gaps: Callable[[sp.Expr], tuple[sp.Expr, sp.Expr]] | None = None
    difference: Callable[[sp.Expr, sp.Expr], sp.Expr] | None = None
    logarithm: Callable[[sp.Expr], sp.Expr] | None = None
    reduced: Callable[..., sp.Expr] | None = None
    far: Callable[..., sp.Expr | None] | None = None
    linear_growth: bool = False
    display: str = ""

    @property
    def is_bounded(self) -> bool:
        return all(sp.S(bound).is_finite for bound in self.bounds)


@dataclass(frozen=True)
class Word:
    """A function that text may call. `arity` is its number of arguments, or None for `fewest` or more.

    `keywords` are whole-number options that must be given by name. `bounds` lets the later arguments be infinite.
    A word that `reads_syntax` is built from the parser, its arguments' syntax trees and a function that reads one.
    """

    build: Callable[..., sp.Expr]
    arity: int | None = 1
    keywords: tuple[str, ...] = ()
    bounds: bool = False
    reads_syntax: bool = False
    fewest: int = 2


ENTRIES: dict[Callable[..., sp.Expr], FunctionEntry] = {}
WORDS: dict[str, Word] = {}


def register(word: str = "", arity: int | None = 1, **facts: Any) -> Callable[[_Class], _Class]:
    """Enters a SymPy function class with its facts, and gives it a `word` in text if it is to have one."""

    def enter(function: _Class) -> _Class:
        ENTRIES[function] = FunctionEntry(**facts)
        if word:
            WORDS[word] = Word(function, arity)
        return function

    return enter


_NOTHING_KNOWN = FunctionEntry(ball=lambda *_: NAN)


def entry_of(node: sp.Basic) -> FunctionEntry:
    """The facts about an expression's outermost function. For anything else, an entry that claims nothing."""
    return ENTRIES.get(type(node), _NOTHING_KNOWN)


def method(name: str) -> Callable[[Ball], Ball]:
    """Arb's own function of that name, for one that has no branch cut."""
    return lambda x: getattr(x, name)()


def special(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, which is imported at the first call."""

    def call(*args: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return call
