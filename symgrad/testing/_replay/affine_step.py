"""The first two moments of a step's random coefficients, where the step is affine in its state.

With y the state less a centre, such a step adds N·(1, y), for a random matrix N that does not depend on y. Running it
at d + 1 states under the same draws gives N. If N is affine in the normal draws too, one more run for each of them
takes the place of an integral. Both assumptions are tested on further runs.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symgrad._base.errors import InputError, NoAnswer
from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.expectation import TooLarge, integrated, pilot, require_converged
from symgrad.testing._replay.tape import DOUBLE, SampledTape, Tape

_FAR = 1024.0  # a slope is measured over this many units, so that rounding of the intercept does not blur it
_LOUD = 16.0  # the same for a normal draw
_TRIALS = 24
_STATES = 40  # that are tried under each trial's draws, near the stationary law
_MOST_PATHS = 2_000  # past this, a minibatch's rows are first tried one at a time
_MOST_RUNS = 200_000
_MOST_NUMBERS = 3 * 10**7


class NonlinearStep(InputError):
    def __init__(self, how: str) -> None:
        super().__init__(
            f"The step is not affine in its state: {how}. Its stationary law then has no exact moments here. "
            "Run the chain, and use assert_chain."
        )


@dataclass(frozen=True)
class StepMoments:
    """E[N], and E[N ⊗ N] with the axes (row, column, row, column), each with a bound on its error."""

    first: np.ndarray
    second: np.ndarray
    first_error: np.ndarray
    second_error: np.ndarray


@dataclass(frozen=True)
class _RecordedDraw:
    """One call of a tape. `masses` is None for normals, and `entries` then numbers them, so that shared ones agree."""

    answer: np.ndarray
    masses: np.ndarray | None
    entries: np.ndarray | None = None
    is_distinct: bool = False  # the choices are made without replacement

    @property
    def laws(self) -> np.ndarray:
        """A row of probabilities for each choice."""
        assert self.masses is not None
        rows = self.masses.reshape(-1, self.masses.shape[-1])
        return rows / rows.sum(axis=1, keepdims=True)


class _Recording(Tape):
    """Keeps what a source answers. Normals that are `held` do not come from the source, and are arbitrary."""

    def __init__(self, source: Tape, held: bool) -> None:
        self._source, self._normals = source, SampledTape(0) if held else source
        self._sites: dict[Hashable, bool] = {}
        self.entries: dict[Hashable, int] = {}
        self.draws: list[_RecordedDraw] = []
        self.is_entangled = False  # a choice shares its uniform with another draw

    def normals(self, shape: Any, site: Hashable = None) -> np.ndarray:
        z = self._normals.normals(shape, site)
        place = self._place(site, is_choice=False)
        entries = [self.entries.setdefault((place, i), len(self.entries)) for i in range(z.size)]
        self.draws.append(_RecordedDraw(z.copy(), None, np.array(entries, int).reshape(z.shape)))
        return z

    def choices(self, masses: Any, site: Hashable = None, endless: bool = False) -> np.ndarray:
        self._place(site, is_choice=True)
        picks = self._source.choices(masses, site, endless)
        self.draws.append(_RecordedDraw(picks.copy(), np.array(masses, float)))
        return picks

    def without_replacement(self, masses: Any, count: int, site: Hashable = None) -> np.ndarray:
        self._place(site, is_choice=True)
        picks = self._source.without_replacement(masses, count, site)
        rows = np.broadcast_to(np.array(masses, float), (count, len(masses)))
        self.draws.append(_RecordedDraw(picks.copy(), rows, is_distinct=True))
        return picks

    def _place(self, site: Hashable, is_choice: bool) -> Hashable:
        place = object() if site is None else site
        self.is_entangled |= place in self._sites and (is_choice or self._sites[place])
        self._sites[place] = is_choice
        return place


class _Playback(Tape):
    def __init__(self, draws: list[_RecordedDraw]) -> None:
        self.left = draws[::-1]

    def normals(self, shape: Any, site: Hashable = None) -> np.ndarray:
        if not self.left or self.left[-1].masses is not None or self.left[-1].answer.shape != np.empty(shape).shape:
            raise NonlinearStep("which draws it makes depends on the state")
        return self.left.pop().answer.copy()

    def choices(self, masses: Any, site: Hashable = None, endless: bool = False) -> np.ndarray:
        if not self.left or not np.array_equal(self.left[-1].masses, masses):  # type: ignore[arg-type]
            raise NonlinearStep("the probabilities of its draws depend on the state, as in a Metropolis step")
        return self.left.pop().answer.copy()

    def without_replacement(self, masses: Any, count: int, site: Hashable = None) -> np.ndarray:
        return self.choices(np.broadcast_to(masses, (count, len(masses))))


class AffineStep:
    """A step, seen from a centre near which it is to be accurate."""

    def __init__(self, replay: Replay, center: np.ndarray) -> None:
        self._replay, self.center, self._rounding = replay, center, DOUBLE
        self._unit = np.full(len(center), 2.0 ** math.ceil(math.log2(max(1, np.abs(center).max()))))
        self._rng = np.random.default_rng(0)

    def coefficients(self) -> StepMoments:
        for scale in (1, 30, 1e6, 1e12):
            self.check(self.center, scale * self._unit, trials=4, states=4)
        recording = self._record(sampled := SampledTape(0), held=False)
        methods = [self._with_affine_noise, self._by_integration]
        if sampled.log_paths > math.log(_MOST_PATHS) and not recording.is_entangled:
            methods.insert(0, self._term_by_term)
        for method in methods[:-1]:
            try:
                return method()
            except (NonlinearStep, TooLarge):
                continue  # its assumption on the draws does not hold; a fault in the state shows again in the last
        try:
            return methods[-1]()
        except TooLarge:
            raise NoAnswer(
                "The step has too many draws to integrate. Any number of normals is covered if the step is affine in "
                "them, and a large minibatch if each row adds its own term. Try fewer rows or a smaller batch."
            ) from None

    def check(self, middle: np.ndarray, spread: np.ndarray, trials: int = _TRIALS, states: int = _STATES) -> None:
        """Refuse the step if it is not affine at random states of this spread, or close to where a threshold is likely.

        Those places are the middle, the state 0, and the states that the step leaves alone or takes to 0.
        """
        identity = np.eye(len(middle))
        for _ in range(trials):
            draws = self._record(SampledTape(int(self._rng.integers(2**32))), held=False).draws
            matrix = self._matrix(draws)
            still = np.linalg.lstsq(matrix[:, 1:], -matrix[:, 0])[0]
            to_zero = np.linalg.lstsq(matrix[:, 1:] + identity, -matrix[:, 0] - self.center)[0]
            places = np.array([middle, 0 * middle, self.center + still, self.center + to_zero])
            close = places + spread * 10 ** self._rng.uniform(-7, 0, (4, 1)) * self._rng.standard_normal(places.shape)
            widths = self._rng.choice([1, 1, 3], (states, 1)) * spread
            for state in (*close, *(middle + widths * self._rng.standard_normal(widths.shape))):
                if np.abs(state).max() < 1e15:  # a slope that is 0 but for rounding puts a place out of all range
                    self._compare(draws, matrix, np.abs(matrix), state)

    def representable(self, state: np.ndarray) -> np.ndarray:
        """A state near this one, which the step's floats hold exactly."""
        fraction, exponent = np.frexp(state)
        return np.ldexp(np.round(fraction / self._rounding) * self._rounding, exponent)

    def _by_integration(self) -> StepMoments:
        def moments(tape: Tape, _: np.ndarray) -> np.ndarray:
            draws = self._record(tape, held=False).draws
            matrix = self._matrix(draws)
            for state in self._near_and_far():
                self._compare(draws, matrix, np.abs(matrix), state)
            return np.append(matrix, np.outer(matrix, matrix))

        return self._expected(moments)

    def _with_affine_noise(self) -> StepMoments:
        known: dict[bytes, np.ndarray] = {}  # the driver runs its first paths several times

        def moments(tape: Tape, _: np.ndarray) -> np.ndarray:
            recording = self._record(tape, held=True)
            if recording.is_entangled and recording.entries:
                raise NonlinearStep("a normal draw shares its key with a choice")
            draws = recording.draws
            path = b"".join(draw.answer.tobytes() for draw in draws if draw.masses is not None)
            if path in known:
                return known[path]
            quiet, slopes = self._noise_terms(draws, len(recording.entries))
            for _trial in range(1 + (len(known) < 4) * _TRIALS // 2):
                z = self._rng.standard_normal(len(slopes)) * self._rng.choice([0.1, 1, 4])
                size = np.abs(quiet) + np.tensordot(np.abs(z), np.abs(slopes), 1)
                for state in self._near_and_far():
                    self._compare(_with_normals(draws, z), quiet + np.tensordot(z, slopes, 1), size, state)
            terms = np.concatenate([quiet[None], slopes]).reshape(-1, quiet.size)
            found = np.append(quiet, terms.T @ terms)
            return known.setdefault(path, found) if len(known) < 32 else found

        return self._expected(moments)

    def _term_by_term(self) -> StepMoments:
        """Assumes that N is a sum with one term for each draw, as it is for the rows of a minibatch."""
        recording = self._record(SampledTape(0), held=True)
        draws = _with_normals(recording.draws, np.zeros(len(recording.entries)))
        base, slopes = self._noise_terms(draws, len(recording.entries))
        tables = {i: self._effects(draws, i, base) for i, draw in enumerate(draws) if draw.masses is not None}
        count = sum(int(table.any(axis=(1, 2, 3)).sum()) for table in tables.values())

        for trial in range(4 * _TRIALS):
            z = self._rng.standard_normal(len(slopes))
            changed, terms = _with_normals(draws, z), [base, *(slopes.T * z).T]
            for i, table in tables.items():
                picks = self._any_picks(draws[i], with_repeats=trial % 2 == 1)
                changed[i] = replace(draws[i], answer=picks.reshape(draws[i].answer.shape))
                terms.extend(table[np.arange(len(picks)), picks])
            for state in self._near_and_far():
                self._compare(changed, np.sum(terms, axis=0), np.abs(terms).sum(axis=0), state, count)

        first, noise = base.ravel().copy(), slopes.reshape(-1, base.size)
        covariance = noise.T @ noise
        for i, table in tables.items():
            laws, effects = draws[i].laws, table.reshape(*table.shape[:2], -1)
            means = np.einsum("jk,jka->ja", laws, effects)
            weighted = (effects - means[:, None]) * np.sqrt(laws)[..., None]
            own = np.tensordot(weighted, weighted, ((0, 1), (0, 1)))
            if draws[i].is_distinct and (outcomes := laws.shape[1]) > 1:  # Hoeffding's variance of such a sum (1951)
                own = (outcomes * own - weighted.sum(axis=0).T @ weighted.sum(axis=0)) / (outcomes - 1)
            first, covariance = first + means.sum(axis=0), covariance + own
        return self._packed(first, covariance + np.outer(first, first), 0, 0, terms=count + 1)

    def _effects(self, draws: list[_RecordedDraw], i: int, base: np.ndarray) -> np.ndarray:
        """For each choice of draw i, and each of its outcomes, what that adds to N if the others stay as they are."""
        answer, laws = draws[i].answer, draws[i].laws
        if laws.size * base.size > _MOST_NUMBERS or (draws[i].is_distinct and np.ptp(laws)):
            raise TooLarge
        tables, runs = np.zeros((*laws.shape, *base.shape)), 0

        def effect(j: int, pick: int) -> np.ndarray:
            picks = answer.copy()
            picks.flat[j] = pick
            return self._matrix([*draws[:i], replace(draws[i], answer=picks), *draws[i + 1 :]]) - base

        for j, law in enumerate(laws):
            if j and np.array_equal(law, laws[j - 1]):  # the rows of a batch are mostly treated alike
                tables[j] = tables[j - 1] - tables[j - 1, answer.flat[j]]
                sizes = np.abs(tables[j])
                slack = self._slack(np.abs(base) + sizes.max(axis=0)) / 4
                picks = [(sizes.sum(axis=(1, 2)) * (law > 0)).argmax(), *self._rng.choice(np.flatnonzero(law), 2)]
                if all((np.abs(effect(j, pick) - tables[j, pick]) <= slack).all() for pick in picks if law[pick]):
                    continue
            if (runs := runs + np.count_nonzero(law) * base.shape[1]) > _MOST_RUNS:
                raise TooLarge
            tables[j] = [effect(j, pick) if mass else 0 * base for pick, mass in enumerate(law)]
        return tables

    def _any_picks(self, draw: _RecordedDraw, with_repeats: bool) -> np.ndarray:
        """Rare outcomes are as likely as others here, and repeats are made common, in case they are treated apart."""
        count, outcomes = draw.laws.shape
        if draw.is_distinct:
            return self._rng.permutation(outcomes)[:count]
        uniforms = np.asarray(self._rng.random(count))
        if with_repeats:
            uniforms = self._rng.choice(uniforms[:2], count)
        possible = [np.flatnonzero(law) for law in draw.laws]
        return np.array([picks[int(len(picks) * u)] for picks, u in zip(possible, uniforms, strict=True)], int)

    def _noise_terms(self, draws: list[_RecordedDraw], count: int) -> tuple[np.ndarray, np.ndarray]:
        """N where all normals are 0, and its slope in each."""
        quiet = self._matrix(_with_normals(draws, np.zeros(count)))
        slopes = [(self._matrix(_with_normals(draws, z)) - quiet) / _LOUD for z in _LOUD * np.eye(count)]
        return quiet, np.array(slopes).reshape(count, *quiet.shape)

    def _expected(self, moments: Replay) -> StepMoments:
        found = integrated(moments, np.empty(0), pilot(moments, np.empty(0)))
        require_converged(found, "the step's coefficients or of their squares")
        count = len(self.center) * (len(self.center) + 1)
        return self._packed(found.mean[:count], found.mean[count:], found.error[:count], found.error[count:])

    def _packed(self, first: Any, second: Any, first_error: Any, second_error: Any, terms: int = 1) -> StepMoments:
        """Adds the error of rounding in the runs."""
        shape = (len(self.center), len(self.center) + 1)
        second = second.reshape(len(first), len(first))
        size = np.sqrt(np.diag(second))
        error = 2 * terms * self._rounding * self._magnitude(size.reshape(shape)).ravel()
        cross = np.outer(error, size + error)
        second_error = (cross + cross.T).ravel() + second_error
        return StepMoments(
            first.reshape(shape),
            second.reshape(shape * 2),
            (error + first_error).reshape(shape),
            second_error.reshape(shape * 2),
        )

    def _magnitude(self, size: np.ndarray) -> np.ndarray:
        """For each entry of an N of this size, how large the numbers are that were rounded on the way to it."""
        slopes = size[:, 1:] + np.eye(len(size))
        intercept = size[:, 0] + slopes @ np.abs(self.center)
        return np.column_stack([intercept, slopes + 2 * intercept[:, None] / (_FAR * self._unit)])

    def _slack(self, size: np.ndarray) -> np.ndarray:
        return max(32 * self._rounding, 1e-12) * self._magnitude(size)

    def _near_and_far(self) -> np.ndarray:
        """Two states. The far one is on the side where no slope was measured."""
        z = self._rng.standard_normal(len(self.center))
        return self.center + self._unit * np.array([z, -(_FAR**2) * np.abs(z)])

    def _compare(
        self, draws: list[_RecordedDraw], matrix: np.ndarray, size: np.ndarray, state: np.ndarray, terms: int = 1
    ) -> None:
        offset = np.append(1, state - self.center)
        expected, found = state + matrix @ offset, self._run(draws, state)
        slack = (self._slack(size) @ np.abs(offset)) * (1 + terms / 16)
        slack += self._rounding * (np.abs(offset[1:]).max() + np.abs(self.center).max())  # terms may have cancelled
        if (is_off := np.abs(found - expected) > slack).any():
            i = int(is_off.argmax())
            raise NonlinearStep(
                f"under the same draws, entry {i} goes from {state[i]:.6g} to {found[i]:.9g}, where the line through "
                f"other states gives {expected[i]:.9g}"
            )

    def _matrix(self, draws: list[_RecordedDraw]) -> np.ndarray:
        middle, steps = self._run(draws, self.center), _FAR * self._unit
        ends = np.array([self._run(draws, self.center + step) for step in np.diag(steps)])
        return np.column_stack([middle - self.center, (ends - middle).T / steps - np.eye(len(steps))])

    def _record(self, source: Tape, held: bool) -> _Recording:
        recording = _Recording(source, held)
        following = self._replay(recording, self.center)
        if len(following) != len(self.center):
            raise InputError(
                f"The step must return the next state and nothing else. The inputs hold {len(self.center)} floats, "
                f"and it returns {len(following)} numbers. Keep constants out of the state, and counters in a pytree."
            )
        self._rounding = max(self._rounding, recording.rounding)
        source.rounds_to(self._rounding)
        return recording

    def _run(self, draws: list[_RecordedDraw], state: np.ndarray) -> np.ndarray:
        following = self._replay(playback := _Playback(draws), state)
        if playback.left:
            raise NonlinearStep("how many draws it makes depends on the state")
        if not np.isfinite(following).all():
            raise NonlinearStep(f"it returns {following[~np.isfinite(following)][0]} for a finite state")
        return following


def _with_normals(draws: list[_RecordedDraw], z: np.ndarray) -> list[_RecordedDraw]:
    return [draw if draw.entries is None else replace(draw, answer=np.asarray(z[draw.entries])) for draw in draws]
