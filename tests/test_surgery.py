"""Changes to a stack's structure keep its function, with skip connections and without."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlsurrogate.core import Network
from mlsurrogate.training.surgery import compacted, lifelines, widened, width_for, with_inputs, with_more_inputs

X = np.random.default_rng(0).normal(size=(30, 4))


@pytest.fixture(params=[0, 1, 3], ids=lambda skips: f"{skips} skips")
def network(request):
    return Network.random(4, [5, 4, 3, 2], "tanh", initializer="uniform", skips=request.param)


def test_new_units_and_inputs_have_no_effect_yet(network):
    wider = widened(network, [6, 7, 3], np.random.default_rng(0))
    assert [layer.units for layer in wider.layers] == [6, 7, 3, 2]
    assert_allclose(wider(X), network(X), atol=1e-14)
    longer = with_more_inputs(network, 2)
    assert longer.reads.all()
    assert_allclose(longer(np.hstack([X, X[:, :2]])), network(X), atol=1e-14)


def test_an_input_that_goes_is_held_at_zero(network):
    assert_allclose(with_inputs(network, np.array([0, 3]))(X[:, [0, 3]]), network(X * [1, 0, 0, 1]), atol=1e-14)


@pytest.mark.parametrize("seed", range(6))
def test_compacting_removes_units_and_keeps_the_function(network, seed):
    sparse = network.with_mask(np.random.default_rng(seed).random(network.weights.size) < 0.2)
    small = compacted(sparse)
    assert small.weights.size < sparse.weights.size
    assert_allclose(small(X), sparse(X), atol=1e-14)


def test_the_lifelines_alone_connect_every_input(network):
    bare = network.with_mask(lifelines(network))
    assert bare.n_links <= 4 * len(network.layers)
    assert_array_equal([(bare(X + step) != bare(X)).any() for step in np.eye(4)], True)


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 5])
def test_the_width_is_the_greatest_within_the_links(depth, skips):
    width = width_for(4, 2, depth, 300, skips)
    within, beyond = (Network.random(4, [w] * depth + [2], skips=depth * skips).n_links for w in (width, width + 1))
    assert within <= 300 < beyond
