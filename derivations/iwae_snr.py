"""The rates of the importance-weighted bound in the number of particles K: its bias, and its gradient's signal.

The usual estimator's signal-to-noise ratio falls like 1/√K (Rainforth et al., 2018), and the doubly reparameterised
one's rises like √K (Tucker et al., 2019). This writes their series, and draws them.

python derivations/iwae_snr.py [FOLDER]
"""

import sys
from pathlib import Path

import symgrad as sg
import symgrad.plots

tex, figures = (Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / name for name in ("tex", "figures"))
for folder in (tex, figures):
    folder.mkdir(parents=True, exist_ok=True)

# The proposal is Normal(mu, 1), and the target a standard normal. Its log-evidence is 0, so the bound is its own bias.
bound = sg.Problem({"z[K]": "Normal(mu, 1)", "w": "exp(-z**2/2 - log(2*pi)/2 - log_p(z))"}, "log(sum(w)/K)")
dreg = {"loss": "sum(stop(w/sum(w))**2*log(w))", "reparameterized": True, "detach_log_p": True}
estimators = [
    bound.estimator("pathwise", wrt="mu", label="pathwise"),
    bound.estimator("surrogate", wrt="mu", label="doubly reparameterised", **dreg),
]

rates = [bound.expectation().series("K", "inf"), *(each.snr().series("K", "inf", terms=1) for each in estimators)]
print(*rates, sep="\n\n", end="\n\n")
document = sg.Derivation.join("The bias of IWAE, and its signal", [rate.derive({"mu": 0.5}) for rate in rates])
document.save(tex / "iwae_snr.tex")

at = {"mu": 0.5, "K": [2, 5, 10, 30, 100, 300, 1000, 10_000]}
ratios = {estimator.label: estimator.snr().sweep(at, digits=5) for estimator in estimators}
print(f"{'K':>6}", *(f"{label:>24}" for label in ratios))
for count, *row in zip(at["K"], *ratios.values(), strict=True):
    print(f"{count:>6}", *(f"{value:>24.5g}" for value in row))
sg.plots.save(sg.plots.curves(ratios, at, ylabel="signal-to-noise ratio", log_x=True), figures / "iwae_snr.png")
