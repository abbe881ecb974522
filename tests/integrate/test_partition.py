"""Signs from ranges, and zeros that have no formula. The roots are held against mpmath's."""

import mpmath
import pytest
import sympy as sp

import symgrad as sg
from symgrad._balls.compiled import value_of
from symgrad._balls.precision import exclusive
from symgrad._integrate.convergence.partition import pieces
from symgrad._integrate.convergence.ranges import range_over
from symgrad._integrate.convergence.zeros import zeros
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.reading import read

X = symbol("x")
mp = mpmath.mp.clone()
mp.dps = 50


@pytest.mark.parametrize(
    ("text", "signs"),
    [
        ("1 - 0.3*sigmoid(x) - 0.7*sigmoid(2*y)", {1}),
        ("0.3*exp(-(x + 1)**2/2) + 0.7*exp(-(x - 2)**2/2)", {1}),
        ("atan(x) - pi/2", {-1}),
        ("1 - exp(-exp(x))", {1}),
        ("erf(1 - x) - erf(-x)", {1}),
        ("sigmoid(x - 1) - sigmoid(x)", {-1}),
        ("1 - exp(-x**2)", {0, 1}),
        ("1 - clip(x, 0, 1)", {0, 1}),
        ("1 + cos(x)", {0, 1}),
        ("0.999 - sigmoid(x)", {-1, 0, 1}),
        ("1/(tanh(x) - 1)", {-1}),
    ],
)
def test_the_signs_that_the_ranges_of_the_parts_allow(text, signs):
    assert range_over(read(text), {}).signs == signs


@pytest.mark.parametrize(
    ("text", "function", "near"),
    [
        ("x - cos(x)", lambda x: x - mp.cos(x), [0.7]),
        ("x**5 - x - 1", lambda x: x**5 - x - 1, [1.2]),
        ("exp(x) - 3*x", lambda x: mp.exp(x) - 3 * x, [0.6, 1.5]),
        ("cos(x) - x/5", lambda x: mp.cos(x) - x / 5, [-3.8, -2, 1.3]),
        ("softplus(x) + x/1e30 - 1e20", lambda x: x + x / 10**30 - 10**20, [1e20]),
        ("x**4 - x*sin(x) + 3", None, []),
        ("sqrt(1 + x**2) - x", None, []),
    ],
)
def test_zeros_with_no_formula_are_all_found(text, function, near):
    with exclusive("The test"):
        found = [mp.mpf(value_of(zero, 40).value) for zero in zeros(read(text), X, -sp.oo, sp.oo)]
    assert len(found) == len(near)
    assert all(abs(zero / mp.findroot(function, start) - 1) < 1e-39 for zero, start in zip(found, near, strict=True))


@pytest.mark.parametrize("text", ["x - sin(x)", "exp(x) - 1 - x", "log(1 + x**2) - x**2"])
def test_a_multiple_zero_is_exact(text):
    with exclusive("The test"):
        assert zeros(read(text), X, -sp.oo, sp.oo) == [0]


def test_two_kinks_at_one_isolated_root_make_one_cut():
    with exclusive("The test"):
        left, right = pieces(read("relu(x - cos(x)) + step(2*cos(x) - 2*x)"), X, -sp.oo, sp.oo)
    assert (left.expr, right.expr) == (1, X - sp.cos(X))


@pytest.mark.slow
def test_the_clipped_objective_of_ppo(agree):
    ratio = "exp(mu*x - mu**2/2)"
    gradient = sg.Problem("Normal(0, 1)", f"min({ratio}*x, clip({ratio}, 0.8, 1.2)*x)").gradient("mu")
    mu = mp.mpf("0.3")
    low, high = ((mp.log(level) + mu**2 / 2) / mu for level in ("0.8", "1.2"))  # it is not clipped between these
    agree(gradient.evaluate({"mu": 0.3}), mp.quad(lambda x: x * (x - mu) * mp.npdf(x - mu), [low, high]), 15)
    agree(gradient.evaluate({"mu": 0}), 1, 15)


@pytest.mark.parametrize(
    ("cost", "truth"),
    [("x**2*(cos(x) + 0.999)", None), ("x**2*(cos(x) + 1)", mpmath.inf), ("x**2*(1 + cos(x)) - abs(x)**1.5", None)],
)
def test_the_sign_of_an_oscillating_tail_is_not_guessed(cost, truth):
    mean = sg.Problem("Cauchy(0, 1)", cost).expectation()
    if truth is None:
        with pytest.raises(sg.NoAnswer, match="undefined"):
            mean.evaluate()
    else:
        assert mean.evaluate().value == truth


def test_the_advice_of_an_undecided_refusal_works():
    with pytest.raises(sg.NoAnswer, match="clip"):
        sg.Problem("Normal(0, 1)", "log(abs(sin(x**2)))").expectation().evaluate(digits=4)
    clipped = sg.Problem("Normal(0, 1)", "log(clip(abs(sin(x**2)), 0.1, 1))").expectation().evaluate(digits=4)
    grid = [k / 500 for k in range(3000)]
    truth = sum(mpmath.fp.log(max(abs(mpmath.fp.sin(x * x)), 0.1)) * mpmath.fp.npdf(x) for x in grid[1:]) / 250
    assert float(clipped) == pytest.approx(truth + mpmath.fp.log(0.1) * mpmath.fp.npdf(0) / 500, rel=1e-3)


def test_a_kink_that_comes_back_is_put_on_its_branch_again():
    with exclusive("The test"):
        found = pieces(read("max(max(x, 1), 1)"), X, -sp.oo, sp.oo)
    assert [(piece.expr, piece.high) for piece in found] == [(1, 1), (X, sp.oo)]
    root = sg.Problem("Exponential(rate=1)", "sqrt(relu(relu(k*exp(x) - 1)))").expectation().evaluate({"k": 1}, 8)
    assert float(root) == pytest.approx(float(mp.pi / 2), rel=1e-7)
