"""Files of draws, and the two commands that test them."""

import io
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import symgrad as sg
from symgrad.testing import read_draws

CHECK = ["check", "x**2", "--measure=Normal(mu, 1)", "--at=mu=1"]
CHAIN = ["--target=y", "--prior-variance=1", "--noise-variance=1", "--step-size=0.02", "--batch-size=2"]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / ("draws.csv" if isinstance(content, str) else "draws.npy")
        path.write_text(content, newline="") if isinstance(content, str) else np.save(path, content)
        return path

    return save


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("1.5\n-2\n3e0\n", None, [1.5, -2, 3]),
        ("gradient\r\n1.5\r\n\r\n-2\r\n", None, [1.5, -2]),
        ('"","x"\n"1",1.5\n"2",NA\n', None, [1.5, np.nan]),
        (",g\n0,1.5\n1,\n2,-inf\n", None, [1.5, np.nan, -np.inf]),
        ('g\n1.5\n""\n2\n', None, [1.5, np.nan, 2]),
        ("nan\nInf\n1.5\n2\n", None, [np.nan, np.inf, 1.5, 2]),
        ("g\nNaN\n1.5\n2\n", None, [np.nan, 1.5, 2]),
        ("g,\nn/a,\n1.5,\n2.5,\n", None, [np.nan, 1.5, 2.5]),
        ("0\n1.5\n0.0\n", None, [1.5, 0]),
        (",0\n0,1.5\n1,0.0\n", None, [1.5, 0]),
        ("0\n1.5\n0\n", None, [0, 1.5, 0]),
        ("g\nnan\nnan\nnan\n", None, [np.nan] * 3),
        ("g\n1,5\n-2,25\n3\n", None, [1.5, -2.25, 3]),
        ("seed;Grad\n1;1,5\n2;-2,25\n", "grad", [1.5, -2.25]),
        ("1,1.5\n2,-nan(ind)\n3,2.5\n4,3\n", "2", [1.5, np.nan, 2.5, 3]),
    ],
)
def test_tables(saved, text, column, expected):
    np.testing.assert_array_equal(read_draws(saved(text), column=column), expected)


def test_a_table_keeps_its_precision(saved):
    assert read_draws(saved("0.333333\n0.5\n")).dtype == np.float32
    assert read_draws(saved("0.3333333333333333\n0.5\n")).tolist() == [1 / 3, 0.5]
    assert read_draws(saved("1e-60\n1e60\n")).tolist() == [1e-60, 1e60]


def test_bad_files(saved, tmp_path):
    def refusal(path, **options):
        with pytest.raises(sg.InputError) as error:
            read_draws(path, **options)
        return str(error.value)

    assert "Cannot read" in refusal(tmp_path / "absent.npy")
    assert "2 columns (a, b)" in refusal(saved("a,b\n1,2\n"))
    assert "line 3" in refusal(saved("g\n1\nfast\n2\n"))
    assert "line 2" in refusal(saved("g\n(1)\n2\n3\n"))
    assert "Python objects" in refusal(saved(np.array([1.0, None])))
    assert "complex128" in refusal(saved(np.array([1j])))
    path = saved(np.ones(100))
    assert "no column" in refusal(path, column="g")
    path.write_bytes(path.read_bytes()[:200])
    assert "damaged" in refusal(path)
    path.write_bytes(pickle.dumps([1.0]))
    assert "numpy.save" in refusal(path)


@pytest.mark.parametrize("save", [np.save, np.savetxt])
def test_piped_draws_lose_nothing(monkeypatch, rng, save):
    draws, stream = rng.normal(size=600), io.BytesIO()
    draws[3] = np.nan
    save(stream, draws)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stream.getvalue())))
    np.testing.assert_array_equal(read_draws("-"), draws)
    if not os.path.isdir("/dev/fd"):
        pytest.skip("this system gives a pipe no path")
    out, into = os.pipe()
    with open(into, "wb") as pipe:
        pipe.write(stream.getvalue())
    np.testing.assert_array_equal(read_draws(f"/dev/fd/{out}"), draws)
    os.close(out)


def test_an_array_keeps_its_order_and_its_type(saved):
    draws = np.asfortranarray(np.arange(24, dtype=">f4").reshape(2, 3, 4))
    np.testing.assert_array_equal(read_draws(saved(draws)), draws, strict=True)


def test_check_gives_each_status(command, saved, rng):
    x = rng.normal(1, 1, 5000)
    as_text = "\n".join(f"{g:g}" for g in 2 * x)
    for content, flags, status, words in [
        (2 * x, [], 0, "detectable error"),
        (as_text, ["--estimator=pathwise", "--wrt=mu"], 0, "variance: expected 4,"),
        ((x**2 - 2) * (x - 1), ["--estimator=score", "--baseline=2"], 0, "variance: expected 18,"),
        (2.4 * x, [], 1, "standard errors"),
        (2 * x, ["--estimator=score"], 1, "variance: expected 30,"),
        (as_text + "\nNaN\n", [], 1, "index 5000 is NaN"),
        (np.ones((100, 2)), [], 2, "1-D"),
        (2 * x, ["--samples=2"], 2, "--estimator"),
        (2 * x, ["--alpha=2"], 2, "alpha"),
        (2 * x[:10], [], 3, "too few"),
    ]:
        found, out, err = command(*CHECK, "--draws", saved(content), *flags)
        assert found == status and words in (out if status < 2 else err)


def test_check_asks_which_gradient_and_writes_json(command, saved, rng):
    path = saved(2 * rng.normal(1, 1, 5000))
    both = ["check", "x**2", "--measure=Normal(m, s)", "--at=m=1,s=1", "--draws", path]
    assert "--wrt m or s" in command(*both)[2]
    result = json.loads(command(*both, "--wrt=m", "--json")[1])
    assert result["passed"] and result["means"][0]["expected"] == 2


def test_sgld_tests_draws(command, saved, table, sgld):
    path, a, y = table("four-points")
    right = sgld(a, y, 0.02, 2)
    for draws, flags, status, words in [
        (right, [], 0, "Passed on"),
        (right[:, ::2], ["--thin=2", "--burn-in=100"], 0, "Passed on 8,000"),
        (sgld(a, y, 0.02, 2, "no prior"), [], 1, "a missing prior"),
        (np.ones((4, 100, 3)), [], 2, "shaped"),
        (right[:2, :50], [], 3, "too few"),
    ]:
        found, out, err = command("sgld", path, *CHAIN, "--draws", saved(draws), *flags)
        assert found == status and words in (out if status < 2 else err)
    status, out, _ = command("sgld", path, *CHAIN, "--draws", saved(right + 1), "--json")
    result = json.loads(out)
    assert status == 1 and not result["check"]["passed"] and result["stationary"] and result["sampled"] is None


def test_sgld_tests_the_last_draws_of_a_schedule(command, saved, table, rng):
    path, a, y = table("four-points")
    theta = np.zeros(4000)
    for eta in 0.02 / np.arange(1, 21):
        theta += -eta * ((1 + (a**2).sum()) * theta - a[:, 0] @ y) + np.sqrt(2 * eta) * rng.normal(size=theta.size)
    flags = ["sgld", path, *CHAIN[:3], "--step-size=0.02/t", "--steps=20", "--draws"]
    assert [command(*flags, saved(scale * theta[:, None])).status for scale in (1, 1.2)] == [0, 1]


@pytest.mark.slow
def test_no_array_library_is_imported():
    code = "import sys, symgrad.testing; print([m for m in ('jax', 'torch', 'scipy', 'pytest') if m in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
