"""Recording a model at each step, and going on from any of them."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import NEW, X, error, front, inputs, members, python, side, small

import mlsurrogate as ms

Y = front(X)


def resumed(path, x=X, y=Y, kind=ms.Regressor, **keywords):
    return kind(effort="fast").fit(x, y, checkpoint_to_start_build_from=path, **keywords)


def masks(model):
    return [(s.network.layers, s.network.mask.tolist()) for s in members(model)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint")
    ms.Regressor(effort="fast").build(X, Y, checkpoint_address=path)
    return path


def test_each_step_is_a_whole_model_with_its_own_error(path):
    entries = ms.read_checkpoint(path)
    assert [entry.number for entry in entries] == list(range(len(entries)))
    assert entries[0].n_links < entries[-1].n_links
    assert entries[-1].error < 0.05 * entries[0].error
    for entry in entries:
        model = ms.load_model_from_checkpoint(path, entry.number)
        assert (model.n_links_, model.report_.overall) == (entry.n_links, entry.error)
        assert error(model.predict(NEW), front(NEW)) < 4 * entry.error
        assert not model.report_.finished


def test_recording_changes_nothing_and_leaves_out_the_final_learning(path):
    last = ms.load_model_from_checkpoint(path)
    assert_array_equal(last.predict(NEW), ms.Regressor(effort="fast", final_learning=False).fit(X, Y).predict(NEW))


def test_a_recorded_model_can_be_saved_on_its_own(path, tmp_path):
    chosen = ms.load_model_from_checkpoint(path, 1)
    chosen.save(tmp_path)
    assert_array_equal(ms.load(tmp_path).predict(NEW), chosen.predict(NEW))


def test_a_build_goes_on_from_the_first_model(path):
    model = resumed(path, start_build_from_model_number=0)
    assert error(model.predict(NEW), front(NEW)) < 0.1 * ms.read_checkpoint(path)[0].error


@pytest.mark.parametrize("number", [0, -1])
def test_freeze_structure_changes_only_the_weights(path, number):
    before = ms.load_model_from_checkpoint(path, number)
    after = resumed(path, y=Y + 0.05, start_build_from_model_number=number, freeze_structure=True)
    assert masks(after) == masks(before)
    assert np.mean(after.predict(NEW) - before.predict(NEW)) == pytest.approx(0.05, abs=0.015)
    assert after.report_.heads[0].reason == "frozen_structure"


def test_a_frozen_classifier_does_not_pass_off_its_training_error_as_unseen(tmp_path):
    labels = side(X) ^ (np.random.default_rng(0).random(len(X)) < 0.15)
    first = ms.Classifier(effort="fast").fit(X, labels, checkpoint_address=tmp_path)
    again = resumed(tmp_path, y=labels, kind=ms.Classifier, freeze_structure=True)
    assert masks(again) == masks(first)
    assert again.report_.overall >= 0.9 * first.report_.overall


def test_new_data_keeps_the_normalizers_and_widens_the_ranges(path):
    x = inputs(200, seed=5, low=0.5, high=1.05)
    before, after = ms.load_model_from_checkpoint(path), resumed(path, x, front(x))
    old, new = before.model_.heads[0], after.model_.heads[0]
    assert_array_equal(new.outputs.forward(Y[:, None]), old.outputs.forward(Y[:, None]))
    assert set(new.inputs.forward(X)[0]) <= set(old.inputs.forward(X)[0])
    assert not after.out_of_sample(np.vstack([X, x])).inputs.any()
    fresh = inputs(100, seed=6, low=0.55, high=1.0)
    assert error(after.predict(fresh), front(fresh)) < 0.02


def test_new_data_can_make_a_disconnected_input_matter(tmp_path):
    first = ms.Regressor(effort="fast").fit(X * [1, 1, 0], Y, checkpoint_address=tmp_path)
    assert "x2" in first.report_.disconnected
    assert error(resumed(tmp_path, y=Y + X[:, 2]).predict(NEW), front(NEW) + NEW[:, 2]) < 0.05


def test_a_resumed_build_obeys_a_new_cap_and_a_new_target(path):
    assert resumed(path, links_maximum_number=20).n_links_ <= 20
    rough = resumed(path, target_error=0.1)
    assert rough.report_.overall <= 0.1
    assert rough.n_links_ < ms.read_checkpoint(path)[-1].n_links / 2


def test_a_resumed_build_inherits_layers_columns_and_normalisation(tmp_path):
    columns = [ms.Column("a", "log", out_of_sample="clip"), "b", "c"]
    given = {"layers": (4, 1), "activation": "silu", "inputs": columns, "inputs_scaling": "range"}
    first = small(**given).fit(X, Y, checkpoint_address=tmp_path)
    count = len(ms.read_checkpoint(tmp_path))
    second = resumed(tmp_path, checkpoint_address=tmp_path)
    assert masks(second) == masks(first)
    assert second.predict([5, 0.5, 0.5]) == second.predict([6, 0.5, 0.5])
    assert len(ms.read_checkpoint(tmp_path)) > count
    assert masks(resumed(tmp_path, freeze_structure=True, **given)) == masks(first)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_build_resumes_from_its_last_step(tmp_path, path):
    killed = python(
        """
        import os, signal, toys, mlsurrogate as ms

        def replace(source, target, real=os.replace):
            if target.parts[-2:] == ("0002", "model.toml"):
                os.kill(os.getpid(), signal.SIGKILL)
            real(source, target)

        os.replace = replace
        ms.Regressor(effort="fast").build(toys.X, toys.front(toys.X), checkpoint_address=sys.argv[1])
        """,
        tmp_path,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    left = ms.read_checkpoint(tmp_path)
    assert [entry.error for entry in left] == [entry.error for entry in ms.read_checkpoint(path)[:2]]
    model = resumed(tmp_path, checkpoint_address=tmp_path)
    assert model.report_.finished
    assert model.report_.overall < left[-1].error
    assert ms.read_checkpoint(tmp_path)[2].error < 2 * left[-1].error


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"start_build_from_model_number": 999}, "there is no model 999"),
        ({"start_build_from_model_number": 1.0}, "there is no model 1.0"),
        ({"kind": ms.Classifier, "y": side(X)}, "only a Regressor"),
        ({"x": X[:, :2]}, "2 columns, but the model to resume has 3"),
        ({"inputs_scaling": "max"}, "keeps the stored inputs_scaling"),
        ({"layers": [3, 1]}, "keeps the stored layers"),
        ({"outputs": [ms.Column("y", "asinh")]}, "keeps the stored map"),
        ({"freeze_structure": True, "final_learning": False}, "final_learning is False"),
        ({"freeze_structure": True, "links_maximum_number": 3}, "needs a minimum"),
        ({"freeze_structure": True, "activation": "relu"}, "keeps the stored activation"),
        ({"freeze_structure": True, "disconnect_inputs_if_possible": False}, "keeps the stored disconnect"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_resumed_build_cannot_honour_is_refused(path, keywords, complaint):
    with pytest.raises(ValueError, match=complaint):
        resumed(path, **keywords)


def test_new_data_outside_a_stored_map_is_refused(tmp_path):
    small(outputs=[ms.Column("y", "log")]).build(X, Y + 2, checkpoint_address=tmp_path)
    with pytest.raises(ValueError, match="log"):
        resumed(tmp_path, y=Y)


def test_a_folder_without_a_checkpoint_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no checkpoint in"):
        ms.read_checkpoint(tmp_path)


def test_a_policy_that_was_edited_by_hand_stays_unless_another_is_named(tmp_path):
    small().fit(X, front(X)).save(tmp_path)
    file = tmp_path / "model.toml"
    file.write_text(file.read_text().replace('out_of_sample = "warn"', 'out_of_sample = "clip"', 1))
    for keywords, policies in [({}, ["clip", "warn", "warn"]), ({"out_of_sample": "nan"}, ["nan"] * 3)]:
        resumed = small().fit(X, front(X), checkpoint_to_start_build_from=tmp_path, **keywords)
        assert resumed.model_.inputs.policies.tolist() == policies


def test_a_resumed_build_with_an_activation_has_only_stacks(tmp_path):
    y = np.sin(3 * X[:, 0]) + X[:, 1] ** 2
    stored = ms.Regressor(effort="fast").fit(X, y, write_model_to=tmp_path)
    resumed = ms.Regressor(effort="fast", activation="relu").fit(X, y, checkpoint_to_start_build_from=tmp_path)
    assert {member.kind for member in members(stored)} != {"stack"}
    assert {member.kind for member in members(resumed)} == {"stack"}
