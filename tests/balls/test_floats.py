"""Floating-point evaluation: its bound on the rounding, against ball arithmetic, and the widths of a long double."""

from fractions import Fraction
from types import SimpleNamespace

import flint
import mpmath
import numpy as np
import pytest
import sympy as sp
from flint import arb

import symgrad as sg
from symgrad._balls.compiled import BallFunction
from symgrad._balls.floats import FloatFunction, ball_of_float
from symgrad._symbolic import functions as fn

A, B, X = sp.symbols("a b x", real=True)
SEVERAL = [
    A**X,
    fn.held_power(A, X),
    fn.ratio(A, X),
    fn.logaddexp(A, X),
    fn.normal_mass(A, X),
    fn.binomial(A, X),
    fn.besseli(A, X),
    fn.uppergamma(A, X),
    sp.lowergamma(A, X),
    sp.betainc(A, B, 0, X / (1 + X)),
    *(fn.polygamma(order, X) for order in (0, 1, 2, 5)),
]
KNOWN = {node.func for node in SEVERAL} | {sp.sqrt}
SINGLE = [f(X) for f in fn.ENTRIES if fn.ENTRIES[f].floats and f not in KNOWN and not issubclass(f, fn.Kink | fn.pick)]
NODES = [*SEVERAL, *SINGLE, sp.sqrt(X), X**7, X**-12, sp.exp(X) - 1, sp.log(1 + X)]


def arguments(rng, count):
    """Of every size and of ordinary size, a fifth of them whole and a fifth negative."""
    sizes = np.where(rng.random(count) < 0.5, 10 ** rng.uniform(-8, 7, count), 10 ** rng.uniform(-1, 2.5, count))
    return np.where(rng.random(count) < 0.2, np.ceil(sizes), sizes) * rng.choice([1, 1, 1, 1, -1], count)


def worst_share_of_the_bound(node, dtype, count, seed):
    rng, symbols = np.random.default_rng(seed), sorted(node.free_symbols, key=str)
    columns = [arguments(rng, count) for _ in symbols]
    if node.has(fn.besseli, fn.uppergamma, sp.lowergamma, sp.betainc):  # past this Arb takes seconds
        columns = [np.fmod(column, 60 if node.has(sp.betainc) else 3000) for column in columns]
    program = FloatFunction(symbols, [node], dtype)
    ((values, bounds),) = program.with_errors([column.astype(dtype) for column in columns], [0] * len(columns))
    truth, shares = BallFunction(symbols, [node]), []
    with flint.ctx.workprec(400):
        for i in np.flatnonzero(np.isfinite(values) & np.isfinite(bounds)):
            point = [float(column[i]) for column in columns]
            if (exact := truth(*map(arb, point))[0]).rel_accuracy_bits() > 130:
                shares.append((float(abs(exact - ball_of_float(values[i])) / ball_of_float(bounds[i])), point))
    assert dtype is not np.float64 or len(shares) > count / 10
    return max(shares, default=(0, None))


@pytest.mark.parametrize("node", NODES, ids=str)
@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_the_bound_covers_each_functions_own_error(node, count):
    for dtype in (np.float64, np.longdouble):
        share, point = worst_share_of_the_bound(node, dtype, count, seed=count)
        assert share <= 1, point


def test_a_constant_that_rounds_to_a_whole_number_is_not_exact():
    (bound,) = FloatFunction([X], [X - 1 - sp.Rational(1, 10**30)]).rounding(np.array([1.0]))
    assert bound > 1e-30


def test_a_sweep_of_a_large_binomial_has_its_digits():
    mean = sg.Problem("Normal(0, 1)", "binomial(n, 20)*(1 + tanh(x))").expectation()
    counts = [10**6, 10**6 + 1]
    found = mean.sweep({"n": counts}, digits=12, method="quadrature")
    assert found == pytest.approx([float(sp.binomial(n, 20)) for n in counts], rel=5e-13)


@pytest.mark.parametrize("bits", [53, 64, 113])
def test_a_long_double_of_each_width_goes_in_and_out_whole(bits, monkeypatch):
    class LongDouble(Fraction):
        """A stand-in, since a machine has only one of the widths."""

        def __new__(cls, text):
            return super().__new__(cls, *mpmath.libmp.to_rational(mpmath.libmp.from_str(text, bits, "n")))

    widths = {LongDouble: SimpleNamespace(nmant=bits - 1, eps=2.0 ** (1 - bits), tiny=0.0)}
    monkeypatch.setattr(np, "finfo", widths.get)
    for number in (sp.pi, sp.Rational(1, 10), sp.exp(-40) / 3, 1 - sp.cos(sp.Rational(1, 10**9))):
        (rounded,) = FloatFunction([], [number], LongDouble)()
        exact = sp.Rational(rounded.numerator, rounded.denominator)
        assert abs((exact / number - 1).evalf(10, maxn=300)) <= 2.0**-bits
        back = ball_of_float(rounded)
        mantissa, exponent = map(int, back.man_exp())
        assert back.is_exact() and mantissa * sp.Integer(2) ** exponent == exact


def test_a_doubtful_jump_keeps_its_error_under_a_square():
    x = sp.Symbol("x", real=True)
    (error,) = FloatFunction([x], [(fn.step(3 * x - sp.Rational(9, 10)) - 1) ** 2]).rounding(np.array([0.3, 0.5]))
    assert error[0] >= 1 and error[1] < 1e-15


def test_a_whole_number_is_recognised_in_floats():
    problem = sg.Problem("Bernoulli(1/2)", "x*max(log_prob(Bernoulli(1/4), t), -2)")
    expected = np.array([np.log(1 / 4), -2, np.log(3 / 4)]) ** 2 / 4
    assert problem.variance().sweep({"t": [1, 0.5, 0]}, digits=7) == pytest.approx(expected)
    assert problem.variance().lambdify("numpy")(t=[1, 0.5, 0]) == pytest.approx(expected)
