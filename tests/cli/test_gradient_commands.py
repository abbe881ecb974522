"""expect, variance, derive, crossover and score."""

import csv
import json
import math
import os
import subprocess
import sys
from fractions import Fraction

import mpmath
import pytest

import symgrad as sg

NORMAL = '--measure "Normal(mu, sigma)"'
SQUARE = f'"(x - k)**2" {NORMAL}'
POINT = "--at mu=3,sigma=1/2,k=1"


def test_expect_gives_a_formula_and_then_digits(symgrad):
    assert "Φ(μ/σ)" in symgrad(f'expect "relu(x)" {NORMAL}').out
    found = json.loads(symgrad(f'expect "relu(x)" {NORMAL} --wrt mu --at mu=0 --at "sigma=max(1, 2)" --json').out)
    assert float(found["expectation"]["value"]["value"]) == pytest.approx(2 / math.sqrt(2 * math.pi), rel=1e-14)
    assert float(found["gradient"]["mu"]["value"]["value"]) == 0.5


def test_long_digits_are_whole_and_their_standing_is_told(symgrad):
    with mpmath.workdps(320):
        digits = mpmath.nstr(mpmath.exp(mpmath.mpf(1) / 2), 300, strip_zeros=False)
    assert f"{digits}  (proven" in symgrad('expect "exp(x)" --measure "Normal(0, 1)" --digits 300').out
    assert (
        "1.6487  (estimated" in symgrad('expect "exp(x)" --measure "Normal(0, 1)" --digits 5 --method quadrature').out
    )


@pytest.mark.parametrize("method", ["formula", "quadrature", "certified"])
def test_each_method_reaches_the_table(symgrad, method):
    found = json.loads(symgrad(f"variance {SQUARE} {POINT} --wrt mu --estimator score --method {method} --json").out)
    value = found["mu"]["estimators"]["score"]["variance"]["value"]
    assert (float(value["value"]), value["method"], value["proven"]) == (123.75, method, method != "quadrature")


def test_the_error_in_json_covers_the_rounding(symgrad):
    found = json.loads(symgrad('expect "x/3" --measure "Normal(1, 1)" --digits 4 --json').out)["expectation"]["value"]
    assert abs(Fraction(found["value"]) - Fraction(1, 3)) <= Fraction(found["error"]) < Fraction(1, 1000)


@pytest.mark.parametrize("line", ['"-x**2" {}', '{} "-x**2"', '{} -- "-x**2"', '"-exp(0)*x^2" {}', '"- x*x" {}'])
def test_a_cost_may_start_with_a_minus_sign(symgrad, line):
    assert "= -5.000" in symgrad("expect " + line.format('--measure "Normal(1, 2)"')).out


def test_several_variables_and_infinity(symgrad):
    done = symgrad('expect "x1*x2" --measure "x1=Normal(m, s)" --measure "x2=Gamma(2, rate=r)" --at m=3,s=1,r=4')
    assert "= 1.50000000000000 " in done.out
    done = symgrad('expect "x**2" --measure "Cauchy(0, 1)"')
    assert done.status == 0 and "= inf" in done.out


@pytest.mark.slow
def test_variance_to_fifty_digits(symgrad):
    done = symgrad(f'variance "cos(k*x)" {NORMAL} --wrt sigma --at mu=1,sigma=1,k=2 --digits 50')
    with mpmath.workdps(70):  # E[(2z·sin(2 + 2z))²] − E[2z·sin(2 + 2z)]²
        truth = 2 + 30 * mpmath.exp(-8) * mpmath.cos(4) - 16 * mpmath.exp(-4) * mpmath.cos(2) ** 2
    assert done.status == 0 and mpmath.nstr(truth, 50) in done.out
    assert "Var[g] =" in done.out and "The best" in done.out and "measure-valued-coupled" in done.out


def test_without_wrt_or_at_it_gives_every_formula_and_no_digits(symgrad):
    found = json.loads(symgrad('variance "k*x" --measure "Binomial(n, p)" --json').out)
    assert set(found) == {"k", "p"} and {"score", "measure-valued"} <= set(found["p"]["estimators"])
    assert found["p"]["estimators"]["measure-valued-coupled"]["variance"] == {"formula": "0", "value": None}


