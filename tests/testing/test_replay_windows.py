"""Windows, peaks and kinks that lie between the nodes of any rule, against the normal law's own formulas."""

import math
import pickle
import runpy

import numpy as np
import pytest
from scipy import interpolate, stats

from symgrad.testing import gradcheck, moments

N = stats.norm


def window(centre, half):
    return 2 * half * N.pdf(centre) if half < 2e-5 else N.cdf(centre + half) - N.cdf(centre - half)


def peak(centre, sharpness):
    """E exp(−sharpness·(z − centre)²)."""
    return math.exp(-sharpness * centre**2 / (1 + 2 * sharpness)) / math.sqrt(1 + 2 * sharpness)


def assert_mean(found, mean):
    assert found.exact and abs(float(found.mean[0]) - mean) <= found.mean[0].error + 1e-10 * mean < 2e-6 * mean


def in_a_triangle(rng):
    """Its corners are (0, 0), (2, −1) and (1, 2) ten-thousandths from (0.6, 0.4)."""
    x, y = 1e4 * (rng.normal(size=2) - [0.6, 0.4])
    return x + 2 * y > 0 and y < 2 * x and 3 * x + y < 5


class Target:
    def is_hit(self, x):
        return math.isclose(math.log(math.exp(x)), 1, rel_tol=0, abs_tol=1e-5)


def without_source(function):
    function.__code__ = function.__code__.replace(co_filename="<stdin>")
    return function


def with_a_shared_list(rng):
    x, paths = rng.normal(), {}
    paths.setdefault("walker", [0.0]).append(x)
    return abs(paths["walker"][-1] - 1) < 1e-5


def with_only_plain_floats(rng):
    x = rng.normal()
    assert type(math.sqrt(2)) is float
    return abs(x - 1) < 1e-5


@pytest.mark.parametrize(
    ("code", "mean"),
    [
        (lambda rng: abs(rng.normal() - 1) < 1e-5, window(1, 1e-5)),
        (lambda rng: (rng.normal() - 1) ** 2 < 1e-10, window(1, 1e-5)),
        (lambda rng: np.exp(-1e10 * (rng.normal() - 0.7) ** 2), peak(0.7, 1e10)),
        (lambda rng: max(1e-4 - abs(rng.random() - 0.3), 0), 1e-8),
        (lambda rng: np.argmax([-1, 0, 1] * (rng.normal(size=1) - 1) + [0, 1e-5, 0]) == 1, window(1, 1e-5)),
        (lambda rng: abs(rng.normal() - rng.integers(2)) < 1e-5, (window(0, 1e-5) + window(1, 1e-5)) / 2),
        (lambda rng: (abs(rng.normal(size=2) - 1) < 1e-4).all(), window(1, 1e-4) ** 2),
        (lambda rng: abs(2 / (3 - rng.normal(size=1).item()) - 1) < 5e-6, window(1, 1e-5)),
        (lambda rng: abs(float(rng.normal()) - 1) < 1e-5, window(1, 1e-5)),
        (lambda rng: math.exp(-1e10 * (rng.normal() - 0.7) ** 2), peak(0.7, 1e10)),
        (lambda rng: np.digitize(np.array([rng.normal()]), [1 - 1e-5, 1 + 1e-5]) == 1, window(1, 1e-5)),
        (lambda rng: Target().is_hit(rng.normal(size=1).tolist()[0]), window(1, 1e-5)),
        (lambda rng: 0.0 if ~((x := rng.normal()) > np.float64(0)) else abs(x - 1) < 1e-5, window(1, 1e-5)),
        (lambda rng: np.searchsorted(side="right", a=[1 - 1e-5, 1 + 1e-5], v=rng.normal()) == 1, window(1, 1e-5)),
        (lambda rng: abs(np.percentile(rng.normal(size=1), 50.0) + np.var(np.sqrt(2)) - 1) < 1e-5, window(1, 1e-5)),
        (lambda rng: divmod(rng.normal() - 1 + 1e-5, 100)[1] < 2e-5, window(1, 1e-5)),
        (lambda rng: globals()["Target"]().is_hit(rng.normal()), window(1, 1e-5)),  # out of sight until it is called
        (with_a_shared_list, window(1, 1e-5)),
        (with_only_plain_floats, window(1, 1e-5)),
        (without_source(lambda rng: abs(math.log(math.exp(float(rng.normal()))) - 1) < 1e-5), window(1, 1e-5)),
        (without_source(lambda rng: abs(np.zeros((), float) + rng.normal() - 1) < 1e-5), window(1, 1e-5)),
        (without_source(lambda rng: abs(rng.normal(size=1).tolist()[0] - 1) < 0.003), window(1, 0.003)),
        # Only the scan looks after a compiled method in code with no source.
        (without_source(lambda rng: abs((0.0).fromhex(rng.normal().hex()) - 1) < 0.003), window(1, 0.003)),
        pytest.param(
            lambda rng: N.pdf(rng.normal(), 0, 1e-3), N.pdf(0, 0, math.hypot(1, 1e-3)), marks=pytest.mark.slow
        ),
        pytest.param(lambda rng: int(300 * rng.random()) == 111, 1 / 300, marks=pytest.mark.slow),
        pytest.param(lambda rng: rng.normal(size=3).sum() > 0.3, N.sf(0.3 / math.sqrt(3)), marks=pytest.mark.slow),
        pytest.param(lambda rng: np.maximum(rng.normal(size=3), 0).sum(), 3 * N.pdf(0), marks=pytest.mark.slow),
    ],
)
def test_a_narrow_feature_is_found(code, mean, rng):
    assert_mean(moments(code, (rng,)), mean)


