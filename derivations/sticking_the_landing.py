"""When dropping the score term ("sticking the landing") raises the variance of an ELBO gradient.

python derivations/sticking_the_landing.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

# The cost is the negative ELBO for a standard normal target, up to a constant.
problem, at = sg.Problem("Normal(mu, sigma)", "log_p + x**2/2"), {"mu": 1, "sigma": "0.1"}
loss = "x**2/2 - (x - stop(mu))**2/(2*stop(sigma)**2)"
parts = []
for wrt in ("mu", "sigma"):
    pair = (
        problem.estimator("pathwise", wrt=wrt),
        problem.estimator("surrogate", wrt=wrt, loss=loss, reparameterized=True),
    )
    found = problem.crossover(*pair, wrt=wrt, over={"sigma": ("0.1", 3)}, at={"mu": 1})
    print(problem.compare(wrt, estimators=pair), found, sep="\n\n", end="\n\n")
    parts += [*(estimator.variance().derive(at) for estimator in pair), found]
sg.Derivation.join("Sticking the landing", parts).save(folder / "sticking_the_landing.tex")
