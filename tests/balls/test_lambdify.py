import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symgrad as sg
from symgrad._balls.lambdify import lambdified

K, E = sp.symbols("k e")


def test_mpmath_gets_every_digit_however_the_formula_cancels():
    function = lambdified((1 - sp.exp(-(K**2))) / E + sp.Max(K, 0) / 3, [K, E], "mpmath")
    with mpmath.workdps(40):
        assert function(mpmath.mpf("-1e-60"), e=4) == pytest.approx(mpmath.mpf("2.5e-121"), rel=1e-38, abs=0)
        assert function(1, 1) == pytest.approx(1 - 1 / mpmath.e + mpmath.mpf(1) / 3, rel=1e-38, abs=0)
    assert mpmath.isnan(function(1, 0))


def test_numpy_takes_the_cases_of_a_formula():
    formula = sg.Problem("Uniform(0, 1)", "relu(x - k)").expectation().formula
    assert lambdified(formula, [K], "numpy")([-1, 0, 0.5, 1, 2]).tolist() == [1.5, 0.5, 0.125, 0, 0]


def test_a_wrong_call_is_explained():
    with pytest.raises(sg.InputError, match="one value for each of: k"):
        lambdified(K, [K], "numpy")(1, 2)
    with pytest.raises(sg.InputError, match="Unknown module"):
        lambdified(K, [K], "torch")
    assert lambdified(sp.pi, [K], "numpy")(np.zeros(3)).shape == (3,)


def test_mpmath_takes_the_right_side_of_a_tie():
    above = sg.Problem("Bernoulli(1/2)", "1 + (x/10 > k)").expectation().lambdify()
    assert above(0.1) == 1
    assert sg.Problem("Bernoulli(1/2)", "x*(k/3 >= -1/3)").expectation().lambdify()(mpmath.mpf(-1)) == 0.5


@pytest.mark.parametrize("module", ["mpmath", "numpy"])
def test_a_sum_over_a_large_group_with_a_tie_among_its_terms(module):
    loss = "stop(mean(f) > c)*log_p"
    mean = sg.Problem("Bernoulli(p)", "x").estimator("surrogate", wrt="p", loss=loss, samples=120).mean()
    n = np.arange(37, 121)
    expected = stats.binom.pmf(n, 120, 0.3) @ (n / 120 - 0.3) / 0.21
    assert float(mean.lambdify(module)(p=0.3, c=0.3)) == pytest.approx(expected, rel=1e-12)


def test_numpy_takes_a_function_that_has_no_floats():
    largest = sg.Problem({"z[100]": "Binomial(5, p)"}, "max(z)").expectation().lambdify("numpy")
    p = np.array([0.01, 0.3, np.nan])
    expected = 5 - sum(stats.binom.cdf(k, 5, p) ** 100 for k in range(5))
    assert largest(p) == pytest.approx(expected, rel=1e-12, nan_ok=True)
