"""What programs can rely on: signatures, the fields of results, flags and JSON fields.

Run as a script, it prints that record for the symgrad that Python imports, without the names that its manual does not
show. `released.json` is its output for the last release.
At each release, write it again: python tests/compatibility/surface.py > tests/compatibility/released.json
"""

import contextlib
import inspect
import io
import json
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import symgrad as sg
from symgrad import plots, testing
from symgrad._cli import main

DATA = Path(__file__).parents[1] / "data" / "four-points.csv"
MADE_BY_USERS = {"Chain", "Model", "Problem", "Regression"}
PROBLEM = ["x**2", "--measure", "Normal(mu, 1)"]
MODEL = [DATA, "--target=y", "--prior-variance=1", "--noise-variance=1"]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return [f"{p.name} {p.kind.name} {'required' if p.default is p.empty else repr(p.default)}" for p in parameters]


def signatures():
    found = {}
    for module in (sg, plots, testing):
        for name in module.__all__:
            member, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = []
            if not inspect.isclass(member):
                found[path] = signature(member)
            elif issubclass(member, sg.Measure):  # its methods are private
                found[path] = [
                    f"{p.name} {'KEYWORD_ONLY' if p.keyword else 'POSITIONAL_OR_KEYWORD'} required"
                    for p in member.parameters
                ]
            elif not issubclass(member, Exception):
                found[path] = signature(member) if name in MADE_BY_USERS else []
                for key, method in inspect.getmembers(member, inspect.isroutine):
                    if not key.startswith("_") and callable(method):
                        found[f"{path}.{key}"] = signature(method)
    return found


def attributes():
    """The public attributes of results, and of the results inside them."""
    problem, model = (
        sg.Problem("Normal(mu, 1)", "x**2"),
        sg.Regression([1, 2], [1, 3], prior_variance=1, noise_variance=1),
    )
    chain, score = sg.Chain(model, step_size=0.01), problem.estimator("score", wrt="mu")
    well = sg.Chain(sg.Model(log_prior="-theta**4/4"), step_size=0.1)
    logistic = sg.Regression([1, 2, 3], [1, 0, 1], likelihood="logistic", prior_variance=1)
    x = np.random.default_rng(0).normal(1, 1, 20_000)
    results = {
        "problem": problem,
        "estimator": score,
        "quantity": score.mean(),
        "value": score.mean().evaluate({"mu": 1}),
        "row": problem.compare("mu", {"mu": 1}, estimators=["score"]).rows[0],
        "comparison": problem.compare("mu", {"mu": 1}, estimators=["score"]),
        "crossover": problem.crossover("score", "pathwise", wrt="mu", over={"mu": (1, 2)}),
        "model": model,
        "posterior": model.posterior(),
        "chain": chain,
        "run": chain.sample(steps=200),
        "report": (report := chain.report(steps=2000)),
        "report.sampled": report.sampled,
        "report.stationary": report.stationary,
        "formulas": sg.chain_formulas(),
        "advice": (advice := sg.advise(model, budget=1000)),
        "advice.budget": advice.budget,
        "verdict": (verdict := testing.assert_estimator(x**2 * (x - 1), score, at={"mu": 1})),
        "statistic": verdict.means[0],
        "law": well.law,
        "report.linearized": sg.Chain(logistic, step_size=0.01).report(chains=0, digits=4).linearized,
        "average": chain.average(steps=10, burn_in=2),
        "audit": testing.audit(lambda x: 2 * x, problem, wrt="mu", at={"mu": 1}),
        "accuracy": testing.assert_accurate([2.0], score.mean(), {"mu": [1]}),
    }
    return {name: [key for key in dir(result) if not key.startswith("_")] for name, result in results.items()}


def output_of(*arguments):
    stream = io.StringIO()
    argv = mock.patch.object(sys, "argv", ["symgrad", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(stream), contextlib.suppress(SystemExit):
        main()
    return stream.getvalue()


def flags():
    commands = re.findall(r"^  (\w+) ", output_of("--help").partition("Commands:")[2], re.M)
    return {name: sorted(set(re.findall(r"^  (--[\w-]+)", output_of(name, "--help"), re.M))) for name in commands}


def paths(node, prefix=""):
    """The path of each field, with the type of its value unless that is null."""
    if isinstance(node, dict | list):
        items = node.items() if isinstance(node, dict) else [("[]", item) for item in node]
        return {prefix} | {path for key, item in items for path in paths(item, f"{prefix}/{key}")}
    return {prefix} | ({f"{prefix}: {type(node).__name__}"} if node is not None else set())


def json_fields():
    with tempfile.TemporaryDirectory() as folder:
        np.save(draws := Path(folder) / "draws.npy", 2 * np.random.default_rng(0).normal(1, 1, 20_000))
        calls = {
            "expect": ["expect", *PROBLEM, "--wrt=mu", "--at=mu=1"],
            "sweep": ["expect", *PROBLEM, "--over=mu=0:1:2"],
            "variance": ["variance", *PROBLEM, "--at=mu=1", "--estimator=score"],
            "crossover": ["crossover", "cos(k*x)", *PROBLEM[1:], "--wrt=mu", "--at=mu=1", "--over=k=0.5:2"],
            "score": ["score", *PROBLEM[1:], "--at=mu=1,x=2"],
            "check": ["check", *PROBLEM, "--at=mu=1", "--estimator=pathwise", f"--draws={draws}"],
            "sgld": ["sgld", *MODEL, "--step-size=0.01", "--batch-size=2", "--steps=2000"],
            "advise": ["advise", *MODEL, "--batch-size=2", "--budget=1000"],
        }
        return {name: sorted(paths(json.loads(output_of(*call, "--json")))) for name, call in calls.items()}


def words_of_the_manual():
    """The names that stand as code in the manual beside the package, with a flag's hyphens as underscores."""
    root = Path(sg.__file__).parents[1]
    pages = [root / "README.md", *(page for page in (root / "docs").glob("*.md") if page.name != "architecture.md")]
    code = [part for page in pages for part in re.findall(r"```.*?```|`[^`]+`", page.read_text("utf-8"), re.S)]
    return set(re.findall(r"[A-Za-z]\w*", re.sub(r"(?<=\w)-(?=[a-z])", "_", " ".join(code))))


def shown_in_the_manual():
    words = words_of_the_manual() | {"mean_stderr", "variance_stderr", "second_moment_stderr"}  # shown as a suffix

    def is_shown(path):
        return set(re.findall(r"[A-Za-z]\w*", path.partition(":")[0].replace("-", "_"))) <= words

    def is_relied_on(parameter):
        name, kind, _ = parameter.split(" ", 2)
        return name in words or kind != "KEYWORD_ONLY"

    record = {
        "signatures": {name: [*filter(is_relied_on, each)] for name, each in signatures().items() if is_shown(name)}
    }
    for part in (attributes, flags, json_fields):
        record[part.__name__] = {name: [*filter(is_shown, each)] for name, each in part().items()}
    return record


if __name__ == "__main__":
    record = shown_in_the_manual()
    lines = (",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in part.items()) for part in record.values())
    sys.stdout.write(
        "{" + ",\n".join(f'"{name}": {{\n{text}}}' for name, text in zip(record, lines, strict=True)) + "}\n"
    )
