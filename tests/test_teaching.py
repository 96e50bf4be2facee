"""Heads that narrow formats cannot serve as they are, and the small stacks that they teach."""

import warnings
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import onnxruntime
import pytest
from exported import calibration, estimator, plain, run_c, transform
from numpy.testing import assert_allclose, assert_array_equal
from test_gate import PROBLEMS

import mlsurrogate as ms
from mlsurrogate.core import Network, Normalizer, Transform
from mlsurrogate.export import to_c, to_onnx
from mlsurrogate.graph import dense
from mlsurrogate.model import Boundary, Field, Head, Member, Stack, Sum
from mlsurrogate.model.teaching import draw_rows, taught

pytestmark = [
    pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning"),
    pytest.mark.filterwarnings("error::mlsurrogate.export.PrecisionWarning"),
]

X = np.random.default_rng(0).uniform(1, 3, (60, 3))
FRESH = np.random.default_rng(1).uniform(X.min(axis=0), X.max(axis=0), (500, 3))
START = replace(transform(range(3), ["direct"] * 3, 0, 1), normalizer=Normalizer.fit(X))


@dataclass(frozen=True, eq=False)
class Bumps(Member):
    """Wide Gaussians of the first two entries. Like a precise Gaussian process's, their weights are huge and cancel."""

    kind = "bumps"
    centres: np.ndarray
    weights: np.ndarray
    reads = np.array([True, True, False])
    outputs = property(lambda self: len(self.weights))
    n_links = property(lambda self: self.weights.size)

    @classmethod
    def through(cls, labels):
        centres = START.forward(X)[:, :2]
        kernel = np.exp(-((centres[:, None] - centres) ** 2).sum(axis=2) / 20)
        return cls(centres, np.linalg.solve(kernel + 1e-13 * np.eye(len(X)), labels).T)

    def mean(self, n):
        squares = dense(n[:2], -2 * self.centres, (self.centres**2).sum(axis=1)) + np.square(n[:2]).across("sum")
        return dense(np.exp(squares / -20.0), self.weights)

    def __str__(self):
        return "bumps"


def response(x):
    return np.sin(2 * x[:, :1]) * x[:, 1:2] + np.cos(3 * x[:, 1:2])


def head_of(member, slots, scale=1.0):
    return Head.of(START, (member,), transform(slots, ["direct"] * len(slots), 0, scale), calibration(len(slots)))


def claiming(model, error):
    report = model.model_.report
    claimed = np.full(len(report.error), error)
    model.model_ = replace(model.model_, report=replace(report, error=claimed, rmse=claimed))
    return model


@cache
def single(error=1e-2):
    return claiming(estimator(X, [head_of(Bumps.through(response(X)), [0])], 1, flat=True), error)


def missed(got, model, x=FRESH):
    wanted = model.predict(x)
    return np.sqrt(np.mean((np.reshape(got, wanted.shape) - wanted) ** 2) / wanted.var(axis=0).mean())


def student_of(model, floor=0.0):
    return taught(model.model_, [0], draw_rows(model.model_, 3000), floor)


def test_a_student_grows_only_until_it_is_well_within_the_teachers_error():
    rough, fine = single(0.05), single(0.001)
    small, large = student_of(rough), student_of(fine)
    assert missed(small.predict(FRESH), rough) < 0.05 / 4
    assert missed(large.predict(FRESH), fine) < 0.001 / 4
    assert small.n_links < large.n_links < 400
    assert student_of(fine, floor=0.01).n_links == small.n_links
    assert_array_equal(student_of(rough).predict(FRESH), small.predict(FRESH))
    assert large.heads[0].mixture.reads.tolist() == [True, True, False]


def test_a_linear_teacher_gets_a_linear_student():
    parts = tuple(Stack.measured(Network.random(3, [1], rng=seed), START.forward(X)) for seed in (0, 1))
    model = estimator(X, [head_of(Sum(parts), [0])], 1, flat=True)
    assert student_of(model).n_links == 4
    assert missed(ms.quantize(model, 24).predict(FRESH), model) < 1e-6


def test_a_head_that_reads_nothing_is_taught_too():
    constant = Stack.measured(Network.random(0, [1]).with_weights(np.array([1.5])), np.empty((1, 0)))
    nothing = replace(head_of(Sum((constant, constant)), [0]), inputs=START.select(np.arange(0)))
    assert_allclose(ms.quantize(estimator(X, [nothing], 1)).predict(FRESH), 3, rtol=1e-6)


