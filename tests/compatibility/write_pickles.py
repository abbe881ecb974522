"""Writes a pickle of every kind of stored object, and beside it what each one prints.

Run it at a release whose pickles differ from the last one's: python tests/compatibility/write_pickles.py FORMAT
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

import symgrad as sg


def stored_objects():
    four = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    columns = {"age": [31, 45, 52, 60, 38, 49], "dose": [0.5, 0.1, 0.9, 0.3, 0.7, 0.2]}
    trial = sg.Regression(columns, [2, 3, 6, 5, 4, 3], intercept=True, prior_variance=100, noise_variance="estimate")
    wide = sg.Regression.simulate(rows=20, coefficients=15, prior_variance=1, noise_variance=1)
    dose = [-2, -1, -0.5, 0, 0.5, 1, 1.5, 2]
    answers = ["no", "no", "yes", "no", "yes", "no", "yes", "yes"]
    logistic = sg.Regression(dose, answers, likelihood="logistic", positive="no", prior_variance=4)
    counts = sg.Regression(columns, [0, 3, 6, 5, 4, 1], likelihood="poisson", intercept=True, prior_variance=[4, 1, 2])
    robust = sg.Model(log_prior="-m**2/20", log_likelihood="-3*log(1 + (y - m)**2/5)", data={"y": dose}, parameters="m")
    quartic = sg.Model(log_prior="-theta**4/4")
    models = {"four": four, "trial": trial, "wide": wide, "logistic": logistic, "counts": counts, "robust": robust}
    matrix = np.array([[0.2, 0, 0.1], [0, 0.001, 0], [0.1, 0, 0.3]])
    chains = {
        "sgld": sg.Chain(four, step_size=0.01, batch_size=2, start=1),
        "baoab": sg.Chain(trial, sampler="baoab", step_size=0.02, friction=2, batch_size=3, preconditioner="full"),
        "schedule": sg.Chain(trial, step_size="0.01/t", preconditioner=matrix, temperature=0.5),
        "reshuffle": sg.Chain(four, step_size=0.01, batch_size=2, batching="reshuffle"),
        "custom": sg.Chain(four, update="theta -= eta*tanh(grad(theta)) - sqrt(2*eta)*z", step_size=0.01),
        "unstable": sg.Chain(four, step_size=1),
        "wide": sg.Chain(wide, step_size=0.001, batch_size=5),
        "logistic": sg.Chain(logistic, step_size=0.05, batch_size=2),
        "counts": sg.Chain(counts, step_size=0.01, preconditioner="full"),
        "robust": sg.Chain(robust, sampler="sgld-cv", step_size=0.01, batch_size=4),
        "quartic": sg.Chain(quartic, step_size=0.1),
    }
    objects = {f"model {name}": model for name, model in models.items()}
    objects |= {f"chain {name}": chain for name, chain in chains.items()}
    options = {"steps": 12, "chains": 2, "digits": 6, "keep_draws": True}
    objects |= {f"report {name}": chain.report(**options) for name, chain in chains.items()}
    return objects | {
        "report without a run": chains["sgld"].report(chains=0),
        "advice": sg.advise(four, batch_size=2, budget=1000),
        "advice preconditioned": sg.advise(trial, batch_size=3),
        "advice logistic": sg.advise(logistic, batch_size=2),
        "moments": chains["sgld"].stationary(),
        "run": chains["sgld"].sample(steps=12, thin=2),
        "average": chains["sgld"].average(steps=12, burn_in=2),
    }


if __name__ == "__main__":
    objects = stored_objects()
    printed = {name: json.loads(each.json()) if hasattr(each, "json") else repr(each) for name, each in objects.items()}
    printed["csv"] = {name: each.csv() for name, each in objects.items() if hasattr(each, "csv")}
    path = Path(__file__).parent / "pickles" / f"format-{sys.argv[1]}"
    path.with_suffix(".pickle").write_bytes(pickle.dumps(objects))
    path.with_suffix(".json").write_text(json.dumps(printed) + "\n")
