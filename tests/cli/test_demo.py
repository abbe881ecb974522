"""symgrad demo."""

import csv
import math
import re

import pytest

from symgrad import plots


@pytest.mark.slow
def test_both_studies(symgrad, tmp_path, monkeypatch):
    figures, save = {}, plots.save
    monkeypatch.setattr(plots, "save", lambda figure, path: (figures.update({path.name: figure}), save(figure, path)))
    done, folder = symgrad("demo --out results/"), tmp_path / "results"
    assert done.status == 0 and "Gradient study" in done.err and "SGLD study" in done.err
    gaps = list(map(float, re.findall(r"largest relative gap .* is (\S+?)[,.]\s", done.out)))
    assert len(gaps) == 3 and max(gaps) < 1e-15
    assert {"gradient-study.tex", "sgld.tex", "sgld.csv", "sgld-trace.pdf", *figures} <= {
        p.name for p in folder.iterdir()
    }
    assert (folder / "gradient-study.tex").read_text().count("Variance of the") == 30

    rows = list(csv.DictReader((folder / "gradient-variances.csv").read_text().splitlines()))
    assert len(rows) == 3000
    on_paper = {("sigma", "score"): (2, 60, 74), ("mu", "measure-valued-coupled"): (0, 16 / math.pi - 4, 0)}
    for key, (a, b, c) in on_paper.items():
        found = [row for row in rows if (row["cost"], row["wrt"], row["estimator"]) == ("(x - k)**2", *key)]
        squares = [(1 - float(row["k"])) ** 2 for row in found]
        truths = [a * square**2 + b * square + c for square in squares]
        assert len(found) == 100 and [float(row["variance"]) for row in found] == pytest.approx(truths, rel=1e-13)

    assert [len(figures[name].axes) for name in ("figure-2.pdf", "figure-3.pdf")] == [5, 10]
    cosine = figures["figure-3.pdf"].axes[5]
    assert (cosine.get_xscale(), cosine.get_xlim(), cosine.get_ylim()) == ("log", (0.5, 5), (0.005, 10))
    assert [len(legend.get_texts()) for legend in figures["figure-3.pdf"].legends] == [4, 2]


def test_a_file_in_the_way_is_refused_before_any_work(symgrad, tmp_path):
    (tmp_path / "results").write_text("mine")
    done = symgrad("demo")
    assert (done.status, done.out, (tmp_path / "results").read_text()) == (2, "", "mine")
