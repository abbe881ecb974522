"""Decides, before any integration, whether an expectation is finite, infinite or undefined."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import sympy as sp

from symgrad._balls.compiled import ball
from symgrad._balls.signs import sign_of
from symgrad._integrate.convergence.growth import End, divergence
from symgrad._integrate.convergence.majorant import Majorant
from symgrad._integrate.convergence.partition import SmoothPiece, pieces
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.zeros import interior
from symgrad._probability.independence import factors_of, parts, separate
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, Law, Pair, expectations


@dataclass(frozen=True)
class Convergence:
    """An integrand that is not a real number where there is mass is "outside"; one with no mean is "undefined"."""

    kind: Literal["finite", "inf", "-inf", "undefined", "outside", "unknown"]
    reason: str = ""


FINITE = Convergence("finite")


def _shown(expr: sp.Basic) -> str:
    text = str(expr).replace("held_", "").replace("absolute", "abs").replace("signum", "sign")
    return text if len(text) < 70 else text[:67] + "..."


def _outside(part: sp.Expr, law: Law, where: str = "") -> Convergence:
    return Convergence("outside", f"{_shown(part)} is undefined{where} where the {law.label()[0]} has mass")


def of(node: Expectation, constants: Iterable[sp.Symbol] = (), *, square: bool = False) -> Convergence:
    """The verdict on any expectation. `constants` are finite numbers yet to be computed."""
    leaves = parts(node, constants)
    faults = [verdict for leaf in leaves if (verdict := of_leaf(leaf)) != FINITE]
    if not faults:
        return FINITE
    if outside := [verdict for verdict in faults if verdict.kind == "outside"]:
        return outside[0]
    laws = _marginals(node)
    if len(laws) == 1 and not node.free_symbols:
        return of_leaf(node)
    if summed := _of_terms(node, set(laws)):
        return summed
    # An integral that diverges along one variable, wherever the others stand, diverges as a whole.
    for x, law in laws.items():
        if not any(
            leaf.draws.get(y) == law or len(leaf.bound_symbols) > 1 for leaf in leaves for y in leaf.bound_symbols
        ):
            continue
        first, second = (of_leaf(_slice(node, x, laws, turn)) for turn in (1, 2))
        if first.kind == second.kind and first.kind not in ("finite", "unknown"):
            if first.kind == "outside" or len(laws) == 1 or square or node.integrand.is_extended_nonnegative:
                return first
            return Convergence("unknown", f"it is infinite or undefined, since {first.reason}")
    return Convergence("unknown", faults[0].reason)


def _of_terms(node: Expectation, variables: set[sp.Symbol]) -> Convergence | None:
    """The verdict on a sum whose terms at fault are independent of each other, as in E[x + y²]."""
    groups: dict[frozenset[sp.Symbol], sp.Expr] = {}
    for term in sp.Add.make_args(node.integrand):
        held = frozenset(term.free_symbols & variables)
        groups[held] = groups.get(held, 0) + term
    if len(groups) < 2 or node.free_symbols or len(node.draws) < len(variables):
        return None
    verdicts = {held: of(Expectation.over(terms, node.draws)) for held, terms in groups.items() if held}
    faults = {held: verdict for held, verdict in verdicts.items() if verdict != FINITE}
    kinds = {verdict.kind for verdict in faults.values()}
    if not faults or "unknown" in kinds or sum(map(len, faults)) > len(frozenset().union(*faults)):
        return None
    first = next(iter(faults.values()))
    return first if len(kinds) == 1 else Convergence("undefined", first.reason)


def _marginals(node: Expectation) -> dict[sp.Symbol, Law]:
    draws = node.draws.items()
    return {
        x: m
        for b, law in draws
        for x, m in (zip(b, law.marginals, strict=True) if isinstance(law, Pair) else [(b, law)])
    }


def _slice(node: Expectation, x: sp.Symbol, laws: dict[sp.Symbol, Law], turn: int) -> Expectation:
    values = {name: sp.Rational(turn * 613 + 7 * i, 997) for i, name in enumerate(sorted(node.free_symbols, key=str))}
    for i, (other, law) in enumerate(laws.items()):
        low, high = law.support
        point = interior(low, high)
        for _ in range(1 + (turn + i) % 3):
            point = interior(low, point) if turn % 2 else interior(point, high)
        values[other] = low + turn % 2 if law.discrete else point
    del values[x]
    return Expectation(fn.substitute(node.integrand, values), (x, laws[x]))


@lru_cache(maxsize=4096)
def of_leaf(node: Expectation) -> Convergence:
    """The verdict on an expectation that independence cannot split further."""
    laws = _marginals(node)
    try:
        if len(laws) == 1:
            ((x, law),) = laws.items()
            return (_of_sum if law.discrete else _of_integral)(node.integrand, x, law)
        if pair := factors_of(node):  # by the Cauchy–Schwarz inequality
            bound = Expectation(pair[0] ** 2, (pair[1], laws[pair[1]])) + Expectation(
                pair[2] ** 2, (pair[3], laws[pair[3]])
            )
        else:
            majorant = Majorant(laws).of(node.integrand)
            bound = separate(Expectation.over(majorant, laws))
        if all(len(part.bound_symbols) == 1 and of_leaf(part) == FINITE for part in expectations(bound)):
            return FINITE
    except UnknownAsymptotics:
        pass
    return Convergence("unknown", f"no bound was found on the growth of {_shown(node.integrand)}")


def _of_integral(integrand: sp.Expr, x: sp.Symbol, law: Law) -> Convergence:
    found = pieces(integrand * law.density(x), x, *law.support)
    for part in found:
        if part.fault is not None or part.expr.has(sp.nan, sp.zoo):
            return _outside(integrand if part.fault is None else part.fault, law)
    ends = [(part.expr, end) for part in found for end in (End(part.low, 1), End(part.high, -1))]
    unsure = next((part.unsure for part in found if part.unsure is not None), None)
    if unsure is None:
        return _from_ends(ends, x, law)
    verdict = _from_ends([(expr, end) for expr, end in ends if not end.point.is_infinite], x, law)
    if verdict.kind == "undefined" or (verdict.kind == "inf" and integrand.is_extended_nonnegative):
        return verdict
    return Convergence("unknown", f"the singular points of {_shown(unsure)} could not all be found")


def _from_ends(ends: list[tuple[sp.Expr, End]], x: sp.Symbol, law: Law) -> Convergence:
    signs: set[int | None] = set()
    causes, unsure = [], None
    for expr, end in ends:
        try:
            found = divergence(expr, x, end)
        except UnknownAsymptotics:
            found, unsure = set(), end
        signs |= found
        if found and end.point.is_infinite:
            causes.append(f"the integrand outgrows the {law.label()[0]}'s tail as {x} → {'−' * (end.side > 0)}∞")
        elif found:
            causes.append(f"the integrand's singularity at {x} = {_shown(end.point)} is not integrable")
    if len(signs) > 1:
        return Convergence("undefined", f"its positive and negative parts are both infinite: {causes[0]}")
    if unsure is not None:
        place = _shown(unsure.point).replace("oo", "∞")
        return Convergence("unknown", f"the integrand's growth as {x} → {place} could not be worked out")
    return Convergence("inf" if 1 in signs else "-inf", causes[0]) if signs else FINITE


def _of_sum(integrand: sp.Expr, x: sp.Symbol, law: Law) -> Convergence:
    low, high = law.support
    if masses := law.masses():
        points, found = [sp.Integer(k) for k, mass in enumerate(masses) if sign_of(mass)], []
    else:
        found = pieces(integrand, x, low, high)
        points = [_whole(end) for part in found for end in (part.low, part.high) if not end.is_infinite]
        points += [_whole(part.low) + 1 for part in found if sign_of(part.high - _whole(part.low) - 1) == 1]
    for point in points:
        if sign_of(fn.substitute(integrand, {x: point})) is None:
            return _outside(integrand, law, f" at {x} = {point},")
    if any(part.unsure is not None for part in found):
        raise UnknownAsymptotics
    return _tail(found[-1], x, law) if found and high.is_infinite else FINITE


def _whole(number: sp.Expr) -> sp.Integer:
    """The floor. A number that cannot be told from a whole one counts as that."""
    nearest = sp.Integer(int((ball(number).mid() + 0.5).mid().floor().mid().unique_fmpz()))
    return nearest - 1 if sign_of(number - nearest) == -1 else nearest


def _tail(last: SmoothPiece, x: sp.Symbol, law: Law) -> Convergence:
    verdict = _from_ends([(last.expr * law.density(x), End(sp.oo, -1))], x, law)
    if verdict != FINITE and last.expr.has(sp.sin, sp.cos):  # a wave may vanish at every whole number
        raise UnknownAsymptotics
    return verdict
