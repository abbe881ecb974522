"""Data as people save it, and as they hold it in Python."""

import io
import math
import os
import pickle
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import symgrad as sg
from symgrad._base import limits
from symgrad._data import decimals
from symgrad._data.columns import array_column
from symgrad._data.dataset import FileDataset
from symgrad._data.frames import FrameDataset, fields_of
from symgrad._data.table import Table

CLEAN = "größe,y\n0.1,-2.5\n1234.5,0.003\n-7,4\n"
A, Y = [Fraction("0.1"), Fraction("1234.5"), -7], [Fraction("-2.5"), Fraction("0.003"), 4]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FLAT = {"prior_variance": math.inf, "noise_variance": 1}


def assert_is_clean(model):
    slope, (found,) = (
        sum(a * y for a, y in zip(A, Y, strict=True)) / sum(a * a for a in A),
        model.posterior(digits=60).mean,
    )
    assert abs(Fraction(str(found)) / slope - 1) < Fraction(1, 10**59)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "data.csv"

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        SEMICOLONS.replace(";", "\t"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").strip(),
        "Growth; y against size, 2024\ny\nsource,lab 3,,\n\n" + CLEAN,
        "sep=;\nMessung 1,5;;\n" + SEMICOLONS.replace("\n", ";\n;;\n"),
        "\n" + CLEAN.replace("\n", "\n,\n  \n"),
        CLEAN.replace("größe,y", ' "Größe" , Y '),
        ",größe,y\n0,0.1,-2.5\n1,1234.5,0.003\n2,-7,4\n",
        "Unnamed: 0,größe,y\n0,0.1,-2.5\n1,1234.5,0.003\n2,-7,4\n",
        ",Unnamed: 0.1,Unnamed: 0,größe,y\n0,0,0,0.1,-2.5\n1,1,1,1234.5,0.003\n2,2,2,-7,4\n",
        '"","größe","y"\n"ann",0.1,-2.5\n"bo",1234.5,3e-03\n"cy",-7,4\n',
        '"größe" "y"\n"1" 0.1 -2.5\n"2" 1234.5 0.003\n"3" -7 4\n',
        '"größe" "y"\n"7" 0.1 -2.5\n"1" 1234.5 0.003\n"4" -7 4\n',
        "'größe'\t'y'\n0.1\t-2.5\n1234.5\t0.003\n-7\t4\n",
        "# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        "# Growth, 2024\n# y,größe\n-2.5,0.1\n0.003,1234.5\n4,-7\n",
        "Target,y\nRows,3\n\n" + CLEAN,
        'größe,y\n.1,−2.5\n"1,234.5",3E-3\n-7.,+4\n',
        "größe;y\n0,1;-2,5\n1.234,5;0,003\n-7;4\n",
        "größe   y\n0.1 \t-2.5\n 1234.5\t0.003 \n-7    4\n",
        "Model:  y = b1 * größe + e\n" + CLEAN.replace(",", "  "),
        "Model: y, größe, and noise, too\n" + CLEAN,
        "Fit of y = b1*größe + e\nb1 = 500 250 2.4\n\nData:  y  größe\n-2.5 0.1\n0.003 1234.5\n4 -7\n",
        SEMICOLONS + ";;;;,,,\n;;\n",
        CLEAN + ",,;;\t\n",
        'größe,y\n"0,1","-2,5"\n"1 234,5","0,003"\n-7,4\n',
    ],
)
def test_saved_forms_give_the_clean_result(saved, content):
    assert_is_clean(sg.Regression.from_csv(saved(content), target="y", **FLAT))
    assert_is_clean(sg.Regression.from_csv(saved(content), target="Y", features=["GRÖSSE"], **FLAT))


def test_a_gap_in_a_file_without_a_header_makes_no_row_the_header(saved):
    path = saved(
        '18.0   8   130.0  1\t"a b"\n15.0   6   165.0  1\t"c"\n25.0   4   ?  1\t"d"\n14.0   8   160.0  3\t"e"\n'
    )
    model = sg.Regression.from_csv(path, target="1", features=["2"], **FLAT)
    assert model.target.tolist() == [18, 15, 25, 14] and model.features.ravel().tolist() == [8, 6, 4, 8]


