"""A few of the random chains, against their long runs. `python -m tests.updates` takes more."""

from dataclasses import replace

import pytest

from . import long_runs
from .cases import numbered_chain


@pytest.mark.parametrize("number", [7, 18, pytest.param(22, marks=pytest.mark.slow)])
def test_a_random_chain_agrees_with_long_runs(number):
    outcome, seen, digits, _ = long_runs.judge(numbered_chain(1, number), chains=1000)
    assert outcome == "right" and digits > 6, seen


@pytest.mark.slow
def test_the_runs_would_show_a_wrong_law(monkeypatch):
    chain_of = long_runs.chain_of
    monkeypatch.setattr(long_runs, "chain_of", lambda case: chain_of(replace(case, eta=1.1 * case.eta)))
    assert long_runs.judge(numbered_chain(1, 7), chains=1000)[0] == "wrong"
