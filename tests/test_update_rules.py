"""The tuned parts of training against their formulas, written out plainly."""

import numpy as np
from numpy.testing import assert_allclose

from mlsurrogate.core import Network
from mlsurrogate.training import Soap


def plain_soap(w, gradients, size, decay):
    """One layer, with both covariances updated at every step."""
    left, right, first, second = np.eye(len(w)), np.eye(w.shape[1]), 0 * w, 0 * w
    rows, columns = 0 * left, 0 * right
    for t, g in enumerate(gradients):
        rows, columns = 0.98 * rows + g @ g.T, 0.98 * columns + g.T @ g
        if t in (1, 2, 4, 8, 16, 32, 64, 104):
            new_left, new_right = np.linalg.eigh(rows)[1], np.linalg.eigh(columns)[1]
            a, b = new_left.T @ left, right.T @ new_right
            left, right, first, second = new_left, new_right, a @ first @ b, a**2 @ second @ b**2
        turned = left.T @ g @ right
        first, second = 0.95 * first + 0.05 * turned, 0.99 * second + 0.01 * turned**2
        step = first / (1 - 0.95 ** (t + 1)) / np.sqrt(second / (1 - 0.99 ** (t + 1)))
        w = w * (1 - size * decay) - size * left @ step @ right.T
    return w


def test_soap_follows_its_formulas():
    network = Network.random(3, [5, 4])
    gradients = np.random.default_rng(0).normal(size=(120, network.weights.size))
    weights, gradient = network.weights.copy(), np.empty(network.weights.size)
    update = Soap(regularization=0.1).rule(network, weights, gradient)
    for drawn in gradients:
        gradient[:] = drawn
        update(0.01)
    for start, found, own in zip(*map(network.matrices, (network.weights, weights, gradients.T))):
        assert_allclose(found, plain_soap(start, own.transpose(2, 0, 1), 0.01, 0.1), atol=1e-9)
