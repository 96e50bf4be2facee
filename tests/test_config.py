import numpy as np
import pytest
import tomli
from numpy.testing import assert_allclose

import mlsurrogate as ms
from mlsurrogate.storage.config import choose_columns, read_config

CONFIG = """
[[params]]
name = "s"
maptype = "log"

[[params]]
name = "theta"
maptype = "direct"
phys_bounds_mode = "theta"
normalization_mode = "unit_interval"
out_of_sample = "clip"

[[results]]
name = "rho"
maptype = "abs_log"
trainer = "generic"
"""
RUNS = {"rho": np.array([-1, 100, 1e4, np.inf]), "theta": np.array([0.5, 1, 0.75, 1.5]), "s": 10.0 ** np.arange(4)}
LOCKED = ["x_mean", "x_std", "phys_min", "phys_max", "norm_min", "norm_max"]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "nn_config.toml").write_text(CONFIG)
    return tmp_path / "nn_config.toml"


def lock(path, table):
    ms.lock_config(path, table, path.with_name("locked.toml"), overwrite=True)
    document = tomli.loads(path.with_name("locked.toml").read_text())
    return {stanza["name"]: stanza for stanzas in document.values() for stanza in stanzas}


def test_an_absent_key_is_no_choice(path):
    (s, theta), (rho,) = read_config(path)
    assert s == ms.Column("s", "log")
    assert (theta.bounds, theta.normalization_mode, rho.trainer) == ((0, np.pi / 2), "unit_interval", "generic")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("maptype", "map_type", r"\[\[params\]\] stanza 1 cannot be 'map_type'. Did you mean 'maptype'"),
        ('"clip"', '"clipp"', "'theta': out_of_sample .*Did you mean 'clip'"),
        ("[[results]]", "[[result]]", "Did you mean 'results'"),
        ("[[results]]", "[results]", "double brackets"),
        ("[[results]]", "[[params]]", r"no \[\[results\]\]"),
        ('name = "rho"', "", r"\[\[results\]\] stanza 1 has no name"),
        ('"theta"', '""', "stanza 2 has no name"),
        ('name = "rho"', "name = 3", "must be a string"),
        ('name = "s"', 'name = "theta"', "'theta' twice"),
        ('name = "s"', 'name = "rho"', "both an input and an output"),
        ('"log"', '"log"\ntrainer = "generic"', "only outputs are trained"),
        ('"log"', '"log"\nx_mean = "3"', "x_mean must be a finite number"),
        ('"log"', '"log"\nphys_bounds_mode = [2, 1]', "low < high"),
        ('"log"', "log", "TOML.*line 4"),
    ],
)
def test_a_fault_is_an_error_at_once_that_names_the_file(path, old, new, message):
    path.write_text(CONFIG.replace(old, new, 1))
    with pytest.raises(ValueError, match=r"nn_config\.toml.*" + message):
        ms.Regressor.from_config(path)


@pytest.mark.parametrize("table", [RUNS, np.column_stack([RUNS["s"], RUNS["theta"], RUNS["rho"]])])
def test_locking_gives_the_numbers_worked_out_by_hand(path, table):
    stanzas = lock(path, table)
    expected = {
        "s": [1.5, 1.25**0.5, 1, 1000, -1.5 / 1.25**0.5, 1.5 / 1.25**0.5],
        "theta": [0.5, 1, 0, np.pi / 2, 0, 1],
        "rho": [2, (8 / 3) ** 0.5, -1, 1e4, -(1.5**0.5), 1.5**0.5],
    }
    for name, numbers in expected.items():
        assert_allclose([stanzas[name][key] for key in LOCKED], numbers, rtol=1e-14)
    assert stanzas["theta"]["phys_max"] == np.pi / 2 and "out_of_sample" not in stanzas["s"]
    assert path.read_text() == CONFIG


def test_locking_recomputes_old_numbers_and_survives_a_constant_column(path):
    path.write_text(CONFIG + "".join(f"{key} = {0 if key == 'x_std' else 'nan'}\n" for key in LOCKED))
    rho = lock(path, RUNS | {"rho": np.full(4, 100.0)})["rho"]
    assert (rho["x_mean"], rho["phys_max"], rho["norm_max"]) == (2, 100, 0) and rho["x_std"] > 0


