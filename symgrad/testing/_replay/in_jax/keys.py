"""Answers JAX's draws from a tape, so that a key which is used twice has its real effect."""

import math
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from scipy import special

from symgrad._base.errors import InputError
from symgrad.testing._replay.in_jax.samplers import DrawRequest
from symgrad.testing._replay.tape import InvalidDraw, Tape

# These split their key and draw from its descendants, in a way that has no simple law.
_SPLITTING = ("gamma", "loggamma", "poisson", "binomial", "numpyro binomial", "permutation")
# These read their key's uniforms otherwise than the tape does, so they cannot share them with another draw.
_UNSHARED = ("geometric", "ranking")


@cache
def rounding_of(dtype: Any) -> float:
    return float(jax.numpy.finfo(dtype).eps) if jax.numpy.issubdtype(dtype, np.floating) else 0.0


class KeyedDraws:
    """The draws of one run."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.keys: set[bytes] = set()
        self._splitting: dict[bytes, tuple[DrawRequest, np.ndarray, np.ndarray]] = {}  # with parameters and draws
        self._widths: dict[tuple[bytes, int], int | None] = {}  # of the first draw from each key's uniforms
        self._sizes: dict[tuple[bytes, int], int] = {}
        self._races: dict[tuple[bytes, int, int], tuple[np.ndarray, int]] = {}
        self._clocks: dict[tuple[bytes, int, int], np.ndarray] = {}
        self._residues: dict[tuple[bytes, int, int], tuple[int, int]] = {}

    def answer(self, sampler: DrawRequest, key_data: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """The result of a `draw` operation."""
        self.tape.rounds_to(max(rounding_of(sampler.dtype), rounding_of(parameters.dtype) if parameters.size else 0))
        draws = np.empty(parameters.shape[:-1], sampler.dtype)
        if draws.size:
            parameters = parameters if sampler.law == "randint" else parameters.astype(float)
            for index in np.ndindex(key_data.shape[:-1]):
                draws[index] = self._from_key(sampler, key_data[index].tobytes(), parameters[index])
        return draws

    def check_descendants(self) -> None:
        """Refuse a key that was split by the code and also by a sampler, since their draws are entangled."""
        if self._splitting and len(self.keys) > 1:
            samplers = [sampler for sampler, _, _ in self._splitting.values()]
            for sampler in dict.fromkeys(sampler for sampler in samplers if sampler.law in _SPLITTING):
                keys = tuple(key for key, own in zip(self._splitting, samplers, strict=True) if own == sampler)
                if not self.keys.isdisjoint(_descendants(keys, sampler.generator)):
                    raise _reused(f"for {sampler.law} and is also split")

    def _from_key(self, sampler: DrawRequest, key: bytes, rows: np.ndarray) -> Any:
        self.keys.add(key)
        tape, law, count, site = self.tape, sampler.law, len(rows), (key, sampler.bits)
        if law in _SPLITTING:
            return self._by_splitting(sampler, key, rows)
        if law == "randint":
            return [self._integer((*site, i), int(low), int(high)) for i, (low, high) in enumerate(rows)]
        if law in _UNSHARED:
            if self._widths.setdefault(site, None) is not None:
                raise _reused(f"for {law} and for another draw")
            return self._by_splitting(sampler, key, rows)
        if law == "categorical" and rows.shape[1] == 1:
            return 0
        width = rows.shape[1] if law == "categorical" else 1  # how many uniforms each draw reads
        if (first_width := self._widths.setdefault(site, width)) is None:
            raise _reused("for geometric or a weighted choice without replacement, and for another draw")
        if self._sizes.setdefault(site, count * width) != count * width and not jax.threefry_partitionable.value:
            raise _reused("for two shapes, without jax_threefry_partitionable")
        if law == "categorical":
            if np.isnan(masses := special.softmax(rows, axis=-1)).any():
                raise InvalidDraw("A categorical draw's logits must be finite or -inf, and not all -inf.")
            if first_width == width:
                return [self._category((*site, i), row) for i, row in enumerate(masses)]
            return _winners(masses, self._clocks_at(site, masses.size).reshape(masses.shape))
        if first_width > 1:  # a categorical draw has read these uniforms, and its clocks now fix them
            tape = _FixedTape(special.ndtri_exp(-self._clocks_at(site, count)))
        match law:
            case "normal":
                return tape.normals((count,), site)
            case "exponential":
                return tape.exponentials((count,), site)
            case "uniform":  # which JAX never rounds up to 1
                return np.minimum(tape.uniforms((count,), site), 1 - float(jax.numpy.finfo(sampler.dtype).epsneg))
            case "bernoulli":
                return tape.bernoullis(rows[:, 0].clip(0, 1), site)
        return tape.choices(rows, site)

    def _category(self, place: tuple[bytes, int, int], masses: np.ndarray) -> int:
        """JAX's Gumbel maximum is a race of exponential clocks, which are drawn only if they are read again."""
        if place not in self._clocks:
            if len(masses) == 2:  # the first clock's share of their sum decides, and that is one uniform
                return int(self.tape.choices(masses, place))
            if place not in self._races:
                self._races[place] = masses, int(self.tape.choices(masses))
            first, winner = self._races[place]
            if np.array_equal(first, masses):
                return winner
        return int(_winners(masses, self._race_clocks(place, len(masses))))

    def _race_clocks(self, place: tuple[bytes, int, int], width: int) -> np.ndarray:
        """One race's clocks, given what is known of its winner."""
        if place not in self._clocks:
            if width == 2:
                share = self.tape.uniforms((), place)
                clocks = self.tape.gammas(np.array(2.0)) * np.array([share, 1 - share])
            else:
                clocks = self.tape.exponentials((width,))
                if place in self._races:  # they are then the winner's time, and what was left on the other clocks
                    masses, winner = self._races[place]
                    clocks = masses * clocks[winner] + np.where(np.arange(width) == winner, 0, clocks)
            self._clocks[place] = clocks
        return self._clocks[place]

    def _clocks_at(self, site: tuple[bytes, int], count: int) -> np.ndarray:
        """Minus the logarithms of a key's first uniforms."""
        width = self._widths[site] or 1
        if width == 1:
            return -special.log_ndtr(self.tape.normals((count,), site))
        return np.concatenate([self._race_clocks((*site, i), width) for i in range(math.ceil(count / width))])[:count]

    def _integer(self, place: tuple[bytes, int, int], low: int, high: int) -> int:
        """JAX takes one huge number modulo the span. What is known of that number is its residue for one modulus."""
        span = max(high - low, 1)
        residue, modulus = self._residues.get(place, (0, 1))
        if modulus not in (1, span) and max(modulus, span) > 2**16:  # where JAX's arithmetic overflows
            raise _reused("for randint on two large ranges")
        options = span // int(np.gcd(span, modulus))
        if options > 1:
            residue += modulus * int(self.tape.integers(np.array(0), np.array(options)))
        self._residues[place] = residue, modulus * options
        return low + residue % span

    def _by_splitting(self, sampler: DrawRequest, key: bytes, rows: np.ndarray) -> np.ndarray:
        if key not in self._splitting:
            self._splitting[key] = sampler, rows, self._fresh(sampler, rows)
        first, first_rows, draws = self._splitting[key]
        if first != sampler or not np.array_equal(first_rows, rows):
            raise _reused(f"for {first.law} and again for {sampler.law} with other arguments")
        return draws

    def _fresh(self, sampler: DrawRequest, rows: np.ndarray) -> np.ndarray:
        match sampler.law:
            case "permutation":
                return self.tape.without_replacement(np.ones(sampler.population), len(rows))
            case "ranking":
                return self.tape.without_replacement(special.softmax(rows[0]), len(rows))
            case "geometric":
                return self.tape.geometrics(rows[:, 0])
            case "poisson":
                return self.tape.poissons(rows[:, 0])
            case "gamma":
                return self.tape.gammas(rows[:, 0])
            case "loggamma":
                return _log_gammas(rows[:, 0], self.tape.normals((len(rows),)))
        return self.tape.binomials(np.floor(rows[:, 0]).astype(int), rows[:, 1])


