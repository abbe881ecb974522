import math
from collections.abc import Iterable
from typing import Any

import sympy as sp

from symgrad._base import limits
from symgrad._probability.families.family import Fresh, Measure, Parameter, WeakDerivative, read_argument
from symgrad._probability.families.logits import MASK_WORDS, probability, with_log_masks
from symgrad._probability.families.poisson import shifted_derivative
from symgrad._symbolic.cancellation import as_gaps
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.functions import loggamma, power
from symgrad._symbolic.functions.special import binomial_tail
from symgrad._symbolic.nodes import Sampler

PROBABILITY = Parameter("p", "probability", (0.1, 0.9))
_LISTED = 200


class Trials(Measure):
    """A family whose chance of success is given as p, or by its log-odds as `logits`."""

    words = MASK_WORDS

    @classmethod
    def usage(cls) -> str:
        return f"{super().usage()} or {super().usage().removesuffix('p)')}logits=)"

    @classmethod
    def _keywords(cls) -> Iterable[str]:
        return [*super()._keywords(), "logits"]

    @classmethod
    def _read(cls, given: dict[str, Any]) -> list[sp.Basic]:
        if "logits" not in given:
            return super()._read(given)
        if "p" in given:
            raise cls._misuse("got both p and logits")
        return super()._read(given | {"p": probability(with_log_masks(read_argument(given["logits"], cls.words).expr))})


class Binomial(Trials):
    """Binomial(n, p) or Binomial(n, logits=): the number of successes in n trials."""

    parameters = (Parameter("n", "count", (2, 12)), PROBABILITY)
    discrete = True

    @property
    def support(self) -> tuple[sp.Expr, sp.Expr]:
        return sp.S.Zero, self.args[0]

    @property
    def location_scale(self) -> tuple[sp.Expr, sp.Expr]:
        n, p = self.args
        return n * p, sp.sqrt(n * p * (1 - p))

    def log_density(self, x: sp.Expr) -> sp.Expr:
        n, p = self.args
        return (
            loggamma(n + 1) - loggamma(x + 1) - loggamma(n - x + 1) + x * sp.log(p) + (n - x) * sp.log(as_gaps(1 - p))
        )

    def generating_function(self, z: sp.Expr) -> tuple[sp.Expr, list[Condition]]:
        n, p = self.args
        return power(1 - p + p * z, n), []

    def tilted_tail(self, z: sp.Expr, k: sp.Expr) -> sp.Expr:
        n, p = self.args
        return binomial_tail(n, p * z / (1 - p + p * z), k)

    @property
    def is_listed(self) -> bool:
        n, p = self.args
        return bool(n.is_Integer and 0 <= n <= (limits.GRID_POINTS if p in (0, 1) else _LISTED))

    def masses(self) -> list[sp.Expr] | None:
        n, p = self.args
        if not self.is_listed:
            return None
        if p in (0, 1):
            return [sp.S.Zero] * int(n * p) + [sp.S.One]
        q = as_gaps(1 - p)
        return [math.comb(n, k) * p**k * q ** (n - k) for k in range(n + 1)]

    def sampler(self, t: sp.Symbol) -> Sampler:
        from scipy.stats import binom

        return Sampler(t, binom.ppf, self.args)

    def boundaries(self) -> list[tuple[sp.Expr, sp.Expr]]:
        n, p = self.args
        return [(p, sp.S.Zero), (as_gaps(1 - p), n)]

    def convolved(self, count: sp.Expr) -> "Binomial":
        return Binomial.of(count * self.args[0], self.args[1])

    def weak_derivative(self, index: int, fresh: Fresh, coupled: bool) -> WeakDerivative:
        n, p = self.args
        return shifted_derivative(n, Binomial.of(n - 1, p), fresh, coupled)
