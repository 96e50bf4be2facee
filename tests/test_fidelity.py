"""Coarse and fine runs: what the coarse ones bring, what they cannot harm, and what the model then flags."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_gradients import differences

import mlsurrogate as ms
from mlsurrogate.model import Chain
from mlsurrogate.training import correction, polynomial

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")


def coarse(x):
    return np.sin(5 * x[:, 0] + 2 * x[:, 1] ** 2) + np.cos(4 * x[:, 1])


def fine(x):
    return 1.3 * coarse(x) + 0.4 * x[:, 0] * x[:, 1] + 2


def inputs(rows, seed, low=0.0, high=1.0):
    return np.random.default_rng(seed).uniform(low, high, (rows, 2))


CHEAP, DEAR, NEW = inputs(70, 0), inputs(10, 1), inputs(300, 2, 0.1, 0.9)
X, Y, LEVEL = np.vstack([CHEAP, DEAR]), np.append(coarse(CHEAP), fine(DEAR)), np.repeat([1, 2], [70, 10])


def fit(x=X, y=Y, fidelity=LEVEL, **keywords):
    return ms.Regressor(effort="fast").fit(x, y, fidelity=fidelity, **keywords)


def error(model, f=fine):
    return np.sqrt(np.mean((model.predict(NEW) - f(NEW)) ** 2, axis=0)) / f(NEW).std(axis=0)


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.fixture(scope="module")
def alone():
    return fit(DEAR, fine(DEAR), None)


def test_coarse_runs_lower_the_error_and_the_report_speaks_of_the_fine_ones(model, alone):
    assert error(model) < error(alone) / 5
    assert error(model) < 3 * model.report_.overall < alone.report_.overall
    low, high = model.predict_interval(NEW)
    assert np.mean((low < fine(NEW)) & (fine(NEW) < high)) > 0.75
    assert "fidelity 2, which has 10 runs. The 70 coarser runs helped y0." in str(model.report_)


def test_the_model_is_an_ordinary_one(model, tmp_path):
    assert isinstance(model.model_.heads[0].members[0], Chain)
    assert_allclose(model.jacobian(NEW)[:, 0], differences(fine, NEW), atol=0.3)
    model.save(tmp_path / "model")
    assert_array_equal(ms.load(tmp_path / "model").predict_interval(NEW), model.predict_interval(NEW))


def test_a_level_of_noise_changes_nothing(alone):
    noisy = fit(y=np.where(LEVEL == 1, np.random.default_rng(0).normal(size=80), Y))
    assert_array_equal(noisy.predict(NEW), alone.predict(NEW))
    assert_array_equal(noisy.out_of_sample(X).inputs, alone.out_of_sample(X).inputs)
    assert "did not help" in str(noisy.report_)


def test_shared_points_do_not_hide_the_error_of_the_coarse_model():
    cheap = inputs(18, 3)
    x, level = np.vstack([cheap, cheap[:14]]), np.repeat([0, 1], [18, 14])
    model = fit(x, coarse(x) * (1 + level), level)  # which a line through the shared points meets exactly
    assert model.report_.overall > error(model, lambda x: 2 * coarse(x)) / 3


def test_each_of_three_levels_builds_on_the_one_below(alone):
    middle = inputs(25, 4)
    x, y = np.vstack([X, middle]), np.append(Y, fine(middle) - 0.1)
    model = fit(x, y, np.append(LEVEL, np.full(25, 1.5)))
    assert error(model) < error(alone) / 10
    assert str(model.report_).count("on coarse") == 2


def test_coarse_runs_fill_the_ranges_only_as_far_as_a_fine_run_might_have(model):
    corner = inputs(10, 1, 0, 0.3)
    assert fit(np.vstack([CHEAP, corner]), np.append(Y[:70], fine(corner))).out_of_sample([0.8, 0.2]).inputs[0]
    beyond = CHEAP[((DEAR.min(axis=0) > CHEAP) | (DEAR.max(axis=0) < CHEAP)).any(axis=1)]
    assert len(beyond) > 5 and model.out_of_sample(beyond).inputs.any(axis=1).mean() < 0.5


def test_gradients_of_both_levels_count(model):
    gradients = np.vstack([differences(coarse, CHEAP), differences(fine, DEAR)])
    both = fit(gradients=gradients)
    assert error(both) < error(model) / 2
    assert both.report_.derivatives == gradients.size


def test_a_table_with_a_category_a_failed_run_and_an_output_that_only_the_fine_level_knows(alone):
    def table(x):
        return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "wall": np.where(np.arange(len(x)) % 2, "thin", "thick")})

    y = pd.DataFrame({"lift": Y, "cost": np.where(LEVEL == 2, X[:, 0], 0.0)})
    y.loc[3, "lift"] = -999
    model = fit(table(X), y, pd.Series(LEVEL), links_maximum_number=600)
    assert model.report_.suspect_rows == (3,)
    assert model.n_links_ <= 600
    predicted = model.predict(table(NEW))
    assert_allclose(predicted[:, 1], NEW[:, 0], atol=1e-6)
    assert np.std(predicted[:, 0] - fine(NEW)) / fine(NEW).std() < error(alone) / 2


def test_a_field_shares_the_basis_of_the_coarse_level():
    t = np.linspace(0, 1, 25)

    def field(x, level=2):
        return np.outer(coarse(x), 1 + t) * level + np.outer(x[:, 0], t**2) + np.outer(x[:, 1] * (level - 1), t**3)

    y = np.vstack([field(CHEAP, 1), field(DEAR)])
    assert error(fit(y=y, coordinates=t), field).mean() < error(fit(DEAR, field(DEAR), None), field).mean() / 5


def test_the_formula_of_a_correction_agrees_with_leaving_a_row_out(monkeypatch):
    monkeypatch.setattr(correction, "NOISES", np.array([1e-4]))
    rng, boxed = np.random.default_rng(0), 2 * X - 1
    expansion = polynomial.decaying(boxed[:70], Y[:70, None], np.ones(70), 30, rng)
    columns = np.column_stack([polynomial.basis(boxed[70:], expansion.terms).T, coarse(DEAR)])
    y, weight, prior = Y[70:, None], rng.uniform(0.5, 2, 10), correction.priors(expansion)[:1]
    whole = correction.corrected(expansion.terms, columns, y, weight, prior, rng)
    without = correction.corrected(expansion.terms, columns[1:], y[1:], weight[1:], prior, rng)
    residuals, variances = replace(whole.smoother, noise=np.ones(1)).left_out(np.arange(10))
    assert_allclose(residuals[0] / weight[0] ** 0.5, columns[0] @ without.coefficients - y[0], rtol=1e-6)
    assert_allclose(np.mean((without.samples @ columns[0]) ** 2), variances[0] / weight[0], rtol=0.6)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fidelity": LEVEL[1:]}, "one number a row"),
        ({"fidelity": np.where(LEVEL == 1, np.nan, 2)}, "missing in row 0"),
        ({"fidelity": np.arange(80) // 78}, r"1 \(2 rows\)"),
        ({"fidelity": np.arange(80) // 4}, "as a column of x"),
        ({"validation_indices": [1, 80]}, "rows of the highest fidelity"),
        ({"layers": [4, 1]}, "cannot use fidelity"),
    ],
)
def test_levels_that_cannot_be_used_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        fit(**keywords)


def test_a_classifier_refuses_them():
    with pytest.raises(ValueError, match="A Classifier cannot use fidelity"):
        ms.Classifier().fit(X, Y > 1, fidelity=LEVEL)
