import mpmath
import pytest


@pytest.fixture
def agree():
    """Asserts that two Values, or a Value and an exact reference, overlap within their errors and their digits."""

    def check(value, other, digits=None):
        with mpmath.workdps(1200):
            reference, slack = getattr(other, "value", other), getattr(other, "error", 0)
            reference = mpmath.mpmathify(reference)
            if mpmath.isinf(reference) or mpmath.isinf(value.value):
                assert value.value == reference
                return
            rounding = abs(reference) * mpmath.mpf(10) ** (1 - digits) if digits else 0
            assert abs(value.value - reference) <= value.error + slack + rounding, (value, other)
            assert value.error <= mpmath.mpf(10) ** -value.digits * (abs(value.value) or 1), value

    return check
