"""Exact answers about stochastic gradients."""

from symgrad._analysis.chains.advice import Advice, advise
from symgrad._analysis.chains.chain import Chain
from symgrad._analysis.chains.formulas import chain_formulas
from symgrad._analysis.chains.regression import Regression
from symgrad._analysis.chains.report import ChainReport
from symgrad._analysis.derivation import Derivation
from symgrad._core.clock import time_limit
from symgrad._core.errors import InputError, NoAnswer, OutOfTime, SymgradError, Undefined
from symgrad._core.value import Value

__all__ = [
    "Advice",
    "Chain",
    "ChainReport",
    "Derivation",
    "InputError",
    "NoAnswer",
    "OutOfTime",
    "Regression",
    "SymgradError",
    "Undefined",
    "Value",
    "advise",
    "chain_formulas",
    "time_limit",
]