KNOTS, TENT = np.array([-50, 1 - 1e-4, 1, 1 + 1e-4, 50]), np.array([0.0, 0, 1, 0, 0])


@pytest.mark.parametrize(
    "tent",
    [
        lambda x: 1e-4 * stats.triang.pdf(x, 0.5, 1 - 1e-4, 2e-4),
        lambda x: 1e-4 * stats.uniform(x - 1e-4, 2e-4).pdf(1),
        lambda x: N.cdf(x, 1 - 5e-5, 1e-5) - N.cdf(x, 1 + 5e-5, 1e-5),
        lambda x: 0.5 * (KNOTS[[1, 3]].searchsorted(x) == 1),
        interpolate.interp1d(KNOTS, TENT),
        interpolate.PchipInterpolator(KNOTS, TENT),
        interpolate.make_interp_spline(KNOTS, TENT, k=1),
        interpolate.UnivariateSpline(KNOTS[1:4], TENT[1:4], k=1, s=0, ext="zeros"),
        lambda x: interpolate.RegularGridInterpolator([KNOTS], TENT)([x]),
        lambda x: interpolate.splev(x, interpolate.splrep(KNOTS, TENT, k=1, s=0)),
    ],
)
@pytest.mark.slow
def test_a_narrow_feature_within_scipy_is_found(tent, rng):
    """Each is symmetric about 1 and has an area of 1e-4. The normal density has no curvature there."""
    assert_mean(moments(lambda rng: tent(rng.normal()), (rng,)), 1e-4 * N.pdf(1))


@pytest.mark.parametrize("half", [1e-5, 3e-4])
@pytest.mark.parametrize("slope", [0, 1])
@pytest.mark.parametrize(
    "through",
    [
        interpolate.interp1d,
        lambda x, y: interpolate.make_interp_spline(x, y, k=1),
        lambda x, y: lambda at: interpolate.splev(at, (np.r_[0, x, 1], np.r_[y, 0, 0], 1)),
        lambda x, y: lambda at: interpolate.RegularGridInterpolator([x], y)([at]),
        lambda x, y: lambda at: np.interp(at, x, y),
    ],
)
@pytest.mark.slow
def test_a_narrow_tent_in_a_fine_even_table_is_found(through, slope, half, rng):
    grid = np.linspace(0, 1, 100_001)
    table = through(grid, slope * grid + np.maximum(0, 1 - np.abs(grid - 0.3337) / half) / half)
    assert_mean(moments(lambda rng: table(rng.random()), (rng,)), slope / 2 + 1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=1).tolist()[0],
        lambda rng: rng.normal(size=(1, 1)).tolist()[0][0],
        lambda rng: np.array([rng.normal(), 0.0])[0],
        lambda rng: np.mean([rng.normal()]),
    ],
)
@pytest.mark.slow
def test_code_with_no_source_is_followed_through_lists(draw, rng):
    draw = without_source(draw)
    assert_mean(moments(without_source(lambda rng: 1 - 1e-5 < draw(rng) < 1 + 1e-5), (rng,)), window(1, 1e-5))


