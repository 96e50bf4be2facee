import csv
import io
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.cli import main
from mlsurrogate.data import SETTING_NAMES

QUICK = "--layers 3 1 --trainer LevenbergMarquardt(iterations=20)"
X = np.random.default_rng(0).uniform(1, 2, (60, 2))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with runs.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    rows = (f"{i},{a!r},{b!r},{a * b!r},{'hot' if a > b else 'cold'}\n" for i, (a, b) in enumerate(X.tolist()))
    Path("runs.csv").write_text(",a,b,y,state\n" + "".join(rows))

    def run(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


@pytest.fixture
def built(run):
    return run(f"build runs.csv pump --outputs y --inputs a b {QUICK}")


def columns(text):
    return {name: cells for name, *cells in zip(*csv.reader(io.StringIO(text)))}


def test_build_takes_text_as_an_input_but_no_index(run):
    printed = run(f"build runs.csv pump --outputs y {QUICK}")
    assert list(ms.load("pump").feature_names_in_) == ["a", "b", "state"]
    assert printed.err == "mlsurrogate: warning: Left out, being an index, names or remarks: 'index'.\n"
    assert_allclose(ms.load("pump").predict(ms.read_table("runs.csv"))[:, 0], X.prod(axis=1), rtol=0.02)


def test_predict_matches_names_flags_rows_and_loses_no_digit(run, built):
    Path("new.csv").write_text('case;b;a\n"#1, ""x""";1,5;1,25\n=1+1;9;1,5\n')
    printed = run("predict pump new.csv --interval 0.9")
    got = columns(printed.out)
    assert list(got) == ["case", "b", "a", "y", "y_low", "y_high", "out_of_sample"]
    assert (got["case"], got["out_of_sample"]) == (['#1, "x"', "'=1+1"], ["0", "1"])
    with pytest.warns(ms.OutOfSampleWarning):
        assert_array_equal(np.array(got["y"], float), ms.load("pump").predict([[1.25, 1.5], [1.5, 9]])[:, 0])
    assert float(got["y_low"][0]) < float(got["y"][0]) < float(got["y_high"][0])
    assert printed.err.startswith("mlsurrogate: warning: input 'b' is 9") and printed.err.count("\n") == 1


def test_predict_keeps_true_values_and_takes_a_nameless_table_by_position(run, built):
    run("predict pump runs.csv -o out/y.csv")
    table = ms.read_table("out/y.csv")
    assert_array_equal(table["y"], X.prod(axis=1))
    np.save("new.npy", X)
    assert_array_equal(np.array(columns(run("predict pump new.npy").out)["y"], float), table["y_predicted"])


def test_from_init_through_lock_to_show(run):
    run("init runs.csv --outputs y --inputs a b")
    text = Path("nn_config.toml").read_text().replace('"auto"', '"log"')
    Path("nn_config.toml").write_text(text + '[[params]]\nname = "gone"\n')
    assert "'gone'" in run("lock runs.csv nn_config.toml locked.toml").err
    assert "'gone'" in run("build runs.csv pump --config locked.toml --layers 1 --trainer LevenbergMarquardt").err
    assert_allclose(ms.load("pump").predict([1.2, 1.5]), 1.8, rtol=1e-6)
    shown = [line.split() for line in run("show pump").out.splitlines()]
    assert ["a", "input", f"{X[:, 0].min():.6g}", f"{X[:, 0].max():.6g}", "warn"] in shown


def test_classes(run):
    run("build runs.csv m --outputs state --inputs a b --classify --class-weight hot:2 --layers 2 --trainer Adam")
    assert ms.load("m").settings_.class_weight == {"hot": 2}
    got = columns(run("predict m runs.csv").out)
    assert np.mean(np.array(got["class"]) == got["state"]) > 0.9
    assert_array_equal(np.array(got["p(hot)"], float) > 0.5, np.array(got["class"]) == "hot")
    assert "Classes: cold, hot." in run("show m").out


def test_predict_takes_a_quantized_model_and_a_bezier_simplex(run, built):
    small = ms.quantize(ms.load("pump"), bits=24)
    small.save("small")
    got = columns(run("predict small runs.csv").out)
    assert_array_equal(np.array(got["y_predicted"], float), small.predict(X)[:, 0])
    assert "only a Regressor" in run("predict small runs.csv --interval 0.9", status=1).err
    share = np.linspace(0, 1, 9)
    ms.BezierSimplex(2).fit({"salt": share, "water": 1 - share}, share**2).save("brine")
    Path("mixes.csv").write_text("water,salt\n0.25,0.75\n")
    assert float(columns(run("predict brine mixes.csv").out)["y0"][0]) == pytest.approx(0.75**2)


def test_every_setting_is_an_option_that_reaches_the_build(run, capsys):
    with pytest.raises(SystemExit):
        main(["build", "--help"])
    text = capsys.readouterr().out
    assert [name for name in SETTING_NAMES if f"--{name.replace('_', '-')}" not in text] == []
    run(
        "build runs.csv m --outputs y --inputs a b --seed 3 --no-final-learning --valid-percentage 20 "
        "--inputs-scaling max --paths a b --layers 2,2 4 pa 1 --activation tanh "
        "--trainer 'Momentum(momentum=0.5, iterations=9)'"
    )
    got = ms.load("m").settings_
    assert (got.seed, got.final_learning, got.valid_percentage, got.inputs_scaling) == (3, False, 20, "max")
    assert (got.paths, got.layers, got.activation) == ([["a"], ["b"]], [[2, 2], 4, "pa", 1], "tanh")
    assert got.trainer == ms.Momentum(momentum=0.5, iterations=9)


def test_export(run, built):
    run("export pump pump.py")
    assert_allclose(runpy.run_path("pump.py")["predict"](X), ms.load("pump").predict(X), rtol=1e-10)
    run("export pump c/single.c --precision float")
    assert "const float *in" in Path("c/single.h").read_text()
    run("export pump c/fixed.c --bits 16 --table runs.csv")
    Path("c/fixed.h").rename("c/other-float.c")
    assert "other-float.c exists" in run("export pump c/other.c --bits 8", status=1).err
    assert "const int32_t *in" in Path("c/fixed.c").read_text()
    assert "single.h exists" in run("export pump c/single", status=1).err
    run("export pump c/wide.c --interval 0.9")
    assert "wide_interval(" in Path("c/wide-interval.c").read_text()
    assert "--interval are for C" in run("export pump pump.f90 --interval 0.9", status=1).err
    run("export pump pump.f90")
    assert "module pump" in Path("pump.f90").read_text()
    assert "holds C sources and binaries/" in run("export pump pump.fmu").out
    casadi = pytest.importorskip("casadi")
    run("export pump pump.casadi")
    assert_allclose(casadi.Function.load("pump.casadi")(X[0]).full().ravel(), ms.load("pump").predict(X[0]), rtol=1e-10)
    pytest.importorskip("onnx")
    run("export pump pump.onnx")
    assert b"out_of_sample" in Path("pump.onnx").read_bytes()


def test_a_user_error_is_one_line_and_changes_no_file(run, built):
    Path("ragged.csv").write_text("a,b\n1,2\n3,4\n5\n")
    Path("other.csv").write_text("a,c\n1,2\n")
    Path("bare.csv").write_text("1.5,2,3\n")
    Path("link.csv").hardlink_to("runs.csv")
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    for line, message in {
        "": "required: COMMAND",
        "build runs.csv m": "with --outputs;",
        "build runs.csv m --outputs yy": "Did you mean 'y'",
        "build runs.csv m --outputs y --inputs a y": "both an input and an output",
        "build runs.csv m --outputs state --inputs a": "--classify",
        "build runs.csv m --outputs y --inputs a --effort fats": "Did you mean 'fast'",
        "build runs.csv m --outputs y --time_limit 3": "did you mean --time-limit",
        "build runs.csv m --outputs y --seed x": "invalid int",
        "build runs.csv m --outputs y --trainer 'Adam(step_size=exit())'": "write it like",
        "build runs.csv m --outputs y --encoding nope": "unknown encoding",
        "build runs.csv pump --outputs y": "--force",
        "build runs.csv pump --outputs y --resume pump --force": "never overwritten",
        "build runs.csv runs.csv --outputs y --inputs a --force": "is a file",
        "build none.csv m --outputs y": "none.csv: No such file",
        "build ragged.csv m --outputs b": "pass --skip 4 to",
        "init runs.csv runs.csv --outputs y --force": "never overwritten",
        "predict pump runs.csv -o link.csv --force": "never overwritten",
        "predict pump runs.csv -o pump/model.toml --force": "never overwritten",
        "predict pump runs.csv -o other.csv": "--force",
        "predict pump other.csv": "lacks the column 'b'",
        "predict pump runs.csv -o y.xls": "use .csv or .xlsx",
        "predict pump runs.csv --sheet 2": "leave out --sheet",
        "predict pump bare.csv": "3 columns of numbers, which are taken by position",
        "export pump out/": "only a folder",
        "show runs.csv": "no model.toml",
        "export pump pump.java": "use one of .c, ",
        "export pump pump.py --bits 8": "are for C",
    }.items():
        printed = run(line, status=1)
        assert printed.err.startswith("mlsurrogate: error: ") and message in printed.err, line
        assert (printed.err.count("\n"), printed.out) == (1, ""), line
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


def test_an_interrupted_build_saves_its_best_model_but_replaces_none(run, built, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mlsurrogate.progress.ProgressLine.show", interrupt)
    run("build runs.csv m --outputs y", status=130)
    run("build runs.csv pump --outputs y --force", status=130)
    assert (ms.load("m").report_.finished, ms.load("pump").report_.finished) == (False, True)


def test_python_m_gives_the_status_and_utf_8_in_any_locale(run, built):
    def python_m(line):
        command = [sys.executable, "-m", "mlsurrogate", *line.split()]
        return subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})

    Path("new.csv").write_text("case,a,b\nZoë,1.5,1.5\n", encoding="utf-8")
    assert columns(python_m("predict pump new.csv").stdout.decode())["case"] == ["Zoë"]
    failed = python_m("show nothing")
    assert (failed.returncode, failed.stderr.count(b"\n")) == (1, 1)


