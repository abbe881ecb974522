"""Reference values that were obtained independently: by Arb, by mpmath, by enumeration or on paper."""

import json
from pathlib import Path

import mpmath
import pytest
import sympy as sp

import symgrad as sg

ROWS = [
    json.loads(line) for line in (Path(__file__).parents[1] / "data/gradient-reference.jsonl").open(encoding="utf-8")
]


def quantity_of(row):
    problem = sg.Problem(row["measure"], row["cost"])
    if row["quantity"] == "expectation":
        return problem.expectation()
    if row["quantity"] == "gradient":
        return problem.gradient(row["wrt"])
    return getattr(problem.estimator(row["estimator"], wrt=row["wrt"], **row.get("options", {})), row["quantity"])()


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['measure']}-{row['cost']}-{row.get('estimator')}")
def test_reference_value(row, agree):
    if row["value"] == "error":
        with pytest.raises(sg.SymgradError):
            quantity_of(row).evaluate(row["at"])
        return
    quantity = quantity_of(row)
    agree(quantity.evaluate(row["at"], digits=25), row["value"], 29)
    if row.get("closed_form"):
        formula = quantity.formula
        assert not formula.has(sp.I, sp.Integral, sp.Sum)
        symbols = sorted(formula.free_symbols, key=str)
        with mpmath.workdps(400):
            found = sp.lambdify(symbols, formula, "mpmath")(*(mpmath.mpf(row["at"][s.name]) for s in symbols))
            assert abs(found - mpmath.mpf(row["value"])) <= 1e-28 * (abs(mpmath.mpf(row["value"])) or 1)