def test_indicator_columns_of_true_and_false(saved):
    model = sg.Regression.from_csv(saved("u,v,y\nTrue,FALSE,2\nFalse,TRUE,4\nTrue,TRUE,5\n"), target="y", **FLAT)
    assert model.features.tolist() == [[1, 0], [0, 1], [1, 1]]


def test_unused_columns_may_hold_anything(saved):
    path = saved('note,dose mg,y\n"a, b;\nc",0.1,-2.5\n,1234.5,0.003\nNA,-7,4\n')
    assert_is_clean(sg.Regression.from_csv(path, target="y", features=["Dose_mg"], **FLAT))


def test_an_open_quote_in_an_unused_column_drops_no_rows(saved):
    with pytest.raises(sg.InputError, match=r"quote on line 2 .* close it"):
        sg.Regression.from_csv(saved('a,y,note\n1,2,"oops\n3,4,fine\n'), target="y", features=["a"], **FLAT)


@pytest.mark.parametrize(
    "content",
    [
        'a,y,note\n1.5,2,lab A\n2.25,3,"\n-1,0.5,"\n4,1,lab B\n',
        'note;a;y\rlab A;1,5;2\r";2;3\r";-1;NA\r',
        'a\tnote\ty\n1\tlab A\t2\n2\t"big\t3\n4\tsmall"\t5\n',
    ],
)
def test_ditto_marks_drop_no_rows(saved, content):
    with pytest.raises(sg.InputError, match="quote on line 3 runs on into the next row"):
        sg.Regression.from_csv(saved(content), target="y", features=["a"], **FLAT)


@pytest.mark.parametrize("name", ["Δt", "θ", "σ²", "Prix €", "°C", "温度"])
@pytest.mark.parametrize("layout", ["{},y\n1,2\n3,4\n", "y;{}\r\n1,5;2\r\n", "# {} y\n1 2\n"])
def test_names_in_a_tiny_file_keep_their_letters(saved, name, layout):
    name = name.replace(" ", "") if "#" in layout else name
    assert sg.Regression.from_csv(saved(layout.format(name)), target="y", **FLAT).names == (name,)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,y\n1,2\n3,4\n\na,y,z\n5,6,7\n", "line 2 looks like a row of data.*header on line 5"),
        ("y\n1\n2\n\na,y\n5,6\n", "line 2 looks like a row of data"),
        ("-1,2\n3,4\na,y\n5,6\n", "line 1 looks like a row of data.*header on line 3"),
        ("a,y\nNA,2\na,y\n3,4\n", "line 2, column 1"),
        ("a,y\nann,3\ny,NA\nbo,4\n", "line 2, column 1"),
        ("a,y\n1,5,2\n3,4,5\n", "line 2, column 3"),
        (CLEAN.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("title\n\na,y\n1,2\n\n3,\n", r"line 6, column 2 \('y'\): the cell is empty"),
        ("a,y\n1,2\nNaN,4\n", r"line 3, column 1 \('a'\): 'NaN'"),
        ("a,y\nNA,NA\n3,4\n", "line 2, column 1"),
        ("a,y\n1,2\n1_0,4\n", "line 3, column 1"),
        ("a,y\n1/2,2\n", "line 2, column 1"),
        (",a,y\n0,1,2\n1,,\n", "line 3, column 2"),
        ("a,y\n1,2\na,y\n3,4\n", "line 3, column 1"),
        ("a,y\n1,2\n3\n", r"line 3, column 2 \('y'\): the row ends"),
        ("a,y\n1,5,2\n3,4\n", "line 2, column 3: the row has 3 cells"),
        ("a;y\n1,5;2\n2.5;4\n", "line 3, column 1.*another decimal mark"),
        ("a;y\n1,5;2\n1.234;4\n", "line 3, column 1.*thousands"),
        ("a;y\n1.250;980\n15.000;4.400\n", "line 2, column 1.*thousands"),
        ("a\ty\n1,234\t2\n", "line 2, column 1.*thousands"),
        ("a,,y\n1,2,3\n", "column 2 holds a value but has no name"),
        ("a,y,y\n1,2,3\n", "columns 2 and 3"),
        ("a,a,y\n1,2,3\n", "twice"),
        ("a,b\n1,2\n", "Unknown column 'y'.*a, b"),
        ("1,2\n3,4\n", "no header"),
        ("Model:  y = b1 * a + e\n1 2\n3 4\n", "no header"),
        ("y\n1\n", "no coefficient"),
        ('a,y,\n1,2,\n3,4,"\n \n', "line 3 is never closed"),
        ("a,y\n", "no rows"),
        ("", "no rows"),
        ('a,y\n"1,2\n3,4\n', "line 2"),
        (b"PK\x03\x04\x14\x00\x00\x00\x81\x8d\x00\xd8\xd8", "not a text file"),
        ("a,y\n1e-600,1\n1e600,1\n", "past|pass"),
        ("a,b,c,y\n1,5,2,1\n2,1,4,0\n3,0,6,7\n", "'c' is collinear with 'a'\\."),
        ("a,y\n0,1\n0,2\n", "'a' is all zeros"),
    ],
)
def test_faults_are_refused_by_place(saved, content, words):
    with pytest.raises(sg.InputError, match=words):
        sg.Regression.from_csv(saved(content), target="y", **FLAT)


