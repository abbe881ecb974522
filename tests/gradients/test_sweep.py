import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest

import symgrad as sg

SOFTPLUS = sg.Problem("Normal(m, 1)", "x + tanh(x - m)").expectation()  # tanh is odd, so the mean is m
MEANS = np.linspace(1, 2, 5)


def test_values_are_right_to_double_precision_where_the_formula_cancels():
    ks = np.geomspace(1e-60, 30, 40)
    variance = sg.Problem("Normal(0, s)", "cos(k*x)").estimator("pathwise", wrt="k").variance()
    found = variance.sweep({"s": [[1], ["1/3"]], "k": ks})
    assert found.shape == (2, 40) and found.dtype == np.float64
    with mpmath.workdps(400):
        for row, s in zip(found, (mpmath.mpf(1), mpmath.mpf(1) / 3), strict=True):
            for value, k in zip(row, (mpmath.mpf(repr(k)) for k in ks.tolist()), strict=True):
                u = (k * s) ** 2
                assert value == pytest.approx(
                    float(s**2 * ((1 - (1 - 4 * u) * mpmath.exp(-2 * u)) / 2 - u * mpmath.exp(-u))), rel=3e-16, abs=0
                )


def test_a_sweep_crosses_cases_singular_points_and_infinities():
    found = sg.Problem("Exponential(rate=1)", "relu(k*x) + exp(k*x)").expectation().sweep({"k": [-1, 0, 0.5, 1, 2]})
    assert found.tolist() == [0.5, 1, 2.5, np.inf, np.inf]


def test_an_undefined_point_is_refused_by_name():
    with pytest.raises(sg.Undefined, match="At n = 1"):
        sg.Problem("StudentT(n, 0, 1)", "x").expectation().sweep({"n": [3, 1]})


def test_quadrature_reports_progress_and_runs_on_any_executor():
    seen = []
    with ThreadPoolExecutor(2) as pool:
        assert (
            SOFTPLUS.sweep({"m": MEANS}, executor=pool, progress=lambda *p: seen.append(p)).tolist() == MEANS.tolist()
        )
    assert seen == [(done, 5) for done in range(1, 6)]


def test_jobs_need_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import symgrad as sg\n"
        "print(sg.Problem('Normal(m, 1)', 'x + tanh(x - m)').expectation().sweep({'m': [1, 2, 3]}, jobs=2))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("[1. 2. 3.]\n", "")


@pytest.mark.slow
def test_a_local_dask_cluster():
    distributed = pytest.importorskip("distributed", reason="Dask is in the peers extra")
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        for executor in (client, client.get_executor()):
            assert SOFTPLUS.sweep({"m": MEANS}, executor=executor).tolist() == MEANS.tolist()


@pytest.fixture
def no_single_points(monkeypatch):
    """Fails the test if a point leaves the whole-array methods."""
    monkeypatch.setattr(
        "symgrad._gradients.evaluation.sweep.value_at", lambda *_: pytest.fail("a point was evaluated alone")
    )


@pytest.mark.parametrize(
    ("measure", "cost", "grid", "truth"),
    [
        ("Normal(t, 2)", "softplus(x) - softplus(-x)", np.linspace(0.1, 4, 60), lambda t: t),
        ("Normal(0, 1)", "clip(x, -t, t)**2*(1 + tanh(x))", np.linspace(20, 30, 4), lambda t: 1 + 0 * t),
        ("Gamma(t, rate=2)", "1/(1 + x) + x/(1 + x)*(2 + x)", np.linspace(0.5, 6, 9), lambda t: 1 + t / 2),
        ("Cauchy(0, t)", "1/(1 + x**2)", np.geomspace(0.1, 10, 9), lambda t: 1 / (1 + t)),
        ("Uniform(0, t)", "1/(1 + x)", np.linspace(0.5, 3, 5), lambda t: np.log1p(t) / t),
        ("Poisson(t)", "1/(1 + x)", np.linspace(0.5, 30, 5), lambda t: -np.expm1(-t) / t),
    ],
)
@pytest.mark.parametrize(("digits", "tolerance"), [(8, 5e-9), (None, 5e-16)])
def test_integrals_are_swept_on_whole_arrays(measure, cost, grid, truth, digits, tolerance, no_single_points):
    found = sg.Problem(measure, cost).expectation().sweep({"t": grid}, digits=digits, method="quadrature")
    assert found == pytest.approx(truth(grid), rel=tolerance, abs=0)


