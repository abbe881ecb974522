"""Where one estimator overtakes another as a parameter varies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._base import limits
from symgrad._base.errors import InputError, SymgradError, unknown
from symgrad._base.value import Value
from symgrad._gradients.compare.candidates import Choice, Gradient, GradientProblem, candidates, evaluations_at
from symgrad._gradients.compare.enclosures import RefinableEnclosure, difference
from symgrad._gradients.derivations import derivation_layout
from symgrad._gradients.derivations.derivation_layout import place
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.evaluation.at_point import check_method
from symgrad._gradients.objective import Point
from symgrad._gradients.search import sign_changes
from symgrad._gradients.search.branches import AnalyticBranch, analytic_branches, isolate
from symgrad._gradients.search.span import inwards, read_range, whole_points, whole_span, whole_value
from symgrad._integrate.convergence.root_isolation import Span
from symgrad._render import text
from symgrad._render.derivation import Derivation
from symgrad._symbolic.reading import Wrt, number
from symgrad._symbolic.steps import Grid, Prose, Section

_CRITERIA = {"mse": "mean squared error", "variance": "variance", "equal-cost-variance": "variance at equal cost"}
_SCAN_DIGITS = 6


@dataclass(frozen=True, repr=False, eq=False)
class Crossover(Derivation):
    """Which of two estimators wins where. `Problem.crossover` makes these. It exports as a `Derivation` does.

    Attributes:
        parameter: The name of the parameter that varies.
        crossings: Where the winner changes, in rising order. For a count, each is the first with the new winner.
        winners: The label of the winner before, between and after the crossings. None is a tie.
        resolution: 0 if it is proven that there are no other crossings. Otherwise the widest gap between the points
            that were tried, in which a pair of crossings could hide.
    """

    parameter: str
    crossings: tuple[Value, ...]
    winners: tuple[str | None, ...]
    resolution: float
    _section: Section

    def __str__(self) -> str:
        longest = max((len(str(crossing)) for crossing in self.crossings), default=0)
        return text(self._section, max(100, 2 * longest + 50))


class _Difference:
    """The first estimator's figure less the second's, as a function of one parameter."""

    def __init__(self, pair: list[Estimator], by: str, x: sp.Symbol, at: Mapping[Any, Any], method: str) -> None:
        self.quantities = [estimator.mse() if by == "mse" else estimator.variance() for estimator in pair]
        names = sorted({name for quantity in self.quantities for name in quantity.parameters})
        if x.name not in names:
            raise unknown("parameter", x.name, names)
        given = [quantity.question.given({**at, x: 0}) for quantity in self.quantities]
        self.fixed: Point = {
            key: number(value, f"The value of {key}") for key, value in (given[0] | given[1]).items() if key != x
        }
        first, second = (evaluations_at(each, self.fixed) if by == "equal-cost-variance" else 1 for each in pair)
        self.weights = first, second
        self.x, self.method, self.digits, self.branches = x, method, _SCAN_DIGITS, list[AnalyticBranch]()
        self.known: dict[sp.Expr, arb] = {}
        self.estimated: set[sp.Expr] = set()
        self.step: Callable[[], object] = lambda: None

    def read(self, value: sp.Expr) -> list[RefinableEnclosure]:
        try:
            return [
                RefinableEnclosure(q, {**self.fixed, self.x: value}, self.digits, self.method) for q in self.quantities
            ]
        except SymgradError as error:
            raise type(error)(f"At {self.x} = {float(value):.6g}: {error}") from None

    def __call__(self, value: sp.Rational) -> arb:
        if value not in self.known:
            with precision.exclusive("Comparing the formulas"):
                gap = next((gap for branch in self.branches if (gap := branch.at(value)) is not None), None)
            if gap is None:
                first, second = self.read(value)
                gap = difference(first, second, self.weights)
                if not (first.value.proven and second.value.proven):
                    self.estimated.add(value)
            self.known[value] = gap
            self.step()
        return self.known[value]


def crossover(
    problem: GradientProblem,
    choices: tuple[Choice, Choice],
    wrt: Wrt,
    over: Mapping[Any, Any],
    at: Mapping[Any, Any] | None,
    by: str,
    digits: int,
    method: str,
    points: int,
    progress: Callable[[int, int], object] | None,
) -> Crossover:
    check_method(method)
    bits, points = precision.bits_for(digits), limits.whole_number("points", points, 2, 100_000)
    if not (progress is None or callable(progress)):
        raise InputError(f"progress must be a function of the points done and their total; got {progress!r}.")
    if by not in _CRITERIA:
        raise unknown("criterion", by, _CRITERIA)
    x, ends = read_range(over, at)
    gradient, labels, pair = Gradient(problem, wrt), [], []
    for label, estimator in candidates(gradient, choices):
        if not isinstance(estimator, Estimator):
            raise estimator
        labels.append(label)
        pair.append(estimator)
    excess = _Difference(pair, by, x, at or {}, method)
    is_count = any(x.name in quantity.counts for quantity in excess.quantities)
    ends = list(whole_span(x, ends)) if is_count else ends
    for end in ends:
        excess.read(end)  # refuses a range that leaves the problem's domain
    if progress:
        excess.step = lambda: progress(len(excess.known), max(2 * points + digits, len(excess.known) + 1))
    span = inwards(ends, bits)
    probes, resolution = _probes(excess, span, points, is_count)
    if is_count:
        counts, signs = sign_changes.among_whole_numbers(excess, sorted(probes))
        crossings = tuple(_whole_crossing(excess, count) for count in counts)
    else:
        excess.digits = min(digits + 10, limits.DIGITS)
        places, signs = sign_changes.Search(excess, x.name, span, bits).run(probes)
        crossings = tuple(_crossing(excess, found, digits) for found in places)
    winners = tuple(labels[sign > 0] if sign else None for sign in signs)
    title = Prose("Where {} and {} cross, for the gradient in {}", *labels, derivation_layout.listed(gradient.thetas))
    fixed = Prose("At {}, the", place(excess.fixed)) if excess.fixed else "The"
    opening = Prose("{} winner is the estimator of lower {}.", fixed, _CRITERIA[by])
    blocks = (
        derivation_layout.statement(gradient.objective),
        opening,
        *_outcome(x, ends, crossings, winners, resolution, is_count),
    )
    return Crossover(x.name, crossings, winners, resolution, Section(title, blocks))


def _probes(excess: _Difference, span: Span, points: int, is_count: bool) -> tuple[set[sp.Rational], float]:
    """Points that have at most one crossing between neighbours, and the widest gap for which that is not proven."""
    start = sign_changes.grid(*span, points)
    with precision.exclusive("Isolating the crossings"):
        if excess.method in ("auto", "formula"):
            forms = [quantity.closed_form for quantity in excess.quantities]
            excess.branches = analytic_branches(forms, excess.weights, excess.x, excess.fixed)
        simple, doubtful = isolate(excess.branches, list(pairwise(start)))
    stretches = [[low, *(x for x in start if low < x < high), high] for low, high in doubtful]
    if is_count:
        tried = [whole_points(stretch, fill=2 * points) for stretch in stretches]
        widest = max((b - a for stretch in tried for a, b in pairwise(stretch) if b - a > 1), default=0)
        return set(whole_points([*span, *(x for part in (*simple, *tried) for x in part)])), float(widest)
    scanned = sign_changes.scan(excess, [part for stretch in stretches for part in pairwise(stretch)], points)
    gaps = (b - a for a, b in pairwise(sorted(scanned)) if any(low <= a < high for low, high in doubtful))
    return {*span, *scanned, *(end for part in simple for end in part)}, float(max(gaps, default=0))


def _crossing(excess: _Difference, found: arb, digits: int) -> Value:
    """A crossing is proven if the signs that bracket it are."""
    centre = sign_changes.rational(found)
    nearest = sorted(excess.known, key=lambda x: abs(x - centre))[:3]
    by_formula = excess.method in ("auto", "formula")
    proven = not excess.estimated.intersection(nearest)
    method = excess.method if not by_formula else "formula" if proven or excess.branches else "quadrature"
    with precision.working(precision.bits_for(digits) + 64):
        return precision.to_value(found, digits, method=method, proven=proven)


def _whole_crossing(excess: _Difference, count: sp.Integer) -> Value:
    proven = not excess.estimated & {count - 1, count}
    return whole_value(count, proven=proven, method="formula" if proven else "quadrature")


def _outcome(
    x: sp.Symbol,
    ends: list[sp.Expr],
    crossings: tuple[Value, ...],
    winners: tuple[str | None, ...],
    resolution: float,
    is_count: bool,
) -> tuple[Grid, Prose]:
    lasts = [int(crossing) - 1 for crossing in crossings] if is_count else crossings
    stretches = zip([ends[0], *crossings], [*lasts, ends[1]], strict=True)
    rows = tuple((winner or "a tie", *stretch) for winner, stretch in zip(winners, stretches, strict=True))
    count = len(crossings)
    proven = sum(crossing.proven for crossing in crossings)
    kind = "proven" if proven == count else "estimated" if not proven else "partly estimated"
    found = f"There {'is' if count == 1 else 'are'} {count} crossing{'s' * (count != 1)}, with {kind} digits."
    if not resolution:
        rest = Prose("It is proven that there is no other." if count else "It is proven that the winner never changes.")
    else:
        opening = "No other was found" if count else "No crossing was found"
        rest = Prose("{}, but a pair less than {} apart could have been missed.", opening, f"{1.05 * resolution:.2g}")
    return Grid(("winner", Prose("{} from", x), "to"), rows), Prose("{} {}", found, rest) if count else rest
