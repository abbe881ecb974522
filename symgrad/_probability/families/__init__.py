"""Measures, a file for each family."""

from symgrad._base.errors import InputError, unknown
from symgrad._probability.families.bernoulli import Bernoulli
from symgrad._probability.families.beta import Beta
from symgrad._probability.families.binomial import Binomial
from symgrad._probability.families.categorical import Categorical
from symgrad._probability.families.cauchy import Cauchy
from symgrad._probability.families.density import Density
from symgrad._probability.families.dirichlet import Dirichlet
from symgrad._probability.families.exponential import Exponential
from symgrad._probability.families.family import Measure
from symgrad._probability.families.gamma import Gamma
from symgrad._probability.families.geometric import Geometric
from symgrad._probability.families.gumbel import Gumbel
from symgrad._probability.families.laplace import Laplace
from symgrad._probability.families.logistic import Logistic
from symgrad._probability.families.lognormal import LogNormal
from symgrad._probability.families.mass import Mass
from symgrad._probability.families.multivariate_normal import MultivariateNormal
from symgrad._probability.families.normal import Normal
from symgrad._probability.families.poisson import Poisson
from symgrad._probability.families.student_t import StudentT
from symgrad._probability.families.truncated_normal import TruncatedNormal
from symgrad._probability.families.uniform import Uniform
from symgrad._probability.families.von_mises import VonMises
from symgrad._probability.families.weibull import Weibull
from symgrad._symbolic.measure_text import called_name, read_call
from symgrad._symbolic.parser import ExtraWords

_CONTINUOUS = (Normal, LogNormal, TruncatedNormal, Uniform, Exponential, Gamma, Beta, Weibull, VonMises)
_LOCATION_SCALE = (Laplace, Logistic, Gumbel, Cauchy, StudentT)
_DISCRETE = (Bernoulli, Binomial, Poisson, Geometric, Categorical)
FAMILIES: dict[str, type[Measure]] = {
    family.__name__: family
    for family in (*_CONTINUOUS, *_LOCATION_SCALE, *_DISCRETE, MultivariateNormal, Dirichlet, Density, Mass)
}


def read_measure(given: object, extra: ExtraWords | None = None) -> Measure:
    """The measure that a user handed over, as an object or as text."""
    if isinstance(given, Measure):
        return given
    if not isinstance(given, str):
        raise InputError(f"A measure is text such as 'Normal(mu, sigma)', or a symgrad.Normal; got {given!r}.")
    own = FAMILIES.get(called_name(given) or "", Measure).words
    name, args, keywords, parts = read_call(given, {**(extra or {}), **own})
    if name not in FAMILIES:
        raise unknown("measure", name, FAMILIES)
    measure = FAMILIES[name](*args, **keywords)
    measure.user_symbols, measure.typed_parts = frozenset(), parts
    return measure
