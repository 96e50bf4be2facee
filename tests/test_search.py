"""The parts by which the search gains its accuracy: bends, maps, virtual rows and the Gaussian process."""

from dataclasses import replace

import numpy as np
import pytest
from mlsurrogate.search.kriging import ARC, Kriging, process_network
from mlsurrogate.search.surgery import CLIFF, set_cliff
from mlsurrogate.search.virtual import virtual_rows
from numpy.testing import assert_allclose
from toys import NEW, X, Y, error, inputs, truth

import mlsurrogate as ms
from mlsurrogate.core import Network, Normalizer, Transform
from mlsurrogate.core.maps import Direct
from mlsurrogate.model import Stack
from mlsurrogate.training import Samples

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")

NORMALIZED = (X - 0.5) * 4


def fast(x, y, **settings):
    return ms.Regressor(effort="fast", **settings).fit(x, y)


def test_a_build_bends_only_the_inputs_that_were_left_to_it_and_can_go_on_from_there(tmp_path):
    def rate(x):
        return np.sin(np.exp(2 * x[:, 0]) / 2 + np.exp(-3 * x[:, 1]) + x[:, 2])

    model = ms.Regressor(effort="fast", inputs=["a", ms.Column("b", "direct"), "c"])
    model.fit(X, rate(X), checkpoint_address=tmp_path)
    read = model.model_.heads[0].inputs
    assert model.model_.heads[0].members[0].network.unwarped()[1][read.columns == 0].all()
    assert not model.model_.heads[0].members[0].network.unwarped()[1][read.columns == 1].any()
    assert "warped" in model.report_.heads[0].maps
    more = inputs(400, seed=5)
    for frozen in (True, False):
        resumed = ms.Regressor(effort="fast")
        resumed.fit(more, rate(more), checkpoint_to_start_build_from=tmp_path, freeze_structure=frozen)
        assert error(resumed.predict(NEW), rate(NEW)) < 1e-3


def test_a_distance_is_learned_as_its_square():
    def distance(x):
        return np.hypot(x[:, 0] - 0.5, x[:, 1] - x[:, 2])

    x = inputs(600)
    model = ms.Regressor().fit(x, distance(x))
    assert model.report_.heads[0].maps.endswith("square")
    assert error(model.predict(NEW), distance(NEW)) < 1e-5


def test_a_cliff_ending_is_the_asinh_of_a_difference_of_exponentials():
    network = Network.random(3, [*CLIFF.values(), 1], [*CLIFF, "linear"], 1)
    set_cliff(network, Normalizer(np.array([0.5]), np.array([2.0])))
    one, other = np.exp(network.matrices()[0] @ np.column_stack([X, np.ones(len(X))]).T)
    assert_allclose(network(X)[:, 0], (np.arcsinh(one - other) - 0.5) / 2)


def virtual(x):
    transform = Transform(np.arange(3), (Direct(),) * 3, Normalizer.fit(x))
    return virtual_rows(x, np.arange(len(x)), transform, np.random.default_rng(0))


def test_virtual_rows_prefer_the_ends_and_their_weights_undo_that():
    x = inputs(1000)
    drawn, weight = virtual(x)
    at_an_end = np.abs(drawn - 0.5) > 0.36  # as a tenth of the real values are
    assert at_an_end.mean() > 0.18
    assert_allclose(np.average(at_an_end, axis=0, weights=weight), 0.1, atol=0.03)
    assert ((x.min(axis=0) <= drawn) & (drawn <= x.max(axis=0))).all()


def test_virtual_rows_lie_between_the_levels_of_a_grid():
    levels = np.arange(7) / 10
    drawn, _ = virtual(np.reshape(np.meshgrid(levels, levels, levels), (3, -1)).T)
    assert (np.abs(10 * drawn - (10 * drawn).round()) > 0.1).mean() > 0.4


def test_inputs_that_depend_on_each_other_have_no_virtual_rows():
    x = inputs(500)
    assert not len(virtual(np.column_stack([x[:, :2], x[:, 0] - x[:, 1] + 0.5 * x[:, 2]])).x)


def test_the_process_as_a_stack_equals_the_textbook_mean():
    y = Y[:, None] + np.random.default_rng(1).normal(0, 0.05, (len(Y), 1))
    network = Kriging().train(process_network(3, len(X), 1), Samples(NORMALIZED, y)).network
    _, units, last = network.matrices()
    steepness = np.hypot(units[0, :3], units[0, 3:6]) / 2
    assert steepness[2] < 0.05 * steepness[0]  # the idle input

    def covariance(x):
        chords = 2 * np.sin((x[:, None] - NORMALIZED) * ARC / np.ptp(NORMALIZED, axis=0) / 2)
        return np.exp(-(chords**2) @ steepness)

    nugget = np.median((y - network(NORMALIZED))[:, 0] / last[0, :-1])
    weights = np.linalg.solve(covariance(NORMALIZED) + nugget * np.eye(len(X)), y - y.mean())
    new = (NEW - 0.5) * 4
    assert_allclose(network(new), covariance(new) @ weights + y.mean(), atol=1e-7)
    assert error(network(new)[:, 0], truth(NEW)) < 0.06


