"""A program that follows the last release's manual still finds everything that it used."""

import json
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
RELEASED = json.loads((FOLDER / "released.json").read_text())
TODAY = runpy.run_path(str(FOLDER / "surface.py"))


def breaks(before, now):
    """The ways in which a call that suited the parameters `before` fails to suit those `now`."""
    old, new = ({name: rest for name, *rest in (p.split(" ", 2) for p in side)} for side in (before, now))
    found = [
        f"{name} is new and required"
        for name in new.keys() - old
        if new[name][1] == "required" and "VAR" not in new[name][0]
    ]
    for place, (name, (kind, default)) in enumerate(old.items()):
        if name not in new:
            found.append(f"{name} is gone")
        elif (
            kind != "KEYWORD_ONLY" and kind != "VAR_KEYWORD" and (new[name][0], list(new).index(name)) != (kind, place)
        ):
            found.append(f"{name} has moved")
        elif default not in ("required", new[name][1]):
            found.append(f"{name} has another default")
    return found


def test_each_kind_of_break_is_seen():
    before = ["a POSITIONAL_OR_KEYWORD required", "b POSITIONAL_OR_KEYWORD 1", "c KEYWORD_ONLY 2"]
    assert breaks(before, [*before[:2], "d KEYWORD_ONLY 3", before[2]]) == []
    now = [before[1], "c KEYWORD_ONLY 3", "d KEYWORD_ONLY required"]
    assert breaks(before, now) == ["d is new and required", "a is gone", "b has moved", "c has another default"]


def test_the_signatures():
    today = TODAY["signatures"]()
    found = {
        name: breaks(old, today[name]) if name in today else "gone" for name, old in RELEASED["signatures"].items()
    }
    assert {name: faults for name, faults in found.items() if faults} == {}


@pytest.mark.parametrize("part", ["attributes", "flags", "json_fields"])
def test_nothing_has_gone(part):
    today = TODAY[part]()
    assert [(name, each) for name, old in RELEASED[part].items() for each in old if each not in today[name]] == []
