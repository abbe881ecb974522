from collections.abc import Iterable, Iterator
from typing import Any, Self

import sympy as sp

from symgrad._base.errors import NoAnswer
from symgrad._probability.families.family import INNER, Measure, Parameter
from symgrad._probability.families.uniform import ordered
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import (
    Kink,
    as_product,
    cases,
    corner,
    held_exp,
    innermost_kink,
    signum,
    step,
    substitute,
)
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral
from symgrad._symbolic.parser import symbol

_X = sp.Dummy("x", real=True, dummy_index=2)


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

    # A fourth argument is true while the constant is still to be found. Once it is, it is a Tuple of the constant's
    # logarithm and of what must be positive for the constant to be finite.

    @classmethod
    def _keywords(cls) -> Iterable[str]:
        return [*super()._keywords(), "normalize"]

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        if not isinstance(normalize := given.get("normalize", False), bool):
            raise cls._misuse(f"takes True or False for normalize, not {normalize}")
        log_density, *bounds = super()._read({"low": -sp.oo, "high": sp.oo} | given)
        return [log_density.xreplace({symbol("x"): _X}), *bounds, *[sp.true] * normalize]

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
    def _normalisable(self) -> list[Condition]:
        return [Condition(gap, ">", "the density cannot be normalised") for gap in self._constant[1:]]

    def total_mass(self, x: sp.Symbol) -> sp.Expr:
        return Expectation(signum(x) ** 2, (x, self))  # a plain 1 would be taken out of the expectation

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return sp.Tuple(*self.args).free_symbols - {_X}

    def label(self) -> tuple[str, list[tuple[str | None, sp.Basic]]]:
        name, arguments = Measure.label(self.unnormalised)
        shown = [(key, value.xreplace({_X: symbol("x")})) for key, value in arguments]
        return name, shown if self.is_normalised_by_user else [*shown, ("normalize", sp.true)]

    def requirements(self) -> list[Condition]:
        return [*ordered(self), *self._normalisable]

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return self.args[1], self.args[2]

    def log_density(self, x: sp.Expr) -> sp.Expr:
        return self.args[0].xreplace({_X: x}) - self._constant[0]

    def density_at_end(self, end: sp.Expr) -> sp.Expr:
        return as_product(self.density(_X)).xreplace({_X: end})  # a logarithm may be infinite there

    def velocity(self, x: sp.Symbol, theta: sp.Symbol) -> sp.Expr:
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
