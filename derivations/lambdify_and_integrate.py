"""From end to end: derive an estimator, lambdify it, integrate it with mpmath, and compare with the formula.

python derivations/lambdify_and_integrate.py
"""

import mpmath

import symgrad as sg

mpmath.mp.dps = 30
at = {"mu": mpmath.mpf(1) / 2, "sigma": mpmath.mpf(3) / 2, "k": mpmath.mpf(1)}

# Derive.
estimator = sg.Problem("Normal(mu, sigma)", "relu(x - k)**2").estimator("score", wrt="sigma")
print("One draw:", estimator.expression, end="\n\n")
print(estimator.variance(), end="\n\n")

# Lambdify.
g, formula = estimator.lambdify("mpmath"), estimator.variance().lambdify("mpmath")


# Integrate. mpmath must be told of the kink at k.
def moment(order):
    def integrand(x):
        return g(x, **at) ** order * mpmath.npdf(x, at["mu"], at["sigma"])

    return mpmath.quad(integrand, [-mpmath.inf, at["k"], mpmath.inf])


# Compare.
integrated, exact = moment(2) - moment(1) ** 2, formula(**at)
print("By mpmath.quad:", integrated)
print("By the formula:", exact)
print("Relative difference:", mpmath.nstr(abs(integrated / exact - 1), 2))
