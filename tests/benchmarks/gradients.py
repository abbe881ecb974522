"""Times the first study's 3000 variances against SciPy's quadrature in the same run, and shows how a sweep scales.

python tests/benchmarks/gradients.py
"""

import math
import subprocess
import sys
import time
import tracemalloc
from itertools import product

import numpy as np

GRIDS = {"(x - k)**2": (-3, 3), "exp(-k*x**2)": (0.1, 10), "cos(k*x)": (0.5, 5)}
ESTIMATORS = ("score", "score-mean-baseline", "score-optimal-baseline", "pathwise", "measure-valued-coupled")
FUNCTIONS = {
    "(x - k)**2": (lambda x, k: (x - k) ** 2, lambda x, k: 2 * (x - k)),
    "exp(-k*x**2)": (lambda x, k: math.exp(-k * x * x), lambda x, k: -2 * k * x * math.exp(-k * x * x)),
    "cos(k*x)": (lambda x, k: math.cos(k * x), lambda x, k: -k * math.sin(k * x)),
}


def grid(cost, points=100):
    return (np.linspace if GRIDS[cost][0] < 0 else np.geomspace)(*GRIDS[cost], points)


def derive():
    import symgrad as sg

    problems = {cost: sg.Problem("Normal(mu, sigma)", cost) for cost in GRIDS}
    keys = product(GRIDS, ("mu", "sigma"), ESTIMATORS)
    variances = [(cost, problems[cost].estimator(name, wrt=wrt).variance()) for cost, wrt, name in keys]
    assert all(variance.formula is not None for _, variance in variances)
    return variances


def sweep(variances, mu=1.0, sigma=1.0, points=100):
    return np.array(
        [variance.sweep({"mu": mu, "sigma": sigma, "k": grid(cost, points)}) for cost, variance in variances]
    )


def by_scipy(pdf, mu, sigma):
    """The same variances on [−10, 10]. `pdf(x, mean, std)` is the Normal density."""
    from scipy.integrate import dblquad, quad

    def mean(g):
        return quad(lambda x: g(x) * pdf(x, mu, sigma), -10, 10)[0]

    def five(f, slope, by_mean):
        def s(x):
            return (x - mu) / sigma**2 if by_mean else ((x - mu) ** 2 - sigma**2) / sigma**3

        gradient = mean(lambda x: f(x) * s(x))
        baselines = (0, mean(f), mean(lambda x: f(x) * s(x) ** 2) * sigma**2 / (1 if by_mean else 2))
        squares = [mean(lambda x, b=b: ((f(x) - b) * s(x)) ** 2) for b in baselines]
        squares.append(mean(lambda x: (slope(x) * (1 if by_mean else (x - mu) / sigma)) ** 2))
        if by_mean:
            weighted = quad(lambda w: (f(mu + sigma * w) - f(mu - sigma * w)) ** 2 * w * pdf(w, 0, 1), 0, 10)[0]
            squares.append(weighted / math.sqrt(2 * math.pi) / sigma**2)
        else:

            def joint(u, m):
                return (f(mu + sigma * m) - f(mu + sigma * m * u)) ** 2 * m * m * pdf(m, 0, 1)

            squares.append(dblquad(joint, -10, 10, 0, 1)[0] / sigma**2)
        return [square - gradient**2 for square in squares]

    rows = []
    for cost, by_mean in product(GRIDS, (True, False)):
        f, slope = FUNCTIONS[cost]
        columns = [
            five(lambda x, k=k, f=f: f(x, k), lambda x, k=k, d=slope: d(x, k), by_mean) for k in grid(cost).tolist()
        ]
        rows += list(np.transpose(columns))
    return np.array(rows)


def hand_written(x, mean, std):
    return math.exp(-(((x - mean) / std) ** 2) / 2) / (std * math.sqrt(2 * math.pi))


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def main():
    from scipy import stats

    cold = min(timed(lambda: subprocess.run([sys.executable, __file__, "cold"], check=True))[0] for _ in range(3))
    slow, _ = timed(lambda: by_scipy(stats.norm.pdf, 1.0, 1.0))
    print(f"cold: symgrad {cold:.2f} s, SciPy with stats.norm {slow:.1f} s, ratio {slow / cold:.1f} (target 10)")
    variances = derive()
    sweep(variances)
    settings = [(1 + i / 64, 1 + i / 128) for i in (1, 2, 3)]
    warm = min(timed(lambda at=at: sweep(variances, *at))[0] for at in settings)
    quick = min(timed(lambda at=at: by_scipy(hand_written, *at))[0] for at in settings)
    print(f"warm: symgrad {warm * 1000:.0f} ms, SciPy with math {quick:.2f} s, ratio {quick / warm:.1f} (target 25)")
    ours, theirs = sweep(variances), by_scipy(hand_written, 1.0, 1.0)
    print(f"largest relative gap between the two: {np.max(np.abs(ours - theirs) / (ours + 1e-9)):.1e}")
    for points in (1000, 10_000, 100_000):
        seconds, _ = timed(lambda points=points: sweep(variances[10:13], points=points))
        tracemalloc.start()
        sweep(variances[10:13], points=points)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{3 * points:>7} variances: {seconds:.2f} s, peak {peak / 1e6:.1f} MB")


if __name__ == "__main__":
    sweep(derive()) if sys.argv[1:] == ["cold"] else main()
