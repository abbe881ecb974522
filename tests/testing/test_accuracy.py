"""Values held against a quantity point by point."""

import mpmath
import numpy as np
import pytest

import symgrad as sg
from symgrad._gradients.evaluation import implicit_derivative
from symgrad.testing import Inconclusive, assert_accurate

SQUARE = sg.Problem("Normal(m, s)", "x**2").expectation()
M, S = np.linspace(1, 2, 5)[:, None], np.array([0.3, 0.7, 1.1])
AT, EXACT = {"m": M, "s": S}, M**2 + S**2


@pytest.mark.parametrize(("kind", "caught"), [(np.float64, 1e-10), (np.float32, 1e-4), (np.float16, 1e-2)])
def test_the_tolerance_follows_the_type(kind, caught):
    passed = assert_accurate(EXACT.astype(kind), SQUARE, AT)
    assert passed.points == 15 and passed.digits_lost < 0.5 and "Passed at 15 points" in repr(passed)
    with pytest.raises(AssertionError, match="15 of 15 points fail"):
        assert_accurate((EXACT * (1 + caught)).astype(kind), SQUARE, AT)
    assert assert_accurate((EXACT * (1 + caught)).astype(kind), SQUARE, AT, rtol=2 * caught).error == pytest.approx(
        caught, rel=0.1
    )


def test_a_failure_gives_the_count_the_worst_point_and_the_digits_lost():
    values = EXACT.copy()
    values[0, 0] *= 1 + 1e-8
    values[2, 1] *= 1 + 1e-6
    words = r"(?s)2 of 15 points fail.*index \(2, 1\), where m = 1\.5, s = 0\.7.*2\.74,.*1e-06, so 9\.7 of"
    with pytest.raises(AssertionError, match=words):
        assert_accurate(values, SQUARE, AT)
    values[4, 2], values[1, 1] = np.nan, -1
    with pytest.raises(AssertionError, match=r"(?s)4 of 15.*\(4, 2\).*observed nan.*1 has the wrong sign"):
        assert_accurate(values, SQUARE, AT)


def test_zero_underflow_and_overflow():
    mean = sg.Problem("Normal(m, 1)", "x").expectation()
    assert assert_accurate(np.float32([0, 0, np.inf]), mean, {"m": [0, 1e-50, 1e50]}).points == 3
    with pytest.raises(AssertionError, match="atol"):
        assert_accurate(1e-17, mean, {"m": 0})
    assert assert_accurate(1e-17, mean, {"m": 0}, atol=1e-15).worst == {"m": 0}


def test_the_code_is_judged_at_the_binary_value_that_it_saw():
    x = 1 - np.geomspace(1e-15, 1e-3, 70)
    derivative = sg.Problem("Beta(1, b)", "x").sample_derivative("b")  # F is 1 − (1 − x)**b
    values = (1 - x) * np.log1p(-x) / 2
    assert np.abs(values / derivative.sweep({"b": 2, "x": x}) - 1).max() > 1e-4
    assert assert_accurate(values, derivative, {"b": 2, "x": x}).points == 70


def test_a_point_without_an_exact_value_gives_no_verdict_unless_another_fails():
    mean = sg.Problem("StudentT(n, 1, 1)", "x").expectation()
    with pytest.raises(Inconclusive, match="1 of the points"):
        assert_accurate([1.0, 1.0], mean, {"n": [1, 3]})
    with pytest.raises(AssertionError, match="1 of 2"):
        assert_accurate([1.0, 1.1], mean, {"n": [1, 3]})


def reference(a, b, x):
    """−∂F/p for Gamma(a) or Beta(a, b), by mpmath's quadrature over the upper tail."""
    with mpmath.workdps(30):
        a, x = mpmath.mpf(repr(a)), mpmath.mpf(repr(x))
        centre = mpmath.digamma(a) - (mpmath.digamma(a + b) if b else 0)

        def log_density(t):
            return (a - 1) * mpmath.log(t) + ((b - 1) * mpmath.log1p(-t) if b else -t)

        width = mpmath.sqrt(a + 1) * (mpmath.sqrt(b) / (a + b) ** 1.5 if b else 1)
        breaks = sorted({x, 10 * x if x < width / 10 else x, *(x + k * width for k in (1, 4, 12, 70))})
        return float(
            mpmath.quad(lambda t: (mpmath.log(t) - centre) * mpmath.exp(log_density(t) - log_density(x)), breaks)
        )


@pytest.mark.parametrize(
    ("a", "b", "x"),
    [
        (1e-3, 0, [1e-4, 0.5]),
        (1000, 0, [950.0, 1010.0]),
        (1e6, 0, [999e3, 1003e3]),
        (5, 1e5, [2e-5, 9e-5]),
        (1e6, 1e6, [0.4999, 0.501]),
    ],
)
def test_derivatives_of_draws_come_by_one_rule_at_any_shape(monkeypatch, a, b, x):
    found, call = [], implicit_derivative.ImplicitDerivative.__call__
    monkeypatch.setattr(
        implicit_derivative.ImplicitDerivative, "__call__", lambda *args: found.append(call(*args)) or found[-1]
    )
    derivative = sg.Problem(f"Beta(a, {b})" if b else "Gamma(a, rate=1)", "x").sample_derivative("a")
    assert_accurate([reference(a, b, each) for each in x], derivative, {"a": a, "x": x}, rtol=1e-14)
    assert np.isfinite(found[0]).all()


@pytest.mark.parametrize(
    ("values", "quantity", "at", "options", "words"),
    [
        (EXACT.T, SQUARE, AT, {}, r"shape \(3, 5\), but m has \(5, 1\)"),
        (1.0, SQUARE, AT, {}, "one value for each point"),
        ([], SQUARE, {"m": 1, "s": 1}, {}, "no values"),
        (EXACT, SQUARE, {"m": M}, {}, "No value is given for s"),
        (EXACT, SQUARE, {"m": M, "s": -S}, {}, "must be positive"),
        (EXACT, SQUARE, AT, {"rtol": -1}, "rtol"),
        (EXACT, SQUARE, AT, {"atol": None}, "atol"),
        (EXACT, "x**2", AT, {}, "must be a quantity"),
    ],
)
def test_bad_input(values, quantity, at, options, words):
    with pytest.raises(sg.InputError, match=words):
        assert_accurate(values, quantity, at, **options)