def test_rows_are_spread_under_each_map_and_start_with_the_users():
    x = 10 ** (2 * X)
    start = transform(range(3), ["log", "direct", "direct"], 0, 1)
    start = replace(start, normalizer=Normalizer.fit(start.mapped(x)))
    stack = Stack.measured(Network.random(3, [1]), start.forward(x))
    model = estimator(x, [replace(head_of(stack, [0]), inputs=start)], 1).model_
    rows = draw_rows(model, 2000)
    assert len(rows) == 2000
    assert not model.out_of_sample(rows).inputs.any()
    assert np.median(rows[:, 0]) == pytest.approx(np.sqrt(x[:, 0].min() * x[:, 0].max()), rel=0.3)
    assert np.median(rows[:, 1]) == pytest.approx(x[:, 1].max() / 2, rel=0.1)
    assert_array_equal(np.sort(draw_rows(model, 2000, x)[: len(x)], axis=0), np.sort(x, axis=0))


@pytest.mark.parametrize("x", [None, X[:10]], ids=["no rows", "few rows"])
def test_quantize_teaches_and_reports_the_loss_against_the_original(x):
    model = single()
    quantized = ms.quantize(model, 12, x=x)
    assert missed(quantized.predict(FRESH), model) < 0.004
    if x is None:
        assert quantized.report_.loss.overall == pytest.approx(missed(quantized.predict(FRESH), model), rel=0.3)
    else:
        assert_allclose(quantized.report_.loss.differences[:, 0], quantized.predict(x) - model.predict(x), atol=1e-5)


def test_a_taught_model_is_stored_and_says_so(tmp_path):
    quantized = ms.quantize(single(0.1))
    quantized.save(tmp_path / "pump")
    loaded = ms.load(tmp_path / "pump")
    assert_array_equal(loaded.predict(FRESH), quantized.predict(FRESH))
    assert "stands in for 1 head" in repr(loaded.report_)


def test_a_target_error_holds_the_student_closer_than_the_teachers_error_would():
    model = single(0.1)
    assert missed(ms.quantize(model, target_error=4e-3, correct=False).predict(FRESH), model) < 5e-3


def test_float32_writes_a_student_for_a_head_whose_weights_cancel(tmp_path):
    model, narrow = single(), FRESH.astype(np.float32)
    assert np.abs(model.model_.heads[0].members[0].weights).max() > 1e7
    c, graph = to_c(model, tmp_path / "pump", "float"), to_onnx(model, tmp_path / "pump.onnx", "float32")
    session = onnxruntime.InferenceSession(str(graph.files[0]))
    for export, got in ((c, run_c(c, "pump_predict", narrow, 1)[0]), (graph, session.run(["y"], {"x": narrow})[0])):
        assert missed(got, model) < 0.01 / 4
        assert export.loss.overall == pytest.approx(missed(got, model), rel=0.3)


def test_float32_keeps_the_heads_that_it_can_serve(tmp_path):
    stack = Stack.measured(Network.random(3, [30, 1]), START.forward(X))
    model = claiming(estimator(X, [head_of(stack, [0]), head_of(Bumps.through(response(X)), [1])], 2), 0.05)
    kept, replaced = to_c(model, tmp_path / "pump", "float").loss.error
    assert kept < 1e-6 < 1e-4 < replaced < 0.05 / 4


def test_the_lesser_coefficients_of_a_field_get_smaller_students():
    member = Bumps.through(response(X))
    heads = [head_of(member, [30 + k], scale) for k, scale in enumerate([1, 1e-3])]
    basis = np.array([np.ones(30), np.linspace(-1, 1, 30)])
    field = Field(basis, transform(range(30), ["direct"] * 30, 0, 1), calibration(30))
    model = claiming(estimator(X, heads, 30, field), 0.01)
    quantized = ms.quantize(model, 12)
    leading, lesser = quantized.model_.heads
    assert missed(quantized.predict(FRESH), model) < 0.004
    assert lesser.n_links < leading.n_links / 2


