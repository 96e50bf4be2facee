"""Classes from labels or one-hot rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import NEW, X, inputs, side, small_classifier, truth

import mlsurrogate as ms
from mlsurrogate.data import Settings, dataset
from mlsurrogate.data.dataset import Dataset, Validation

LEVELS = np.digitize(truth(X), [0.95, 1.25])
ONE_HOT = np.eye(3)[LEVELS]


def chance(x):
    return 1 / (1 + np.exp(-6 * (truth(x) - 1.1)))


def test_the_automatic_build_learns_classes_and_reports_its_error():
    model = ms.Classifier(effort="fast").fit(X, LEVELS)
    accuracy = model.score(NEW, np.digitize(truth(NEW), [0.95, 1.25]))
    assert accuracy > 0.85
    assert model.report_.overall == pytest.approx(1 - accuracy, abs=0.1)
    assert_allclose(model.predict_proba(NEW).sum(axis=1), 1)
    assert_array_equal(model.predict(NEW), model.predict_proba(NEW).argmax(axis=1))


def test_probabilities_are_close_to_the_true_ones():
    x = inputs(1000, seed=2)
    model = ms.Classifier(effort="fast").fit(x, np.random.default_rng(0).random(1000) < chance(x))
    assert np.abs(model.predict_proba(NEW)[:, 1] - chance(NEW)).mean() < 0.06


def test_predictions_have_the_form_of_the_targets():
    by_label, by_row = small_classifier(3).fit(X, LEVELS), small_classifier(3).fit(X, ONE_HOT)
    assert_array_equal(by_row.predict(NEW), np.eye(3)[by_label.predict(NEW)])
    assert_array_equal(by_row.predict(NEW[7]), by_row.predict(NEW)[7])
    assert by_label.predict(NEW[7]) == by_label.predict(NEW)[7]
    assert_allclose(by_label.predict_proba(NEW[7]), by_label.predict_proba(NEW)[7], atol=1e-12)
    assert by_row.score(X, ONE_HOT) == by_label.score(X, ONE_HOT) == np.mean(by_label.predict(X) == LEVELS)


def test_named_one_hot_columns_are_the_classes():
    y = pd.DataFrame(ONE_HOT.astype(bool), columns=["low", "mid", "high"])
    model = small_classifier(3).fit(X, y)
    assert model.classes_.tolist() == ["low", "mid", "high"]
    assert model.score(X, y[["high", "low", "mid"]]) == model.score(X, y) > 0.9


def test_score_weighs_rows_and_counts_a_new_label_as_wrong():
    model = small_classifier(3).fit(X, LEVELS)
    labels = np.append(9, model.predict(NEW[1:4]))
    assert model.score(NEW[:4], labels, sample_weight=[7, 1, 1, 1]) == pytest.approx(0.3)
    with pytest.raises(ValueError, match="one-hot rows have 2 columns"):
        model.score(NEW[:2], np.eye(2))


@pytest.mark.parametrize("row", [[1, 1, 0], [0, 0, 0], [0.2, 0.3, 0.5], [2, -1, 0]], ids=str)
def test_a_row_that_is_not_one_hot_is_named(row):
    y = ONE_HOT.copy()
    y[17] = row
    with pytest.raises(ValueError, match=r"row 17 of y .* not one-hot"):
        ms.Classifier().build(X, y)


@pytest.mark.parametrize(
    ("y", "complaint"),
    [
        (truth(X), "row 0 of y .* use Regressor"),
        (truth(X).astype(object), "row 0 of y .* use Regressor"),
        (np.arange(len(X)), "160 classes"),
        (["same"] * len(X), "only 1 class"),
        ([None] * len(X), "no labels"),
        (["a", "b"] * 79 + [None, "a"], "row 158"),
    ],
    ids=["continuous", "continuous objects", "distinct", "single", "none", "gap"],
)
def test_targets_that_are_no_classes_are_refused(y, complaint):
    with pytest.raises(ValueError, match=complaint):
        ms.Classifier().build(X, y)


@pytest.mark.parametrize("seed", range(4))
def test_validation_is_stratified(seed):
    """Of a class of four rows, a quarter of the rows always holds exactly one."""
    x, labels = X[:40], np.arange(40) // 4
    report = small_classifier(10, layers=[10], valid_percentage=25, seed=seed).fit(x, labels).report_
    assert "10 rows" in report.validation
    assert "validate the class" not in str(report)


def test_class_weight_favours_the_rare_class():
    x = inputs(600, seed=2)
    rare = np.random.default_rng(0).random(600) < 0.3 * chance(x)
    weights = {"plain": None, "balanced": "balanced", "given": {True: (~rare).sum() / rare.sum()}}
    p = {key: small_classifier(layers=[2], class_weight=w).fit(x, rare).predict_proba(x) for key, w in weights.items()}
    assert p["plain"][:, 1].mean() < 0.25
    assert p["balanced"][:, 1].mean() > 0.4
    assert_allclose(p["given"], p["balanced"], atol=1e-6)


@pytest.mark.parametrize("weight", ["even", {"other": 1}, {True: -1}, {True: 0}, {True: "2"}], ids=str)
def test_a_wrong_class_weight_is_refused(weight):
    with pytest.raises(ValueError, match="class_weight"):
        ms.Classifier(class_weight=weight).build(X, side(X))


def test_your_validation_rows_may_lack_a_class_but_not_hold_all_of_one():
    some = LEVELS != 2
    model = small_classifier(3).fit(X, LEVELS, validation_input_data=X[some], validation_output_data=LEVELS[some])
    assert "validate the class 2" in str(model.report_)
    with pytest.raises(ValueError, match="every row of the class 2"):
        model.fit(X, LEVELS, validation_indices=~some)


def test_a_few_rows_of_fractional_labels_can_be_scored():
    model = small_classifier().fit(X, side(X) + 0.5)
    assert model.score(NEW[:3], model.predict(NEW[:3])) == 1


def test_a_lost_row_has_no_label():
    model = small_classifier(out_of_sample="nan").fit(X, side(X))
    x = np.array([[0.5, 0.5, 0.5], [0.5, 2.0, 0.5]])
    assert np.isnan(model.predict_proba(x)).any(axis=1).tolist() == [False, True]
    with pytest.raises(ValueError, match="row 1 has no class"):
        model.predict(x)


def test_sampling_long_data_keeps_rare_classes_and_validation_rows(monkeypatch):
    monkeypatch.setattr(dataset, "MOST_ROWS", 2000)
    rows = np.arange(50_000)
    validation = Validation(indices=[11, 12, 13])
    data = Dataset.checked(inputs(len(rows)), np.minimum(rows // 2, 1), Settings(), True, validation)
    assert len(data.x) == 2000
    assert (data.y[:, 0].sum(), data.held.sum()) == (2, 3)
