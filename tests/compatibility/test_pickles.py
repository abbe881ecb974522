"""Pickles that each release wrote, beside what it printed for them, and the format that is written now.

Format 1 was written by commit 1c92225, and format 2 by commit ff0bf5d.
"""

import copy
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg
from symgrad import plots
from symgrad._sgmcmc import pickling


def opened(version):
    path = Path(__file__).parent / "pickles" / f"format-{version}"
    return pickle.loads(path.with_suffix(".pickle").read_bytes()), json.loads(path.with_suffix(".json").read_text())


def holds(now, before):
    """Whether every field of the earlier JSON is still there, with its value."""
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before))
    return all(holds(now[key], value) for key, value in before.items()) if isinstance(before, dict) else now == before


@pytest.mark.parametrize("version", [1, 2])
def test_every_released_object_opens_whole(version):
    objects, printed = opened(version)
    for name, old in objects.items():
        for found in (old, pickle.loads(pickle.dumps(old))):
            if hasattr(found, "json"):
                assert holds(json.loads(found.json()), printed[name]) and str(found), name
            else:
                assert repr(found).replace(", thin=1", "") == printed[name]
    assert {name: objects[name].csv() for name in printed["csv"]} == printed["csv"]


def test_objects_of_format_2_still_work():
    objects, printed = opened(2)
    for name in ("sgld", "baoab", "reshuffle", "logistic", "robust"):
        again = json.loads(objects[f"chain {name}"].report(chains=0, digits=6).json())
        for law in ("posterior", "stationary"):
            now, before = (np.array(each[law]["covariance"], float) for each in (again, printed[f"report {name}"]))
            assert now == pytest.approx(before, rel=1e-5), name
    assert objects["report baoab"].sampled.draws.shape == (2, 6, 3)
    assert objects["advice preconditioned"].preconditioned[0].chain.preconditioner == "full"
    assert plots.histogram(objects["report logistic"]).axes and plots.error_map(objects["advice"]).axes


def test_objects_of_format_1_still_work():
    objects, printed = opened(1)
    assert isinstance(objects["plane"], sg.Regression) and isinstance(objects["report baoab"], sg.ChainReport)
    for name in ("sgld", "baoab", "custom"):
        again = json.loads(objects[f"report {name}"].chain.report(steps=12, chains=0).json())
        assert again["stationary"] == printed[f"report {name}"]["stationary"]
    assert objects["report baoab"].sampled.draws.shape == (2, 6, 3)
    assert len(plots.trace(objects["report sgld"]).axes[0].lines[0].get_xdata()) == 13


def test_a_new_pickle_keeps_every_setting_and_names_no_private_module():
    model = sg.Regression.simulate(rows=9, coefficients=2, prior_variance=[1, 2]).replace(noise_variance="estimate")
    matrix = np.array([[0.2, 0.1], [0.1, 0.3]], dtype=np.float32)
    chain = sg.Chain(model, step_size="0.1/t", batch_size=3, preconditioner=matrix, temperature=0.5)
    report = chain.report(steps=20, digits=20)
    blob = pickle.dumps([report, chain.replace(step_size=0.1).report(steps=20)])
    assert not [text for _, text, _ in pickletools.genops(blob) if str(text).startswith("symgrad.")]
    for other in (pickle.loads(blob)[0], copy.deepcopy(report)):
        assert other.json() == other.chain.report(steps=20, digits=20).json() == report.json()
        assert np.array_equal(other.chain.model.true_theta, model.true_theta)


def test_a_later_format_is_refused(monkeypatch):
    four = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    with monkeypatch.context() as later:
        later.setattr(pickling, "FORMAT", pickling.FORMAT + 1)
        blob = pickle.dumps(four)
    with pytest.raises(sg.InputError, match="later symgrad"):
        pickle.loads(blob)
