"""Holds a chain's true law against many plain runs in NumPy."""

import numpy as np

import symgrad as sg

from .cases import LIKELIHOODS, PRIORS, TEXTS, baoab, sghmc

CLEAR_GAP = 4.5  # standard errors


def chain_of(case):
    rows, settings = {}, {"step_size": case.eta, "temperature": case.temperature}
    if case.likelihood:
        rows = {"log_likelihood": LIKELIHOODS[case.likelihood][0], "data": {"a": case.a, "y": case.y}}
        settings |= {"batch_size": case.batch_size, "batching": f"with{'' if case.replace else 'out'}-replacement"}
    if case.step in TEXTS:
        settings["update"] = TEXTS[case.step].format(c=case.constant)
    else:
        settings["sampler"] = case.step.__name__.replace("_", "-")
        settings["friction"] = case.constant if case.step in (sghmc, baoab) else None
    return sg.Chain(sg.Model(log_prior=PRIORS[case.prior][0], **rows), **settings)


def draw_batches(case, rng, chains):
    rows, size = len(case.a), case.batch_size
    if case.replace or not rows:
        return rng.integers(max(rows, 1), size=(chains, size))
    batches = np.empty((chains, size), dtype=int)
    for k, top in enumerate(range(rows - size, rows)):  # Floyd's sample
        pick = rng.integers(top + 1, size=chains)
        batches[:, k] = np.where((batches[:, :k] == pick[:, None]).any(axis=1), top, pick)
    return batches


def simulate(case, chains, burn_in, steps):
    """The mean and the variance over the chains that do not escape, and the standard error of each."""
    rng, (theta, other, total, squares) = np.random.default_rng(0), np.zeros((4, chains))
    with np.errstate(all="ignore"):
        for k in range(burn_in + steps):
            batches, z = draw_batches(case, rng, chains), np.sqrt(case.temperature) * rng.standard_normal(chains)
            theta, other = case.step(theta, other, lambda t, b=batches: case.gradient(t, b), z, case.eta, case.constant)
            if k >= burn_in:
                total, squares = total + theta, squares + theta**2
    firsts, seconds = (x[squares < 1e6 * steps] / steps for x in (total, squares))
    each = np.array([firsts, seconds - 2 * firsts.mean() * firsts + firsts.mean() ** 2])
    return each.mean(axis=1), each.std(axis=1) / np.sqrt(len(firsts))


def judge(case, chains=2000):
    """The outcome, what was seen, the fewest digits of the spread, and the gaps in standard errors."""
    chain = chain_of(case)
    try:
        law = chain.stationary() or chain.metastable()
    except sg.NoAnswer as refusal:
        return "refused", str(refusal), None, None
    # Only the length of the runs comes from the package.
    burn_in = min(chain.burn_in(tolerance=1e-4), 4000)
    sampled, errors = simulate(case, chains, burn_in, max(burn_in, 600))
    values = [law.mean[0], law.variance[0]]
    own, doubts = np.array([(float(value), float(value.error)) for value in values]).T
    gaps, digits = (own - sampled) / (errors + doubts), -np.log10(doubts / [own[1] ** 0.5, own[1]]).max()
    seen = f"{values[0]:.6g} and {values[1]:.6g}, where the runs give {sampled} ± {errors}"
    return "right" if np.abs(gaps).max() < CLEAR_GAP else "wrong", seen, digits, gaps
