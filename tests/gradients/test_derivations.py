"""The shipped derivations: current, typeset within their width, and right line against line."""

import random
import re
import runpy
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from scipy import integrate
from scipy.stats import binom

import symgrad as sg
from symgrad._balls.precision import exclusive
from symgrad._gradients.derivations.notation import E
from symgrad._gradients.derivations.worked_steps import WorkedSteps
from symgrad._gradients.evaluation.enclosing import by_integration
from symgrad._gradients.question import holds
from symgrad._integrate.closed_form import integrals
from symgrad._integrate.closed_form.rules import LEMMAS, gaussian
from symgrad._integrate.quadrature import selection
from symgrad._probability.plan import Definition, Plan
from symgrad._render.document import runs
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, IndefiniteIntegral, Mean, expectations, group
from symgrad._symbolic.steps import Calculation, Display, Prose, Section

FOLDER = Path(__file__).parents[2] / "derivations"
SOURCES = {path.stem: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.py")}
SCRIPTS = sorted(name for name, source in SOURCES.items() if "sg.Problem" in source and ".tex" in source)


def by_scipy(node):
    """An integral in double precision, by a route that shares nothing with the library."""
    ((t, low, high),) = node.limits
    inners = sorted(node.function.atoms(IndefiniteIntegral), key=str)
    names = [sp.Dummy() for _ in inners]
    outer = sp.lambdify([t, *names], fn.plain(node.function.xreplace(dict(zip(inners, names, strict=True)))), ["scipy"])
    parts = [(sp.lambdify(inner.args[1], fn.plain(inner.args[0]), ["scipy"]), float(inner.args[2])) for inner in inners]
    low, high = (float(fn.plain(end)) for end in (low, high))

    def integrand(x):
        return outer(x, *(integrate.quad(part, start, x)[0] for part, start in parts))

    return integrate.quad(integrand, max(low, -60), min(high, 60), points=[0] * (low < 0 < high) or None, limit=200)[0]


def value(line, known):
    line = fn.substitute(line, known)
    for node in (node for node in expectations(line) if node.has(IndefiniteIntegral)):
        ((x, law),) = node.draws.items()
        line = line.xreplace({node: sp.Integral(node.integrand * law.density(x), (x, *law.support))})
    line = line.xreplace({node: sp.Rational(by_scipy(node)) for node in line.atoms(sp.Integral)})
    with exclusive("The audit"):
        found = by_integration(Plan((Definition(sp.Dummy(), line, Prose("")),)), 40, selection.integrate, zero=True)
        return float(getattr(found, "ball", found))


def wrong_steps(closed):
    """The reason of each step whose line differs from the one before, at a random point of each case."""
    draw, question, worked_steps = random.Random(0), closed.question, WorkedSteps(closed)
    for case in worked_steps.cases or ():
        points = ({p: sp.Rational(draw.randrange(-99, 100), 101) for p in question.parameters} for _ in range(10**5))
        known = next(
            p for p in points if all(holds(c, p) for c in (*question.requirements, *case.when, *case.conditions))
        )
        known |= {p: fn.substitute(mass, known) for mass, p in worked_steps.softmax.symbols.items()}
        for worked in case.worked:
            for calculation in (*(used.calculation for used in worked.used), worked.calculation):
                values = [(step, value(step.line, known)) for step in calculation.steps]
                for (_, before), (step, after) in pairwise(values):
                    if after != pytest.approx(before, rel=1e-6, abs=1e-7):
                        yield str(sg.Derivation(Section(Prose(""), (step.reason,))))
            known[worked.calculation.name] = sp.Rational(values[-1][1])


def within_two_pages(derivation):
    """Its LaTeX, which fails to compile if it needs a third page."""
    third_page = r"\ifnum\value{page}>2 \errmessage{too long}\fi"
    return derivation.latex().replace(r"\end{document}", rf"\par\penalty0 {third_page}\end{{document}}")


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.slow
def test_a_shipped_derivation(script, tmp_path, monkeypatch, request):
    derived, saved, derive, save = [], [], WorkedSteps.__init__, sg.Derivation.save

    monkeypatch.setattr(WorkedSteps, "__init__", lambda self, closed: derived.append(closed) or derive(self, closed))
    monkeypatch.setattr(
        sg.Derivation, "save", lambda self, *args, **options: (saved.append(self), save(self, *args, **options))
    )
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path)])
    runpy.run_path(str(FOLDER / f"{script}.py"), run_name="__main__")
    written = (tmp_path / f"{script}.tex").read_bytes()
    assert written == (FOLDER / "tex" / f"{script}.tex").read_bytes(), f"stale: run derivations/{script}.py"
    assert derived or ".series(" in SOURCES[script]
    assert [reason for closed in list(derived) for reason in wrong_steps(closed)] == []
    compile_tex = request.getfixturevalue("compile_tex")  # last, since it skips without TeX
    for width in ("397pt", "234pt"):
        assert [fault for document in saved for fault in compile_tex(document.latex(width=width))] == []
    if script in ("iwae_snr", "grpo_limit"):
        assert compile_tex(within_two_pages(saved[0])) == []