@pytest.mark.slow
def test_a_tensor_is_followed_into_nested_lists():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed; it comes with the extra 'peers'")
    code = without_source(lambda: 1 - 1e-5 < torch.randn(1, 1, dtype=torch.float64).tolist()[0][0] < 1 + 1e-5)
    assert_mean(moments(code, ()), window(1, 1e-5))


@pytest.mark.slow
def test_a_window_in_a_column_of_pandas_is_found(rng):
    pandas = pytest.importorskip("pandas", reason="pandas is not installed; it comes with the extra 'peers'")
    found = moments(lambda rng: ((pandas.Series(rng.normal(size=1)) - 1).abs() < 1e-5).sum(), (rng,))
    assert_mean(found, window(1, 1e-5))


@pytest.mark.slow
def test_a_smooth_spline_of_two_draws_is_not_cut_at_each_knot(rng):
    grid = np.linspace(-12, 12, 400)
    square = interpolate.CubicSpline(grid, grid**2)
    assert_mean(moments(lambda rng: square(rng.normal(size=2).sum()), (rng,)), 2)


def test_a_library_that_accepts_only_plain_floats_leaves_the_users_source_watched(rng, tmp_path):
    (path := tmp_path / "site-packages" / "strict.py").parent.mkdir()
    path.write_text("def root(x):\n    assert type(y := pow(x, 0.5)) is float\n    return y\n")
    root = runpy.run_path(str(path))["root"]
    assert_mean(moments(lambda rng: abs(float(rng.normal()) - root(1.0)) < 1e-5, (rng,)), window(1, 1e-5))


def test_a_pass_says_so_if_it_could_not_read_the_objective(rng):
    def report(objective):
        return str(gradcheck(objective, (rng, 0.5), gradient=lambda rng, mu: 1.0))

    assert "could go unseen" in report(without_source(lambda rng, mu: float(rng.normal(mu))))
    assert "float" not in globals()
    assert "could go unseen" not in report(lambda rng, mu: float(rng.normal(mu)))


def test_the_functions_keep_their_code_after_an_interruption(rng):
    def interrupted(rng):
        if type(float(rng.normal())) is not float:
            raise KeyboardInterrupt
        return Target().is_hit(1.0)

    before = interrupted.__code__, Target.is_hit.__code__
    with pytest.raises(KeyboardInterrupt):
        moments(interrupted, (rng,))
    assert before == (interrupted.__code__, Target.is_hit.__code__)


@pytest.mark.slow
def test_a_window_that_only_three_slanted_lines_enclose_is_found(rng):
    found, mean = moments(in_a_triangle, (rng,)), 2.5e-8 * N.pdf(0.6 + 1e-4) * N.pdf(0.4 + 1e-4 / 3)
    assert found.exact and float(found.mean[0]) == pytest.approx(mean, rel=1e-6, abs=0)


def assert_misses_the_window(found):
    """For the pathwise gradient of m + 1e4·(|m + z − 1| < 1e-4) at m = 0.2."""
    assert found.exact and not found.passed and "the objective jumps" in str(found)
    assert float(found.bias[0]) == pytest.approx(1e4 * (N.pdf(0.8 + 1e-4) - N.pdf(0.8 - 1e-4)), rel=1e-5)


