"""The cap on links, the target error, and inputs that are left out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import NEW, X, Y, error, front, members, side, truth, two_outputs

import mlsurrogate as ms


def networks(model):
    return [stack.network.unwarped()[0] for stack in members(model)]


def nonzero_weights(model):
    return sum(np.count_nonzero(network.weights) for network in networks(model))


@pytest.mark.parametrize(("cap", "bound"), [(2, 1.0), (18, 0.1), (40, 0.02)])
def test_the_cap_is_hard_and_the_links_are_well_spent(cap, bound):
    model = ms.Regressor(links_maximum_number=cap, effort="fast").fit(X, Y)
    assert model.n_links_ <= cap
    assert error(model.predict(NEW), truth(NEW)) < bound


@pytest.mark.parametrize(("cap", "bound"), [(18, 0.1), (40, 0.02)])
def test_a_stack_is_pruned_to_the_cap(cap, bound):
    model = ms.Regressor(links_maximum_number=cap, activation="tanh", effort="fast").fit(X, Y)
    assert nonzero_weights(model) <= model.n_links_ <= cap
    assert error(model.predict(NEW), truth(NEW)) < bound


def test_the_cap_covers_all_outputs_and_every_recorded_step(tmp_path):
    ms.Regressor(links_maximum_number=31, effort="fast").build(X, two_outputs(X), checkpoint_address=tmp_path)
    assert max(entry.n_links for entry in ms.read_checkpoint(tmp_path)) <= 31


def test_a_capped_classifier():
    model = ms.Classifier(links_maximum_number=20, effort="fast").fit(X, side(X))
    assert nonzero_weights(model) <= model.n_links_ <= 20
    assert model.score(NEW, side(NEW)) > 0.85


def test_the_minimum_that_a_refusal_names_is_enough():
    with pytest.raises(ValueError, match=r"minimum of (\d+)$") as refusal:
        ms.Regressor(links_maximum_number=1).build(X, two_outputs(X))
    least = int(str(refusal.value).split()[-1])
    assert ms.Regressor(links_maximum_number=least, effort="fast").fit(X, two_outputs(X)).n_links_ <= least


def test_dead_units_leave_the_arrays():
    for network in networks(ms.Regressor(links_maximum_number=12, activation="tanh", effort="fast").fit(X, front(X))):
        masks = network.matrices(network.mask)
        assert all(mask[:, :-1].any(axis=0).all() for mask in masks), "every unit and input is read"
        assert all(mask[:, :-1].any(axis=1).all() for mask in masks), "every unit reads something"


def test_a_looser_target_gives_a_smaller_model_that_meets_it():
    def bent(x):  # unlike `truth`, which a dozen links with sines meet exactly
        return np.exp(2 * x[:, 0] * x[:, 1]) / (1 + 3 * x[:, 0] ** 2)

    loose, tight = (ms.Regressor(target_error=target, effort="fast").fit(X, bent(X)) for target in (0.1, 0.002))
    assert loose.n_links_ < min(tight.n_links_, 20)
    for model in (loose, tight):
        assert model.report_.overall <= model.target_error
        assert error(model.predict(NEW), bent(NEW)) < 2 * model.target_error
        assert model.report_.heads[0].reason == "target_error"


def test_a_classifier_with_a_target_is_small():
    model = ms.Classifier(target_error=0.15, effort="fast").fit(X, side(X))
    assert model.report_.overall <= 0.15
    assert model.n_links_ < 30


def test_a_missed_target_warns_and_keeps_the_best_model():
    model = ms.Regressor(target_error=1e-3, effort="fast")
    with pytest.warns(ms.TargetMissedWarning, match="target_error is 0.001") as caught:
        model.fit(X, Y + np.random.default_rng(0).normal(0, 0.05, len(Y)))
    assert caught[0].filename == __file__
    assert model.score(NEW, truth(NEW)) > 0.9


@pytest.mark.parametrize("kind", [ms.Regressor, ms.Classifier])
def test_useless_inputs_are_disconnected_unless_that_is_forbidden(kind):
    x = np.random.default_rng(0).uniform(0.1, 0.9, (400, 8))
    y = truth(x) if kind is ms.Regressor else side(x)
    model, names = kind(effort="fast").fit(x, y), [f"x{j}" for j in range(8)]
    gone = np.isin(names, model.report_.disconnected)
    assert not gone[:2].any()
    assert gone.sum() >= 4
    assert f"Disconnected inputs: {', '.join(model.report_.disconnected)}" in str(model.report_)
    assert_array_equal(model.predict(np.where(gone, x[::-1], x)), model.predict(x))
    whole = kind(effort="fast", disconnect_inputs_if_possible=False).fit(x, y)
    assert not whole.report_.disconnected
    assert whole.jacobian(x[:50]).any(axis=(0, 1)).all()


def test_a_cap_spares_the_inputs_that_may_not_be_disconnected():
    model = ms.Regressor(links_maximum_number=12, disconnect_inputs_if_possible=False, effort="fast").fit(X, Y)
    assert model.n_links_ <= 12
    assert model.jacobian(NEW).any(axis=(0, 1)).all()