@pytest.mark.parametrize("content", ["0.5\n-2\n", "draw\n0.5\n-2\n", "0,5\t1\n-2\t1\n", ",g\n0,0.5\n1,-2\n"])
def test_a_column_can_be_read_without_knowing_its_name(saved, content):
    table = Table.open(saved(content))
    assert table.columns(table.data_positions()[:1])[0].floats().tolist() == [0.5, -2]


def test_size_is_refused_before_a_number_is_read(saved, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 3)
    with pytest.raises(sg.InputError, match="limit of 3 rows"):
        sg.Regression.from_csv(saved("a,y\n" + "x,x\n" * 4), target="y", **FLAT)
    with pytest.raises(sg.InputError, match="2001 coefficients"):
        sg.Regression(np.full((2, 2001), np.nan), [1, 2], **FLAT)


@pytest.mark.parametrize(
    "features",
    [
        [0.1, 1234.5, -7],
        [[0.1], [1234.5], [-7]],
        ["1/10", Decimal("1234.5"), Fraction(-7)],
        np.array([0.1, 1234.5, -7], dtype=np.float32),
        {"size": (0.1, 1234.5, -7)},
    ],
)
def test_python_values_mean_their_decimals(features):
    assert_is_clean(sg.Regression(features, np.array([-2.5, 0.003, 4]), **FLAT))


def test_data_frames():
    pd = pytest.importorskip("pandas", reason="pandas is an optional peer")
    frame = pd.DataFrame({"size": np.float32([0.1, 1234.5, -7]), "y": [-2.5, 0.003, 4]}, index=[7, 3, 5])
    for features in (frame["size"], frame[["size"]]):
        assert_is_clean(model := sg.Regression(features, frame["y"], **FLAT))
        assert model.names == ("size",)
    with pytest.raises(sg.InputError, match="Row 1 of 'n'"):
        sg.Regression(pd.Series([1, None, 3], dtype="Int64", name="n"), frame["y"], **FLAT)


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ([1, math.nan], "Row 1 of 'a'"),
        (np.ma.array([1.0, 2.0], mask=[True, False]), "Row 0 of 'a'"),
        ([1, 2, 3], "3 rows and the target 2"),
        ([[1, 2], [3]], "not a finite number"),
        (np.ones((2, 1, 1)), "shape"),
        (np.array([1j, 2]), "Row 0"),
        ("data.csv", "column or a table"),
    ],
)
def test_bad_arrays_are_refused(features, words):
    with pytest.raises(sg.InputError, match=words):
        sg.Regression(features, [1, 2], **FLAT)


@pytest.mark.parametrize(
    ("content", "mean"),
    [
        ("a;b;y\n1.250;0.5;5\n", "4.00"),
        ("a\tb\ty\n1,250\t0,5\t5\n", "4.00"),
        ("a\tb\ty\n1.250\t01.02.2024\t5\n", "4.00"),
        ("a;b;y\n1.250;0,5;5.000,0\n", "4.00"),
        ("a;b;y\n1.250;0,5;5\n", None),
        ("a\tb\ty\n1.250\t0,5\t5\n", None),
    ],
)
def test_an_unused_column_tells_the_decimal_mark(saved, content, mean):
    def read():
        return sg.Regression.from_csv(saved(content), target="y", features=["a"], **FLAT)

    if mean is None:
        with pytest.raises(sg.InputError, match="thousands"):
            read()
    else:
        assert str(read().posterior(digits=3).mean[0]) == mean


