"""Each estimator's exact mean and variance against a seeded simulation that is written from its definition alone."""

import numpy as np
import pytest
from scipy import special, stats

import symgrad as sg
from symgrad._gradients.estimators import ESTIMATORS

N = 400_000
M, S = 0.5, 1.2
NORMAL = sg.Problem("Normal(m, s)", "sin(x) + s*x**2/4"), {"m": M, "s": S}
THETA = 0.4
P = special.expit(THETA)
BERNOULLI = sg.Problem("Bernoulli(sigmoid(t))", "exp(x) - t*x"), {"t": THETA}


def f(x):
    return np.sin(x) + S * x**2 / 4


def direct(x):
    return x**2 / 4


def score(x):
    return ((x - M) ** 2 - S**2) / S**3


def scored(x, baseline=0):
    return (f(x) - baseline) * score(x) + direct(x)


def pathwise(x):
    return (np.cos(x) + S * x / 2) * (x - M) / S + direct(x)


def normal(rng, *shape):
    return rng.normal(M, S, (N, *shape))


def regressed(g, control):
    return np.cov(g, control)[0, 1] / control.var()


def optimal(rng):
    x = normal(rng)
    return scored(x, regressed(scored(x), score(x)))


def leave_one_out(rng):
    x = normal(rng, 3)
    return ((f(x) - f(x).mean(1, keepdims=True)) * score(x)).sum(1) / 2 + direct(x).mean(1)


def antithetic(plain):
    return lambda rng: sum(plain(stats.norm.ppf(u, M, S)) for u in (lambda u: (u, 1 - u))(rng.random(N))) / 2


def delta(plain):
    def draw(rng):
        x, slope, bend = normal(rng), np.cos(M) + S * M / 2, S / 2 - np.sin(M)
        d = x - M
        control = (f(M) + slope * d + bend * d**2 / 2) * score(x) if plain is scored else (slope + bend * d) * d / S
        return plain(x) - regressed(plain(x), control) * (control - bend * S)

    return draw


def measure_valued(coupled):
    def draw(rng):
        maxwell = np.sqrt(rng.chisquare(3, N)) * rng.choice([-1, 1], N)
        z = maxwell * rng.random(N) if coupled else rng.normal(size=N)
        return (f(M + S * maxwell) - f(M + S * z)) / S + direct(normal(rng))

    return draw


def group_loss(rng):
    x = normal(rng, 3)
    return (
        ((f(x) - f(x).mean(1, keepdims=True)) * score(x)).mean(1)
        + 2 * x.mean(1) * ((x - M) / S).mean(1)
        + ((f(x) - f(x).mean(1, keepdims=True)) * -(x - M) / S**2 * (x - M) / S).mean(1)
    )


def cost(b):
    return np.exp(b) - THETA * b


def bernoulli(rule):
    def draw(rng):
        u = rng.random(N)
        b = (u < P) * 1.0
        return rule(u, b) - b

    return draw


def gumbel_softmax(rng):
    y = special.expit((THETA + special.logit(rng.random(N))) / 0.5)
    return (np.exp(y) - THETA) * y * (1 - y) / 0.5 - y


