"""What users type, what they may not, and how the library behaves inside their programs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp

import symgrad as sg

PROBLEM = sg.Problem("Normal(mu, sigma)", "cos(k*x)")
AT = {"mu": 1, "sigma": 1, "k": 2}


def mean(cost, **at):
    return sg.Problem("Normal(1, 1)", cost).expectation().evaluate(at, 30)


@pytest.mark.parametrize(
    ("cost", "at", "expected"),
    [
        ("2^3^2 − 2*x^2", {}, 508),
        ("-2**2 + .7e1", {}, 3),
        (
            "lambda*gamma*N*beta*λ*E*I + gamma(3)",
            dict.fromkeys(["lambda", "gamma", "N", "beta", "λ", "E", "I"], 2),
            130,
        ),
        ("log(e) + cos(pi) + 0.1*10", {}, 1),
        ("max(0, 1, 2) +\n step(0)", {}, 2),
    ],
)
def test_text_means_what_a_person_means(cost, at, expected):
    assert mean(cost, **at).value == expected


@pytest.mark.parametrize(
    "tenth",
    [0.1, "0.1", "1/10", "1e-1", Fraction(1, 10), Decimal("0.1"), np.float32(0.1), sp.Rational(1, 10), sp.Float(0.1)],
)
def test_numbers_are_exact_on_entry(tenth):
    assert str(mean("k", k=tenth)) == "0.1" + "0" * 29


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.Problem("Normal(0, -1)", "x"), "std must be positive"),
        (lambda: PROBLEM.expectation().evaluate(AT | {"sigma": 0}), "sigma = 0.*std must be positive"),
        (lambda: PROBLEM.expectation().sweep(AT | {"sigma": [1, -1]}), "sigma = -1"),
        (lambda: PROBLEM.expectation().evaluate({"mu": 1, "sigma": 1}), "No value is given for k"),
        (lambda: PROBLEM.expectation().evaluate(AT | {"k": float("nan")}), "finite number"),
        (lambda: PROBLEM.expectation().evaluate(AT, method="exact"), "Unknown method"),
        (lambda: PROBLEM.gradient("tau"), "appears nowhere"),
        (lambda: PROBLEM.estimator("pathwize", wrt="mu"), "Did you mean 'pathwise'"),
        (lambda: PROBLEM.estimator("pathwise", wrt="mu", baseline=1), "Unknown option"),
        (lambda: PROBLEM.estimator("score", wrt="mu", baseline="x"), "must be constant"),
        (lambda: PROBLEM.estimator("arm", wrt="mu"), "Bernoulli"),
        (lambda: PROBLEM.estimator("surrogate", wrt="mu"), "needs the option loss"),
        (lambda: sg.Problem("Gamma(a, rate=1)", "x").estimator("measure-valued", wrt="a"), "No measure-valued"),
        (lambda: sg.Problem("Binomial(n, p)", "x").gradient("n"), "whole number"),
        (lambda: sg.Problem("Gamma(2, 3)", "x"), "rate=.*scale="),
        (lambda: sg.Problem("Geometric(0.5)", "x"), "start=0"),
        (lambda: sg.Problem("Categorical(probs=[0.5, 0.6])", "x"), "add up to 1"),
        (lambda: sg.Problem("Gauss(0, 1)", "x"), "Unknown measure"),
        (lambda: mean("foo(x)"), "Unknown function"),
        (lambda: mean("2x"), r"2\*x"),
        (lambda: mean("x/0"), "not a real number"),
        (lambda: mean("log(k)", k=-1), "must be a real number"),
        (lambda: mean("9**9**9"), "limit"),
        (lambda: mean("(x**1000)**1000"), "limit"),
        (lambda: mean("x+" * 20_000 + "x"), "limit"),
        (lambda: mean("sin(" * 50 + "x" + ")" * 50), "limit"),
        (lambda: mean("1e999999999"), "limit"),
        (lambda: PROBLEM.expectation().evaluate(AT, digits=10**6), "1,000"),
        (lambda: PROBLEM.expectation().sweep(AT | {"mu": np.ones((10**5, 1)), "k": np.ones(10**5)}), "limit"),
    ],
)
def test_bad_input_is_refused_with_the_reason(call, message):
    with pytest.raises(sg.InputError, match=message):
        call()


def test_text_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    for text in (f"__import__('pathlib').Path('{marker}').touch()", f"open('{marker}', 'w')", "x.__class__"):
        with pytest.raises(sg.InputError):
            mean(text)
    assert not marker.exists()


def test_huge_arguments_are_not_written_out(agree):
    with mpmath.workdps(60):
        agree(mean("gamma(10**8)*k**n", k=3, n=10**9), mpmath.gamma(10**8) * mpmath.mpf(3) ** 10**9, 40)


def test_threads_get_their_own_digits(agree):
    def work(digits):
        quantity = sg.Problem("Normal(mu, sigma)", f"cos(k*x) + {digits}").expectation()
        return quantity.evaluate(AT, digits, ("formula", "quadrature", "certified")[digits % 3])

    with mpmath.workdps(5), ThreadPoolExecutor(4) as pool:
        values = list(pool.map(work, range(10, 50, 4)))
        assert mpmath.mp.dps == 5
    with mpmath.workdps(70):
        for value in values:
            agree(value, mpmath.cos(2) * mpmath.exp(-2) + value.digits, 65)


def test_a_quantity_survives_pickling_and_shows_as_mathematics():
    variance = PROBLEM.estimator("measure-valued-coupled", wrt="sigma").variance()
    assert pickle.loads(pickle.dumps(variance)).formula == variance.formula
    assert r"\cos" in variance._repr_latex_() and r"\cos" in PROBLEM._repr_markdown_()


@pytest.mark.parametrize("cost", ["-erfc(1e200)", "A/erfc(1e200)"])
def test_a_constant_that_overflows_is_refused(cost):
    with pytest.raises(sg.InputError, match="too large"):
        sg.Problem("Normal(0, 1)", cost)