IDS = ["007", "12E3", "9007199254740993", "1.10", "-0", "", "NA"]
NOTES = ["+A1", "-A1", "-1+2", "@SUM(A1)", "=1+1", "-5V", "-"]


@pytest.fixture
def with_ids(built):
    Path("new.csv").write_text("id,note,a,b\n" + "".join(f"{i},{note},1.50,1.25\n" for i, note in zip(IDS, NOTES)))


def test_predict_passes_cells_through_as_they_are_written(run, with_ids):
    got = columns(run("predict pump new.csv").out)
    assert (got["id"], got["a"]) == (IDS, ["1.50"] * len(IDS))
    assert got["note"] == ["'+A1", "'-A1", "'-1+2", "'@SUM(A1)", "'=1+1", "-5V", "-"]
    np.save("new.npy", np.array([(2**53 + 1, 1.5, 1.25)], dtype=[("id", "i8"), ("a", "f8"), ("b", "f8")]))
    assert columns(run("predict pump new.npy").out)["id"] == ["9007199254740993"]


def test_predict_writes_decimal_points_and_the_parameters_of_blocks(run, built):
    Path("new.csv").write_text("cost;a\n# b=1,25\n1.250;1,5\n# b=1,5\n007;1,5\n")
    got = columns(run("predict pump new.csv --decimal ,").out)
    assert (got["cost"], got["a"], got["b"]) == (["1250", "007"], ["1.5", "1.5"], ["1.25", "1.5"])


