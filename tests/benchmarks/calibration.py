"""Measures how often the assertions fail right code, and how often they catch the error that they say they would.

python tests/benchmarks/calibration.py [gradients] [chains] [shapes] [--runs N]

An alpha of 1e-6 cannot be confirmed by counting, so each run is also judged at 0.01 and 0.001. The draws come from
NumPy code in this file, or for the shapes from `Chain.sample`.
The status is 1 if a count of false alarms is significantly above its alpha.
"""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import NormalDist

import numpy as np
from scipy import special, stats

import symgrad as sg
from symgrad.testing import Inconclusive, Verdict, assert_chain, assert_estimator, assert_unbiased
from symgrad.testing._samplers import reference, shape

ALPHAS = (1e-2, 1e-3, 1e-6)
DATA = Path(__file__).parent.parent / "data"


def normal(g: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.random.Generator, int], np.ndarray]:
    return lambda rng, n: g(rng.standard_normal(n))


def gamma_score(rng: np.random.Generator, n: int) -> np.ndarray:
    x = rng.gamma(0.5, size=n)
    return x * (np.log(x) - special.digamma(0.5))


# measure, cost, estimator, the value of t, the number of draws, and the estimator in NumPy
GRADIENTS = [
    ("Normal(t, 1)", "x**2", "pathwise", 1, 5000, normal(lambda z: 2 * (1 + z))),
    ("Normal(t, 1)", "x**2", "score", 1, 200, normal(lambda z: (1 + z) ** 2 * z)),
    ("Normal(0, t)", "x**2", "score", 1, 5000, normal(lambda z: z**2 * (z**2 - 1))),
    ("Normal(0, t)", "x**4", "score", 1, 5000, normal(lambda z: z**4 * (z**2 - 1))),
    ("Normal(t, 1)", "exp(x)", "score", 0, 5000, normal(lambda z: np.exp(z) * z)),
    ("Normal(t, 1)", "exp(2*x)", "score", 0, 5000, normal(lambda z: np.exp(2 * z) * z)),
    ("Normal(t, 1)", "exp(3*x)", "pathwise", 0, 5000, normal(lambda z: 3 * np.exp(3 * z))),
    ("Normal(t, 1)", "exp(2*x)", "score-antithetic", 0, 100, normal(lambda z: np.sinh(2 * z) * z)),
    ("Normal(t, 1)", "exp(2*x)", "score-antithetic", 0, 5000, normal(lambda z: np.sinh(2 * z) * z)),
    ("Normal(t, 1)", "step(x - 3)", "score", 0, 5000, normal(lambda z: (z > 3) * z)),
    ("Normal(t, 1)", "x + 1000*step(x - 3.5)", "score", 0, 5000, normal(lambda z: (z + 1000 * (z > 3.5)) * z)),
    ("Gamma(t, rate=1)", "x", "score", 0.5, 5000, gamma_score),
    ("Bernoulli(t)", "x", "score", 0.01, 5000, lambda rng, n: (rng.random(n) < 0.01) / 0.01),
    ("Weibull(shape=1, scale=t)", "x**3", "pathwise", 1, 5000, lambda rng, n: 3 * rng.exponential(size=n) ** 3),
    ("Uniform(0, 1)", "t*x**(-2/5)", "pathwise", 1, 5000, lambda rng, n: (1 - rng.random(n)) ** -0.4),
]

SHORT = 10  # of runs with so few steps, only the last draws are tested
# data, step size, batch size, chains, and the steps in each
CHAINS = [
    ("scalar-1000", 1e-3, 100, 4, 1000),
    ("scalar-1000", 1e-3, 10, 4, 1000),
    ("scalar-1000", 1e-3, 2, 4, 1000),
    ("scalar-1000", 1e-3, 3, 1, 270),
    ("scalar-1000", 1e-4, 10, 1, 2200),
    ("scalar-1000", 3e-5, 10, 4, 4000),
    ("scalar-1000", 1e-4, 10, 20, 300),
    ("plane-7", 2e-2, 3, 4, 2000),
    ("scalar-1000", 1e-3, 2, 500, SHORT),
]


def attempt(check: Callable[..., Verdict], *args: object, **options: object) -> Verdict | str:
    try:
        return check(*args, **options)
    except AssertionError:
        return "alarm"
    except Inconclusive:
        return "inconclusive"


class Tally:
    def __init__(self, check: Callable[..., Verdict]) -> None:
        self.check, self.counts, self.detectable = check, Counter[object](), []

    def add(self, draws: np.ndarray) -> None:
        self.counts["runs"] += 1
        for alpha in ALPHAS:
            outcome = attempt(self.check, draws, alpha=alpha)
            self.counts[alpha] += outcome == "alarm"
        self.counts["inconclusive"] += outcome == "inconclusive"
        if isinstance(outcome, Verdict) and len(self.detectable) < 200:
            self.detectable.append(outcome.detectable)
            shifted = draws + outcome.detectable * (-1) ** len(self.detectable)
            self.counts["caught"] += attempt(self.check, shifted) == "alarm"

    def is_calibrated(self) -> bool:
        return all(stats.binom.sf(self.counts[alpha] - 1, self.counts["runs"], alpha) > 0.001 for alpha in ALPHAS)

    def __str__(self) -> str:
        alarms = ", ".join(str(self.counts[alpha]) for alpha in ALPHAS)
        caught = f"{self.counts['caught'] / len(self.detectable):.0%}" if self.detectable else "–"
        return f"{alarms} | {self.counts['inconclusive'] / self.counts['runs']:.1%} | {caught}"


