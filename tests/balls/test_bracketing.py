"""The bracketing root finder, where rounding hides the sign near the root."""

import pytest
from flint import arb, fmpq

from symgrad._balls.bracketing import narrow
from symgrad._balls.precision import working


@pytest.mark.parametrize("noise", [100, 50])
def test_a_secant_that_lands_on_the_root_still_narrows_the_bracket(noise):
    with working(200):
        low, high = narrow(lambda w: arb(w) * arb.pi() - 2 + arb(0, arb(2) ** -noise), fmpq(0), fmpq(1), 80)
        assert low < 2 / arb.pi() < high and high - low < fmpq(1, 2 ** min(79, noise - 13))
