"""The signal-to-noise ratio of the importance-weighted bound's gradient, against the number of particles K.

The usual estimator's falls like 1/√K (Rainforth et al., 2018), and the doubly reparameterised one's rises (Tucker et
al., 2019).

python derivations/iwae_snr.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg
import symgrad.plots

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "figures"
folder.mkdir(parents=True, exist_ok=True)

# The proposal is Normal(mu, 1), and the target a standard normal.
bound = sg.Problem({"z[K]": "Normal(mu, 1)", "w": "exp(-z**2/2 - log(2*pi)/2 - log_p(z))"}, "log(sum(w)/K)")
dreg = {"loss": "sum(stop(w/sum(w))**2*log(w))", "reparameterized": True, "detach_log_p": True}
estimators = {
    "pathwise": bound.estimator("pathwise", wrt="mu"),
    "doubly reparameterised": bound.estimator("surrogate", wrt="mu", **dreg),
}
at = {"mu": 0.5, "K": [2, 5, 10, 30, 100, 300, 1000, 10_000]}
ratios = {label: estimator.snr().sweep(at, digits=5) for label, estimator in estimators.items()}

print(f"{'K':>6}", *(f"{label:>24}" for label in ratios))
for count, *row in zip(at["K"], *ratios.values(), strict=True):
    print(f"{count:>6}", *(f"{value:>24.5g}" for value in row))
sg.plots.save(sg.plots.curves(ratios, at, ylabel="signal-to-noise ratio", log_x=True), folder / "iwae_snr.png")
