"""The oracle knows these values from paper, and the judge sees a wrong answer."""

import math

import numpy as np
import pytest

import symgrad as sg

from .generator import Program, Question
from .judging import expected, fault_in_draws, outcome_of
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


def test_draws_of_another_law_are_seen():
    with np.errstate(all="ignore"):
        (grid,) = estimator_grids(Program({"x": "Bernoulli(t)"}, "x"), Question("mean", "t", "score"), {"t": 0.25})
    right = np.repeat([0.0, 4.0], [3000, 1000])
    assert fault_in_draws(right, grid) is None
    assert "another law" in fault_in_draws(np.repeat([0.0, 4.0], [2700, 1300]), grid)
    assert "impossible" in fault_in_draws(np.append(right, 3.9), grid)
    assert "not finite" in fault_in_draws(np.append(right, -np.inf), grid)
