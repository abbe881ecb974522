"""Series in the step size η at 0, whose coefficients hold the state, the noise and the gradient's derivatives."""

from itertools import count

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._integrate.convergence.growth import End, Expander
from symgrad._integrate.convergence.series import ScaleMonomial, Series, UnknownAsymptotics, raised
from symgrad._sgmcmc.kernels.update import grad
from symgrad._sgmcmc.symbols import ETA, MODE, THETA
from symgrad._symbolic import functions as fn

# The batch's gradient at θ and its derivatives, and its gradient at the mode. Each name is closed to users' text.
BATCH_GRADIENTS = tuple(sp.Symbol(f"ĝ({k})", real=True) for k in range(16))
BATCH_GRADIENT_AT_MODE = sp.Symbol("ĝ(m)", real=True)


class StepSizeExpander(Expander):
    """A coefficient that holds symbols is taken to be finite, and not to be 0 where it divides."""

    def __init__(self, length: int) -> None:
        super().__init__(ETA, End(sp.S.Zero, 1), length)

    def _is_constant(self, node: sp.Expr) -> bool:
        return not node.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I)

    def _is_bounded(self, value: sp.Expr) -> bool:
        return self._is_constant(value)

    def _fixed_sign(self, coefficient: sp.Expr) -> int:
        if coefficient.is_number:
            return known_sign(coefficient) or 0
        return 1 if coefficient.is_positive else -1 if coefficient.is_negative else 0

    def _expand(self, node: sp.Expr) -> Series:
        if isinstance(node, grad):
            return self._gradient(self.series(node.args[0]))
        if not node.has(self.symbol):
            node = node.xreplace({grad(THETA): BATCH_GRADIENTS[0], grad(MODE): BATCH_GRADIENT_AT_MODE})
            if node.has(grad):
                raise UnknownAsymptotics
        return super()._expand(node)

    def _gradient(self, place: Series) -> Series:
        small = place.part(-1)
        if place.part(1).terms or not place.is_settled:
            raise UnknownAsymptotics
        if place.limit == MODE and small.size is None:
            return place.constant(BATCH_GRADIENT_AT_MODE)
        if sp.expand(place.limit) != THETA:
            raise UnknownAsymptotics
        return small.taylor(derivative / sp.factorial(k) for k, derivative in enumerate(BATCH_GRADIENTS))

    def _power(self, u: Series, n: sp.Expr) -> Series:
        if not (n.is_Integer and n < 0):
            return super()._power(u, n)
        monomial, c, rest = u.factored()
        return u.like([(raised(monomial, n), c**n)]) * rest.taylor(sp.binomial(n, k) for k in count())

    def _kink(self, node: fn.Kink) -> Series:
        """A kink is passed through only where η scales it, as in |η·g|, or where a small η picks one branch."""
        switch = self.series(node.switch)
        if node.has_two_branches and switch.terms:
            (monomial, c), *rest = switch.terms
            if sign := self._fixed_sign(c):
                return self.series(node.branch(sign))
            if isinstance(node, fn.absolute | fn.relu) and not rest and switch.order is None:
                return switch.like([(monomial, node.func(c))])
        raise UnknownAsymptotics


def exponent_of(monomial: ScaleMonomial) -> sp.Expr:
    """The power of η that a monomial is. A logarithm or an exponential of 1/η is none."""
    if any(basis != 1 for basis, _ in monomial):
        raise UnknownAsymptotics
    return -monomial[0][1] if monomial else sp.S.Zero
