"""Expectations, gradients and the moments of estimators, by enumeration and grids. It shares no code with the package.

A continuous variable is integrated over its quantile. The break points are found by a scan, and each piece takes the
tanh-sinh rule, at whose outermost nodes a pole or a heavy tail shows as a power law. A gradient comes from one-sided
differences of the expectation, so it counts every jump.
"""

import ast
import re
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from .paths import NoVerdict, Paths, dimension, family

STEPS = np.arange(-23, 24) / 8  # the outermost nodes are about 10⁻¹² of a piece from its ends
NODES = special.expit(np.pi * np.sinh(STEPS))
WEIGHTS = NODES * NODES[::-1] * np.pi * np.cosh(STEPS) / 8
NEAR_END = np.array([1, 3, 5])
SCAN = special.ndtr(np.linspace(-6.5, 6.5, 80) + 0.0123)  # shifted, so that no point falls on a round break
LATTICE = np.array(list(product(np.arange(-14, 15) / 2, repeat=3)))  # for three standard Normals

# Each estimator is the derivative of a loss, averaged over the group.
LOSSES = {
    "score": "f + stop(f - {baseline})*log_p",
    "score-leave-one-out": "f + stop(f - mean(f))*log_p*{samples}/({samples} - 1)",
    "pathwise": "f",
    "hybrid": "f + stop(f - {baseline})*discrete_log_p",
    "surrogate": "{loss}",
}


class DoesNotExist(Exception):
    """The quantity is undefined or infinite, or some law is not a measure."""


class Estimate(NamedTuple):
    value: float
    error: float


class Pieces(NamedTuple):
    """The pieces of one quantile's range, for each row of the earlier quantiles."""

    row: np.ndarray
    low: np.ndarray
    length: np.ndarray

    def add_up(self, terms):
        return np.bincount(self.row, terms)

    def weighted(self, values):
        return values.reshape(-1, len(NODES)) * WEIGHTS * self.length[:, None]

    def diverge(self, sizes):
        """Whether the integrand grows like 1/distance, or a higher power, towards an end of each piece."""
        sizes = sizes.reshape(-1, len(NODES))
        ends = np.log([sizes[:, NEAR_END], sizes[:, -1 - NEAR_END]])
        powers = -np.diff(ends) / np.diff(np.log(NODES[NEAR_END]))
        steady = (powers.min(axis=2) > 0.985) & (np.ptp(powers, axis=2) < 0.04)
        return steady.any(axis=0) & (self.length > 1e-3)


def find_pieces(signature, earlier):
    """Splits (0, 1) wherever `signature` changes, as a function of rows of quantiles."""
    every = np.arange(len(earlier))
    row, points = every, np.tile(SCAN, (len(earlier), 1))
    for _ in range(12):
        found = signature(np.column_stack([earlier[row].repeat(points.shape[1], axis=0), points.ravel()]))
        bracket, k = np.nonzero(np.diff(found.reshape(points.shape), axis=1))
        row, points = row[bracket], np.linspace(points[bracket, k], points[bracket, k + 1], 17, axis=1)
        if len(row) > 12 * len(earlier) + 100:
            raise NoVerdict
        if not len(row):
            break
    row = np.concatenate([row, every, every, every])
    ends = np.concatenate([points[:, 8], np.repeat([0, 0.5, 1], len(earlier))])
    order = np.lexsort([ends, row])
    row, ends = row[order], ends[order]
    kept = np.diff(ends) > 1e-11
    return Pieces(row[:-1][kept], ends[:-1][kept], np.diff(ends)[kept])


def is_smooth_and_normal(program):
    text = " ".join([*program.entries.values(), program.cost])
    return set(re.findall(r"\w+(?=\()", text)) <= {"Normal", "exp"} and not re.search(r"[<>=%]|/ [^\d]", text)


def on_lattice(terms):
    """The trapezoid rule for a Gaussian integrand, whose error at half the step is about the fourth power."""
    size, cosets = abs(terms).sum() + 1e-300, np.bincount((2 * LATTICE % 2).astype(int) @ [1, 2, 4], terms)
    coarse = abs(8 * cosets - terms.sum()).max()
    outermost = abs(terms[abs(LATTICE).max(axis=1) == 7]).sum()
    return [terms.sum()], [coarse**2 / size + 100 * outermost + 1e-11 * size]