def test_locking_reports_a_stanza_without_a_column_and_refuses_bad_values(path):
    with pytest.warns(UserWarning, match="no column 'rho'"):
        assert "x_mean" not in lock(path, {"s": RUNS["s"], "theta": RUNS["theta"]})["rho"]
    for table, message in [
        (RUNS | {"s": RUNS["s"] - 1}, "'s' has maptype 'log'.*0 in row 0"),
        (RUNS | {"s": [1, 2, np.nan, np.nan]}, "2 finite values"),
        ({"other": RUNS["s"]}, "no stanza"),
        (np.ones((4, 2)), "3 stanzas"),
    ]:
        with pytest.raises(ValueError, match=message):
            lock(path, table)


def test_a_written_and_locked_config_fixes_the_ranges_of_a_later_build(tmp_path):
    name, path = 'flow "in"\n[[results]]', tmp_path / "new" / "nn_config.toml"
    runs = {name: np.logspace(0, 6, 40), "y": np.linspace(1, 2, 40)}
    ms.write_config(path, runs, "y")
    assert [[(c.name, c.maptype) for c in side] for side in read_config(path)] == [[(name, "auto")], [("y", "auto")]]
    assert lock(path, runs)[name]["maptype"] == "log"
    model = ms.Regressor.from_config(path.with_name("locked.toml"), layers=[1], trainer=ms.LevenbergMarquardt())
    model.fit({name: runs[name][:20]}, runs["y"][:20])
    assert_allclose(model.predict([[1e6]]), 2, rtol=1e-6)
    assert model.out_of_sample([[1e5], [2e6]]).inputs.tolist() == [[False], [True]]


def test_no_file_is_replaced_unasked(path):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ms.write_config(path, RUNS, ["rho"])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ms.lock_config(path, RUNS, path)
    assert path.read_text() == CONFIG


@pytest.mark.parametrize(
    ("text", "inputs", "left_out"),
    [
        (",a,y\n0.5,1,2\n1.5,3,4\n", ["a"], "'index'"),
        (",Unnamed: 0,index,a,y\n0,0,0,1,2\n1,1,1,3,4\n", ["a"], "'column1', 'Unnamed: 0', 'index'"),
        ("Run no.,ID,y\n1,10,2\n2,12,4\n3,14,5\n5,16,7\n", ["ID"], "'Run no.'"),
        ("case,index,y\nup,1.33,2\ndown,1.5,4\n", ["index"], "'case'"),
        ("alloy,note,y\nTi,,1\nTi,redo,2\nAl,,3\nAl,redo,4\nAl,,5\n", ["alloy"], "'note'"),
    ],
)
def test_names_remarks_and_row_numbers_are_no_inputs_by_default(tmp_path, text, inputs, left_out):
    (tmp_path / "runs.csv").write_text(text)
    with pytest.warns(UserWarning, match=f"remarks: {left_out}.$"):
        assert choose_columns(ms.read_table(tmp_path / "runs.csv"), ["y"], None) == (inputs, ["y"])


def test_neurosynchros_marks_give_the_sides(tmp_path):
    (tmp_path / "0.txt").write_text("s(log)\tms(meta)\tj(res)\tk(res)\n1\t2\t3\t4\n")
    table = ms.read_table(tmp_path)
    assert choose_columns(table, None, None) == (["s"], ["j", "k"])
    assert choose_columns(table, ["k"], None) == (["s"], ["k"])


def test_an_untouched_config_changes_no_build(tmp_path):
    x, y = {"s": np.linspace(1, 3, 30)}, {"y": np.sqrt(np.linspace(0, 1, 30))}
    ms.write_config(tmp_path / "nn_config.toml", x | y, "y")
    for settings in ({"effort": "fast"}, {"effort": "fast", "inputs_scaling": "range"}):
        configured = ms.Regressor.from_config(tmp_path / "nn_config.toml", **settings).fit(x, y)
        assert configured.predict(x).tolist() == ms.Regressor(**settings).fit(x, y).predict(x).tolist()
