"""The means by which the search gains its accuracy: input warps, maps, and the basis of a field."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from toys import NEW, X, error, inputs, members, truth

import mlsurrogate as ms

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")


def fast(x, y, **settings):
    return ms.Regressor(effort="fast", **settings).fit(x, y)


def test_a_build_warps_only_the_inputs_that_were_left_to_it_and_can_go_on_from_there(tmp_path):
    def rate(x):
        return np.sin(np.exp(2 * x[:, 0]) / 2 + np.exp(-3 * x[:, 1]) + x[:, 2])

    model = ms.Regressor(effort="fast", activation="squareplus", inputs=["a", ms.Column("b", "direct"), "c"])
    model.fit(X, rate(X), checkpoint_address=tmp_path)
    read = model.model_.heads[0].inputs
    assert members(model)[0].network.unwarped()[1][read.columns == 0].all()
    assert not members(model)[0].network.unwarped()[1][read.columns == 1].any()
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


def test_the_ripples_of_a_field_are_learned_and_survive_resuming(tmp_path):
    places = np.linspace(0, 1, 40)

    def field(x):
        smooth = x[:, :1] * places + np.exp(x[:, 1:2] * places**2) + x[:, 2:] * np.cos(3 * places)
        return smooth + 0.003 * np.sin(30 * places * (x[:, :1] + x[:, 1:2] ** 2) + 5 * x[:, 2:])

    x = inputs(300)
    model = fast(x, field(x))
    missed = np.std(model.predict(NEW) - field(NEW))
    assert missed < 0.001  # half the ripples' own size
    model.save(tmp_path)
    for frozen in (True, False):
        resumed = ms.Regressor(effort="fast")
        resumed.fit(x, field(x), checkpoint_to_start_build_from=tmp_path, freeze_structure=frozen)
        assert np.std(resumed.predict(NEW) - field(NEW)) < 1.5 * missed


def test_noise_in_proportion_to_the_output_is_averaged_out_and_sizes_the_intervals():
    x, true = inputs(400), (0.3 + truth(NEW)) ** 2
    model = fast(x, (0.3 + truth(x)) ** 2 * np.exp(np.random.default_rng(3).normal(0, 0.1, len(x))))
    assert error(model.predict(NEW), true) < 0.08
    low, high = model.predict_interval(NEW, 0.9)
    for half in (true < np.median(true), true > np.median(true)):
        assert np.median(((high - low) / true)[half]) == pytest.approx(2 * 1.645 * 0.1, rel=0.25)


@pytest.mark.parametrize("activation", ["exp", "asinh"])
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
    assert model.report_.error[1] < 10 * max(actual, 1e-6)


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
