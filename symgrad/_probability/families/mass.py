from typing import Any

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._probability.families.density import Density
from symgrad._probability.families.family import Parameter
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Expectation

_LISTED = 200  # up to this many values are summed one by one, which gives a formula


class Mass(Density):
    """Mass(log_mass, low=, high=): your own measure on the whole numbers from `low`, 0 by default, to `high` or on.

    `low` may be -inf. The log-mass is an expression in x. It must be normalised, unless `normalize=True`
    is given.

    >>> import symgrad as sg
    >>> tilted = sg.Mass("t*x", low=0, high=2, normalize=True)
    >>> print(sg.Problem(tilted, "x").gradient("t").evaluate({"t": 0}, digits=6))
    0.666667
    """

    parameters = (Parameter("log_mass"), *Density.parameters[1:])
    discrete = True

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        values = super()._read({"low": 0} | given)
        if values[1] is sp.oo or values[2] is -sp.oo:
            raise cls._misuse("needs a low below inf and a high above -inf")
        return values

    def requirements(self) -> list[Condition]:
        low, high = self.support
        ends = [end for end in (low, high) if not end.is_infinite]
        whole = [Condition(end, "whole", "Mass's bounds must be whole numbers") for end in ends]
        gap = [Condition(high - low + 1, ">", "Mass's low must not be above its high")] if len(ends) == 2 else []
        return [*whole, *gap, *self._normalisable]

    def parts_as_typed(self, x: sp.Symbol) -> tuple[sp.Expr, ...]:
        """A mask under a logarithm may be 0, where there is then no mass. Like a radicand, it must not be negative."""
        terms = (term.as_coeff_Mul() for term in sp.Add.make_args(self.log_density(x)))
        masks = {log for c, log in terms if c > 0 and isinstance(log, sp.log) and log.has(fn.Kink)}
        return tuple(sp.sqrt(*part.args) if part in masks else part for part in super().parts_as_typed(x))

    def check_differentiable(self, theta: sp.Symbol) -> None:
        if any(end.diff(theta) != 0 for end in self.support):
            raise InputError(f"There is no derivative in {theta}: the bounds of {self} are whole numbers.")

    def total_mass(self, x: sp.Symbol) -> sp.Expr:
        """A plain 1 would be taken out of the expectation."""
        low = self.support[0]
        one = fn.absolute(fn.signum(2 * x + 1)) if low.is_infinite else fn.step(x - low + sp.S.Half)
        return Expectation(one, (x, self))

    def density(self, x: sp.Expr) -> sp.Expr:
        """Keeps in the exponent each factor that is surely positive, where huge ones cancel. The others may be 0."""
        exponent, outside = sp.S.Zero, sp.S.One
        for term in sp.Add.make_args(self.log_density(x)):
            multiple, log = term.as_coeff_Mul()
            if not (isinstance(log, sp.log) and multiple.is_Integer):
                exponent += term
                continue
            for factor in sp.Mul.make_args(log.args[0]):
                if (logarithm := self._logarithm(factor, x)) is None:
                    outside *= factor**multiple
                else:
                    exponent += multiple * logarithm
        return outside * (fn.held_exp(exponent) if exponent != 0 else 1)

    def _logarithm(self, factor: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        """The logarithm of a factor that holds x and is positive all over the support."""

        def is_positive(u: sp.Expr) -> bool:
            low, high = self.support
            if low.is_infinite:
                return bool(u.is_positive)
            ends = [low, high] if high != sp.oo and not u.diff(x).has(x) else [low + sp.Dummy(nonnegative=True)]
            return all(u.xreplace({x: end}).is_positive for end in ends)

        base, power = factor.as_base_exp()
        if not (x.is_Symbol and factor.has(x)):
            return None
        if isinstance(base, fn.gamma | fn.binomial):
            n, k = base.args[0], base.args[-1]
            gammas = [(n, 1)] if isinstance(base, fn.gamma) else [(n + 1, 1), (k + 1, -1), (n - k + 1, -1)]
            logs = [side * fn.loggamma(u) for u, side in gammas if is_positive(u)]
            return power * sp.Add(*logs) if len(logs) == len(gammas) else None
        return power * sp.log(base) if is_positive(base) else None

    def masses(self) -> list[sp.Expr] | None:
        low, high = self.support
        if not (low.is_Integer and high.is_Integer and 0 <= low <= high <= _LISTED):
            return None
        x = sp.Dummy(real=True)
        mass = fn.as_product(fn.held_exp(self.log_density(x)))
        listed = [fn.substitute(mass, {x: sp.Integer(k)}, hold_logs=False) for k in range(low, high + 1)]
        return [sp.S.Zero] * int(low) + listed
