import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from mlsurrogate.data.tables import read_table

nan, inf = np.nan, np.inf
NAMES = ["rate", "head", "loss"]
VALUES = [[1.5, -20, 0.003], [2.5, 1250, 0.004]]
CSV = "1.5,-20,0.003\n2.5,1250,0.004\n"
SPACED = CSV.replace(",", " ")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "runs.csv"
        path.write_bytes(text.encode(options.get("encoding", "utf-8")))
        return read_table(path, **options)

    return read


SAVINGS = {
    "plain": "rate,head,loss\n" + CSV,
    "excel": "\ufeffrate,head,loss,,\r\n1.5,-20,0.003,,\r\n,,,,\r\n2.5 ,1250 ,4.00E-03,,\r\n,,,,",
    "excel with a margin": ",,,\n,Pump trials,,\n,rate,head,loss\n,1.5,-20,0.003\n,2.5,1250,0.004\n",
    "decimal commas": "sep=;\nrate;head;loss\n1,5;-20;0,003\n2,5;1250;4e-3\n",
    "decimal commas and tabs": "rate\thead\tloss\n1,5\t-20\t0,003\n2,5\t1250\t0,004\n",
    "decimal commas and spaces": "rate head loss\n1,5 -20 0,003\n2,5 1250 0,004\n",
    "decimal commas in quotes": 'rate,head,loss\n"1,5",-20,"0,003"\n"2,5",1250,"0,004"\n',
    "old mac": ("rate,head,loss\n" + CSV).replace("\n", "\r"),
    "doubled line ends": ("rate,head,loss\nl/s,m,kW\n" + CSV).replace("\n", "\r\r\n"),
    "all quoted": '"rate","head","loss"\n"1.5","-20","0.003"\n"2.5","1250","0.004"\n',
    "comma and tab": "rate,\thead,\tloss\n" + CSV.replace(",", ",\t"),
    "tabs among spaces": "rate head\tloss\n1.5  -20\t0.003\n2.5 1250\t0.004\n",
    "trailing commas": "rate,head,loss\n" + CSV.replace("\n", ",\n"),
    "details": "Pump trials; spring\nRuns,2\nBy,Ann,lab\n\nrate,head,loss\n" + CSV,
    "groups": "Inputs,,Outputs\nrate,head,loss\n" + CSV,
    "repeated groups": "in,in,out\nrate,head,loss\n" + CSV,
    "bare units": "rate,head,loss\nm3/h,m,1\n" + CSV,
    "bracketed units": "Solver log of run 7\n\nrate\thead\tloss\n(l/s)\t(m)\t(-)\n" + CSV.replace(",", "\t"),
    "some units": "rate,head,loss\n[l/s],[m],\n" + CSV,
    "comments": '# a 5" pipe\nrate,head,loss\n# first batch here\n1.5,-20,0.003\n! more\n2.5,1250,0.004\n',
    "commented names and units": "! made by hand\n! rate head loss\n! [l/s] [m] [-]\n" + SPACED,
    "commented names cut otherwise": "# rate,head,loss\n" + SPACED,
    "comsol": "% Model,pump.mph\n% Dimension,1\n% Table,Probe 1,all\n% rate,head,loss\n" + CSV,
    "fortran": "  2\n rate head loss\n ---- ---- ----\n 0.15D+01 -2.d1 .3D-02\n +2.5 1250. 0.4E-002\n",
    "joined files": "rate,head,loss\n1.5,-20,0.003\n\ufeffrate,head,loss\n2.5,1250,0.004\n",
    "pasted": "```csv\nrate,head,loss\n1.5,\u221220,0.003\n2.5,1250,0.004\n```\n",
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.filterwarnings("error")
def test_every_saving_gives_the_same_table(read, saving):
    table = read(SAVINGS[saving])
    assert table.names == NAMES
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("\ufeff" + CSV, ["column1", "column2", "column3"]),
        ("# written at the end of the day\n" + SPACED, ["column1", "column2", "column3"]),
        ('"rate, in","head\n[m]",5" loss\n' + CSV, ["rate, in", "head [m]", '5" loss']),
        ("% x      T (K) @ t=0      p (Pa)\n" + SPACED, ["x", "T (K) @ t=0", "p (Pa)"]),
        ("x [m] T [K] p\n" + SPACED, ["x [m]", "T [K]", "p"]),
        ("Pump trials\nm,s,K\n" + CSV, ["m", "s", "K"]),
        ("NA,Na,gain(log)\n" + CSV, ["NA", "Na", "gain(log)"]),
        ('"a" "b"\n"1.5" -20 0.003\n"2.5" 1250 0.004\n', ["index", "a", "b"]),
    ],
)
def test_names(read, text, names):
    table = read(text)
    assert table.names == names
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("rate;head;loss\n1,5;-20;0,003\n2,5;1.250;0,004\n", "line 3: '1.250'.*thousands", {"decimal": ","}),
        ('rate,head,loss\n1.5,-20,0.003\n2.5,"1,250.0",0.004\n', "line 3: '1,250.0'.*thousands", {"decimal": "."}),
        ("rate;head;loss\n1,5;-20;0,003\n2,5;1\xa0250;0,004\n", "line 3: .*thousands", {"decimal": ","}),
        ("rate,head,loss\nslow,tall,small\n" + CSV, "line 1 and line 2 could each", {"header": 1, "skip": [2]}),
        ("pump,trial,data\nrate,head,loss\n" + CSV, "line 1 and line 2 could each", {"header": 2}),
        ("rate,head,loss\nabout 1,2,3\n" + CSV, "line 2 .*'about 1'", {"skip": [2]}),
        ("rate,head,loss\nfailed,failed,failed\n" + CSV, "line 1 and line 2", {"skip": [2]}),
        ("rate,head,loss\n1,2\n" + CSV, "line 2 has 2 cells", {"skip": [2]}),
        ("rate,head,loss\n" + CSV + "1,2\n", "line 4 has 2 cells", {"skip": [4]}),
        ("rate,head,loss\n" + CSV + "1,1,250,3\n", "line 4 has 4 cells", {"skip": [4]}),
        ("rate,head,loss\n" + CSV + "Total,1230,0.007\n", "line 4: 'Total'.*'rate'", {"skip": [4]}),
        ("rate head loss\n" + SPACED + "1.0 ***** 2\n", r"line 4: '\*+'.*'head'", {"skip": [4]}),
        ("rate head loss\n" + SPACED + "1.0D+00-2.0D+00 3\n", "line 4 has 2 cells", {"skip": [4]}),
        ("rate|head|loss\n" + CSV.replace(",", "|"), "no rows of numbers.*delimiter=", {"delimiter": "|"}),
    ],
)
def test_a_refusal_names_the_line_and_an_option_settles_it(read, text, message, options):
    with pytest.raises(ValueError, match=r"runs\.csv: .*" + message):
        read(text)
    table = read(text, **options)
    assert table.names == NAMES
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("rate,head\n", "no rows of numbers"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 has 2 cells.*decimal commas"),
        ("a\n1,5\n2,5\n", "line 1 has 1 cells.*decimal commas"),
        ("a;b\n1,5;2\n2.5;3\n", "line 3: '2.5'.*decimal mark"),
        ("a,b\n1,12%\n2,15%\n", "line 2: '12%'.*percentage"),
        ("a,b\n1,2\n3,4\n5,1_0\n", "line 4: '1_0'"),
        ("a,b,c\n1,-,-\n3,4,5\n", "line 2 .*'-'"),
        ("a,b,a\n" + CSV, "named 'a'"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quotation mark"),
        ("0,1,2\n" + CSV, "line 1 could be column names"),
        (",0.1,0.2\n" + CSV, "line 1 could be column names"),
        ("case,0.1,0.2\nup,1,2\ndown,3,4\n", "line 1 could be column names"),
        ("a,b\n1,2\n3,4\n\nc,d\n5,6\n", "line 5: 'c'"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize("mark", ".,")
def test_three_digits_after_the_only_mark_need_the_decimal_stated(read, mark):
    text = f"a;b\n1{mark}250;7\n12{mark}500;8\n"
    with pytest.raises(ValueError, match=r"line 2: .*decimals or thousands"):
        read(text)
    assert_array_equal(read(text, decimal=mark)["a"], [1.25, 12.5])
    assert_array_equal(read(text, decimal=".,".replace(mark, ""))["a"], [1250, 12500])


def test_header_says_whether_numbers_are_names(read):
    assert read("0,1,2\n" + CSV, header=1).names == ["0", "1", "2"]
    assert_array_equal(read("0,1,2\n" + CSV, header=0).values, [[0, 1, 2], *VALUES])


@pytest.mark.parametrize(
    ("cell", "value"),
    [(cell, nan) for cell in ["", "NaN", "-nan(ind)", "NA", "n/a", "#N/A", "#DIV/0!", "-1.#IND00", "None"]]
    + [("Inf", inf), ("-Infinity", -inf), ("1.#INF", inf), ("0.25-101", 0.25e-101)],
)
def test_failed_runs_keep_their_rows(read, cell, value):
    table = read(f"a,b\n{cell},1\n2,3\n{cell},{cell or 'nan'}\n")
    assert_array_equal(table.values, [[value, 1], [2, 3], [value, value]])


def test_a_named_empty_column_stays(read):
    assert_array_equal(read("a,b,c\n1,,\n2,,\n").values, [[1, nan, nan], [2, nan, nan]])


def test_labels_come_back_as_written(read):
    table = read('case\tx\tstate\nrun 1\t1.5\tNone\nrun 2\t2.5\t"fast, stable"\n1_2\t3.5\t\n')
    assert list(table["case"]) == ["run 1", "run 2", "1_2"]
    assert list(table["state"]) == ["None", "fast, stable", ""]
    assert_array_equal(table.values, [[nan, 1.5, nan], [nan, 2.5, nan], [nan, 3.5, nan]])
    assert list(read("id,x\n007,1\n7b,2\n8,3\n", labels=["id"])["id"]) == ["007", "7b", "8"]
    assert list(read("id,x\n7b,1\n007,2\n8,3\n", labels=["id"], header=1)["id"]) == ["7b", "007", "8"]


def test_a_row_of_totals_is_not_taken_for_a_run(read):
    text = "case,x\nup,1\ndown,2\nTotal,3\n"
    with pytest.raises(ValueError, match=r"line 4: .*'Total'"):
        read(text)
    assert list(read(text, skip=[4])["x"]) == [1, 2]
    assert list(read(text, labels=["case"])["x"]) == [1, 2, 3]


@pytest.mark.parametrize("mark", ["#", "%", "!", "//"])
@pytest.mark.parametrize("place", [0, 1, 700])
@pytest.mark.parametrize("header", ["case,x\n", "# case,x\n"])
def test_a_label_that_starts_like_a_comment_is_neither_lost_nor_assumed(read, mark, place, header):
    labels = [f"run{i}" for i in range(700)]
    labels.insert(place, f"{mark}2")
    text = header + "".join(f"{label},{i}\n" for i, label in enumerate(labels))
    with pytest.raises(ValueError, match=f"line {place + 2} .*could be a comment, or a run"):
        read(text)
    assert list(read(text, comments="# " if "#" in header else "")["case"]) == labels
    assert list(read(text, comments=[mark, "#"])["x"]) == [i for i in range(701) if i != place]


def test_every_label_starts_like_a_comment(read):
    text = "case x\n#1 1.5\n#2 2.5\n"
    with pytest.raises(ValueError, match="comments=''"):
        read(text)
    assert list(read(text, comments="")["case"]) == ["#1", "#2"]
    assert list(read('case x\n"#1" 1.5\n"#2" 2.5\n')["case"]) == ["#1", "#2"]


@pytest.mark.parametrize(
    "text",
    ["a,x\n#9,9\n1,1\n2,2\n", "a x\n1 1\n% 9 9\n2 2\n", "a,x\n1,1\n2,2\n#9b,9\n", "a,x\nu,1\n# v,9\nw,2\n"],
)
@pytest.mark.filterwarnings("error")
def test_a_row_that_was_commented_out_stays_out_and_is_told_of(read, text):
    with pytest.warns(UserWarning, match="left out 1 row"):
        assert list(read(text)["x"]) == [1, 2]
    assert list(read(text, comments=["#", "%"])["x"]) == [1, 2]


def test_only_an_unnamed_first_column_is_the_index(read):
    assert read(",a\n0,5\n1,6\n").index == "index"
    assert read(",index\n0,5\n1,\n").index == "column1"
    assert read("index,a\n1.3,5\n1.5,6\n").index is None
    assert read(",a,b\n,5,1\n,6,2\n").index is None


def test_r_row_names_before_a_last_column_of_text(read):
    assert read('"x" "state"\n"1" 1.5 "up"\n"2" 2.5 "down"\n').names == ["index", "x", "state"]


def test_what_comes_long_after_the_first_lines_is_still_seen(read):
    text = "a,b,note\n" + "1,2,\n" * 2500
    assert read(text + "3,,odd\n")["note"][-1] == "odd"
    with pytest.raises(ValueError, match="line 2502: 'odd'"):
        read(text + "3,odd,\n")


def test_a_table_stands_in_for_a_dict_and_selects_columns(read):
    table = read("a,kind,b\n1,up,2\n3,down,4\n")
    assert list(dict(table)) == ["a", "kind", "b"] and "kind" in table and len(table) == 2
    assert_array_equal(table[["b", "a"]].values, [[2, 1], [4, 3]])
    assert list(table[["kind"]]["kind"]) == ["up", "down"]
    with pytest.raises(KeyError, match="did you mean 'kind'"):
        table["kinds"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(read, tmp_path, encoding):
    assert read("T °C,b,c\n" + CSV, encoding=encoding).names[0] == "T °C"
    with pytest.raises(ValueError, match=f"not utf-8 text.*{encoding}"):
        read_table(tmp_path / "runs.csv")


@settings(max_examples=40, deadline=None, database=None, derandomize=True)
@given(
    values=arrays(float, st.tuples(st.integers(0, 5), st.just(3))),
    delimiter=st.sampled_from(",;\t "),
    footer=st.sampled_from(["", "a comment, which numpy's parser is not given"]),
)
def test_savetxt_comes_back_exactly(tmp_path_factory, values, delimiter, footer):
    path, values = tmp_path_factory.getbasetemp() / "saved.dat", np.vstack([values, VALUES])
    np.savetxt(path, values, delimiter=delimiter, header=" ".join(NAMES), footer=footer)
    table = read_table(path)
    assert table.names == NAMES
    assert_array_equal(table.values, values)


@pytest.mark.parametrize("options", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"quoting": 1}])
def test_pandas_comes_back_exactly(read, options):
    frame = pytest.importorskip("pandas").DataFrame({"x": [1 / 3, nan, -1e-300], "state": ["a;b", 'c "d"', "e, f"]})
    table = read(frame.to_csv(**options))
    assert table.names == ["index", "x", "state"]
    assert_array_equal(table["x"], frame["x"])
    assert list(table["state"]) == list(frame["state"])


def test_neurosynchro_folder(tmp_path):
    (tmp_path / "b.txt").write_text("p(lin)\ts(log)\tj(res)\n5\t4\tnan\n")
    (tmp_path / "a.txt").write_text("s(log)\tp(lin)\ttime_ms(meta)\tj(res)\n1\t2\t99\t3e-30\n")
    (tmp_path / "nn_config.toml").write_text("[[params]]\n")
    table = read_table(tmp_path)
    assert (table.names, table.inputs, table.results) == (["s", "p", "j"], ["s", "p"], ["j"])
    assert_array_equal(table.values, [[1, 2, 3e-30], [4, 5, nan]])
    assert table[["j", "p"]].inputs == ["p"]
    (tmp_path / "c.txt").write_text("s(log)\tq(lin)\tj(res)\n1\t2\t3\n")
    with pytest.raises(ValueError, match=r"c\.txt: .*a\.txt in 'p', 'q'"):
        read_table(tmp_path)


def test_npy(tmp_path):
    path = tmp_path / "runs.npy"
    np.save(path, np.arange(6, dtype=">i4").reshape(3, 2))
    assert_array_equal(read_table(path)["column2"], np.array([1.0, 3, 5]), strict=True)
    np.save(path, np.array([(1.5, "up"), (2.5, "down")], dtype=[("x", "f4"), ("state", "U4")]))
    assert {name: list(column) for name, column in dict(read_table(path)).items()} == {
        "x": [1.5, 2.5],
        "state": ["up", "down"],
    }
    for bad in [np.ones((2, 2, 2)), np.ones(2, complex), np.array([{}, 1]), np.ones((0, 2))]:
        np.save(path, bad)
        with pytest.raises(ValueError, match=r"runs\.npy: "):
            read_table(path)


@pytest.mark.parametrize("limit", ["reading.MAX_BYTES", "pattern.MAX_COLUMNS"])
def test_size_limits(read, monkeypatch, limit):
    monkeypatch.setattr(f"mlsurrogate.data.tables.{limit}", 2)
    with pytest.raises(ValueError, match="over the limit of 2"):
        read(CSV)


@pytest.mark.parametrize("options", [{"delimiter": "::"}, {"decimal": ";"}, {"header": True}, {"skip": 2}])
def test_bad_options(read, options):
    with pytest.raises(ValueError, match=re.escape(f"{next(iter(options))} must")):
        read(CSV, **options)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.filterwarnings("error")
def test_where_a_batch_of_rows_ends_makes_no_difference(read, monkeypatch, saving):
    monkeypatch.setattr("mlsurrogate.data.tables.rows.BATCH_CELLS", 1)
    assert_array_equal(read(SAVINGS[saving]).values, VALUES)


def test_labels_long_after_the_first_come_back_as_written(read, monkeypatch):
    monkeypatch.setattr("mlsurrogate.data.tables.rows.BATCH_CELLS", 9)
    labels = ["Al", "Ti", "Al", "Al", "", "NA", "Ti 6", "Stahl_ä", "Ti", "1_2", "Al", "inf"]
    text = "t,alloy,load\n" + "".join(f"{i}, {label},{i / 4}\n" for i, label in enumerate(labels))
    table = read(text)
    assert table["alloy"].tolist() == labels
    assert table["load"].tolist() == [i / 4 for i in range(len(labels))]
    with pytest.raises(ValueError, match="line 2: 'Al' is not a number"):
        read(text + "12,7075,3\n")


def test_line_numbers_stay_true_after_a_cell_that_spans_batches(read, monkeypatch):
    monkeypatch.setattr("mlsurrogate.data.tables.rows.BATCH_CELLS", 1)
    text = 'x,note\n1,"two\nlines"\n\n2,b\n'
    assert list(read(text)["note"]) == ["two lines", "b"]
    with pytest.raises(ValueError, match="line 6: 'odd'"):
        read(text + "odd,c\n")


def test_a_row_that_equals_numeric_names_is_a_run(read):
    assert_array_equal(read("0,1\n5,\n0,1\n", header=1).values, [[5, nan], [0, 1]])


BLOCKS = {
    "commented names, reordered": "# rate head loss\n1.5 -20 0.003\n# loss rate head\n0.004 2.5 1250\n",
    "plain names, reordered": "rate,head,loss\n1.5,-20,0.003\nhead,loss,rate\n1250,0.004,2.5\n",
    "titles and units again": "".join(f"Trials\nrate,head,loss\nl/s,m,kW\n{row}\n" for row in CSV.split()),
    "a list of names": 'TITLE = "a b c"\nVARIABLES = "rate" "head" "loss"\nZONE I=2, F=POINT\n' + SPACED,
    "a list without quotes": "TITLE = my pump data\nVARIABLES = rate, head, loss\nZONE I=2\n" + SPACED,
    "a list on several lines": 'VARIABLES = "rate"\n"head"\n"loss"\nZONE T="z"\n I=2, J=1, K=1\n' + SPACED,
    "parameters under the names": "rate head loss\nstep a=1 b=2\n" + SPACED,
    "parameters that stay": "# tol=1e-6\nrate,head,loss\n1.5,-20,0.003\n# tol=1e-6, new=2\n2.5,1250,0.004\n",
    "a parameter that is a column": "rate,head,loss\n# rate=1.5\n1.5,-20,0.003\n# rate=2.5\n2.5,1250,0.004\n",
}


@pytest.mark.parametrize("batch", [1, 1000])
@pytest.mark.parametrize("kind", BLOCKS)
@pytest.mark.filterwarnings("error")
def test_remarks_above_and_between_rows(read, monkeypatch, kind, batch):
    monkeypatch.setattr("mlsurrogate.data.tables.rows.BATCH_CELLS", batch)
    table = read(BLOCKS[kind])
    assert table.names == NAMES
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize(
    ("first", "second", "added"),
    [
        ("#Parameters = {w=1.0; h=2}", "#Parameters = {w=1.5; h=2}", {"w": [1, 1.5]}),
        ("Step Information: Rg=10  (Step: 1/2)", "Step Information: Rg=20  (Step: 2/2)", {"Rg": [10, 20]}),
        ("step Rg=10", "step Rg=-2e1", {"Rg": [10, -20]}),
        ("# a = 1\n# b = 2", "# b = 3", {"b": [2, 3]}),
        ("# w=1", "# w=2\n# w=3", {"w": [1, 3]}),
        ("# w=1 mm h=2", "# w=2 mm h=3", {"w (mm)": [1, 2], "h": [2, 3]}),
        ("# w=500 um", "# w=1 mm", {"w": ["500 um", "1 mm"]}),
        ("% inlet T=1\n% outlet T=2", "% inlet T=3\n% outlet T=4", {"inlet T": [1, 3], "outlet T": [2, 4]}),
        ('ZONE T="hot gas", I=1', 'ZONE T="cold", I=2', {"T": ["hot gas", "cold"]}),
        ("# x=7", "# x=8", {"x_block": [7, 8]}),
    ],
)
@pytest.mark.parametrize("delimiter", "\t ,")
@pytest.mark.parametrize("options", [{}, {"header": 1}])
def test_a_parameter_that_changes_between_blocks_becomes_a_column(read, first, second, added, delimiter, options):
    table = read(f"x{delimiter}y\n{first}\n1{delimiter}2\n{second}\n3{delimiter}4\n5{delimiter}6\n", **options)
    expected = {"x": [1, 3, 5], "y": [2, 4, 6]} | {name: [a, b, b] for name, (a, b) in added.items()}
    assert {name: table[name].tolist() for name in table} == expected


def test_long_blocks_keep_their_order_and_parameters(read):
    table = read("# w=1\n# x y\n" + "1 2\n\n" * 9000 + "# w=2\n# y x\n" + "4 3\n" * 9000)
    assert_array_equal(table.values, np.repeat([[1, 2, 1], [3, 4, 2]], 9000, axis=0))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# a fan\nN (rpm, in), h [m, in], F\n" + CSV, ["N (rpm, in)", "h [m, in]", "F"]),
        ("% w (mm)     Peak stress (N / m^2) Mass (kg)\n" + SPACED, ["w (mm)", "Peak stress (N / m^2)", "Mass (kg)"]),
        ("x Re=100 Re=200\n" + SPACED, ["x", "Re=100", "Re=200"]),
        ("# three word title\n# x y t=0\n" + SPACED, ["x", "y", "t=0"]),
        ("N = 2\nx,y,t=0\n" + CSV, ["x", "y", "t=0"]),
        ("# Model:     a pump of some kind\n" + SPACED, ["column1", "column2", "column3"]),
    ],
)
def test_names_with_delimiters_and_equals_signs(read, text, names):
    assert read(text).names == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# a b c\n" + SPACED + "# a b d\n" + SPACED, "line 4 names the columns 'a', 'b', 'd'"),
        ("a b c\n" + SPACED + "solver failed: code=3 here\n", "line 4"),
        ("a,b,c\nerr=3,4,5\n" + CSV, "line 2 .*'err=3'"),
        ("% width     Peak bending stress Total mass\n" + SPACED, "line 1 has"),
        ('VARIABLES = "a" "b" "c"\nZONE I=2, F=BLOCK\n' + SPACED, "line 2 says that each column"),
        ('VARIABLES = "a" "b"\nZONE I=2, F=POINT\n' + SPACED, "line 1"),
    ],
)
def test_remarks_that_no_rule_explains_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
