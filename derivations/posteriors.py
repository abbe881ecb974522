"""SGLD beyond the Gaussian: a logistic regression, and the two-parameter mixture of Welling and Teh (2011).

python derivations/posteriors.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(1)
a = rng.normal(size=100).round(2)
logistic = sg.Regression(a, rng.logistic(size=100) < a, likelihood="logistic", prior_variance=10)

# Each row is normal with variance 2, about θ₁ = 0 or θ₁ + θ₂ = 1. Swapping the two centres gives a second mode.
rng = np.random.default_rng(3)
y = rng.normal(rng.integers(2, size=100), 2**0.5).round(2)
mixture = sg.Model(
    log_prior="-theta1**2/20 - theta2**2/2",
    log_likelihood="log(exp(-(y - theta1)**2/4) + exp(-(y - theta1 - theta2)**2/4))",
    data={"y": y},
    parameters="theta1,theta2",
)

chains = [sg.Chain(logistic, step_size="0.005", batch_size=10), sg.Chain(mixture, step_size="0.0005", batch_size=1)]
for chain in chains:
    print(chain.report(chains=0), end="\n\n")
sg.Derivation.join("SGLD on other posteriors", [chain.derivation for chain in chains]).save(folder / "posteriors.tex")
