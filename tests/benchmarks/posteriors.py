"""Times the sampler on logistic regression against compiled BlackJAX, and the true laws and the advice.

python tests/benchmarks/posteriors.py [laws] [speed] [advice]
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import symgrad as sg

DATA = Path(__file__).parent.parent / "data"
ROWS, COEFFICIENTS, BATCH_SIZE = 1000, 10, 32
STEP_SIZE, PRIOR_VARIANCE = 1e-4, 10
REPEATS = 5
PLAIN_SGD = "theta = theta - eta*grad(theta)"

# (chains, steps, the least ratio that meets the target)
SPEEDS = [(1, 20_000, "none"), (256, 1000, 1)]


def simulated(rows: int, coefficients: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    features = rng.standard_normal((rows, coefficients))
    predictors = features @ rng.normal(0, coefficients**-0.5, coefficients)
    return features, 1.0 * (rng.logistic(size=rows) < predictors)


def logistic(rows: int, coefficients: int) -> sg.Regression:
    return sg.Regression(*simulated(rows, coefficients), likelihood="logistic", prior_variance=PRIOR_VARIANCE)


def blackjax_run(chains: int, steps: int) -> Callable[[], np.ndarray]:
    """One compiled `lax.scan` in float64, with batches drawn with replacement."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import blackjax
    from blackjax.sgmcmc.gradients import grad_estimator

    features, target = map(jax.numpy.asarray, simulated(ROWS, COEFFICIENTS))
    gradient = grad_estimator(
        lambda theta: -(theta @ theta) / (2 * PRIOR_VARIANCE),
        lambda theta, row: row[1] * (row[0] @ theta) - jax.nn.softplus(row[0] @ theta),
        ROWS,
    )
    sgld = blackjax.sgld(gradient)

    def step(theta, key):
        for_batch, for_noise = jax.random.split(key)
        batch = jax.random.randint(for_batch, (BATCH_SIZE,), 0, ROWS)
        theta = sgld.step(for_noise, theta, (features[batch], target[batch]), STEP_SIZE)
        return theta, theta

    def chain(key):
        return jax.lax.scan(step, jax.numpy.zeros(COEFFICIENTS), jax.random.split(key, steps))[1]

    keys = jax.random.split(jax.random.key(0), chains)
    compiled, argument = (jax.jit(jax.vmap(chain)), keys) if chains > 1 else (jax.jit(chain), keys[0])
    return lambda: np.asarray(compiled(argument)).reshape(chains, steps, COEFFICIENTS)


def symgrad_run(chains: int, steps: int, batching: str) -> Callable[[], np.ndarray]:
    chain = sg.Chain(logistic(ROWS, COEFFICIENTS), step_size=STEP_SIZE, batch_size=BATCH_SIZE, batching=batching)
    return lambda: chain.sample(steps=steps, burn_in=0, chains=chains).draws


def speed() -> None:
    print(f"Chain steps a second, best of {REPEATS} taken in turn, after compiling")
    print(
        "chains    BlackJAX     symgrad  ratio  by CPU time  target  without replacement  variances (BlackJAX, symgrad)"
    )
    for chains, steps, target in SPEEDS:
        runs = [blackjax_run(chains, steps)]
        runs += [symgrad_run(chains, steps, kind) for kind in ("with-replacement", "without-replacement")]
        variances = [run()[:, steps // 2 :].var(axis=(0, 1)).mean() for run in runs]
        best = np.zeros((len(runs), 2))
        for _ in range(REPEATS):
            for rates, run in zip(best, runs, strict=True):
                start = np.array([time.perf_counter(), time.process_time()])
                run()
                np.maximum(rates, chains * steps / ([time.perf_counter(), time.process_time()] - start), out=rates)
        (peer, own, other), (wall, cpu) = best[:, 0], best[1] / best[0]
        print(
            f"{chains:6} {peer:11,.0f} {own:11,.0f} {wall:6.2f} {cpu:12.2f} {target:>7} {other:20,.0f}  "
            f"{variances[0]:.5f}, {variances[1]:.5f}"
        )


def laws() -> None:
    def mixture() -> sg.Model:
        likelihood = "log(exp(-(y - t1)**2/4) + exp(-(y - t1 - t2)**2/4))"
        prior = "-t1**2/20 - t2**2/2"
        return sg.Model.from_csv(
            DATA / "mixture-100.csv", log_prior=prior, log_likelihood=likelihood, parameters="t1,t2"
        )

    def report(model: sg.Model | sg.Regression, step_size: float, batch_size: int, **update: object) -> str:
        chain = sg.Chain(model, step_size=step_size, batch_size=batch_size, **update)
        law = chain.report(chains=0, digits=15).stationary
        return f"{min(value.digits for value in (*law.mean, *law.variance))} digits"

    cases = {
        "one parameter, 1000 rows, η = 1e-3": lambda: report(logistic(1000, 1), 1e-3, 32),
        "one parameter, 1000 rows, η = 1e-9": lambda: report(logistic(1000, 1), 1e-9, 32),
        "the same with SGHMC, η = 1e-2": lambda: report(logistic(1000, 1), 1e-2, 32, sampler="sghmc", friction=20),
        "the same with plain SGD, η = 1e-3": lambda: report(logistic(1000, 1), 1e-3, 32, update=PLAIN_SGD),
        "two parameters, 1000 rows, η = 1e-3": lambda: report(logistic(1000, 2), 1e-3, 32),
        "two parameters, 1000 rows, η = 1e-9": lambda: report(logistic(1000, 2), 1e-9, 32),
        "the mixture, 100 rows, η = 1e-4": lambda: report(mixture(), 1e-4, 10),
    }
    print("From the data to a report without a run; batches are drawn without replacement")
    print(f"{'case':38} seconds  CPU seconds")
    report(logistic(20, 1), 0.01, 2)  # imports SciPy
    for name, work in cases.items():
        wall, cpu = time.perf_counter(), time.process_time()
        outcome = work()
        print(f"{name:38} {time.perf_counter() - wall:7.1f} {time.process_time() - cpu:12.1f}  {outcome}")


def blackjax_nuts(rows: int, coefficients: int, draws: int) -> None:
    """One chain of so many draws, after half as many steps of warm-up. It is the least that a check by hand takes."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import blackjax

    features, target = map(jax.numpy.asarray, simulated(rows, coefficients))

    def log_density(theta):
        predictors = features @ theta
        return (target * predictors - jax.nn.softplus(predictors)).sum() - theta @ theta / (2 * PRIOR_VARIANCE)

    warm_up = blackjax.window_adaptation(blackjax.nuts, log_density)
    (state, tuned), _ = warm_up.run(jax.random.key(0), jax.numpy.zeros(coefficients), draws // 2)
    step, keys = blackjax.nuts(log_density, **tuned).step, jax.random.split(jax.random.key(1), draws)
    jax.block_until_ready(jax.lax.scan(lambda state, key: step(key, state), state, keys))


def advice() -> None:
    rows, coefficients, draws, start = 10_000, 100, 1000, time.process_time()
    blackjax_nuts(rows, coefficients, draws)
    peer = time.process_time() - start
    print(f"Verified advice on {rows:,} rows × {coefficients}. {draws} draws of BlackJAX's NUTS take {peer:.1f} CPU s")
    for batch_size in (None, 32):
        start = time.process_time()
        best = sg.advise(logistic(rows, coefficients), batch_size=batch_size).best
        own = time.process_time() - start
        print(f"batch size {batch_size or rows}: {own:.1f} CPU s, {own / peer:.2f} of the peer's. {best.notes[0]}")


if __name__ == "__main__":
    for part in (laws, speed, advice):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
