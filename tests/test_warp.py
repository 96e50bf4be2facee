"""The warp as a first layer: its values, the tape's derivatives through it, and training it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.core import Network, Tape, inlet, warp
from mlsurrogate.training import Samples
from mlsurrogate.training.levenberg import penalty_groups

N = np.random.default_rng(0).uniform(-2, 2, (200, 3))
RATES = np.array([0.4, 0, -0.2])
PLAIN = Network.random(3, [4, "pa", 2], "tanh", 1)
WARPED = PLAIN.warped(RATES)


def test_a_warp_is_an_exponential_or_nothing():
    expected = np.column_stack([(np.exp(0.4 * N[:, 0]) - 1) / 0.4, N[:, 1], (1 - np.exp(-0.2 * N[:, 2])) / 0.2])
    assert_allclose(warp(N, RATES), expected, rtol=1e-12)
    assert_allclose(WARPED(N), PLAIN(expected), rtol=1e-10)


def test_the_way_there_and_back():
    plain, rates = WARPED.unwarped()
    assert (plain.layers, plain.n_links, str(plain)) == (PLAIN.layers, WARPED.n_links, str(WARPED))
    assert_array_equal(plain.weights, PLAIN.weights)
    assert_allclose(rates, RATES)
    assert WARPED.warped(np.zeros(3)).layers == PLAIN.layers
    assert not PLAIN.unwarped()[1].any()


def test_the_rates_have_a_penalty_of_their_own():
    groups = penalty_groups(WARPED)
    assert_array_equal(groups[3:], penalty_groups(PLAIN))
    assert set(groups[:3]) == {groups[3:].max() + 1}


def test_the_tape_matches_central_differences():
    def differences(function, steps):
        return np.array([(function(1e-6 * step) - function(-1e-6 * step)) / 2e-6 for step in steps])

    size, live, seed = WARPED.weights.size, WARPED.mask, np.array([0.7, -1.3])
    by_weights = differences(lambda step: WARPED.with_weights(WARPED.weights + step)(N), np.eye(size))
    tape, gradient = Tape(WARPED.layers), np.empty(size)
    tape.forward(WARPED.matrices(), inlet(N))
    tape.backward(seed[:, None])
    tape.gradient(WARPED.matrices(gradient))
    assert_allclose(gradient[live], (by_weights @ seed).sum(axis=1)[live], atol=1e-6)
    assert_allclose(tape.jacobian(slice(5, 50), np.empty((size, 45)))[live], (by_weights @ seed)[live, 5:50], atol=1e-8)
    assert_allclose(tape.input_gradient(), differences(lambda step: WARPED(N + step), np.eye(3)) @ seed, atol=1e-8)
    direction = np.linspace(-1, 1, size) * live
    assert_allclose(tape.tangent(WARPED.matrices(direction)), by_weights.T @ direction, atol=1e-7)


@pytest.mark.parametrize(("trainer", "within"), [(ms.LevenbergMarquardt(iterations=100), 1e-5), (ms.Soap(), 1e-2)])
def test_training_finds_the_rates(trainer, within):
    y = (np.exp(0.8 * N[:, :1]) - np.exp(-0.5 * N[:, 1:2]) + N[:, 2:]) / 2
    trained = trainer.train(Network.random(3, [1], "linear", 1).warped(), Samples(N, y)).network
    assert_allclose(trained.unwarped()[1], [0.8, -0.5, 0], atol=within)