def test_records_and_an_intercept_alone():
    records = np.array([(0.1,), (1234.5,), (-7,)], dtype=[("dose", float)])
    assert_is_clean(model := sg.Regression(records, Y, **FLAT))
    assert model.names == ("dose",)
    assert float(sg.Regression(None, [1, 2, 6], intercept=True, **FLAT).posterior().mean[0]) == 3


def test_a_table_is_no_path_and_a_name_no_column():
    with pytest.raises(sg.InputError, match="path of a file; got a dict"):
        sg.Regression.from_csv({"a": A, "y": Y}, target="y", **FLAT)
    with pytest.raises(sg.InputError, match=r"The target must be a column.*got 'y'"):
        sg.Regression({"a": A, "y": Y}, "y", **FLAT)


def rationals(column):
    return [Fraction(top, column.denominator) for top in column.numerators]


@pytest.mark.parametrize("header", ["größe y name\n", "größe\ty\tname\n", "größe  y\tname\n"])
def test_spaces_and_tabs_mix_before_a_quoted_name(saved, header):
    path = saved(header + '0.1   -2.5\t"two words"\n1234.5   0.003\t"ford f250"\n-7  4\t"x"\n')
    assert_is_clean(sg.Regression.from_csv(path, target="y", features=["größe"], **FLAT))
    with pytest.raises(sg.InputError, match=r"'name'.*not numeric.*--features \"größe\""):
        sg.Regression.from_csv(path, target="y", **FLAT)


def test_a_mix_of_blanks_joins_no_columns_and_splits_no_thousands(saved):
    assert Table.open(saved("a b\ty\n1.5 2\t3\n4 5\t6\n"), "y").header == ("a", "b", "y")
    table = Table.open(saved("dose mg\ty\n1 234\t3\n2 000\t6\n"), "y")
    assert rationals(table.columns([0])[0]) == [1234, 2000]


def test_columns_of_a_file_without_a_header_go_by_their_place(saved):
    table = Table.open(saved('0.5 1\t"a b"\n2.5 3\t"c"\n'), "1")
    assert table.columns([table.position("1")])[0].floats().tolist() == [0.5, 2.5]
    assert Table.open(saved("0,1\n5,6\n7,8\n"), "1").position("1") == 1  # pandas numbers its columns from 0


def test_prose_with_numbers_above_a_short_table(saved):
    assert Table.open(saved("Fit y on 2 of 3 terms\na y\n1 2\n3 4\n"), "y").header == ("a", "y")


def test_a_time_is_blamed_and_not_the_decimal_comma_beside_it(saved):
    path = saved("Date;Time;a;y;;\n10/03/2004;18.00.00;2,6;1;;\n10/03/2004;19.00.00;2;3,5;;\n;;;;,,,\n")
    with pytest.raises(sg.InputError, match=r"'Date'.*not numeric.*'Time'.*--features \"a\"") as refusal:
        sg.Regression.from_csv(path, target="y", **FLAT)
    assert "2,6" not in str(refusal.value)
    assert sg.Regression.from_csv(path, target="y", features=["a"], **FLAT).rows == 2


def test_the_header_is_the_row_that_names_most_of_the_columns(saved):
    path = saved("x,first,run\nx,y,z\nnote,on,x\n1,2,3\n")
    table = Table.open(path, ["x", "y", "typo"])
    assert (table.header, table.has("Y"), table.has("typo")) == (("x", "y", "z"), True, False)
    assert Table.open(saved("a,b\n1,2\n"), ["typo"]).header == ("a", "b")


