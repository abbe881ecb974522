"""Decides, before any integration, whether an expectation is finite, infinite or undefined.

An integrand that a polynomial bounds needs only the moments of its laws. Otherwise, for one variable, the integrand is
expanded at both ends of each smooth piece and put to the comparison test. Several variables that are tied are judged
by a majorant that separates them, and where that fails, by the integrand's behaviour along lines.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import sympy as sp

from symgrad._balls.signs import Sign, classify, with_kinks_decided
from symgrad._integrate.convergence import laplace, realness
from symgrad._integrate.convergence.growth import End, divergence
from symgrad._integrate.convergence.majorant import Majorant, has_gaussian_tails
from symgrad._integrate.convergence.partition import SmoothPiece, on_branch, pieces, requirement
from symgrad._integrate.convergence.polynomial_growth import polynomial_degree
from symgrad._integrate.convergence.ranges import Box, Range, box_of, range_over
from symgrad._integrate.convergence.rays import ordinary_value, ray_pairs
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._integrate.convergence.verdict import FINITE, Convergence, undecided, unlisted
from symgrad._probability.elimination import (
    ADVICE,
    OutOfReach,
    atoms_of,
    factors_of,
    first_step,
    holder,
    parts,
    separate,
    standardised,
)
from symgrad._probability.null_paths import variables_with_atoms
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import (
    GROUP,
    Copies,
    Expectation,
    IndefiniteIntegral,
    LaplaceIntegral,
    Law,
    Pair,
    PointMass,
    distinct,
    expectations,
)
from symgrad._symbolic.quoting import quoted

_T = sp.Dummy("t", real=True)
_MOST_CHOICES = 3  # distinct tests of `where` whose branches are judged one by one


def verdict_on(node: Expectation, constants: Iterable[sp.Symbol] = (), *, square: bool = False) -> Convergence:
    """The verdict on any expectation. `constants` are finite numbers yet to be computed."""
    if _divides_by_zero(node):  # elimination would take 1/0 for a constant, and lose it beside a mean of 0
        return Convergence("outside", "the integrand holds a division by zero", proven=True)
    leaves = parts(node, constants)
    faults = [verdict for leaf in leaves if (verdict := of_leaf(leaf)) != FINITE]
    if not faults:
        return FINITE if leaves == [node] else _of_summed_terms(separate(node, constants))
    if outside := [verdict for verdict in faults if verdict.kind == "outside"]:
        return outside[0]
    if all(verdict.kind == "unknown" for verdict in faults) and leaves != [node] and _is_dominated(node, constants):
        return FINITE
    is_program = leaves != [node] and len(node.draws) + node.has(Copies) > 1
    if (mixed := _of_mixture(node, constants, square) if is_program else None) and mixed.kind != "unknown":
        return mixed
    if (flat := standardised(node, if_long=True)) is None or (mixed and not _has_needs(node, constants)):
        return _in_doubt(node, mixed or faults[0])
    typed, node, laws = node, flat, _marginals(flat)
    if len(laws) == 1 and not node.free_symbols:
        return of_leaf(node)
    if summed := _of_terms(node, set(laws)):
        return summed
    divergent: list[Convergence] = []
    for verdict in _along_lines(node, laws, leaves):
        divergent.append(verdict)
        if verdict.kind in ("outside", "undefined") or len(laws) == 1:
            return verdict
        if verdict.kind != divergent[0].kind:
            return Convergence("undefined", f"it runs off with both signs, since {divergent[0].reason}", proven=False)
        if len(divergent) == 1 and (square or any(_runs_off_one_way(e, verdict, constants) for e in (typed, node))):
            return verdict
    return _infinite_or_undefined(divergent[0]) if divergent else _in_doubt(node, mixed or faults[0])


def _divides_by_zero(node: Expectation) -> bool:
    """Whether it does so on every path, in the integrand or in a definition that the integrand always reads."""
    undefined: set[sp.Basic] = {sp.nan, sp.zoo}
    for x, law in node.draws.items():
        if isinstance(law, PointMass) and not undefined.isdisjoint(fn.eager_parts(law.value)):
            undefined.add(x)
    return not undefined.isdisjoint(fn.eager_parts(node.integrand))


def _along_lines(node: Expectation, laws: dict[sp.Symbol, Law], leaves: list[Expectation]) -> Iterator[Convergence]:
    """The divergences along each variable, wherever the others stand, and along the rays out of each singular point.

    Each is a divergence of the whole. Two lines stand for all, so none is proven.
    """

    def shared(first: Convergence, second: Convergence) -> list[Convergence]:
        diverge = first.kind == second.kind or {first.kind, second.kind} == {"inf", "-inf"}
        return [replace(v, proven=False) for v in (first, second) if diverge and v.kind not in ("finite", "unknown")]

    # A leaf in several variables, or in a linear form of them, does not show which of them is at fault.
    is_mixed = any(len(leaf.bound_symbols) > 1 or not set(leaf.draws.values()) <= {*laws.values()} for leaf in leaves)
    for x, law in laws.items():
        is_met = is_mixed or any(law in leaf.draws.values() for leaf in leaves)
        if is_met and not any(part.free_symbols - {x} for part in node.atoms(IndefiniteIntegral)):
            others = " at sample values of the other variables" if len(laws) > 1 else ""
            slices = (of_leaf(_slice(node, x, laws, turn)) for turn in (1, 2))
            yield from (replace(v, reason=v.reason + others) for v in shared(*slices))
    if node.free_symbols or node.has(Pair, IndefiniteIntegral):
        return
    with suppress(UnknownAsymptotics):
        for place, first, second in ray_pairs(node.integrand, laws):
            reason = f"the integrand's singularity where {place} is not integrable"
            verdicts = shared(of_leaf(first), of_leaf(second))
            yield from (replace(verdict, reason=reason) for verdict in verdicts if verdict.kind != "outside")


def _runs_off_one_way(node: Expectation, infinite: Convergence, constants: Iterable[sp.Symbol]) -> bool:
    """Whether the integrand's part of the other sign is integrable: each term is bounded on that side, or finite."""
    box, draws = box_of(node.draws), node.draws
    end = 0 if infinite.kind == "inf" else 1

    def is_harmless(term: sp.Expr) -> bool:
        if not range_over(term, box)[end].value.is_infinite:
            return True
        if isinstance(draws.get(term), PointMass):
            return is_harmless(draws[term].args[0])
        if term.is_Add:
            return all(map(is_harmless, term.args))
        if term.is_Mul and (spread := sp.expand_mul(term, deep=False)).is_Add:
            return is_harmless(spread)
        return all(of_leaf(leaf) == FINITE for leaf in parts(Expectation.over(term, draws), constants))

    return is_harmless(node.integrand)


