"""Piecewise functions: kinks, jumps, branches and tables. They differentiate as automatic differentiation does."""

from collections.abc import Callable, Iterator
from functools import cache, reduce
from typing import Any, ClassVar

import numpy as np
import sympy as sp
from flint import acb, arb
from sympy.logic.boolalg import Boolean

from symgrad._symbolic.functions.registry import NAN, WORDS, Ball, RealFunction, Word, register


def branch_test(relation: Callable[..., Boolean], left: sp.Expr, right: sp.Expr | int = 0) -> Boolean:
    """A relation between plain expressions as the test of a Piecewise, with each Piecewise inside it as an ITE.

    SymPy would do that itself by solving the inner tests for sets, which has no time bound and can crash. It would also
    raise on a branch that is not real, such as log 0 or one off a table. No valid point takes such a branch.
    """

    @cache
    def expanded(sides: sp.Tuple) -> Boolean:
        if choice := next((node for node in sp.preorder_traversal(sides) if isinstance(node, sp.Piecewise)), None):
            test = choice.args[0].cond
            then, otherwise = (expanded(sides.xreplace({test: truth})) for truth in (sp.true, sp.false))
            if isinstance(then, sp.ITE) and then.args[2] == otherwise:  # as for the two ends of an interval
                test, then = test & then.args[0], then.args[1]
            return sp.ITE(test, then, otherwise)
        is_unreal = sides.has(sp.zoo, sp.nan) or any(side.is_extended_real is False for side in sides)
        return sp.false if is_unreal else relation(*sides)

    return expanded(sp.Tuple(left, right))


class Kink(RealFunction):
    """A function that follows one smooth branch where its `switch` is positive and another where it is negative."""

    jumps: ClassVar[bool] = False
    has_two_branches: ClassVar[bool] = True  # `floor` alone has more

    @staticmethod
    def _switch(*args: Any) -> Any:
        return args[0]

    @staticmethod
    def _branches(*args: Any) -> tuple[Any, Any, Any]:
        """The values where the switch is negative, zero and positive, for expressions, balls or arrays."""
        raise NotImplementedError

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        switch = cls._switch(*args)
        if switch.is_Number and not switch.is_comparable:
            return sp.nan
        if switch.is_number and not switch.is_Number:
            return None  # left to ball arithmetic, which cannot get a sign wrong
        side = 0 if switch.is_zero else 1 if switch.is_positive else -1 if switch.is_negative else None
        return None if side is None else sp.S(cls._branches(*args)[side + 1])

    @property
    def switch(self) -> sp.Expr:
        return self._switch(*self.args)

    def branch(self, side: int) -> sp.Expr:
        return sp.S(self._branches(*self.args)[side + 1])

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.Zero

    @classmethod
    def on_ball(cls, *args: Ball) -> Ball:
        """The branch that the switch's sign picks. Where a real ball leaves that open, the union of those it allows."""
        switch, branches = cls._switch(*args), cls._branches(*args)
        if switch.real > 0 or switch.real < 0:
            return _as_ball(branches[2 if switch.real > 0 else 0])
        if isinstance(switch, acb) or not switch.is_finite():
            return switch * NAN
        possible = (not switch >= 0, True, not switch <= 0)
        return reduce(arb.union, (_as_ball(value) for value, taken in zip(branches, possible, strict=True) if taken))

    @classmethod
    def on_floats(cls, *args: Any) -> Any:
        switch, (below, at, above) = cls._switch(*args), cls._branches(*args)
        return np.where(switch > 0, above, np.where(switch < 0, below, np.where(switch == 0, at, np.nan)))


def _as_ball(value: Ball | float) -> Ball:
    return arb(value) if isinstance(value, int | float) else value


def _kink(word: str = "", **facts: Any) -> Callable[[type[Kink]], Any]:
    return lambda kink: register(word, ball=kink.on_ball, **{"floats": kink.on_floats, **facts})(kink)


@_kink("step", bounds=(0, 1), monotone=1)
class step(Kink):
    jumps = True
    is_extended_nonnegative = True
    _branches = staticmethod(lambda u: (0, 0, 1))

    def plain(self) -> sp.Expr:
        return sp.Piecewise((1, branch_test(sp.Gt, self.switch)), (0, True))


@_kink("sign", floats=np.sign, bounds=(-1, 1), monotone=1, display="sign")
class signum(Kink):
    jumps = True
    _branches = staticmethod(lambda u: (-1, 0, 1))

    def plain(self) -> sp.Expr:
        return sp.sign(self.switch)


