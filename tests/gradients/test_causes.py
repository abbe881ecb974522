"""The note on a loss's bias names a cause only if that accounts for all of it."""

import pytest

import symgrad as sg

COIN = "Bernoulli(sigmoid(t))"
KL = {"x": COIN, "d": "log_p(x) - log(1/2)"}
TWO = {"a": COIN, "b": COIN}
MOVING = {"reparameterized": True}


@pytest.mark.parametrize(
    ("program", "cost", "loss", "options", "note"),
    [
        (KL, "d", "d**2", {}, "the mean is 2 times the gradient"),
        (KL, "d", "d", {}, "the loss drops the score of x, whose law depends on t"),
        (KL, "d", "d**3", {}, ""),
        (COIN, "x", "stop(f - mean(f))*log_p", {"samples": 4}, "the mean is 3/4 times the gradient"),
        (COIN, "x", "stop((f - mean(f))/(std(f, ddof=1) + 1e-4))*log_p", {"samples": 4}, ""),
        ("Bernoulli(t)", "x", "stop(f*t)*log_p", {}, ""),  # 3/10 times the gradient, but only at this point
        (TWO, "a*b", "3*stop(f)*log_p(a)", {}, "the mean is 3/2 times the gradient"),
        (
            TWO,
            "a*b",
            "f",
            {},
            "the loss drops the score of a, whose law depends on t, "
            "and the loss drops the score of b, whose law depends on t",
        ),
        ("Normal(t, 1)", "x**2 + step(x)", "2*f", MOVING, ""),
        (
            "Normal(t, 1)",
            "x**2 + step(x)",
            "f",
            MOVING,
            "the cost jumps where x = 0, and its derivative does not see the jump",
        ),
    ],
)
def test_a_cause_is_checked(program, cost, loss, options, note):
    bias = sg.Problem(program, cost).estimator("surrogate", wrt="t", loss=loss, **options).bias().evaluate({"t": 0.3})
    assert float(bias) != 0 and bias.note == note


@pytest.mark.parametrize(("loss", "is_named"), [("d", True), ("d**2", False)])
def test_a_derivation_names_only_a_cause_that_its_formula_shows(loss, is_named):
    bias = sg.Problem(KL, "d").estimator("surrogate", wrt="t", loss=loss).bias()
    assert ("A bias arises" in str(bias.derivation)) == is_named
