from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import sympy as sp

from symgrad._base.errors import InputError, NoAnswer
from symgrad._probability.families.family import INNER, Measure, Parameter, read_argument
from symgrad._probability.families.gaps import with_gaps
from symgrad._probability.families.uniform import ordered
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import (
    Kink,
    Word,
    as_product,
    cases,
    corner,
    eager_parts,
    held_exp,
    innermost_kink,
    signum,
    step,
    substitute,
    where,
)
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral
from symgrad._symbolic.parser import ExtraWords, symbol

_X = sp.Dummy("x", real=True, dummy_index=2)


def _where_positive(log_density: sp.Expr, value: sp.Expr | None = None, filler: sp.Expr = sp.S.Zero) -> sp.Expr:
    """The filler on each branch that is −∞, and on the others the value, or else the branch itself."""
    if isinstance(log_density, cases) and log_density.has(-sp.oo):
        return cases(log_density.switch, *(_where_positive(branch, value, filler) for branch in log_density.args[1:]))
    return filler if log_density is -sp.oo else log_density if value is None else value


def _logarithms(expr: sp.Expr, x: sp.Symbol) -> Iterator[sp.Expr]:
    """Each one that holds x comes inside the choices that lead to it."""
    if isinstance(expr, cases):
        for branch in dict.fromkeys(expr.args[1:]):
            for log in _logarithms(branch, x):
                alone = (log if other == branch else 0 for other in expr.args[1:])
                yield cases(expr.switch, *alone) if log.has(x) else log
    else:
        yield from (part for part in eager_parts(expr) if isinstance(part, sp.log))