def test_options_reach_the_estimators_that_take_them(symgrad, tmp_path):
    chosen = "--estimator score --estimator pathwise:samples=2 --estimator surrogate"
    done = symgrad(
        f"variance {SQUARE} {POINT} --wrt mu {chosen} --samples 4 --baseline 17/4 --loss f --reparameterized "
        "--csv table.csv --out table.md"
    )
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [float(row["variance"]) for row in rows] == [(8 * 4 + 10 / 4) / 4, 1 / 2, 1 / 4]
    assert done.status == 0 and "| estimator |" in (tmp_path / "table.md").read_text()


@pytest.mark.slow
def test_a_sweep_with_a_figure(symgrad, tmp_path):
    done = symgrad('variance "cos(k*x)" --measure "Normal(mu, 1)" --wrt mu --at mu=1 --over k=0.5:5 --plot fig.pdf')
    assert done.status == 0 and (tmp_path / "fig.pdf").read_bytes().startswith(b"%PDF") and "pathwise:" in done.out


def test_a_sweep_prints_csv_with_right_digits(symgrad):
    done = symgrad(f"variance {SQUARE} --wrt mu --at mu=1,k=0 --estimator pathwise --over sigma=0.1:10:3:log")
    assert (done.out, done.err) == ("sigma,pathwise\n0.1,0.04\n1.0,4\n10.0,400\n", "All digits are proven.\n")
    done = symgrad('expect "exp(-k)" --measure "Normal(0, 1)" --over k=0:1000:2 --digits 4')
    assert done.out.splitlines()[-1] == "1000.0,5.076e-435"
    done = symgrad('expect "x/3" --measure "Normal(m, 1)" --over m=1:2:2 --digits 30 --json')
    assert json.loads(done.out)["curves"]["expectation"]["values"][0] == "0." + "3" * 30


def test_a_sweep_shared_among_processes(symgrad):
    done = symgrad('expect "x**2" --measure "Normal(m, 1)" --over m=1:3:3 --method quadrature --jobs 2')
    assert done.out.split()[1:] == ["1.0,2", "2.0,5", "3.0,10"] and "estimated" in done.err


def test_a_swept_variance_warns_of_bias(symgrad):
    line = 'variance "step(x)" --measure "Normal(m, 1)" --estimator pathwise --over m=0:1:2'
    assert "biased" in symgrad(line).err
    assert symgrad(f"{line} --quantity bias --digits 4").out.split()[1] == "0.0,-0.3989"


def test_derive(symgrad, tmp_path, compile_tex):
    line = f'derive "cos(k*x)" {NORMAL} --wrt mu --estimator pathwise --width 234pt'
    assert symgrad(f"{line} --out a.tex") == (0, "", "")
    document = (tmp_path / "a.tex").read_text()
    assert "textwidth=234pt" in document and symgrad(line).out == document and compile_tex(document) == []
    assert "documentclass" not in symgrad(f"{line} --fragment").out
    text = symgrad('derive "step(x)" --measure "Normal(m, 1)" --estimator pathwise --at m=0 --format txt').out
    assert "Bias of the pathwise" in text and "−0.398942280401433" in text


def test_derive_covers_all_that_apply(symgrad):
    text = symgrad('derive "k*x" --measure "Poisson(r)" --estimator pathwise --estimator score --format md').out
    assert (text.count("Variance of the pathwise"), text.count("Variance of the score")) == (1, 2)


