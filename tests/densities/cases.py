"""Seeded log-densities of one parameter, each as text and as a NumPy function, and their moments on a dense grid.

Nothing here imports symgrad. The generator knows where it put every peak, bound and jump, so the grid needs no search.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

LONG = np.longdouble  # its range reaches far enough out for a tail that falls like θ**−3.05


@dataclass(frozen=True)
class Case:
    """`features` are the places and widths of the details. The density falls like |θ|**−power, or faster if it is ∞."""

    text: str
    function: Callable
    features: tuple[tuple[float, float], ...]
    power: float = math.inf
    low: float = -math.inf
    high: float = math.inf
    likelihood: str | None = None
    rows: list[float] = field(default_factory=list)
    temperature: float = 1

    def plus(self, text, function, *features, **changes):
        both = lambda x: self.function(x) + function(x)  # noqa: E731
        return replace(self, text=f"{self.text} + {text}", function=both, features=self.features + features, **changes)

    @property
    def verdict(self):
        power = math.inf if self.high - self.low < math.inf else self.power
        if min(power, power / self.temperature) <= 1:
            return "cannot be normalised"
        return "no finite variance" if power / self.temperature <= 3 else "finite"


def exact(number):
    """The number as its text reads, and not its nearest double."""
    return LONG(repr(number))


def short(number):
    return float(f"{number:.3g}")


def spread(rng, least, most):
    return short(10 ** rng.uniform(least, most))


def peak(rng, centre, width):
    c, s, z = exact(centre), exact(width), f"((theta - ({centre}))/{width})"
    features, kind = (
        ((centre, width),),
        rng.choice(["normal", "student", "laplace", "table", "skew"], p=[0.4, 0.25, 0.15, 0.1, 0.1]),
    )
    if kind == "normal":
        return Case(f"-{z}**2/2", lambda x: -(((x - c) / s) ** 2) / 2, features)
    if kind == "laplace":
        return Case(f"-abs({z})", lambda x: -abs((x - c) / s), features)
    if kind == "skew":
        return Case(f"{z} - softplus(5*{z})", lambda x: (x - c) / s - np.logaddexp(0, 5 * (x - c) / s), features)
    if kind == "table":  # level for 20 widths on either side
        edges = tuple((centre + side * 20 * width, width) for side in (-1, 1))
        level = lambda x: -np.logaddexp(0, (x - c) / s - 20) - np.logaddexp(0, -(x - c) / s - 20)  # noqa: E731
        return Case(f"-softplus({z} - 20) - softplus(-{z} - 20)", level, features + edges)
    half = float(rng.choice([0.5, 1, 1.5, 1.525, 1.6, 2, 2.5, 3, 5, 10]))
    return Case(f"-{half}*log(1 + {z}**2)", lambda x: -exact(half) * np.log1p(((x - c) / s) ** 2), features, 2 * half)


def mixture(rng):
    """A peak near the origin, and others that may be far, narrow, wide or faint."""
    parts = [peak(rng, short(rng.normal()), spread(rng, -1, 1))]
    for _ in range(rng.integers(3)):
        parts.append(peak(rng, short(rng.choice([-1, 1]) * spread(rng, 0, 5)), spread(rng, -3, 3)))
    if len(parts) == 1:
        return parts[0]
    weights = [1.0, *(spread(rng, -14, 3) for _ in parts[1:])]
    pairs = list(zip(weights, parts, strict=True))
    return Case(
        f"log({' + '.join(f'{weight}*exp({part.text})' for weight, part in pairs)})",
        lambda x: np.logaddexp.reduce([np.log(exact(weight)) + part.function(x) for weight, part in pairs]),
        tuple(feature for part in parts for feature in part.features),
        min(part.power for part in parts),
    )


def plateau(rng):
    """A likelihood that levels off, under a vague prior."""
    centre, width, height, vague = short(3 * rng.normal()), spread(rng, -3, 0), spread(rng, 0.5, 1.8), spread(rng, 1, 5)
    c, s, h, v = map(exact, (centre, width, height, vague))
    text = f"{height}*exp(-((theta - ({centre}))/{width})**2) - (theta/{vague})**2/2"
    return Case(text, lambda x: h * np.exp(-(((x - c) / s) ** 2)) - (x / v) ** 2 / 2, ((centre, width / 8), (0, vague)))


def outliers(rng):
    """A few rows with Cauchy errors, each of which may make a mode."""
    width, rows = spread(rng, -2, 0), [short(rng.normal() * spread(rng, 0, 3)) for _ in range(rng.integers(1, 7))]
    return Case(
        "0",
        lambda x: -sum(np.log1p(((exact(y) - x) / exact(width)) ** 2) for y in rows),
        tuple((y, width) for y in rows),
        2 * len(rows),
        likelihood=f"-log(1 + ((y - theta)/{width})**2)",
        rows=rows,
    )


def bounded(rng, case, side):
    """With an end of the support, whose logarithm may have a coefficient of 0."""
    centre, width = case.features[0]
    end, shape = float(f"{centre - side * width * rng.uniform(0.2, 3):.6f}"), float(rng.choice([0, 0, 0.5, 1, 2]))
    return case.plus(
        f"({shape + 1} - 1)*log({side}*(theta - ({end})))",
        lambda x: exact(shape) * np.log(side * (x - exact(end))),
        power=case.power - shape,
        **{"low" if side > 0 else "high": end},
    )


def numbered_case(seed, number):
    rng = np.random.default_rng([seed, number])
    case = (mixture, plateau, outliers)[rng.choice(3, p=[0.7, 0.15, 0.15])](rng)
    for side in (1, -1):
        case = bounded(rng, case, side) if rng.random() < 0.2 else case
    if rng.random() < 0.15:
        place, jump = short(2 * rng.normal()), short(3 * rng.normal())
        case = case.plus(f"({jump})*step(theta - ({place}))", lambda x: exact(jump) * (x > exact(place)), (place, 1))
    if rng.random() < 0.15:
        at, thin, bump = short(rng.normal()), spread(rng, -5, -1), spread(rng, -4, 1)
        spike = lambda x: exact(bump) * np.exp(-(((x - exact(at)) / exact(thin)) ** 2))  # noqa: E731
        case = case.plus(f"{bump}*exp(-((theta - ({at}))/{thin})**2)", spike, (at, thin / 4))
    return replace(case, temperature=float(rng.choice([0.5, 2]))) if rng.random() < 0.15 else case


def dense_moments(case):
    """The mean and the variance, by Gauss–Legendre rules on panels that grow geometrically from each detail."""
    ladder = np.concatenate([[0], LONG(1.25) ** np.arange(-15, 100)])
    edges = [exact(centre) + side * exact(width) * ladder for centre, width in case.features for side in (-1, 1)]
    if case.high - case.low == math.inf:
        edges += [side * LONG(2) ** np.arange(10, 40 + 70 / (case.power / case.temperature - 3)) for side in (-1, 1)]
    ends = [exact(end) for end in (case.low, case.high) if math.isfinite(end)]
    edges += [end + side * np.concatenate([[0], LONG(2) ** np.arange(-50, 4)]) for end in ends for side in (-1, 1)]
    edges = np.unique(np.clip(np.concatenate(edges), exact(case.low), exact(case.high)))
    unit, shares = np.polynomial.legendre.leggauss(12)
    # Where one part of a mixture takes over from another is not known, so panels are halved until the sums settle.
    with np.errstate(all="ignore"):

        def sample(lows, highs):
            halves = (highs - lows)[:, None] / 2
            x = lows[:, None] + halves * (unit + LONG(1))
            logs = case.function(x) / exact(case.temperature)
            return x, halves * shares * np.exp(np.where(np.isfinite(logs), logs, -np.inf))

        lows, highs, places, masses = edges[:-1], edges[1:], [], []
        x, whole = sample(lows, highs)
        total, centre = whole.sum(), (x * whole).sum() / whole.sum()
        variance = ((x - centre) ** 2 * whole).sum() / total
        for halvings in range(12):
            middles = (lows + highs) / 2
            x, parts = map(np.hstack, zip(sample(lows, middles), sample(middles, highs), strict=True))
            change = abs(parts.sum(axis=1) - whole.sum(axis=1)) * (1 + (middles - centre) ** 2 / variance)
            is_open = (change > 1e-16 * total) & (change > 1e-14 * parts.sum(axis=1)) & (halvings < 11)
            places.append(x[~is_open].ravel())
            masses.append(parts[~is_open].ravel())
            lows, highs = np.r_[lows[is_open], middles[is_open]], np.r_[middles[is_open], highs[is_open]]
            whole = np.vstack(np.hsplit(parts[is_open], 2))
    x, mass = np.concatenate(places), np.concatenate(masses)
    mean = (x * mass).sum() / mass.sum()
    return float(mean), float(((x - mean) ** 2 * mass).sum() / mass.sum())
