"""The GPU path, on a stand-in for CuPy whose arrays refuse to mix with the host's."""

import pickle
import sys

import numpy as np
import pytest
import strict_cupy
from numpy.testing import assert_allclose

import mlsurrogate as ms
from mlsurrogate.core import ACTIVATIONS, CrossEntropy, Logistic, Network, SquaredError
from mlsurrogate.core.devices import device
from mlsurrogate.training import TRAINERS, Samples
from mlsurrogate.training.cholesky import Cholesky

X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
LABELS = np.digitize(X[:, 0] + X[:, 1] ** 2, [0, 0.6])
TARGETS = {
    SquaredError: np.column_stack([Y, Y**2]),
    CrossEntropy: np.eye(3)[LABELS],
    Logistic: (Y > 0)[:, None] * 1.0,
}


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", strict_cupy)
    monkeypatch.setitem(sys.modules, "cupyx", strict_cupy.cupyx)
    strict_cupy.products.clear()
    return strict_cupy


def assert_trained_on(cupy, card):
    """On no other card, and with far more work than the products that check the libraries."""
    assert set(cupy.products) == {card}
    assert cupy.products[card] > 2000


@pytest.mark.parametrize(
    "misuse",
    [
        lambda cp, a: a + np.ones((2, 2)),
        lambda cp, a: np.ones((2, 2)) * a,
        lambda cp, a: np.ones((2, 2)) @ a,
        lambda cp, a: np.exp(a),
        lambda cp, a: np.asarray(a),
        lambda cp, a: cp.add(a, [1, 2]),
        lambda cp, a: cp.exp(a, np.ones((2, 2))),
        lambda cp, a: cp.exp(a, where=True),
        lambda cp, a: cp.exp(a, a, out=a),
        lambda cp, a: cp.errstate,
        lambda cp, a: cp.matmul(a, a, cp.empty((2, 2))),
        lambda cp, a: cp.matmul(x1=a, x2=a),
        lambda cp, a: cp.where(np.eye(2) > 0, a, a),
        lambda cp, a: cp.asarray(["a"]),
        lambda cp, a: a.fill(a[0, :1]),
        lambda cp, a: a.ravel().__setitem__(slice(1, 4), a.ravel()[:3]),
        lambda cp, a: cp.dot(a, a, cp.empty((2, 2)).T),
        lambda cp, a: cp.dot(a, a, cp.empty((2, 2), np.float32)),
        lambda cp, a: a.__setitem__(..., np.ones((2, 2))),
        lambda cp, a: pickle.dumps(a.sum()),
    ],
)
def test_the_stand_in_is_strict(cupy, misuse):
    with pytest.raises((TypeError, ValueError, AttributeError)):
        misuse(cupy, cupy.eye(2))


