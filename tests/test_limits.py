"""The limits of an output transform hold in predictions, Jacobians, intervals, files and every export."""

import runpy
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from exported import field, inner, run_c, under
from judge import plainly
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.model import Calibration
from mlsurrogate.model.parts import COVERAGES

FREE, X = field()
FREE = under(FREE, ["ignore"])
X = inner(X)
Y = FREE.predict(X)
LOW, HIGH = np.quantile(Y, [0.2, 0.8], axis=0)
LOW[2] = -np.inf
LIMITED = [0, 1, 2, *range(4, 12)]  # output 3 has a sign of its own
OUTSIDE = ((Y < LOW) | (Y > HIGH)) & np.isin(np.arange(12), LIMITED)
WANTED = np.where(OUTSIDE, Y.clip(LOW, HIGH), Y)


def limited(part):
    with np.errstate(all="ignore"):
        limits = part.outputs.forward(np.array([LOW, HIGH]))
    limits = np.where(np.isin(part.outputs.columns, LIMITED) & ~np.isnan(limits), limits, [[-np.inf], [np.inf]])
    calibration = Calibration(np.full(len(part.outputs), 0.05), 2 * COVERAGES)
    return replace(part, outputs=replace(part.outputs, limits=limits), calibration=calibration)


@pytest.fixture(scope="module")
def model():
    wrapper = under(FREE, ["ignore"])
    heads = list(wrapper.model_.heads)
    heads[1] = limited(heads[1])
    wrapper.model_ = replace(wrapper.model_, heads=tuple(heads), field=limited(wrapper.model_.field))
    return wrapper


def test_predictions_slopes_and_intervals_stop_at_the_limits(model):
    assert_allclose(model.predict(X), WANTED, rtol=1e-10)
    assert_allclose([model.predict(row) for row in X], WANTED, rtol=1e-10)
    assert_allclose(plainly(model.model_, X), WANTED, rtol=1e-10)
    slopes = np.where(OUTSIDE[..., None], 0, FREE.jacobian(X))
    assert_allclose(model.jacobian(X), slopes, rtol=1e-9)
    assert_allclose([model.jacobian(row) for row in X], slopes, rtol=1e-9)
    low, high = model.predict_interval(X)
    assert_allclose(high.max(axis=0)[LIMITED], HIGH[LIMITED], rtol=1e-10)
    assert_allclose(low.min(axis=0)[4:], LOW[4:], rtol=1e-10)


def test_limits_are_stored_and_checked(model, tmp_path):
    model.save(tmp_path)
    assert_array_equal(ms.load(tmp_path).predict(X), model.predict(X))
    path = tmp_path / "model.toml"
    path.write_text(path.read_text().replace("-inf", "inf", 1))
    with pytest.raises(ms.ModelFileError, match="no number between"):
        ms.load(tmp_path)


def test_every_export_keeps_the_limits(model, tmp_path):
    got, _ = run_c(ms.export.to_c(model, tmp_path / "pump"), "pump_predict", X, 12)
    assert_allclose(got, WANTED, rtol=1e-10)
    ms.export.to_python(model, tmp_path / "pump.py")
    assert_allclose(runpy.run_path(tmp_path / "pump.py")["predict"](X), WANTED, rtol=1e-10)
    ms.export.to_onnx(model, tmp_path / "pump.onnx")
    assert_allclose(onnxruntime.InferenceSession(tmp_path / "pump.onnx").run(None, {"x": X})[0], WANTED, rtol=1e-10)
    assert_allclose(ms.quantize(model, bits=20, correct=False).predict(X), WANTED, rtol=1e-3, atol=1e-4)
