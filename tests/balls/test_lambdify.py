import mpmath
import numpy as np
import pytest
import sympy as sp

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
