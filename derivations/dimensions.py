"""How variance grows with the number of variables: Figures 4 and 5 of Mohamed et al. (JMLR 21, 2020).

python derivations/dimensions.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "tex"
folder.mkdir(parents=True, exist_ok=True)

# Each variable has its own standard deviation, and the gradient is in the first.
cases = {
    "The score estimator on a sum": ("score", "1/2", "{x}"),
    "The score estimator on a constant": ("score", "1/2", None),
    "The coupled measure-valued estimator on a sum": ("measure-valued-coupled", "10", "{x}"),
    "The coupled measure-valued estimator on fourth powers": ("measure-valued-coupled", "10", "{x}**4"),
}
parts = []
for title, (name, mean, term) in cases.items():
    print(title)
    for count in (1, 2, 4, 10):
        measures = {f"x{i}": f"Normal({mean}, sigma_{i})" for i in range(1, count + 1)}
        cost = " + ".join(term.format(x=x) for x in measures) if term else "100"
        variance = sg.Problem(measures, cost).estimator(name, wrt="sigma_1").variance()
        print(f"  D = {count}: {variance}")
        if count == 2:
            parts.append(sg.Derivation.join(title, [variance.derive({"sigma_1": 2, "sigma_2": 2})]))
sg.Derivation.join("Variance in several dimensions", parts).save(folder / "dimensions.tex")
