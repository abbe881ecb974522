"""Losses as they stand in PyTorch code, against PyTorch's own functions and derivatives under SciPy's quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

import symgrad as sg

MU, SIGMA = 0.4, 1.3
# The text, the same in PyTorch (t is torch, and F its functional module), and the places of its kinks.
LOSSES = {
    "binary cross-entropy": (
        "-(0.9*log(sigmoid(x)) + 0.1*log(1 - sigmoid(x)))",
        lambda t, F, x: F.binary_cross_entropy_with_logits(x, t.full_like(x, 0.9)),
    ),
    "the same from logits": (
        "max(x, 0) - 0.9*x + log1p(exp(-abs(x)))",
        lambda t, F, x: F.binary_cross_entropy_with_logits(x, t.full_like(x, 0.9)),
    ),
    "clamped cross-entropy": (
        "-log(clip(sigmoid(x), 0.05, 0.95))",
        lambda t, F, x: -x.sigmoid().clamp(0.05, 0.95).log(),
        -np.log(19),
        np.log(19),
    ),
    "focal": (
        "-0.25*(1 - sigmoid(x))**2*log(sigmoid(x))",
        lambda t, F, x: -0.25 * (-x).sigmoid() ** 2 * F.logsigmoid(x),
    ),
    "Bernoulli entropy": (
        "-(sigmoid(x)*log(sigmoid(x)) + (1 - sigmoid(x))*log(1 - sigmoid(x)))",
        lambda t, F, x: t.distributions.Bernoulli(logits=x).entropy(),
    ),
    "softmax cross-entropy": (
        "-log(exp(x)/(exp(x) + exp(2*x - 1) + 1))",
        lambda t, F, x: -t.stack([x, 2 * x - 1, 0 * x]).log_softmax(0)[0],
    ),
    "smooth L1": (
        "where(abs(x - 1) < 0.5, (x - 1)**2, abs(x - 1) - 0.25)",
        lambda t, F, x: F.smooth_l1_loss(x, t.ones_like(x), beta=0.5),
        0.5,
        1.5,
    ),
    "squared hinge": ("max(0, 1 - x)**2", lambda t, F, x: F.relu(1 - x) ** 2, 1),
    "pinball": ("max(0.9*(1 - x), -0.1*(1 - x))", lambda t, F, x: t.maximum(0.9 * (1 - x), -0.1 * (1 - x)), 1),
    "log-cosh": ("log(cosh(x - 1))", lambda t, F, x: (x - 1).cosh().log()),
    "Charbonnier": ("sqrt((x - 1)**2 + 1e-3)", lambda t, F, x: ((x - 1) ** 2 + 1e-3).sqrt(), 1),
    "Tukey": (
        "where(abs(x) <= 2, 1 - (1 - (x/2)**2)**3, 1)",
        lambda t, F, x: 1 - (1 - (x / 2).clamp(-1, 1) ** 2) ** 3,
        -2,
        2,
    ),
    "GELU": ("(0.5*x*(1 + erf(x/sqrt(2))) - 1)**2", lambda t, F, x: (F.gelu(x) - 1) ** 2),
    "GELU by tanh": (
        "0.5*x*(1 + tanh(sqrt(2/pi)*(x + 0.044715*x**3)))",
        lambda t, F, x: F.gelu(x, approximate="tanh"),
    ),
    "Mish": ("x*tanh(softplus(x))", lambda t, F, x: F.mish(x)),
    "ELU": ("where(x > 0, x, expm1(x))**2", lambda t, F, x: F.elu(x) ** 2, 0),
    "hard swish": ("x*clip(x + 3, 0, 6)/6", lambda t, F, x: F.hardswish(x), -3, 3),
    "squashed policy": ("log(1 - tanh(x)**2 + 1e-6)", lambda t, F, x: (1 - x.tanh() ** 2 + 1e-6).log()),
    "Gaussian likelihood": (
        "0.5*(log(max(softplus(x), 0.1)) + 4/max(softplus(x), 0.1))",
        lambda t, F, x: (F.softplus(x).clamp(min=0.1).log() + 4 / F.softplus(x).clamp(min=0.1)) / 2,
        np.log(np.expm1(0.1)),
    ),
    "Poisson likelihood": (
        "softplus(x) - 3*log(softplus(x) + 1e-8)",
        lambda t, F, x: F.poisson_nll_loss(F.softplus(x), t.full_like(x, 3), log_input=False),
    ),
    "negative binomial likelihood": (
        "loggamma(exp(x)) - loggamma(exp(x) + 4) + exp(x)*log(2)",
        lambda t, F, x: x.exp().lgamma() - (x.exp() + 4).lgamma() + x.exp() * np.log(2),
    ),
    "discretised logistic": (
        "-log(sigmoid(x + 0.5) - sigmoid(x - 0.5))",
        lambda t, F, x: -(F.logsigmoid(x + 0.5) + F.logsigmoid(0.5 - x) + np.log(-np.expm1(-1))),
    ),
    "ordinal probit": (
        "-log((erf((1 - x)/sqrt(2)) - erf(-x/sqrt(2)))/2)",
        lambda t, F, x: (
            -(
                t.special.erfc(((x - 0.5).abs() - 0.5) / 2**0.5) / 2
                - t.special.erfc(((x - 0.5).abs() + 0.5) / 2**0.5) / 2
            ).log()
        ),
    ),
    "clipped value loss": (
        "max((x - 1)**2, (clip(x, -0.2, 0.2) - 1)**2)",
        lambda t, F, x: t.maximum((x - 1) ** 2, (x.clamp(-0.2, 0.2) - 1) ** 2),
        -0.2,
        0.2,
        1.8,
    ),
    "symlog": ("(sign(x)*log1p(abs(x)) - 1)**2", lambda t, F, x: (x.sign() * x.abs().log1p() - 1) ** 2, 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_the_mean_the_gradient_and_the_pathwise_variance(name):
    torch = pytest.importorskip("torch", reason="the reference is PyTorch, from the extra `peers`")
    text, loss, *kinks = LOSSES[name]

    def moments(x):
        draw = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        (value := loss(torch, torch.nn.functional, draw)).backward()
        return np.array([value.item(), draw.grad.item(), draw.grad.item() ** 2]) * stats.norm.pdf(x, MU, SIGMA)

    mean, slope, square = integrate.quad_vec(moments, -14, 16, epsrel=1e-10, points=kinks or None)[0]
    problem = sg.Problem(f"Normal(mu, {SIGMA})", text)
    quantities = problem.expectation(), problem.gradient("mu"), problem.estimator("pathwise", wrt="mu").variance()
    found = [float(quantity.evaluate({"mu": MU})) for quantity in quantities]
    assert found == pytest.approx([mean, slope, square - slope**2], rel=1e-8)
