"""Seeded random programs against an oracle that shares no code with the product.

The oracle enumerates the discrete variables, puts the Normal ones on a Gauss–Hermite grid, and differentiates in
forward mode by the complex step.
"""

import random
from itertools import product

import numpy as np
import pytest
import sympy as sp

import symgrad as sg

A, B = sp.symbols("a b")
AT = {"a": 0.4, "b": -0.3}
STEP = 1e-30
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(48)


def random_program(seed, length, normals):
    """Entries of (name, kind, arguments), and a cost. Each entry uses the last few, so the width is small."""
    rng, entries, names = random.Random(seed), [], []

    def number():
        return sp.Rational(rng.choice([-3, -2, -1, 1, 2, 3]), 4)

    def linear():
        terms = rng.sample(names[-2:], min(len(names), rng.randint(1, 2)))
        return rng.choice([A, B, A * B, A + B]) + sum(rng.choice([number(), number() * A]) * x for x in terms)

    kinds = ["Normal"] * normals + rng.choices(["Bernoulli", "Bernoulli", "Categorical"], k=length - normals)
    rng.shuffle(kinds)
    for k, kind in enumerate(kinds):
        arguments = {"Normal": [linear(), sp.exp(B / 2)], "Bernoulli": [linear()], "Categorical": [linear(), 0, B]}
        entries.append((sp.Symbol(f"x{k}"), kind, [sp.S(argument) for argument in arguments[kind]]))
        names.append(entries[-1][0])
        if rng.random() < 0.3:
            entries.append((sp.Symbol(f"d{k}"), "definition", [names[-1] * rng.choice([A, number()]) + number()]))
            names.append(entries[-1][0])
    pairs = (names[k] * names[max(k - 1, 0)] * number() for k in range(len(names)))
    return entries, sum(pairs) + (A - B) ** 2 * names[-1]


def as_text(entries):
    forms = {
        "Normal": "Normal({}, {})",
        "Bernoulli": "Bernoulli(sigmoid({}))",
        "Categorical": "Categorical(logits=[{}, {}, {}])",
        "definition": "{}",
    }
    return {name.name: forms[kind].format(*arguments) for name, kind, arguments in entries}


def run(entries, cost, theta, fixed=None):
    """The cost, the weights, the two kinds' log-densities and the draws, over all outcomes.

    The Normal draws move with theta, unless they are `fixed` at those of another run.
    """
    sizes = {"Normal": len(NODES), "Bernoulli": 2, "Categorical": 3}
    indices = iter(np.array(list(product(*(range(sizes[kind]) for _, kind, _ in entries if kind in sizes)))).T)
    values, weight, discrete, continuous = dict(zip((A, B), theta, strict=True)), 1, 0, 0

    def value(expr):
        return sp.lambdify(list(values), expr, "numpy")(*values.values())

    for name, kind, arguments in entries:
        given = [value(argument) for argument in arguments]
        if kind == "definition":
            values[name] = given[0]
            continue
        index = next(indices)
        if kind == "Normal":
            values[name] = given[0] + given[1] * NODES[index] if fixed is None else fixed[name]
            continuous = continuous - ((values[name] - given[0]) / given[1]) ** 2 / 2 - np.log(given[1])
            weight = weight * WEIGHTS[index] / np.sqrt(2 * np.pi)
        else:
            logits = np.broadcast_arrays(*([0, *given] if kind == "Bernoulli" else given), index)[:-1]
            log_mass = np.choose(index, logits) - np.log(sum(np.exp(logit) for logit in logits))
            values[name], discrete, weight = index, discrete + log_mass, weight * np.exp(log_mass)
    return value(cost), weight, discrete, continuous, values


def oracle(entries, cost):
    """The weights, the true gradient, and the draws of the score and hybrid estimators, a row for each parameter."""
    point = np.array(list(AT.values()))
    f, weight, _, _, draws = run(entries, cost, point)
    gradient, score, hybrid = [], [], []
    for direction in np.eye(2):
        theta = point + 1j * STEP * direction
        moved, moved_weight, discrete, _, _ = run(entries, cost, theta)
        gradient.append((moved * moved_weight).sum().imag / STEP)
        hybrid.append(np.imag(moved + (f - 0.5) * discrete) / STEP)
        held, _, discrete, continuous, _ = run(entries, cost, theta, draws)
        score.append(np.imag(held + (f - 0.5) * (discrete + continuous)) / STEP)
    return weight, gradient, {"score": np.array(score), "hybrid": np.array(hybrid)}


def check(seed, length, normals):
    entries, cost = random_program(seed, length, normals)
    weight, gradient, estimators = oracle(entries, cost)
    problem = sg.Problem(as_text(entries), str(cost))

    def close(quantity, expected):
        assert float(quantity.evaluate(AT, digits=7)) == pytest.approx(expected, rel=2e-6)

    close(problem.gradient("a"), gradient[0])
    for name, draws in estimators.items():
        estimator, covariance = (
            problem.estimator(name, wrt=["a", "b"], baseline=0.5),
            np.cov(draws, aweights=weight, ddof=0),
        )
        close(estimator.mean()[1], gradient[1])
        close(estimator.covariance()[0, 1], covariance[0, 1])
        close(estimator.variance(), np.trace(covariance))
        sampled = estimator.sample(AT, size=20_000, seed=seed)
        assert np.all(abs(sampled.mean(axis=0) - gradient) < 5 * np.sqrt(np.diag(covariance) / len(sampled)))


@pytest.mark.parametrize(("seed", "length", "normals"), [(1, 2, 2), (8, 2, 0)])
def test_short_programs(seed, length, normals):
    check(seed, length, normals)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "length", "normals"), [(0, 3, 0), (3, 3, 1), (4, 3, 2)])
def test_longer_programs(seed, length, normals):
    check(seed, length, normals)