def _infinite_or_undefined(infinite: Convergence) -> Convergence:
    return undecided(f"it is infinite or undefined, since {infinite.reason}")


def _in_doubt(node: Expectation, fault: Convergence) -> Convergence:
    """The verdict where a part is at fault, and that could not be carried over to the whole."""
    if node.has(GROUP):
        return undecided(fault.reason, ADVICE)
    if node.has(Copies):
        return undecided(fault.reason, "For up to four copies, give each a name of its own instead.")
    return fault if fault.kind == "unknown" else undecided(f"a part of it is not, since {fault.reason}")


def is_evidently_real(node: Expectation, parameters: Box) -> bool:
    """Whether ranges alone prove the integrand real wherever there is mass, for all parameters in a box."""
    copied = ((x, law.law if isinstance(law, Copies) else law) for x, law in node.draws.items() if x.is_Symbol)
    atomic = variables_with_atoms(node.draws)
    laws = {x: law for x, law in copied if not isinstance(law, PointMass) and x not in atomic}
    return realness.is_evidently_real(node.integrand, box_of(node.draws, parameters), laws)


@lru_cache(maxsize=4096)
def is_evidently_finite(leaf: Expectation) -> bool:
    """Whether a polynomial bound proves the leaf finite for all values of the parameters."""
    if isinstance(leaf, LaplaceIntegral):
        return False
    laws = _marginals(leaf)
    standard = [law.standard(_T) for law in laws.values()]
    is_fixed = all(
        not law.free_symbols or (not law.discrete and own.density.free_symbols <= {_T} and own.path.is_polynomial(_T))
        for law, own in zip(laws.values(), standard, strict=True)
    )
    if not is_fixed or any(sp.Tuple(own.low, own.high).free_symbols for own in standard):
        return False
    degree = polynomial_degree(leaf.integrand, laws)
    return degree is not None and all(_has_moment(law, degree) for law in laws.values()) and is_evidently_real(leaf, {})


