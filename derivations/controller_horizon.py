"""The variance of the score and pathwise gradients of a linear controller, against its horizon T.

The action is a = k·s plus noise, the state moves to s + a, and each step costs s².

python derivations/controller_horizon.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg
import symgrad.plots

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "figures"
folder.mkdir(parents=True, exist_ok=True)


def controller(horizon):
    program = {"s0": 1}
    for t in range(horizon):
        program[f"a{t}"] = f"Normal(k*s{t}, 1/2)"
        program[f"s{t + 1}"] = f"s{t} + a{t}"
    return sg.Problem(program, " + ".join(f"s{t + 1}**2" for t in range(horizon)))


horizons, names = [1, 2, 3, 5, 10, 20, 40], ["score", "score-mean-baseline", "pathwise"]
variances = {name: [] for name in names}
print(f"{'T':>3}", *(f"{name:>20}" for name in names))
for horizon in horizons:
    problem = controller(horizon)
    row = [problem.estimator(name, wrt="k").variance().evaluate({"k": -0.5}, digits=6) for name in names]
    print(f"{horizon:>3}", *(f"{value!s:>20}" for value in row))
    for name, value in zip(names, row, strict=True):
        variances[name].append(float(value))
figure = sg.plots.curves(variances, {"T": horizons}, ylabel="variance", log_x=True)
sg.plots.save(figure, folder / "controller_horizon.png")