def test_many_outputs_of_one_head_are_taught_together():
    labels = np.column_stack([np.sin(X[:, 0] + k / 3 * X[:, 1]) for k in range(6)])
    model = claiming(estimator(X, [head_of(Bumps.through(labels), range(6))], 6), 0.05)
    assert missed(student_of(model).predict(FRESH), model) < 0.05 / 4


def test_a_classifiers_student_keeps_its_probabilities():
    logits = np.column_stack([response(X), -response(X), X[:, 0] - 2])
    model = claiming(estimator(X, [head_of(Bumps.through(logits), range(3), 5.0)], 3, classes=np.arange(3)), 0.1)
    quantized = ms.quantize(model, 12)
    assert np.sqrt(np.mean((quantized.predict_proba(FRESH) - model.predict_proba(FRESH)) ** 2)) < 0.025
    assert np.mean(quantized.predict(FRESH) == model.predict(FRESH)) > 0.98


def test_students_keep_to_the_cap_on_links():
    model = claiming(estimator(X, [head_of(Bumps.through(response(X)), [j]) for j in (0, 1)], 2), 1e-4)
    model.settings_ = replace(model.settings_, links_maximum_number=120)
    quantized = ms.quantize(model, 16, correct=False)
    assert 90 < quantized.n_links_ <= 120
    assert missed(quantized.predict(FRESH), model) < 0.02


def test_only_a_stack_that_no_correction_saves_is_replaced(monkeypatch):
    monkeypatch.setattr("mlsurrogate.export.fixed.correction.WORK", 0)  # as for a large network
    n = START.forward(X)
    network = Network.random(3, [40, 1], "sin")
    first, last = network.matrices()
    first *= [0.3, 0.3, 0, 1]
    last[0] = np.linalg.lstsq(
        np.column_stack([np.sin(n @ first[:, :-1].T + first[:, -1]), np.ones(len(X))]), response(X)[:, 0], rcond=None
    )[0]
    sound = Stack.measured(Network.random(3, [5, 1]), n)
    model = claiming(estimator(X, [head_of(Stack.measured(network, n), [0]), head_of(sound, [1])], 2), 0.02)
    quantized = ms.quantize(model)
    assert np.abs(last).max() > 1e4
    assert quantized.report_.taught == 1
    assert quantized.model_.heads[1].n_links == sound.n_links
    assert missed(quantized.predict(FRESH), model) < 0.02


def test_rows_cover_a_region_that_chance_would_never_hit():
    """Six shares that sum to one, and an input that was only run at its two ends."""
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.dirichlet(np.ones(6), 200), rng.choice([2.0, 5.0], 200)])
    shares, level = (Transform.identity(np.array(columns)) for columns in (range(6), [6]))
    region = (
        Boundary(shares, np.ones((1, 6)), np.ones((1, 1)), np.array([1e-12]), False, "off the plane"),
        Boundary(level, np.eye(1), np.array([[2.0], [5.0]]), np.full(2, 1e-12), False, "between the levels"),
    )
    model = plain(x)
    model.model_ = replace(model.model_, region=region)
    rows = draw_rows(model.model_, 1000)
    assert len(rows) == 1000
    assert_allclose(rows[:, :6].sum(axis=1), 1, atol=2e-12)
    assert_allclose(np.abs(rows[:, 6] - 3.5), 1.5, atol=2e-12)
    assert_allclose(rows.std(axis=0), x.std(axis=0), rtol=0.3)
    assert not ms.quantize(model, correct=False).out_of_sample(x).inputs.any()


@pytest.mark.parametrize("name", ["few_rows", "polynomial", "bump", "field"])
def test_whatever_a_default_build_returns_leaves_in_integers_and_in_float32(name, tmp_path):
    x, y, new, _ = PROBLEMS[name](np.random.default_rng(0))
    model = ms.Regressor(effort="fast").fit(x, y)
    new = new[~model.out_of_sample(new).inputs.any(axis=1)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ms.export.PrecisionWarning)  # a model may be more precise than either format
        quantized, export = ms.quantize(model), to_c(model, tmp_path / "pump", "float")
    narrow = run_c(export, "pump_predict", new.astype(np.float32), y[0].size)[0]
    assert missed(quantized.predict(new), model, new) < max(model.report_.overall / 2, 0.015)
    assert missed(narrow, model, new) < max(model.report_.overall / 2, 3e-4)