def z_test(draws: np.ndarray, *, truth: float, alpha: float) -> str:
    assert abs(draws.mean() - truth) <= -NormalDist().inv_cdf(alpha / 2) * draws.std(ddof=1) / math.sqrt(len(draws))
    return "pass"


def gradients(runs: int) -> Iterator[Tally]:
    each = "alarms | Inconclusive | Caught"
    print(f"| Right code | Draws | z-test: alarms | `assert_estimator`: {each} | `assert_unbiased`: {each} |")
    print("|---" * 9 + "|")
    for seed, (measure, cost, name, t, n, draw) in enumerate(GRADIENTS):
        problem, at, rng = sg.Problem(measure, cost), {"t": t}, np.random.default_rng(seed)
        known = Tally(partial(assert_estimator, estimator=problem.estimator(name, wrt="t"), at=at))
        unknown = Tally(partial(assert_unbiased, problem=problem, wrt="t", at=at))
        plain = Tally(partial(z_test, truth=float(problem.gradient("t").evaluate(at))))
        for _ in range(runs):
            draws = draw(rng, n)
            for tally in (known, unknown, plain):
                tally.add(draws)
        case = f"{name}, `{measure}` at {t}, `{cost}`"
        print(f"| {case} | {n} | {str(plain).partition(' |')[0]} | {known} | {unknown} |", flush=True)
        yield from (known, unknown)


def sgld(table: np.ndarray, eta: float, size: int, chains: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    """SGLD from 0 on batches with replacement, for a prior variance of 10 and a noise variance of 2. y is last."""
    draws, theta = np.empty((chains, steps, table.shape[1] - 1)), np.zeros((chains, table.shape[1] - 1))
    for k in range(steps):
        batch = table.take(rng.integers(len(table), size=(chains, size)), axis=0)
        residuals = np.einsum("cbj,cj->cb", batch[..., :-1], theta) - batch[..., -1]
        gradient = theta / 10 + len(table) / size * np.einsum("cbj,cb->cj", batch[..., :-1], residuals) / 2
        draws[:, k] = theta = theta - eta * gradient + math.sqrt(2 * eta) * rng.standard_normal(theta.shape)
    return draws


def chains(runs: int) -> Iterator[Tally]:
    print("| Data | η | b | Autocorrelation time | Chains × steps | `assert_chain`: alarms | Inconclusive | Caught |")
    print("|---" * 8 + "|")
    for seed, (data, eta, size, count, steps) in enumerate(CHAINS):
        model = sg.Regression.from_csv(DATA / f"{data}.csv", target="y", prior_variance=10, noise_variance=2)
        columns = np.genfromtxt(DATA / f"{data}.csv", delimiter=",", names=True)
        table = np.column_stack([columns[name] for name in (*model.names, "y")])
        chain = sg.Chain(model, step_size=eta, batch_size=size, batching="with-replacement")
        options = {"steps": steps} if steps == SHORT else {"thin": 1}
        tally, rng = Tally(partial(assert_chain, target=chain, **options)), np.random.default_rng(seed)
        for done in range(0, runs, 250):
            draws = sgld(table, eta, size, count * min(250, runs - done), steps, rng)
            for run in draws.reshape(-1, count, *draws.shape[1:]):
                tally.add(run)
        time = max(float(time or 0) for time in chain.autocorrelation_time())
        shape = f"{count} × {steps}" + ", with `steps=`" * (steps == SHORT)
        print(f"| {data} | {eta:g} | {size} | {time:.3g} | {shape} | {tally} |", flush=True)
        yield tally


def shapes(runs: int) -> Iterator[Tally]:
    """The test of shape alone, with the whole of alpha. `assert_chain` gives it a hundredth."""
    four = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    wells = sg.Model(log_prior="-theta**2/2 + log(cosh(2*theta))")
    for name, chain, count, steps in [
        ("normal", sg.Chain(four, step_size=0.01), 4, 250),
        ("two wells", sg.Chain(wells, step_size=0.5), 4, 1500),
        ("batches of one row", sg.Chain(four, step_size=0.02, batch_size=1), 4, 1000),
    ]:
        law = reference.of_chain(chain, 1)

        def check(draws: np.ndarray, alpha: float, chain: sg.Chain = chain, law: reference.ReferenceLaw = law) -> str:
            assert not shape.mismatches(draws, 0, chain, law, alpha)
            return "pass"

        tally, run = Tally(check), chain.sample(steps=law.burn_in + steps, burn_in=law.burn_in, chains=count * runs)
        for draws in run.draws.reshape(runs, count, steps, 1):
            tally.add(draws)
        sees = attempt(check, np.sign(draws - law.mean) * law.deviation + law.mean, alpha=ALPHAS[0]) == "alarm"
        print(f"| {name} | {count} × {steps} | {str(tally).partition(' |')[0]} | fails ±σ: {sees} |", flush=True)
        yield tally


def main() -> None:
    parts = {"gradients": gradients, "chains": chains, "shapes": shapes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="gradients|chains|shapes", default=list(parts))
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    print(f"Alarms are counts in {arguments.runs} right runs, at alpha = {', '.join(map(str, ALPHAS))}.")
    tallies = [tally for part in arguments.parts for tally in parts[part](arguments.runs)]
    sys.exit(0 if all(tally.is_calibrated() for tally in tallies) else 1)


if __name__ == "__main__":
    main()