class Density(Measure):
    """Density(log_density, low=, high=): your own continuous measure. Each bound is optional.

    The log-density is an expression in x. That its mass is 1 is checked before any digits are given. With
    `normalize=True` it need only be known up to a constant.

    >>> import symgrad as sg
    >>> pareto = sg.Density("log(a) - (a + 1)*log(x)", low=1)
    >>> print(sg.Problem(pareto, "log(x)").gradient("a").formula)
    -1/a**2
    """

    parameters = (
        Parameter("log_density"),
        Parameter("low", "bound", keyword=True),
        Parameter("high", "bound", keyword=True),
    )

    words: ClassVar[ExtraWords] = {"where": Word(where, 3, bounds=True)}

    # A fourth argument is true while the constant is still to be found. Once it is, it is a Tuple of the constant's
    # logarithm and of what must be positive for the constant to be finite.

    @classmethod
    def _keywords(cls) -> Iterable[str]:
        return [*super()._keywords(), "normalize"]

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        if not isinstance(normalize := given.get("normalize", False), bool):
            raise cls._misuse(f"takes True or False for normalize, not {normalize}")
        name, given = cls.parameters[0].name, {"low": -sp.oo, "high": sp.oo} | given
        _, low, high = super()._read(given | ({name: 0} if name in given else {}))  # the log-density may be −∞
        log_density = read_argument(given[name], cls.words).expr.xreplace({symbol("x"): _X})
        if not cls.discrete:
            log_density, low, high = with_gaps(log_density, _X, low, high)
        if log_density.is_infinite or _where_positive(log_density).has(sp.oo, -sp.oo):
            raise cls._misuse(f"needs a finite {name}, but for -inf as a branch of `where`")
        return [log_density, low, high, *[sp.true] * normalize]

    @property
    def has_gaps(self) -> bool:
        """Whether there are places between its bounds at which its log-density is −∞."""
        return bool(self.args[0].has(-sp.oo))

    @property
    def may_vanish(self) -> bool:
        """Whether it has gaps, or is a Mass with a mask such as x > n under a logarithm."""
        kinks = (kink for log in self.args[0].atoms(sp.log) for kink in log.atoms(Kink) if kink.switch.has(_X))
        return self.has_gaps or (self.discrete and any(sp.S.Zero in map(kink.branch, (-1, 1)) for kink in kinks))

    def finite_log_density(self, x: sp.Expr) -> sp.Expr:
        """The log-density, with a finite value in the gaps, where nothing is drawn."""
        return _where_positive(self.args[0].xreplace({_X: x})) - self.log_constant

    def parts_as_typed(self, x: sp.Symbol) -> tuple[sp.Expr, ...]:
        """Its `typed_parts`, in x. A logarithm that has been taken apart at its gaps gives way to its branches'."""
        whole = self.args[0].xreplace({_X: x})
        parts = [part.xreplace({symbol("x"): x}) for part in self.typed_parts]
        kept = [part for part in parts if not (isinstance(part, sp.log) and part.has(Kink)) or whole.has(part)]
        return tuple(kept if len(kept) == len(parts) else [*kept, *_logarithms(whole, x)])

    def where_positive(self, expr: sp.Expr, x: sp.Expr, filler: sp.Expr = sp.S.Zero) -> sp.Expr:
        """The expression where the density at x is positive, and the filler in the gaps."""
        return _where_positive(self.args[0].xreplace({_X: x}), expr, filler) if self.has_gaps else expr

    @property
    def awaits_constant(self) -> bool:
        return self.args[3:] == (sp.true,)

    @property
    def is_normalised_by_user(self) -> bool:
        """Whether its mass has to be checked."""
        return len(self.args) == 3

    @property
    def unnormalised(self) -> Self:
        return self.of(*self.args[:3])

    @classmethod
    def onwards(cls, log_density: Callable[[sp.Symbol], sp.Expr], low: sp.Expr) -> Self:
        """That function of its variable from `low` on, with no check of its mass."""
        return cls.of(log_density(_X), low, sp.oo)

    def centred(self) -> Self:
        """Moved by a location, as m is in (x − m)⁴, if that leaves it fewer parameters. Its mass stays the same."""
        log_density, low, high = self.args
        for total in sorted(log_density.atoms(sp.Add), key=sp.default_sort_key):
            offset, rest = total.as_independent(_X, as_Add=True)
            if (slope := rest / _X).is_Rational and slope != 0:
                shift = offset / slope
                ends = (end if end.is_infinite else end + shift for end in (low, high))
                moved = self.of(substitute(log_density, {_X: _X - shift}, hold_logs=False), *ends)
                if moved.free_symbols < self.free_symbols:
                    return moved
        return self

    def with_constant(self, constant: sp.Expr, positive: list[sp.Expr]) -> Self:
        """The measure divided by its total mass, which is `constant` where the given expressions are positive."""
        measure = self.of(*self.args[:3], sp.Tuple(sp.log(constant), *positive))
        measure.user_symbols, measure.typed_parts = self.user_symbols, self.typed_parts
        return measure

    @property
    def _constant(self) -> tuple[sp.Expr, ...]:
        return (sp.S.Zero,) if self.is_normalised_by_user or self.awaits_constant else self.args[3].args

    @property
    def log_constant(self) -> sp.Expr:
        return self._constant[0]

    @property
    def _normalisable(self) -> list[Condition]:
        return [Condition(gap, ">", "the density cannot be normalised") for gap in self._constant[1:]]

    def total_mass(self, x: sp.Symbol) -> sp.Expr:
        return Expectation(signum(x) ** 2, (x, self))  # a plain 1 would be taken out of the expectation

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return sp.Tuple(*self.args).free_symbols - {_X}

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        name, (_, *bounds) = Measure.label(self.of(0, *self.support))
        shown = [(None, self.args[0].xreplace({_X: symbol("x")})), *bounds]
        return name, shown if self.is_normalised_by_user else [*shown, ("normalize", sp.true)]

    def requirements(self) -> list[Condition]:
        return [*ordered(self), *self._normalisable]

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1], self.args[2]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return self.args[0].xreplace({_X: x}) - self.log_constant

    def score(self, x: sp.Expr, theta: sp.Symbol) -> sp.Expr:
        if self.log_constant.diff(theta).has(sp.Derivative, sp.Subs):
            raise NoAnswer(f"The constant of {self} has no derivative in {theta} in closed form. Normalise it by hand.")
        return super().score(x, theta)

    def density_at_end(self, end: sp.Expr) -> sp.Expr:
        return as_product(self.density(_X)).xreplace({_X: end})  # a logarithm may be infinite there

    def velocity(self, x: sp.Symbol, theta: sp.Symbol) -> sp.Expr:
        if self.has_gaps:
            return self._velocity_with_gaps(theta)
        # First move with the ends of the support. What is left of the density's change then has mean 0.
        low, high = self.support
        speeds = [end.diff(theta) for end in (low, high) if not end.is_infinite]
        drift = speeds[0] if speeds else sp.S.Zero
        if len(speeds) == 2:
            drift += (speeds[1] - speeds[0]) * (INNER - low) / (high - low)
        rest = self.score(INNER, theta) + drift * self.log_density(INNER).diff(INNER) + drift.diff(INNER)
        crossing = sp.Add(*self._across_jumps(x, theta, drift))
        if crossing == 0:
            return drift.xreplace({INNER: x}) + (self._transport(rest, x) if rest != 0 else 0)
        # The smooth part of the change no longer adds up to 0, so it can be integrated only from below.
        smooth = IndefiniteIntegral(rest * self.density(INNER), INNER, low, x, low) if rest != 0 else 0
        return drift.xreplace({INNER: x}) - (smooth + crossing) * held_exp(-self.log_density(x))

    def _velocity_with_gaps(self, theta: sp.Symbol) -> sp.Expr:
        """Mass that crosses a gap makes a draw jump, which no derivative sees. A shift moves none across."""
        if not self.has(theta):
            return sp.S.Zero
        ends = [end - theta for end in self.support if not end.is_infinite]
        if sp.Tuple(substitute(self.args[0], {_X: _X + theta}, hold_logs=False), *ends).has(theta):
            raise InputError(
                f"There is no pathwise derivative in {theta}: {self} is 0 in places, and a draw may jump across them. "
                "If those lie only at the ends, give the ends as low= and high=."
            )
        return sp.S.One

    def _across_jumps(self, x: sp.Symbol, theta: sp.Symbol, drift: sp.Expr) -> Iterator[sp.Expr]:
        """What each jump of the density adds to ∂F(x)/∂θ, as it moves against the drift."""
        density, places = self.density(INNER), dict[sp.Expr, dict[Kink, sp.Expr]]()
        for kink in sorted(density.atoms(Kink), key=sp.default_sort_key):
            slope = kink.switch.diff(INNER)
            if kink.jumps and kink.switch.has(INNER) and (kink.switch.has(theta) or drift != 0):
                if slope == 0 or slope.has(INNER) or innermost_kink(kink.switch, INNER):
                    raise NoAnswer(f"The pathwise derivative of {self} needs each jump that moves to be linear in x.")
                places.setdefault(sp.cancel(INNER - kink.switch / slope), {})[kink] = slope
        for place, slopes in places.items():
            left, right = (
                density.xreplace({k: cases(side * slope, k.branch(-1), 0, k.branch(1)) for k, slope in slopes.items()})
                for side in (-1, 1)
            )
            # Where two jumps meet, each sees the other on neither side.
            apart = sp.Mul(*(corner(other - place) for other in places if other != place))
            inside = 1 if self.support[0].is_infinite else step(place - self.support[0])
            flow = substitute((left - right) * (place.diff(theta) - drift), {INNER: place})
            yield flow * apart * inside * step(x - place)
