"""Every example in the manual runs, its links lead somewhere, and its tables leave nothing out."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser

import symgrad as sg
from symgrad import plots, testing
from symgrad._gradients.estimators import ESTIMATORS
from symgrad._probability.families import FAMILIES
from symgrad._sgmcmc.kernels.samplers import SAMPLERS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def write_the_readers_files(folder):
    """What the commands in the manual take a reader to have."""
    shutil.copy(ROOT / "tests" / "data" / "scalar-1000.csv", folder / "data.csv")
    x = np.random.default_rng(0).normal(1, 1, 5000)
    np.savetxt(folder / "gradients.csv", x**2 * (x - 1))
    model = sg.Regression.from_csv(folder / "data.csv", target="y", prior_variance=10, noise_variance=2)
    np.save(folder / "draws.npy", sg.Chain(model, step_size=0.001).sample(steps=2000).draws)


LONG = ("commands.md", "posteriors.md", "sgld-study.md")


def peers_of(page):
    return set(re.findall(r"^>>> (?:import|from) (torch|jax|blackjax|numpyro|arviz)\b", read(page), re.M))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] if peers_of(page) or page.name in LONG else [])
        for page in PAGES
        if re.search("^(>>>|symgrad) ", read(page), re.M)
    ],
)
def test_the_examples(page, command, tmp_path):
    for peer in peers_of(page):
        pytest.importorskip(peer, reason=f"the recipes need {peer}, from the extra `peers`")
    write_the_readers_files(tmp_path)

    def run(example):
        for line in re.findall("^symgrad (.*)", example.parsed, re.M):
            done = command(*shlex.split(line))
            assert done.status == 0, (line, done.err)

    parsers = [PythonCodeBlockParser(doctest_optionflags=doctest.NORMALIZE_WHITESPACE), CodeBlockParser("sh", run)]
    examples = list(Sybil(parsers).parse(page).examples())
    assert len(examples) >= read(page).count("\n>>> ")
    for example in examples:
        example.evaluate()


def test_the_links():
    for page in PAGES:
        for target, anchor in re.findall(r'(?:\]\(|src=")([\w./-]*)#?([\w-]*)[)"]', read(page)):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall("^#+ (.*)", read(path), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], page.name
    assert all(f"docs/{page.name}" in read(PAGES[0]) for page in PAGES[1:])


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ("measures.md", FAMILIES),
        ("estimators.md", ESTIMATORS),
        ("samplers.md", SAMPLERS),
        ("*.md", [*sg.__all__, *plots.__all__, *testing.__all__]),
    ],
    ids=["measures", "estimators", "samplers", "public names"],
)
def test_the_reference_is_complete(pages, names):
    text = "".join(map(read, (ROOT / "docs").glob(pages)))
    assert [name for name in names if not re.search(rf"[`.]{name}[`(.]", text)] == []
