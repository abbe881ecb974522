"""The two gradient assertions, on estimators written here in NumPy. Expected moments are worked by hand."""

import math
from collections import Counter
from functools import cache, partial
from unittest import SkipTest

import numpy as np
import pytest

import symgrad as sg
from symgrad.testing import Inconclusive, assert_estimator, assert_unbiased, draws_needed, skip_inconclusive


@cache
def checks(measure, cost, name, t):
    problem = sg.Problem(measure, cost)
    return {
        "estimator": partial(assert_estimator, estimator=problem.estimator(name, wrt="t"), at={"t": t}),
        "unbiased": partial(assert_unbiased, problem=problem, wrt="t", at={"t": t}),
    }


@pytest.fixture(params=["estimator", "unbiased"])
def either(request):
    return lambda *case: checks(*case)[request.param]


def outcome(check, draws, **options):
    try:
        check(draws, **options)
    except AssertionError:
        return "fail"
    except Inconclusive:
        return "inconclusive"
    return "pass"


SQUARE = ("Normal(t, 1)", "x**2", "pathwise", 1)  # 2x has the mean 2 and the variance 4
ORDINARY = [
    (SQUARE, lambda z: 2 * (1 + z)),
    (("Normal(t, 1)", "x**2", "score", 1), lambda z: (1 + z) ** 2 * z),
    (("Normal(t, 1)", "x**2", "score", 0), lambda z: z**3),
    (("Normal(0, t)", "x**2", "score", 1), lambda z: z**2 * (z**2 - 1)),
    (("Normal(0, t)", "x**2", "pathwise", 1), lambda z: 2 * z**2),
    (("Normal(t, 1)", "cos(x)", "pathwise", 1), lambda z: -np.sin(1 + z)),
    (("Normal(t, 1)", "exp(x)", "score", 0), lambda z: np.exp(z) * z),
    (("Normal(t, 1)", "abs(x)", "pathwise", 0), np.sign),
    (("Bernoulli(t)", "x", "score", 0.5), lambda z: 2 * (z > 0)),
]


@pytest.mark.parametrize(("case", "g"), ORDINARY)
def test_right_code_passes_at_ordinary_sizes(either, rng, case, g):
    assert {outcome(either(*case), g(rng.standard_normal(3000))) for _ in range(30)} == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize(("case", "g"), ORDINARY)
def test_the_error_that_a_pass_reports_is_caught_and_half_of_it_is_not(either, rng, case, g):
    check, seen = either(*case), Counter()
    for sign in (1, -1) * 15:
        error = sign * check(g(rng.standard_normal(10_000))).detectable
        seen["whole"] += outcome(check, g(rng.standard_normal(10_000)) + error) == "fail"
        seen["half"] += outcome(check, g(rng.standard_normal(10_000)) + error / 2) == "fail"
    assert seen["whole"] >= 23  # 90% of 30, less what chance takes
    if case not in [row[0] for row in ORDINARY[-2:]]:  # these have a constant square, which shows a shift sooner
        assert seen["half"] <= 15


@pytest.mark.parametrize(("index", "count", "factor"), [(0, 5000, 1.12), (0, 30_000, 0.95), (1, 100_000, 0.92)])
def test_a_modest_error_fails(either, rng, index, count, factor):
    case, g = ORDINARY[index]
    assert outcome(either(*case), factor * g(rng.standard_normal(count))) == "fail"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "g"),
    [
        (("Normal(t, 1)", "exp(2*x)", "score", 0), lambda z: np.exp(2 * z) * z),
        (("Normal(t, 1)", "x + 1000*step(x - 3)", "score", 0), lambda z: (z + 1000 * (z > 3)) * z),
        (("Normal(t, 1)", "step(x - 3)", "score", 0), lambda z: (z > 3) * z),
        (("Normal(t, 1)", "tanh(1000*x)", "pathwise", 0), lambda z: 1000 * (1 - np.tanh(1000 * z) ** 2)),
        (("Normal(t, 1)", "exp(2*x)", "score-antithetic", 0), lambda z: np.sinh(2 * z) * z),
    ],
)
def test_right_code_that_fools_a_z_test_does_not_fail(either, rng, case, g):
    runs = g(rng.standard_normal((300, 1000)))
    truth = float(sg.Problem(*case[:2]).gradient("t").evaluate({"t": case[3]}))
    fooled = np.abs(runs.mean(axis=1) - truth) > 3.9 * runs.std(axis=1) / math.sqrt(1000)  # alpha = 1e-4
    assert fooled.mean() > 100 * 1e-4
    assert "fail" not in {outcome(either(*case), draws, alpha=1e-4) for draws in runs}


