"""The bias and the variance of GRPO, Dr. GRPO and RLOO on a token policy, against the group size G.

An answer has up to four tokens, and the token 2 ends it. It is right if it begins with 1, 0. GRPO divides the centred
reward by the group's spread and the answer's length. Dr. GRPO only centres it, and RLOO centres it on the others.

python derivations/group_advantages.py [FOLDER]
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import symgrad as sg
import symgrad.plots

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "figures"
folder.mkdir(parents=True, exist_ok=True)

tokens = range(1, 5)
policy = {"a1": "Categorical(logits=[t, 0, -1/2])", "live1": 1}
for i in tokens[1:]:
    policy[f"a{i}"] = f"Categorical(logits=[t + (a{i - 1} == 1), 0, -1/2])"
    policy[f"live{i}"] = f"live{i - 1}*(a{i - 1} != 2)"
policy["length"] = " + ".join(f"live{i}" for i in tokens)
policy["lp"] = " + ".join(f"live{i}*log_p(a{i})" for i in tokens)
problem, at = sg.Problem(policy, "(a1 == 1)*(a2 == 0)"), {"t": 0.3}

losses = {
    "GRPO": "stop((f - mean(f))/(std(f, ddof=1) + 1e-4))*lp/length",
    "Dr. GRPO": "stop(f - mean(f))*lp",
    "RLOO": "stop(f - mean(f))*G/(G - 1)*lp",
}
sizes, biases, variances = [2, 4, 8, 16, 64, 256, 1024], {}, {}
print(f"The gradient is {problem.gradient('t').evaluate(at, digits=6)}.")
for name, loss in losses.items():
    estimator = problem.estimator("surrogate", wrt="t", loss=loss, samples="G")
    biases[name], variances[name] = [], []
    print(f"\n{name}\n{'G':>5} {'bias':>13} {'variance':>13}")
    for size in sizes:
        bias, variance = (q.evaluate(at | {"G": size}, digits=6) for q in (estimator.bias(), estimator.variance()))
        print(f"{size:>5} {bias!s:>13} {variance!s:>13}  {bias.note}".rstrip())
        biases[name].append(float(bias))
        variances[name].append(float(variance))

figure = Figure(figsize=(9, 3.4), layout="constrained")
left, right = figure.subplots(1, 2)
sg.plots.curves(biases, {"G": sizes}, ylabel="bias", log_x=True, log_y=False, ax=left)
sg.plots.curves(variances, {"G": sizes}, ylabel="variance", log_x=True, ax=right)
sg.plots.save(figure, folder / "group_advantages.png")
