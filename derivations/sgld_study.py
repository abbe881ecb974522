"""The SGLD study: the posterior, and what SGLD settles to instead.

python derivations/sgld_study.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

model = sg.Regression.simulate(rows=1000, prior_variance=10, noise_variance=2, seed=1)
parts = []
for batching in ("without-replacement", "with-replacement"):
    chain = sg.Chain(model, step_size="0.001", batch_size=100, batching=batching)
    print(sg.chain_formulas("sgld", batching=batching), chain.report(chains=0), sep="\n\n", end="\n\n")
    parts.append(chain.derivation)
sg.Derivation.join("The SGLD study", parts).save(folder / "sgld_study.tex")
