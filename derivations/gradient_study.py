"""The gradient study: 30 variances under a Normal measure, for Figures 2 and 3 of Mohamed et al. (JMLR 21, 2020).

python derivations/gradient_study.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

estimators = ("score", "score-mean-baseline", "score-optimal-baseline", "pathwise", "measure-valued-coupled")
parts = []
for title, cost in {"square": "(x - k)**2", "exponential": "exp(-k*x**2)", "cosine": "cos(k*x)"}.items():
    problem = sg.Problem("Normal(mu, sigma)", cost)
    tables = [problem.compare(wrt, estimators=estimators) for wrt in ("mu", "sigma")]
    print(*tables, sep="\n\n", end="\n\n")
    variances = [row.estimator.variance() for table in tables for row in table.rows]
    steps = [variance.derive({"mu": 1, "sigma": "1.5", "k": 1}) for variance in variances]
    parts.append(sg.Derivation.join(f"The {title} cost", steps))
sg.Derivation.join("The gradient study", parts).save(folder / "gradient_study.tex")
