"""Programs, vectors and copies on the command line."""

import json

import numpy as np
import pytest

POLICY = ["r - a", "--measure", "a=Bernoulli(p)", "--measure", "z=Normal(m + a, 1)", "--measure", "r=z**2*(a == 1)"]


def answer(command, *arguments):
    done = command(*arguments, "--json")
    assert done.status == 0, done.err
    return json.loads(done.out)


def number(cell):
    return float(cell["value"]["value"])


def test_entries_are_read_in_order(command):
    found = answer(command, "expect", *POLICY, "--wrt", "p,m", "--at", "p=1/4,m=2")
    assert number(found["expectation"]) == 9 / 4  # p·((m + 1)² + 1) − p
    assert {name: number(cell) for name, cell in found["gradient"].items()} == {"p": 9, "m": 1.5}


@pytest.mark.parametrize(
    ("cost", "entries", "expected"),
    [
        ("x1*x2 + y", ["x1, x2=MultivariateNormal([1, 2], cov=[[2, 1], [1, 2]]), y=Poisson(4)"], 7),
        ("sum(w)", ["z[5] = Normal(1, 1)", "w=z**2"], 10),
        ("x*y", ["x=Poisson(2),y=Poisson(3)"], 6),
    ],
)
def test_keys_may_name_components_and_copies(command, cost, entries, expected):
    found = answer(command, "expect", cost, *(f"--measure={entry}" for entry in entries))
    assert number(found["expectation"]) == expected


def test_a_list_of_parameters_is_ranked_by_the_trace(command):
    arguments = ["variance", "x**2", "--measure", "Normal(m, s)", "--wrt", "m,s", "--at", "m=1,s=1"]
    table = answer(command, *arguments, "--estimator", "score", "--estimator", "pathwise")["m,s"]
    assert {name: number(row["variance"]) for name, row in table["estimators"].items()} == {
        "score": 166,
        "pathwise": 16,
    }
    assert table["best"] == ["pathwise"]


def test_the_new_options_reach_the_estimator(command):
    arguments = ["variance", "log_p + x**2/2", "--measure", "Normal(m, 1)", "--estimator", "pathwise"]
    rows = [
        answer(command, *arguments, *flags)["m"]["estimators"]
        for flags in (["--at=m=0,N=4", "--samples=N"], ["--at=m=0", "--detach-log-p"])
    ]
    assert [number(row["variance"]) for each in rows for row in each.values()] == [0.25, 0]


def test_a_list_names_the_draws_that_move(command):
    problem = ["u + v", "--measure", "u=Normal(m, 1)", "--measure", "v=Normal(2*m, 1)", "--at", "m=0"]
    found = answer(command, "variance", *problem, "--estimator", "surrogate:loss=f,reparameterized=[v]")
    assert [number(row["bias"]) for row in found["m"]["estimators"].values()] == [-1]


def test_the_score_command_follows_a_draw_to_its_children(command):
    found = answer(command, "score", "--measure", "z=Normal(m, 1)", "--measure", "y=Normal(3*z, 1)", "--wrt", "m")
    assert {x: rate["formula"] for x, rate in found["m"]["sample_derivative"].items()} == {"z": "1", "y": "3"}


def test_an_entry_without_a_name_is_explained(command):
    done = command("expect", "x", "--measure", "x=Normal(0, 1)", "--measure", "Poisson(2)")
    assert done.status == 2 and "names with values" in done.err


def test_a_sweep_keeps_its_other_points_and_names_the_refused_one(command, tmp_path):
    arguments = ["expect", "abs(k*x)", "--measure", "Bernoulli(1/2)", "--wrt", "k", "--over", "k=-1:1:3"]
    done = command(*arguments)
    assert (done.status, done.out) == (0, "k,expectation,gradient in k\n-1.0,0.5,-0.5\n0.0,0,\n1.0,0.5,0.5\n")
    assert "left out a point of gradient in k. At k = 0" in done.err
    curve = answer(command, *arguments, "--plot", "figure.png")["curves"]["gradient in k"]
    assert (curve["values"], len(curve["refused"]), curve["proven"]) == (["-0.5", None, "0.5"], 1, True)


@pytest.mark.parametrize("method", ["formula", "auto"])
def test_a_sweep_names_its_estimated_points(command, method):
    arguments = ["expect", "step(x**3 - k**3)", "--measure", "Normal(0, 1)", "--wrt", "k", "--method", method]
    alone = [answer(command, *arguments, "--at", f"k={k}")["gradient"]["k"] for k in (-1, 0, 1)]
    assert [each["value"]["proven"] for each in alone] == [True, False, True]
    assert "estimated: gradient in k at k = 0.0." in command(*arguments, "--over", "k=-1:1:3").err
    curve = answer(command, *arguments, "--over", "k=-1:1:3")["curves"]["gradient in k"]
    assert (curve["proven"], curve["estimated"]) == (False, ["0.0"])


def test_a_sweep_over_a_count_takes_whole_numbers(command):
    done = command("expect", "sum(z)**2", "--measure", "z[K]=Normal(1, 1)", "--over", "K=1:100:5:log")
    assert done.out.split() == ["K,expectation", *(f"{k}.0,{k * k + k}" for k in (1, 3, 10, 32, 100))]


def test_a_cost_without_a_variable_is_noted_once_for_each_statement(command):
    problem = ["k*z", "--measure", "Normal(k, 1)"]
    assert "no random variable" in command("expect", *problem, "--at", "k=1", "--over", "z=0:1:3").err
    assert command("variance", *problem, "--wrt", "k", "--estimator", "score").out.count("no random variable") == 1


def test_check_takes_a_column_for_each_parameter(command):
    x = np.random.default_rng(0).normal(1, 2, 5000)
    np.save("g.npy", np.column_stack([2 * x, x * (x - 1)]))
    arguments = ["check", "x**2", "--measure", "Normal(m, s)", "--at", "m=1,s=2", "--draws", "g.npy"]
    found = answer(command, *arguments, "--wrt", "m,s", "--estimator", "pathwise")
    assert [mean["expected"] for mean in found["means"]] == [2, 4]
    assert command(*arguments, "--wrt", "s,m").status == 1
