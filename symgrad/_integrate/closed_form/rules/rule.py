"""What every rule of integration is: a match, conditions for convergence, a value, and the lemma that it rests on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import sympy as sp

from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.rational import Fraction
from symgrad._integrate.closed_form.terms import Feature, IntegrandTerm
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.steps import Lemma


class Antiderivative(sp.Function):
    """An antiderivative that is no real, standard function. It may yet cancel against that of a neighbouring piece."""

    is_real = True
    is_number = False  # so that no sign is asked of it


@dataclass(frozen=True)
class TermIntegral:
    """The integral of one term over t. `integrate` takes any other integrand over the same interval."""

    term: IntegrandTerm
    t: sp.Symbol
    low: sp.Expr
    high: sp.Expr
    field: Field
    integrate: Callable[[Fraction], Fraction]


class Rule(ABC):
    """One entry of a table of integrals, applied to one term.

    Attributes:
        reads: The kinds of factor that it can integrate beside a polynomial. It never sees a term with any other.
        lemma: The identity that a derivation quotes for it.
        unevaluated: Its own kind of `Antiderivative`, so that those of two rules never cancel.
    """

    reads: ClassVar[Feature]
    lemma: ClassVar[Lemma]
    unevaluated: ClassVar[type[Antiderivative]]

    def __init_subclass__(cls) -> None:
        cls.unevaluated = type(f"{cls.__name__}Antiderivative", (Antiderivative,), {})

    def __init__(self, integral: TermIntegral) -> None:
        self.integral, self.term, self.t, self.field = integral, integral.term, integral.t, integral.field

    @abstractmethod
    def matches(self) -> bool:
        """Whether the term and the interval have this rule's shape."""

    @abstractmethod
    def conditions(self) -> Iterator[Condition]:
        """What the integral needs in order to converge, and the value in order to be real."""

    @abstractmethod
    def value(self) -> Fraction:
        """The integral, given that the conditions hold."""

    def lemmas(self) -> list[Lemma]:
        """The lemmas that this use of the rule rests on."""
        return [self.lemma]