@pytest.mark.parametrize(
    ("measure", "cost", "name"),
    [
        ("Normal(t, s)", "relu(x - k)", "measure-valued-coupled"),
        ("Gamma(1 + a, rate=t)", "log(x)", "score-optimal-baseline"),
        ("Beta(1 + t, 2)", "x**2", "score"),
        ("Poisson(t)", "x*exp(-x)", "score-leave-one-out"),
    ],
)
def test_other_derivations_hold_line_by_line(measure, cost, name):
    closed = sg.Problem(measure, cost).estimator(name, wrt="t").variance().closed_form
    assert list(wrong_steps(closed)) == []


def shown(section):
    for block in section.blocks:
        yield from shown(block) if isinstance(block, Section) else [block]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measure", "cost", "name", "names"),
    [
        ("Normal(t, s)", "exp(-k*x**2)", "score-mean-baseline", 2),
        ("Normal(t, s)", "x**2/2 + log_p", "pathwise", 0),
        ("Bernoulli(sigmoid(t))", "(x - 0.45)**2", "reinmax", 1),
        ("Normal(t, s)", "x**2/2 + log_p", "score-leave-one-out", 0),
        ("Categorical(logits=[t, s, 0])", "[1, k, 0][x]", "score-optimal-baseline", 3),
    ],
)
def test_the_lines_still_hold_as_they_are_shortened_for_the_page(measure, cost, name, names):
    variance = sg.Problem(measure, cost).estimator(name, wrt="t").variance()
    at = {"t": sp.Rational(3, 7), "s": sp.Rational(4, 5), "k": sp.Rational(2, 3), "x": sp.S.One}
    known = {sp.Symbol(key, real=True): number for key, number in at.items()}
    draw = {sp.Symbol("x", real=True): known.pop(sp.Symbol("x", real=True))}
    blocks = list(shown(variance.derivation._section))
    declared = [run for block in blocks if getattr(block, "template", "") == "Write {}." for run in runs(block)]
    definitions = [run for run in declared if isinstance(run, sp.Eq)]
    assert len(definitions) == names
    known |= {definition.lhs: fn.substitute(definition.rhs, known) for definition in definitions}
    closed = variance.closed_form
    named, objective = WorkedSteps(closed).named, closed.question.objective

    def spelt_out(line):
        """With the named moments as expectations. The leave-one-out estimator has a group of two."""
        means = {node: node.args[0] for node in line.atoms(E) if named and node.has(*named.values)}
        over = {node: group(objective.draws, 2) if node.has(Mean) else objective.draws for node in means}
        return line.xreplace({n: Expectation.over(arg.xreplace(named.values), over[n]) for n, arg in means.items()})

    for calculation in (block for block in blocks if isinstance(block, Calculation)):
        lines = [step.line.doit() if isinstance(step.line, sp.Derivative) else step.line for step in calculation.steps]
        lines = [line for line in lines if "log(q)" not in str(line)]
        lines += [calculation.name] * isinstance(spelt_out(calculation.name), Expectation)
        values = [value(fn.substitute(spelt_out(line), {} if calculation.numbered else draw), known) for line in lines]
        assert values == pytest.approx([values[0]] * len(values), rel=1e-6, abs=1e-7)
        known |= {calculation.name: sp.Rational(values[0])} if calculation.numbered else {}
    (result,) = (block.formula for block in blocks if isinstance(block, Display) and block.numbered)
    assert [values[-1], value(result, known)] == pytest.approx([float(variance.evaluate(at))] * 2, rel=1e-6)


def test_vargrad_states_its_result_first_and_fits_two_pages(tmp_path, compile_tex):
    elbo = sg.Problem("Normal(mu, sigma)", "log_p + x**2/2")
    derivation = elbo.estimator("score-leave-one-out", wrt="mu", samples="N", detach_log_p=True).variance().derivation
    text = str(derivation)
    assert text.index("Var[g] = ") < text.index("score s") and "𝔼[s] = 0" in text
    assert "Lemma: a score has mean zero" in text and "Lemma: means over a group" in text
    assert compile_tex(within_two_pages(derivation)) == []


def test_a_programs_draw_is_written_in_its_own_names():
    bound = sg.Problem({"z[K]": "Normal(mu, 1)", "w": "exp(-z**2/2 - log_p(z))"}, "log(sum(w)/K)")
    text = str(bound.estimator("pathwise", wrt="mu").mean().derive({"mu": 0.5, "K": 1}, digits=4))
    assert text.index("−0.5000") < text.index("g = [∑ (−wz)]/(∑ w)")  # ∂ log w = −z, as z − μ does not move
    doubly = bound.estimator(
        "surrogate", wrt="mu", loss="sum(stop(w/sum(w))**2*log(w))", reparameterized=True, detach_log_p=True
    )
    assert "g = ∑ [−μw²/(∑ w)²]" in str(doubly.mean().derivation)  # ∂ log w = −z + (z − μ)
    policy = sg.Problem({"a": "Bernoulli(sigmoid(t))", "b": "Bernoulli(sigmoid(t + a))"}, "a + b")
    text = str(policy.estimator("surrogate", wrt="t", loss="stop(a)*log_p(a)").mean().derivation)
    assert "g = as_a," in text and text.count("= p(1 − p)") == 1