@pytest.mark.slow
def test_pytorch_code_with_a_narrow_window_is_biased():
    torch = pytest.importorskip("torch", reason="torch is not installed; it comes with the extra 'peers'")
    m = torch.tensor(0.2, dtype=torch.float64, requires_grad=True)
    found = gradcheck(lambda m: m + 1e4 * ((m + torch.randn_like(m) - 1).abs() < 1e-4), (m,), raise_exception=False)
    assert_misses_the_window(found)


@pytest.mark.slow
def test_a_window_within_a_jax_scan_is_found():
    jax = pytest.importorskip("jax", reason="jax is not installed; it comes with the extra 'peers'")

    def hits(key):
        z = jax.random.normal(key)
        return jax.lax.scan(lambda count, x: (count + ((z - x) ** 2 < 1e-10), None), 0, np.array([0.0, 1]))[0]

    with jax.enable_x64():
        assert_mean(moments(jax.jit(hits), (jax.random.key(0),)), window(0, 1e-5) + window(1, 1e-5))


@pytest.mark.slow
def test_a_window_within_a_jax_while_loop_is_found():
    jax = pytest.importorskip("jax", reason="jax is not installed; it comes with the extra 'peers'")

    def hits(key):
        z = jax.random.normal(key)
        in_body = jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, abs(z - s[0]) < 1e-5), (0, False))[1]
        in_test = jax.vmap(lambda c: jax.lax.while_loop(lambda n: (abs(z - c) < 1e-5) & (n < 1), lambda n: n + 1, 0))
        return in_body + in_test(np.array([0.0, 2])).sum()

    with jax.enable_x64():
        assert_mean(moments(hits, (jax.random.key(0),)), sum(window(centre, 1e-5) for centre in range(3)))


@pytest.mark.slow
def test_a_window_after_float_within_a_pytorch_module_is_found():
    torch = pytest.importorskip("torch", reason="torch is not installed; it comes with the extra 'peers'")

    class Reward(torch.nn.Module):
        @torch.no_grad()
        def forward(self):
            return abs(float(torch.randn((), dtype=torch.float64) * np.sqrt(4)) - 2) < 2e-5

    assert_mean(moments(Reward(), ()), window(1, 1e-5))


@pytest.mark.slow
def test_a_window_after_pytorchs_item_is_found():
    torch = pytest.importorskip("torch", reason="torch is not installed; it comes with the extra 'peers'")
    item = torch.Tensor.item
    assert_mean(moments(lambda: abs(torch.randn((), dtype=torch.float64).item() - 1) < 1e-5, ()), window(1, 1e-5))
    assert torch.Tensor.item is item


@pytest.mark.slow
@pytest.mark.parametrize("is_traced", [True, False])
def test_a_window_within_a_branch_of_jax_code_is_found(is_traced):
    jax = pytest.importorskip("jax", reason="jax is not installed; it comes with the extra 'peers'")

    def hit(key):
        z = jax.random.normal(key)
        if is_traced:
            return jax.lax.cond(z > 0, lambda: abs(z - 1) < 1e-5, lambda: z > 0)
        return bool(abs(z - 1) < 1e-5)

    with jax.enable_x64():
        assert_mean(moments(hit, (jax.random.key(0),)), window(1, 1e-5))


def test_a_number_that_the_code_keeps_behaves_as_a_plain_one(rng):
    log = []

    def logged(rng):
        log.append((x := rng.normal(), np.array([x]), np.float32(x)))
        return x * x

    assert_mean(moments(logged, (rng,)), 1)
    for rows in (pickle.loads(pickle.dumps(log)), [[2 * x for x in row] for row in log]):
        assert {tuple(map(type, row)) for row in rows} == {(float, np.ndarray, np.float32)}
    assert {(x * np.ones(1, np.float32)).dtype.name for x, _, _ in log} == {"float32"}


def test_a_generated_sum_of_many_terms_is_replayed(rng, tmp_path):
    (path := tmp_path / "generated.py").write_text("def total(x): return " + " + ".join(["x"] * 600))
    total = runpy.run_path(str(path))["total"]
    assert_mean(moments(lambda rng: total(rng.integers(2)), (rng,)), 300)
