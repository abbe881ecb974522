"""A Value formats, compares and computes like a number, without gaining or losing a digit."""

import decimal
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import symgrad as sg
from symgrad._base.value import with_error


def value(text, digits=15):
    return sg.Problem("Bernoulli(1)", text).expectation().evaluate(digits=digits)


@pytest.mark.parametrize(
    ("text", "digits", "spec", "shown"),
    [
        ("10/9", 30, ".25f", "1." + "1" * 25),
        ("10/9", 5, ".25f", "1.1111"),
        ("10/9", 5, ".20e", "1.1111e+00"),
        ("-10/9", 5, ".20g", "-1.1111"),
        ("1/3", 4, ".9%", "33.33%"),
        ("366e-352", 15, ".3e", "3.660e-350"),
        ("366e-352", 15, "g", "3.66e-350"),
        ("1e30/3", 4, ".2f", "3.333e+29"),
        ("1e7/9", 15, ".3", "1.11e+06"),
        ("366e-352", 15, ".5", "3.66e-350"),
        ("1e7/9", 9, "+,", "+1,111,111.11"),
    ],
)
def test_a_format_shows_the_values_own_digits_and_none_past_them(text, digits, spec, shown):
    assert format(value(text, digits), spec) == shown


@pytest.mark.parametrize(
    "spec", [".3f", "12.2e", "<9.3g", "+011.2f", ",.1f", "*^14.1%", ".0f", "E", " .2G", "#.3g", ".0e"]
)
def test_a_short_format_is_that_of_a_float(spec):
    for text in ("12345.678", "-0.00012345678", "0.99996", "2", "0"):
        assert format(value(text), spec) == format(float(text), spec)


def test_a_zero_shows_no_place_that_its_error_could_change():
    zero, rough = (sg.Value(mpmath.mpf(0), mpmath.mpf(error), False, "quadrature", 1) for error in ("3e-5", 3))
    assert [f"{zero:.2f}", f"{zero:.9f}", f"{zero:.9%}", f"{rough:.2f}"] == ["0.00", "0.0000", "0.00%", "0 ± 3.0"]


def test_it_compares_like_a_number():
    third, tiny = value("1/3"), value("exp(-1000)")
    assert third == Fraction(1, 3) and third == 1 / 3 and third != 0.3333 and third == value("2/6", 30)
    assert 0.3 < third <= third < 1 and sorted([third, tiny]) == [tiny, third] and tiny > 0 and tiny != 0.0
    assert third != "1/3" and not third < float("nan") and third < float("inf") and hash(value("2")) == hash(2)


def test_arithmetic_carries_the_error():
    third = value("1/3", 20)
    assert str(2 * third + 1) == "1.6666666666666666667" and 1 / third == 3 and np.float64(3) * third == 1
    assert str(third**0.5) == "0.57735026918962576451" and abs(-third) == third and int(3 * third) == 1
    rough = sg.Value(mpmath.mpf(1), mpmath.mpf("1e-6"), False, "quadrature", 5)
    gap = rough - 0.999
    assert (str(gap), gap.proven, (rough - 1).value, (third + rough).digits) == ("0.0010", False, 0, 5)
    with pytest.raises(ArithmeticError):
        1 / (rough - 1)


@pytest.mark.parametrize(
    ("number", "error", "shown"),
    [
        (9.87654, 4e-4, "9.877"),
        (9.87654, 9e-4, "9.88"),  # a fourth digit could be off by more than one
        (-1.23456, 0.0, "-1.2346"),
        (1e300, 1e-300, "1.0000e+300"),
        (1.0, 0.04, "1"),
        (1.0, 0.1, "0 ± 1.1"),
        (0.0, 0.0, "0"),
    ],
)
def test_an_error_leaves_the_digits_that_it_cannot_move_by_half_a_unit(number, error, shown):
    assert str(with_error(number, error, 5, proven=False, method="quadrature")) == shown


def test_the_decimal_context_changes_no_digit():
    value = sg.Problem("Uniform(0, 1)", "2*x**2").expectation().evaluate()
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_DOWN, traps=[decimal.Inexact, decimal.Rounded]):
        assert [format(value, spec) for spec in (".4f", ".3e", ".5g", ".1%")] == [
            "0.6667",
            "6.667e-01",
            "0.66667",
            "66.7%",
        ]


@pytest.mark.parametrize("legacy", ["1.13", "1.25"])
def test_numpys_print_options_change_no_digit(legacy):
    mean, long, short = sg.Problem("Normal(t, 1)", "x").expectation(), 0.1234567890123456, 1234567.8
    with np.printoptions(legacy=legacy, precision=3):
        assert float(mean.evaluate({"t": np.float64(long)}, digits=20)) == long
        assert mean.sweep({"t": np.float32([short])}).tolist() == [short]
        assert float(mean.evaluate({"t": 0}) + np.float64(long)) == long
        for column, number in ((np.float32([short]), short), (np.array([np.float64(long)], dtype=object), long)):
            model = sg.Regression([1], column, prior_variance=np.inf, noise_variance=1)
            assert float(model.posterior(digits=20).mean[0]) == number
