"""Times the sampler against compiled BlackJAX, the solver and the reader against NumPy, and large reports.

python tests/benchmarks/chains.py [speed] [size] [solver] [reading]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import symgrad as sg

DATA = Path(__file__).parent.parent / "data" / "scalar-1000.csv"
STEP_SIZE, PRIOR_VARIANCE, NOISE_VARIANCE = 1e-4, 10, 2
REPEATS = 5

# (chains, batch size, steps, the least ratio that meets the target)
SPEEDS = [(1, 10, 200_000, 8), (1, 100, 100_000, 8), (256, 10, 4000, 3), (256, 100, 1000, 1.5)]
SIZES = [(10**5, 1), (10**6, 1), (10**4, 20), (10**5, 20)]
# (coefficients, step size, the largest ratio that meets the target)
SOLVES = [(100, 1e-5, 10), (1000, 1e-6, 5)]


def blackjax_run(chains: int, batch_size: int, steps: int) -> Callable[[], np.ndarray]:
    """One compiled `lax.scan` in float64, with batches drawn with replacement."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import blackjax
    from blackjax.sgmcmc.gradients import grad_estimator

    data = jax.numpy.asarray(np.loadtxt(DATA, delimiter=",", skiprows=1))
    gradient = grad_estimator(
        lambda theta: -(theta**2) / (2 * PRIOR_VARIANCE),
        lambda theta, row: -((row[1] - row[0] * theta) ** 2) / (2 * NOISE_VARIANCE),
        len(data),
    )
    sgld = blackjax.sgld(gradient)

    def step(theta, key):
        for_batch, for_noise = jax.random.split(key)
        theta = sgld.step(for_noise, theta, data[jax.random.randint(for_batch, (batch_size,), 0, len(data))], STEP_SIZE)
        return theta, theta

    def chain(key):
        return jax.lax.scan(step, jax.numpy.zeros(()), jax.random.split(key, steps))[1]

    keys = jax.random.split(jax.random.key(0), chains)
    compiled, argument = (jax.jit(jax.vmap(chain)), keys) if chains > 1 else (jax.jit(chain), keys[0])
    return lambda: np.asarray(compiled(argument)).reshape(chains, steps)


def symgrad_run(chains: int, batch_size: int, steps: int, batching: str) -> Callable[[], np.ndarray]:
    model = sg.Regression.from_csv(DATA, target="y", prior_variance=PRIOR_VARIANCE, noise_variance=NOISE_VARIANCE)
    chain = sg.Chain(model, step_size=STEP_SIZE, batch_size=batch_size, batching=batching)
    return lambda: chain.sample(steps=steps, burn_in=0, chains=chains).draws[..., 0]


