import itertools
import json
import shlex

import numpy as np
import pytest

import symgrad as sg
from symgrad import plots


def test_the_step_for_the_full_batch_is_as_on_paper(four):
    # 1/(1 − 8η) = 11/10 at η = 1/88, and the advice rounds down.
    assert str(sg.advise(four, excess="10%", digits=12).step_size) == "0.0113636363636"


@pytest.mark.parametrize("name", ["sgld", "sgld-cv", "sghmc", "leimkuhler-matthews", "baoab"])
@pytest.mark.parametrize("criterion", ["direction", "coefficient"])
def test_the_advised_step_is_the_largest_that_will_do(oracle, name, criterion):
    chain = oracle("plane-7.csv", name, 1, 2).chain
    options = {"batch_size": 2, "sampler": name, "friction": chain.friction, "criterion": criterion}
    eta = float(sg.advise(chain.model, excess=0.2, **options).step_size)

    def worst(step_size):
        case = oracle("plane-7.csv", name, step_size, 2)
        if criterion == "direction":
            return max(np.linalg.eigvals(case.precision @ case.stationary()[1][:2, :2]))
        return max(case.stationary()[1].diagonal()[:2] / np.linalg.inv(case.precision).diagonal())

    assert worst(eta) <= 1.2 < worst(eta * 1.001)


@pytest.mark.parametrize("options", [{}, {"sampler": "sghmc", "friction": 20}])
def test_sampling_bears_out_the_step_and_the_burn_in(study, options):
    advice = sg.advise(study, excess=0.5, batch_size=20, start=30, **options)
    draws = advice.chain.sample(steps=advice.burn_in, burn_in=0, chains=1000).draws[..., 0]
    posterior = study.posterior()
    mean, spread = float(posterior.mean[0]), (1.5 * float(posterior.variance[0])) ** 0.5
    assert abs(draws[:, -1].mean() - mean) < (0.1 + 4 / 1000**0.5) * spread
    assert draws[:, -1].std() == pytest.approx(spread, rel=0.1)
    assert abs(draws[:, advice.burn_in // 2 :].mean(axis=0) - mean).max() > spread


def test_the_burn_in_is_as_on_paper(four):
    # The gap shrinks by 0.84 a step, from a second moment of 99² + 25/368.
    expected = np.log(0.01 * 25 / 368 / (99**2 + 25 / 368)) / np.log(0.84**2)
    assert sg.Chain(four, step_size=0.01, start=100).burn_in() == np.ceil(expected)


def test_advice_stays_inside_the_edge_of_stability(four):
    advice = sg.advise(four, sampler="leimkuhler-matthews")
    assert str(advice.step_size) == "0.1249" and "edge of stability" in advice.notes[0]


def test_the_budget_plan_beats_a_grid_and_sampling_bears_it_out(four):
    advice = sg.advise(four, budget=400, start=2, sampler="sgld-cv")
    plan = advice.budget
    assert plan.steps == 400 // (2 * plan.chain.batch_size)  # a control variate doubles the evaluations
    for size in range(1, 5):
        for eta in np.geomspace(0.002, 0.1, 12):
            other = plan.chain.replace(step_size=eta, batch_size=size).average(steps=200 // size)
            assert float(plan.mse) <= float(other.mse) * (1 + 1e-4)
    draws = plan.chain.sample(steps=plan.steps, burn_in=plan.burn_in, chains=20_000).draws[..., 0]
    errors = ((draws**2).mean(axis=1) - 17 / 16) ** 2
    assert abs(errors.mean() - float(plan.mse)) < 4.5 * errors.std() / len(errors) ** 0.5
    cell = plan.chain.replace(step_size=plan.step_sizes[9], batch_size=3).average(steps=66)
    assert plan.errors[2, 9] == pytest.approx(float(cell.mse))
    assert json.loads(advice.json())["budget"]["map"]["mse"][0][-1] is None


@pytest.mark.parametrize(("sampler", "budget", "power"), [("baoab", 20, 1), ("sghmc", 60, 2)])
def test_the_budget_plan_finds_the_deepest_of_many_dips(four, sampler, budget, power):
    plan = sg.advise(four, sampler=sampler, friction=1, budget=budget, power=power).budget
    assert float(plan.mse) <= plan.errors.min() * (1 + 1e-12)
    whole = plan.chain.replace(batch_size=4)
    for eta in np.arange(1, 43) / 100:
        assert float(plan.mse) <= float(whole.replace(step_size=eta).average(steps=budget // 4, power=power).mse)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"excess": 0}, sg.InputError, "above 0"),
        ({"budget": 0}, sg.InputError, "budget"),
        ({"budget": 10, "discard": 1}, sg.InputError, "below 1"),
        ({"step_size": 0.1}, sg.InputError, "chooses the step size"),
        ({"batchsize": 2}, sg.InputError, "batch_size"),
        ({"update": "theta = theta - grad(theta)/100"}, sg.InputError, "does not use eta"),
        ({"update": "theta = theta - eta*grad(theta) + sqrt(4*eta)*z"}, sg.NoAnswer, "No step size"),
        ({"update": "theta = theta - eta*tanh(grad(theta)) + sqrt(2*eta)*z"}, sg.NoAnswer, "report on your update"),
        ({"batching": "reshuffle", "batch_size": 1, "sampler": "leimkuhler-matthews"}, sg.NoAnswer, "no exact results"),
    ],
)
def test_refusals(four, options, error, words):
    with pytest.raises(error, match=words):
        sg.advise(four, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "options"), [(3, {"sampler": "baoab", "friction": 0.5}), (90, {})])
def test_the_map_has_a_cell_for_the_best_run_and_whole_batch_sizes(rows, options):
    model = sg.Regression(np.arange(rows) % 3 + 1, np.arange(rows) % 5, prior_variance=4, noise_variance=1)
    advice = sg.advise(model, budget=50 * rows, **options)
    plan = advice.budget
    cell = plan.errors[plan.batch_sizes == plan.chain.batch_size][:, plan.step_sizes == float(plan.chain.step_size)]
    assert cell.item() == plan.errors.min() == pytest.approx(float(plan.mse))
    figure = plots.error_map(advice)
    figure.draw_without_rendering()
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels(which="both") if label.get_text()]
    assert len(labels) >= 3 and all(label.isdecimal() for label in labels)


def counts(level):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(40, 2))
    y = rng.poisson(np.exp(level + a @ [0.3, -0.2]))
    return sg.Regression(a, y, prior_variance=100, likelihood="poisson", intercept=True), np.c_[np.ones(40), a], y


