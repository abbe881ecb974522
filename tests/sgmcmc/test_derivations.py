"""Every line of every chain derivation, evaluated from the definitions over every batch."""

import math
import runpy
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import symgrad as sg
from symgrad._sgmcmc.laws.moments import symbolic
from symgrad._sgmcmc.reports import formulas
from symgrad._symbolic.steps import Calculation, Display, Prose, Section

DERIVATIONS = Path(__file__).parents[2] / "derivations"
BUILT_IN = ["sgld", "sgld-cv", "sghmc", "leimkuhler-matthews", "baoab"]


class Auditor:
    """Gives each symbol its meaning from the oracle. The state takes two values, about its stationary mean."""

    def __init__(self, case, other_step_size):
        self.case, (mean, covariance, drift) = case, case.stationary()
        a, y, m = case.a[:, 0], case.y, case.mode
        self.centred, self.shifted = (
            [(self._world(mean + side * gap, batch, z), w / 2) for side in sides for batch, z, w in case.outcomes()]
            for gap, sides in ((np.array([0.7, -0.4])[: case.variables], sides) for sides in ((1, -1), (1, 2)))
        )
        self.worlds = self.centred
        self.fixed = {
            **{"n": case.n, "b": case.size, "eta": case.eta, "gamma": 5, "c": math.exp(-5 * case.eta), "j": 3},
            **{"a": a, "y": y, "sigma_theta": 10**0.5, "sigma_Y": 2**0.5, "m": m[0], "Lambda": case.precision[0, 0]},
            **{"v": np.var(y**3), "v_h": np.var(a * a / 2), "v_g": np.var(a * (a * m - y) / 2)},
            **{f"V_{s.lower()}": self.value(sp.Function("Var")(sp.Symbol(s)), {}) for s in "Hg"},
            "rho": [np.linalg.matrix_power(drift, lag)[0] @ covariance[0] / covariance[0, 0] for lag in range(1, 3000)],
            "M": drift,
        }
        self.fixed["tau"] = 1 + 2 * sum(self.fixed["rho"])
        self.variance, self.other_step_size = covariance[0, 0], other_step_size

    def _world(self, state, batch, z):
        case, m = self.case, self.case.mode
        new, g = case.step(state, batch, z), case.gradient(batch, m)[0]
        others = {name + mark: s[-1] for name in "pw" for mark, s in (("", state), ("′", new))}
        return {
            **{"theta": state[0], "x": state[0] - m[0], "x′": new[0] - m[0], "z": z[0], **others, "batch": batch},
            **{"g": g, "H": case.gradient(batch, m + 1)[0] - g, "t": case.y[batch] ** 3},
            **{"A": case.a[batch, 0], "Y": case.y[batch]},
        }

    def value(self, node, world):
        if node.is_Symbol or isinstance(node, sp.IndexedBase):
            return world[node.name] if node.name in world else self.fixed[node.name]
        if isinstance(node, sp.MatrixBase):
            return np.array([[self.value(entry, world) for entry in row] for row in node.tolist()])
        if not node.args:
            return float(node)
        if isinstance(node, sp.Sum):
            index, low, high = node.limits[0]
            span = range(int(low), int(self.value(high, world)) + 1)
            return sum(self.value(node.function, {**world, index.name: k}) for k in span)
        kind = type(node).__name__
        if kind in ("E", "Var", "Cov"):  # summed exactly: a covariance of 0 would show the processor's rounding
            weights = np.array([Fraction(w) for _, w in self.worlds])
            weights /= weights.sum()
            parts = [np.array([Fraction(self.value(arg, each)) for each, _ in self.worlds]) for arg in node.args]
            centred = [part - weights @ part for part in parts]
            return float(weights @ (parts[0] if kind == "E" else centred[0] * centred[-1]))
        args = [self.value(arg, world) for arg in node.args]
        return {
            "Add": lambda: sum(args),
            "Mul": lambda: math.prod(args),
            "Pow": lambda: args[0] ** args[1],
            "exp": lambda: math.exp(args[0]),
            "Indexed": lambda: args[0][int(args[1]) - 1],
            "∇Û": lambda: self.case.gradient(world["batch"], np.array(args))[0],
            "U": lambda: args[0] ** 2 / 20 + ((self.case.y - self.case.a[:, 0] * args[0]) ** 2).sum() / 4,
        }[kind]()

    def faults(self, block):
        """For each line, its name if it does not equal the line before, and otherwise None."""
        world = self.centred[5][0]
        # The lines for the means hold for any state, and a mean of 0 would hide their faults.
        is_mean = isinstance(block, Calculation) and block.name.args and block.name.args[0].is_Symbol
        self.worlds = self.shifted if is_mean else self.centred
        if isinstance(block, Section):
            for part in block.blocks:
                yield from self.faults(part)
        elif isinstance(block, Calculation):
            lines = [self.value(line, world) for line in (block.name, *(step.line for step in block.steps))]
            for k in range(len(block.steps)):
                yield (
                    None if np.isclose(lines[k], lines[k + 1], rtol=1e-9, atol=1e-12) else f"{block.name}, line {k + 1}"
                )
        elif isinstance(block, Display):
            found, name = self.value(block.formula, world), str(block.name)
            if name == "eta_max":
                truth, found = 1, self.other_step_size(found).radius(2)
            elif name == "E(theta**2)":
                truth = self.case.stationary()[0][0] ** 2 + self.variance
            elif name == "D":
                truth = self._determinant()
            else:
                truth = self.variance if name == "Var(theta)" else self.value(block.name, world)
            yield None if np.allclose(found, truth, rtol=1e-8, atol=1e-14) else name
        elif isinstance(block, Prose):
            for item in block.items:
                if isinstance(item, sp.Eq):
                    yield from self.faults(Display(*item.args))
                else:
                    yield from self.faults(item)

    def _determinant(self):
        k = self.case.variables
        growth = sum(w * np.kron(m[:-1, :-1], m[:-1, :-1]) for m, w in self.case.maps())
        pairs = [(i, j) for i in range(k) for j in range(i, k)]
        folded = [[sum(growth[i * k + j, c] for c in {p * k + q, q * k + p}) for p, q in pairs] for i, j in pairs]
        return np.linalg.det(np.eye(len(pairs)) - folded)