def of_realness(node: Expectation) -> Convergence:
    """FINITE if the integrand is real wherever there is mass, whatever its size."""
    if is_evidently_real(node, {}):
        return FINITE
    (x, law), *others = node.draws.items()
    if not others and x.is_Symbol and not isinstance(law, Copies | PointMass):
        return realness.in_one_variable(node.integrand, x, law)
    try:
        verdict = verdict_on(
            node.func(fn.sigmoid(node.integrand), *node.args[1:])
        )  # bounded, and real where its argument is
    except OutOfReach:  # the logarithm of a sum over copies has a rule that its sigmoid has not
        verdict = found if (found := verdict_on(node)).kind in ("outside", "unknown") else FINITE
    fault = "is undefined where there is mass" if verdict.kind == "outside" else "may be undefined where there is mass"
    return verdict if verdict == FINITE else replace(verdict, reason=f"{quoted(node.integrand)} {fault}")


def _is_dominated(node: Expectation, constants: Iterable[sp.Symbol]) -> bool:
    """Whether a program is integrable with a polynomial bound for each function. Those have conditional means."""
    if node.has(Copies, Pair) or not is_evidently_real(node, {}):
        return False
    held, bounds, scales = holder(node.bound_symbols), {}, []
    for atom in atoms_of(node.integrand, held):
        bounds[atom] = atom  # a bound on a part of it, such as a denominator, is none on the whole
        if (degree := polynomial_degree(atom, node.draws)) is not None:
            scales.append(sp.Dummy(positive=True))  # unknown constants, so that two bounds cannot cancel
            bounds[atom] = scales[-1] * (1 + sp.Add(*(x ** (2 * sp.ceiling(degree / 2)) for x in held(atom))))
    bound = Expectation.over(node.integrand.xreplace(bounds), node.draws)
    return all(of_leaf(leaf) == FINITE for leaf in parts(bound, [*constants, *scales]))


def _has_needs(node: Expectation, constants: Iterable[sp.Symbol]) -> bool:
    """Whether the first step may average away a part of the integrand, so that its result says less than the whole."""
    return (step := first_step(node, constants)) is not None and bool(step.needs)


def _of_mixture(node: Expectation, constants: Iterable[sp.Symbol], square: bool) -> Convergence | None:
    """The verdict on a program that one step of elimination turns into a sum of expectations with positive weights."""
    if (step := first_step(node, constants)) is None:
        return None
    faults = []
    for term in sp.Add.make_args(step.line):
        verdicts = {part: verdict_on(part, constants, square=square) for part in expectations(term)}
        if wrong := [part for part, verdict in verdicts.items() if verdict != FINITE]:
            weight = term / wrong[0]
            if not weight.is_number or classify(weight) is not Sign.POSITIVE:
                return None
            faults.append(verdicts[wrong[0]])
    if len(faults) != 1 and {verdict.kind for verdict in faults} not in ({"inf"}, {"-inf"}):
        return None
    found = replace(faults[0], proven=all(verdict.proven for verdict in faults))
    # A step that has needs may have averaged away a part that runs off with the other sign.
    is_sure = not (found.is_infinite and step.needs) or square or _runs_off_one_way(node, found, constants)
    return found if is_sure else _infinite_or_undefined(found)


def has_unreal_number(tree: sp.Expr) -> bool:
    """Whether a part of the tree, outside its expectations, is a number that is not real."""
    parts = {node for node in distinct(tree) if isinstance(node, sp.Expr)}
    parts &= set(fn.eager_parts(tree))
    risky = (node for node in parts if requirement(node) or isinstance(node, fn.corner | fn.delta))
    unreal = {sp.nan, sp.zoo, *([] if expectations(tree) else [sp.I])}  # √(−g) is I·√g, and g may be 0 throughout
    return bool(parts & unreal) or any(n.is_number and classify(n) is Sign.NOT_REAL for n in risky)


def _of_summed_terms(tree: sp.Expr) -> Convergence:
    """A sum over the outcomes of finite laws leaves plain numbers, each of which must be real."""
    if has_unreal_number(tree) or has_unreal_number(with_kinks_decided(tree)):  # a test such as √2 > 1 is still open
        return Convergence("outside", "the integrand is undefined at an outcome that has mass", proven=True)
    return FINITE


