"""A quick run of the advice on random regressions, and checks of the oracle that judges it."""

import numpy as np
import pytest
from scipy.special import digamma

from .cases import Case, numbered_case
from .comparison import followed, judge
from .oracle import Posterior


def test_the_oracle_on_the_logarithm_of_a_gamma():
    case = Case("", "poisson", np.ones((5, 1)), np.array([0.0, 0, 1, 0, 1]), 1e12, None)
    mean, covariance, _ = Posterior(case).moments(np.random.default_rng(0))
    assert (mean[0], covariance[0, 0]) == pytest.approx((digamma(2) - np.log(5), np.pi**2 / 6 - 1), rel=0.02)


def test_the_oracle_fails_the_linearised_step():
    assert followed(Case("", "logistic", np.ones((20, 1)), np.zeros(20), 100, None), 2.5, 3000, 100)[0] == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 3, 4])
def test_advice_holds_on_a_random_regression(number):
    outcome, seen = judge(numbered_case(1, number))
    assert outcome == "holds", seen
