"""The oracle knows these values from paper, and the judge sees a wrong answer."""

import math

import numpy as np
import pytest

import symgrad as sg

from .generator import Case, Program, Question
from .judging import FAULTS, expected, fault_in_draws, judge, outcome_of
from .oracle import DoesNotExist, Estimate, estimator_grids

MEAN, GRADIENT, STANDARD = Question("expectation"), Question("gradient", "t"), "Normal(0, 1)"
URN = {"r0": "2", "a": "Bernoulli(r0/6)", "b": "Bernoulli((r0 - a)/5)", "c": "Bernoulli((r0 - a - b)/4)"}
CENTRED = Question("mean", "t", "surrogate", {"loss": "stop(f - mean(f))*log_p", "samples": 4})


@pytest.mark.parametrize(
    ("entries", "cost", "question", "t", "truth"),
    [
        (URN, "1/(3 - a - b - c)", MEAN, 0, 1 / 15 + 3 / 10 + 1 / 5),
        ({"x": STANDARD, "q": "clip(x, 0, 1)", "b": "Bernoulli(q)"}, "where(b, x**2/q, 0)", MEAN, 0, 0.5),
        ({"n": "Poisson(1)", "b": "Bernoulli(1 - exp(-t*n))"}, "b", Question("variance", "t", "score"), 1, 0.0576481),
        ({"x": STANDARD, "m": "sign(x - t)", "y": "Uniform(m - 1, m + 1)"}, "(y - 1)**2", GRADIENT, 0.5, 1.408261),
        ({"x": "Normal(t, 2)"}, "x**2", Question("variance", "t", "pathwise"), 1, 16),
        ({"z[49]": "Bernoulli(t)"}, "sum(z) == 1", MEAN, 1 / 32, 49 / 32 * (31 / 32) ** 48),
        ({"x": "Bernoulli(t)"}, "x", CENTRED, 0.25, 3 / 4),
        ({"b": "Bernoulli(tanh(t))"}, "exp(-log_p(b))", MEAN, 20, 2),
        ({"x": STANDARD}, "x*exp(log_prob(Uniform(0, t), x) - log_p)", MEAN, 2, 1),
        ({"x": "Uniform(0, t)"}, "floor(x) + round(x) + x % 1", MEAN, 2, 2),
        ({"x": "Mass(-log(9)*abs(x), low=-inf, normalize=True)"}, "x < 0", MEAN, 0, 0.1),
        ({"z[2]": "Uniform(0, t)"}, "max(z) - min(z)", GRADIENT, 1, 1 / 3),
        ({"x": STANDARD, "y": STANDARD, "z": "Normal(x + y, 1)"}, "exp(-z**2/6)", MEAN, 0, 0.5**0.5),
        ({"x": STANDARD, "y": STANDARD}, "x/(x + y)", MEAN, 0, DoesNotExist),
        ({"x": "Cauchy(0, 1)"}, "x", MEAN, 0, DoesNotExist),
        ({"x": "Uniform(abs(t) - 1, abs(t) + 1)"}, "x", GRADIENT, 0, DoesNotExist),
        ({"x": STANDARD, "n": "Poisson(3 + t*sin(x))"}, "n", MEAN, 5, DoesNotExist),
        (
            {"s": "Bernoulli(t)", "y": "Mass(log([[1, 0], [0.4, 0.9]][s][x]), low=0, high=1)"},
            "y",
            MEAN,
            1,
            DoesNotExist,
        ),
    ],
)
def test_values_from_paper(entries, cost, question, t, truth):
    found = expected(Program(entries, cost), question, {"t": t})
    assert found is truth or found.value == pytest.approx(truth, rel=2e-6)


@pytest.mark.parametrize(
    ("said", "truth", "outcome"),
    [
        (0.5, Estimate(0.5, 1e-9), "right"),
        (0.50001, Estimate(0.5, 1e-9), "wrong"),
        (math.inf, Estimate(0.5, 1e-9), "wrong"),
        (0.5, DoesNotExist, "wrong"),
        (sg.Undefined(), Estimate(0.5, 1e-9), "false undefined"),
        (sg.NoAnswer(), Estimate(0.5, 1e-9), "refused"),
        (ValueError(), None, "crashed"),
    ],
)
def test_outcomes(said, truth, outcome):
    assert outcome_of(said, truth) == outcome


def test_a_conditional_value_from_paper():
    program = Program({"x": "Binomial(2, t)"}, "1/x", given="x > 0")
    assert expected(program, MEAN, {"t": 0.5}).value == pytest.approx(5 / 6)
    assert expected(program, MEAN, {"t": 0}) is DoesNotExist


def test_a_corner_or_a_jump_is_seen_at_any_scale():
    program, slope = Program({"x": "Bernoulli(clip(t, 0, 1)/2)"}, "(x + 1)/10**30"), Question("gradient", "t")
    assert expected(program, slope, {"t": 0}) is DoesNotExist
    assert expected(program, slope, {"t": 0.5}).value == pytest.approx(5e-31, rel=1e-9, abs=0)
    assert expected(Program({"x": "Bernoulli(1/2)"}, "x*(t == 0)/10**9"), slope, {"t": 0}) is DoesNotExist
    only_rounding = Program({"x": "Bernoulli(1/3)"}, "exp(log(x + t)) - x - t")
    assert all(abs(expected(only_rounding, slope, {"t": k / 7}).value) < 1e-9 for k in range(1, 20))


def test_a_pole_in_a_far_tail_is_not_held_against_the_package():
    verdicts = judge(Case(Program({"x": "Normal(t, 1/2)"}, "1/(1 + x)"), MEAN, [{"t": 2}]))
    assert verdicts and not any(verdict.outcome in FAULTS for verdict in verdicts)


def test_draws_of_another_law_are_seen():
    with np.errstate(all="ignore"):
        (grid,) = estimator_grids(Program({"x": "Bernoulli(t)"}, "x"), Question("mean", "t", "score"), {"t": 0.25})
    right = np.repeat([0.0, 4.0], [3000, 1000])
    assert fault_in_draws(right, grid) is None
    assert "another law" in fault_in_draws(np.repeat([0.0, 4.0], [2700, 1300]), grid)
    assert "impossible" in fault_in_draws(np.append(right, 3.9), grid)
    assert "not finite" in fault_in_draws(np.append(right, -np.inf), grid)
