"""The normalising constant Z of a density that is known only up to one, and the derivatives of Z.

Z has a closed form where a rule gives one. Otherwise it enters the log-density as a special function of the
parameters, whose value comes by quadrature and whose derivative by Leibniz's rule is another such function. Digits that
rest on that function are estimated.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar

import flint
import sympy as sp
from flint import arb

from symgrad._balls.compiled import exactly
from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError, NoAnswer
from symgrad._integrate import quadrature
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import close
from symgrad._integrate.convergence import existence
from symgrad._integrate.quadrature import WorkLimitReached
from symgrad._probability.families import Density, Measure
from symgrad._probability.plan import Definition, Plan
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, Law
from symgrad._symbolic.steps import Prose

_X = sp.Dummy("x", real=True, dummy_index=3)
_NARROW_BITS = 30  # a parameter's ball is a point for our purpose once it has this many bits


def normalised(measure: Measure) -> Measure:
    """The measure with its constant, if it was given with `normalize=True`."""
    if not isinstance(measure, Density) or not measure.awaits_constant:
        return measure
    bare = _bare(measure)
    facts = tuple(condition.expr for condition in bare.requirements() if condition.relation == ">")
    total = Definition(sp.Symbol("Z"), bare.total_mass(_X), Prose(""))
    cases = close(Plan((total,)), DerivationContext(facts, known_sign)) or []
    if len(cases) == 1 and not cases[0].when and all(c.relation == ">" for c in cases[0].conditions):
        return measure.with_constant(cases[0].formula, [c.expr for c in cases[0].conditions])
    return measure.with_constant(_integral("Z", sp.S.One, bare), [])


def _bare(measure: Density) -> Density:
    return measure.unnormalised if measure.discrete else measure.unnormalised.centred()


def differentiable_constants(measures: Iterable[Law], symbols: Iterable[sp.Symbol]) -> dict[sp.Expr, sp.Expr]:
    """For each log Z whose closed form has no derivative in one of the symbols, the same as an integral, which has.

    An incomplete gamma function has none in its order, for example.
    """
    moved, found = set(symbols), {}
    for measure in (measure for measure in measures if isinstance(measure, Density)):
        constant = measure.log_constant
        if any(constant.diff(symbol).has(sp.Derivative, sp.Subs) for symbol in constant.free_symbols & moved):
            found[constant] = sp.log(_integral("Z", sp.S.One, _bare(measure)))
    return found


class WeightedMass(fn.RealFunction):
    """The integral of `weight` against the unnormalised measure `bare`, as a function of its `parameters`."""

    is_estimated = True
    weight: ClassVar[sp.Expr]
    bare: ClassVar[Density]
    parameters: ClassVar[tuple[sp.Symbol, ...]]

    def _at(self, expr: sp.Basic) -> Any:
        return fn.substitute(expr, dict(zip(self.parameters, self.args, strict=False)))

    def _eval_is_extended_positive(self) -> bool | None:
        return True if self.weight == 1 else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        theta, bare = self.parameters[argindex - 1], self.bare
        if any(kink.jumps and kink.switch.has(theta) for kink in sp.Tuple(self.weight, bare).atoms(fn.Kink)):
            raise NoAnswer(f"The constant of {bare} has a jump that moves with {theta}. Normalise the density by hand.")
        name = f"{type(self).__name__}_{theta}"  # as a partial derivative is written
        total = _integral(name, self.weight.diff(theta) + self.weight * bare.score(_X, theta), bare)
        for side, end in zip((-1, 1), bare.support, strict=True):
            if end.has(theta):
                total += side * end.diff(theta) * bare.density_at_end(end) * self.weight.xreplace({_X: end})
        return self._at(total)

    def on_balls(self, *balls: Any) -> arb:
        if not all(type(ball) is arb and ball.rad() <= abs(ball.mid()) / 2**_NARROW_BITS for ball in balls):
            raise NoAnswer(
                "A density's constant is known only at single points, so it cannot depend on a continuous variable. "
                "Normalise the density by hand."
            )
        node = self if self.is_number else self.func(*map(exactly, balls))
        leaf = Expectation(node._at(self.weight), (_X, node._at(self.bare)))
        if (verdict := existence.of_leaf(leaf)).kind != "finite":
            error = InputError if verdict.kind != "unknown" and self.weight == 1 else NoAnswer
            raise error(f"The constant of {self.bare} cannot be found: {verdict.reason.replace(str(_X), 'x')}.")
        bits = 1 << (flint.ctx.prec - 1).bit_length() if flint.ctx.prec < 256 else flint.ctx.prec  # few distinct calls
        try:
            return quadrature.integrate(leaf, bits).ball
        except WorkLimitReached as unfinished:
            return unfinished.ball

    def plain(self) -> sp.Expr:
        x = sp.Dummy("t", real=True)
        integrand = fn.plain(self._at(self.weight * self.bare.density(_X)), {_X: x})
        return (sp.Sum if self.bare.discrete else sp.Integral)(integrand, (x, *map(self._at, self.bare.support)))

    def __reduce_ex__(self, protocol: object) -> tuple[Callable[..., sp.Expr], tuple[object, ...]]:
        return _applied, (type(self).__name__, self.weight, self.bare, self.args)


@cache
def _function(name: str, weight: sp.Expr, bare: Density) -> type[WeightedMass]:
    parameters = tuple(sorted(bare.free_symbols, key=str))
    return type(name, (WeightedMass,), {"weight": weight, "bare": bare, "parameters": parameters})


def _applied(name: str, weight: sp.Expr, bare: Density, args: tuple[sp.Expr, ...]) -> sp.Expr:
    return _function(name, weight, bare)(*args)


def _integral(name: str, weight: sp.Expr, bare: Density) -> sp.Expr:
    function = _function(name, weight, bare)
    return sp.S.Zero if weight == 0 else function(*function.parameters or (sp.S.Zero,))
