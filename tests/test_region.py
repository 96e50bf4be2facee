"""Boundaries flag rows within the ranges, in the library and in every export."""

import runpy
import warnings
from dataclasses import replace

import numpy as np
import pytest
from exported import plain, run_c, transform, under
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.data import Settings
from mlsurrogate.model import Boundary

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.choice([1000.1, 1003.7], 300), RNG.uniform(1, 3, (300, 2))])
X[:2, 1:] = [[0.9, 0.9], [3.1, 3.1]]
ROWS = np.column_stack([RNG.choice([1000.1, 1003.7, 1000.101, 1002], 200), RNG.uniform(1, 3, (200, 2))])
PLANE = transform([1, 2], ["log", "direct"], np.array([0.25, 2]), np.array([0.15, 0.6]))
LEVELS = transform([0], ["direct"], 1001.9, 1.8)
BOUNDARIES = {
    "levels": Boundary(LEVELS, np.eye(1), np.array([[-1.0], [1]]), np.full(2, 1e-6), False, "between two levels"),
    "holes": Boundary(PLANE, RNG.normal(size=(2, 2)), RNG.normal(size=(3, 2)), np.full(3, 0.7), True, "among failures"),
    "cloud": Boundary(PLANE, np.eye(2), RNG.normal(size=(512, 2)) / 2, np.full(512, 0.2), False, "far from all runs"),
}
REGIONS = {**{name: (boundary,) for name, boundary in BOUNDARIES.items()}, "all": tuple(BOUNDARIES.values())}
OPEN = plain(X)

every_region = pytest.mark.parametrize("region", REGIONS.values(), ids=REGIONS)


def bounded(region, policy):
    model = under(OPEN, [policy])
    outputs = replace(model.model_.outputs, low=np.array([-99.0]), high=np.array([99.0]), policies=np.array(["ignore"]))
    model.model_ = replace(model.model_, region=region, outputs=outputs)
    return model


def flags(region):
    found = np.zeros(ROWS.shape, dtype=bool)
    for boundary in region:
        u = boundary.inputs.forward(ROWS) @ boundary.projection.T
        within = (np.linalg.norm(u[:, None] - boundary.centres, axis=2) <= boundary.radii).any(axis=1)
        found[np.ix_(within == boundary.excludes, boundary.inputs.columns)] = True
    assert 10 < found.any(axis=1).sum() < 190
    return found


@every_region
@pytest.mark.parametrize("policy", ["nan", "clip", "ignore"])
def test_flags_and_the_silent_policies(region, policy):
    model, flagged = bounded(region, policy), flags(region).any(axis=1)
    assert_array_equal(model.out_of_sample(ROWS).inputs, flags(region))
    expected = np.where(flagged & (policy == "nan"), np.nan, bounded((), policy).predict(ROWS))
    assert_allclose(model.predict(ROWS), expected, rtol=1e-12)
    assert_allclose([model.predict(row) for row in ROWS], expected, rtol=1e-12)
    assert_allclose([model.value_and_jacobian(row)[0] for row in ROWS], expected, rtol=1e-12)
    assert_array_equal(np.isnan(model.jacobian(ROWS)[:, 0, 1]), np.isnan(expected))
    assert_array_equal(np.isnan(model.predict_interval(ROWS)[0]), np.isnan(expected))


@pytest.mark.parametrize("boundary", BOUNDARIES.values(), ids=BOUNDARIES)
def test_raise_and_warn_give_the_reason_here_and_in_exported_python(boundary, tmp_path):
    flagged = flags([boundary]).any(axis=1)
    inside, outside = ROWS[~flagged], np.vstack([ROWS[~flagged][:3], ROWS[flagged]])
    for policy, expect, kind in (("raise", pytest.raises, ValueError), ("warn", pytest.warns, UserWarning)):
        model = bounded((boundary,), policy)
        ms.export.to_python(model, tmp_path / "model.py")
        for predict in (model.predict, runpy.run_path(tmp_path / "model.py")["predict"]):
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                predict(inside), predict(inside[0])
            with expect(kind, match=f"row 3 lies {boundary.reason}"):
                predict(outside)
            with expect(kind, match=f"row 0 lies {boundary.reason}"):
                predict(outside[3])


@pytest.mark.parametrize(("precision", "real"), [("double", np.float64), ("float", np.float32)])
def test_c_flags_the_same_rows(precision, real, tmp_path):
    region = REGIONS["all"]
    export = ms.export.to_c(bounded(region, "nan"), tmp_path / "model", precision, X if real is np.float32 else None)
    y, status = run_c(export, "model_predict", ROWS.astype(real), 1)
    assert_array_equal(status & 1, flags(region).any(axis=1))
    assert_array_equal(np.isnan(y[:, 0]), flags(region).any(axis=1))


def test_onnx_flags_the_same_inputs(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    ms.export.to_onnx(bounded(REGIONS["all"], "ignore"), tmp_path / "model.onnx")
    (found,) = runtime.InferenceSession(str(tmp_path / "model.onnx")).run(["inputs_outside"], {"x": ROWS})
    assert_array_equal(found, flags(REGIONS["all"]))


def test_a_clipped_input_is_judged_where_it_is_clipped_to():
    model = under(bounded(REGIONS["levels"], "clip"), ["clip"])
    assert_array_equal(model.predict([2000.0, 2, 2]), model.predict([2001.0, 2, 2]))
    both = replace(BOUNDARIES["levels"], inputs=LEVELS.joined([LEVELS, PLANE]), projection=np.eye(1, 3))
    assert_array_equal(bounded((both,), "clip").out_of_sample([2000.0, 2, 2]).inputs, [True, False, False])


def test_a_region_is_stored(tmp_path):
    model = bounded(REGIONS["all"], "warn")
    model.settings_ = Settings()
    model.save(tmp_path)
    loaded = ms.load(tmp_path)
    assert_array_equal(loaded.out_of_sample(ROWS).inputs, flags(REGIONS["all"]))
    assert [boundary.reason for boundary in loaded.model_.region] == [b.reason for b in REGIONS["all"]]


def test_pieces_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="'between two levels' do not fit"):
        replace(BOUNDARIES["levels"], radii=np.ones(3))
