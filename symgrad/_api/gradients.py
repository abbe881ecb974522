"""What `symgrad` exports for gradients, with the errors and the results that both sides share."""

from symgrad._base.clock import time_limit
from symgrad._base.errors import InputError, NoAnswer, OutOfTime, SymgradError, Undefined
from symgrad._base.files import write_file
from symgrad._base.value import Value
from symgrad._gradients.compare.comparison import Comparison
from symgrad._gradients.compare.crossover import Crossover
from symgrad._gradients.estimator import Estimator
from symgrad._gradients.problem import Problem
from symgrad._gradients.quantity import Quantity
from symgrad._gradients.search.optimum import Optimum
from symgrad._gradients.series.power_series import PowerSeries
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

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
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
    "MultivariateNormal",
    "NoAnswer",
    "Normal",
    "Optimum",
    "OutOfTime",
    "Poisson",
    "PowerSeries",
    "Problem",
    "Quantity",
    "StudentT",
    "SymgradError",
    "TruncatedNormal",
    "Undefined",
    "Uniform",
    "Value",
    "VonMises",
    "Weibull",
    "time_limit",
    "write_file",
]
