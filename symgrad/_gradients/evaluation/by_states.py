"""A quantity at one point by the forward pass over its program's states, which settles existence on the way.

Finitely many paths need only be defined, and smooth in a parameter that is differentiated. The pass sees to both. Of a
count that has no end it sees only a part, so the rest is covered by the problem's own conditions and a bound on growth.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import Enclosure
from symgrad._base.errors import InputError, Undefined
from symgrad._gradients.evaluation import finiteness
from symgrad._gradients.evaluation.enclosing import Found
from symgrad._gradients.leibniz import Marker
from symgrad._gradients.objective import Point
from symgrad._gradients.question import Question
from symgrad._integrate.convergence.ranges import box_of, range_over
from symgrad._integrate.forward import Unsuited
from symgrad._integrate.forward.circuit import steps_of
from symgrad._integrate.forward.exact_values import ValueTable
from symgrad._integrate.forward.propagation import propagated
from symgrad._integrate.forward.tail_bound import ORDER, norm_bound
from symgrad._integrate.forward.trellis import FailedCheck, trellis
from symgrad._probability.elimination import OutOfReach, first_step
from symgrad._probability.elimination.patterns import PatternSum
from symgrad._probability.program import put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Copies, Expectation, LaplaceIntegral, ancestral, expectations
from symgrad._symbolic.quoting import quoted

_DEEPER = (110, 590)  # the further bits that are tried on a ball that holds zero
_SPARE = 20  # bits, for the rounding of a million transitions and for the mass of as many that are dropped


def outcome(question: Question, point: Point, digits: int, method: str) -> Found:
    """Raises `Unsuited` unless the quantity is shown to exist and has its digits."""
    passes = _Passes(question, point, method)
    is_checked = _is_checked_on_every_path(question, point)
    bits = precision.bits_for(digits) - precision.GUARD_BITS + 10
    asked, rough = bits + _SPARE, None
    while True:
        found = passes.enclosed(asked)
        if rough is None:
            rough = found
        if precision.is_accurate(found, bits) or found.is_zero():
            break
        if found.is_finite() and not found.contains(0):
            asked += bits - found.rel_accuracy_bits() + _SPARE
        elif deeper := [bits + more for more in _DEEPER[: 1 if passes.is_cut else None] if bits + more > asked]:
            asked = deeper[0]
        elif found.is_finite() and not (passes.is_cut and found.mid() == 0):  # or else no path has reached it yet
            break
        else:
            raise Unsuited("its terms cancel, or come only from paths of very little mass")
    if not is_checked:
        finiteness.check_problem(question, point, digits)
    name = method if method != "auto" else "certified" if passes.is_cut else "formula"
    # Rounding the terms gave the rough ball its radius, so they are at least that large.
    enclosure = Enclosure(found, True, rough.rad() * 2**bits if rough.is_finite() else arb(1))
    if found.contains(0) and not found.abs_upper() * 2**bits <= min(enclosure.size.mid(), arb(1)):
        raise Unsuited("its terms cancel")
    return Found(enclosure, name)


class _Passes:
    """A pass for each expectation of a question.

    Attributes:
        is_cut: Set once a pass has dropped paths.
    """

    def __init__(self, question: Question, point: Point, method: str) -> None:
        self._question, self._point, self._method = question, point, method
        plan = question.shortcut if question.shortcut and method in ("auto", "formula") else question.plan
        # The markers say where a kink moves under some mass, which the pass finds for itself.
        needs = [need for need in plan.needs if need.name.func != Marker]
        self._definitions = [*needs, *plan.definitions]
        self._constants = plan.constants
        self._moving = {each.theta for each in self._definitions if each.theta is not None}
        if any(isinstance(each.tree, sp.Derivative) for each in self._definitions):
            raise Unsuited("a jump moves with the parameter")
        program = question.objective.program
        if self._moving and (program.counts or program.names.isdisjoint(question.objective.cost.free_symbols)):
            raise Unsuited("a kink may move outside the part that a pass sees")
        self._values = ValueTable(point, self._moving)
        self._steps = cache(lambda node: steps_of(node.integrand, node.draws))
        self.is_cut = False

    def enclosed(self, bits: int) -> arb:
        """The quantity, with each expectation's error near 2⁻ᵇⁱᵗˢ times the size of its terms."""
        mean = cache(lambda node: self._mean(node, bits))
        known: dict[sp.Expr, arb] = {}

        def value(tree: sp.Expr) -> arb:
            leaves = {node: of_node(node) for node in expectations(tree)}
            with precision.working(bits + _SPARE):
                inputs = {name: ball(number) for name, number in self._point.items()} | known | leaves
                return BallFunction(list(inputs), [tree])(*inputs.values())[0]

        def of_node(node: Expectation) -> arb:
            if isinstance(node, LaplaceIntegral) or not any(isinstance(law, Copies) for law in node.draws.values()):
                return mean(node)
            rewriting = None
            with suppress(OutOfReach):
                rewriting = first_step(node, self._constants)
            if rewriting is None:
                raise Unsuited("its copies cannot be eliminated")
            if any(each.has_open_kinks() for each in rewriting.line.atoms(PatternSum)):
                raise Unsuited("a kink in its group is decided sooner once the parameters have values")
            if not all(value(need).is_finite() for need in rewriting.needs):
                raise Unsuited("a part of it may not exist")
            return value(rewriting.line)

        for each in self._definitions:
            known[each.name] = found = value(each.tree)
            if each.name in self._constants:
                self._values.constants[each.name] = found
            if not found.is_finite():
                break
        return found

    def _mean(self, node: Expectation, bits: int) -> arb:
        steps = self._steps(node)
        if not any(step.is_endless for step in steps):
            with precision.working(bits + _SPARE):
                return propagated(steps, self._values, arb(0))[1]
        norm = self._norm(node)
        depth = (bits + max(precision.ceiling((norm + 1).log_base(2)), 0)) * ORDER // (ORDER - 1)
        with precision.working(depth + 2 * _SPARE):
            followed, total = propagated(steps, self._values, arb(2) ** -depth)
            return total + arb(0, (norm * (1 - followed).abs_upper().root(ORDER) ** (ORDER - 1)).upper())

    def _norm(self, node: Expectation) -> arb:
        self.is_cut = True
        if self._method == "formula":
            raise Unsuited("a sum that is cut is no formula")
        fixed = fn.substitute(node, self._point)
        norm = norm_bound(fixed.integrand, fixed.draws, self._values.constants)
        if not norm.is_finite() or self._may_have_moving_kink(node):
            raise Unsuited("the tail of a count is cut, and a kink may move there")
        return norm

    def _may_have_moving_kink(self, node: Expectation) -> bool:
        """Whether a kink's switch depends on a moving parameter, other than as a factor that is not 0."""
        moved = self._question.objective.program.downstream(self._moving, through_draws=False)
        switches = (kink.switch for kink in node.atoms(fn.Kink) if kink.switch.free_symbols & moved)
        factors = {
            u for switch in switches for u in sp.Mul.make_args(sp.factor_terms(switch)) if u.free_symbols & moved
        }
        box = box_of({x: fn.substitute(law, self._point) for x, law in node.draws.items()}) if factors else {}
        return not all(range_over(fn.substitute(u, self._point), box).sign for u in factors)