@pytest.mark.parametrize(
    ("cost", "grid", "truth"),
    [
        ("1 + 1e6*exp(-1e12*(x - t)**2)", [0.3, 3], lambda t: 1 + np.exp(-(t**2) / 2) / np.sqrt(2)),
        ("1 + exp(x**2/2 - (x - t)**2)", [1, 100], lambda t: 1 + 0 * t + np.sqrt(0.5)),
        (
            "1 + 1e40*exp(-100*(x - t)**2)",
            [14.25, 14.5, 15.9],
            lambda t: 1 + 1e40 * np.exp(-100 * t**2 / 201) / np.sqrt(201),
        ),
        ("cos(t*x)**2", [1, 50], lambda t: (1 + np.exp(-2 * t**2)) / 2),
        ("1 + 1e20*(cosh(t*x) - 1)", [1e-10, 1e-9], lambda t: 1 + 1e20 * t**2 / 2),
        ("1 + 1e20*step(x - 1)*step(1 + t - x)", [1e-20, 1e-12], lambda t: 1 + 1e20 * t / np.sqrt(2 * np.pi * np.e)),
        ("exp(t*x**2)", [0.25, 0.499, 0.5], lambda t: np.array([2, 500, np.inf]) ** 0.5),
        ("step(x - t)", [0, 30], lambda t: np.array([0.5, float(mpmath.ncdf(-30))])),
    ],
)
def test_few_digits_are_right_where_fixed_rules_and_doubles_fail(cost, grid, truth):
    found = sg.Problem("Normal(0, 1)", cost).expectation().sweep({"t": grid}, digits=8, method="quadrature")
    assert found == pytest.approx(truth(np.array(grid, dtype=float)), rel=5e-9, abs=0)


def test_refused_points_are_named_and_the_others_kept():
    refusals = []
    mean = sg.Problem("StudentT(n, 2, 1)", "x + tanh(x - 2)").expectation()
    found = mean.sweep({"n": [3, 1, 4, -1]}, digits=8, on_refusal=refusals.append)
    assert found == pytest.approx([2, np.nan, 2, np.nan], rel=5e-9, nan_ok=True)
    assert [(type(error), str(error).split(":")[0]) for error in refusals] == [
        (sg.Undefined, "At n = 1"),
        (sg.InputError, "At n = -1"),
    ]


def test_a_draws_derivative_at_a_large_shape():
    derivative = sg.Problem("Gamma(a, rate=1)", "x").sample_derivative("a")
    assert derivative.sweep({"a": [1000], "x": 1010}) == pytest.approx([1.00515092967653], rel=1e-14)


@pytest.mark.parametrize("option", [{"progress": True}, {"on_refusal": "nan"}, {"digits": 17}, {"digits": 0}])
def test_a_bad_option_is_refused_before_any_work(option):
    with pytest.raises(sg.InputError, match=next(iter(option))):
        SOFTPLUS.sweep({"m": MEANS}, **option)


def test_a_formula_is_lambdified_for_both_libraries():
    mean = sg.Problem("Normal(0, s)", "cos(k*x)").estimator("pathwise", wrt="s").mean()
    assert mean.lambdify("numpy")([1, 2], s=0.5) == pytest.approx([-0.5 * np.exp(-1 / 8), -2 * np.exp(-0.5)])
    with mpmath.workdps(40):
        assert mpmath.almosteq(mean.lambdify()(k=1, s=1), -mpmath.exp(-0.5))
    with pytest.raises(sg.NoAnswer, match="closed form"):
        sg.Problem("Normal(m, 1)", "softplus(x)").expectation().lambdify()