class _FixedTape(Tape):
    """Answers one draw from normals that are known already."""

    def __init__(self, z: np.ndarray) -> None:
        self._z = z

    def normals(self, shape: Any, site: Any = None) -> np.ndarray:
        return self._z

    def choices(self, masses: Any, site: Any = None, endless: bool = False) -> np.ndarray:
        sums = np.cumsum(masses, axis=-1)
        return (sums[:, :-1] <= special.ndtr(self._z)[:, None] * sums[:, -1:]).sum(axis=-1)


def _winners(masses: np.ndarray, clocks: np.ndarray) -> np.ndarray:
    return np.argmax(masses / np.maximum(clocks, 1e-300), axis=-1)


def _log_gammas(shapes: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The logarithms of the Gamma quantiles at Φ(z), also where those underflow."""
    lower, upper = special.gammaincinv(shapes, special.ndtr(z)), special.gammainccinv(shapes, special.ndtr(-z))
    quantiles = np.where(z < 0, lower, upper)
    near_zero = (special.log_ndtr(z) + special.gammaln(shapes + 1)) / shapes  # there the CDF is x**a / Γ(a + 1)
    return np.where(quantiles < 1e-30, near_zero, np.log(np.maximum(quantiles, 1e-30)))


@lru_cache(maxsize=64)
def _descendants(keys: tuple[bytes, ...], generator: Any) -> frozenset[bytes]:
    data = np.frombuffer(b"".join(keys), np.uint32).reshape(len(keys), -1)
    return frozenset(row.tobytes() for row in np.asarray(_split_four_times(data, generator)))


@partial(jax.jit, static_argnums=1)
def _split_four_times(data: Any, generator: Any) -> jax.Array:
    levels = [jax.random.wrap_key_data(data, impl=generator)]
    for _ in range(4):
        levels.append(jax.vmap(partial(jax.random.split, num=3))(levels[-1]).ravel())
    return jax.numpy.concatenate([jax.random.key_data(level) for level in levels[1:]])


def _reused(how: str) -> InputError:
    return InputError(
        f"One JAX key is used {how}. The draws then depend on each other in a way that cannot be replayed. "
        "Give each draw its own key, from jax.random.split."
    )
