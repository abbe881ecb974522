"""The table of estimators. Expected values are worked on paper, for (x − k)² with d = μ − k."""

import csv
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp

import symgrad as sg

SQUARE = sg.Problem("Normal(mu, sigma)", "(x - k)**2")
AT = {"mu": 3, "sigma": "1/2", "k": 1}


def test_every_column_has_right_digits():
    table = SQUARE.compare("mu", AT, estimators=["score", "measure-valued-coupled"], digits=40, relative_error="1/7")
    with mpmath.workdps(60):
        truths = {"score": (mpmath.mpf(495) / 4, 1), "measure-valued-coupled": (4 * (16 / mpmath.pi - 4), 2)}
        for label, (variance, cost) in truths.items():
            row = table[label]
            assert (row.bias.value, row.evaluations, row.variance.proven) == (0, cost, True)
            for found, truth in [
                (row.variance, variance),
                (row.mse, variance),
                (row.equal_cost_variance, cost * variance),
            ]:
                assert str(found) == mpmath.nstr(truth, 40, strip_zeros=False)
                assert abs(found.value - truth) <= found.error + mpmath.mpf(10) ** -55
            assert str(row.draws) == str(int(mpmath.ceil(variance * 49 / 16)))
    assert float(table.gradient) == 4


@pytest.mark.parametrize(("error", "draws"), [("0.1", "100"), (Fraction(1, 10) - Fraction(1, 10**40), "101"), (5, "1")])
def test_draws_are_rounded_up_exactly(error, draws):
    table = SQUARE.compare("mu", {"mu": "1/3", "sigma": "1/3", "k": 0}, estimators=["pathwise"], relative_error=error)
    assert str(table["pathwise"].draws) == draws  # the variance 4/9, over the square of 2/3 times the error


def test_a_huge_count_of_draws_is_rounded():
    table = sg.Problem("Normal(mu, 1)", "sin(k*x)").compare("mu", {"mu": 0, "k": 20}, estimators=["pathwise"])
    assert float(table["pathwise"].draws) == pytest.approx(1e4 * math.exp(400) / 2, rel=1e-6)


def test_bias_takes_its_share_of_the_error():
    # The score on Uniform(0, t) for x + 3t has gradient 7/2, bias −4 and variance 1/12.
    problem = sg.Problem("Uniform(0, t)", "x + 3*t")
    (row,) = problem.compare("t", {"t": 1}, estimators=["score"], relative_error="1.143").rows
    room = (Fraction("1.143") * Fraction(7, 2)) ** 2 - 16
    assert (str(row.bias), str(row.mse), row.draws.value) == ("-4.00000", "16.0833", math.ceil(Fraction(1, 12) / room))
    assert "support moves" in row.cause
    (row,) = problem.compare("t", {"t": 1}, estimators=["score"], relative_error="8/7").rows
    assert row.draws.value == mpmath.inf and "bias" in row.draws.note


def test_a_zero_gradient_and_an_infinite_variance():
    table = SQUARE.compare("mu", {**AT, "k": 3}, estimators=["pathwise", "measure-valued-coupled"])
    assert [str(row.draws) for row in table.rows] == ["inf", "1"] and "gradient is 0" in str(table)
    table = sg.Problem("Normal(mu, 1)", "exp(k*x**2)").compare("mu", {"mu": 1, "k": 0.3}, estimators=["score"])
    (row,) = table.rows
    assert {str(cell) for cell in (row.variance, row.mse, row.equal_cost_variance, row.draws)} == {"inf"}
    assert table.best == () and "infinite" in str(table)


def test_the_best_is_judged_at_equal_cost_and_never_for_a_bias():
    # At d = 3/2 the coupled variance is 2.86, below the pathwise 4, but a draw costs twice as much.
    pair = ["pathwise", "measure-valued-coupled"]
    assert SQUARE.compare("mu", {"mu": 1.5, "sigma": 1, "k": 0}, estimators=pair).best == ("pathwise",)
    table = sg.Problem("Normal(mu, 1)", "step(x)").compare("mu", {"mu": 1}, estimators=["pathwise", "score"])
    assert table["pathwise"].variance.value == 0 and table.best == ("score",) and "jump" in str(table)


def test_ties_are_told_from_near_ties():
    both = ["score", ("score", {"baseline": 0}), ("score", {"baseline": "-1e-30"})]
    assert SQUARE.compare("mu", AT, estimators=both).best == ("score", "score (baseline=0)")


def test_all_that_apply_and_their_standing():
    table = sg.Problem("Bernoulli(p)", "(x - 0.45)**2").compare("p", {"p": 0.3})
    labels = [row.label for row in table]
    assert {"arm", "score", "gumbel-softmax"} <= set(labels) and "pathwise" not in labels
    assert "estimated" not in str(SQUARE.compare("mu", AT, estimators=["pathwise"]))
    table = SQUARE.compare("mu", AT, estimators=["pathwise"], method="quadrature")
    (row,) = table.rows
    assert "proven" not in str(table) and not any(v.proven for v in (row.mse, row.equal_cost_variance, row.draws))
    assert (str(row.mse), str(row.draws)) == ("1.00000", "625")