def test_the_burn_in_allows_for_a_gradient_that_levels_off():
    model, a, y = counts(8)
    advice = sg.advise(model, preconditioner="full")
    mode = np.linalg.lstsq(a, np.log(y))[0]
    hessian, theta, path = (a.T * np.exp(a @ mode)) @ a, np.zeros(3), []
    for _ in range(1000):
        path.append(theta := theta - float(advice.step_size) * np.linalg.solve(hessian, a.T @ (np.exp(a @ theta) - y)))
    needed = sum((x - theta) @ hessian @ (x - theta) > 0.01 for x in path)
    assert needed <= advice.burn_in < 1.5 * needed


def test_approximate_advice_keeps_clear_of_the_edge_of_stability():
    # With the full batch, BAOAB has a Gaussian's exact variance up to its edge, which is 2 once Λ is I.
    advice = sg.advise(counts(1)[0], sampler="baoab", preconditioner="full", friction=1)
    assert float(advice.step_size) == pytest.approx(1, rel=0.001) and advice.verified == "reference"


def test_a_budget_goes_with_the_preconditioner_that_is_advised(command, data):
    flags = ["--target=y", "--intercept", "--prior-variance=100", "--noise-variance=1"]
    words = shlex.split(command("advise", data / "scales-80.csv", *flags, "--budget=8000").out.splitlines()[-1])
    given = dict(itertools.pairwise(words))
    assert given["--preconditioner"] == "full" and 7900 < int(given["--steps"]) * int(given["--batch-size"]) <= 8000


def test_the_worst_direction_leads_with_the_column_that_sets_it():
    # The steepest direction is the mean row, (1, 1000, 40), and nearly all of its variance comes with the large column.
    columns = {"income": [990, 1000, 1010, 1000], "age": [40, 41, 40, 39]}
    model = sg.Regression(columns, [1, 2, 4, 3], intercept=True, prior_variance=1e6, noise_variance=1)
    assert str(sg.Chain(model, step_size=1e-7).worst_direction()) == "income + 0.04·age + 0.001·intercept"
