"""Posteriors with a bound on their parameters, or a wall that is nearly one, against closed forms and plain grids."""

import numpy as np
import pytest
from scipy import integrate, special

import symgrad as sg

Y = np.array([3.25, 2.74, 4.28, 3.21, 1.93, 3.72, 5.61, 4.89, 1.59, 0.47, 1.75, 3.08, 0.35, 2.56, 0.51, 1.54])
SQUARES = ((Y - Y.mean()) ** 2).sum()
NORMAL = "-log(s) - (y - m)**2/(2*s**2)"


def assert_moments(found, means, variances):
    assert min(value.digits for value in found.variance) >= 9
    assert [float(x) for x in (*found.mean, *found.variance)] == pytest.approx([*means, *variances], rel=1e-10)


@pytest.mark.parametrize(("power", "temperature"), [(0, 1), (1, 0.5)])
def test_a_normal_mean_and_scale(power, temperature):
    """With the mean integrated out, s² is inverse-gamma."""
    model = sg.Model(log_prior=f"-{power}*log(s)", log_likelihood=NORMAL, data={"y": Y}, parameters="m,s")
    shape, scale = ((len(Y) + power) / temperature - 2) / 2, SQUARES / 2 / temperature
    mean, square = np.sqrt(scale) / special.poch(shape - 0.5, 0.5), scale / (shape - 1)
    found = model.posterior(temperature=temperature)
    assert_moments(found, [Y.mean(), mean], [square * temperature / len(Y), square - mean**2])


def test_a_normal_mean_and_variance_under_an_inverse_gamma_prior():
    row = "-log(2*pi*v)/2 - (y - m)**2/(2*v)"
    model = sg.Model(log_prior="-4*log(v) - 2/v", log_likelihood=row, data={"y": Y}, parameters="v,m")
    shape, scale = 3 + (len(Y) - 1) / 2, 2 + SQUARES / 2
    mean = scale / (shape - 1)
    assert_moments(model.posterior(), [mean, Y.mean()], [mean**2 / (shape - 2), mean / len(Y)])


def test_a_scale_without_a_variance_gets_no_digits():
    """Its logarithm has every moment, so a bound on the mass in that coordinate would not be enough."""
    model = sg.Model(log_likelihood=NORMAL, data={"y": Y[:4]}, parameters="m,s")
    with pytest.raises(sg.NoAnswer):
        model.posterior()


@pytest.mark.parametrize("k", [1, 0.5])
def test_a_gamma_shape_and_rate(k):
    """Given the shape, the rate has a Gamma law."""
    row = "a*log(b) - loggamma(a) + (a - 1)*log(y) - b*y"
    model = sg.Model(
        log_prior=f"({k} - 1)*(log(a) + log(b)) - a - b", log_likelihood=row, data={"y": Y}, parameters="a,b"
    )
    a = np.linspace(0.002, 40, 20_000)
    shape, rate = len(Y) * a + k, Y.sum() + 1
    logs = a * (np.log(Y).sum() - 1) - len(Y) * special.gammaln(a) + special.gammaln(shape) - shape * np.log(rate)
    weights = special.softmax(logs + (k - 1) * np.log(a))
    means = np.array([a, shape / rate]) @ weights
    assert_moments(model.posterior(), means, np.array([a**2, shape * (shape + 1) / rate**2]) @ weights - means**2)


def test_a_bound_on_a_difference():
    """(a − b − 1)/√2 is Rayleigh, and (a + b − 1)/√2 is a standard normal."""
    model = sg.Model(log_prior="log(a - b - 1) - (a - 1)**2/2 - b**2/2", parameters="a,b")
    half = np.sqrt(np.pi) / 2
    assert_moments(model.posterior(), [1 + half, -half], [1.5 - np.pi / 4] * 2)


def test_a_sharp_convex_wall():
    def moment(k):
        def integrand(t):
            return t**k * np.exp(-t * t / 2) * special.expit(1e4 * (2 - t))

        return sum(integrate.quad(integrand, *ends, epsabs=1e-13)[0] for ends in [(-12, 1.99), (1.99, 2), (2, 2.01)])

    found = sg.Model(log_prior="-theta**2/2 - softplus(1e4*(theta - 2))").posterior()
    mean = moment(1) / moment(0)
    assert_moments(found, [mean], [moment(2) / moment(0) - mean**2])
