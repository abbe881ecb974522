"""Formulas look as a person writes them."""

import pytest
import sympy as sp

from symgrad._render import latex, text
from symgrad._symbolic import functions as own
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Law, Mean
from symgrad._symbolic.steps import Prose

a, b, d, k, mu, p, t, x, z, theta, g = sp.symbols("a b d k mu p t x z theta g", real=True)
sigma, s1, s2, eta, n = sp.symbols("sigma s_1 s_2 eta n", positive=True)
f, root2, i = sp.Function("f"), sp.sqrt(2), sp.Symbol("i")
A = sp.MatrixSymbol("A", 2, 2)
MANY = sp.symbols("x1:9")


class Categorical(Law):
    def label(self):
        return "Categorical", [("probs", sp.Tuple(*self.args))]


LAW = Categorical(p, 1 - p)
SECOND = (mu**2 + sigma**2 * s2) * s2 ** sp.Rational(-5, 2) * sp.exp(-2 * k * mu**2 / s2)
WRITTEN = {
    "4k²[(μ² + σ²s₂)·s₂^(−5/2)·exp(−2kμ²/s₂) − μ²·exp(−2kμ²/s₁)/s₁³]": 4
    * k**2
    * (SECOND - mu**2 / s1**3 * sp.exp(-2 * k * mu**2 / s1)),
    "1 + 2kσ²": 2 * k * sigma**2 + 1,
    "μ − k": mu - k,
    "n − 1": n - 1,
    "p(1 − p)": -p * (p - 1),
    "1 + 2x − x²": 1 + 2 * x - x**2,
    "d⁴/σ² + 14d² + 15σ²": d**4 / sigma**2 + 14 * d**2 + 15 * sigma**2,
    "μ⁴ + 6μ²σ² + 3σ⁴": mu**4 + 6 * mu**2 * sigma**2 + 3 * sigma**4,
    "(16/π − 4)d²": (16 / sp.pi - 4) * d**2,
    "θ − ηg + z√(2η)": theta - eta * g + sp.sqrt(2 * eta) * z,
    "k·exp(−k²σ²)·sin²(kμ)": k * sp.sin(k * mu) ** 2 * sp.exp(-(k**2) * sigma**2),
    "1/(σ√(2π))": 1 / (sigma * sp.sqrt(2 * sp.pi)),
    "√(π/a)": sp.sqrt(sp.pi / a),
    "√a·√b": sp.sqrt(a) * sp.sqrt(b),
    "k(Φ(b) − Φ(a))": k * own.normal_mass(a, b),
    "Φ(b)² + Φ(−a)": own.normal_mass(-sp.oo, b) ** 2 + own.normal_mass(a, sp.oo),
    "ax/(b + 1)": x * own.ratio(a, b + 1),
    "x·exp(−a)": x * own.held_exp(-a),
    "2Φ(−x)": sp.erfc(x / root2),
    "erfc(x)": sp.erfc(x),
    "μ·Φ(μ/σ) + σ·φ(μ/σ)": mu * (1 + sp.erf(mu / sigma / root2)) / 2
    + sigma * sp.exp(-(mu**2) / sigma**2 / 2) / sp.sqrt(2 * sp.pi),
    "Γ(a)·ψ′(a)": own.gamma(a) * own.polygamma(1, a),
    "ψ(a)·ψ₂(a)": sp.polygamma(0, a) * sp.polygamma(2, a),
    "log Γ(a)": own.loggamma(a),
    "Γ(a, x)": own.uppergamma(a, x),
    "sign(x)": own.signum(x) * own.corner(x),
    "x + 1": x + own.corner(x),
    "max(a, b)": own.maximum(a, b),
    "𝟙[x > k]": own.step(x - k),
    "𝟙[x < 1]": own.step(1 - x),
    "x·log(2)": x * own.held_log(2),
    "2¹²³⁴⁵⁶⁷": own.held_power(2, 1234567),
    "{a if x = 0; b if x = 1}": own.pick(x, a, b),
    "₁F₁(a; b; x)": sp.hyper([a], [b], x),
    "𝔼_x[x²]": Expectation(x**2, (x, LAW)),
    "𝔼_(x,z)[xz]": Expectation(x * z, (sp.Tuple(x, z), LAW)),
    "𝔼_(x₁,…,x₈)[x₁]": Expectation(MANY[0], *((draw, LAW) for draw in MANY)),
    "Categorical(probs=[p, 1 − p])": LAW,
    "∫₀^x f(t) dt": IndefiniteIntegral(f(t), t, sp.S.Zero, x, sp.oo),
    "∫_(−∞)^∞ (x + 1) dx": sp.Integral(x + 1, (x, -sp.oo, sp.oo)),
    "(∑ᵢ₌₁^n yᵢ²)/n": sp.Sum(sp.IndexedBase("y")[i] ** 2, (i, 1, n)) / n,
    "mean(x)²": Mean(x) ** 2,
    "f′(x)": f(x).diff(x),
    "∂_μ f(x, μ)": f(x, mu).diff(mu),
    "Var[g] = 𝔼[g²]": sp.Eq(sp.Function("Var")(g), sp.Function("E")(g**2)),
    "0 < p ≤ 1": sp.And(p > 0, p <= 1),
    "a ≠ 0 or b > 0": sp.Or(sp.Ne(a, 0), b > 0),
    "[[1, a], [b, 0]]": sp.Matrix([[1, a], [b, 0]]),
    "AᵀA⁻¹": A.T * A.I,
    "2·3x": sp.Mul(2, 3, x, evaluate=False),
    "x − (a + b)": sp.Add(x, sp.Mul(-1, a + b, evaluate=False), evaluate=False),
    "0.001": sp.Rational(1, 1000),
    "x/(3×10⁹)": x / (3 * 10**9),
    "−∞": -sp.oo,
    "λx₀x₁": sp.Symbol("lambda") * sp.Symbol("x_0") * sp.Symbol("x1"),
    "(x⁺)² − x⁻": sp.Symbol("x^+") ** 2 - sp.Symbol("x^-"),
    "2t": 2 * sp.Dummy("t"),
    "2k·learning_rate": 2 * k * sp.Symbol("learning_rate"),
}