def test_a_pass_gives_the_numbers(rng):
    draws = 2 * rng.normal(1, 1, 10_000)
    verdict = checks(*SQUARE)["estimator"](draws)
    (mean,), (variance,) = verdict.means, verdict.variances
    assert (verdict.draws, verdict.alpha, verdict.proven) == (10_000, 1e-6, True)
    assert (mean.expected, mean.observed, mean.stderr) == pytest.approx((2, draws.mean(), 0.02))
    assert (variance.expected, variance.observed) == pytest.approx((4, draws.var(ddof=1)))
    assert variance.stderr == pytest.approx(4 * math.sqrt(2 / 9999), rel=1e-5)
    assert not checks(*SQUARE)["unbiased"](draws).proven


def test_a_failure_gives_the_expected_the_observed_and_the_gap(either):
    draws = np.tile([0.5, 4.5], 5000)  # the mean is 2.5, and its standard error 0.02
    with pytest.raises(AssertionError, match=r"expected 2, observed 2\.5, a gap of \+25 standard errors"):
        either(*SQUARE)(draws)


@pytest.mark.parametrize("scale", [0, 0.9, 1.1, 10])
def test_a_wrong_variance_fails_only_the_estimator(rng, scale):
    draws = 2 + 2 * scale * rng.standard_normal(5000)
    assert outcome(checks(*SQUARE)["unbiased"], draws) == "pass"
    with pytest.raises(AssertionError, match="variance: expected 4, observed"):
        checks(*SQUARE)["estimator"](draws)


def test_a_biased_estimator_is_itself_but_is_not_unbiased(rng):
    edge, jump = checks("Uniform(0, t)", "x", "score", 1), checks("Normal(t, 1)", "step(x)", "pathwise", 0)
    for pair, draws in ((edge, -rng.random(5000)), (jump, np.zeros(5000))):
        assert (outcome(pair["estimator"], draws), outcome(pair["unbiased"], draws)) == ("pass", "fail")


def test_an_estimator_of_several_samples(rng):
    estimator = sg.Problem("Normal(t, 1)", "x**2").estimator("pathwise", wrt="t", samples=4)
    draws = 2 * rng.normal(1, 1, (5000, 4))
    assert assert_estimator(draws.mean(axis=1), estimator, at={"t": 1}).variances[0].expected == 1
    assert outcome(partial(assert_estimator, estimator=estimator, at={"t": 1}), draws[:, 0]) == "fail"


def test_one_wild_draw_is_named(rng):
    draws = 2 * rng.normal(1, 1, 5000)
    for wild in (100, 1e6, 1e308):
        draws[17] = wild
        with pytest.raises(AssertionError, match="index 17"):
            checks(*SQUARE)["estimator"](draws)
    with pytest.raises(Inconclusive, match="index 17"):
        checks(*SQUARE)["unbiased"](draws)


@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "-inf")])
@pytest.mark.parametrize("count", [8, 5000])
def test_a_draw_that_is_not_finite_is_a_failure_with_its_index(either, rng, bad, word, count):
    draws = 2 * rng.normal(1, 1, count)
    draws[[5, 7]] = bad
    with pytest.raises(AssertionError, match=f"index 5 is {word}. .* 2 are not finite"):
        either(*SQUARE)(draws)


def test_zero_variance_allows_rounding_and_no_more(either):
    check, third = either("Normal(t, 1)", "x/3", "pathwise", 1), np.full(1000, 1 / 3)
    for right in (third, third.astype(np.float32), third.astype(np.float32).tolist(), third.astype(np.float16)):
        assert outcome(check, right) == "pass"
    for wrong in (third * (1 + 1e-9), (third * 1.0001).astype(np.float32)):
        assert outcome(check, wrong) == "fail"
    assert outcome(check, third * 1.0001, rounding=1e-3) == "pass"


def test_terms_that_cancel_to_zero_in_float32(either, rng):
    check, x = either("Normal(t, 1)", "x - t", "pathwise", 1), rng.normal(size=1000).astype(np.float32)
    residue = (x + np.float32(0.1)) - x - np.float32(0.1)
    assert residue.any() and outcome(check, residue) == "pass"
    assert outcome(check, residue + np.float32(1e-3)) == "fail"


