"""The posterior's moments by quadrature of prior × likelihood: a check that does not complete the square."""

import mpmath
import sympy as sp

from symgrad._base.errors import InputError, NoAnswer
from symgrad._base.value import with_error
from symgrad._sgmcmc.models import scalar
from symgrad._sgmcmc.models.linear import PRIOR_MEAN, LinearTarget, symbolic
from symgrad._sgmcmc.results import Moments, moments_of
from symgrad._sgmcmc.symbols import THETA


def posterior_by_quadrature(target: LinearTarget, temperature: sp.Rational, digits: int) -> Moments:
    """The closed form only tells the integrator roughly where to look."""
    priors = tuple(temperature * own for own in target.prior_variances)
    model = LinearTarget(
        target.sums, priors, temperature * target.noise_variance, target.prior_means, target.has_offset
    )
    if model.size > 1:
        raise InputError(f"Quadrature needs one coefficient, and the model has {model.size}. Use method='formula'.")
    mean, variance = (symbolic(x) for x in (model.mean[0], model.covariance[0, 0]))
    scale = sp.Integer(2) ** ((variance.p.bit_length() - variance.q.bit_length()) // 2)
    centre = (sp.floor(mean / scale) + sp.Rational(1, 3)) * scale
    *varying, _ = sp.Poly(
        scalar.on_data(scalar.energy(PRIOR_MEAN), model).xreplace({THETA: centre + scale * THETA})
    ).all_coeffs()
    mp = mpmath.mp.clone()
    mp.dps = digits + 20
    square, linear = (mp.mpf(c.p) / c.q for c in varying)
    reach = 4 * int(mp.sqrt(mp.dps)) + 20  # the density is below 10**-dps there

    def integral(power: int) -> tuple[mpmath.mpf, mpmath.mpf]:
        return mp.quad(lambda t: t**power * mp.exp(-(square * t + linear) * t), [-reach, -6, 0, 6, reach], error=True)

    (mass, first, second), errors = zip(*map(integral, range(3)), strict=True)
    width, shift, slack = mp.mpf(scale.p) / scale.q, first / mass, 10 * (sum(errors) / mass + mp.eps * 100)
    found = [
        (mp.mpf(centre.p) / centre.q + width * shift, slack * (width + abs(mp.mpf(centre.p) / centre.q))),
        (width**2 * (second / mass - shift**2), slack * width**2),
    ]
    if any(error < abs(value) < error * 10 ** (digits + 1) for value, error in found):
        raise NoAnswer(f"Quadrature of the posterior fell short of {digits} digits. Use method='formula'.")
    plain = mpmath.mp.make_mpf
    values = [with_error(plain(v._mpf_), plain(e._mpf_), digits, proven=False, method="quadrature") for v, e in found]
    return moments_of(values, 1)
