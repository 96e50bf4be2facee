"""The trainers against loops written out by hand, and against exact solutions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import NEW, X, Y, error, truth

import mlsurrogate as ms
from mlsurrogate.core import CrossEntropy, Network
from mlsurrogate.training import TRAINERS, Samples
from mlsurrogate.training.posterior import Posterior

RNG = np.random.default_rng(0)
PLANE_X = RNG.normal(size=(40, 3))
PLANE_Y = PLANE_X @ [[1.0], [-2.0], [0.5]] + 0.3 + RNG.normal(0, 0.2, (40, 1))
DESIGN = np.column_stack([PLANE_X, np.ones(40)])
CURVE = Samples((X - 0.5) * 4, (Y[:, None] - Y.mean()) / Y.std())


def test_momentum_is_the_classical_velocity_rule():
    start = Network.random(3, [4, 1], "tanh", 1)
    weights, velocities = [w.copy() for w in start.matrices()], [0.0, 0.0]
    for _ in range(25):
        hidden = np.tanh(DESIGN @ weights[0].T)
        extended = np.column_stack([hidden, np.ones(40)])
        missed = (extended @ weights[1].T - PLANE_Y) / 40
        gradients = [(missed @ weights[1][:, :-1] * (1 - hidden**2)).T @ DESIGN, missed.T @ extended]
        for i in range(2):
            velocities[i] = 0.6 * velocities[i] - 0.05 * (gradients[i] + 0.01 * weights[i])
            weights[i] += velocities[i]
    trainer = ms.Momentum(step_size=0.05, momentum=0.6, regularization=0.01, batch_fraction=1.0, iterations=25)
    result = trainer.train(start, Samples(PLANE_X, PLANE_Y))
    assert (result.steps, result.reason) == (25, "iterations")
    assert_allclose(result.network.weights, np.concatenate([w.ravel() for w in weights]), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "plan"),
    [
        ({"batch_fraction": 0.8, "iterations": 7}, (80, 7)),
        ({"batch_size": 30, "epochs": 5}, (30, 20)),
        ({"batch_size": 500, "epochs": 5}, (100, 5)),
        ({"batch_fraction": 1e-9, "epochs": 1}, (1, 100)),
    ],
)
def test_batches_and_steps(options, plan):
    trainer = ms.Momentum(**options)
    assert trainer.plan(100) == plan
    assert trainer.train(Network.random(3, [1]), CURVE.take(slice(100))).steps == plan[1]


def test_the_dynaml_example_learns_with_its_settings():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (500, 5))
    y = 100 + 20 * np.tanh(x @ rng.normal(0, 0.5, (5, 3)))
    trainer = ms.Momentum(step_size=0.05, momentum=0.3, regularization=0.001, batch_fraction=0.8, iterations=2000)
    model = ms.Regressor(layers=[8, 3], activation=["sigmoid", "tanh"], trainer=trainer).fit(x[:400], y[:400])
    assert model.n_links_ == 8 * 6 + 3 * 9
    assert model.score(x[400:], y[400:]) > 0.9


@pytest.mark.parametrize("penalty", [0.0, 3.0])
def test_levenberg_marquardt_solves_weighted_least_squares(penalty):
    weight = np.linspace(0.2, 2, 40)[:, None]
    rows, targets = (
        np.vstack([DESIGN * weight**0.5, penalty**0.5 * np.eye(4)]),
        np.append(PLANE_Y * weight**0.5, [0] * 4),
    )
    result = ms.LevenbergMarquardt(regularization=penalty).train(
        Network.random(3, [1]), Samples(PLANE_X, PLANE_Y, weight)
    )
    assert_allclose(result.network.weights, np.linalg.lstsq(rows, targets, rcond=None)[0], atol=1e-6)
    assert result.reason == "converged"


def test_the_inferred_penalty_follows_the_noise():
    noisy = Samples(CURVE.x, CURVE.y + np.random.default_rng(0).normal(0, 0.3, CURVE.y.shape))
    start = Network.random(3, [16, 1])
    inferred, plain = (ms.LevenbergMarquardt(60, penalty).train(start, noisy) for penalty in (None, 0.0))
    assert CURVE.mean_loss(inferred.network) < 0.7 * CURVE.mean_loss(plain.network)
    assert CURVE.mean_loss(ms.LevenbergMarquardt(60).train(start, CURVE).network) < 1e-5


@pytest.mark.parametrize("group_size", [1, 4])
def test_leave_one_out_equals_real_refits_of_a_plane(group_size):
    samples, groups = Samples(PLANE_X, PLANE_Y), np.arange(40) % (40 // group_size)
    result = ms.LevenbergMarquardt(regularization=0.0).train(Network.random(3, [1]), samples)
    refitted = np.empty(40)
    for out in (groups == group for group in np.unique(groups)):
        refitted[out] = DESIGN[out] @ np.linalg.lstsq(DESIGN[~out], PLANE_Y[~out, 0], rcond=None)[0]
    residuals, _ = Posterior(result, samples, np.random.default_rng(0)).smoother().left_out(groups)
    assert_allclose((PLANE_Y + residuals)[:, 0], refitted, atol=2e-3)


def test_early_stopping_returns_the_best_weights_of_the_watched_rows():
    start, samples = Network.random(3, [1]), Samples(PLANE_X, PLANE_Y)
    settings = {"momentum": 0.0, "step_size": 0.05}
    fifth = ms.Momentum(epochs=5, **settings).train(start, samples).network
    watched = Samples(PLANE_X, fifth(PLANE_X))  # so no other epoch can do as well
    result = ms.Momentum(epochs=1000, patience=3, **settings).train(start, samples, validation=watched)
    assert (result.reason, result.steps) == ("early_stopping", 8)
    assert_allclose(result.network.weights, fifth.weights, atol=1e-6)


def test_patience_works_through_the_estimator():
    noise = np.random.default_rng(0).normal(size=len(X))
    model = ms.Regressor(layers=[32, 1], trainer=ms.Adam(epochs=300, patience=2)).fit(X, noise)
    assert model.report_.heads[0].reason == "early_stopping"


@pytest.mark.parametrize("name", TRAINERS)
def test_each_trainer_learns_values_and_classes_and_leaves_dead_links_dead(name):
    trainer = TRAINERS[name](iterations=20 if name == "LevenbergMarquardt" else 1000)
    classes = Samples(CURVE.x, np.hstack([CURVE.y > 0, CURVE.y <= 0]).astype(float), loss=CrossEntropy())
    for samples in (CURVE, classes):
        start = Network.random(3, [8, samples.y.shape[1]], "silu")
        start = start.with_mask(np.arange(start.weights.size) % 7 > 0)
        before, trained = start.weights.copy(), trainer.train(start, samples).network
        assert samples.mean_loss(trained) < 0.3 * samples.mean_loss(start)
        assert not trained.weights[~start.mask].any()
        assert_array_equal(start.weights, before)


@pytest.mark.parametrize(("trainer", "bound"), [(ms.Momentum(0.05), 0.15), (ms.LevenbergMarquardt(), 0.01)])
def test_either_trainer_drives_the_automatic_build(trainer, bound):
    assert error(ms.Regressor(trainer=trainer, effort="fast").fit(X, Y).predict(NEW), truth(NEW)) < bound


def test_divergence_leaves_finite_weights_and_names_the_remedy():
    trainer = ms.Momentum(step_size=1e3)
    result = trainer.train(Network.random(3, [4, 1], "relu"), CURVE)
    assert result.reason == "diverged"
    assert np.isfinite(result.network.weights).all()
    with pytest.raises(ValueError, match="step_size"):
        ms.Regressor(layers=[4, 1], activation="relu", trainer=trainer).fit(X, Y)


@pytest.mark.parametrize(
    "options",
    [{"step_size": 0}, {"momentum": 1}, {"batch_fraction": 1.5}, {"iterations": 2.5}, {"iterations": 1, "epochs": 1}],
    ids=str,
)
def test_a_wrong_trainer_setting_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ms.Momentum(**options)
