"""Linear relations among the outputs are found in the runs, and kept by every prediction."""

import runpy
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from exported import run_c
from numpy.testing import assert_allclose, assert_array_equal
from toys import NEW, X, error, inputs, small, two_outputs

import mlsurrogate as ms
from mlsurrogate.core import softmax
from mlsurrogate.model.relations import Relations

ATOMS = np.array([[2, 0, 2, 1, 0], [0, 2, 1, 1, 1]])  # of H and O in H2, O2, H2O, OH and O
FAR = inputs(300, seed=2, low=-1, high=2)


def shares(x):
    """The last spans decades."""
    a, b, c = x.T
    return softmax(np.column_stack([np.sin(4 * a), 3 * b * c, 2 * a - b, -25 * c * a]))


def moles(x):
    water, hydroxyl, oxygen = 0.2 * shares(x)[:, 1:].T
    return np.column_stack([1 - water - hydroxyl / 2, 0.7 - (water + hydroxyl + oxygen) / 2, water, hydroxyl, oxygen])


def rough(y, **settings):
    return small(y.shape[1], out_of_sample="ignore", **settings).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return rough(np.column_stack([shares(X), two_outputs(X)[:, 0]]))


@pytest.mark.parametrize("maptype", ["auto", "direct", "log"])
@pytest.mark.parametrize("digits", [17, 6])
def test_shares_sum_to_one_and_stay_positive_even_far_outside(maptype, digits):
    y = np.char.mod(f"%.{digits}g", shares(X)).astype(float)
    built = rough(y, outputs=[ms.Column(name, maptype) for name in "abcd"], trainer=ms.Adam(iterations=100))
    for x in (NEW, FAR):
        got = built.predict(x)
        assert_allclose(got.sum(axis=1), 1, rtol=1e-14)
        assert got.min() > 0
    assert "relation among a, b, c, d" in str(built.report_)


def test_several_relations_hold_together_and_cost_no_accuracy():
    built = ms.Regressor(effort="fast", out_of_sample="ignore").fit(X[:50], moles(X[:50]))
    got = built.predict(NEW)
    assert_allclose(got @ ATOMS.T, np.tile([2, 1.4], (len(NEW), 1)), rtol=1e-13)
    assert_allclose([built.predict(row) for row in NEW[:20]], got[:20], rtol=1e-6)
    free = replace(built.model_, relations=None)
    assert np.abs(free.predict(NEW) @ ATOMS.T - [2, 1.4]).max() > 1e-5
    assert error(got[:, :4], moles(NEW)[:, :4]) < 1.1 * error(free.predict(NEW)[:, :4], moles(NEW)[:, :4])


def test_a_total_of_signed_parts_of_very_different_size():
    parts = two_outputs(X) - [1, 0]
    got = rough(np.column_stack([parts, parts @ [np.pi, -1]])).predict(NEW)
    assert_allclose(got[:, 2], got[:, :2] @ [np.pi, -1], rtol=0, atol=1e-10)


def test_no_relation_is_found_where_there_is_none():
    spikes = np.exp(-200 * np.abs(X[:, :1] - 0.5) ** 0.3 * [1, 1.1])  # both are nearly all in one row
    nearly = shares(X) * (1 + 1e-3 * np.random.default_rng(0).normal(size=(len(X), 4)))
    for y in (spikes, nearly, two_outputs(X), two_outputs(X)[:2], np.column_stack([X, np.ones(len(X))])):
        assert Relations.found(y, y * 1.1 + 0.1, np.ones(y.shape[1])) is None


def test_slopes_and_intervals_follow(model):
    slopes = model.jacobian(NEW)
    assert_allclose(slopes[:, :4].sum(axis=1), 0, atol=1e-12)
    measured = [(model.predict(NEW + step) - model.predict(NEW - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_allclose(slopes, np.moveaxis(measured, 0, 2), atol=1e-7)
    low, high = model.predict_interval(NEW)
    assert (low <= model.predict(NEW) + 1e-15).all() and (model.predict(NEW) <= high + 1e-15).all()


def test_files_and_exports_keep_them(model, tmp_path):
    y = model.predict(NEW)
    model.save(tmp_path / "model")
    assert_array_equal(ms.load(tmp_path / "model").predict(NEW), y)
    assert_allclose(run_c(ms.export.to_c(model, tmp_path / "pump"), "pump_predict", NEW, 5)[0], y, rtol=1e-9)
    ms.export.to_python(model, tmp_path / "pump.py")
    assert_allclose(runpy.run_path(tmp_path / "pump.py")["predict"](NEW), y, rtol=1e-9)
    ms.export.to_onnx(model, tmp_path / "pump.onnx", "float32")
    got = onnxruntime.InferenceSession(tmp_path / "pump.onnx").run(None, {"x": NEW.astype(np.float32)})[0]
    assert_allclose(got, y, atol=1e-5)
    coarse = ms.export.to_c(ms.quantize(model, bits=16), tmp_path / "coarse")
    got = run_c(coarse, "coarse_predict_physical", NEW, 5)[0]
    assert_allclose(got[:, :4].sum(axis=1), 1, rtol=1e-14)
    assert_allclose(got, y, atol=2e-3)


def test_the_report_measures_the_outputs_as_they_are_served():
    """Each head misses in its own way, but the relations leave all three outputs the same miss."""
    x = X[:40]
    hard = np.sin(9 * x[:, 0] * x[:, 1] + 5 * x[:, 2]) * 1e-3
    model = ms.Regressor(effort="fast").fit(x, np.column_stack([hard, 1 - hard, 2 * hard]))
    assert model.model_.relations is not None
    assert_allclose(model.report_.error, model.report_.error[0], rtol=1e-3)