def test_crossover_and_score(symgrad):
    pair = "--estimator pathwise --estimator measure-valued-coupled"
    found = json.loads(symgrad(f"crossover {SQUARE} --wrt mu --at mu=0,sigma=1 --over k=0:5 {pair} --json").out)
    assert float(found["crossings"][0]["value"]) == pytest.approx(2 / math.sqrt(16 / math.pi - 4), rel=1e-14)
    assert found["winners"] == ["measure-valued-coupled", "pathwise"]
    text = symgrad('score --measure "Gamma(a, rate=1)" --at a=1,x=1').out
    assert "= 0.577215664901533 " in text and "dx/da = 1.17356302722473 " in text
    assert "discrete" in symgrad('score --measure "Poisson(r)"').out


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (f"variance {SQUARE} --at mu=1,sigma=0,k=1 --estimator score", 2, "positive"),
        (f"variance {SQUARE} --at mu=1,k=1 --estimator score", 2, "sigma"),
        (f"variance {SQUARE} {POINT},q=1 --estimator score", 2, "q, which is not a parameter"),
        (f"variance {SQUARE} {POINT},k=2 --estimator score", 2, "twice"),
        (f"variance {SQUARE} --wrt q", 2, "appears nowhere"),
        (f"variance {SQUARE} --estimator scroe", 2, "Did you mean"),
        (f"variance {SQUARE} --estimator arm", 2, "Bernoulli"),
        (f"variance {SQUARE} --estimator score --temperature 1", 2, "gumbel-softmax"),
        (f"variance {SQUARE} --estimator score:wrt=k", 2, "no option"),
        (f"variance {SQUARE} --estimator score --baseline b --at mu=1,k=1 --over sigma=1:2", 2, "for b"),
        (f"variance {SQUARE} --plot a.pdf", 2, "--over"),
        ('variance x --measure "Normal(0, 1)"', 2, "no parameter"),
        (f"expect {SQUARE} --at mu", 2, "names with values"),
        (f"expect {SQUARE} --at mu=1,k=1 --over sigma=-1:1", 2, "positive"),
        (f"expect {SQUARE} --at mu=1,k=1 --over sigma=2:1", 2, "must rise"),
        (f"expect {SQUARE} --at mu=1,k=1 --over sigma=1:inf", 2, "finite"),
        (f"expect {SQUARE} --at mu=1,k=1 --over sigma=1", 2, "one range"),
        (f"expect {SQUARE} --method guess", 2, "method"),
        (f"expect {SQUARE} --digits 0", 2, "digits"),
        (f"expect {SQUARE} {NORMAL}", 2, "several variables"),
        (f"expect 'foo(x)' {NORMAL}", 2, "foo"),
        (f"derive {SQUARE} --out a.doc", 2, ".tex"),
        (f"derive {SQUARE} --width wide", 2, "wide"),
        (f"derive {SQUARE} --estimator score --at mu=1,sigma=-1,k=1", 2, "positive"),
        (f"crossover {SQUARE} --wrt mu --over k=0:1 --estimator score", 2, "twice"),
        ('expect x --measure "Cauchy(0, 1)"', 3, "undefined"),
        ('expect "softplus(x)" --measure "Normal(1, 1)" --method formula', 3, "closed form"),
        ('expect "softplus(x)" --measure "Normal(1, 1)" --digits 1000 --time-limit 0.01', 3, "time limit"),
    ],
)
def test_a_refusal_is_one_message(symgrad, line, status, words):
    done = symgrad(line)
    assert (done.status, done.out, done.err.count("\n")) == (status, "", 1) and words in done.err


@pytest.mark.parametrize(
    ("fault", "status"), [(KeyboardInterrupt, 130), (sg.NoAnswer("No."), 3), (ZeroDivisionError, 3)]
)
def test_a_failed_run_leaves_an_earlier_output(symgrad, monkeypatch, tmp_path, fault, status):
    def fail(*args, **options):
        raise fault

    (tmp_path / "a.tex").write_text("earlier")
    monkeypatch.setattr(sg.Quantity, "derive", fail)
    assert symgrad(f"derive {SQUARE} --estimator score --out a.tex").status == status
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.tex": "earlier"}


def test_a_pipe_that_is_not_utf8():
    command = [sys.executable, "-m", "symgrad", "expect", "-x**2", "--measure", "Normal(mu, 2)", "--at", "mu=1"]
    done = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, done.stderr) == (0, b"") and b"= -5.00000000000000" in done.stdout
