"""Tables with categories, gaps, indices, totals and comments, from files and from frames."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg

PRIOR = {"prior_variance": 1, "noise_variance": 1}
SURVEY = "x,region,y\n0.5,south,1.5\n1.25,north,2\n2,south,0.25\n-1,east,4\n3,north,3\n0.1,east,1\n"
X, Y = [0.5, 1.25, 2, -1, 3, 0.1], [1.5, 2, 0.25, 4, 3, 1]
REGION = ["south", "north", "south", "east", "north", "east"]
NORTH, SOUTH = [0, 1, 0, 0, 1, 0], [1, 0, 1, 0, 0, 0]


@pytest.fixture
def read(tmp_path):
    def model(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return sg.Regression.from_csv(tmp_path / name, **{"target": "y", "intercept": True, **PRIOR, **options})

    return model


@pytest.fixture(params=["pandas", "polars"])
def frames(request):
    return pytest.importorskip(request.param, reason=f"{request.param} is an optional peer")


def category(frames, name, cells, levels):
    if frames.__name__ == "pandas":
        return frames.Series(frames.Categorical(cells, levels, ordered=True), name=name)
    return frames.Series(name, [cell and str(cell) for cell in cells], dtype=frames.Enum(list(map(str, levels))))


def beside(name, cells):
    return "".join(f"{cell},{line}\n" for cell, line in zip([name, *cells], SURVEY.splitlines(), strict=True))


def assert_is_survey(model, note="'east' as the baseline"):
    for copy in (model, pickle.loads(pickle.dumps(model)), model.replace(prior_variance=2)):
        assert copy.names == ("intercept", "x", "region[north]", "region[south]")
        assert copy.features.T.tolist() == [[1] * 6, X, NORTH, SOUTH] and copy.target.tolist() == Y
        assert note in " ".join(copy.notes)


def test_text_becomes_indicators(read, frames):
    assert_is_survey(read(SURVEY))
    assert_is_survey(read(SURVEY.replace(",", ";").replace(".", ",")))
    assert_is_survey(sg.Regression(frames.DataFrame({"x": X, "region": REGION}), Y, intercept=True, **PRIOR))


def test_without_an_intercept_the_first_category_keeps_every_level(read):
    model = read(beside("g", [10, 9, 2.5, 9, "10.0", 9]), intercept=False, categorical="G")
    assert model.names == ("g[2.5]", "g[9]", "g[10]", "x", "region[north]", "region[south]")
    assert model.features[:, :3].argmax(axis=1).tolist() == [2, 1, 0, 1, 2, 1]
    with pytest.raises(sg.InputError, match="'y' is called categorical, but is not a feature"):
        read(SURVEY, categorical=["y"])


def test_a_frame_declares_its_levels(frames):
    column = category(frames, "g", [3, 1, 2, 3, None, 1], [3, 7, 2, 1])
    model = sg.Regression(frames.DataFrame({"g": column}), Y, intercept=True, missing="drop", **PRIOR)
    assert model.names == ("intercept", "g[2]", "g[1]") and "the level '7'" in model.notes[-1]
    assert model.features[:, 1:].T.tolist() == [[0, 0, 1, 0, 0], [0, 1, 0, 0, 1]]


def test_a_category_of_numbers_has_no_slope(frames):
    if frames.__name__ == "pandas":
        column = frames.Series([2, 1, 10, 2], dtype="category", name="g")
    else:
        column = frames.Series("g", ["2", "1", "10", "2"], dtype=frames.Categorical)
    assert sg.Regression(column, Y[:4], intercept=True, **PRIOR).names == ("intercept", "g[2]", "g[10]")


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["2024-01-01", "2024-01-02"] * 3, "dates"),
        (["3 Jan 2024", "Feb-24"] * 3, "dates"),
        (["AA", "Aa", "aa"] * 2, "line 3.*'Aa' may be another spelling of 'AA'"),
        (["up", "up.", "down"] * 2, "another spelling"),
        (["$5", "7%"] * 3, "unit"),
        (["ann", "bo", "cy", "di", "ed", "ed"], "differs in most rows"),
        ([1, 2, 2, "two", 1, 1], "line 5.*'two' is not a finite number"),
    ],
)
def test_text_that_is_no_category_is_refused(read, cells, words):
    with pytest.raises(sg.InputError, match=words):
        read(beside("g", cells))
    assert read(beside("g", cells), categorical="g").features.shape[1] == 3 + len(set(cells))


def test_an_accent_is_one_level_however_it_is_encoded(read):
    assert read(beside("g", ["a", "\u00e9", "e\u0301"] * 2)).names[1:3] == ("g[\u00e9]", "x")


def test_none_is_a_level(read):
    assert read(beside("drug", ["none", "low"] * 3)).names[1] == "drug[none]"
    assert read(beside("dose", ["none", 1] * 3), categorical="dose").names[1] == "dose[none]"


def test_an_index_that_is_the_only_column_needs_a_choice(read):
    with pytest.raises(sg.InputError, match="--features"):
        read("id,y\n1,2\n2,5\n", intercept=False)


def test_gaps_are_refused_once_or_dropped(read, frames):
    text = SURVEY + "NA,west,1\n1,,2\n,north,?\n"
    with pytest.raises(
        sg.InputError, match=r"line 8.* 3 of 9 rows \(2 in 'x', 1 in 'region', 1 in 'y'.*--missing drop"
    ):
        read(text)
    assert_is_survey(read(text, missing="drop"), "3 of 9 rows")
    frame = frames.DataFrame({"x": [None, 1.0, *X], "region": ["west", None, *REGION]})
    with pytest.raises(sg.InputError, match="2 of 8 rows"):
        sg.Regression(frame, [1, 2, *Y], **PRIOR)
    assert_is_survey(sg.Regression(frame, [1, 2, *Y], intercept=True, missing="drop", **PRIOR), "2 of 8 rows")
    with pytest.raises(sg.InputError, match=r"line 9.*'inf' is not a finite"):
        read(SURVEY + "NA,east,1\ninf,east,1\n", missing="drop")
    with pytest.raises(sg.InputError, match="no row is whole"):
        read("x,y\n1,NA\nNA,2\n", missing="drop")


def test_an_own_model_drops_gaps():
    model = sg.Model(log_likelihood="-(y - theta)**2/2", data={"y": [1, np.nan, 2]}, missing="drop")
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.rows, copy.notes) == (2, ("Left out for a missing cell: 1 of 3 rows (1 in 'y').",))


@pytest.mark.parametrize(
    ("name", "cells"), [("id", range(1, 7)), ("ID", [2, 0, 1, 5, 4, 3]), ("rownames", "abcdef"), ("...1", range(4, 10))]
)
def test_an_index_is_left_out(read, name, cells):
    assert_is_survey(read(beside(name, cells)), f"{name!r} only numbers")


def test_an_index_in_a_frame_is_left_out_and_one_in_a_dict_is_kept(frames):
    columns = {"Unnamed: 0": list(range(6)), "x": X, "region": REGION}
    assert_is_survey(sg.Regression(frames.DataFrame(columns), Y, intercept=True, **PRIOR), "'Unnamed: 0' only")
    assert pickle.loads(pickle.dumps(sg.Regression(columns, Y, **PRIOR))).names[0] == "Unnamed: 0"


@pytest.mark.parametrize(("name", "cells"), [("id", [3, 17, 4, 90, 12, 8]), ("X", range(1, 7))])
def test_what_may_be_an_index_needs_a_choice(read, name, cells):
    with pytest.raises(sg.InputError, match='--features "x,region"'):
        read(beside(name, cells))
    assert read(beside(name, cells), features=[name]).features[:, 1].tolist() == list(cells)
    assert read(beside("day", range(1, 7))).names[1] == "day"


@pytest.mark.parametrize("text", ["x,y\n1,2,1\n2,3,9\n", "x,y\n0,5,1\n7,3,9\n", "g,y\nann,2,1\nbo,3,9\n"])
def test_a_decimal_comma_is_not_taken_for_a_row_name(read, text):
    with pytest.raises(sg.InputError, match=r"decimal comma, or the first cell is a row name"):
        read(text)


@pytest.mark.parametrize("text", ['"x","y"\n"1",2,1\n"2",3,9\n', "x,y\n1,2.0,1\n2,3,9\n", ",x,y\n1,2,1\n2,3,9\n"])
def test_row_names_that_are_plain_are_still_read(read, text):
    assert read(text).features[:, 1].tolist() == [2, 3]


def test_a_total_is_left_out(read):
    assert_is_survey(read(SURVEY + "5.85,Total,11.75\n"), "'Total'")
    assert_is_survey(read(SURVEY + "TOTAL:,,11.8\nMean,,1.96\n,,\n"), "'TOTAL:', 'Mean'")
    assert read(SURVEY + "5.85,Total,11.75\n", features=["x"]).rows == 6
    with pytest.raises(sg.InputError, match=r"line 8.*called 'Total'"):
        read(SURVEY + "1,Total,2\n")
    assert read(beside("cut", ["partial", "total"] * 3)).rows == 6


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (SURVEY + "5.85,Total,11.75\n,Source: a survey,\n", 8),
        (SURVEY + "5.85,Total,11.75\n6,Count,6\n", 8),
        (SURVEY + "5.85,Total (3 regions),11.75\n", 8),
        (SURVEY + "5.85,All,11.75\n", 8),
        (SURVEY.replace("y\n", "y\n5.85,Total,11.75\n"), 2),
        (beside("site", "abcdef") + ",5.85,east,11.75\n", 8),
        ("x,g,y\n1,a,2\n2,a,3\n3,Total,5\n4,b,4\n3,b,1\n7,Total,5\n", 4),
        ("x,g,y\n1,a,2\n2,a,3\n3,a Total,5\n4,b,4\n3,b,1\n7,b Total,5\n10,All,10\n", 4),
    ],
)
def test_any_other_total_is_named(read, text, line):
    with pytest.raises(sg.InputError, match=rf"line {line},.*is a total of other rows"):
        read(text, features=["x"], missing="drop")


def test_a_level_that_is_called_a_total_is_data(read):
    assert read("x,cut,y\n3,total,1\n5,partial,0\n1,partial,0\n2,total,1\n").rows == 4  # the last y is the sum
    assert read("x,diet,y\n1,fish,1\n2,fish,4\n3,all,2\n4,fish,1\n").rows == 4  # and here the third x
    assert read("x,y\n1,1\n2,2\n,3\n", missing="drop").rows == 2


def test_categories_keep_their_levels_beside_a_gap():
    pd = pytest.importorskip("pandas", reason="pandas is an optional peer")
    for levels, name in [
        (pd.cut([1, 5, np.nan, 5, 1, 1], [0, 2, 10]), "g[(2, 10]]"),
        (pd.Categorical(np.float32([0.1, 0.2, np.nan, 0.2, 0.1, 0.1])), "g[0.2]"),
        (pd.Categorical.from_codes([0, 1, -1, 1, 0, 0], [10**17, 10**17 + 1]), "g[100000000000000001]"),
    ]:
        model = sg.Regression(pd.DataFrame({"g": levels}), Y, intercept=True, missing="drop", **PRIOR)
        assert model.names[1:] == (name,) and model.features[:, 1].tolist() == [0, 1, 1, 0, 0]


def test_a_gap_hides_neither_an_index_nor_the_target(read, frames):
    assert_is_survey(read(beside("id", range(1, 7)) + ",,east,\n", missing="drop"), "only numbers")
    frame = frames.DataFrame({"x": X, "t": [*Y[:5], None]})
    with pytest.raises(sg.InputError, match="both the target and a feature"):
        sg.Regression(frame, frame["t"].to_numpy(), missing="drop", **PRIOR)


@pytest.mark.parametrize("levels", [("Decile 1", "Decile 2"), ("1 married", "2 separated"), ("Mild", "None")])
def test_levels_that_only_resemble_dates_or_gaps_are_read(read, levels):
    assert read(beside("g", [levels[0], *[levels[1]] * 5])).names[1] == f"g[{levels[1]}]"


def test_measurements_that_are_mostly_below_a_limit_are_no_levels(read):
    with pytest.raises(sg.InputError, match="text that may stand for one"):
        read(beside("lead", [*["<0.5"] * 4, 1.5, 2.5]))


def test_a_total_in_the_index_of_a_frame_is_left_out():
    frame = pytest.importorskip("pandas", reason="pandas is an optional peer").DataFrame({"x": X, "y": Y})
    frame.loc["Total"] = frame.sum()
    assert sg.Regression(frame[["x"]], frame["y"], **PRIOR).target.tolist() == Y


def test_comments_are_left_out(read):
    text = SURVEY.replace("2,south", '#9,west,9\n# a "remark\n2,south')
    assert_is_survey(read("# y by region\n" + text), "comments: 5, 6")
    assert_is_survey(read("# " + text), "comments: 4, 5")
    assert read("site,x,y\na,1,2\n#b,3,4\nc,5,6\n", features=["x"]).target.tolist() == [2, 6]
    assert read("rank,x,y\n#1,1,2\n#2,3,4\n", features=["x"]).rows == 2
    with pytest.raises(sg.InputError, match="'#N/A' marks a missing value"):
        read(SURVEY + "#N/A,east,1\n")


def test_draws_as_stan_writes_them(tmp_path):
    (path := tmp_path / "output.csv").write_text(
        "# model = theta\n#   num_samples = 1000 (Default)\nlp__,stepsize__,theta\n# Adaptation terminated\n"
        "# 0.5, 0.7, 1.2\n-7.1,0.9,0.25\n-6.8,0.9,0.5\n# \n#  Elapsed Time: 0.005 seconds (Warm-up)\n"
    )
    assert sg.testing.read_draws(path, column="theta").tolist() == [0.25, 0.5]


def test_features_that_hold_the_target_are_refused(frames):
    frame = frames.DataFrame({"x": X, "y": Y})
    for target in (frame["y"], frame["y"] * 2, np.array(Y)):
        with pytest.raises(sg.InputError, match="'y' is both the target and a feature"):
            sg.Regression(frame, target, **PRIOR)
    assert sg.Regression(frame, [1, 2, 3, 4, 5, 7], **PRIOR).names == ("x", "y")


def test_the_later_level_of_an_ordered_target_is_1(frames):
    target = category(frames, "risk", ["low", "high", "low"], ["low", "high"])
    model = sg.Regression([1, 2, 3], target, prior_variance=1, likelihood="logistic")
    assert model.target.tolist() == pickle.loads(pickle.dumps(model)).target.tolist() == [0, 1, 0]


def test_formats_go_by_their_suffix(read):
    workbook = Path(__file__).with_name("survey.xlsx").read_bytes()
    assert_is_survey(read(workbook, "data.XLSX"), "'Total'")
    assert_is_survey(read(packed := gzip.compress(SURVEY.encode()), "data.csv.gz"))
    for content, name, words in [
        (packed[:-12], "cut.csv.gz", "not a whole gzip"),
        (SURVEY, "plain.gz", "not a whole gzip"),
        (workbook[:900], "cut.xlsx", "cannot be read as an Excel workbook"),
        (b"PAR1\0", "data.parquet", "a Parquet file"),
    ]:
        with pytest.raises(sg.InputError, match=words):
            read(content, name)


def test_the_sheet_that_is_read_is_named(read, tmp_path):
    """The sheets are a hidden one, an empty one, the survey and a second year."""
    workbook = Path(__file__).with_name("sheets.xlsx").read_bytes()
    assert_is_survey(read(workbook, "data.xlsx"), "first sheet, '2023', was read, and not '2024'")
    with pytest.raises(sg.InputError, match="its first sheet, '2023'"):
        read(workbook, "data.xlsx", target="z")
    with pytest.raises(sg.InputError, match="has the sheets '2023', '2024'"):
        sg.testing.read_draws(tmp_path / "data.xlsx", column="y")


def test_the_flags(command, tmp_path):
    (tmp_path / "data.csv").write_text("g,o,y\n1,0.5,2\n2,1,5\n2,NA,1\n1,0,1\n")
    flags = "data.csv --target y --prior-variance 1 --noise-variance 1 --categorical g --missing drop --offset o"
    done = command("sgld", *flags.split(), "--prior-mean=-1,2", "--step-size", 0.1, "--chains", 0, "--json")
    found = json.loads(done.out)
    assert list(map(float, found["posterior"]["mean"])) == [(-1 + 1.5 + 1) / 3, (2 + 4) / 2]
    assert any("1 of 4 rows" in note for note in found["notes"])
    advised = command("advise", *flags.split(), "--prior-mean=-1,2").out.splitlines()[-1]
    assert all(part in advised for part in ("--categorical g", "--missing drop", "--offset o", "--prior-mean=-1,2"))
