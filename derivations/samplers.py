"""Each built-in sampler's stationary moments, for one coefficient.

python derivations/samplers.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
parts = []
for sampler, friction in {"sgld": None, "sgld-cv": None, "sghmc": 5, "leimkuhler-matthews": None, "baoab": 5}.items():
    print(sg.chain_formulas(sampler), end="\n\n")
    parts.append(sg.Chain(model, sampler=sampler, friction=friction, step_size="0.02", batch_size=2).derivation)
sg.Derivation.join("Samplers with one coefficient", parts).save(folder / "samplers.tex")
