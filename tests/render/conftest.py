"""Formulas and documents for the display tests."""

import random
from collections.abc import Callable

import mpmath
import pytest
import sympy as sp

from symgrad._base.value import Value
from symgrad._symbolic import functions as own
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Law, Mean
from symgrad._symbolic.steps import Calculation, Display, Grid, Prose, Section, Step

a, b, d, k, mu, x = sp.symbols("a b d k mu x", real=True)
sigma, s1, s2, eta, n = sp.symbols("sigma s_1 s_2 eta n", positive=True)
LEAVES = [a, b, k, mu, x, sigma, s1, *sp.symbols("W V_g x^+ learning_rate", real=True)]


class Normal(Law):
    pass


def _grow(rng: random.Random, depth: int, operators: bool) -> sp.Expr:
    def part() -> sp.Expr:
        return _grow(rng, depth - rng.choice([1, 1, 2]), operators)

    if depth <= 0:
        top, bottom = rng.choice([1, -1, 2, -3, 7, 12345]), rng.choice([1, 1, 2, 3, 1000, 3 * 10**9])
        return rng.choice([*LEAVES, *LEAVES, sp.pi, sp.sqrt(2), 1 / sp.sqrt(sp.pi), *[sp.Rational(top, bottom)] * 5])
    makers = [
        lambda: sp.Add(*(rng.choice([1, 1, -1, -2]) * part() for _ in range(rng.randint(2, 4)))),
        lambda: sp.Mul(*(part() for _ in range(rng.randint(2, 3)))),
    ] * 3 + [
        lambda: part() / (part() + rng.choice(LEAVES) ** 3),
        lambda: (part() + rng.choice(LEAVES) ** 3) ** rng.choice([2, 3, -1, -2]),
        lambda: (1 + rng.choice(LEAVES) ** 2 + own.relu(part())) ** sp.Rational(rng.choice([1, -1, 3, -5]), 2),
        lambda: rng.choice([sigma, 2 + k**2, sp.S(2)]) ** sp.sin(part() + x),
        lambda: rng.choice([sp.cos, sp.tanh, sp.atan, own.sigmoid])(part() + x) ** rng.choice([1, 2]),
        lambda: sp.exp(-(rng.choice(LEAVES) ** 2) / rng.choice([1, 2, 2 * sigma**2])) / sp.sqrt(2 * sp.pi),
        lambda: rng.choice([0, 1, -1, -2]) + rng.choice([sp.erf, sp.erfc])(rng.choice(LEAVES) * part() / sp.sqrt(2)),
    ]
    if operators:
        makers += [
            lambda: sp.exp(part() + x),
            lambda: sigma ** (part() + x),
            lambda: own.absolute(part() + x) * own.step(part() + k),
            lambda: Expectation(part(), (x, Normal(mu, sigma))),
            lambda: Mean(part()),
            lambda: sp.Integral(part(), (x, part(), sp.oo)),
            lambda: sp.Sum(part(), (b, 0, part())),
            lambda: own.pick(x, part(), part()),
        ]
    return rng.choice(makers)()


@pytest.fixture(scope="session")
def random_formula() -> Callable[..., sp.Expr]:
    """A formula from a seed. Without `operators`, it has a value wherever its symbols are positive."""
    return lambda seed, depth, operators=False: _grow(random.Random(seed), depth, operators)


@pytest.fixture(scope="session")
def value() -> Callable[..., Value]:
    def make(number: str, digits: int = 2, error: str = "0") -> Value:
        with mpmath.workdps(digits + 10):
            return Value(mpmath.mpf(number), mpmath.mpf(error), True, "formula", digits)

    return make


