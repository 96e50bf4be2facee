"""Categories, counts and angles: from the user's table to predictions, flags, analysis, files and exports."""

import pickle
import runpy
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import polars
import pyarrow
import pytest
from exported import run_c, truth, under
from numpy.testing import assert_allclose, assert_array_equal
from toys import error, small

import mlsurrogate as ms
from mlsurrogate.analysis import error_table, sobol_indices, suggest_samples
from mlsurrogate.cli import main

EFFECTS = {"Al": 1.0, "Ti": -0.5, "steel": 2.0}
COLUMNS = [ms.Column("ribs", integer=True), ms.Column("angle", period=360)]


def runs(count, seed=0):
    rng = np.random.default_rng(seed)
    ends = (0, 1) if seed == 0 else (0.05, 0.95)
    return pd.DataFrame(
        {
            "size": rng.uniform(*ends, count),
            "alloy": rng.choice(list(EFFECTS), count),
            "ribs": rng.integers(2, 7, count),
            "angle": rng.uniform(0, 360, count),
            "coated": rng.random(count) < 0.5,
        }
    )


def response(x):
    x = pd.DataFrame(dict(x))
    terms = 3 * x["size"], x.alloy.map(EFFECTS), 0.5 * x.ribs, np.sin(np.radians(x.angle) + 1), x.coated
    return np.sum([np.asarray(term, dtype=float) for term in terms], axis=0)


def linear(x, y, inputs=None, **settings):
    outputs = [ms.Column("y", "direct")]
    return small(layers=[1], inputs=inputs, outputs=outputs, **settings).fit(x, y)


X, NEW = runs(120), runs(50, seed=1)
ROW = {"size": 0.5, "alloy": "Ti", "ribs": 3, "angle": 190.0, "coated": True}


@pytest.fixture(scope="module")
def model():
    columns = [ms.Column("size", "direct"), ms.Column("ribs", "direct", integer=True), COLUMNS[1]]
    return linear(X, response(X), columns)