def test_a_draws_derivative_is_taken_at_once_over_a_tail_that_falls_like_a_power(no_single_points):
    def slope(df, x):  # −∂F/p, where the upper tail is an incomplete beta function
        tail = mpmath.diff(lambda n: mpmath.betainc(n / 2, 0.5, 0, n / (n + x**2), regularized=True) / 2, df)
        return float(tail * mpmath.sqrt(df) * mpmath.beta(df / 2, 0.5) * (1 + x**2 / df) ** ((df + 1) / 2))

    points = [(0.001, 1e100), (0.05, 3.0), (2.0, 0.5), (50.0, 6.0)]
    with mpmath.workdps(30):
        expected = [slope(*map(mpmath.mpf, point)) for point in points]
    derivative = sg.Problem("StudentT(n, 0, 1)", "x").sample_derivative("n")
    assert derivative.sweep(dict(zip("nx", zip(*points, strict=True), strict=True))) == pytest.approx(
        expected, rel=1e-12
    )


@pytest.mark.parametrize("digits", [4, 15, 25])
@pytest.mark.parametrize(
    ("measure", "cost", "grid"),
    [
        ("Normal(0, 1)", "exp(-k) + 0*x", [0, 0.5, 720, 1000, -1000]),  # past the range of a double
        ("Uniform(0, 1)", "cos(k*x)", [-1, 0, 2]),  # the formula is 0/0 at 0
        ("Exponential(rate=1)", "exp(k*x)", [0.5, 2]),  # infinite at 2
        ("Normal(k, 1)", "softplus(x)", [0, 1]),  # no formula
        ("Density(-x**2 - softplus(x), normalize=True)", "k", [1, 2]),  # the constant is estimated
    ],
)
def test_each_value_of_a_grid_is_that_of_its_point(measure, cost, grid, digits):
    mean = sg.Problem(measure, cost).expectation()
    for found, k in zip(mean.evaluate_grid({"k": grid}, digits=digits), grid, strict=True):
        alone = mean.evaluate({"k": k}, digits=digits)
        assert (str(found), found.proven, found.method) == (str(alone), alone.proven, alone.method)


@pytest.mark.parametrize("cost", ["x**2", "x**2 + tanh(x)"])
def test_a_masked_point_is_not_evaluated(cost):
    mean = sg.Problem("Normal(0, s)", f"k*({cost})").expectation()
    scales = np.ma.array([2.0, -1.0, np.nan, 3.0], mask=[False, True, True, False])
    found = mean.sweep({"s": scales, "k": np.ma.masked_equal([[1], [5]], 5)}, digits=8)
    assert found.round(6).tolist() == [[4, None, None, 9], [None] * 4]
    assert mean.sweep({"s": np.ma.masked, "k": [1, 2]}).mask.all()
    for refused in (lambda: mean.evaluate({"s": scales[1], "k": 1}), lambda: mean.sweep({"s": [scales], "k": 1})):
        with pytest.raises(sg.InputError, match="mask"):
            refused()


def test_a_sweep_refuses_a_gradient_whose_expectation_does_not_exist():
    gradient = sg.Problem({"x": "Normal(t, 1)", "b": "Bernoulli(p)"}, "1/x").gradient("p")
    with pytest.raises(sg.Undefined):
        gradient.sweep({"t": [0, 1], "p": 0.5}, digits=7)


def test_a_tie_that_rounding_breaks_is_not_lost():
    """sin(πt) decides whether t is whole, and is not 0 in floats."""
    entropy = sg.Problem({"b": "Bernoulli(sigmoid(exp(log_prob(Bernoulli(1), t))))"}, "-log_p(b)").expectation()
    q = 1 / (1 + np.exp(-1))
    assert entropy.sweep({"t": [1, -1]}, digits=7) == pytest.approx(
        [-q * np.log(q) - (1 - q) * np.log(1 - q), np.log(2)]
    )
