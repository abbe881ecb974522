"""What every family of measures shares: declared parameters, and derivatives that come from the density."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._balls.signs import sign_of
from symgrad._base.errors import InputError
from symgrad._probability.families.antithetic_pairs import Antithetic
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import ROUNDING_WORDS, held_exp
from symgrad._symbolic.nodes import IndefiniteIntegral, Law, Sampler, Standard
from symgrad._symbolic.parser import ExtraWords
from symgrad._symbolic.reading import own_symbols, read_typed
from symgrad._symbolic.typed import Typed

Fresh = Callable[[str], sp.Symbol]
INNER = sp.Dummy("t", real=True, dummy_index=1)
ARGUMENT_WORDS = dict(ROUNDING_WORDS)  # log_prob enters itself, once there are families for it to read


def read_argument(given: object, words: ExtraWords | None = None) -> Typed:
    """An argument of a measure, or an option of an estimator. Neither can see a program's copies."""
    return read_typed(given, {**ARGUMENT_WORDS, **(words or {})})


@dataclass(frozen=True)
class Parameter:
    """A parameter's domain, and a typical range for generated tests. `keyword` is set where libraries disagree."""

    name: str
    domain: Literal["real", "positive", "probability", "count", "bound"] = "real"
    typical: tuple[float, float] = (0.5, 3)
    keyword: bool = False

    def conditions(self, value: sp.Expr, family: str) -> list[Condition]:
        why = f"{family}'s {self.name} must be "
        if self.domain == "positive":
            return [Condition(value, ">", why + "positive")]
        if self.domain == "probability":
            return [Condition(gap, ">=", why + "from 0 to 1") for gap in (value, 1 - value)]
        if self.domain == "count":
            why += "a positive whole number"
            return [Condition(value, ">", why), Condition(value, "whole", why)]
        return []


@dataclass(frozen=True)
class WeakDerivative:
    """Pflug's weak, or measure-valued, derivative: ∂p = scale·(law of `plus` − law of `minus`), for the given draws."""

    scale: sp.Expr
    plus: sp.Expr
    minus: sp.Expr
    draws: dict[sp.Basic, Law] = field(default_factory=dict)


@dataclass(frozen=True)
class AntitheticDraws:
    """F⁻¹(u) and F⁻¹(1 − u) for one uniform u, in terms of the given draws."""

    draw: sp.Expr
    mirror: sp.Expr
    draws: dict[sp.Basic, Law]


