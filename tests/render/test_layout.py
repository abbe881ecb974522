"""Nothing overflows, and users' names stay text, in every format."""

import csv
import io
import re
import string
import unicodedata

import pytest
import sympy as sp
from matplotlib.figure import Figure

from symgrad import InputError
from symgrad._render import csv_text, latex, markdown, text
from symgrad._render.characters import GREEK
from symgrad._render.document import Document
from symgrad._render.tex import Tex
from symgrad._symbolic.steps import Calculation, Display, Grid, Illustration, Prose, Section

x, k = sp.symbols("x k")


@pytest.fixture(scope="module")
def jumble(random_formula):
    blocks = []
    for seed in range(30):
        formula, short = random_formula(seed, 4, True), random_formula(seed, 2, True)
        blocks += [Calculation.start(short, Prose("since {}", short), formula), Prose("So {} holds.", formula)]
        blocks += [Grid(("a", short), ((short, formula),))] * (seed % 4 == 0)
    return Section(Prose("Random formulas"), tuple(blocks))


@pytest.mark.parametrize("width", ["397pt", "234pt"])
def test_latex_compiles_and_fits(compile_tex, width, paper, jumble, awkward):
    source = latex(Section(Prose("All"), (paper, jumble, awkward)), width)
    assert source.isascii()
    assert compile_tex(source) == []


def test_the_check_sees_errors_and_overfull_lines(compile_tex, paper):
    too_wide = latex(paper.blocks[1], "397pt").replace("textwidth=397pt", "textwidth=234pt")
    faults = compile_tex(too_wide.replace(r"\end{document}", r"\undefinedcommand\end{document}"))
    assert {fault.split()[0] for fault in faults} == {"Overfull", "!"}


def test_a_fragment_fits_one_column_of_a_paper(compile_tex, paper, awkward, tmp_path):
    fragment = latex(Section(Prose("All"), (paper, awkward)), "234pt", fragment=True)
    assert fragment.startswith("%") and "amsmath,amssymb" in fragment.splitlines()[0]
    (tmp_path / "part.tex").write_text(fragment)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{amsmath,amssymb}\textwidth=478pt"
        r"\begin{document}\input{part}\end{document}"
    )
    assert compile_tex(tmp_path / "paper.tex") == []


def test_a_figure_is_included_by_its_path(compile_tex, tmp_path):
    Figure().savefig(tmp_path / "a_plot.pdf")
    figure = Illustration("a_plot.pdf", Prose("100% of {}", x))
    (tmp_path / "sheet.tex").write_text(latex(figure, "234pt"))
    assert compile_tex(tmp_path / "sheet.tex") == []
    assert markdown(figure) == "![100% of $x$](a_plot.pdf)" and text(figure) == "100% of x (in a_plot.pdf)"
    with pytest.raises(InputError, match="path"):
        Illustration("a}b.pdf", Prose(""))


