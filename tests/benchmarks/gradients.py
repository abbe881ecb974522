"""Times symgrad against SciPy's quadrature in the same run.

python tests/benchmarks/gradients.py            # all parts
python tests/benchmarks/gradients.py study      # the first study's 3000 variances, and how a sweep scales
python tests/benchmarks/gradients.py sweep      # 1000 variances that have no closed form
python tests/benchmarks/gradients.py cubature   # one variance in two and in three tied variables
python tests/benchmarks/gradients.py sizes      # ten times the logits, the group or the steps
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


def study():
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


def best_of(runs, work):
    """The least processor time of `work(i)`, where each i is to give new parameter values, and the last result."""
    times = []
    for i in range(runs):
        start = time.process_time()
        result = work(i)
        times.append(time.process_time() - start)
    return min(times), result


def sigmoid(x):
    return 1 / (1 + math.exp(-x)) if x > -700 else 0.0


def integral_sweep():
    """The pathwise variance of softplus(x) under Normal(μ, 1), which is the variance of sigmoid(x)."""
    from scipy.integrate import quad, quad_vec
    from scipy.special import expit

    import symgrad as sg

    def means(i):
        return np.linspace(-3, 3, 1000) + i / 7

    def by_quad(mu):
        first, second = (quad(lambda z, n=n: sigmoid(mu + z) ** n * math.exp(-z * z / 2), -10, 10)[0] for n in (1, 2))
        return second / math.sqrt(2 * math.pi) - first**2 / (2 * math.pi)

    def by_quad_vec(mu):
        def moments(z):
            return expit(mu + z) ** np.array([[1], [2]]) * hand_written(z, 0, 1)

        first, second = quad_vec(moments, -10, 10)[0]
        return second - first**2

    variance = sg.Problem("Normal(mu, 1)", "softplus(x)").estimator("pathwise", wrt="mu").variance()
    variance.sweep({"mu": [10]}, digits=8)
    peer, theirs = best_of(5, lambda i: [by_quad(mu) for mu in means(i).tolist()])
    vector, _ = best_of(5, lambda i: by_quad_vec(means(i)))
    few, rough = best_of(5, lambda i: variance.sweep({"mu": means(i)}, digits=8))
    full, ours = best_of(5, lambda i: variance.sweep({"mu": means(i)}))
    print(f"quad {peer * 1000:.0f} ms; quad_vec {vector * 1000:.1f} ms, {peer / vector:.1f} times as fast")
    print(f"digits=8: {few * 1000:.1f} ms, {peer / few:.1f} times as fast as quad (target at least 5)")
    print(f"double precision: {full * 1000:.0f} ms, {full / peer:.1f} times quad's time (target at most 50)")
    gaps = (np.max(np.abs(values / ours - 1)) for values in (rough, theirs))
    print("largest relative gap from double precision: digits=8 {:.0e}, quad {:.0e}".format(*gaps))


def cubature():
    """The pathwise variance in m, for u ~ Normal(m, 1/2) and standard v and w, to 8 digits at a new point."""
    from scipy.integrate import nquad

    import symgrad as sg

    def by_nquad(m, count):
        def moment(n):
            def integrand(z, v, w=0.0):
                p = sigmoid((m + z / 2) * v / 2 + w * v / 4)
                return (v / 2 * p * (1 - p)) ** n * math.exp(-(z * z + v * v + w * w) / 2)

            return nquad(integrand, [(-8, 8)] * count)[0] / (2 * math.pi) ** (count / 2)

        return moment(2) - moment(1) ** 2

    def mean_time(at_point):
        seconds, values = best_of(3, lambda i: [at_point(m + i / 100) for m in (0.1, 0.3, 0.6, 1.1)])
        return seconds / len(values), values[-1]

    measures = {"u": "Normal(m, 1/2)", "v": "Normal(0, 1)", "w": "Normal(0, 1)"}
    for count, cost, target in ((2, "sigmoid(u*v/2)", "4"), (3, "sigmoid(u*v/2 + w*v/4)", "1/3")):
        problem = sg.Problem(dict(list(measures.items())[:count]), cost)
        variance = problem.estimator("pathwise", wrt="m").variance()
        variance.evaluate({"m": 2}, digits=8)
        seconds, ours = mean_time(lambda m, variance=variance: variance.evaluate({"m": m}, digits=8))
        peer, theirs = mean_time(lambda m, count=count: by_nquad(m, count))
        print(
            f"{cost}: symgrad {seconds * 1000:.0f} ms, nquad {peer * 1000:.0f} ms, {seconds / peer:.2f} times its time "
            f"(target at most {target}); relative gap {abs(theirs / float(ours) - 1):.0e}"
        )


def score_variance_in_logits(count):
    import symgrad as sg

    names, rewards = [f"t{i}" for i in range(count)], [i * 37 % 101 / 10 for i in range(count)]
    problem = sg.Problem(f"Categorical(logits=[{', '.join(names)}])", f"{rewards}[x]")
    problem.estimator("score", wrt=names).variance().evaluate({t: i * 3 % 7 / 10 for i, t in enumerate(names)})


def grpo_variance(size):
    """Six tokens out of three, of which the last ends the answer. The reward is binary."""
    import symgrad as sg

    policy = {"a1": "Categorical(logits=[t, 0, -1/2])", "m1": 1}
    for i in range(2, 7):
        policy |= {f"a{i}": f"Categorical(logits=[t + (a{i - 1} == 1), 0, -1/2])", f"m{i}": f"m{i - 1}*(a{i - 1} != 2)"}
    policy["L"] = " + ".join(f"m{i}" for i in range(1, 7))
    policy["lp"] = " + ".join(f"m{i}*log_p(a{i})" for i in range(1, 7))
    problem = sg.Problem(policy | {"R": "(a1 == 1)*(a2 == 0)"}, "R")
    loss = "stop((R - mean(R))/(std(R, ddof=1) + 1e-4))*lp/L"
    problem.estimator("surrogate", wrt="t", loss=loss, samples=size).variance().evaluate({"t": 0.3})


def kalman_gradient(steps):
    import symgrad as sg

    states = {"x0": 0} | {f"x{i}": f"Normal(0.9*x{i - 1}, s)" for i in range(1, steps + 1)}
    terms = (f"log_prob(Normal(x{i}, 1), {i % 5 / 2})" for i in range(1, steps + 1))
    sg.Problem(states, f"exp({' + '.join(terms)})").gradient("s").evaluate({"s": 0.5})


def inventory_variance(steps):
    """The score variance of an episode on nine states."""
    import symgrad as sg

    program = {"s0": 3}
    for i in range(steps):
        program |= {f"a{i}": f"Bernoulli(sigmoid(t - s{i}/4))", f"d{i}": "Binomial(2, 0.4)"}
        program[f"r{i}"] = f"where(s{i} >= d{i}, d{i}, s{i} - 1) - a{i}/2"
        program[f"s{i + 1}"] = f"clip(s{i} + 2*a{i} - d{i}, 0, 8)"
    problem = sg.Problem(program, " + ".join(f"r{i}" for i in range(steps)))
    problem.estimator("score", wrt="t").variance().evaluate({"t": 0.4})


def walk_gradient_and_variance(steps):
    """Its states grow with its steps."""
    import symgrad as sg

    program = {"s0": 0}
    for i in range(steps):
        program |= {f"b{i}": f"Bernoulli(exp(-s{i}/p))", f"s{i + 1}": f"s{i} + 2*b{i} - 1"}
    problem = sg.Problem(program, f"s{steps}**2")
    problem.gradient("p").evaluate({"p": 100})
    problem.estimator("score", wrt="p").variance().evaluate({"p": 100})


def sizes():
    """From the text to the digits, at one size and at ten times that. Each runs in a process of its own."""
    tasks = {score_variance_in_logits: 10, grpo_variance: 102, kalman_gradient: 5, inventory_variance: 20}
    for work, size in tasks.items():
        commands = ([sys.executable, __file__, "one", work.__name__, str(n)] for n in (size, 10 * size))
        small, large = (float(subprocess.run(command, check=True, capture_output=True).stdout) for command in commands)
        print(f"{work.__name__}: {small:.2f} s at {size}, {large / small:.1f} times that at {10 * size} (at most 20)")
    print(f"50 steps of the walk: {best_of(1, lambda _: walk_gradient_and_variance(50))[0]:.1f} s")


PARTS = {"study": study, "sweep": integral_sweep, "cubature": cubature, "sizes": sizes}

if __name__ == "__main__":
    if sys.argv[1:] == ["cold"]:
        sweep(derive())
    elif sys.argv[1:2] == ["one"]:
        score_variance_in_logits(2)  # loads the modules, so that their time does not flatter the ratio
        print(best_of(1, lambda _: globals()[sys.argv[2]](int(sys.argv[3])))[0])
    else:
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