def test_an_indefinite_matrix_is_noticed_although_cupy_does_not_raise(cupy):
    matrix = cupy.asarray([[1.0, 2.0, 0.0], [2.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
    assert cupy.linalg.cholesky(matrix).shape == (3, 3)
    with pytest.raises(np.linalg.LinAlgError):
        Cholesky(matrix)


def test_within_a_build_cupy_is_asked_whether_a_factorization_failed(cupy):
    with device(0) as xp, pytest.raises(np.linalg.LinAlgError):
        xp.linalg.cholesky(-xp.eye(2))


def test_a_solve_of_several_blocks_matches_numpy(cupy):
    root = np.random.default_rng(0).normal(size=(600, 600))
    matrix, b = root @ root.T + 600 * np.eye(600), root[0]
    factor = Cholesky(cupy.asarray(matrix))
    assert_allclose(cupy.asnumpy(factor.solve(cupy.asarray(b))), np.linalg.solve(matrix, b), atol=1e-14)
    inverse = cupy.asnumpy(factor.inverse_factor())
    assert_allclose(inverse.T @ inverse, np.linalg.inv(matrix), atol=1e-14)


def assert_trains_alike(cupy, trainer, network, samples):
    host, card = (trainer.train(network, samples.on(xp), 1, samples.take(slice(40)).on(xp)) for xp in (np, cupy))
    assert cupy.products[0] and type(card.network.weights) is np.ndarray
    assert samples.mean_loss(card.network) < samples.mean_loss(network)
    assert_allclose(card.network(X), host.network(X), atol=2e-3)
    assert not card.network.weights[~network.mask].any()


@pytest.mark.parametrize("loss", TARGETS, ids=lambda loss: loss.__name__)
@pytest.mark.parametrize("name", TRAINERS)
def test_each_trainer_gives_what_it_gives_on_the_host(cupy, name, loss):
    y = TARGETS[loss]
    network = Network.random(3, [8, "pa", 4, "pm", y.shape[1]])
    network = network.with_mask(np.arange(network.weights.size) % 7 != 0)
    own = {"iterations": 5} if name == "LevenbergMarquardt" else {"epochs": 5, "batch_size": 64, "patience": 3}
    trainer = TRAINERS[name](**own, **({} if name == "LevenbergMarquardt" else {"regularization": 1e-3}))
    assert_trains_alike(cupy, trainer, network, Samples(X, y, 1 + X[:, :1] ** 2, loss()))


@pytest.mark.parametrize("trainer", [ms.LevenbergMarquardt(2), ms.Adam(iterations=10)], ids=["float64", "float32"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_gives_what_it_gives_on_the_host(cupy, activation, trainer):
    assert_trains_alike(cupy, trainer, Network.random(3, [6, 1, 1], activation), Samples(X, Y[:, None]))


def test_a_whole_regression_runs_on_the_chosen_card_and_returns_numpy(cupy, monkeypatch):
    # With an activation, only stacks compete. Otherwise a polynomial would meet these rows before any stack is trained.
    model = ms.Regressor(effort="fast", activation="tanh", use_gpu=True, gpu_id=1).fit(X, Y)
    assert_trained_on(cupy, 1)
    assert cupy.cuda.Device().id == 0
    saved = pickle.dumps(model)  # the stand-in's arrays refuse this
    monkeypatch.setitem(sys.modules, "cupy", None)
    model, new = pickle.loads(saved), 0.9 * X[::-1, ::-1]
    assert model.score(new, np.sin(2 * new[:, 0]) + new[:, 1] * new[:, 2]) > 0.99
    low, high = model.predict_interval(new)
    assert (low < high).all()


def test_a_whole_classification_runs_on_the_card(cupy, monkeypatch):
    monkeypatch.setattr("mlsurrogate.search.work.GPU_SPEED", 1)  # the stand-in is no quicker than the host
    model = ms.Classifier(effort="fast", valid_percentage=20, use_gpu=True).fit(X, LABELS)
    assert_trained_on(cupy, 0)
    assert pickle.loads(pickle.dumps(model)).score(X, LABELS) > 0.9


@pytest.mark.parametrize("trainer", [ms.LevenbergMarquardt(8), ms.Momentum(iterations=40)], ids=["second", "first"])
def test_a_designed_network_is_the_hosts(cupy, trainer):
    host = ms.Regressor(paths=[[0], [1, 2]], layers=[(4, 4), "pa", 4, 1], trainer=trainer).fit(X, Y)
    card = ms.Regressor(**host.get_params()).fit(X, Y, use_gpu=True, gpu_id=1)
    assert_trained_on(cupy, 1)
    assert_allclose(card.predict(0.5 * X), host.predict(0.5 * X), atol=1e-4)


def test_a_sweep_passes_the_card_on_to_its_runs(cupy):
    ms.sweep(X, Y, [[4, 1]], 1, trainer=ms.Adam(iterations=5), use_gpu=True, gpu_id=1)
    assert_trained_on(cupy, 1)


def test_the_card_is_left_alone_unless_asked_for(cupy):
    ms.Regressor(layers=[4, 1], trainer=ms.LevenbergMarquardt(2)).fit(X, Y)
    assert not cupy.products


def test_without_cupy_there_is_an_error_and_no_model(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    model = ms.Regressor(use_gpu=True)
    with pytest.raises(RuntimeError, match=r"needs CuPy.*`gpu` extra"):
        model.fit(X, Y)
    assert not hasattr(model, "model_")


def test_without_a_card_the_error_quotes_the_driver(cupy, monkeypatch):
    def no_card():
        raise RuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", no_card)
    with pytest.raises(RuntimeError, match=r"CUDA card.*cudaErrorNoDevice"):
        ms.Regressor(use_gpu=True).fit(X, Y)


@pytest.mark.parametrize(
    "library, caller", [("libnvrtc", "eye"), ("libcublas", "matmul"), ("libcusolver", "_cholesky")]
)
def test_a_missing_library_is_named_before_the_build(cupy, monkeypatch, library, caller):
    def missing(*arguments):
        raise ImportError(f"{library}.so: cannot open shared object file")

    monkeypatch.setattr(cupy, caller, missing)
    with pytest.raises(RuntimeError, match=rf"cannot compute on it: {library}.*cupy-cuda12x\[ctk\]"):
        ms.Regressor(layers=[4, 1], trainer=ms.Adam(iterations=5), use_gpu=True).fit(X, Y)


def test_a_card_that_is_not_there_is_named(cupy):
    with pytest.raises(RuntimeError, match="gpu_id is 2, but CuPy finds 2 card"):
        ms.Regressor(use_gpu=True, gpu_id=2).fit(X, Y)
    with pytest.raises(ValueError, match="without use_gpu"):
        ms.Regressor(gpu_id=1).fit(X, Y)
