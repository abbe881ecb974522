"""Takes a quantity to its series: from its formula if it has one, and otherwise from each expectation in its plan."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import mpmath
import sympy as sp

from symgrad._base.errors import InputError, NoAnswer, OutOfTime, SymgradError, Undefined
from symgrad._gradients.evaluation import exchange
from symgrad._gradients.evaluation.closed_form import ClosedForm
from symgrad._gradients.evaluation.derived import Combination, Derived, value_at
from symgrad._gradients.objective import Point
from symgrad._gradients.question import Question
from symgrad._gradients.search.span import counts_of
from symgrad._gradients.series.delta_method import by_delta_method, growing_view
from symgrad._gradients.series.regime import NoSeries, ParametricExpander, Regime
from symgrad._gradients.series.small_scale import by_taylor_series
from symgrad._integrate.convergence.growth import End
from symgrad._integrate.convergence.series import Series, UnknownAsymptotics
from symgrad._probability.elimination import separate
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, expectations
from symgrad._symbolic.steps import Prose

_DEPTHS = 5  # attempts, each with more terms than the last, since leading terms may cancel
_DISTANCES = (16, 4096, 2**24)  # at which the quantity is tried, until it is found to be finite


def towards(end: End, distance: int) -> sp.Rational:
    return sp.Integer(distance) if end.point.is_infinite else sp.Rational(1, distance)


def expanded(closed: ClosedForm, regime: Regime, terms: int, is_enough: Callable[[Series], bool]) -> Series:
    """The first attempt that `is_enough`, or else the longest. `terms` is about how many are needed."""
    for condition in closed.question.requirements:
        if not regime.holds_near(condition):
            limit = "infinity" if regime.end.point.is_infinite else "0"
            raise InputError(f"The problem is not valid as {regime.x} tends to {limit}: {condition.why}.")
    found = _longest(closed, regime, terms, is_enough, by_formula=True)
    if found is not None and not is_enough(found) and "formula" in regime.arguments:
        # A special function's expansion may stop short where the delta method goes on.
        presumed = list(regime.conditions), dict(regime.finite), dict(regime.arguments)
        try:
            regime.arguments.clear()
            if (further := _longest(closed, regime, terms, is_enough, by_formula=False)) and is_enough(further):
                return further
        except NoAnswer as refusal:  # the terms in hand still stand
            if isinstance(refusal, OutOfTime):
                raise
        regime.conditions, regime.finite, regime.arguments = presumed
        regime.averages.clear()
    if found is None:
        raise NoSeries("a part of it has no known expansion in powers, or hangs on a sign that cannot be decided")
    return found


def _longest(
    closed: ClosedForm, regime: Regime, terms: int, is_enough: Callable[[Series], bool], *, by_formula: bool
) -> Series | None:
    found = None
    for depth in range(_DEPTHS):
        regime.finite.clear()
        regime.averages.clear()
        with suppress(UnknownAsymptotics):
            found = _series(closed, regime, terms + 2 + depth * (depth + 1), max(terms - 1, 1) + depth, by_formula)
            if regime.witness:
                found = found.like([(monomial, regime.tidied(c)) for monomial, c in found.terms], found.order)
            if is_enough(found):
                break
    return found


def _series(closed: ClosedForm, regime: Regime, length: int, order: int, by_formula: bool) -> Series:
    expander = ParametricExpander(regime, length)
    if isinstance(closed, Combination):
        operands = sp.Function("left")(regime.x), sp.Function("right")(regime.x)
        for operand, source in zip(operands, closed.sources, strict=True):
            expander.known[operand] = _series(source, regime, length, order, by_formula)
        return expander.series(closed.operation(*operands))
    series = None
    if by_formula and (formula := regime.formula_near(closed.cases_for("auto"))) is not None:
        with suppress(UnknownAsymptotics):
            series = expander.series(formula)
            regime.arguments["formula"] = Prose("The closed form is expanded in {}.", regime.x)
        by_formula = series is not None
    has_formula = series is not None
    if series is None:
        if isinstance(closed, Derived):
            raise UnknownAsymptotics
        series = _of_plan(closed.question, expander, order, by_formula)

    # The expansion has looked at the integrals alone. An evaluation checks all that they rest on too.
    others = {key: value for key, value in (regime.fixed | regime.witness).items() if key in closed.question.symbols}
    near = _finite_near(closed, regime.x, regime.end, tuple(others.items()))
    near = {parameter: near[parameter] for parameter in closed.question.parameters}
    if not isinstance(closed, Derived) and not (has_formula and closed.is_guarded_at(near, quickly=False)):
        _check_exchange(closed, near)
    return series


def _of_plan(question: Question, expander: ParametricExpander, order: int, by_formula: bool) -> Series:
    plan, regime, length = question.shortcut or question.plan, expander.regime, expander.zero.length
    values: dict[sp.Basic, sp.Basic] = {}
    for definition in plan.definitions:
        tree = fn.substitute(definition.tree, regime.fixed | {name: name for name in values})
        if tree.has(fn.delta):
            raise NoSeries("the gradient crosses a jump, and has no closed form")
        tree = tree.xreplace({node: _with_constants_outside(node, plan.constants) for node in expectations(tree)})
        apart = {n: separate(n, plan.constants) for n in expectations(tree) if not growing_view(n, regime.x)}
        values[definition.name] = tree.xreplace(apart).xreplace(values)
    tree, known = values[plan.definitions[-1].name], {}
    for node in expectations(tree):
        if not node.has(regime.x):
            known[node] = regime.moment(node)
        elif view := growing_view(node, regime.x):
            name = next((name for name, value in values.items() if value == node), None)
            expander.known[node] = by_delta_method(view, regime, length, order, name)
        elif by_formula and (closed_part := regime.formula_near(regime.cases_of(node))) is not None:
            known[node] = closed_part
        else:
            expander.known[node] = by_taylor_series(node, regime, length)
    return expander.series(tree.xreplace(known))


def _with_constants_outside(node: Expectation, constants: frozenset[sp.Symbol]) -> sp.Expr:
    """A baseline has a series of its own, so it is taken out of the integrand."""
    held = sorted(constants & node.integrand.free_symbols, key=str)
    if not held:
        return node
    if not node.integrand.is_polynomial(*held):
        raise NoSeries(f"an integrand is no polynomial in {held[0]}, which is an expectation itself")
    terms = sp.Poly(node.integrand, *held).as_dict()
    return sp.Add(
        *(sp.Mul(*map(sp.Pow, held, powers)) * Expectation.over(c, node.draws) for powers, c in terms.items())
    )


def _check_exchange(closed: ClosedForm, point: Point) -> None:
    for part in closed.question.terms or [closed.question]:
        if obstacles := exchange.obstacles(part, point):
            raise NoSeries(f"the gradient cannot be taken under the integral sign: {next(iter(obstacles.values()))}")


@lru_cache(maxsize=64)
def _finite_near(closed: ClosedForm, x: sp.Symbol, end: End, others: tuple[tuple[sp.Symbol, sp.Expr], ...]) -> Point:
    """A point near the limit, at which the quantity has passed all the checks of an evaluation that could be made."""
    fault = "the problem is not valid near the limit"
    for distance in _DISTANCES:
        point = dict(others) | {x: towards(end, distance)}
        try:
            closed.question.point(point)
        except InputError:
            continue
        try:
            if mpmath.isfinite((value := value_at(closed, point, 3, "auto")).value):
                return point
            fault = value.note
        except Undefined as refusal:
            fault = str(refusal)[0].lower() + str(refusal)[1:].partition(" Change the")[0].rstrip(".")
        except OutOfTime:
            raise
        except SymgradError as refusal:
            if isinstance(refusal, InputError) and x not in counts_of(closed.question):
                raise
            if distance == _DISTANCES[0]:  # a series may reach where digits do not, and its theorem has its own checks
                return point
    raise NoSeries(fault)
