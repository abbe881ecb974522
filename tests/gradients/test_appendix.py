"""What a referee asks of a derivation: plain mathematics, under the author's names, with nothing said twice."""

import pickle
import re

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
import symgrad.plots
from symgrad._probability.elimination.patterns import MultinomialSum
from symgrad._render import text
from symgrad._symbolic import functions as fn

COIN = sg.Problem("Bernoulli(sigmoid(t))", "x")
GUARDED = "S = std(f, ddof=0); stop(where(S > 0, (f - mean(f))/S, 0))*log_p"


def flat(document):
    return " ".join(str(document).split())


def test_a_section_is_titled_by_the_label():
    options = {"loss": "stop(f)*log_p"}
    rows = (
        COIN.compare("t", {"t": 0}, estimators=chosen).rows[0]
        for chosen in ({"mine": ("surrogate", options)}, [("surrogate", options | {"label": "mine"})])
    )
    for row in rows:
        assert row.label == "mine" and str(row.estimator.mean().derivation).startswith("Mean of the mine estimator")
    assert "surrogate" not in str(COIN.estimator("surrogate", wrt="t", **options).mean().derivation)
    with pytest.raises(sg.InputError, match="label"):
        COIN.estimator("score", wrt="t", label=3)


def test_a_loss_is_written_in_mathematics_and_numbers_are_compared(compile_tex):
    derivation = COIN.estimator("surrogate", wrt="t", loss=GUARDED, samples=4).mean().derivation
    words = flat(derivation)
    assert "L = A·log(q)" in words and "g = mean(sA), where s = x − p" in words
    assert not re.search("stop|log_p|ddof|std", words) and words.count(" if ") == 1  # the guard in the loss itself
    assert compile_tex(derivation.latex()) == []
    assert "log_p" not in str(sg.Problem({"z": "Normal(m, 1)", "w": "z - log_p(z)"}, "w + log_p"))


def test_the_factor_of_rloo_is_collected():
    variance = COIN.estimator("score-leave-one-out", wrt="t", samples="G").variance()
    for words in (flat(variance), flat(variance.derivation)):
        assert words.count("p(1 − p)[G − 1 − 2p(1 − p)(2G − 3)]/[G(G − 1)]") == 1


def test_a_softmax_keeps_its_probabilities():
    problem = sg.Problem("Categorical(logits=[t, 0, -1/2])", "[1, 0, 3][x]")
    words = flat(problem.estimator("surrogate", wrt="t", loss=GUARDED, samples=2).mean().derivation)
    assert "π₀" in words and "exp(" not in words.partition("The mean is")[2]


def test_antithetic_smoothing_of_a_quadratic_takes_three_equations():
    variance = sg.Problem("Normal(m, s)", "a*x**2 + b*x + c").estimator("score-antithetic", wrt="m").variance()
    assert re.findall(r"  \((\d+)\)$", str(variance.derivation), re.MULTILINE) == ["1", "2", "3"]


def test_a_joined_document_has_each_equation_once():
    problem = sg.Problem("Normal(m, 1)", "x**2")
    score, pathwise = (problem.estimator(name, wrt="m") for name in ("score", "pathwise"))
    parts = [problem.gradient("m"), score.variance(), score.bias(), score.mean(), pathwise.mean()]
    words = str(sg.Derivation.join("All", [part.derivation for part in parts]))
    lines = re.findall(r"= 2m  .*\((\d+)\)$", words, re.MULTILINE)
    assert len(lines) == 3  # the gradient, and each estimator's own mean
    assert f"The mean is given by ({lines[1]})." in words


def test_exact_digits_without_a_general_formula_are_not_called_the_formulas():
    words = flat(sg.Problem("Normal(0, 1)", "softplus(k*x)").expectation().derive({"k": 0}))
    assert "No rule gives" in words and "exact evaluation" in words and "the formula gives" not in words


@pytest.mark.parametrize("advantage", ["where(S > 0, (f - mean(f))/S, 1)", "f/(S + 1/10)"])
def test_a_binomial_sum_keeps_its_value_as_it_is_displayed(advantage):
    loss = f"S = std(f, ddof=0); stop({advantage})*log_p"
    mean = sg.Problem("Bernoulli(p)", "x").estimator("surrogate", wrt="p", loss=loss, samples="G").mean()
    shown = mean.closed_form.formula.replace(lambda node: isinstance(node, MultinomialSum), MultinomialSum.displayed)
    at = {"G": 5, "p": sp.Rational(3, 10)}
    found = fn.plain(shown.subs({x: at[x.name] for x in shown.free_symbols}).doit())
    assert float(found) == pytest.approx(float(mean.evaluate(at)), rel=1e-12) and " if " not in str(mean)


def test_a_series_is_written_from_its_largest_term_down():
    a, x, rest = *sp.symbols("a x"), sp.Function("O")
    assert [text(a * x + 1 / a + rest(x**2)), text(a / x + x + rest(x**-2))] == [
        "1/a + ax + O(x²)",
        "x + a/x + O(1/x²)",
    ]


def test_a_covariance_is_a_matrix_in_a_notebook_and_still_an_array():
    both = sg.Problem("Normal(m, s)", "x**2").estimator("pathwise", wrt=["m", "s"])
    covariance = both.covariance()
    assert r"\begin{pmatrix} 4 s^{2} & 4 m s \cr 4 m s & 4 m^{2} + 8 s^{2}" in covariance._repr_markdown_()
    assert sp.expand(np.trace(covariance).formula - both.variance().formula) == 0
    assert isinstance(covariance.sum(), sg.Quantity) and pickle.loads(pickle.dumps(covariance)).shape == (2, 2)
    assert np.zeros_like(covariance, dtype=float)._repr_markdown_() is None


def test_a_curve_over_a_count_has_markers():
    variance = COIN.estimator("score", wrt="t", samples="N").variance()
    figures = (sg.plots.curves({"v": variance}, at) for at in ({"t": 0, "N": [1, 2, 3]}, {"t": [1, 2, 3], "N": 1}))
    assert [figure.axes[0].lines[0].get_marker() != "None" for figure in figures] == [True, False]