class Measure(Law):
    """A probability measure. Its arguments may be numbers, text or SymPy expressions."""

    parameters: ClassVar[tuple[Parameter, ...]] = ()
    shapes: ClassVar[tuple[int, ...]] = ()  # the arguments that the law of `pivot` still depends on
    words: ClassVar[ExtraWords] = {}  # that its arguments read differently from other text
    user_symbols: frozenset[sp.Symbol] = frozenset()
    typed_parts: tuple[sp.Expr, ...] = ()  # the parts of its arguments, as they were typed, that may be undefined

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        with exclusive("Reading the measure"):
            given = cls._bind(args, keywords)
            measure = cls.of(*cls._read(given))
            for condition in measure.requirements():
                if condition.expr.is_number and not condition.admits(sign_of(condition.tested)):
                    raise InputError(f"{measure} is not a measure: {condition.why}.")
        items = [item for value in given.values() for item in (value if isinstance(value, list) else [value])]
        measure.user_symbols = frozenset().union(*map(own_symbols, items))
        texts = (item for item in items if isinstance(item, str))
        measure.typed_parts = tuple(part for text in texts for part in read_argument(text, cls.words).parts)
        return measure

    @classmethod
    def of(cls, *args: object) -> Any:
        """Builds the measure from finished arguments, in the order of `parameters`, with no checks."""
        return sp.Basic.__new__(cls, *(sp.Integer(arg) if isinstance(arg, int) else arg for arg in args))

    @classmethod
    def usage(cls) -> str:
        return f"{cls.__name__}({', '.join(p.name + '=' * p.keyword for p in cls.parameters)})"

    @classmethod
    def _keywords(cls) -> Iterable[str]:
        return [parameter.name for parameter in cls.parameters]

    @classmethod
    def _bind(cls, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        positional = [parameter.name for parameter in cls.parameters if not parameter.keyword]
        if len(args) > len(positional):
            raise cls._misuse("got too many arguments without a keyword")
        given = dict(zip(positional, args, strict=False))
        for name in keywords:
            if name in given or name not in cls._keywords():
                raise cls._misuse(f"got {name} twice" if name in given else f"has no argument {name!r}")
        return {name: value for name, value in (given | keywords).items() if value is not None}

    @classmethod
    def _misuse(cls, fault: str) -> InputError:
        return InputError(f"{cls.__name__} {fault}. Write it as {cls.usage()}.")

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        values = []
        for parameter in cls.parameters:
            if parameter.name not in given:
                raise cls._misuse(f"needs its {parameter.name}")
            values.append(read_argument(given[parameter.name]).expr)
            if values[-1].has(sp.oo, -sp.oo) and not (parameter.domain == "bound" and values[-1].is_Number):
                raise cls._misuse(f"needs a finite {parameter.name}")
        return values

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        pairs = zip(self.parameters, self.args, strict=True)
        return type(self).__name__, [(p.name if p.keyword else None, v) for p, v in pairs if not v.has(sp.oo, -sp.oo)]

    @property
    def dimension(self) -> int | None:
        """The number of components of a vector, whose methods take a Tuple of them. None for a scalar."""
        return None

    @property
    def component_supports(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [self.support]

    def requirements(self) -> list[Condition]:
        """What the arguments must satisfy for this to be a measure."""
        pairs = zip(self.parameters, self.args, strict=True)
        return [c for parameter, value in pairs for c in parameter.conditions(value, type(self).__name__)]

    def evident(self) -> list[sp.Expr]:
        """What the requirements make positive, though the algebra could not tell."""
        return []

    def check_differentiable(self, theta: sp.Symbol) -> None:
        for parameter, value in zip(self.parameters, self.args, strict=False):
            if parameter.domain == "count" and value.diff(theta) != 0:
                raise InputError(
                    f"There is no derivative in {theta}: the {parameter.name} of {self} is a whole number."
                )

    def score(self, x: sp.Expr, theta: sp.Symbol) -> sp.Expr:
        return self.log_density(x).diff(theta)

    def density_at_end(self, end: sp.Expr) -> sp.Expr:
        """The density at an end of the support that moves with a parameter."""
        return self.density(end)

    def pivot(self, x: sp.Expr) -> sp.Expr:
        """A monotone function of x whose law depends on no argument but the `shapes`."""
        return x

    def velocity(self, x: sp.Symbol, theta: sp.Symbol) -> sp.Expr:
        """dx/dθ = −∂F/p: the part that holds the pivot fixed, and an implicit part for each shape."""
        pivot = self.pivot(x)
        total = sp.powsimp(sp.factor_terms(-pivot.diff(theta) / pivot.diff(x)))
        for index in self.shapes:
            if (rate := self.args[index].diff(theta)) != 0:
                shape = sp.Dummy(real=True)
                varied = self.of(*self.args[:index], shape, *self.args[index + 1 :])
                total += rate * self._transport(varied.score(INNER, shape).xreplace({shape: self.args[index]}), x)
        return total

    def _transport(self, score: sp.Expr, x: sp.Symbol) -> sp.Expr:
        """−∂F/p, where ∂F is the integral up to x of the density times `score`, a function of INNER with mean 0."""
        low, high = self.support
        shape = self.log_density(INNER).as_independent(INNER, as_Add=True)[1]  # the normaliser cancels
        return -IndefiniteIntegral(score * held_exp(shape), INNER, low, x, high) * held_exp(-shape.xreplace({INNER: x}))

    def mirror(self, x: sp.Expr) -> sp.Expr | None:
        """F⁻¹(1 − F(x)), if it has a closed form."""
        return None

    def antithetic(self, x: sp.Symbol, fresh: Fresh) -> AntitheticDraws:
        if (mirror := self.mirror(x)) is not None:
            return AntitheticDraws(x, mirror, {x: self})
        partner = fresh(f"{x.name}'")
        return AntitheticDraws(x, partner, {sp.Tuple(x, partner): Antithetic(self)})

    def weak_derivative(self, index: int, fresh: Fresh, coupled: bool) -> WeakDerivative | None:
        """The measure-valued derivative in one argument, if one is known."""
        return None


class LocationScale(Measure):
    """x = loc + scale·t, where the last two arguments are loc and scale."""

    parameters: ClassVar[tuple[Parameter, ...]] = (Parameter("loc", typical=(-2, 2)), Parameter("scale", "positive"))

    def unit_log_density(self, t: sp.Expr) -> sp.Expr:
        raise NotImplementedError

    def unit_quantile(self, u: np.ndarray) -> np.ndarray:
        """The inverse CDF of t."""
        raise NotImplementedError

    def sampler(self, t: sp.Symbol) -> Sampler:
        return Sampler(self.args[-2] + self.args[-1] * t, self.unit_quantile)

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[-2], self.args[-1]

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        return [(self.args[-1], self.args[-2])]

    def unit_tails(self, t: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
        """The masses below and above t, at location 0 and scale 1."""
        return None

    def tails(self, x: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
        return self.unit_tails(self.pivot(x))

    def pivot(self, x: sp.Expr) -> sp.Expr:
        return (x - self.args[-2]) / self.args[-1]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return self.unit_log_density(self.pivot(x)) - sp.log(self.args[-1])

    def standard(self, t: sp.Symbol) -> Standard:
        return Standard(self.args[-2] + self.args[-1] * t, sp.exp(self.unit_log_density(t)), -sp.oo, sp.oo)

    def mirror(self, x: sp.Expr) -> sp.Expr:
        return 2 * self.args[-2] - x
