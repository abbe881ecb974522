"""Follows the advice with the oracle's sampler, and holds the draws against the oracle's posterior."""

import numpy as np

import symgrad as sg

from .oracle import Posterior

CHAINS, EXCESS = 32, 0.1
MOST_ERROR = 0.03  # a few throws inflate a ratio's standard error, and earn no allowance
MOST_STEPS = 300_000


def judge(case):
    """The outcome is "holds", "refused", "wrong" or "not judged". A remark follows."""
    model = sg.Regression(case.features, case.target, likelihood=case.likelihood, prior_variance=case.prior_variance)
    try:
        best = sg.advise(model, batch_size=case.batch_size).best
    except sg.NoAnswer as refusal:
        return "refused", str(refusal)
    chain = best.chain
    return followed(case, float(chain.step_size), best.steps, best.burn_in, chain.preconditioner, chain.sampler)


@np.errstate(all="ignore")
def followed(case, step_size, steps, burn_in, preconditioner=None, sampler="sgld"):
    posterior, rng = Posterior(case), np.random.default_rng(0)
    mean, covariance, effective = posterior.moments(rng)
    run = f"{steps:,} steps of {sampler} at {step_size:g}, preconditioner {preconditioner}"
    if effective < 5000 or steps > MOST_STEPS:
        return "not judged", f"{run}; {effective:.0f} effective draws of the posterior."
    draws = posterior.sgld(rng, CHAINS, step_size, steps, burn_in, preconditioner, sampler == "sgld-cv")
    white = (draws - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    if not (np.abs(white) < 1e50).all():
        return "wrong", f"{run}: it diverges."
    shift = white.mean(axis=(0, 1))
    ratios, axes = np.linalg.eigh(np.atleast_2d(np.cov(white.reshape(-1, len(mean)).T)))
    scatter = (((white - shift) @ axes) ** 2).mean(axis=1).std(axis=0, ddof=1) / np.sqrt(CHAINS)
    slack = 3 * np.minimum(np.hypot(scatter, np.sqrt(2 / effective)), MOST_ERROR)
    holds = (ratios - slack <= 1 + EXCESS).all() and (ratios + slack >= 1 / (1 + EXCESS)).all()
    seen = f"{run}: variance ratios {ratios[0]:.3f} to {ratios[-1]:.3f}, mean off by {np.abs(shift).max():.2f}."
    return "holds" if holds and np.abs(shift).max() < 0.25 else "wrong", seen
