"""The one list of what `symgrad` exports."""

from symgrad._base.clock import time_limit
from symgrad._base.errors import InputError, NoAnswer, OutOfTime, SymgradError, Undefined
from symgrad._base.files import write_file
from symgrad._base.value import Value
from symgrad._gradients.compare.comparison import Comparison
from symgrad._gradients.compare.crossover import Crossover
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.problem import Problem
from symgrad._gradients.quantity import Quantity
from symgrad._probability.families import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Cauchy,
    Density,
    Dirichlet,
    Exponential,
    Gamma,
    Geometric,
    Gumbel,
    Laplace,
    Logistic,
    LogNormal,
    Mass,
    Measure,
    MultivariateNormal,
    Normal,
    Poisson,
    StudentT,
    TruncatedNormal,
    Uniform,
    VonMises,
    Weibull,
)
from symgrad._render.derivation import Derivation
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.posteriors.model import Model
from symgrad._sgmcmc.regression import Regression
from symgrad._sgmcmc.reports.formulas import chain_formulas
from symgrad._sgmcmc.reports.report import ChainReport
from symgrad._sgmcmc.tuning.advice import Advice
from symgrad._sgmcmc.tuning.advise import advise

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
    "Dirichlet",
    "Estimator",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "InputError",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mass",
    "Measure",
    "Model",
    "MultivariateNormal",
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
    "VonMises",
    "Weibull",
    "advise",
    "chain_formulas",
    "time_limit",
    "write_file",
]