FORMS = {
    "pandas": lambda x: x,
    "categorical": lambda x: x.astype({"alloy": "category"}),
    "reordered": lambda x: x[x.columns[::-1]],
    "polars": lambda x: polars.DataFrame(x.to_dict("list")),
    "enum": lambda x: polars.DataFrame(x.to_dict("list")).cast({"alloy": polars.Enum(list(EFFECTS))}),
    "arrow": lambda x: pyarrow.Table.from_pandas(x.astype({"alloy": "category"})),
    "dict": lambda x: x.to_dict("list"),
    "dicts": lambda x: x.to_dict("records"),
    "records": lambda x: x.to_records(index=False),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_text_and_booleans_work_as_they_are_in_every_kind_of_table(form, model):
    assert_allclose(model.predict(form(NEW)), response(NEW), atol=1e-4)
    built = linear(form(X), response(X), model.inputs)
    assert_allclose(built.predict(NEW), response(NEW), atol=1e-4)
    assert sorted(built.model_.inputs.levels)[-1] == ("Al", "Ti", "steel")


def test_single_rows_and_rows_by_position(model):
    wanted = response({name: [value] for name, value in ROW.items()})[0]
    for row in (ROW, pd.Series(ROW), list(ROW.values()), np.array([0.5, 1, 3, 190, 1])):
        assert model.predict(row) == pytest.approx(wanted, abs=1e-4)
    assert_allclose(model.predict(NEW.to_numpy()), response(NEW), atol=1e-4)
    nameless = linear(X[["size", "alloy"]].to_numpy().tolist(), X.alloy.map(EFFECTS).to_numpy())
    assert_allclose(nameless.predict([[0.5, "steel"], [0.5, "Ti"]]), [2, -0.5], atol=1e-4)
    assert error_table(model, NEW, response(NEW)).error[0] < 1e-4


def test_declared_levels_keep_their_order_and_numbers_stand_for_themselves():
    x = X.assign(blades=np.resize([2, 8, 3], len(X)))[["alloy", "blades"]]
    columns = [ms.Column("alloy", levels=["steel", "Mg", "Al", "Ti"]), ms.Column("blades", levels=[8, 2, 3])]
    built = linear(x, x.alloy.map(EFFECTS) + (x.blades == 3), columns)
    assert_allclose(built.predict(np.array([[0.0, 3], [3, 8]])), [3, -0.5], atol=1e-4)
    flags = built.out_of_sample({"alloy": ["Mg", "Al", "Al", "Al"], "blades": [2, 4, 1, 2]}).inputs
    assert_array_equal(flags, [[1, 0], [0, 1], [0, 1], [0, 0]])


def test_an_unseen_level_and_a_fraction_are_flagged_and_no_angle_is(model):
    for name, value, said in (("alloy", "Mg", "never run; the model knows Al, Ti, steel"), ("ribs", 2.5, "whole")):
        row = ROW | {name: value}
        assert_array_equal(model.out_of_sample(row).inputs, X.columns == name)
        with pytest.warns(ms.OutOfSampleWarning, match=said):
            model.predict(row)
        assert np.isnan(under(model, ["nan"]).predict(row))
    assert under(model, ["clip"]).predict(ROW | {"alloy": "Mg"}) != pytest.approx(model.predict(ROW | {"alloy": "Al"}))
    assert not model.out_of_sample(NEW.assign(angle=np.linspace(-900, 900, len(NEW)))).inputs.any()
    with pytest.raises(ValueError, match="'alloy' is nan"):
        model.predict(ROW | {"alloy": None})


@pytest.mark.parametrize("policy", ["warn", "clip", "ignore"])
def test_an_angle_has_no_seam_and_a_category_no_slope(policy):
    built = under(small(inputs=COLUMNS).fit(X, response(X) ** 2), [policy])
    for a, b in ((190, -170), (360 - 1e-9, 1e-9), (0, 720)):
        first, second = (built.value_and_jacobian(ROW | {"angle": angle}) for angle in (a, b))
        assert_allclose(np.append(*first), np.append(*second), rtol=1e-7)
    slopes = built.jacobian(NEW.assign(angle=NEW.angle - 720))[:, 0]
    ahead, behind = (built.predict(NEW.assign(angle=NEW.angle + step)) for step in (1e-3, -1e-3))
    assert_allclose(slopes[:, 3], (ahead - behind) / 2e-3, atol=1e-7)
    assert not slopes[:, [1, 4]].any()


def test_a_part_of_the_circle_is_a_range_also_across_the_seam():
    angle = np.linspace(-20, 30, 40)
    built = linear({"angle": angle % 360}, np.sin(np.radians(angle)), COLUMNS[1:])
    asked = np.array([-10, 350, 725, 90, 180])
    assert_array_equal(built.out_of_sample({"angle": asked}).inputs[:, 0], [0, 0, 0, 1, 1])
    assert_allclose(built.predict({"angle": asked[:3]}), np.sin(np.radians(asked[:3])), atol=1e-5)


def test_sobol_gives_one_index_a_column(model):
    variances = np.array([9 * np.ptp(X["size"]) ** 2 / 12, np.var(list(EFFECTS.values())), 0.5, 0.5, 0.25])
    assert_allclose(sobol_indices(model).first[0], variances / variances.sum(), atol=0.003)
    variances[1:3] = 0.25, 0.25 * 2 / 3
    found = sobol_indices(model, {"alloy": ["Al", "steel"], "ribs": (2, 4)})
    assert_allclose(found.total[0], variances / variances.sum(), atol=0.003)
    with pytest.raises(ValueError, match="cannot be 'Mg'; give one or a list of 'Al'"):
        sobol_indices(model, {"alloy": "Mg"})


def test_suggestions_can_be_run(model):
    new = suggest_samples(model, X, response(X), 20)
    assert set(new["alloy"]) == set(EFFECTS) and set(new["ribs"]) <= {2, 3, 4, 5, 6} and set(new["coated"]) == {0, 1}
    assert not model.out_of_sample(new).inputs.any()
    assert set(suggest_samples(model, X, response(X), 3, {"alloy": "Ti"})["alloy"]) == {"Ti"}


def test_a_property_of_a_level_stays_with_it():
    densities = {"Al": 2.7, "Ti": 4.4, "steel": 7.9}
    x = X[["size", "alloy"]].assign(density=X.alloy.map(densities), modulus=X.alloy.map(EFFECTS))
    y = np.sin(3 * x["size"]) * x.density
    built = ms.Regressor(effort="fast").fit(x, y)
    assert built.report_.overall < 1e-3 and "repeats" not in str(built.report_)
    assert built.out_of_sample({"size": 0.5, "alloy": "Al", "density": 4.4, "modulus": 1}).rows
    new = suggest_samples(built, x, y, 9)
    assert_allclose(new["density"], [densities[alloy] for alloy in new["alloy"]])
    assert len(set(new["alloy"])) > 1


def test_levels_share_what_they_have_in_common():
    rng = np.random.default_rng(0)
    x, new = ({"a": rng.uniform(e, 1 - e, n), "kind": np.resize(list("abcdefgh"), n)} for n, e in ((48, 0), (200, 0.1)))
    offsets = dict(zip("abcdefgh", rng.normal(size=8)))
    y, wanted = (np.sin(9 * rows["a"]) + [offsets[kind] for kind in rows["kind"]] for rows in (x, new))
    built = ms.Regressor(effort="fast").fit(x, y)  # six runs of a level could not resolve its curve alone
    assert error(built.predict(new), wanted) < 1e-3
    assert built.report_.overall < 1e-2 and not built.out_of_sample(new).inputs.any()


def test_a_level_whose_runs_fail_somewhere_is_flagged_only_there():
    x = runs(300)[["size", "alloy"]]
    y = np.where((x.alloy == "Ti") & (x["size"] > 0.6), np.nan, x["size"])
    flags = linear(x, y, missing="drop").out_of_sample({"size": [0.8, 0.8, 0.3], "alloy": ["Ti", "Al", "Ti"]})
    assert_array_equal(flags.inputs.any(axis=1), [1, 0, 0])


def test_kinds_are_saved_and_resumed(model, tmp_path):
    model.save(tmp_path)
    for copy in (ms.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(NEW), model.predict(NEW))
        assert copy.model_.inputs.kinds == model.model_.inputs.kinds
    resumed = ms.load(tmp_path).fit(X[::-1], response(X)[::-1], checkpoint_to_start_build_from=tmp_path)
    assert_allclose(resumed.predict(NEW), response(NEW), atol=1e-3)
    with pytest.raises(ValueError, match=r"none of its levels .* afresh"):
        resumed.fit(X.replace("Ti", "Mg"), response(X), checkpoint_to_start_build_from=tmp_path)
    path = tmp_path / "model.toml"
    path.write_text(path.read_text().replace('"Ti",', "", 1))
    with pytest.raises(ms.ModelFileError, match="kinds"):
        ms.load(tmp_path)


@pytest.fixture(scope="module")
def exported(model):
    """A model under `nan`, and physical rows of which the first four are flagged."""
    x = model.rows(NEW.assign(angle=NEW.angle * 3 - 500))[0]
    x[range(4), [1, 1, 2, 4]] = [-1, 0.5, 2.5, 0.25]
    built = under(model, ["nan"] * 5)
    y, status = truth(built, x)
    assert np.isnan(y[:4]).all() and not (status[4:] & 1).any()
    return built, x, y, status


def test_c_and_python_take_the_index_of_a_level(exported, tmp_path):
    built, x, y, status = exported
    for precision, real, tolerance in (("double", np.float64, 1e-12), ("float", np.float32, 1e-5)):
        got, flags = run_c(ms.export.to_c(built, tmp_path / "pump", precision), "pump_predict", x.astype(real), 1)
        assert_allclose(got, y, rtol=tolerance)
        assert_array_equal(flags, status)
    ms.export.to_python(built, tmp_path / "pump.py")
    assert_allclose(runpy.run_path(tmp_path / "pump.py")["predict"](x), y[:, 0], rtol=1e-12)


def test_onnx_takes_the_index_of_a_level(exported, tmp_path):
    built, x, y, _ = exported
    ms.export.to_onnx(built, tmp_path / "pump.onnx")
    assert_allclose(onnxruntime.InferenceSession(tmp_path / "pump.onnx").run(None, {"x": x})[0], y, rtol=1e-10)


def test_casadi_takes_the_index_of_a_level(exported):
    pytest.importorskip("casadi")
    built, x, y, _ = exported
    function = ms.export.to_casadi(built)
    assert_allclose([float(function(row)) for row in x[4:]], y[4:, 0], rtol=1e-10)


def test_a_sweep_of_settings_takes_text():
    found = ms.sweep(X, response(X), [[1]], inputs=COLUMNS, trainer=ms.LevenbergMarquardt(iterations=10))
    assert error(found.outcomes[0].models[0].predict(NEW), response(NEW)) < 0.1


def test_fixed_point_reads_every_kind(exported, tmp_path):
    built, x, y, status = exported
    coarse = ms.quantize(built, bits=16)
    got, flags = run_c(ms.export.to_c(coarse, tmp_path / "pump"), "pump_predict_physical", x, 1)
    assert_allclose(got, y, atol=2e-3)
    assert_array_equal(flags & 1, status & 1)
    assert_allclose(coarse.predict(NEW), built.predict(NEW), atol=2e-3)


def test_a_sweep_of_a_category_shows_its_levels(model):
    ax = ms.plots.input_sweep(model, "alloy", at=ROW)
    assert [label.get_text() for label in ax.get_xticklabels()] == list(EFFECTS)
    assert_allclose(np.diff(ax.lines[0].get_ydata()), [-1.5, 2.5], atol=1e-4)
    assert_array_equal(ms.plots.input_sweep(model, "ribs").lines[0].get_xdata(), [2, 3, 4, 5, 6])


def test_the_command_line_takes_text_as_an_input_unless_it_names_the_rows(tmp_path, capsys):
    table = X[["size", "alloy"]].assign(job=[f"job{i}" for i in range(len(X))], y=X["size"] + X.alloy.map(EFFECTS))
    path, config, locked, folder, out = (str(tmp_path / name) for name in ("a.csv", "a.toml", "b.toml", "m", "b.csv"))
    table.to_csv(path, index=False)
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert not main(["init", path, config, "--outputs", "y"])
        assert not main(["lock", path, config, locked])
        assert not main(["build", path, folder, "--config", locked, "--effort", "fast"])
        assert not main(["predict", folder, path, "-o", out])
        assert not main(["show", folder])
    said = capsys.readouterr()
    assert "'job'" in said.err and "alloy has the levels Al, Ti, steel" in said.out
    assert_allclose(pd.read_csv(out).y_predicted, table.y, atol=1e-4)


@pytest.mark.parametrize(
    "x, inputs, message",
    [
        ({"a": [f"run {i}" for i in range(9)]}, None, "only names them"),
        ({"a": [1.5, 2.5, "failed"] * 3}, None, "must hold numbers, .* not 'failed'"),
        ({"a": ["x", "y", None] * 3}, None, "NaN or inf in column 'a', in row 2, 5, 8"),
        ({"a": ["x", "y", "z"] * 3}, [ms.Column("a", levels=["x", "y"])], "none of its levels 'x', 'y' in row 2"),
        ({"a": [1, 2, 2.5] * 3}, [ms.Column("a", integer=True)], "is 2.5 in row 2"),
    ],
)
def test_a_column_that_is_not_of_its_kind_is_refused(x, inputs, message):
    with pytest.raises(ValueError, match=message):
        linear(x, np.arange(9.0), inputs)


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"levels": "abc"}, "list of texts"),
        ({"levels": ["a", "a"]}, "twice"),
        ({"levels": ["a", "b"], "maptype": "log"}, "no maptype"),
        ({"levels": [1, 2], "integer": True}, "no bounds, period or integer"),
        ({"period": 0}, "positive"),
        ({"period": 360, "phys_bounds_mode": (0, 400)}, "more than the period"),
    ],
)
def test_contradictory_columns_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        ms.Column("a", **keywords)


def test_columns_of_indicators_stay_one_choice():
    x = pd.get_dummies(X[["size", "alloy"]])
    y = np.sin(3 * X["size"]) * X.alloy.map(EFFECTS)
    built = ms.Regressor(effort="fast").fit(x, y)
    assert built.report_.overall < 1e-3 and built.out_of_sample([0.5, 1, 1, 0]).rows
    assert_array_equal(suggest_samples(built, x, y, 6)[:, 1:].sum(axis=1), 1)


def test_where_every_level_was_repeated_the_error_is_that_of_the_noise():
    y = X.alloy.map(EFFECTS) + 0.05 * np.random.default_rng(0).normal(size=len(X))
    built = ms.Regressor(effort="fast").fit(X[["alloy"]], y)
    assert built.report_.rmse[0] == pytest.approx(0.05, rel=0.3)
    assert built.predict("steel") == pytest.approx(2, abs=0.03)