class Grid:
    """The paths of a program at one point, with the cost or the derivative of a loss on each."""

    def __init__(self, program, at, loss="f", **options):
        def run(quantiles):
            paths = Paths(program.entries, at, quantiles, **options)
            paths.names["f"] = paths.value(program.cost) + np.zeros((1, options.get("group", 1)))
            return paths, paths.value(loss)

        def signature(quantiles):
            # A kink in a later variable leaves one in this variable where it passes an end of the later one's range.
            later, found = count - quantiles.shape[1], 0
            for end in (1e-14, 1 - 1e-14)[: 1 + bool(later)]:
                paths, _ = run(np.column_stack([quantiles, np.full((len(quantiles), later), end)]))
                found = found + np.bincount(paths.row, paths.signature, len(quantiles))
            return found

        count = dimension(program.entries, at, options.get("group", 1))
        self.levels, quantiles, volume = [], np.empty((1, 0)), np.ones(1)
        self.is_continuous, self.on_lattice = count > 0, count == 3 and is_smooth_and_normal(program)
        if self.on_lattice:
            quantiles, volume = special.ndtr(LATTICE), np.exp(-(LATTICE**2).sum(axis=1) / 2) / (8 * np.pi) ** 1.5
        elif count > 2:
            raise NoVerdict
        for _ in range(0 if self.on_lattice else count):
            self.levels.append(pieces := find_pieces(signature, quantiles))
            nodes = np.minimum(pieces.low[:, None] + pieces.length[:, None] * NODES, 1 - 2e-16)
            quantiles = np.column_stack([quantiles[pieces.row].repeat(len(NODES), axis=0), nodes.ravel()])
            volume = pieces.weighted(volume[pieces.row].repeat(len(NODES))).ravel()
        self.paths, found = run(quantiles)
        self.rows, self.volume = len(volume), volume[self.paths.row]
        self.outcome = self._by_path(found.slope + 0 * found.value if "wrt" in options else found.value)
        if self._anywhere(self.paths.invalid | ~np.isfinite(self._by_path(self.paths.names["f"].value))):
            raise DoesNotExist
        definitions = [self.paths.names[key].value for key, text in program.entries.items() if not family(text)]
        if any(map(self._anywhere, [~np.isfinite(self.outcome), *(np.isnan(self._by_path(u)) for u in definitions)])):
            raise NoVerdict

    def _by_path(self, values):
        return np.atleast_2d(values).mean(axis=1) + np.zeros(len(self.volume))

    def _anywhere(self, flags):
        """Whether the flagged paths have mass. The nodes nearest to a break point may be rounded onto or past it."""
        volume = self.volume[flags].sum()
        if 1e-9 < volume < 1e-5:
            raise NoVerdict
        return volume > 1e-9

    def mean(self, function=lambda outcome: outcome):
        terms = np.nan_to_num(function(self.outcome) * self.paths.mass, posinf=0, neginf=0)
        value, size, at_cut = (
            np.bincount(self.paths.row, each, self.rows) for each in (terms, abs(terms), abs(terms) * self.paths.cut)
        )
        error = 1e-13 * size + 100 * at_cut
        divergent = np.zeros_like(value)
        if self.on_lattice:
            value, error = on_lattice(terms * self.volume)
        for pieces in reversed(self.levels):
            fine, sizes = pieces.weighted(value), pieces.weighted(size)
            own_error = abs(fine.sum(axis=1) - 2 * fine[:, 1::2].sum(axis=1)) + 4 * sizes[:, [0, -1]].sum(axis=1)
            error = pieces.add_up(pieces.weighted(error).sum(axis=1) + own_error)
            divergent = pieces.add_up(pieces.weighted(divergent).sum(axis=1) + pieces.diverge(size))
            value, size = pieces.add_up(fine.sum(axis=1)), pieces.add_up(sizes.sum(axis=1))
        if divergent[0] > 0.01:
            raise DoesNotExist
        if not error[0] < 1e-4 * (1 + abs(value[0])):
            raise NoVerdict
        return Estimate(value[0], error[0])


def covariance(first, second):
    """Of the outcomes of two grids, which have the same paths."""
    a, b = first.mean(), second.mean()
    found = first.mean(lambda outcome: (outcome - a.value) * (second.outcome - b.value))
    return Estimate(found.value, found.error + a.error * b.error)


def expectation(program, at, power=1):
    """Of that power of the cost, given the program's weight if it has one."""
    if not program.given:
        return Grid(program, at).mean(lambda outcome: outcome**power)
    weights = Grid(program._replace(cost=program.given), at)
    if (mass := weights.mean()).value < 1e-4:
        raise NoVerdict if mass.value or weights.is_continuous else DoesNotExist
    weighted = f"where({program.given}, ({program.cost})**{power}*({program.given}), 0)"
    total = Grid(program._replace(cost=weighted), at).mean()
    ratio = total.value / mass.value
    return Estimate(ratio, (total.error + abs(ratio) * mass.error) / mass.value)


