"""Processes, polynomials and selections in a model: predictions, Jacobians, intervals, storage and exports."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from exported import estimator, run_c, transform
from numpy.testing import assert_allclose, assert_array_equal
from textbook import COVARIANCES, kriging, trend

import mlsurrogate as ms
from mlsurrogate.model import Calibration, Head, Polynomial, Process, Selection
from mlsurrogate.model.parts import COVERAGES
from mlsurrogate.training import process

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (60, 3))
INPUTS = transform([0, 1, 2], ["log", "direct", "direct"], np.array([0.3, 2, 2]), np.array([0.15, 0.6, 0.6]))
ENDING = transform([0, 1], ["direct", "log"], 0.5, 0.3)
N = INPUTS.forward(X)
CENTRES = 20  # the first rows of X


def a_process(name, linear=False, entries=(0, 1, 2)):
    """The member, and its mean and variance by hand."""
    entries = list(entries)
    covariance, n = COVARIANCES[name].of_inputs(entries), N[:CENTRES, entries]
    y = np.column_stack([np.sin(n[:, 0]) + n[:, -1], n.prod(axis=1)])
    member = Process.solved(covariance, n, process.solve(covariance, n, y, np.linspace(0.5, 2, 20), trend(n, linear)))

    def by_hand(rows):
        mean, share = kriging(covariance, n, y, member.nuggets, linear, rows)
        return mean, np.outer(share, member.amplitudes)

    return member, by_hand


def a_polynomial(terms):
    terms = np.array(terms)
    centre, reach = np.full(terms.shape[1], -0.1), np.linspace(2.2, 2.6, terms.shape[1])
    coefficients, samples, noise = RNG.normal(size=(len(terms), 2)), RNG.normal(size=(5, len(terms))), [0.01, 0.04]

    def by_hand(rows):
        values = np.cos(terms * np.arccos((rows - centre) / reach)[:, None]).prod(axis=2)
        return values @ coefficients, np.outer(((values @ samples.T) ** 2).mean(axis=1), noise)

    return Polynomial(centre, reach, terms, coefficients, samples, np.array(noise)), by_hand


def selected(entries, member, by_hand):
    return Selection(np.array(entries), 3, member), lambda rows: by_hand(rows[:, entries])


ENSEMBLES = {
    "gaussian": [a_process("gaussian")],
    "matern52 warp trend": [a_process("matern52 warp", linear=True)],
    "matern32": [a_process("matern32")],
    "matern32 product warp": [a_process("matern32 product warp")],
    "polynomial": [a_polynomial([[0, 0, 0], [1, 2, 1], [0, 0, 1], [13, 0, 0], [0, 4, 3], [0, 40, 0]])],
    "polynomial with an idle input": [a_polynomial([[0, 0, 0], [0, 0, 1], [2, 0, 0]])],
    "constant": [a_polynomial([[0, 0, 0]])],
    "selections": [
        selected([2, 0], *a_process("matern52 product", linear=True, entries=(2, 0))),
        selected([1], *a_polynomial([[0], [3]])),
        a_process("gaussian product"),
    ],
}


@pytest.fixture(scope="module", params=ENSEMBLES)
def case(request):
    """A model, and a function from physical rows to its outputs and the ends of their 80% intervals."""
    members, formulas = zip(*ENSEMBLES[request.param])
    head = Head.of(INPUTS, members, ENDING, Calibration(np.array([0.05, 0.1]), 2 * COVERAGES))

    def by_hand(x):
        means, variances = np.swapaxes([formula(INPUTS.forward(x)) for formula in formulas], 0, 1)
        half_width = 1.6 * np.sqrt(np.array([0.05, 0.1]) ** 2 + variances.mean(axis=0) + means.var(axis=0))
        return [ENDING.inverse(means.mean(axis=0) + side * half_width) for side in (0, -1, 1)]

    return estimator(X, [head], 2), by_hand


@pytest.mark.parametrize("rows", [slice(1), slice(CENTRES, CENTRES + 3), slice(60)], ids=["a centre", "three", "all"])
def test_predictions_jacobians_and_intervals(case, rows):
    (model, by_hand), x = case, X[rows]
    y, slopes = model.value_and_jacobian(x)
    assert_allclose([model.predict(x), y], [by_hand(x)[0]] * 2, atol=1e-9)
    measured = [(by_hand(x + step)[0] - by_hand(x - step)[0]) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_allclose(slopes, np.transpose(measured, (1, 2, 0)), rtol=1e-5, atol=1e-5)
    assert_allclose(model.predict_interval(x, 0.8), by_hand(x)[1:], atol=1e-8)


def test_a_stored_model_answers_as_before(case, tmp_path):
    model, _ = case
    model.save(tmp_path)
    loaded = ms.load(tmp_path)
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert_array_equal(loaded.jacobian(X), model.jacobian(X))
    assert (loaded.n_links_, str(loaded.model_.heads[0].mixture)) == (
        model.n_links_,
        str(model.model_.heads[0].mixture),
    )


def test_c(case, tmp_path):
    model, by_hand = case
    assert_allclose(run_c(ms.export.to_c(model, tmp_path / "toy"), "toy_predict", X, 2)[0], by_hand(X)[0], atol=1e-9)


def test_python(case, tmp_path):
    model, by_hand = case
    ms.export.to_python(model, tmp_path / "toy.py")
    assert_allclose(runpy.run_path(tmp_path / "toy.py")["predict"](X), by_hand(X)[0], atol=1e-9)


def test_onnx(case, tmp_path):
    (model, by_hand), runtime = case, pytest.importorskip("onnxruntime")
    ms.export.to_onnx(model, tmp_path / "toy.onnx")
    (y,) = runtime.InferenceSession(str(tmp_path / "toy.onnx")).run(["y"], {"x": X})
    assert_allclose(y, by_hand(X)[0], atol=1e-9)


PROCESS, POLYNOMIAL = ENSEMBLES["gaussian"][0][0], ENSEMBLES["polynomial"][0][0]
DAMAGED = {
    "no kernel": replace(PROCESS, covariance=replace(PROCESS.covariance, kernel="cubic")),
    "positive nuggets": replace(PROCESS, nuggets=0 * PROCESS.nuggets),
    "linear trend": replace(PROCESS, coefficients=np.ones((2, 2))),
    "constant first": replace(POLYNOMIAL, terms=POLYNOMIAL.terms[::-1]),
    "degrees up to": replace(POLYNOMIAL, terms=10**6 * POLYNOMIAL.terms),
    "entry that its head lacks": Selection(np.array([0, 1, 3]), 3, PROCESS),
}


@pytest.mark.parametrize("complaint", DAMAGED)
def test_a_stored_member_whose_pieces_do_not_fit_is_refused(complaint, tmp_path, monkeypatch):
    damaged = DAMAGED[complaint]
    sound = {Process: PROCESS, Polynomial: POLYNOMIAL, Selection: Selection(np.arange(3), 3, PROCESS)}[type(damaged)]
    model = estimator(X, [Head.of(INPUTS, [sound], ENDING, Calibration(np.ones(2), COVERAGES))], 2)
    stored = damaged.stored()
    monkeypatch.setattr(type(damaged), "stored", lambda self: stored)
    model.save(tmp_path)
    with pytest.raises(ms.ModelFileError, match=complaint):
        ms.load(tmp_path)