def normalised_advantage(rng):
    b = (rng.random((N // 8, 64)) < P) * 1.0
    centred = cost(b) - cost(b).mean(1, keepdims=True)
    return (centred / (np.sqrt((centred**2).mean(1, keepdims=True)) + 0.01) * (b - P)).mean(1)


def gamma_coupled(rng):
    x = rng.gamma(2.5, 1 / 1.5, N)
    return 2.5 / 1.5 * (np.tanh(x) - np.tanh(x + rng.exponential(size=N) / 1.5))


def mirrored_score(law, score_of):
    return lambda rng: sum(np.sqrt(x) * score_of(x) for x in (lambda u: law.ppf([u, 1 - u]))(rng.random(N // 4))) / 2


def two_arguments(rng):
    """θ is the mean and the std of x, and y is untouched: each term has its own draws, and all share y."""
    y, up, down = rng.poisson(2, N), rng.rayleigh(size=N), rng.rayleigh(size=N)
    maxwell = np.sqrt(rng.chisquare(3, N)) * rng.choice([-1, 1], N)
    by_mean = (np.cos(S + S * up) - np.cos(S - S * down)) / (S * np.sqrt(2 * np.pi))
    return y * (by_mean + (np.cos(S + S * maxwell) - np.cos(S + S * rng.normal(size=N))) / S)


def hybrid(rng):
    x = rng.normal(THETA, 1, N)
    b = rng.random(N) < special.expit(x)
    return b + (b * x - 0.2) * (b - special.expit(x))


def mirrored_program(rng):
    def scored_at(u):
        a = u[0] > 1 - P
        b = u[1] > 1 - (0.3 + a / 2)
        return (a + b * stats.norm.ppf(u[2], a, 1 + b)) * (a - P)

    u = rng.random((3, N))
    return (scored_at(u) + scored_at(1 - u)) / 2


def categorical(rule):
    """The cost is exp(h1 + 2·h2), and θ is the first logit. `rule` gives where the slope is taken, and a matrix."""

    def draw(rng):
        logits = np.array([THETA, 0, -1])
        perturbed = logits + rng.gumbel(size=(N, 3))
        at, column = rule(np.eye(3)[perturbed.argmax(1)], special.softmax(logits), special.softmax(perturbed / 0.5, 1))
        return np.exp(at @ [0, 1, 2]) * (column @ [0, 1, 2])

    return draw


def first_column(q):
    return q * (np.eye(3)[0] - q[..., :1])


CATEGORICAL = sg.Problem("Categorical(logits=[t, 0, -1])", "exp(x)"), {"t": THETA}
ONE_HOT = sg.Problem({"h0, h1, h2": "Categorical(logits=[t, 0, -1])"}, "exp(h1 + 2*h2)"), {"t": THETA}
CHOICE = sg.Problem({"x": "Normal(t, 1)", "b": "Bernoulli(sigmoid(x))"}, "b*x"), {"t": THETA}
LINKED = {"a": "Bernoulli(sigmoid(t))", "b": "Bernoulli(0.3 + a/2)", "x": "Normal(a, 1 + b)"}
SLOW_CASES = [
    (CATEGORICAL, "gumbel-softmax", {"temperature": 0.5}, categorical(lambda h, p, y: (y, 2 * first_column(y)))),
    (
        ONE_HOT,
        "gumbel-softmax",
        {"temperature": 0.5, "hard": True},
        categorical(lambda h, p, y: (h, 2 * first_column(y))),
    ),
]
CASES = [
    (CHOICE, "hybrid", {"baseline": 0.2}, hybrid),
    ((sg.Problem(LINKED, "a + b*x"), {"t": THETA}), "score-antithetic", {}, mirrored_program),
    (CATEGORICAL, "straight-through", {}, categorical(lambda h, p, y: (h, first_column(p)))),
    (ONE_HOT, "reinmax", {}, categorical(lambda h, p, y: (h, 2 * first_column((h + p) / 2) - first_column(p) / 2))),
    (NORMAL, "score", {}, lambda rng: scored(normal(rng))),
    (NORMAL, "score", {"baseline": "m", "samples": 2}, lambda rng: scored(normal(rng, 2), M).mean(1)),
    (NORMAL, "score-mean-baseline", {}, lambda rng: scored(normal(rng), f(normal(rng)).mean())),
    (NORMAL, "score-optimal-baseline", {}, optimal),
    (NORMAL, "score-leave-one-out", {"samples": 3}, leave_one_out),
    (NORMAL, "score-antithetic", {}, antithetic(scored)),
    (NORMAL, "score-delta", {}, delta(scored)),
    (NORMAL, "pathwise", {}, lambda rng: pathwise(normal(rng))),
    (NORMAL, "pathwise-antithetic", {}, antithetic(pathwise)),
    (NORMAL, "pathwise-delta", {}, delta(pathwise)),
    (NORMAL, "measure-valued", {}, measure_valued(False)),
    (NORMAL, "measure-valued-coupled", {}, measure_valued(True)),
    (
        NORMAL,
        "surrogate",
        {"loss": "stop(f - mean(f))*log_p + mean(x)**2", "samples": 3, "reparameterized": True},
        group_loss,
    ),
    (BERNOULLI, "arm", {}, bernoulli(lambda u, b: (cost(u > 1 - P) - cost(b)) * (u - 0.5))),
    (BERNOULLI, "disarm", {}, bernoulli(lambda u, b: (cost(1) - cost(0)) * max(P, 1 - P) * (b != (1 - u < P)) / 2)),
    (BERNOULLI, "straight-through", {}, bernoulli(lambda u, b: (np.exp(b) - THETA) * P * (1 - P))),
    (
        BERNOULLI,
        "reinmax",
        {},
        bernoulli(lambda u, b: (np.exp(b) - THETA) * ((b + P) * (1 - (b + P) / 2) - P * (1 - P) / 2)),
    ),
    (BERNOULLI, "gumbel-softmax", {"temperature": 0.5}, gumbel_softmax),
    (
        BERNOULLI,
        "surrogate",
        {"loss": "stop((f - mean(f))/(sqrt(mean((f - mean(f))**2)) + 0.01))*log_p", "samples": 64},
        normalised_advantage,
    ),
    ((sg.Problem("Gamma(2.5, rate=t)", "tanh(x)"), {"t": 1.5}), "measure-valued-coupled", {}, gamma_coupled),
    (
        (sg.Problem("Gamma(2, rate=t)", "sqrt(x)"), {"t": 1}),
        "score-antithetic",
        {},
        mirrored_score(stats.gamma(2), lambda x: 2 - x),
    ),
    (
        (sg.Problem("Poisson(t)", "sqrt(x)"), {"t": 3}),
        "score-antithetic",
        {},
        mirrored_score(stats.poisson(3), lambda x: x / 3 - 1),
    ),
    (
        (sg.Problem("Bernoulli(t)", "sqrt(x)"), {"t": 0.7}),
        "score-antithetic",
        {},
        mirrored_score(stats.bernoulli(0.7), lambda x: (x - 0.7) / 0.21),
    ),
    (
        (sg.Problem("Weibull(shape=2, scale=t)", "sqrt(x)"), {"t": 1}),
        "score-antithetic",
        {},
        mirrored_score(stats.weibull_min(2), lambda x: 2 * (x**2 - 1)),
    ),
    ((sg.Problem({"x": "Normal(t, t)", "y": "Poisson(2)"}, "y*cos(x)"), {"t": S}), "measure-valued", {}, two_arguments),
]


def test_every_estimator_is_simulated():
    assert {name for _, name, _, _ in CASES} == set(ESTIMATORS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "name", "options", "simulate"),
    [pytest.param(*case, id=case[1], marks=[pytest.mark.slow] * (case in SLOW_CASES)) for case in CASES + SLOW_CASES],
)
def test_exact_moments_match_simulation(setting, name, options, simulate):
    problem, at = setting
    estimator, draws = problem.estimator(name, wrt=list(at)[-1], **options), simulate(np.random.default_rng(1))
    squares = (draws - draws.mean()) ** 2
    for quantity, sample in ((estimator.mean(), draws), (estimator.variance(), squares)):
        assert abs(float(quantity.evaluate(at, 8)) - sample.mean()) < 4.5 * sample.std() / np.sqrt(sample.size)


def test_higher_moments_of_an_average_are_those_of_the_gamma_law():
    estimator = sg.Problem("Exponential(scale=s)", "x").estimator("pathwise", wrt="s", samples=5)
    law = stats.gamma(5, scale=1 / 5)
    for order in (2, 3, 4):
        expected = law.expect(lambda g, order=order: (g - 1) ** order)
        assert float(estimator.central_moment(order).evaluate({"s": 3})) == pytest.approx(expected)