def with_wide_normals(program):
    """The same with five times each Normal's scale, which brings a pole from the far tail to where it is seen."""

    def widened(text):
        if family(text) not in ("Normal", "LogNormal", "TruncatedNormal"):
            return text
        call = ast.parse(text, mode="eval").body
        call.args[1] = ast.BinOp(ast.Constant(5), ast.Mult(), call.args[1])
        return ast.unparse(call)

    return program._replace(entries={key: widened(text) for key, text in program.entries.items()})


def gradient(program, at, wrt):
    slopes, own_errors = [], []
    centre, noise = expectation(program, at), 1e-5 if dimension(program.entries, at) else 1e-9
    for steps in (2.0 ** np.array([-11, -12, -13]) * side for side in (1, -1)):
        try:
            beside = [expectation(program, at | {wrt: at[wrt] + h}) for h in steps]
        except DoesNotExist:
            raise NoVerdict from None  # the point is on the edge of the domain
        if max(found.error for found in (centre, *beside)) > 3e-6 * (1 + abs(centre.value)):
            raise NoVerdict
        q = np.array([found.value - centre.value for found in beside]) / steps
        # Jumps and corners are judged at the size of the terms, which their errors show, even if it is far below 1.
        scale = min(1, 1e13 * max(found.error for found in (centre, *beside)))
        if abs(q[2]) > 1.3 * abs(q[1]) > 1.69 * abs(q[0]) > 0.1 * scale:
            raise DoesNotExist
        error = 10 * abs(2 * q[2] - 3 * q[1] + q[0]) + noise * (abs(q[2]) + abs(centre.value))
        slopes.append(Estimate(2 * q[2] - q[1], error + noise))
        own_errors.append(error + noise * scale)
    (right, left), error = (slope.value for slope in slopes), sum(slope.error for slope in slopes)
    if abs(right - left) > 100 * sum(own_errors):
        raise DoesNotExist
    if abs(right - left) > error / 4 or error > 1e-3 * (1 + abs(right)):
        raise NoVerdict
    return Estimate((right + left) / 2, error)


def estimator_grids(program, question, at):
    """One for each parameter in `wrt`."""
    options = {"baseline": 0, "samples": 1} | question.options
    moving = question.estimator in ("pathwise", "hybrid") or options.get("reparameterized", False)
    loss, names = LOSSES[question.estimator].format(**options), np.atleast_1d(question.wrt)
    quantiles = SCAN[:, None].repeat(3, axis=1) if dimension(program.entries, at) else np.empty((1, 0))
    for name, step in product(names, (2**-13, -(2**-13))):
        beside = Paths(program.entries, at | {name: at[name] + step}, quantiles)
        texts = [program.cost, *(key for key, text in program.entries.items() if not family(text))]
        has_laws = "log_prob" in str(program)  # whose arguments have ranges too
        if beside.invalid.any() or (has_laws and any(np.isnan(beside.value(text).value).any() for text in texts)):
            raise NoVerdict  # the parameter cannot move both ways
    return [Grid(program, at, loss, wrt=name, moving=moving, group=options["samples"]) for name in names]


def answer(program, question, at):
    """An Estimate. Raises DoesNotExist or NoVerdict otherwise."""
    if question.kind == "gradient":
        return gradient(program, at, question.wrt)
    if question.kind == "expectation":
        return expectation(program, at)
    if program.given:
        first, second = (expectation(program, at, power) for power in (1, 2))
        return Estimate(second.value - first.value**2, second.error + 2 * abs(first.value) * first.error)
    if not question.estimator:
        return covariance(grid := Grid(program, at), grid)
    try:
        Grid(program, at).mean()
    except DoesNotExist:
        raise NoVerdict from None  # the estimator of a gradient that has no objective may or may not be refused
    grids = estimator_grids(program, question, at)
    if question.kind == "covariance":
        return covariance(*grids)
    if question.kind == "variance":
        return Estimate(*np.sum([covariance(grid, grid) for grid in grids], axis=0))
    mean = grids[0].mean()
    truth = gradient(program, at, question.wrt) if question.kind == "bias" else Estimate(0, 0)
    return Estimate(mean.value - truth.value, mean.error + truth.error)