def test_standard_input_and_pipes_are_read_once(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert_is_clean(sg.Regression.from_csv("-", target="y", **FLAT))
    if not os.path.isdir("/dev/fd"):
        pytest.skip("this system gives a pipe no path")
    out, into = os.pipe()
    with open(into, "wb") as stream:
        stream.write(CLEAN.encode())
    assert_is_clean(sg.Regression.from_csv(f"/dev/fd/{out}", target="y", **FLAT))
    os.close(out)


@pytest.mark.parametrize("spelling", ["{:.3f}", "{:.6g}", "{!r}", "{:.18e}", "{:.22f}"])
@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", "  "])
def test_a_regular_table_is_read_quickly_and_exactly(saved, spelling, separator):
    values = np.random.default_rng(0).standard_normal((40, 2)) * [1e-3, 1e4]
    cells = [[spelling.format(x) for x in row] for row in values.tolist()]
    text = "".join(separator.join([*row, "é"]) + "\r\n" for row in [["a", "y"], *cells])
    columns = Table.open(saved(text.replace(".", ",") if separator == ";" else text), "y").regular_columns([0, 1])
    for column, written in zip(columns, zip(*cells, strict=True), strict=True):
        assert column.floats().tolist() == list(map(float, written))
        for copy in (column, pickle.loads(pickle.dumps(column)), array_column("a", column.cells)):
            assert rationals(copy) == list(map(Fraction, written))


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
def test_floats_mean_their_shortest_decimals(kind):
    rng = np.random.default_rng(0)
    wide = 10.0 ** rng.uniform(-16, 9, 5000) if kind != np.float16 else 10.0 ** rng.uniform(-7, 4, 500)
    for values in (wide, -(2.0 ** np.arange(-20, 15)), np.round(rng.normal(0, 50, 200), 2), np.zeros(2)):
        column, written = array_column("a", values.astype(kind)), list(map(str, values.astype(kind)))
        assert column.floats().tolist() == list(map(float, written))
        assert rationals(column) == list(map(Fraction, written))


def test_an_array_is_copied_and_not_made_exact_until_asked(monkeypatch):
    for name in ("from_text", "from_short_floats"):
        monkeypatch.delattr(decimals, name)
    values = np.array([0.1, 1 / 3])
    column = array_column("a", values)
    values[0] = 5
    assert column.floats().tolist() == [0.1, 1 / 3]


@pytest.mark.parametrize(
    ("cells", "positive", "codes", "labels"),
    [
        (["yes", "No", "YES "], None, [1, 0, 1], ("No", "yes")),
        (["B", "M", "B"], None, [0, 1, 0], ("B", "M")),
        (["B", "M", "B"], "b", [1, 0, 1], ("M", "B")),
        ([-1, 1, 1.0], 1, [0, 1, 1], ("-1", "1")),
        ([2, 1, 0], None, [2, 1, 0], None),
    ],
)
def test_two_labels_become_0_and_1(saved, cells, positive, codes, labels):
    table = Table.open(saved("a,y\n" + "".join(f"0.5,{cell}\n" for cell in cells)), "y")
    for data in (FileDataset(table, [1]), FrameDataset(fields_of(cells, "The target", "y"))):
        column = data.binary(0, positive)
        assert (column.floats().tolist(), column.labels) == (codes, labels)


@pytest.mark.parametrize(
    ("cells", "positive", "words"),
    [
        ("yes no maybe", None, "line 4.*'maybe' is a third label"),
        ("yes NA yes", None, "line 3.*missing"),
        ("yes yes", None, "every row"),
        ("yes no", "si", "no label 'si'"),
        ("0 1 one", None, "line 4.*not a finite number"),
    ],
)
def test_labels_that_are_not_two_are_refused(saved, cells, positive, words):
    table = Table.open(saved("a,y\n" + "".join(f"1,{cell}\n" for cell in cells.split())), "y")
    with pytest.raises(sg.InputError, match=words):
        FileDataset(table, [1]).binary(0, positive)


def test_polars_is_read_a_column_at_a_time():
    pl = pytest.importorskip("polars", reason="polars is an optional peer")
    frame = pl.DataFrame({"size": pl.Series([0.1, 1234.5, -7], dtype=pl.Float32), "y": [-2.5, 0.003, 4]})
    assert_is_clean(sg.Regression(frame.select("size"), frame["y"], **FLAT))
    for kind in (pl.Date, pl.Datetime, pl.Duration, pl.Time):
        with pytest.raises(sg.InputError, match=r"'day' must be numbers, not dates"):
            sg.Regression(frame.with_columns(day=pl.Series([1, 2, 4]).cast(kind)), frame["y"], **FLAT)


def test_xarray():
    xr = pytest.importorskip("xarray", reason="xarray comes with ArviZ, an optional peer")
    data = xr.Dataset({"size": ("row", np.float32([0.1, 1234.5, -7])), "y": ("row", [-2.5, 0.003, 4])})
    for features in (data["size"], data[["size"]]):
        assert_is_clean(model := sg.Regression(features, data["y"], **FLAT))
        assert model.names == ("size",)