def _of_terms(node: Expectation, variables: set[sp.Symbol]) -> Convergence | None:
    """The verdict on a sum whose terms at fault are independent of each other, as in E[x + y²]."""
    groups: dict[frozenset[sp.Symbol], sp.Expr] = {}
    for term in sp.Add.make_args(node.integrand):
        held = frozenset(term.free_symbols & variables)
        groups[held] = groups.get(held, 0) + term
    if len(groups) < 2 or node.free_symbols or len(node.draws) < len(variables):
        return None
    verdicts = {held: verdict_on(Expectation.over(terms, node.draws)) for held, terms in groups.items() if held}
    faults = {held: verdict for held, verdict in verdicts.items() if verdict != FINITE}
    kinds = {verdict.kind for verdict in faults.values()}
    if not faults or "unknown" in kinds or sum(map(len, faults)) > len(frozenset().union(*faults)):
        return None
    first = next(iter(faults.values()))
    proven = all(verdict.proven for verdict in faults.values())
    return Convergence(first.kind if len(kinds) == 1 else "undefined", first.reason, proven=proven)


def _marginals(node: Expectation) -> dict[sp.Symbol, Law]:
    draws = node.draws.items()
    return {
        x: m
        for b, law in draws
        for x, m in (zip(b, law.marginals, strict=True) if isinstance(law, Pair) else [(b, law)])
    }


def _slice(node: Expectation, x: sp.Symbol, laws: dict[sp.Symbol, Law], turn: int) -> Expectation:
    values = {name: sp.Rational(turn * 613 + 7 * i, 997) for i, name in enumerate(sorted(node.free_symbols, key=str))}
    values |= {other: ordinary_value(law, turn, i) for i, (other, law) in enumerate(laws.items()) if other != x}
    return Expectation(fn.substitute(node.integrand, values), (x, laws[x]))


@lru_cache(maxsize=4096)
def of_leaf(node: Expectation) -> Convergence:
    """The verdict on an expectation that independence cannot split further."""
    if isinstance(node, LaplaceIntegral):
        return laplace.verdict_on(node, verdict_on)
    laws = _marginals(node)
    degree = polynomial_degree(node.integrand, laws)
    is_dominated = degree is not None and all(_has_moment(law, degree) for law in laws.values())
    if is_dominated and realness.is_real(node.integrand, laws):
        return FINITE
    with suppress(UnknownAsymptotics):
        if len(laws) == 1:
            ((x, law),) = laws.items()
            return (_of_sum if law.discrete else _of_integral)(node.integrand, x, law)
        if pair := factors_of(node):  # by the Cauchy–Schwarz inequality
            bound = sp.Add(*(Expectation(factor**2, (x, laws[x])) for factor, x in (pair[:2], pair[2:])))
        elif realness.is_real(node.integrand, laws):
            if has_gaussian_tails(node.integrand, laws) or _is_finite_on_each_branch(node):
                return FINITE
            bound = separate(Expectation.over(Majorant(laws).bound(node.integrand), laws))
        else:
            return undecided(f"{quoted(node.integrand)} could not be shown to be real wherever there is mass")
        if all(len(part.bound_symbols) == 1 and of_leaf(part) == FINITE for part in expectations(bound)):
            return FINITE
    return undecided(f"no bound was found on the growth of {quoted(node.integrand)}")


def _is_finite_on_each_branch(node: Expectation) -> bool:
    """Terms that share a test of `where` may bound or cancel each other only once they are on the same branch."""
    choices = [part for part in fn.eager_parts(node.integrand) if isinstance(part, fn.cases)]
    if not 0 < len({part.switch for part in node.integrand.atoms(fn.cases)}) <= _MOST_CHOICES or not choices:
        return False
    branches = {on_branch(node.integrand, choices[0], side) for side in (-1, 0, 1)}
    trees = (Expectation.over(branch, node.draws) for branch in branches)
    return all(
        verdict_on(tree) == FINITE if isinstance(tree, Expectation) else not has_unreal_number(tree) for tree in trees
    )


