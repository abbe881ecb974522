"""Assertions that hold your own gradient and sampler code against the exact answer."""

from importlib import import_module
from typing import TYPE_CHECKING

from symgrad._data.draws import read_draws
from symgrad.testing._gradients.accuracy import assert_accurate
from symgrad.testing._gradients.audit.checks import Audit, audit
from symgrad.testing._gradients.estimator import assert_estimator
from symgrad.testing._gradients.unbiased import assert_unbiased
from symgrad.testing._planning import draws_needed
from symgrad.testing._samplers.chain import assert_chain
from symgrad.testing._verdict import Inconclusive, Verdict, skip_inconclusive

if TYPE_CHECKING:
    from symgrad.testing._replay.gradient_check import gradcheck, moments
    from symgrad.testing._replay.stationary import audit_step
else:
    _REPLAYS = {"gradcheck": "gradient_check", "moments": "gradient_check", "audit_step": "stationary"}

    def __getattr__(name: str) -> object:
        """The replay of code needs SciPy, so it loads at its first use."""
        if name not in _REPLAYS:
            raise AttributeError(f"module 'symgrad.testing' has no attribute {name!r}")
        return getattr(import_module(f"symgrad.testing._replay.{_REPLAYS[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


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
