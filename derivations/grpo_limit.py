"""What GRPO tends to as its group grows, for an answer that is right with probability p = sigmoid(t).

The gradient of p is p(1 − p). GRPO's mean tends to √(p(1 − p)), which is the gradient of 2·arcsin √p.

python derivations/grpo_limit.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

problem, at = sg.Problem("Bernoulli(sigmoid(t))", "x"), {"t": 0.5}
loss = "S = std(f, ddof=1); stop(where(S > 0, (f - mean(f))/S, 0))*log_p"
grpo = problem.estimator("surrogate", wrt="t", loss=loss, samples="G", label="GRPO")

limits = [grpo.mean().series("G", "inf"), grpo.variance().series("G", "inf", terms=1)]
print(*limits, sep="\n\n")
parts = [problem.gradient("t").derivation, *(limit.derive(at) for limit in limits)]
sg.Derivation.join("What GRPO tends to", parts).save(folder / "grpo_limit.tex")