def test_float32_on_a_large_mean_with_a_small_spread(either, rng):
    draws = (2 * rng.normal(1e7 / 3, 0.01, 100_000)).astype(np.float32)  # the spacing is 25 deviations
    assert outcome(either("Normal(t, 0.01)", "x**2", "pathwise", "10000000/3"), draws) == "pass"


@pytest.mark.parametrize("scale", ["1e-120", "1e120"])
def test_extreme_scales(either, rng, scale):
    check, draws = either("Normal(t, 1)", f"{scale}*x**2", "pathwise", 1), float(scale) * 2 * rng.normal(1, 1, 5000)
    assert (outcome(check, draws), outcome(check, 1.2 * draws)) == ("pass", "fail")


@pytest.mark.parametrize("count", [0, 1, 10, 60])
def test_too_few_draws(either, rng, count):
    with pytest.raises(Inconclusive, match="too few"):
        either(*SQUARE)(2 * rng.normal(1, 1, count))


def test_a_rare_event_needs_enough_draws_to_occur(either, rng):
    check = either("Bernoulli(t)", "x", "score", 0.001)
    with pytest.raises(Inconclusive, match="too few"):
        check(np.zeros(2000))  # right code does this 13% of the time
    assert outcome(check, np.zeros(100_000)) == "fail"
    assert outcome(check, (rng.random(100_000) < 0.001) * 1000) == "pass"


def test_an_infinite_variance_gives_no_verdict(either, rng):
    for x in rng.normal(0.5, 1, (20, 5000)):
        with pytest.raises(Inconclusive, match="infinite"):
            either("Normal(t, 1)", "sqrt(abs(x))", "pathwise", 0.5)(np.sign(x) / np.sqrt(4 * np.abs(x)))
    score = np.sqrt(np.abs(x)) * (x - 0.5)
    assert outcome(either("Normal(t, 1)", "sqrt(abs(x))", "score", 0.5), score) == "pass"


def test_an_infinite_fourth_moment_leaves_only_the_mean(rng):
    pair, draws = checks("Uniform(0, 1)", "t*x**(-1/3)", "pathwise", 1), rng.random(5000) ** (-1 / 3)
    with pytest.raises(Inconclusive, match="fourth moment is infinite"):
        pair["estimator"](draws)
    assert (outcome(pair["estimator"], 1.2 * draws), outcome(pair["unbiased"], draws)) == ("fail", "pass")


def test_no_verdict_without_a_gradient_or_on_cauchy_noise(either, rng):
    assert outcome(either("Cauchy(t, 1)", "x**2", "score", 0), rng.standard_cauchy(5000)) == "inconclusive"
    assert outcome(checks(*SQUARE)["unbiased"], 2 + rng.standard_cauchy(5000)) == "inconclusive"
    assert issubclass(Inconclusive, sg.NoAnswer) and not issubclass(Inconclusive, AssertionError)


class Tensor:
    """Like a PyTorch tensor that needs a gradient, it refuses to be an array until it is detached."""

    dtype = "torch.float32"

    def __init__(self, values, attached=True):
        self.values, self.attached = values, attached

    def detach(self):
        return Tensor(self.values, attached=False)

    def cpu(self):
        return self

    def __array__(self, dtype=None, copy=None):
        if self.attached:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return self.values


def test_a_tensor_is_detached(either, rng):
    assert either(*SQUARE)(Tensor((2 * rng.normal(1, 1, 5000)).astype(np.float32))).draws == 5000


@pytest.mark.parametrize(
    ("draws", "options", "words"),
    [
        (np.ones((100, 2)), {}, r"1-D.*\(100, 2\)"),
        (2.0, {}, "1-D"),
        (["1", "2"], {}, "real numbers"),
        ([1, None], {}, "real numbers"),
        ([[1], [1, 2]], {}, "real numbers"),
        (np.ones(100) * 1j, {}, "complex"),
        (np.ma.masked_greater(np.arange(100.0), 50), {}, "masked"),
        (np.ones(100), {"alpha": 0}, "alpha"),
        (np.ones(100), {"alpha": math.nan}, "alpha"),
        (np.ones(100), {"rounding": -1}, "rounding"),
        (np.ones(100), {"at": {}}, "No value is given for t"),
    ],
)
def test_bad_input(either, draws, options, words):
    with pytest.raises(sg.InputError, match=words):
        either(*SQUARE)(draws, **options)


