"""Estimators for one Bernoulli variable, on the cost (x − 0.45)².

python derivations/bernoulli.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

problem, at = sg.Problem("Bernoulli(sigmoid(theta))", "(x - 0.45)**2"), {"theta": 1}
estimators = ["score", "arm", "disarm", "straight-through", "reinmax", ("gumbel-softmax", {"temperature": "1/2"})]
table = problem.compare("theta", at, estimators=estimators)
print(table.formulas(), table, sep="\n\n")

parts = [table, problem.gradient("theta").derive(at)]
for row in table.rows:
    parts.append(row.estimator.variance().derive(at))
    if row.cause:
        parts.append(row.estimator.bias().derive(at))
sg.Derivation.join("Bernoulli estimators", parts).save(folder / "bernoulli.tex")