@_kink(bounds=(1, 1))
class corner(Kink):
    """1, but undefined where its argument is 0. It marks a derivative that does not exist there."""

    _branches = staticmethod(lambda u: (1, np.nan, 1))

    def plain(self) -> sp.Expr:
        return sp.S.One


@_kink(display="δ")
class delta(Kink):
    """Dirac's delta: what a jump that moves adds to the true gradient."""

    _branches = staticmethod(lambda u: (0, np.nan, 0))

    def plain(self) -> sp.Expr:
        return sp.DiracDelta(self.switch)


@_kink("relu", floats=lambda x: np.maximum(x, 0), bounds=(0, sp.oo), monotone=1, linear_growth=True)
class relu(Kink):
    is_extended_nonnegative = True
    _branches = staticmethod(lambda u: (0, 0, u))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return step(self.switch)

    def plain(self) -> sp.Expr:
        return sp.Max(0, self.switch, evaluate=False)


@_kink("abs", floats=np.abs, bounds=(0, sp.oo), even=True, zeros="origin", linear_growth=True)
class absolute(Kink):
    is_extended_nonnegative = True
    _branches = staticmethod(lambda u: (-u, 0, u))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return signum(self.switch)

    def plain(self) -> sp.Expr:
        return sp.Abs(self.switch)


@_kink(floats=np.maximum, linear_growth=True, display="max")
class maximum(Kink):
    _switch = staticmethod(lambda a, b: a - b)
    _branches = staticmethod(lambda a, b: (b, a, a))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (1 + signum(self.switch) * (1 if argindex == 1 else -1)) / 2

    def plain(self) -> sp.Expr:
        return sp.Max(*self.args, evaluate=False)


@_kink(floats=np.minimum, linear_growth=True, display="min")
class minimum(Kink):
    _switch = staticmethod(lambda a, b: a - b)
    _branches = staticmethod(lambda a, b: (a, a, b))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return (1 - signum(self.switch) * (1 if argindex == 1 else -1)) / 2

    def plain(self) -> sp.Expr:
        return sp.Min(*self.args, evaluate=False)


WORDS["min"] = Word(lambda *args: reduce(minimum, args), None)
WORDS["max"] = Word(lambda *args: reduce(maximum, args), None)


