"""The order of the bias of four samplers on a skewed posterior, with a figure.

With all rows, three of them are of second order. A minibatch makes BAOAB first order, like SGLD.

python derivations/sampler_orders.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg
import symgrad.plots

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

model = sg.Regression([1, -1, 0.5, 1], [1, 0, 0, 1], likelihood="logistic", prior_variance=1)
chains = {
    "SGLD": sg.Chain(model, step_size=0.2),
    "SGHMC": sg.Chain(model, step_size=0.2, sampler="sghmc", friction=1),
    "Leimkuhler–Matthews": sg.Chain(model, step_size=0.2, sampler="leimkuhler-matthews"),
    "BAOAB": sg.Chain(model, step_size=0.2, sampler="baoab", friction=1),
}
chains["BAOAB on 2 of 4 rows"] = chains["BAOAB"].replace(batch_size=2)

sg.plots.save(sg.plots.bias_orders(chains, [0.05, 0.1, 0.2, 0.4]), folder / "sampler_orders.png")
caption = "The bias of the stationary variance, for a logistic regression on four rows. A line's slope is the order."
document = sg.bias_orders(chains, figures={"sampler_orders.png": caption})
print(document)
document.save(folder / "sampler_orders.tex")
