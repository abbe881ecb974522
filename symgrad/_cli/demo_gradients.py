"""The study of gradient estimators, for symgrad demo.

It redraws Figures 2 and 3 of Mohamed, Rosca, Figurnov and Mnih, "Monte Carlo Gradient Estimation in Machine Learning"
(JMLR 21, 2020).
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import symgrad
from symgrad._cli import output, sweeps

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWN = ("score", "score-optimal-baseline", "pathwise", "measure-valued-coupled")
_ESTIMATORS = (_DRAWN[0], "score-mean-baseline", *_DRAWN[1:])
_WRTS = {"mu": "μ", "sigma": "σ"}
_AT = {"mu": 1, "sigma": 1}
_CHECKS = [{"mu": "1", "sigma": "1.5", "k": k} for k in ("0.1", "1", "10")]
_CHECKED_DIGITS = 15


@dataclass(frozen=True)
class StudyCost:
    """One cost, with the paper's choice of axes."""

    cost: str
    title: str
    grid: np.ndarray
    limits: dict[str, tuple[float, float]]
    samples: tuple[float, ...]
    reach: int


_CASES = (
    StudyCost("(x - k)**2", "(x − k)²", np.linspace(-3, 3, 100), dict.fromkeys(_WRTS, (1, 1e3)), (-3, 0, 3), 5),
    StudyCost(
        "exp(-k*x**2)", "exp(−kx²)", np.geomspace(0.1, 10, 100), dict.fromkeys(_WRTS, (1e-3, 1)), (0.1, 1, 10), 3
    ),
    StudyCost(
        "cos(k*x)", "cos(kx)", np.geomspace(0.5, 5, 100), {"mu": (0.005, 10), "sigma": (0.1, 10)}, (0.5, 1.58, 5), 3
    ),
)


class Study:
    def __init__(self, case: StudyCost) -> None:
        self.case, self.problem = case, symgrad.Problem("Normal(mu, sigma)", case.cost)
        self.estimators = {
            (wrt, name): self.problem.estimator(name, wrt=wrt) for wrt, name in product(_WRTS, _ESTIMATORS)
        }
        self.curves = {key: e.variance().sweep({**_AT, "k": case.grid}) for key, e in self.estimators.items()}


def run(out: Path) -> None:
    """Prints the study's main results, and writes its figures, numbers and LaTeX into the folder `out`."""
    output.say("Gradient study: deriving 30 variances, and sweeping each over 100 values of k")
    studies = [Study(case) for case in _CASES]
    output.show(f"{_variances(studies)}\n")
    for study in studies[1:]:
        over = {"k": (study.case.grid[0], study.case.grid[-1])}
        found = study.problem.crossover("pathwise", "score", wrt="mu", over=over, at=_AT)
        changes = ", ".join(f"then {w} from k = {k}" for k, w in zip(found.crossings, found.winners[1:], strict=True))
        output.show(f"For μ on {study.case.title}, of pathwise and score, {found.winners[0]} wins, {changes}.")

    output.say("Gradient study: checking the formulas against quadrature")
    checks = _checks(studies)
    for kind, claim in (
        ("mean", "each estimator's mean and the gradient's formula"),
        ("variance", "each variance's formula and quadrature"),
    ):
        gaps = [float(row[-1]) for row in checks if row[4] == kind]
        output.show(f"The largest relative gap between {claim} is {max(gaps):.1e}, over {len(gaps)} checks.")
    output.show("The checks integrate the estimators' definitions at μ = 1, σ = 1.5 and k = 0.1, 1 and 10.")

    output.say("Gradient study: writing the derivations and drawing the figures")
    header = ("cost", "wrt", "estimator", "k")
    symgrad.write_file(
        out / "gradient-checks.csv", sweeps.csv_of([(*header, "quantity", "formula", "quadrature", "gap"), *checks])
    )
    rows = (
        (study.case.cost, *key, repr(k), f"{value:.15g}")
        for study in studies
        for key, values in study.curves.items()
        for k, value in zip(study.case.grid.tolist(), values, strict=True)
    )
    symgrad.write_file(out / "gradient-variances.csv", sweeps.csv_of([(*header, "variance"), *rows]))
    parts = (
        symgrad.Derivation.join(f"The cost {s.case.title}", (e.variance().derivation for e in s.estimators.values()))
        for s in studies
    )
    symgrad.Derivation.join("The variances of gradient estimators", parts).save(out / "gradient-study.tex")
    symgrad.plots.save(_figure(studies[:1]), out / "figure-2.pdf")
    symgrad.plots.save(_figure(studies[1:]), out / "figure-3.pdf")


