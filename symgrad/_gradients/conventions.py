"""Says when an estimator's moments rest on a convention in which automatic-differentiation libraries differ.

The derivative of abs, relu, max or min at the kink matters only if a draw lands exactly there with positive
probability: a discrete variable does, or a flat piece of the cost, or the parameters alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._gradients.objective import Point
from symgrad._integrate.convergence.ranges import box_of, range_over
from symgrad._probability.families import StudentT
from symgrad._probability.program import Program, one_copy, put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, IndefiniteIntegral, Law, Mean
from symgrad._symbolic.quoting import quoted

_CASES, _COUNTS = 2048, 64  # the outcomes that are tried, and those of one variable with no upper end
_SEE = "libraries differ there (see docs/library-differences.md)"


@dataclass(frozen=True)
class Conventions:
    """Gives the note, if any, for a moment of `exprs` at a point. They are derivatives of what is in `typed`."""

    exprs: sp.Tuple
    draws: Draws
    typed: sp.Tuple

    def __call__(self, point: Point) -> str:
        return "; ".join(filter(None, (self._kink(point), self._student())))

    def _student(self) -> str:
        students = {x for x, law in self.draws.items() if isinstance(one_copy(law), StudentT)}
        if not (students and any(node.args[3] in students for node in self.exprs.atoms(IndefiniteIntegral))):
            return ""
        return (
            "the Student's t moves with df at a fixed CDF. A Normal over a root of chi-squared gives the same mean "
            f"and another variance, and {_SEE}"
        )

    def _kink(self, point: Point) -> str:
        kinks = {kink.switch: kink for kink in self.typed.atoms(fn.Kink) if not kink.jumps}
        slopes = [node for node in self.exprs.atoms(fn.step, fn.signum) if node.switch in kinks] if kinks else []
        for slope in sorted(slopes, key=sp.default_sort_key):
            # All the draws of a group may be equal, so a mean stands for its term.
            pair = sp.Tuple(slope.switch, *(expr.xreplace({slope: slope + 1}) - expr for expr in self.exprs))
            pair, draws = Program(self.draws).stated(pair.replace(Mean, lambda term, *_: term))
            draws = {bound: fn.substitute(one_copy(law), point) for bound, law in draws.items()}
            pair = fn.substitute(pair, point)
            for case in islice(_cases(pair[0], draws), _CASES):
                switch = case(pair[0])
                if switch.is_number and known_sign(switch) == 0 and any(case(change) != 0 for change in pair[1:]):
                    kink = kinks[slope.switch]
                    taken = "0" if len(kink.args) == 1 else "half of each side's"
                    return (
                        f"{quoted(kink)} is differentiated at its kink with positive probability. The derivative "
                        f"is taken as {taken}, and {_SEE}"
                    )
        return ""


@dataclass(frozen=True)
class _Configuration:
    """Values for some discrete variables, and a side for some switches of continuous ones."""

    values: dict[sp.Basic, sp.Expr]
    sides: dict[sp.Expr, int]

    def __call__(self, expr: sp.Expr) -> sp.Expr:
        def is_decided(node: sp.Basic) -> bool:
            return isinstance(node, fn.Kink) and node.switch in self.sides

        return put(expr.replace(is_decided, lambda kink: kink.branch(self.sides[kink.switch])), self.values)


def _cases(switch: sp.Expr, draws: Draws) -> Iterator[_Configuration]:
    discrete = [x for x, law in draws.items() if x in switch.free_symbols and law.discrete]
    inner = {kink.switch for kink in switch.atoms(fn.Kink) if kink.switch.free_symbols - set(discrete)}
    if not inner and not discrete and switch.free_symbols:
        return
    ordered = sorted(inner, key=sp.default_sort_key)
    signs = [sorted(range_over(u, box_of(draws)).signs - {0}) for u in ordered]
    for chosen in product(*(_outcomes(x, draws[x], switch) for x in discrete), *signs):
        yield _Configuration(
            dict(zip(discrete, chosen, strict=False)), dict(zip(ordered, chosen[len(discrete) :], strict=True))
        )


def _outcomes(x: sp.Symbol, law: Law, switch: sp.Expr) -> list[sp.Expr]:
    """Those that have mass. Of a long range they are the first few, and the root of a linear switch."""
    if masses := law.masses():
        return [sp.Integer(k) for k, mass in enumerate(masses) if mass != 0]
    low, high = law.support
    slope = switch.diff(x)
    root = -switch.xreplace({x: sp.S.Zero}) / slope if slope.is_Rational and slope else low
    tried = [root, *(low + k for k in range(_COUNTS))]
    return [k for k in tried if k.is_Integer and not (k - low).is_negative and not (high - k).is_extended_negative]