def test_thousands_of_terms(compile_tex):
    total = sp.Add(*((j + 2) * x ** (j // 50) * k ** (j % 50) for j in range(2000)))
    assert text(total).count("+") == 1999
    assert compile_tex(latex(total, "234pt")) == []


def test_deep_nesting(compile_tex):
    formula = x
    for _ in range(40):
        formula = sp.cos(1 + k / formula, evaluate=False)
    assert max(map(len, text(formula, 40).splitlines())) <= 40
    assert compile_tex(latex(Section(Prose("Deep"), (formula, Prose("{}", formula))), "234pt")) == []


@pytest.mark.parametrize("width", [40, 100])
def test_text_fits(width, paper, jumble, awkward):
    for line in text(Section(Prose("All"), (paper, jumble, awkward)), width).split("\n"):
        assert line.isprintable()
        assert sum(not unicodedata.combining(char) for char in line) <= width, line


def test_lines_break_at_the_shallowest_operators():
    total = sum(sp.cos(j * x + k**j + x**j) * (x + j) for j in range(2, 9))
    lines = text(total, 70).splitlines()
    assert len(lines) > 2
    assert all(line.count("(") == line.count(")") for line in lines)


def test_reasons_and_definitions_are_shown():
    calculation = Calculation.start(k, Prose("by definition"), (x + 1) ** 2).apply(Prose("expand"), sp.expand)
    assert text(calculation) == "k = (x + 1)²       (by definition)\n  = x² + 2x + 1    (expand)"
    assert text(Display(k, x**2, ((x, k + 1),))) == "k = x²,\nwhere x = k + 1."
    for form in (latex, markdown):
        assert "(by definition)" in form(calculation)


def test_a_reason_under_a_long_name_keeps_the_whole_line():
    name = sp.expand((x + k) ** 8)
    lines = text(Calculation.start(name, Prose("by the binomial theorem"), (x + k) ** 8)).splitlines()
    assert [line.strip() for line in lines[1:]] == ["(by the binomial theorem)"]


def test_a_calculation_does_not_restate_its_name():
    calculation = Calculation.start((x + 1) ** 2, Prose(""), (x + 1) ** 2).apply(Prose(""), sp.expand)
    assert text(calculation) == "(x + 1)² = x² + 2x + 1"


def test_a_section_explains_new_notation_once():
    part = Section(Prose("Part"), (Display(k, sp.erfc(x / sp.sqrt(2))),))
    assert text(Section(Prose("All"), (part, part))).count("Φ is the standard normal distribution function") == 1


def test_unknown_characters_degrade_visibly():
    assert r"{[U+6E29]}" in latex(Prose("{}", "温"))


def test_markdown_holds_no_markup_from_names(awkward):
    source = markdown(awkward)
    assert not re.search(r"<|\]\(|(?<!\\)[*`]|(?<!\\)\\undefinedcommand", source)
    rows = [line for line in source.splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in rows} == {3}


def test_markdown_mathematics_survives_a_markdown_parser(paper, jumble, awkward):
    source = markdown(Section(Prose("All"), (paper, jumble, awkward)))
    formulas = ["".join(found) for found in re.findall(r"(?s)\$\$\n(.*?)\n\$\$|\$(.*?)\$", source)]
    assert len(formulas) > 150
    for formula in formulas:
        assert not re.search(r"\\[^A-Za-z]|[<>*|%#`]|\\operatorname|\n\n|[^\w ]_", formula), formula
        assert formula.count("{") == formula.count("}")


def test_csv_text_cannot_act_as_a_formula(value):
    names = ["=1+1", "+a", "-a", "@a", " =1", "\t=1", "-1+1", sp.Symbol("=a")]
    numbers = [-1.5, "-2e-3", value("-1.2e-9"), sp.Rational(-1, 3), sp.Integer(-4), value("inf")]
    header, row = csv.reader(io.StringIO(csv_text(Grid(tuple(names), ((*numbers, 'a,"b"', -x),)))))
    assert all(cell.lstrip()[0] not in "=+-@" for cell in header)
    assert header[0] == "'=1+1"
    assert row == ["-1.5", "-2e-3", "-1.2e-9", "-1/3", "-4", "inf", 'a,"b"', "−x"]


def test_estimated_widths_are_never_too_small(compile_tex, random_formula):
    """TeX says nothing when a reason is set on top of a formula, so only the estimate keeps them apart."""
    letters = [sp.Symbol(letter) for letter in string.ascii_letters + "".join(GREEK)]
    formulas = [random_formula(seed, 2, True) for seed in range(100)]
    formulas += [sp.Mul(*[form] * 6, evaluate=False) for letter in letters for form in (letter, x**letter)]
    boxes = [Document(formula).math(formula, Tex(300), display=True) for formula in formulas]
    body = "\n".join(rf"\hbox to {box.width + 0.5:.2f}pt{{$\displaystyle{{{box.source}}}$\hfil}}" for box in boxes)
    preamble = r"\documentclass{article}\usepackage{amsmath,amssymb}\begin{document}"
    assert compile_tex(f"{preamble}\n{body}\n\\end{{document}}") == []


def test_a_long_table_is_split_evenly():
    source = latex(Grid(("n",), tuple((str(n),) for n in range(20))), "234pt")
    assert [part.count("tabularnewline") for part in source.split("begin{tabular}")[1:]] == [11, 11]
