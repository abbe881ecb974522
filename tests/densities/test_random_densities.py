"""A quick run of the random densities, and a check of the grid that judges them."""

import math

import numpy as np
import pytest

from .cases import Case, dense_moments, numbered_case
from .comparison import judge


def test_the_grid_on_a_far_mode_and_a_power_tail():
    both = Case("", lambda x: np.logaddexp(-(x**2) / 2, math.log(100) - 5000 * (x - 50) ** 2), ((0, 1), (50, 0.01)))
    assert dense_moments(both) == pytest.approx((25, 625.50005), rel=1e-13)
    heavy = Case("", lambda x: -np.longdouble("1.525") * np.log1p((x - 1) ** 2), ((1, 1),), power=3.05)
    assert dense_moments(heavy) == pytest.approx((1, 20), rel=1e-13)


@pytest.mark.parametrize("number", [*range(8), *(pytest.param(k, marks=pytest.mark.slow) for k in range(8, 80))])
def test_a_random_density(number):
    outcome, seen = judge(numbered_case(0, number))
    assert outcome == "right", seen


@pytest.mark.slow
def test_the_gradient_side_agrees():
    outcome, seen = judge(numbered_case(1, 10), with_gradient_side=True, seconds=60)
    assert outcome == "right twice", seen


@pytest.mark.parametrize("number", [42, 47, 93])
def test_the_rounding_in_a_far_and_narrow_mode_is_charged(number):
    outcome, seen = judge(numbered_case(7001, number))
    assert outcome == "right", seen
