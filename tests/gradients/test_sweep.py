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


def test_a_local_dask_cluster():
    distributed = pytest.importorskip("distributed", reason="Dask is in the peers extra")
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert SOFTPLUS.sweep({"m": MEANS}, executor=client.get_executor()).tolist() == MEANS.tolist()