def test_the_wrong_kind_of_target():
    problem = sg.Problem("Normal(t, 1)", "x")
    with pytest.raises(sg.InputError, match="assert_unbiased"):
        assert_estimator(np.ones(100), problem)
    with pytest.raises(sg.InputError, match="assert_estimator"):
        assert_unbiased(np.ones(100), problem.estimator("score", wrt="t"), wrt="t")
    with pytest.raises(sg.InputError, match="must come from an estimator"):
        draws_needed(problem, error=1)


@pytest.mark.parametrize("power", [0.5, 0.9])
def test_the_draws_needed_give_the_power_asked_for(rng, power):
    check = checks("Normal(t, 1)", "x**2", "pathwise", 1)["estimator"]
    count = draws_needed(check.keywords["estimator"], at={"t": 1}, error=0.25, power=power)
    caught = sum(outcome(check, 2.25 + 2 * rng.standard_normal(count)) == "fail" for _ in range(400))
    assert abs(caught / 400 - power) < 4 * math.sqrt(power * (1 - power) / 400)


def test_the_draws_needed_at_the_edges():
    def needed(*case, **options):
        return draws_needed(checks(*case)["estimator"].keywords["estimator"], at={"t": case[3]}, **options)

    assert needed("Normal(t, 1)", "x/3", "pathwise", 1, error=1e-6) == 1
    assert needed("Bernoulli(t)", "x", "score", 0.001, error=100) > 10_000
    with pytest.raises(Inconclusive, match="infinite"):
        needed("Normal(t, 1)", "sqrt(abs(x))", "pathwise", 0.5, error=1)
    with pytest.raises(Inconclusive, match="more than"):
        needed(*SQUARE, error=1e-20)
    with pytest.raises(sg.InputError, match="error of 0"):
        needed(*SQUARE, error=0)


@pytest.mark.parametrize("strays", [1, 4, 12, 30, 60])
def test_a_handful_of_wild_draws_buys_no_pass(rng, strays):
    draws = 2 * rng.normal(1, 1, 20_000)
    draws[:strays] = 1e6  # the mean is now 50 or more, and the gradient is 2
    with pytest.raises((Inconclusive, AssertionError), match=r"outweigh the rest|biased"):
        assert_unbiased(draws, sg.Problem("Normal(mu, 1)", "x**2"), wrt="mu", at={"mu": 1})


def test_a_wrong_mean_is_not_blamed_on_the_variance(rng):
    with pytest.raises(AssertionError, match="mean: expected 2") as failure:
        checks(*SQUARE)["estimator"](5 + 2.08 * rng.standard_normal(5000))
    assert "variance" not in str(failure.value)


def test_an_inconclusive_check_can_skip_and_a_failure_cannot(rng):
    check = skip_inconclusive()(checks(*SQUARE)["unbiased"])
    with pytest.raises(SkipTest, match="too few"):
        check(2 * rng.normal(1, 1, 10))
    assert [outcome(check, mean * rng.normal(1, 1, 5000)) for mean in (2, 3)] == ["pass", "fail"]


def test_draws_for_a_list_of_parameters(rng):
    problem, at = sg.Problem("Normal(m, s)", "x**2"), {"m": 1, "s": 2}
    pathwise, x = problem.estimator("pathwise", wrt=["m", "s"]), rng.normal(1, 2, 20_000)
    m, s = 2 * x, x * (x - 1)  # with x = 1 + 2z they are 2 + 4z and 2z + 4z²
    for draws in (np.column_stack([m, s]), (m, s), {"s": s, "m": m}):
        assert [mean.expected for mean in assert_unbiased(draws, problem, wrt=["m", "s"], at=at).means] == [2, 4]
        assert [each.expected for each in assert_estimator(draws, pathwise, at=at).variances] == [16, 36]
    with pytest.raises(AssertionError, match=r"(?s)pathwise estimator for s .*variance: expected 36"):
        assert_estimator((m, 2 * s - 4), pathwise, at=at)
    assert 47 * 3600 < draws_needed(pathwise, at=at, error=0.1) < 52 * 3600


def test_a_data_frame_is_read_by_its_names(rng):
    x = rng.normal(1, 2, 5000)
    frame = pytest.importorskip("pandas").DataFrame({"s": x * (x - 1), "m": 2 * x})
    assert assert_unbiased(frame, sg.Problem("Normal(m, s)", "x**2"), wrt=["m", "s"], at={"m": 1, "s": 2})