def test_predict_writes_a_workbook_with_every_digit_and_no_formula(run, with_ids):
    run("predict pump new.csv -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    got = {name: cells for name, *cells in sheet.iter_cols(values_only=True)}
    assert got["id"] == ["007", "12E3", "9007199254740993", 1.1, 0, None, "NA"]
    assert (got["note"], {cell.data_type for cell in sheet["B"]}) == (NOTES, {"s"})
    assert got["y"] == ms.load("pump").predict([[1.5, 1.25]] * len(IDS))[:, 0].tolist()
    assert columns(run("predict pump out.xlsx --sheet predictions").out)["id"][:3] == IDS[:3]


def test_a_column_that_only_counts_the_rows_is_no_input_unless_nothing_else_varies(run):
    rows = [f"{i},{a!r},5,{a * i!r}\n" for i, a in enumerate(X[:, 0].tolist(), 1)]
    Path("counted.csv").write_text("%evaluation,a,c,y\n" + "".join(rows))
    assert "'evaluation'" in run(f"build counted.csv m --outputs y {QUICK}").err
    assert list(ms.load("m").feature_names_in_) == ["a", "c"]
    run("init counted.csv --outputs a y")
    assert [column.name for column in ms.Regressor.from_config("nn_config.toml").inputs] == ["evaluation", "c"]


def test_the_help_needs_no_docstrings(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit):
        main(["build", "--help"])
    command = [sys.executable, "-OO", "-B", "-m", "mlsurrogate", "build", "--help"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == capsys.readouterr().out


def test_messages_offer_options_here_and_keywords_afterwards(run):
    Path("odd.csv").write_text("my id,b\n1,2\n3,4\nx skip=[9],5\n")
    error = run("build odd.csv m --outputs b", status=1).err
    assert "'x skip=[9]' is not a number" in error and "--skip 4 to" in error and "--labels 'my id' to" in error
    with pytest.raises(ValueError, match=r"skip=\[4\] to"):
        ms.read_table("odd.csv")


def test_design_writes_each_kind_of_input_from_words_or_a_configuration(run):
    found = columns(run("design T=300:900 p=1:1e4:log n=2:5:integer turn=0:360:period alloy=Al,=Ti --count 8").out)
    assert sorted(np.log10(np.array(found["p"], dtype=float)).astype(int)) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert sorted(found["n"]) == list("22334455") and set(found["alloy"]) == {"Al", "'=Ti"}
    Path("c.toml").write_text('[[params]]\nname = "T"\nphys_bounds_mode = [3, 9]\n[[results]]\nname = "y"\n')
    run("design c.toml --count 5 --seed 2 -o first.xlsx")
    assert_allclose(ms.read_table("first.xlsx")["T"], ms.design([ms.Column("T", "auto", (3, 9))], 5, 2)["T"])
    assert "exists" in run("design c.toml --count 5 -o first.xlsx", 1).err
    assert "write it like T=300:900" in run("design T=300 --count 5", 1).err
    assert "Did you mean 'log'" in run("design T=1:9:lg --count 5", 1).err


def test_suggest_writes_the_runs_that_the_library_suggests(run, built):
    run("suggest pump runs.csv --count 4 -o next.csv")
    expected = ms.analysis.suggest_samples(ms.load("pump"), X, X.prod(axis=1), 4)
    assert_array_equal(ms.read_table("next.csv")[["a", "b"]].values, expected)
    assert "has no column y" in run("suggest pump next.csv", 1).err
    assert "never overwritten" in run("suggest pump runs.csv -o runs.csv --force", 1).err


def test_suggest_takes_categories_and_classes(run):
    run(f"build runs.csv pump --outputs y {QUICK}")
    assert set(columns(run("suggest pump runs.csv").out)["state"]) <= {"hot", "cold"}
    run("build runs.csv states --outputs state --inputs a b --classify --layers 2 --trainer Adam(iterations=50)")
    assert "--outputs" in run("suggest states runs.csv", 1).err
    assert len(columns(run("suggest states runs.csv --outputs state").out)["a"]) == 10