def audit(oracle, name, batching):
    case = oracle("four-points.csv", name, 0.04, 2, batching)
    auditor = Auditor(case, lambda eta: oracle("four-points.csv", name, eta, 2, batching))
    return list(auditor.faults(case.chain.derivation._block()))


@pytest.mark.parametrize(
    ("name", "batching"), [*((s, "without-replacement") for s in BUILT_IN), ("sgld", "with-replacement")]
)
def test_every_line_equals_the_one_before(oracle, name, batching):
    verdicts = audit(oracle, name, batching)
    assert len(verdicts) > 30 and not any(verdicts), [fault for fault in verdicts if fault]


def test_a_planted_wrong_rule_is_traced_to_its_step(oracle, monkeypatch):
    monkeypatch.setitem(symbolic._BATCH_MOMENTS, (1, 0), symbolic.PRECISION / 2)
    monkeypatch.setattr(formulas, "_formulas", formulas._formulas.__wrapped__)
    assert next(filter(None, audit(oracle, "sgld", "without-replacement"))) == "E(x′), line 2"


@pytest.mark.parametrize("name", [*BUILT_IN, "shifted momentum"])
def test_the_numeric_check_agrees(oracle, name):
    table = oracle("scalar-6.csv", name, 0.04, 2).chain.derivation._block().blocks[-1].blocks[-1]
    assert len(table.rows) >= 5 and all(str(formula) == str(check) for _, formula, check in table.rows)


def test_sgld_has_the_known_formulas():
    found = sg.chain_formulas("sgld")
    s = {symbol.name: symbol for symbol in found.variance.free_symbols}
    assert found.variance == (2 + s["eta"] * s["V_g"]) / (2 * s["Lambda"] - s["eta"] * (s["Lambda"] ** 2 + s["V_h"]))


@pytest.mark.parametrize(
    "update", ["theta = tanh(theta)", "theta = theta - eta*grad(theta - eta*grad(theta))", "theta = theta + z"]
)
def test_an_update_without_formulas_is_refused(update):
    with pytest.raises(sg.NoAnswer, match="no formulas"):
        sg.chain_formulas(update=update)


@pytest.mark.parametrize("script", ["sgld_study", "samplers"])
def test_the_committed_latex_is_current(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path)])
    runpy.run_path(str(DERIVATIONS / f"{script}.py"))
    assert "Var[θ]" in capsys.readouterr().out
    assert (tmp_path / f"{script}.tex").read_bytes() == (DERIVATIONS / "tex" / f"{script}.tex").read_bytes()


@pytest.mark.slow
def test_the_orders_of_four_samplers_fit_two_pages(tmp_path, monkeypatch, capsys, compile_tex):
    monkeypatch.setattr(sys, "argv", ["sampler_orders", str(tmp_path)])
    runpy.run_path(str(DERIVATIONS / "sampler_orders.py"))
    written, committed = ((folder / "sampler_orders.tex").read_text() for folder in (tmp_path, DERIVATIONS / "tex"))
    # How many digits a true law reaches depends on the machine's rounding, so those are compared as numbers.
    assert written.split("The true law")[0] == committed.split("The true law")[0]
    ratios = [line.split()[-1] for line in capsys.readouterr().out.splitlines() if "  0.2  " in line]
    assert list(map(float, ratios)) == pytest.approx([1] * 5, abs=0.05)
    too_long = r"\clearpage\ifnum\value{page}>3 \errmessage{more than two pages}\fi\end{document}"
    (tmp_path / "sampler_orders.tex").write_text(written.replace(r"\end{document}", too_long))
    assert compile_tex(tmp_path / "sampler_orders.tex") == []


@pytest.mark.parametrize("width", ["397pt", "234pt"])
def test_no_line_overflows(oracle, compile_tex, width):
    parts = [oracle("scalar-6.csv", name, 0.04, 2).chain.derivation for name in BUILT_IN]
    assert compile_tex(sg.Derivation.join("Samplers", parts).latex(width=width)) == []
