"""Coupled against independent measure-valued draws: Figures 6 and 7 of Mohamed et al. (JMLR 21, 2020).

python derivations/coupling.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

costs = {"linear": "x", "square": "(x - k)**2", "quartic": "x**4", "cosine": "cos(k*x)"}
pair, at = ("measure-valued", "measure-valued-coupled"), {"mu": 1, "sigma": 1, "k": 2}
parts = []
for title, cost in costs.items():
    problem, steps = sg.Problem("Normal(mu, sigma)", cost), []
    for wrt in ("mu", "sigma"):
        table = problem.compare(wrt, at, estimators=pair)
        print(table.formulas(), table, sep="\n\n", end="\n\n")
        steps += [*(row.estimator.variance().derive(at) for row in table.rows), table]
    parts.append(sg.Derivation.join(f"The {title} cost", steps))

# Coupling does not always help.
found = sg.Problem("Normal(mu, sigma)", "cos(k*x)").crossover(
    *pair, wrt="mu", over={"k": (0.5, 5)}, at={"mu": 1, "sigma": 1}
)
print(found)
sg.Derivation.join("Coupling", [*parts, found]).save(folder / "coupling.tex")