def test_a_refusal_or_a_time_out_stays_in_its_row(monkeypatch):
    real = sg.Estimator.variance

    def slow(estimator):
        if estimator.name == "score":
            raise sg.OutOfTime("It took too long.")
        return real(estimator)

    monkeypatch.setattr(sg.Estimator, "variance", slow)
    for at in (AT, None):
        table = SQUARE.compare("mu", at, estimators=["score", "arm", "pathwise"])
        assert [row.variance is None for row in table.rows] == [True, True, False]
        assert "too long" in str(table) and "Bernoulli" in table["arm"].refusal
    with pytest.raises(sg.OutOfTime):
        SQUARE.compare("mu", AT, estimators=["score"])


def test_formulas():
    mu, sigma, k = sp.symbols("mu sigma k")
    row = SQUARE.compare("sigma", estimators=["measure-valued-coupled"]).rows[0]
    assert sp.expand(row.equal_cost_variance - 8 * (mu - k) ** 2 - 8 * sigma**2) == 0 and row.bias == 0
    row = sg.Problem("Uniform(0, t)", "x").compare("t", estimators=["score"]).rows[0]
    assert row.mse == sp.Rational(13, 12) and row.cause


def test_exports(tmp_path, compile_tex):
    table = SQUARE.compare("mu", AT, estimators=["score", ("score", {"baseline": "-k"}), "pathwise"], digits=120)
    assert "123.75" + "0" * 115 in str(table)
    table = SQUARE.compare("mu", AT, estimators=["score", ("score", {"baseline": "-k"}), "pathwise"])
    table.save(tmp_path / "table.csv")
    first, _, last = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (first["variance"], first["best"], last["best"], last["digits"]) == ("123.750", "", "yes", "proven")
    assert "| score | $0$ | $123.750$ |" in table._repr_markdown_()
    assert "documentclass" not in table.latex(fragment=True)
    assert compile_tex(sg.Derivation.join("Both", [table, table.formulas()]).latex(width="234pt")) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at": {**AT, "sigma": 0}}, "positive"),
        ({"at": {"mu": 1}}, "No value"),
        ({"estimators": ["scroe", "score"]}, "Did you mean"),
        ({"estimators": [("score", {"baseline": "x"}), "score"]}, "constant"),
        ({"estimators": [("score", {"baseline": "b"}), "score"]}, "No value is given for b"),
        ({"estimators": [SQUARE.estimator("score", wrt="k")]}, "another gradient"),
        ({"estimators": []}, "empty"),
        ({"estimators": [3]}, "does not name"),
        ({"relative_error": 0}, "positive"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(sg.InputError, match=words):
        SQUARE.compare("mu", **{"at": AT, **options})


def test_several_parameters_are_ranked_by_the_trace():
    """At m = 0 and s = 1 the pathwise draw of x² is (2x, 2x²), and it misses the jump's gradient (φ(0), 0)."""
    problem = sg.Problem("Normal(m, s)", "x**2 + step(x)")
    table = problem.compare(["m", "s"], {"m": 0, "s": 1}, estimators=["score", "pathwise"])
    jump = float(mpmath.npdf(0))
    assert table.wrt == ("m", "s") and list(map(float, table.gradient)) == pytest.approx([jump, 2], rel=1e-5)
    row = table["pathwise"]
    assert list(map(float, (row.variance, row.bias, row.mse))) == pytest.approx([12, jump, 12 + jump**2], rel=1e-5)
    assert "jumps" in row.cause and table.best == ("score",)
    assert table.formulas()["pathwise"].variance.subs({"m": 0, "s": 1}) == 12


def test_a_biased_row_by_cubature_needs_no_second_integration(monkeypatch):
    asked, evaluate = set(), sg.Quantity.evaluate
    monkeypatch.setattr(
        sg.Quantity, "evaluate", lambda q, at, **how: asked.add(how["digits"]) or evaluate(q, at, **how)
    )
    problem = sg.Problem({"u": "Normal(m, 1)", "v": "Normal(1, 1)"}, "sigmoid(u*v/4)")
    doubled = "surrogate", {"loss": "2*f", "reparameterized": True}
    (row,) = problem.compare("m", {"m": 1}, estimators=[doubled], digits=6)
    z, w = np.polynomial.hermite_e.hermegauss(60)
    slope, weights = (1 + z) / 16 / np.cosh(np.outer(1 + z, 1 + z) / 8) ** 2, np.outer(w, w) / (2 * np.pi)
    mse = (weights * (2 * slope - (weights * slope).sum()) ** 2).sum()
    assert float(row.mse) == pytest.approx(mse, rel=1e-6) and max(asked) < 10


def test_the_table_says_where_a_variance_rests_on_a_convention():
    for t, is_on_kink in ((1, True), (2, False)):
        table = sg.Problem("Bernoulli(1/2)", "abs(t - x)").compare("t", {"t": t}, estimators=["score"])
        assert ("libraries differ" in " ".join(str(table).split())) == is_on_kink