@pytest.mark.parametrize("written", WRITTEN)
def test_text(written):
    assert text(WRITTEN[written]) == written


@pytest.mark.parametrize(
    ("expr", "source"),
    [
        (d**4 / sigma**2 + 14 * d**2, r"\frac{d^{4}}{\sigma^{2}} + 14 d^{2}"),
        (sp.exp(-k * x**2), r"\mathrm{e}^{-k x^{2}}"),
        (SECOND, r"\frac{\mu^{2} + \sigma^{2} s_{2}}{s_{2}^{5/2}} \exp(-2 k \mu^{2}/s_{2})"),
        (sp.Symbol("learning_rate"), r"\textnormal{learning\_rate}"),
    ],
)
def test_latex(expr, source):
    assert f"&{source} &" in latex(expr)


@pytest.mark.parametrize(
    ("number", "written"), [("1.2e-9", "1.2×10⁻⁹"), ("-inf", "−∞"), ("-0.25", "−0.25"), ("0", "0 ± 3.0×10⁻³⁰")]
)
def test_values(value, number, written):
    assert text(Prose("{}", value(number, error="3e-30"))) == written


@pytest.mark.parametrize(
    "pair",
    [
        sp.symbols("x1 x_1"),
        sp.symbols("mu μ"),
        (sp.Symbol("pi"), sp.pi),
        (sp.Symbol("e"), sp.E),
        (z, sp.Dummy("z")),
        (sp.Dummy("z"), sp.Dummy("z")),
        (sp.Symbol("ab"), a * b),
        (sp.Symbol("a + b"), a + b),
    ],
    ids=str,
)
def test_distinct_things_look_distinct(pair):
    first, second = text(sp.Ne(*pair, evaluate=False)).split(" ≠ ")
    assert first != second


def test_unrelated_integrals_share_a_variable():
    first, second = (sp.Integral(u, (u, 0, end)) for u, end in ((sp.Dummy("t"), a), (sp.Dummy("t"), b)))
    assert "′" not in text(first + second)


def test_an_integer_too_long_for_str_is_written_in_full():
    assert text(sp.Integer(10**5000 + 1)).replace("\n", "").replace(" ", "") == "1" + "0" * 4999 + "1"