@pytest.fixture(scope="session")
def paper(value: Callable[..., Value]) -> Section:
    """A document with every kind of block, and formulas of the kind that the studies give."""
    law, i, y = Normal(mu, sigma), sp.Symbol("i"), sp.IndexedBase("y")
    name = sp.Function("Var")(sp.Symbol("g"))
    gradient = -2 * k * x * sp.exp(-k * x**2)
    second = (mu**2 + sigma**2 * s2) * s2 ** sp.Rational(-5, 2) * sp.exp(-2 * k * mu**2 / s2)
    variance = 4 * k**2 * (second - mu**2 / s1**3 * sp.exp(-2 * k * mu**2 / s1))
    where = ((s1, 1 + 2 * k * sigma**2), (s2, 1 + 4 * k * sigma**2))
    long = sp.expand((mu - k + sigma) ** 5)
    steps = (
        Step(Prose("definition"), Expectation(gradient**2, (x, law)) - Expectation(gradient, (x, law)) ** 2),
        Step(Prose("complete the square in {}, as σ² > 0; " * 3, x, x, long), variance.subs(where)),
        Step(Prose("expand"), sp.expand(variance.subs(where))),
    )
    formulas = [
        k**2 / 2 * (1 - sp.exp(-2 * k**2 * sigma**2) * sp.cos(2 * k * mu)) - k**2 * sp.sin(k * mu) ** 2,
        mu * sp.erfc(-mu / sigma / sp.sqrt(2)) / 2 + sigma * sp.exp(-(mu**2) / 2 / sigma**2) / sp.sqrt(2 * sp.pi),
        own.polygamma(1, a) * own.gamma(a + b) / own.loggamma(b) + sp.hyper([a], [b], -k) * sp.erfi(k),
        sp.Sum((y[i] - mu) ** 2, (i, 1, n)) / (2 * sigma**2)
        + IndefiniteIntegral(sp.Function("f")(b), b, sp.S.Zero, x, sp.oo) ** 2,
        sp.Derivative(Expectation(sp.Function("f")(x), (x, law)), mu) * sp.Derivative(long, k, 2),
        sp.Integral(long * sp.cos(k * x), (x, -sp.oo, sp.oo)) / (long + 1),
        sp.sqrt(long) + sigma**long + sp.exp(long) + sp.Integral(x, (x, 0, long)),
        sp.Piecewise((long, x > long), (x / 2, sp.And(x > 0, x < 1)), (0, True)),
        sp.Piecewise((x, x > 0), (x**2 / 2, True)),
        sp.Matrix([[1 - eta * k, eta], [(a + b * (a + k)) * (a + 1), sp.Rational(1, 3)]]),
        sp.Matrix(12, 12, lambda row, column: row * a + column),
        sp.Matrix([[long, 1]]),
        sp.Integer(7) ** 400 / sp.Integer(3) ** 300 * x,
        sp.Symbol("a_very_long_name_" * 9) ** 2 / sp.Symbol("W" * 70),
    ]
    numbers = (value("166.5", 50), value("-1.2e-9"), value("0", error="1e-30"), value("inf"))
    tables = (
        Grid(("Estimator", "Variance", "Value"), tuple(("measure-valued-coupled", variance, v) for v in numbers)),
        Grid(tuple(f"column {j}" for j in range(14)), ((value("1.5", 8),) * 14,) * 2),
        Grid(("Step", "Size"), tuple((j, f"-{j}e-7") for j in range(90))),
        Grid(("Name", "Formula"), (("long", sp.expand(long**3)),)),
    )
    return Section(
        Prose("The variance of the pathwise estimator for {} under {}", long, law),
        (
            Prose(
                "Let {} ∼ {}, with θ, η, σ² − 1 ≤ ±2, s₁ ≠ ∞ and f̄′. Then {} is {}.", x, law, long, value("0.1", 400)
            ),
            Calculation(name, steps),
            Display(name, variance, where),
            Display(long, variance, ((s1, long),)),
            Section(Prose("Tables"), tables),
            Section(Prose("Formulas"), tuple(Display(name, formula) for formula in formulas)),
        ),
    )


@pytest.fixture(scope="session")
def awkward_names() -> list[str]:
    return [
        "100% & more",
        r"\undefinedcommand{a}",
        "$x$ #1 ~^_",
        "}{",
        "^^5cundefinedcommand",
        "<b>bold</b>",
        "[link](target)",
        "*a* `b` | c",
        "two\n\nlines\x1b[0m\x00",
        "温度 😀 größe é\u0301 \u202e",
        "[1pt]",
    ]


@pytest.fixture(scope="session")
def awkward(awkward_names: list[str]) -> Section:
    """Each awkward name as a title, an item, a symbol, a function, a reason and a cell."""
    sections = []
    for name in awkward_names:
        symbol, words = sp.Symbol(name), Prose("{}", name)
        line = symbol**2 / sp.Function(name.replace("\x00", ""))(x) + 2**symbol
        blocks = (words, Calculation.start(symbol, words, line), Grid((name, symbol), ((name, line),)))
        sections.append(Section(words, blocks))
    return Section(Prose("Names"), tuple(sections))