def test_a_fragment_cites_its_equations_by_label():
    fragment = sg.Problem("Normal(m, 1)", "x**2").estimator("score", wrt="m").variance().derivation.latex(fragment=True)
    labels, cited = (re.findall(rf"\\{command}\{{(.*?)\}}", fragment) for command in ("label", "eqref"))
    assert cited and set(cited) <= set(labels) and len(set(labels)) == len(labels)


def test_a_cost_without_a_random_variable_gets_a_note():
    for cost, noted in (("z**2", True), ("x**2", False)):
        problem = sg.Problem("Normal(m, 1)", cost)
        assert ["no random variable" in str(shown) for shown in (problem, problem.expectation())] == [noted] * 2


def test_a_joined_document_restates_the_problem_only_when_it_changes():
    first, second = (sg.Problem("Normal(m, 1)", cost).estimator("score", wrt="m") for cost in ("x", "x**2"))
    parts = [quantity.derivation for quantity in (first.mean(), first.variance(), second.variance(), first.mse())]
    text = str(sg.Derivation.join("All", parts))
    assert text.count("The cost is") == text.count("One draw of it is") == 3


def test_a_planted_wrong_rule_is_traced_to_its_step(monkeypatch):
    share = gaussian.Gaussian.share
    monkeypatch.setattr(gaussian.Gaussian, "share", lambda *args: share(*args) * 2)
    monkeypatch.setattr(integrals, "solve", integrals.solve.__wrapped__)
    monkeypatch.setattr("symgrad._integrate.closed_form.iterated.solve", integrals.solve)
    closed = sg.Problem("Normal(m, 1)", "x**2*exp(x)").expectation().closed_form
    assert next(wrong_steps(closed)) == "the Gaussian integral"


def test_the_lemmas_are_true():
    displays = {block for lemma in LEMMAS for block in lemma.statement() if isinstance(block, Display)}
    assert len(displays) == 11
    for display in displays:
        symbols = sorted(display.formula.free_symbols, key=str)
        point = {symbol: sp.Rational(23 + 3 * i, 10) for i, symbol in enumerate(symbols)}
        point |= {symbol: sp.Integer(3) for symbol in symbols if symbol.name == "n"}
        assert value(display.name, point) == pytest.approx(value(display.formula, point), rel=1e-6)


def test_a_derivation_without_a_closed_form_stops_at_the_integral_and_gives_digits():
    text = " ".join(str(sg.Problem("Normal(m, 1)", "softplus(x)").expectation().derive({"m": 0}, digits=6)).split())
    assert "∫" in text and "stops here" in text and "0.806059 (estimated)" in text


def test_a_shared_lemma_is_derived_once():
    problem = sg.Problem("Normal(m, s)", "cos(x)")
    parts = [problem.estimator(name, wrt="m").variance().derivation for name in ("score", "pathwise")]
    assert str(sg.Derivation.join("Both", parts)).count("Lemma: the Gaussian integral of a wave") == 1


@pytest.mark.slow
def test_a_formula_of_many_pages_gives_way_to_its_digits():
    loss = "S = std(f, ddof=1); stop(where(S > 0, (f - mean(f))/S, 0))*log_p"
    grpo = sg.Problem("Bernoulli(sigmoid(t))", "x").estimator("surrogate", wrt="t", loss=loss, samples=39)
    variance = grpo.variance()
    text = " ".join(str(variance.derive({"t": 0.5})).split())
    assert "too long to print" in text
    assert len(text) < 4000 < len(str(variance.formula))  # the two moments that it comes from are still shown
    n, p = np.arange(40), 1 / (1 + np.exp(-0.5))
    masses, draws = binom.pmf(n, 39, p), np.sqrt(n * (39 - n) * 38 / 39**3)
    assert f"gives {masses @ (draws - masses @ draws) ** 2:.17f}"[:20] in text


@pytest.mark.parametrize("size", [64, 1000])
def test_the_sum_over_a_large_group_is_not_written_out(size):
    loss = "stop((f - mean(f))/(std(f, ddof=1) + 1e-4))*log_p"
    estimator = sg.Problem("Bernoulli(sigmoid(t))", "x").estimator("surrogate", wrt="t", loss=loss, samples=size)
    variance = estimator.variance()
    for text in (str(variance), str(variance.derivation)):
        assert len(text) < 2000 and f"binomial({size}, n)" in text
