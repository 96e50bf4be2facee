"""Kinds of member that the package does not know get storage, derivatives, intervals and exports all the same."""

import pickle
import runpy
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
from exported import MODELS, estimator, run_c, transform
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.core import Network, warp
from mlsurrogate.data import Settings
from mlsurrogate.export import c_code, onnx_file, python_file
from mlsurrogate.graph import Function, argument, dense, elementwise, jacobian, join
from mlsurrogate.model import MEMBERS, Calibration, Head, Member, Selection, Stack, Sum, describe
from mlsurrogate.model.parts import COVERAGES

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (60, 3))
INPUTS = transform([0, 1, 2], ["log", "direct", "direct"], np.array([0.3, 2, 2]), np.array([0.15, 0.6, 0.6]))
N = INPUTS.forward(X)
RATES = np.array([0.3, 0, -0.2])


def matern(r2):
    return (np.sqrt(3 * r2) + 1) * np.exp(-np.sqrt(3 * r2))


MATERN = elementwise("toy_matern", matern, slope=lambda r2: -1.5 * np.exp(-np.sqrt(3 * r2)))


@dataclass(frozen=True, eq=False)
class Bumps(Member):
    """Radial functions, whose variance grows away from their centres."""

    kind: ClassVar[str] = "bumps"
    centres: np.ndarray
    heights: np.ndarray

    reads = property(lambda self: np.ones(self.centres.shape[1], dtype=bool))
    outputs = property(lambda self: len(self.heights))
    n_links = property(lambda self: self.heights.size)

    def __str__(self):
        return f"{len(self.centres)} bumps"

    def _bumps(self, n):
        u, c = warp(n, RATES), self.centres
        squares = dense(join([u, np.square(u)]), np.hstack([-2 * c, np.ones_like(c)]), (c**2).sum(axis=1))
        return MATERN(np.maximum(squares, 0.0))

    def mean(self, n):
        return dense(self._bumps(n), self.heights)

    def variance(self, n):
        return (len(self.centres) - np.square(self._bumps(n)).across("sum")) * np.full(self.outputs, 1e-3)

    def stored(self):
        return {"centres": self.centres, "heights": self.heights.tolist()}

    @classmethod
    def restored(cls, stored, inputs, outputs):
        centres = stored.array("centres", (-1, inputs))
        return cls(centres, stored.array("heights", (outputs, len(centres))))

    def by_hand(self, n):
        bumps = matern(((warp(n, RATES)[:, None] - self.centres) ** 2).sum(axis=2))
        return bumps @ self.heights.T, 1e-3 * (len(self.centres) - (bumps**2).sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Formula(Member):
    """Any formula of one output."""

    formula: object
    kind = "formula"
    reads, outputs, n_links = np.ones(3, dtype=bool), 1, 0

    def mean(self, n):
        return self.formula(n)


def stack(seed):
    network = Network.random(3, [5, 3, 2], "tanh", seed, skips=2 * seed).warped(RATES)
    return Stack.measured(network, N, 0.01 * RNG.normal(size=(6, network.weights.size)) * network.mask)


BUMPS = Bumps(warp(N[:20], RATES), RNG.normal(size=(2, 20)) / 5)  # rows of X lie right on its centres
NOISE = Bumps(RNG.normal(size=(4, 3)), RNG.normal(size=(2, 4)))
STACKS = stack(1), stack(2)
ENDING = transform([0, 1], ["direct", "log"], 0.5, 0.3)
CALIBRATION = Calibration(np.array([0.05, 0.1]), 2 * COVERAGES, NOISE)
HEAD = Head(INPUTS, (STACKS[0], Sum((BUMPS, STACKS[1]))), np.array([0.3, 0.7]), ENDING, CALIBRATION)
MODEL = estimator(X, [HEAD], 2)
MODEL.settings_ = Settings()


def moments_by_hand(n):
    def of_stack(own):
        network = own.network
        moved = [
            [network.with_weights(network.weights + h * sample)(n) for h in (1e-4, -1e-4)] for sample in own.samples
        ]
        return network(n), np.mean(np.diff(moved, axis=1)[:, 0] ** 2, axis=0) / 4e-8

    first, second = np.array(of_stack(STACKS[0])), [a + b for a, b in zip(of_stack(STACKS[1]), BUMPS.by_hand(n))]
    mean = 0.3 * first[0] + 0.7 * second[0]
    return mean, 0.3 * (first[1] + (first[0] - mean) ** 2) + 0.7 * (second[1] + (second[0] - mean) ** 2)


def by_hand(x):
    return ENDING.inverse(moments_by_hand(INPUTS.forward(x))[0])


@pytest.mark.parametrize("count", [1, 3, 60])
def test_predictions_jacobians_and_intervals(count):
    x = X[:count]
    y, slopes = MODEL.value_and_jacobian(x)
    assert_allclose([MODEL.predict(x), y], [by_hand(x)] * 2, rtol=1e-12)
    measured = [(by_hand(x + step) - by_hand(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_allclose(slopes, np.transpose(measured, (1, 2, 0)), atol=1e-6)
    mean, variance = moments_by_hand(N[:count])
    half_width = 1.6 * np.sqrt((CALIBRATION.floor * np.exp(NOISE.by_hand(N[:count])[0])) ** 2 + variance)
    assert_allclose(MODEL.predict_interval(x, 0.8), [ENDING.inverse(mean + s * half_width) for s in (-1, 1)], rtol=1e-7)
    assert_allclose(CALIBRATION.half_width(variance, 0.8, N[:count]), half_width)


def test_moments_and_samples_on_arrays():
    assert_allclose(HEAD.mixture.moments(N), moments_by_hand(N), rtol=1e-7)
    assert_allclose((HEAD.mixture.deviations(N) ** 2).sum(axis=2), moments_by_hand(N)[1], rtol=1e-7)


def test_a_prediction_never_asks_for_a_variance(monkeypatch):
    monkeypatch.delattr(Bumps, "variance")
    monkeypatch.delattr(Member, "variance")
    assert_allclose(replace(MODEL.model_).with_jacobian(X)[0], by_hand(X))


def test_a_kind_is_stored_once_the_table_lists_it(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="Bumps cannot be saved"):
        MODEL.save(tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(MEMBERS, Bumps.kind, Bumps)
        MODEL.save(tmp_path)
        loaded = ms.load(tmp_path)
    for model in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_array_equal(model.predict_interval(X), MODEL.predict_interval(X))
    with pytest.raises(ms.ModelFileError, match="'bumps'"):
        ms.load(tmp_path)


def test_it_is_exported(tmp_path):
    y, _ = run_c(ms.export.to_c(MODEL, tmp_path / "toy"), "toy_predict", X, 2)
    assert_allclose(y, by_hand(X), rtol=1e-12)
    ms.export.to_python(MODEL, tmp_path / "toy.py")
    assert_allclose(runpy.run_path(tmp_path / "toy.py")["predict"](X), by_hand(X), rtol=1e-12)
    runtime = pytest.importorskip("onnxruntime")
    ms.export.to_onnx(MODEL, tmp_path / "toy.onnx")
    assert_allclose(
        runtime.InferenceSession(str(tmp_path / "toy.onnx")).run(["y"], {"x": X})[0], by_hand(X), rtol=1e-12
    )


def test_it_is_drawn_and_guides_suggestions():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    ax = ms.plots.network(MODEL, member=1)
    assert "sum(20 bumps, 3-5-3-2 tanh with skips)" in [label.get_text() for label in ax.get_xticklabels()]
    pyplot.close(ax.figure)
    alone = estimator(X, [Head.of(INPUTS, [BUMPS], ENDING, CALIBRATION)], 2)
    new = ms.analysis.suggest_samples(alone, X, alone.predict(X), 8)
    assert len(np.unique(new, axis=0)) == 8
    assert np.median(BUMPS.moments(INPUTS.forward(new))[1]) > np.quantile(BUMPS.moments(N)[1], 0.75)


def test_a_stack_behind_a_selection_is_drawn_with_its_own_inputs():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    inner = Stack.measured(Network.random(2, [4, 2]), N[:, :2])
    model = estimator(X, [Head.of(INPUTS, [Selection(np.array([2, 0]), 3, inner)], ENDING, CALIBRATION)], 2)
    ax = ms.plots.network(model)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2 inputs", "4 tanh", "2 linear"]
    assert [text.get_text() for text in ax.texts[:2]] == ["x2", "log(x0)"]
    pyplot.close(ax.figure)


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-17, reason="the truth needs more digits than a double has")
@pytest.mark.parametrize("count", [1, 4, 60])
def test_large_weights_that_cancel_lose_no_more_digits_than_plainly(count):
    centres = RNG.normal(size=(150, 3))
    heights = np.linalg.solve(
        np.exp(-((centres[:, None] - centres) ** 2).sum(axis=2) / 30), np.sin(centres.sum(axis=1))
    )

    def gaussians(n):
        squares = dense(join([n, np.square(n)]), np.hstack([-2 * centres, 0 * centres + 1]), (centres**2).sum(axis=1))
        return dense(np.exp(np.maximum(squares, 0.0) / -30), heights[None])

    member, ending = Formula(gaussians), transform([0], ["direct"], 0, 1)
    model = estimator(X, [Head.of(INPUTS, [member], ending, CALIBRATION)], 1).model_
    truth = np.exp(-((N.astype(np.longdouble)[:, None] - centres) ** 2).sum(axis=2) / 30) @ heights[:, None]
    compiled = np.vstack([model.raw(x) for x in X.reshape(-1, count, 3)])
    assert np.abs(heights).max() > 1e7
    assert np.std(compiled - truth) < 2 * np.std(member(N) - truth)


def test_an_operation_that_a_pass_lacks_is_named(tmp_path):
    member = Formula(lambda n: np.arctan(n[0]) + n[1])
    model = estimator(X, [Head.of(INPUTS, [member], transform([0], ["direct"], 0, 1), CALIBRATION)], 1)
    assert_allclose(model.predict(X)[:, 0], np.arctan(N[:, 0]) + N[:, 1])
    with pytest.raises(NotImplementedError, match="'arctan' has no derivative"):
        model.jacobian(X)
    with pytest.raises(NotImplementedError, match="'arctan', which cannot be written as C"):
        ms.export.to_c(model, tmp_path / "toy")
    pytest.importorskip("onnx")
    with pytest.raises(NotImplementedError, match="'arctan', which cannot be written as ONNX"):
        ms.export.to_onnx(model, tmp_path / "toy.onnx")


@pytest.mark.parametrize("outputs", [1, 2, 5])
def test_products_of_taken_columns_are_differentiated_in_either_direction(outputs):
    weights, n = RNG.normal(size=(outputs, 6)), argument("n", 3)
    powers = join([n, n * n, n * n * n])
    terms = powers[[0, 0, 4, 8, 3, 0]] * powers[[1, 4, 4, 2, 7, 0]] / np.square(n).across("sum")
    y = dense(terms, weights)
    graph = Function("f", n, {"y": y, "slopes": jacobian(y, n)})
    measured = [(graph.run(N + step)[0] - graph.run(N - step)[0]) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_allclose(graph.run(N)[1].reshape(-1, outputs, 3), np.transpose(measured, (1, 2, 0)), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("weights", [[0.5], [0.5, 0.6], [1.5, -0.5], [np.nan, 1]])
def test_weights_that_are_no_shares_are_refused(weights):
    with pytest.raises(ValueError, match="sum to 1"):
        replace(HEAD, weights=np.array(weights))


@pytest.mark.parametrize("name", ["toy", *MODELS])
def test_the_writers_write_jacobians_and_intervals(name, tmp_path):
    model, x = (MODEL, X) if name == "toy" else MODELS[name]()
    built, x = model.model_, x[:9]
    whole = describe(built, jacobian=True, coverage=0.9)
    graph = Function("all", whole.input, {"y": join(whole.results[key] for key in ("jacobian", "low", "high"))})
    expected = np.hstack([built.with_jacobian(x)[1].reshape(len(x), -1), *built.interval(x, 0.9)])
    close = {"rtol": 1e-9, "atol": 1e-12}

    writer = c_code.CWriter("toy")
    writer.add(graph, "static void toy_all(const double *in, double *out)")
    (tmp_path / "toy.h").write_text(
        f"#include <math.h>\n#include <stdint.h>\n{writer.text()}\n"
        "static int call(const double *in, double *out) { toy_all(in, out); return 0; }\n"
    )
    export = ms.export.Export((tmp_path / "toy.h",), None)
    assert_allclose(run_c(export, "call", x, expected.shape[1])[0], expected, **close)

    writer, scope = python_file._Python(), {"np": np}
    exec("\n".join([*map(writer.define, graph.family()), writer.declarations()]), scope)
    with np.errstate(all="ignore"):
        assert_allclose(scope["all"](x.T).T, expected, **close)

    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(onnx_file._Graph(onnx, np.float64).whole(graph).SerializeToString())
    assert_allclose(session.run(None, {"x": x})[0], expected, **close)