def _clip(u: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    raised = u if low is -sp.oo else maximum(u, low)
    return raised if high is sp.oo else minimum(raised, high)


WORDS["clip"] = Word(_clip, 3, bounds=True)


@_kink(linear_growth=True)
class cases(Kink):
    """cases(u, below, at, above) picks a branch by the sign of u. The other two need not be defined there."""

    jumps = True
    _branches = staticmethod(lambda u, below, at, above: (below, at, above))

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        switch, *branches = args
        if len(set(branches)) == 1:
            return branches[0]
        if branches in ([0, 0, 1], [1, 0, 0]):
            return step(switch if branches[2] else -switch)
        return super().eval(*args)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return self.func(self.switch, *(branch.diff(symbol) for branch in self.args[1:]))

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return True if all(branch.is_extended_nonnegative for branch in self.args[1:]) else None

    def plain(self) -> sp.Expr:
        u, below, at, above = self.args
        if below == above:
            return sp.Piecewise((at, branch_test(sp.Eq, u)), (above, True))
        if at == above:
            return sp.Piecewise((above, branch_test(sp.Ge, u)), (below, True))
        return sp.Piecewise((above, branch_test(sp.Gt, u)), (below, at == below or branch_test(sp.Lt, u)), (at, True))


@_kink(linear_growth=True)
class if_mass(cases):
    """A value on a path of some mass, or 0 if that mass is 0. The value need not be defined there. Use `of`."""

    @classmethod
    def of(cls, mass: sp.Expr, value: sp.Expr) -> sp.Expr:
        is_guarded = isinstance(value, cls) and value.switch == mass
        return value if is_guarded else cls(mass, value, sp.S.Zero, value)

    @property
    def value(self) -> sp.Expr:
        return self.args[-1]


@register(
    ball=lambda mass: mass if mass.is_zero() else mass.log(),
    floats=lambda mass: np.log(np.where(mass == 0, 1, mass)),
    domain=lambda mass: (mass, ">="),
    display="log",
)
class log_mass(RealFunction):
    """The logarithm of a mass, or 0 if that is 0. In a log-density it is then multiplied by 0, on a path with mass."""

    @classmethod
    def eval(cls, mass: sp.Expr) -> sp.Expr | None:
        return None if not mass.is_Number else sp.log(mass) if mass else sp.S.Zero

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return if_mass.of(self.args[0], 1 / self.args[0])

    def plain(self) -> sp.Expr:
        return sp.Piecewise((0, branch_test(sp.Eq, self.args[0])), (sp.log(self.args[0]), True))


_TRUE_WHERE = {"<": (1, 0, 0), "<=": (1, 1, 0), "==": (0, 1, 0), "!=": (1, 0, 1), ">=": (0, 1, 1), ">": (0, 0, 1)}


def comparison(relation: str, left: sp.Expr, right: sp.Expr) -> sp.Expr:
    """1 if the relation, such as "<=", holds between the two, and otherwise 0."""
    below, at, above = _TRUE_WHERE[relation]
    for own, extreme, order in ((left, right, 1), (right, left, -1)):
        # Against an extreme that it takes part in, a side ties on a whole region. Against the others it only crosses.
        parts = list(extreme_operands(extreme)) if isinstance(extreme, maximum | minimum) else []
        if own in parts and (others := [part for part in parts if part != own]):
            lower, _, higher = (below, at, above)[::order]
            truths = (lower, at, at) if isinstance(extreme, maximum) else (at, at, higher)
            return cases(own - reduce(type(extreme), others), *truths)
    return cases(left - right, below, at, above)


def extreme_operands(extreme: maximum | minimum) -> Iterator[sp.Expr]:
    """All that a nest of maxima, or one of minima, chooses among."""
    for arg in extreme.args:
        yield from extreme_operands(arg) if isinstance(arg, type(extreme)) else [arg]


def where(test: sp.Expr, chosen: sp.Expr, otherwise: sp.Expr) -> sp.Expr:
    """`chosen` where the test is not 0, as in NumPy.

    A test that is made of jumps is taken apart at each in turn (Shannon's expansion), so that every switch is one of
    the user's own differences and not a function that is flat. A jump inside a sum over copies stays there, since it
    takes another branch for each copy.
    """
    if pooled := {node: sp.Dummy(real=True) for node in test.atoms(sp.Function) if hasattr(node, "reads_all_copies")}:
        return where(test.xreplace(pooled), chosen, otherwise).xreplace({name: node for node, name in pooled.items()})
    kinks = (node for node in eager_parts(test) if isinstance(node, Kink))
    jump = next((kink for kink in kinks if kink.jumps and kink.has_two_branches), None)
    if jump is None:
        return cases(test, chosen, otherwise, chosen)
    tests = [test.xreplace({jump: jump.branch(side)}) for side in (-1, 0, 1)]
    branches = {narrower: where(narrower, chosen, otherwise) for narrower in set(tests)}
    return cases(jump.switch, *(branches[narrower] for narrower in tests))


WORDS["where"] = Word(where, 3)


def _ball_pick(index: Ball, *values: Ball) -> Ball:
    if not isinstance(index, arb) or not index.is_finite() or not index.overlaps(arb(0).union(arb(len(values) - 1))):
        return NAN
    reached = [value for k, value in enumerate(values) if index.contains(k)]
    return NAN if not reached else reached[0] if len(reached) == 1 else reduce(arb.union, reached)


@register(
    ball=_ball_pick,
    floats=lambda index, *values: np.select([index == k for k in range(len(values))], values, np.nan),
    linear_growth=True,
)
class pick(RealFunction):
    """pick(k, v0, v1, ...) is v_k, and is undefined at any other k. The other entries need not be defined."""

    @classmethod
    def eval(cls, index: sp.Expr, *values: sp.Expr) -> sp.Expr | None:
        if index.is_Number:
            return values[index] if index.is_Integer and 0 <= index < len(values) else sp.nan
        return values[0] if len(set(values)) == 1 else None

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return pick(self.args[0], *(value.diff(symbol) for value in self.args[1:]))

    def plain(self) -> sp.Expr:
        index, *values = self.args
        return sp.Piecewise(*((value, branch_test(sp.Eq, index, k)) for k, value in enumerate(values)))


def eager_parts(expr: sp.Basic) -> Iterator[sp.Basic]:
    """Each distinct part that is evaluated whichever branches are taken, outermost first."""
    seen, stack = set(), [expr]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            stack += reversed(node.args[:1] if isinstance(node, cases | pick) else node.args)


def innermost_kink(expr: sp.Expr, x: sp.Symbol) -> Kink | None:
    """A kink in x that is always evaluated, and whose switch is smooth."""
    kinks = [node for node in eager_parts(expr) if isinstance(node, Kink) and node.switch.has(x)]
    tested = ((kink, kink.args[:1] if isinstance(kink, cases) else kink.args) for kink in kinks)
    smooth = (kink for kink, args in tested if not any(arg.has(*kinks) for arg in args))
    return min(smooth, key=sp.default_sort_key, default=None)
