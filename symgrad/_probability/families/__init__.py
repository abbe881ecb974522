"""Measures, a file for each family."""

from symgrad._core.errors import InputError, unknown
from symgrad._distributions.bernoulli import Bernoulli
from symgrad._distributions.beta import Beta
from symgrad._distributions.binomial import Binomial
from symgrad._distributions.categorical import Categorical
from symgrad._distributions.cauchy import Cauchy
from symgrad._distributions.density import Density
from symgrad._distributions.exponential import Exponential
from symgrad._distributions.family import Measure
from symgrad._distributions.gamma import Gamma
from symgrad._distributions.geometric import Geometric
from symgrad._distributions.gumbel import Gumbel
from symgrad._distributions.laplace import Laplace
from symgrad._distributions.logistic import Logistic
from symgrad._distributions.lognormal import LogNormal
from symgrad._distributions.normal import Normal
from symgrad._distributions.poisson import Poisson
from symgrad._distributions.student_t import StudentT
from symgrad._distributions.truncated_normal import TruncatedNormal
from symgrad._distributions.uniform import Uniform
from symgrad._distributions.weibull import Weibull
from symgrad._reading.measure import read_call

_CONTINUOUS = (Normal, LogNormal, TruncatedNormal, Uniform, Exponential, Gamma, Beta, Weibull)
_LOCATION_SCALE = (Laplace, Logistic, Gumbel, Cauchy, StudentT)
_DISCRETE = (Bernoulli, Binomial, Poisson, Geometric, Categorical)
FAMILIES: dict[str, type[Measure]] = {
    family.__name__: family for family in (*_CONTINUOUS, *_LOCATION_SCALE, *_DISCRETE, Density)
}


def read_measure(given: object) -> Measure:
    """The measure that a user handed over, as an object or as text."""
    if isinstance(given, Measure):
        return given
    if not isinstance(given, str):
        raise InputError(f"A measure is text such as 'Normal(mu, sigma)', or a symgrad.Normal; got {given!r}.")
    name, args, keywords = read_call(given)
    if name not in FAMILIES:
        raise unknown("measure", name, FAMILIES)
    measure = FAMILIES[name](*args, **keywords)
    measure.user_symbols = frozenset()
    return measure