def _variances(studies: list[Study]) -> str:
    """The square cost's formulas, and every variance at one point."""
    lines = ["Variances of gradient estimators under Normal(μ, σ)", "", f"For {studies[0].case.title}:"]
    lines += [f"  {_WRTS[w]}  {name:24}{_in_one_line(e.variance())}" for (w, name), e in studies[0].estimators.items()]
    lines += ["", "At μ = 1, σ = 1 and k = 2, with proven digits. A star marks the least variance:"]
    lines.append(" " * 29 + "".join(f"{study.case.title:14}" for study in studies))
    for wrt, letter in _WRTS.items():
        columns = [
            [study.estimators[wrt, name].variance().evaluate({**_AT, "k": 2}, 6, "formula") for name in _ESTIMATORS]
            for study in studies
        ]
        least = [min(map(float, column)) for column in columns]
        for name, *values in zip(_ESTIMATORS, *columns, strict=True):
            cells = (f"{value}{' *' * (float(value) == low)}" for value, low in zip(values, least, strict=True))
            lines.append(f"  {letter}  {name:24}" + "".join(f"{cell:14}" for cell in cells))
    return "\n".join(line.rstrip() for line in lines)


def _in_one_line(quantity: symgrad.Quantity) -> str:
    return " ".join(str(quantity).split())


def _checks(studies: list[Study]) -> list[tuple[str, ...]]:
    """A mean that integrates to the gradient shows that the estimator is unbiased."""
    cases = [(study, key, at) for study in studies for key in study.estimators for at in _CHECKS]
    rows: list[tuple[str, ...]] = []
    with output.progress("checks") as progress:
        for done, (study, (wrt, name), at) in enumerate(cases, 1):
            estimator = study.estimators[wrt, name]
            pairs = {"mean": (study.problem.gradient(wrt), estimator.mean()), "variance": (estimator.variance(),) * 2}
            for kind, (closed, integrated) in pairs.items():
                exact = closed.evaluate(at, digits=2 * _CHECKED_DIGITS, method="formula")
                check = integrated.evaluate(at, digits=_CHECKED_DIGITS, method="quadrature")
                gap = abs(exact.value - check.value) / (abs(exact.value) or 1)
                rows.append((study.case.cost, wrt, name, at["k"], kind, str(exact), str(check), f"{float(gap):.1e}"))
            progress(done, len(cases))
    return rows


def _figure(studies: list[Study]) -> Figure:
    """For each cost, the variances for μ and for σ above three small panels of the cost."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.9 * len(studies) + 0.6), layout="constrained")
    layout = figure.add_gridspec(2 * len(studies), 6, height_ratios=[2.5, 1] * len(studies))
    for row, study in enumerate(studies):
        case = study.case
        for column, (wrt, letter) in enumerate(_WRTS.items()):
            large = figure.add_subplot(layout[2 * row, 3 * column : 3 * column + 3])
            curves = {name: study.curves[wrt, name] for name in _DRAWN}
            title = f"f(x) = {case.title}, gradient in {letter}"
            symgrad.plots.curves(curves, {"k": case.grid}, ylabel="variance", title=title, legend=False, ax=large)
            large.set_ylim(case.limits[wrt])
        for column, k in enumerate(case.samples):
            small = figure.add_subplot(layout[2 * row + 1, 2 * column : 2 * column + 2])
            title = f"k = {k}".replace("-", "−")
            symgrad.plots.cost(
                study.problem, {"k": k}, between=(-case.reach, case.reach), title=title, legend=False, ax=small
            )
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False, handlelength=3
    )
    figure.legend(*small.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