def check_problem(question: Question, point: Point, digits: int) -> None:
    """Refuses a part of the problem that is not real, or a law that is not valid, on a path that has mass."""
    if not _is_checked_on_every_path(question, point):
        finiteness.check_problem(question, point, digits)


def _is_checked_on_every_path(question: Question, point: Point) -> bool:
    """As `check_problem`, but False where a pass cannot tell."""
    draws, components = question.objective.program.indexed
    checks, values = list(_checks(question)), ValueTable(point, ())
    parts = [put(part, components) for part, _ in checks]
    try:
        steps = steps_of(sp.S.One, ancestral(draws, sp.Tuple(*parts).free_symbols), parts)
        if question.mass_checks or any(step.is_endless for step in steps):
            return False
        trellis(steps, values, arb(0))
    except FailedCheck as failure:
        part, why = checks[failure.position]
        if values.has_doubts or why is None:
            return False
        if why:
            raise InputError(f"The program is not valid: {why}.") from None
        raise Undefined(
            f"{question.subject.capitalize()} is undefined: {quoted(part)} is not a real number on a path that has "
            "mass. Change the cost or the parameters."
        ) from None
    except Unsuited:
        return False
    return True


def _checks(question: Question) -> Iterator[tuple[sp.Expr, str | None]]:
    """What must be real, and why if a law needs it. None marks a check that is only sufficient."""
    objective = question.objective
    yield from ((part, "") for part in objective.typed_parts)
    yield from ((node.integrand, None) for node in question.typed_parts if isinstance(node, Expectation))
    for condition in objective.random_requirements:
        root = sp.log if condition.relation == ">" else sp.sqrt
        if condition.expr == objective.weight:  # the whole value of a likelihood would make too many states
            yield from ((root(factor, evaluate=False), None) for factor in sp.Mul.make_args(condition.expr))
        else:
            yield root(condition.expr, evaluate=False), condition.why
