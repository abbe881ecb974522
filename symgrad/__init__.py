"""Exact answers about stochastic gradients."""

from symgrad._analysis.derivation import Derivation
from symgrad._core.clock import time_limit
from symgrad._core.errors import InputError, NoAnswer, OutOfTime, SymgradError, Undefined
from symgrad._core.value import Value

__all__ = [
    "Derivation",
    "InputError",
    "NoAnswer",
    "OutOfTime",
    "SymgradError",
    "Undefined",
    "Value",
    "time_limit",
]
