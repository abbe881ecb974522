"""A sign is proved or unknown, and a bracket never loses its root."""

import pytest
import sympy as sp
from flint import arb, fmpq

from symgrad._balls.bracketing import crossing, narrow
from symgrad._balls.precision import working
from symgrad._balls.signs import Sign, UndecidedSign, classify, known_sign, sign_of
from symgrad._symbolic import functions as fn
from symgrad._symbolic.reading import read

MACHIN = "4*atan(1/5) - atan(1/239) - pi/4"  # zero, by an identity that the normal form does not know


def number(text):
    return fn.substitute(read(text), {})


@pytest.mark.parametrize(
    "text",
    [
        "log(6) - log(2) - log(3)",
        "exp(log(1.2) + 0.045)*exp(-0.045) - 1.2",
        "sigmoid(log(3/7)) - 0.3",
        "sigmoid(0.4) + sigmoid(-0.4) - 1",
        "softplus(2) - softplus(-2) - 2",
        "tanh(log(3)/2) - 0.5",
        "cosh(3)**2 - sinh(3)**2 - 1",
        "sin(1)**2 + cos(1)**2 - 1",
        "sin(2*e) - 2*sin(e)*cos(e)",
        "erf(0.3) + erfc(0.3) - 1",
        "sqrt(3 + 2*sqrt(2)) - 1 - sqrt(2)",
        "gamma(10/3) - 28/27*gamma(1/3)",
        "digamma(4/3) - digamma(1/3) - 3",
        "loggamma(101) - loggamma(100) - log(100)",
        "sqrt(log(4) - 2*log(2))",
        "step(log(4) - 2*log(2))",
    ],
)
def test_a_tie_is_proved(text):
    assert classify(number(text)) is Sign.ZERO


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("1 - tanh(2000)", Sign.POSITIVE),
        ("tanh(1e6) - 1", Sign.NEGATIVE),
        ("log(6) - log(2) - log(3) + exp(-100000)", Sign.POSITIVE),
        ("1/(1 - sigmoid(1e5))", Sign.POSITIVE),
        ("1/(log(4) - 2*log(2))", Sign.NOT_REAL),
        ("log(sigmoid(3) - 0.99)", Sign.NOT_REAL),
        (MACHIN, Sign.UNKNOWN),
        (f"step({MACHIN})", Sign.UNKNOWN),
    ],
)
def test_what_is_near_zero_is_not_taken_for_it(text, sign):
    assert classify(number(text)) is sign


def test_an_unknown_sign_is_refused():
    with pytest.raises(UndecidedSign, match="neither proved"):
        sign_of(number(MACHIN))
    assert sign_of(sp.nan) is None


@pytest.mark.parametrize(
    ("function", "low", "high", "root"),
    [
        (lambda x: 2 - x * x, 0, 10**9, lambda: arb(2).sqrt()),
        (lambda x: x.exp() - arb(1) / 10**6, -100, 5, lambda: -arb(10**6).log()),
        (lambda x: (8 * x - 1) ** 3, -1, 1, lambda: arb(0.125)),
        (lambda x: arb.pos_inf() if 3 * x > 1 else arb.neg_inf(), 0, 1, lambda: arb(1) / 3),
    ],
)
def test_a_bracket_closes_on_its_root(function, low, high, root):
    with working(300):
        a, b = narrow(lambda x: function(arb(x)), fmpq(low), fmpq(high), 100)
        assert a <= root() <= b and b - a <= abs(root()) / 2**100


def test_a_smooth_root_takes_few_steps():
    points = []
    low, high = crossing(lambda x: points.append(x) or (x**3 < 5, 5 - x**3), fmpq(1, 10), 200)
    assert low**3 < 5 < high**3 and high - low < low / 2**200 and len(points) < 25


def test_sympy_does_not_take_a_number_with_one_of_our_functions_for_zero():
    """The factor 1 − share is 0 at the two bits with which SymPy probes a sign."""
    share = 2 * sp.E / (1 + 2 * sp.E)
    number = (1 - fn.held_log(1 + 2 * sp.E)) * (1 - share) - share
    assert number.is_zero is None and known_sign(number) == -1
