"""Assertions that hold your own gradient and sampler code against the exact answer."""

from symgrad._data.draws import read_draws
from symgrad.testing._gradients.accuracy import assert_accurate
from symgrad.testing._gradients.audit.checks import Audit, audit
from symgrad.testing._gradients.estimator import assert_estimator
from symgrad.testing._gradients.unbiased import assert_unbiased
from symgrad.testing._planning import draws_needed
from symgrad.testing._replay.gradient_check import gradcheck, moments
from symgrad.testing._replay.stationary import audit_step
from symgrad.testing._samplers.chain import assert_chain
from symgrad.testing._verdict import Inconclusive, Verdict, skip_inconclusive

__all__ = [
    "Audit",
    "Inconclusive",
    "Verdict",
    "assert_accurate",
    "assert_chain",
    "assert_estimator",
    "assert_unbiased",
    "audit",
    "audit_step",
    "draws_needed",
    "gradcheck",
    "moments",
    "read_draws",
    "skip_inconclusive",
]