def _has_moment(law: Law, degree: sp.Expr) -> bool:
    """Whether E|x|**degree is finite. By Hölder's inequality, that bounds any product of that total degree too."""
    if law.masses():
        return True
    standard = law.standard(_T)
    if law.discrete or standard.path.diff(_T).has(_T):
        return _is_integrable(law.density(_T), *law.support, degree, bool(law.discrete))
    return _is_integrable(standard.density, standard.low, standard.high, degree, False)  # the same for any location


@lru_cache(maxsize=1024)
def _is_integrable(density: sp.Expr, low: sp.Expr, high: sp.Expr, degree: sp.Expr, discrete: bool) -> bool:
    with suppress(UnknownAsymptotics):
        found = [SmoothPiece(density, low, high)] if discrete else pieces(fn.substitute(density, {}), _T, low, high)
        if all(piece.fault is None and piece.unsure is None for piece in found):
            ends = [
                (piece.expr, end) for piece in found for end in _ends(piece) if end.point.is_infinite or not discrete
            ]
            weighted = (
                (expr * (-end.side * _T) ** degree if end.point.is_infinite else expr, end) for expr, end in ends
            )
            return not any(divergence(expr, _T, end)[1] for expr, end in weighted)
    return False


def _ends(piece: SmoothPiece) -> tuple[End, End]:
    return End(piece.low, 1), End(piece.high, -1)


def _of_integral(integrand: sp.Expr, x: sp.Symbol, law: Law) -> Convergence:
    for factor in (integrand, law.density(x)):
        if (domain := realness.in_one_variable(factor, x, law)).kind == "outside":
            return domain
        if domain != FINITE:
            break
    found = pieces(integrand * law.density(x), x, *law.support)
    ends = [(piece, end) for piece in found for end in _ends(piece)]
    unsure = next((piece.unsure for piece in found if piece.unsure is not None), None)
    if unsure is None:
        verdict = _from_ends(ends, x, law)
        return verdict if domain == FINITE or verdict.kind == "undefined" else domain
    verdict = _from_ends([(piece, end) for piece, end in ends if not end.point.is_infinite], x, law)
    if verdict.kind == "undefined" or (verdict.kind == "inf" and -1 not in range_over(integrand, {}).signs):
        return verdict
    return unlisted(unsure)


def _from_ends(ends: list[tuple[SmoothPiece, End]], x: sp.Symbol, law: Law) -> Convergence:
    sure, possible, causes, unsure = set[int](), set[int](), [], None
    for piece, end in ends:
        try:
            found, allowed = divergence(piece.expr, x, end)
        except UnknownAsymptotics:
            found, allowed, unsure = set(), {-1, 1}, end
        if allowed != found:
            allowed &= range_over(piece.expr, {x: Range.of(piece.low, piece.high, strict=True)}).signs
        sure, possible = sure | found, possible | allowed
        if found and end.point.is_infinite:
            causes.append(f"the integrand outgrows the {law.label()[0]}'s tail as {x} → {'−' * (end.side > 0)}∞")
        elif found:
            causes.append(f"the integrand's singularity at {x} = {quoted(end.point)} is not integrable")
    if len(sure) > 1:
        return Convergence("undefined", f"its positive and negative parts are both infinite: {causes[0]}", proven=True)
    if sure == possible:
        return Convergence("inf" if 1 in sure else "-inf", causes[0], proven=True) if sure else FINITE
    if unsure is None:
        return undecided(f"it is infinite or undefined, since {causes[0]}")
    return undecided(
        f"the integrand's growth as {x} → {quoted(unsure.point).replace('oo', '∞')} could not be worked out"
    )


def _of_sum(integrand: sp.Expr, x: sp.Symbol, law: Law) -> Convergence:
    is_endless = any(end.is_infinite for end in law.support)
    if (domain := realness.in_one_variable(integrand, x, law)) != FINITE or not is_endless:
        return domain
    found = pieces(integrand, x, *law.support)
    tails = [(piece, end) for piece in found for end in _ends(piece) if end.point.is_infinite]
    if any(piece.unsure is not None for piece, _ in tails):
        raise UnknownAsymptotics
    verdict = _from_ends([(replace(piece, expr=piece.expr * law.density(x)), end) for piece, end in tails], x, law)
    if verdict != FINITE and any(piece.expr.has(sp.sin, sp.cos) for piece, _ in tails):  # a wave may be 0 at all counts
        raise UnknownAsymptotics
    return verdict
