"""Three sampled KL penalties, each used as a loss. Only f²/2 has the KL divergence's gradient.

python derivations/kl_penalties.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

# The cost f is log(p/q) for the reference q = Bernoulli(0.3), so its expectation is KL(p ‖ q).
problem, at = sg.Problem("Bernoulli(p)", "log_p - x*log(0.3) - (1 - x)*log(1 - 0.3)"), {"p": "0.8"}
losses = {"k1": "f", "k2": "f**2/2", "k3": "exp(-f) - 1 + f"}
table = problem.compare("p", at, estimators={name: ("surrogate", {"loss": loss}) for name, loss in losses.items()})
print(table.formulas(), table, sep="\n\n")

parts = [table, problem.gradient("p").derive(at)]
for name, row in zip(losses, table.rows, strict=True):
    steps = [row.estimator.bias().derive(at), row.estimator.variance().derive(at)]
    parts.append(sg.Derivation.join(f"The penalty {name}", steps))
sg.Derivation.join("Sampled KL penalties", parts).save(folder / "kl_penalties.tex")
