"""Awkward programs against the oracle, by every route. `python -m tests.twin 5000 1` is a longer run."""

from collections import Counter

import pytest

from .judging import FAULTS, judge, numbered_case


@pytest.mark.parametrize(("programs", "seed"), [(12, 0), pytest.param(100, 1, marks=pytest.mark.slow)])
def test_no_answer_is_wrong(programs, seed):
    verdicts = [verdict for number in range(programs) for verdict in judge(numbered_case(seed, number), 2)]
    assert not (faults := [str(verdict) for verdict in verdicts if verdict.outcome in FAULTS]), "\n".join(faults)
    counts = Counter(verdict.outcome for verdict in verdicts)
    assert counts["right"] > 0.75 * counts.total(), counts
