"""The commands, the reports that they print, and the figures."""

import csv
import json
import subprocess
import sys
from fractions import Fraction
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg
from symgrad import plots
from symgrad._cli import demo_sgld, output

ROWS = [
    json.loads(line) for line in (Path(__file__).parents[1] / "data/chain-reference.jsonl").read_text().splitlines()
]
MODEL = ["--target=y", "--prior-variance=1", "--noise-variance=1"]


@pytest.mark.parametrize("row", ROWS)
def test_reference_values(command, data, row):
    flags = [f"--{name}={value}" for name, value in row["options"].items()]
    status, out, _ = command("sgld", data / row["data"], *flags, "--chains=0", "--digits=30", "--json")
    assert status == 0
    for path, expected in row["expect"].items():
        found = reduce(dict.get, path.split("."), json.loads(out))
        assert np.shape(found) == np.shape(expected) and (found is None) == (expected is None)
        for got, truth in zip(np.ravel(found), np.ravel(expected), strict=True) if expected else ():
            assert abs(Fraction(got) / Fraction(truth) - 1) < Fraction(1, 10**29)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--batch-size=5"], "without replacement from 4 rows"),
        (["--batch-size=0"], "batch size"),
        (["--steps=10", "--burn-in=10"], "leaves none"),
        (["--steps=10", "--burn-in=10", "--chains=0"], "leaves none"),
        (["--target=response"], "Unknown column 'response'"),
        (["--features=b"], "Unknown column 'b'"),
        (["--features=y"], "both the target and a feature"),
        (["--step-size=0"], "above 0"),
        (["--step-size=nan"], "finite number"),
        (["--prior-variance=-1"], "above 0"),
        (["--noise-variance=inf"], "finite number"),
        (["--sampler=sgdl"], "Did you mean 'sgld'"),
        (["--sampler=baoab"], "needs a friction"),
        (["--friction=1"], "has none"),
        (["--batching=cyclic"], "Unknown batching"),
        (["--csv=f.png", "--plot=f.png"], "a file of its own"),
        (["--chains=0", "--save-draws=draws.npy"], "nothing to save"),
        (["--start=1,2"], "2 numbers for 1"),
        (["--chains=-1"], "chains"),
        (["--seed=-1"], "seed"),
        (["--digits=0"], "digits"),
        (["--time-limit=0"], "time limit"),
        (["--sampler=sgld", "--update=theta = z"], "Give one"),
        (["--update=v = z"], "never assigns theta"),
        (["--update=theta = theta - lr*grad(theta)"], "'lr' is never assigned"),
        (["--update=eta = 1; theta = z"], "cannot be assigned"),
        (["--update=theta - 1"], "must assign"),
        (["--update=theta = open(theta)"], "Unknown function"),
        (["--update=" + "theta = sin(theta)*cos(theta);" * 30], "past the limit"),
        (["--update=" + "theta = 9^1000*theta^1000;" * 4], "past the limit"),
        (["--update=theta = tanh(theta)*sqrt(1 - 200*eta)"], "not a real number"),
        (["--plot=figure.gif"], ".pdf"),
        (["--csv=no/such/folder.csv"], "folder that exists"),
        (["--steps=1000000000", "--save-draws=draws.npy"], "past the limit"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(command, data, flags, words):
    status, out, err = command("sgld", data / "four-points.csv", *MODEL, "--step-size=0.01", *flags)
    assert (status, out, err.count("\n")) == (2, "", 1) and words in err


def test_the_study_in_words(study):
    report = sg.Chain(study, step_size=0.001, batch_size=100).report(steps=200)
    assert "4.35 times the posterior's: the step size adds 0.323 and the batch adds 3.03" in report.summary
    assert "variance  0.00204949  0.00892217" in str(report) and "| posterior" in report._repr_markdown_()


def test_an_unstable_step_is_an_answer(command, data):
    status, out, _ = command("sgld", data / "four-points.csv", *MODEL, "--step-size=1", "--json")
    report = json.loads(out)
    assert (status, report["stationary"], report["sampled"], float(report["max_step_size"])) == (0, None, None, 0.125)
    assert "below 0.125" in report["summary"]


def test_files_are_written(command, data, tmp_path):
    files = {"plot": "f.svg", "csv": "t.csv", "derivation": "d.tex", "save-draws": "d.npy"}
    flags = [f"--{flag}={tmp_path / name}" for flag, name in files.items()]
    _, out, _ = command("sgld", data / "four-points.csv", *MODEL, "--step-size=0.01", "--steps=100", "--json", *flags)
    draws = np.load(tmp_path / "d.npy")
    assert draws.shape == (4, 50, 1) and json.loads(out)["sampled"]["variance"] == pytest.approx([draws.var()])
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(files.values())


def test_advise(command, data, tmp_path):
    flags = ["--budget=100", "--json", f"--plot={tmp_path / 'map.png'}"]
    status, out, _ = command("advise", data / "four-points.csv", *MODEL, *flags)
    assert (status, json.loads(out)["step_size"]) == (0, "0.01136")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    def interrupted(stream):
        stream.write(b"half")
        raise KeyboardInterrupt

    sg.write_file(path := tmp_path / "table.csv", "earlier")
    with pytest.raises(KeyboardInterrupt):
        sg.write_file(path, interrupted)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(sg.InputError, match="destroy the input"):
        output.check_target(path, source=path)


def test_column_names_cannot_act_as_formulas_or_latex(tmp_path):
    model = sg.Regression({"=1+1": [1, 2], r"$\bad{$": [1, 0]}, [-1, -3], prior_variance=1, noise_variance=1)
    report = sg.Chain(model, step_size=0.1).report(steps=100)
    first = list(csv.reader(report.csv().splitlines()))[1]
    assert first[0] == "'=1+1" and float(first[2]) == pytest.approx(-13 / 11, rel=1e-5)
    plots.save(plots.histogram(report, coefficient=1), tmp_path / "f.pdf")
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")


def test_figures_draw_the_exact_numbers_on_given_axes(four):
    from matplotlib.figure import Figure

    figure, chain = Figure(), sg.Chain(four, step_size=0.01)
    left, right = figure.subplots(1, 2)
    assert plots.histogram(chain.report(steps=100), ax=left) is figure
    peaks = [max(line.get_ydata()) for line in left.lines]
    assert peaks == pytest.approx([(2 * np.pi * v) ** -0.5 for v in (1 / 16, 25 / 368)], rel=1e-3)
    plots.variance_ratio(chain, batch_sizes=[4, 2, 1], chains=0, ax=right)
    eta, ratio = right.lines[0].get_data()
    assert ratio == pytest.approx(1 / (1 - 8 * eta))
    assert len({line.get_linestyle() for line in right.lines[:3]}) == 3  # told apart in greyscale


@pytest.mark.parametrize("options", [{"step_size": 1}, {"step_size": 0.01, "update": "theta = theta + z"}])
def test_a_chain_that_never_settles_can_be_drawn(four, options):
    figure = plots.overview(sg.Chain(four, **options).report())
    assert len(figure.axes) == 2 and figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.slow
def test_matplotlib_is_imported_only_to_plot_and_pyplot_never():
    script = (
        "import sys, symgrad._cli, symgrad as sg; assert 'matplotlib' not in sys.modules;"
        "sg.plots.trace(sg.Chain(sg.Regression.simulate(rows=5), step_size=0.01).report(steps=9))._repr_png_();"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow
def test_the_demo_study(tmp_path, capsys):
    demo_sgld.run(tmp_path)
    assert "36.9 times" in capsys.readouterr().out
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".csv", ".pdf", ".pdf", ".pdf", ".tex"]
    for row in csv.DictReader((tmp_path / "sgld.csv").read_text(encoding="utf-8").splitlines()):
        assert abs(float(row["sampled"]) - float(row["exact chain"])) < 4.5 * float(row["standard error"])


def test_counts_may_have_an_exponent(command, data):
    flags = [data / "four-points.csv", *MODEL, "--step-size=0.01", "--chains=0", "--json"]
    report = json.loads(command("sgld", *flags, "--steps=1e12", "--burn-in=2.5e3").out)
    assert (report["steps"], report["burn_in"]) == (10**12, 2500)
    for text in ("2.5", "many", "inf", "snan", "1e999999999"):
        done = command("sgld", *flags, f"--steps={text}")
        assert done.status == 2 and "--steps" in done.err and "not a whole number" in done.err


def test_a_refused_figure_leaves_every_earlier_file(command, data, tmp_path, monkeypatch):
    def refuse(report):
        raise sg.OutOfTime("Too slow.")

    monkeypatch.setattr(plots, "overview", refuse)
    (tmp_path / "t.csv").write_text("earlier")
    flags = ["--step-size=0.01", "--steps=100", "--csv=t.csv", "--plot=f.png", "--save-draws=d.npy"]
    assert command("sgld", data / "four-points.csv", *MODEL, *flags).status == 3
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("text", ["0.124999999999999999999", "1e-400", "1e+400", "1/3", "0.001"])
def test_a_setting_is_shown_as_it_was_written(four, text):
    assert f"step size {text} and" in repr(sg.Chain(four, step_size=text))


@pytest.mark.parametrize("name", ["histogram", "trace", "variance_ratio", "overview", "error_map"])
def test_a_figure_says_what_it_draws(four, name):
    with pytest.raises(sg.InputError, match="gives; got a Regression"):
        getattr(plots, name)(four)


def test_a_figure_takes_a_coefficient_by_name():
    report = sg.Chain(sg.Regression.simulate(rows=5, coefficients=2), step_size=0.01).report(chains=0)
    assert plots.histogram(report, coefficient="a2").axes[0].get_xlabel() == "θ for a2"
    with pytest.raises(sg.InputError, match="Unknown coefficient"):
        plots.histogram(report, coefficient="b")


def test_a_figure_states_its_settings_and_shows_the_worst_coefficient():
    model = sg.Regression({"flat": [1, -1, 0], "steep": [3, 3, 1]}, [1, 2, 0], prior_variance=1, noise_variance=1)
    ax = plots.histogram(sg.Chain(model, step_size=0.05).report(chains=0)).axes[0]
    assert (ax.get_xlabel(), ax.get_legend().get_title().get_text()) == ("θ for steep", "η = 0.05, b = 3")
    assert "normal" in ax.get_legend().get_texts()[-1].get_text()


def test_a_report_is_written_and_saved_draws_are_thinned(command, data, tmp_path):
    flags = [data / "four-points.csv", *MODEL, "--step-size=0.01", "--steps=100"]
    assert command("sgld", *flags, "--report=r.md", "--save-draws=d.npy", "--thin=10").status == 0
    assert "0.0679348" in (tmp_path / "r.md").read_text() and np.load(tmp_path / "d.npy").shape == (4, 5, 1)
    assert "Unknown coefficient 'b'" in command("sgld", *flags, "--plot=f.png", "--coefficient=b").err


def test_the_solution_sheet_answers_the_question(four, compile_tex):
    sheet = sg.Chain(four, step_size=0.01).report(steps=100).sheet(step_sizes=["1/16", 1], batch_sizes=[4])
    # E[θ²] is 1 + 1/16 for the posterior, 1 + 25/368 for this chain, and 1 + 1/8 at the step size 1/16.
    assert all(words in str(sheet) for words in ("1.06250", "1.06793", "1.12500", "unstable", "three ways"))
    assert compile_tex(sheet.latex()) == []


def test_the_solution_sheet_reads_as_a_referee_wants(four):
    report = sg.Chain(four, step_size=0.01, batch_size=2).report(steps=100, chains=1)
    sheet = " ".join(str(report.sheet(step_sizes=[0.02], figures={"a.pdf": "One.", "b.pdf": "Two."})).split())
    assert "1 chain of" in sheet and "sampled variance" in sheet and "Figure 2. Two." in sheet
    assert sheet.count(" 0.01 2 ") == sheet.count(" 0.02 2 ") == 1
    # With all rows the ratio is 1/(1 − ηΛ/2), and the time 2/(ηΛ) − 1, at Λ = 16.
    assert sheet.endswith("has 1.09 times the posterior's variance, and its autocorrelation time is 11.5 steps.")


def test_a_far_start_does_not_squash_the_trace(four):
    (ax,) = sg.plots.trace(sg.Chain(four, step_size=0.01, start=1000).report(steps=2000)).axes
    assert -2 < ax.get_ylim()[0] < 0.5 < 1.5 < ax.get_ylim()[1] < 4
    assert [label.get_text() for label in ax.texts] == ["starts at 1000"]
