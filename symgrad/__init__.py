"""Exact answers about stochastic gradients."""

from symgrad._analysis.chains.advice import Advice, advise
from symgrad._analysis.chains.chain import Chain
from symgrad._analysis.chains.formulas import chain_formulas
from symgrad._analysis.chains.regression import Regression
from symgrad._analysis.chains.report import ChainReport
from symgrad._analysis.derivation import Derivation
from symgrad._analysis.gradients.comparison import Comparison
from symgrad._analysis.gradients.crossover import Crossover
from symgrad._analysis.gradients.estimator import Estimator
from symgrad._analysis.gradients.problem import Problem
from symgrad._analysis.gradients.quantity import Quantity
from symgrad._core.clock import time_limit
from symgrad._core.errors import InputError, NoAnswer, OutOfTime, SymgradError, Undefined
from symgrad._core.value import Value
from symgrad._distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Cauchy,
    Density,
    Exponential,
    Gamma,
    Geometric,
    Gumbel,
    Laplace,
    Logistic,
    LogNormal,
    Measure,
    Normal,
    Poisson,
    StudentT,
    TruncatedNormal,
    Uniform,
    Weibull,
)

__all__ = [
    "Advice",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chain",
    "ChainReport",
    "Comparison",
    "Crossover",
    "Density",
    "Derivation",
    "Estimator",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "InputError",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Measure",
    "NoAnswer",
    "Normal",
    "OutOfTime",
    "Poisson",
    "Problem",
    "Quantity",
    "Regression",
    "StudentT",
    "SymgradError",
    "TruncatedNormal",
    "Undefined",
    "Uniform",
    "Value",
    "Weibull",
    "advise",
    "chain_formulas",
    "time_limit",
]