def test_a_process_takes_over_the_ripples_of_a_field_and_can_be_resumed(tmp_path):
    places = np.linspace(0, 1, 40)

    def field(x):
        smooth = x[:, :1] * places + np.exp(x[:, 1:2] * places**2) + x[:, 2:] * np.cos(3 * places)
        return smooth + 0.003 * np.sin(30 * places * (x[:, :1] + x[:, 1:2] ** 2) + 5 * x[:, 2:])

    x = inputs(300)
    model = fast(x, field(x))
    assert "lesser components" in model.report_.heads[-1].serves
    missed = np.std(model.predict(NEW) - field(NEW))
    assert missed < 0.001  # half the ripples' own size
    model.save(tmp_path)
    for frozen in (True, False):
        resumed = ms.Regressor(effort="fast")
        resumed.fit(x, field(x), checkpoint_to_start_build_from=tmp_path, freeze_structure=frozen)
        assert np.std(resumed.predict(NEW) - field(NEW)) < 1.5 * missed


def test_noise_in_proportion_to_the_output_leads_to_a_log():
    x = inputs(400)
    y = (0.3 + truth(x)) ** 2 * np.exp(np.random.default_rng(3).normal(0, 0.1, len(x)))
    assert fast(x, y).report_.heads[0].maps.endswith("-> log")


@pytest.mark.parametrize("activation", CLIFF)
def test_a_network_of_a_cliff_s_activation_grows_like_any_other(activation):
    x = inputs(1500)
    model = ms.Regressor(activation=activation, links_maximum_number=1500, time_limit=3).fit(x, truth(x))
    assert error(model.predict(NEW), truth(NEW)) < 0.01


def test_rows_without_weight_have_no_say_in_the_reported_error():
    x, junk = inputs(300), np.arange(300) % 3 == 0
    y = truth(x) + junk * np.random.default_rng(1).normal(0, 0.05, 300)
    model = ms.Regressor(effort="fast").fit(x, y, sample_weight=np.where(junk, 1e-12, 1))
    assert model.report_.overall < 1e-3


def test_an_output_is_judged_only_where_it_has_rows():
    x = inputs(400)
    y = np.column_stack([truth(x), np.where(x[:, 0] > 0.5, np.nan, np.sin(5 * x[:, 0] * x[:, 1]) + x[:, 2])])
    model, new = fast(x, y, missing="drop"), inputs(4000, seed=1)
    new = new[new[:, 0] < 0.5]
    actual = error(model.predict(new)[:, 1], np.sin(5 * new[:, 0] * new[:, 1]) + new[:, 2])
    assert model.report_.error[1] < 10 * actual


@pytest.mark.parametrize("keywords", [{}, {"valid_percentage": 30}])
def test_a_model_that_is_a_process_can_be_resumed(keywords, tmp_path):
    stored = fast(X[:100], Y[:100], disconnect_inputs_if_possible=False, links_maximum_number=4)
    (head,) = stored.model_.heads
    samples = Samples(head.inputs.forward(X[:100]), head.outputs.forward(Y[:100, None]))
    process = Stack.measured(Kriging().train(process_network(3, 100, 1), samples).network, samples.x)
    stored.model_ = replace(stored.model_, heads=(replace(head, members=(process,)),))
    stored.save(tmp_path)
    resumed = ms.Regressor(effort="fast").fit(X[:120], Y[:120], checkpoint_to_start_build_from=tmp_path, **keywords)
    assert error(resumed.predict(NEW), truth(NEW)) < 0.01


def test_a_component_stays_in_the_basis_while_its_failed_runs_are_sorted_out(tmp_path):
    t = np.linspace(0, 1, 40)

    def field(x):
        return np.outer(1.5 * x[:, 0] + x[:, 1] ** 2, np.sin(np.pi * t)) + np.outer(
            x[:, 1] - x[:, 0] ** 2, np.sin(2 * np.pi * t)
        )

    x, new = np.random.default_rng(0).random((2, 300, 2))
    y = field(x)
    y[:3] += np.sin(2 * np.pi * t)
    ms.Regressor(effort="fast").build(x, y, checkpoint_address=tmp_path)
    # A build may stop after any round, and each round leaves a checkpoint.
    for entry in ms.read_checkpoint(tmp_path):
        model = ms.load_model_from_checkpoint(tmp_path, entry.number)
        assert np.std(model.predict(0.1 + 0.8 * new) - field(0.1 + 0.8 * new)) < 0.1


def test_with_many_rows_an_input_is_read_both_with_and_without_a_log():
    def potential(x):
        return 0.02 * x[:, 0] - 3 * np.log(x[:, 0]) + x[:, 1]

    x, new = 10 ** np.random.default_rng(0).uniform(0, [3, 1], (2, 1000, 2))
    model = fast(x, potential(x))
    assert model.n_links_ <= 5  # a plane
    assert_allclose(model.predict(new), potential(new), atol=1e-4)
