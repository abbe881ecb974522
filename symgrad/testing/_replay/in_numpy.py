"""NumPy code is replayed by handing it a `Generator` whose methods read the tape."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np

from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError
from symgrad.testing._replay.adapter import Adapter, Replay, mapped, named_leaves
from symgrad.testing._replay.tape import InvalidDraw, Tape
from symgrad.testing._replay.watched_numbers import watched


def _shape(size: Any, *parameters: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, parameters)) if size is None else np.broadcast_shapes(size)


def _spread(size: Any, *parameters: Any) -> list[Any]:
    return [np.broadcast_to(parameter, _shape(size, *parameters)) for parameter in parameters]


def _scale(scale: Any) -> np.ndarray:
    if (np.asarray(scale) < 0).any():
        raise InvalidDraw("A draw's scale must not be negative.")
    return np.asarray(scale)


class _CoveredMethods:
    """The methods of a `Generator` that are covered, under NumPy's signatures."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def _cast(self, drawn: np.ndarray, dtype: Any, out: Any) -> Any:
        self._tape.rounds_to(float(np.finfo(dtype).eps))
        if out is None:
            return drawn.astype(dtype)
        out[...] = drawn
        return out

    def random(self, size: Any = None, dtype: Any = float, out: Any = None) -> Any:
        drawn = self._tape.uniforms(_shape(size, out))
        return self._cast(np.minimum(drawn, 1 - float(np.finfo(dtype).epsneg)), dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = float, out: Any = None) -> Any:
        return self._cast(self._tape.normals(_shape(size, out)), dtype, out)

    def standard_exponential(self, size: Any = None, dtype: Any = float, method: str = "zig", out: Any = None) -> Any:
        return self._cast(self._tape.exponentials(_shape(size, out)), dtype, out)

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = float, out: Any = None) -> Any:
        return self._cast(self._tape.gammas(_spread(size, shape, out)[0]), dtype, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + _scale(np.subtract(high, low)) * self._tape.uniforms(_shape(size, low, high))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + _scale(scale) * self._tape.normals(_shape(size, loc, scale))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None, *checks: Any, **options: Any) -> Any:
        variances, axes = np.linalg.eigh(cov)
        if variances[0] < -1e-8 * variances[-1]:
            raise InvalidDraw("A covariance must be positive semidefinite.")
        return mean + (self._tape.normals((*_shape(size), len(axes))) * np.sqrt(variances.clip(0))) @ axes.T

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return _scale(scale) * self._tape.exponentials(_shape(size, scale))

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc - _scale(scale) * np.log(self._tape.exponentials(_shape(size, loc, scale)))

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        drawn = self._tape.exponentials(_shape(size, loc, scale))
        return loc + _scale(scale) * (drawn + np.log(-np.expm1(-drawn)))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        shape = _shape(size, loc, scale)
        return loc + _scale(scale) * (2 * self._tape.bernoullis(np.full(shape, 0.5)) - 1) * self.exponential(1, shape)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return _scale(scale) * self._tape.gammas(_spread(size, shape, scale)[0])

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self.gamma(np.divide(df, 2), 2.0, size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        return self._tape.normals(_shape(size, df)) / np.sqrt(self.chisquare(df, size) / df)

    def standard_cauchy(self, size: Any = None) -> Any:
        return np.tan(np.pi * (self._tape.uniforms(_shape(size)) - 0.5))

    def weibull(self, a: Any, size: Any = None) -> Any:
        return self._tape.exponentials(_shape(size, a)) ** (1 / _scale(a))

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return self._tape.betas(*_spread(size, a, b))

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        return self._tape.dirichlets(np.broadcast_to(alpha, (*_shape(size), len(alpha))))

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._tape.binomials(*_spread(size, n, p))

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self.poisson(self.gamma(n, 1 / np.asarray(p) - 1, size))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        """As in NumPy, the last outcome has whatever probability the others leave."""
        left, rest, counts = np.broadcast_to(n, _shape(size, n, np.asarray(pvals)[..., 0])), np.array(1.0), []
        for p in np.moveaxis(np.asarray(pvals, float), -1, 0)[:-1]:
            if (p > rest + 1e-7).any():
                raise InvalidDraw("A multinomial's probabilities must not add up to more than 1.")
            counts.append(self.binomial(left, p / np.maximum(rest, p + 1e-300)))
            left, rest = left - counts[-1], rest - p
        return np.stack([*counts, left], axis=-1)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._tape.poissons(*_spread(size, lam))

    def geometric(self, p: Any, size: Any = None) -> Any:
        return self._tape.geometrics(*_spread(size, p))

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        low, high = _spread(size, *((0, low) if high is None else (low, high)))
        return np.asarray(self._tape.integers(low, high + endpoint)).astype(dtype)

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        items, shape = np.asarray(a) if np.ndim(a) else np.arange(a), _shape(size)
        count = items.shape[axis]
        if p is not None and (np.shape(p) != (count,) or abs(np.sum(p) - 1) > 1e-3):
            raise InvalidDraw("The probabilities of a choice must be one for each item, and add up to 1.")
        if not (replace or shuffle):
            raise InputError("Generator.choice with shuffle=False is not covered, since its order has no stated law.")
        masses = np.ones(count) if p is None else p
        if replace:
            return items.take(self._tape.choices(np.broadcast_to(masses, (*shape, count))), axis)
        return items.take(self._tape.without_replacement(masses, int(np.prod(shape))).reshape(shape), axis)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        return self.choice(x, np.shape(x)[axis] if np.ndim(x) else x, replace=False, axis=axis)

    def permuted(self, x: Any, *, axis: int | None = None) -> Any:
        if axis is None:
            return self.permutation(np.ravel(x)).reshape(np.shape(x))
        return np.apply_along_axis(self.permutation, axis, x)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        x[:] = self.permutation(x, axis) if isinstance(x, np.ndarray) else [x[i] for i in self.permutation(len(x))]


def _as_numpy_reads(argument: Any) -> Any:
    """A Series or a tensor counts as a plain array, so a draw has no labels by which later arithmetic would align."""
    is_foreign = hasattr(type(argument), "__array__") and not isinstance(argument, np.ndarray | np.generic)
    return np.asarray(argument) if is_foreign else argument


def _as_numpy_returns(drawn: Any, name: str, given: dict[str, Any]) -> Any:
    """A single draw is mostly a number of Python's own. That matters, since True + True is 2 only for Python's."""
    if not isinstance(drawn, np.ndarray | np.generic) or drawn.ndim:
        return drawn
    if given.get("size") is not None or given.get("out") is not None:
        return np.asarray(drawn)
    is_an_item = name == "choice" and np.ndim(given["a"]) > 0
    has_a_dtype = name == "integers" and given.get("dtype") is not int and given.get("dtype") is not bool
    return np.asarray(drawn)[()] if is_an_item or has_a_dtype else drawn.item()


_UNUSED_BITS = np.random.PCG64(0)


class TapeGenerator(np.random.Generator):
    """A subclass, so that `default_rng` and SciPy accept it. None of its base's methods can be reached."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(_UNUSED_BITS)
        self._draws = _CoveredMethods(tape)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.Generator, name):
            return super().__getattribute__(name)
        if name == "spawn":  # draws from the tape are independent already
            return lambda n_children: [self] * n_children
        if not hasattr(self._draws, name):
            raise InputError(f"The code uses Generator.{name}, which is not covered. Build it from other draws.")

        def draw(*args: Any, **options: Any) -> Any:
            method = getattr(self._draws, name)
            given = dict(zip(method.__code__.co_varnames[1:], args, strict=False)) | options
            if name != "shuffle":  # which works in place
                args, options = tuple(map(_as_numpy_reads, args)), {k: _as_numpy_reads(x) for k, x in options.items()}
            return watched(_as_numpy_returns(method(*args, **options), name, given), self._draws._tape)

        return draw

    def __repr__(self) -> str:
        return "Generator(replayed)"

    def __reduce__(self) -> NoReturn:
        raise InputError("The code copies its Generator, and a copy's draws cannot be followed. Reuse the draws.")


def flattened(result: Any, tape: Tape) -> np.ndarray:
    """What a function returned, as one vector."""
    arrays = [np.empty(0)]
    for leaf in named_leaves(result).values():
        is_number = isinstance(leaf, int | float)  # Python's integers may be too long for NumPy's
        array = np.asarray(float(leaf)) if is_number else as_array(leaf, "The result", as_stored=True)
        if array.dtype.kind not in "biuf":
            raise InputError(f"The function must return real numbers; got a {type(leaf).__name__}.")
        if array.dtype.kind == "f":
            tape.rounds_to(float(np.finfo(array.dtype).eps))
        arrays.append(array.ravel())
    return np.concatenate(arrays, dtype=float)


class NumpyAdapter(Adapter):
    def __init__(self, inputs: tuple[Any, ...]) -> None:
        self._inputs = inputs
        self.parameters = {
            name: np.array(leaf, float)
            for name, leaf in named_leaves(inputs).items()
            if isinstance(leaf, float | np.floating | np.ndarray) and np.asarray(leaf).dtype.kind == "f"
        }

    def installed(self) -> AbstractContextManager[Any]:
        return nullcontext()  # the code gets copies alone

    def values(self, function: Callable[..., Any]) -> Replay:
        def replay(tape: Tape, point: np.ndarray) -> np.ndarray:
            moved = dict(zip(self.parameters, self.split(point), strict=True))

            def stand_in(name: str, leaf: Any) -> Any:
                if name in moved and tape.widens:
                    return moved[name] if isinstance(leaf, np.ndarray) else moved[name][()]
                if name in moved:
                    tape.rounds_to(float(np.finfo(np.asarray(leaf).dtype).eps))
                    return moved[name].astype(leaf.dtype) if isinstance(leaf, np.ndarray) else type(leaf)(moved[name])
                if isinstance(leaf, np.random.Generator):
                    return TapeGenerator(tape)
                return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

            return flattened(function(*mapped(self._inputs, stand_in)), tape)

        return replay

    def gradients(self, function: Callable[..., Any]) -> Replay:
        raise InputError("NumPy code has no gradient of its own. Pass your estimator as gradient=.")