def speed() -> None:
    print(f"Chain steps a second, best of {REPEATS} taken in turn, after compiling")
    print("chains    b    BlackJAX     symgrad  ratio  target  without replacement  variances (BlackJAX, symgrad)")
    for chains, size, steps, target in SPEEDS:
        runs = [blackjax_run(chains, size, steps)]
        runs += [symgrad_run(chains, size, steps, kind) for kind in ("with-replacement", "without-replacement")]
        variances = [run()[:, steps // 2 :].var() for run in runs]
        best = [0.0] * len(runs)
        for _ in range(REPEATS):
            for i, run in enumerate(runs):
                start = time.perf_counter()
                run()
                best[i] = max(best[i], chains * steps / (time.perf_counter() - start))
        print(
            f"{chains:6} {size:4} {best[0]:11,.0f} {best[1]:11,.0f} {best[1] / best[0]:6.1f} {target:7} "
            f"{best[2]:20,.0f}  {variances[0]:.5f}, {variances[1]:.5f}"
        )


def size() -> None:
    print("symgrad sgld --chains 0 --json, from a CSV file with six decimals, in a fresh process")
    print("     rows  coefficients  seconds  CPU seconds  peak MB")
    for rows, coefficients in SIZES:
        rng = np.random.default_rng(0)
        a = rng.standard_normal((rows, coefficients))
        table = np.column_stack([a, a @ rng.standard_normal(coefficients) + rng.standard_normal(rows)])
        with tempfile.TemporaryDirectory() as folder:
            path, header = Path(folder, "data.csv"), ",".join([*(f"a{j}" for j in range(coefficients)), "y"])
            np.savetxt(path, table, fmt="%.6f", delimiter=",", header=header, comments="")
            flags = f"--target y --prior-variance 10 --noise-variance 1 --step-size {0.1 / rows} --batch-size 100"
            command = [sys.executable, "-m", "symgrad", "sgld", path, *flags.split(), "--chains", "0", "--json"]
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                report, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
        assert report["stationary"] and report["max_step_size"]
        seconds, used = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        print(f"{rows:9,} {coefficients:13} {seconds:8.1f} {used:12.1f} {usage.ru_maxrss / 1024:8.0f}")


def in_turn(*runs: Callable[[], object], repeats: int = 3) -> tuple[list[float], list[object]]:
    """The least processor time of each, when they take turns, and what each gave."""
    best, results = [np.inf] * len(runs), [None] * len(runs)
    for _ in range(repeats):
        for i, run in enumerate(runs):
            start = time.process_time()
            results[i] = run()
            best[i] = min(best[i], time.process_time() - start)
    return best, results


def numpy_variances(a: np.ndarray, y: np.ndarray, eta: float, batch_size: int) -> np.ndarray:
    """The fixed-point iteration in the Hessian's eigenbasis, for unit noise and batches drawn with replacement."""
    n, d = a.shape
    curvatures, axes = np.linalg.eigh(a.T @ a + np.eye(d) / PRIOR_VARIANCE)
    a, own = a @ axes, curvatures - 1 / PRIOR_VARIANCE
    gradients = a * (a @ (a.T @ y / curvatures) - y)[:, None]
    source = 2 * eta * np.eye(d) + eta**2 * n**2 / batch_size * np.cov(gradients.T, bias=True)
    loss = 1 - np.outer(1 - eta * curvatures, 1 - eta * curvatures)
    covariance, last = source / loss, 0
    while np.abs(covariance - last).max() > 1e-8 * covariance.max():
        of_rows = n * (a.T * ((a @ covariance) * a).sum(axis=1)) @ a - np.outer(own, own) * covariance
        covariance, last = (source + eta**2 / batch_size * of_rows) / loss, covariance
    return ((axes @ covariance) * axes).sum(axis=1)


def symgrad_variances(a: np.ndarray, y: np.ndarray, eta: float, batch_size: int) -> np.ndarray:
    model = sg.Regression(a, y, prior_variance=PRIOR_VARIANCE, noise_variance=1)
    chain = sg.Chain(model, step_size=eta, batch_size=batch_size, batching="with-replacement")
    return np.array(chain.stationary(digits=6).variance, dtype=float)


def solver() -> None:
    print("Six digits of SGLD's variances from arrays of 10,000 rows, with b = 100; processor seconds")
    print("coefficients   NumPy  symgrad  ratio  target  largest relative gap  peak MB")
    for coefficients, eta, target in SOLVES:
        rng = np.random.default_rng(0)
        a = rng.standard_normal((10**4, coefficients))
        y = a @ rng.standard_normal(coefficients) + rng.standard_normal(len(a))
        runs = (partial(solve, a, y, eta, 100) for solve in (numpy_variances, symgrad_variances))
        (peer, own), (expected, found) = in_turn(*runs, repeats=3 if coefficients < 1000 else 1)
        gap, peak = np.abs(found / expected - 1).max(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{coefficients:12} {peer:7.2f} {own:8.2f} {own / peer:6.1f} {target:7} {gap:21.0e} {peak:8.0f}")


def reading() -> None:
    print("A clean file of 1,000,000 rows and two columns, to the posterior; processor seconds")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        np.savetxt(path, np.random.default_rng(0).standard_normal((10**6, 2)), "%.6f", ",", header="a,y", comments="")
        (peer, own), _ = in_turn(
            lambda: np.loadtxt(path, delimiter=",", skiprows=1),
            lambda: sg.Regression.from_csv(path, target="y", prior_variance=10, noise_variance=1).posterior(digits=6),
        )
    print(f"numpy.loadtxt {peer:.2f}, symgrad {own:.2f}, ratio {own / peer:.1f}, target 10")


if __name__ == "__main__":
    for part in (size, solver, reading, speed):  # JAX's threads must not exist yet when a process is forked
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
