"""Every keyword of the build has an effect or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import NEW, X, Y, front, side, small, truth, two_outputs

import mlsurrogate as ms
from mlsurrogate.core import SCALES, SHIFTS, Normalizer

NEURECO_DEFAULTS = {
    "validation_input_data": None,
    "validation_output_data": None,
    "write_model_to": "",
    "valid_percentage": 33.33,
    "use_gpu": False,
    "inputs_scaling": None,
    "inputs_shifting": None,
    "outputs_scaling": None,
    "outputs_shifting": None,
    "inputs_normalize_per_feature": None,
    "outputs_normalize_per_feature": None,
    "initial_beta_reg": 0.1,
    "gpu_id": 0,
    "links_maximum_number": 0,
    "checkpoint_to_start_build_from": "",
    "start_build_from_model_number": -1,
    "freeze_structure": False,
    "checkpoint_address": "",
    "validation_indices": None,
    "disconnect_inputs_if_possible": True,
    "final_learning": True,
}
HELD = np.arange(len(X)) % 4 == 0
both_kinds = pytest.mark.parametrize("kind", [ms.Regressor, ms.Classifier])


def targets(kind, x=X):
    """Two columns for either kind."""
    return two_outputs(x) if kind is ms.Regressor else np.eye(2)[side(x).astype(int)]


def outputs(model):
    return getattr(model, "predict_proba", model.predict)(NEW)


@both_kinds
def test_the_whole_default_signature_of_neureco_works(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = kind(effort="fast")
    assert model.build(input_data=X, output_data=targets(kind), **NEURECO_DEFAULTS) == 0
    assert model.score(NEW, targets(kind, NEW)) > 0.85
    assert not list(tmp_path.iterdir())


def test_the_documented_normalisation_defaults_of_a_classifier_work():
    given = {"inputs_shifting": "auto", "inputs_scaling": "auto", "inputs_normalize_per_feature": True}
    given |= {"outputs_shifting": "none", "outputs_scaling": "none", "outputs_normalize_per_feature": False}
    assert small(2, ms.Classifier).fit(X, side(X), write_model_to=None, **given).score(NEW, side(NEW)) > 0.9


def test_a_setting_given_to_build_holds_for_that_call_alone():
    model = small(seed=1)
    once = model.fit(X, Y, seed=2).predict(NEW)
    assert (model.seed, model.settings_.seed) == (1, 2)
    assert_array_equal(once, small(seed=2).fit(X, Y).predict(NEW))
    assert not np.array_equal(once, model.fit(X, Y).predict(NEW))


@both_kinds
@pytest.mark.parametrize("percentage", [10, 50])
def test_valid_percentage_sets_the_share_held_out(kind, percentage):
    validation = small(2, kind, valid_percentage=percentage).fit(X, targets(kind)).report_.validation
    assert int(validation.split()[-2]) == pytest.approx(len(X) * percentage / 100, abs=1)


@both_kinds
def test_indices_count_from_one_and_equal_a_mask(kind):
    by_mask = small(2, kind).fit(X, targets(kind), validation_indices=HELD)
    by_index = small(2, kind).fit(X, targets(kind), validation_indices=list(range(1, len(X) + 1, 4)))
    assert_array_equal(outputs(by_mask), outputs(by_index))


@pytest.mark.parametrize("layers", [None, [5, 1]], ids=["automatic", "given"])
@pytest.mark.parametrize("as_arrays", [False, True], ids=["mask", "arrays"])
def test_your_validation_rows_give_the_error_and_are_learned_only_at_the_end(layers, as_arrays):
    y = Y + 0.2 * HELD
    data = (X[~HELD], y[~HELD], X[HELD], y[HELD]) if as_arrays else (X, y)
    apart, learned = (ms.Regressor(layers=layers, effort="fast", final_learning=final) for final in (False, True))
    for model in (apart, learned):
        model.build(*data, validation_indices=None if as_arrays else HELD)
    missed = np.sqrt(np.mean((apart.predict(X[HELD]) - y[HELD]) ** 2))
    assert apart.report_.rmse[0] == learned.report_.rmse[0] == pytest.approx(missed, rel=0.05)
    assert np.mean(apart.predict(NEW) - truth(NEW)) == pytest.approx(0, abs=0.025)
    assert np.mean(learned.predict(NEW) - apart.predict(NEW)) > 0.02


def test_valid_percentage_beside_your_rows_says_that_it_is_unused():
    with pytest.warns(UserWarning, match="valid_percentage is not used"):
        assert "your 40 rows" in small(valid_percentage=20).fit(X, Y, validation_indices=HELD).report_.validation


def test_groups_stay_on_one_side_of_the_split():
    report = small(valid_percentage=10).fit(X, Y, groups=np.repeat(["a", "b", "c", "d"], 40)).report_
    assert "40 rows" in report.validation


def test_sample_weight_gives_weighted_least_squares():
    weight, design = np.where(X[:, 0] > 0.5, 50.0, 1.0) * (X[:, 1] > 0.2), np.column_stack([X, np.ones(len(X))])
    plane = np.linalg.lstsq(design * weight[:, None] ** 0.5, Y * weight**0.5, rcond=None)[0]
    model = small(layers=[1], trainer=ms.LevenbergMarquardt(regularization=0), out_of_sample="ignore")
    assert_allclose(model.fit(X, Y, weight).predict(X), design @ plane, atol=1e-4)


@both_kinds
def test_only_the_ratios_of_weights_count_also_beside_validation_arrays(kind):
    own = {"validation_input_data": NEW[:30], "validation_output_data": targets(kind, NEW[:30])}
    light, heavy = (small(2, kind).fit(X, targets(kind), size * (1 + HELD), **own) for size in (2.0**-20, 2.0**20))
    assert_array_equal(outputs(light), outputs(heavy))
    assert not np.array_equal(outputs(light), outputs(small(2, kind).fit(X, targets(kind), **own)))


@pytest.fixture(scope="module", params=[ms.Regressor, ms.Classifier])
def automatic(request):
    """An automatic build, as a function from settings to predictions, and its result without any."""

    def build(**settings):
        y = front(X) if request.param is ms.Regressor else side(X)
        return outputs(request.param(effort="fast", **settings).fit(X, y))

    return build, build()


@pytest.mark.parametrize(
    "setting",
    [{"initial_beta_reg": 5.0}, {"initializer": "he"}, {"activation": "sigmoid"}],
    ids=str,
)
def test_a_setting_changes_the_automatic_build(automatic, setting):
    build, usual = automatic
    assert not np.array_equal(build(**setting), usual)


def test_final_learning_changes_an_automatic_build_that_holds_rows_out(automatic):
    build, _ = automatic
    assert not np.array_equal(build(valid_percentage=20, final_learning=False), build(valid_percentage=20))


def test_initial_beta_reg_also_counts_where_first_order_training_wins():
    x = np.random.default_rng(0).uniform(size=(200, 3))
    weak, strong = (
        ms.Regressor(layers=[48, 48, 1], effort="fast", initial_beta_reg=b).fit(x, truth(x)) for b in (0.1, 30)
    )
    assert not np.array_equal(outputs(weak), outputs(strong))


@pytest.mark.parametrize("per_feature", [True, False])
@pytest.mark.parametrize(("shift", "scale"), [*((s, "std") for s in SHIFTS), *(("min", s) for s in SCALES)])
def test_each_normalisation_reaches_the_model(shift, scale, per_feature):
    x, y, given = X * [1, 2, 3], two_outputs(X) * [1, 0.001], {}
    for end in ("inputs", "outputs"):
        given |= {f"{end}_shifting": shift, f"{end}_scaling": scale, f"{end}_normalize_per_feature": per_feature}
    model = small(2, **given).fit(x, y)
    head = model.model_.heads[0]
    for transform, values in ((head.inputs, x), (head.outputs, y)):
        expected = Normalizer.fit(transform.mapped(values), shift, scale, per_feature)
        assert_allclose([transform.normalizer.shift, transform.normalizer.scale], [expected.shift, expected.scale])
    assert model.score(x, y) > 0.98


def test_a_classifier_takes_the_input_normalisation():
    model = ms.Classifier(inputs_shifting="min", inputs_scaling="range", effort="fast").fit(X, side(X))
    normalized = model.model_.heads[0].inputs.forward(X)
    assert_allclose([normalized.min(axis=0), normalized.max(axis=0) - 1], 0, atol=1e-12)


def test_no_normalisation_leaves_values_raw_and_joins_the_outputs():
    off = {f"{end}_{what}": "none" for end in ("inputs", "outputs") for what in ("shifting", "scaling")}
    x, y = 10 ** (4 * X - 4), two_outputs(X)
    (head,) = ms.Regressor(effort="fast", **off).fit(x, y).model_.heads
    assert_array_equal(head.inputs.forward(x), x[:, head.inputs.columns])
    assert_array_equal(head.outputs.forward(y), y)


def test_shared_output_scaling_weighs_outputs_by_their_size():
    y = np.column_stack([X[:, 0], 1000 * X[:, 1]])
    bottleneck = small(2, layers=[1, 2], activation="linear", outputs_normalize_per_feature=False).fit(X, y)
    assert bottleneck.report_.error[1] < 1e-3 < 0.5 < bottleneck.report_.error[0]


@both_kinds
def test_write_model_to_saves(kind, tmp_path):
    model = small(2, kind).fit(X, targets(kind), write_model_to=tmp_path / "new" / "pump")
    assert_array_equal(outputs(ms.load(tmp_path / "new" / "pump")), outputs(model))


@pytest.mark.parametrize("keyword", ["write_model_to", "checkpoint_address"])
def test_a_path_is_checked_before_the_build_starts(keyword, tmp_path):
    (tmp_path / "file").touch()
    model = small()
    with pytest.raises(NotADirectoryError, match="is a file"):
        model.build(X, Y, **{keyword: tmp_path / "file" / "pump"})
    assert not hasattr(model, "report_")


OWN = {"validation_input_data": NEW, "validation_output_data": np.eye(2)[side(NEW).astype(int)]}
REFUSED = [
    ({"valid_percentage": 9.9}, "valid_percentage"),
    ({"valid_percentage": 0.3}, "at least 10"),
    ({"valid_percentage": 51}, "at most 50"),
    ({"validation_indices": [0, 1]}, "1-based"),
    ({"validation_indices": [161]}, "1 to 160"),
    ({"validation_indices": [1.5]}, "whole numbers"),
    ({"validation_indices": HELD[1:]}, "mask of 160"),
    ({"validation_indices": []}, "0 validation rows"),
    ({"validation_indices": HELD | True}, "0 training rows"),
    ({"validation_indices": HELD, **OWN}, "not both"),
    ({"validation_input_data": NEW}, "give both"),
    ({"validation_output_data": NEW}, "give both"),
    ({**OWN, "validation_input_data": NEW[1:]}, "equally many rows"),
    ({**OWN, "validation_input_data": NEW * [1, np.nan, 1]}, "validation x has NaN or inf in column 1, in row 0,"),
    ({"groups": HELD, "validation_indices": HELD}, "groups has no effect"),
    ({"groups": HELD, **OWN}, "groups has no effect"),
    ({"groups": HELD[1:]}, "one label a row"),
    ({"sample_weight": 1.0 - 2 * HELD}, "sample_weight is -1.0 in row 0"),
    ({"inputs_shifting": "maen"}, "Did you mean 'mean'"),
    ({"inputs_scaling": "min"}, "inputs_scaling"),
    ({"inputs_normalize_per_feature": "no"}, "True or False"),
    ({"final_learning": 0}, "True or False"),
    ({"initial_beta_reg": -1}, "initial_beta_reg"),
    ({"initial_beta_reg": 1, "trainer": ms.Momentum()}, "no effect.*regularization"),
    ({"initial_beta_reg": 1, "trainer": ms.LevenbergMarquardt()}, "no effect.*initial_penalty"),
    ({"effort": "fast", "layers": [2], "trainer": ms.Adam()}, "effort has no effect"),
    ({"links_maximum_number": -1}, "links_maximum_number"),
    ({"links_maximum_number": 1}, "minimum of"),
    ({"links_maximum_number": 7, "layers": [2]}, "minimum of 8"),
    ({"freeze_structure": True}, "no effect without checkpoint_to_start_build_from"),
    ({"freeze_structure": "no"}, "True or False"),
    ({"start_build_from_model_number": 0}, "no effect without checkpoint_to_start_build_from"),
    ({"gpu_id": 1}, "no effect without use_gpu"),
    ({"activation": ["tanh", "linear"]}, "needs `layers`"),
    ({"layers": [4, 3]}, "width of the output"),
    ({"inputs": {"a", "b", "c"}}, "inputs must be a list"),
    ({"layers": [2], "activation": 3}, "activation must be a list"),
    ({"inputs": ["a", "b"]}, "list every column"),
]


@both_kinds
@pytest.mark.parametrize(("keywords", "complaint"), REFUSED, ids=[complaint for _, complaint in REFUSED])
def test_what_can_have_no_effect_is_refused(kind, keywords, complaint):
    with pytest.raises(ValueError, match=complaint):
        kind().build(X, targets(kind), **keywords)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (ms.Classifier, "outputs_shifting", "mean"),
        (ms.Classifier, "outputs_scaling", "max"),
        (ms.Classifier, "outputs_normalize_per_feature", True),
        (ms.Classifier, "outputs", ["a", "b"]),
        (ms.Regressor, "class_weight", "balanced"),
    ],
)
def test_what_belongs_to_the_other_kind_is_refused(kind, name, value):
    with pytest.raises(ValueError, match=f"{name} has no effect"):
        kind().build(X, targets(kind), **{name: value})


def test_a_misplaced_or_misspelled_keyword_is_explained():
    with pytest.raises(TypeError, match="Did you mean 'valid_percentage'"):
        ms.Regressor().build(X, Y, valid_percent=20)
    with pytest.raises(TypeError, match="Did you mean 'write_model_to'"):
        ms.Regressor().build(X, Y, write_model="pump")
    with pytest.raises(TypeError, match="give it to build or fit"):
        ms.Regressor(write_model_to="pump")
