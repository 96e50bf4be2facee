from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist, pdist

import mlsurrogate as ms
from mlsurrogate.analysis import error_table, sobol_indices, suggest_samples
from mlsurrogate.analysis.sampling import halton

U = stats.qmc.Sobol(3, seed=0).random(256)
X = np.column_stack([1 + U[:, 0], 10 ** (2 * U[:, 1]), np.full(256, 5.0)])
X[:2, :2] = [[1, 1], [2, 100]]


def exact(x, y, layers, activation="tanh", iterations=30, **settings):
    trainer = ms.LevenbergMarquardt(iterations=iterations)
    return ms.Regressor(layers=layers, activation=activation, trainer=trainer, **settings).fit(x, y)


@pytest.fixture(scope="module")
def product():
    """p = a b and q = b^2, which are linear in the logarithms; c is constant."""
    columns = {"inputs": [ms.Column(n, "log") for n in "abc"], "outputs": [ms.Column(n, "log") for n in "pq"]}
    return exact(X, np.column_stack([X[:, 0] * X[:, 1], X[:, 1] ** 2]), [2], **columns)


def indices_of_a_product(*factors):
    means, variances = np.transpose([factor.stats() for factor in factors])
    whole = np.prod(variances + means**2) - np.prod(means**2)
    return variances * means[::-1] ** 2 / whole, variances * (variances + means**2)[::-1] / whole


@pytest.mark.parametrize(
    "given, a, b",
    [
        (None, stats.uniform(1, 1), stats.loguniform(1, 100)),
        ({"b": "even"}, stats.uniform(1, 1), stats.uniform(1, 99)),
        ({0: "log", "b": (2, 8)}, stats.loguniform(1, 2), stats.loguniform(2, 8)),
        ({"a": stats.beta(2, 5, loc=1), "b": (2, 3, "even")}, stats.beta(2, 5, loc=1), stats.uniform(2, 1)),
    ],
)
def test_sobol_indices_follow_how_each_input_is_spread(product, given, a, b, tmp_path):
    product.save(tmp_path / "model")
    found, (first, total) = sobol_indices(ms.load(tmp_path / "model"), given), indices_of_a_product(a, b)
    assert_allclose(found.first, [[*first, 0], [0, 1, 0]], atol=0.005)
    assert_allclose(found.total, [[*total, 0], [0, 1, 0]], atol=0.005)


def test_sobol_indices_of_the_logarithm_and_with_a_fixed_input(product):
    shares = np.array([np.log(2), np.log(100), 0]) ** 2
    assert_allclose(sobol_indices(product, {"a": "log"}, log=True).total[0], shares / shares.sum(), atol=0.002)
    found = sobol_indices(product, {"b": 3})
    assert_allclose(found.first[0], [1, 0, 0], atol=0.002)
    assert not sobol_indices(product, {"a": 1.5, "b": 3}, samples=256).total_bounds.any()


def test_sobol_bounds_hold_the_truth_as_often_as_they_say(product):
    first, total = indices_of_a_product(stats.uniform(1, 1), stats.loguniform(1, 100))
    held = []
    for seed in range(40):
        found = sobol_indices(product, samples=2048, confidence=0.8, seed=seed)
        for truth, (low, high) in ((first, found.first_bounds), (total, found.total_bounds)):
            held.append((low[0, :2] <= truth) & (truth <= high[0, :2]))
    assert 0.7 < np.mean(held) < 0.9


def test_sobol_indices_of_a_surrogate_of_the_ishigami_function():
    x = np.pi * (2 * stats.qmc.Sobol(3, seed=0).random(512) - 1)
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    found = sobol_indices(exact(x, 1e-200 * y, [24, 1], "sin", 150, out_of_sample="ignore"))
    assert_allclose([found.first[0], found.total[0]], [[0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]], atol=0.01)


def test_sobol_indices_warn_once_beyond_the_range_and_refuse_where_there_is_no_answer(product):
    with pytest.warns(ms.OutOfSampleWarning, match="'a'") as said:
        sobol_indices(product, {"a": (1, 9)}, samples=256)
    assert len(said) == 1
    with pytest.warns(ms.OutOfSampleWarning), pytest.raises(ValueError, match=r"'p' is nan at .* narrow"):
        sobol_indices(product, {"a": (-1, 1)})


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"distributions": {"aa": 1}}, "Did you mean 'a'"),
        ({"distributions": {3: 1}}, "at most 2"),
        ({"distributions": {"a": "normal"}}, "'a' cannot be 'normal'"),
        ({"distributions": {"a": (2, 1)}}, "low <= high"),
        ({"distributions": {"b": (0, 1)}}, "includes zero"),
        ({"samples": 10}, "samples"),
        ({"confidence": 95}, "confidence"),
    ],
)
def test_sobol_indices_refuse_bad_arguments(product, keywords, message):
    with pytest.raises(ValueError, match=message):
        sobol_indices(product, **keywords)


def test_halton_points_fill_the_cube_far_better_than_random_ones():
    rng = np.random.default_rng(0)
    assert stats.qmc.discrepancy(halton(500, 4, rng)) < 0.1 * stats.qmc.discrepancy(rng.random((500, 4)))


def test_error_table_by_hand():
    truth = np.array([[1, 1e-3], [2, 1], [0, 1e3], [4, np.nan]])
    predicted = np.array([[1.5, 1e-2], [2, 1], [-1, 1.1e3], [2, 7]])
    found = error_table(SimpleNamespace(predict=lambda x: predicted), np.zeros((4, 1)), truth, worst=2)
    assert found.scales == ("physical", "log")
    assert_allclose(found.rmse, [np.sqrt(5.25 / 4), np.sqrt((1e4 + 0.009**2) / 3)])
    assert_allclose(found.error, [np.sqrt(5.25 / 4) / np.std([1, 2, 0, 4]), np.hypot(1, np.log10(1.1)) / np.sqrt(18)])
    assert_allclose([found.max_error, found.relative, found.max_relative], [[2, 100], [0.5, 0.1], [0.5, 9]])
    assert_array_equal(found.worst_rows, [[3, 2], [0, 2]])
    assert "missing: 3." in repr(found)


def test_error_table_matches_columns_by_name(product):
    x = pd.DataFrame(X, columns=["a", "b", "c"])[["b", "c", "a"]]
    found = error_table(product, x, pd.DataFrame({"q": x.b**2, "p": 1.01 * x.a * x.b}))
    assert found.names == ("p", "q")
    assert_allclose(found.relative, [0.01 / 1.01, 0], atol=1e-4)
    with pytest.raises(ValueError, match=r"y has shape \(256, 1\)"):
        error_table(product, X, X[:, 0])
    with pytest.raises(ValueError, match="no row has both"):
        error_table(product, X, np.full((256, 2), np.nan))


def test_error_table_takes_a_quantized_model(product):
    y, coarse = product.predict(X), ms.quantize(product, bits=8)
    found = error_table(coarse, X, y)
    assert found.names == ("p", "q")
    assert_allclose(found.max_error, np.abs(coarse.predict(X) - y).max(axis=0))


def step(x):
    return np.tanh(20 * (x[:, 0] - 0.7)) + x[:, 1]


@pytest.fixture(scope="module")
def runs():
    x = U[:100, :2]
    return exact(x, step(x), [5, 1], iterations=150), x, step(x)


def test_suggestions_seek_the_hard_region_and_stay_apart(runs):
    model, x, y = runs
    new = suggest_samples(model, x, y, 20)
    assert new.shape == (20, 2) and not model.out_of_sample(new).inputs.any()
    hard = np.abs(new[:, 0] - 0.7) < 0.12  # a quarter of the square
    assert hard[::2].mean() >= 0.6 and hard.mean() >= 0.5
    assert min(pdist(new).min(), cdist(new, x).min()) > 0.02  # of 20 random rows, about three would be nearer
    assert_array_equal(new, suggest_samples(model, x, y, 20))


def test_suggestions_go_to_a_result_that_the_model_missed(runs):
    model, x, y = runs
    missed = cdist([[0.2, 0.5]], x).argmin()
    new = suggest_samples(model, x, y + 3 * (np.arange(100) == missed), 3)
    assert cdist(new[::2], x[[missed]]).max() < 0.15 < cdist(suggest_samples(model, x, y, 3), x[[missed]]).min()


def test_a_plane_gets_a_run_where_it_is_least_known_and_no_second_one_for_the_same_slope():
    x = 0.5 + (U[:41, :2] - 0.5) @ [[0.5, 0.5], [0.15, -0.15]]  # a band along the diagonal
    y = x @ [1, 2] + 0.01 * np.random.default_rng(0).standard_normal(41)
    inputs = [ms.Column(name, "direct", phys_bounds_mode=(0, 1)) for name in "ab"]
    model = exact(x, y, [1], inputs=inputs, outputs=[ms.Column("y", "direct")])
    (first,) = suggest_samples(model, x, y, 1)
    assert abs(first[0] - first[1]) > 0.9
    (second,) = suggest_samples(model, np.vstack([x, first, x[0]]), np.append(y, [np.nan, y[0]]), 1)
    assert abs(second[0] - second[1]) < 0.6


def test_failed_runs_are_not_suggested_again(runs):
    model, x, y = runs
    failed = suggest_samples(model, x, y, 10)
    again = suggest_samples(model, np.vstack([x, failed]), np.append(y, [np.nan] * 10), 10)
    assert cdist(again, failed).min() > 0.015


def test_suggestions_keep_to_the_distributions(product, runs):
    model, x, y = runs
    new = suggest_samples(model, x, y, 5, {0: (1.5, 2), 1: 0.25})
    assert ((new[:, 0] >= 1.5) & (new[:, 0] <= 2) & (new[:, 1] == 0.25)).all()
    levels = {"a": 1.5, "b": stats.randint(1, 5)}
    assert sorted(suggest_samples(product, X, product.predict(X), 4, levels)[:, 1]) == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="only 4 new rows"):
        suggest_samples(product, X, product.predict(X), 5, levels)
    with pytest.raises(ValueError, match="y has shape"):
        suggest_samples(model, x, y[1:])


def test_a_classifier_s_border_draws_the_suggestions_and_explains_its_probabilities():
    x = U[:, :2]
    labels = np.where(x[:, 0] > 0.4, "on", "off")
    model = ms.Classifier(layers=[2], trainer=ms.Adam(step_size=0.1, iterations=300)).fit(x, labels)
    assert np.median(np.abs(suggest_samples(model, x, labels)[:, 0] - 0.4)) < 0.08
    assert_allclose(sobol_indices(model, samples=4096).total, [[1, 0], [1, 0]], atol=0.03)
    with pytest.raises(TypeError, match="confusion_matrix"):
        error_table(model, x, labels)


def test_results_print_a_row_for_each_input_and_a_few_of_many_outputs(product):
    lines = repr(sobol_indices(product)).splitlines()
    assert [line.split()[:2] for line in lines[1:7:3]] == [["p", "b"], ["q", "b"]]
    y = X[:, :1] * np.arange(1, 41)
    field = ms.Regressor(layers=[40], trainer=ms.Adam(iterations=5), out_of_sample="ignore").fit(X, y)
    assert "5 of 40 outputs" in repr(sobol_indices(field, samples=256))
    assert "worst 20 of 40" in repr(error_table(field, X, y))


def linear(x, y, **settings):
    columns = [ms.Column(name, "direct") for name in "abcd"[: x.shape[1]]]
    return exact(x, y, [1], inputs=columns, outputs=[ms.Column("y", "direct")], **settings)


def test_shares_stay_shares_in_suggestions_and_have_no_sobol_indices():
    x = np.column_stack([np.random.default_rng(0).dirichlet([2, 2, 2], 80), U[:80, 0]])
    y = x @ [1, 2, 4, 1]
    model = linear(x, y)
    new = suggest_samples(model, x, y, 20)
    assert_allclose(new[:, :3].sum(axis=1), 1, atol=1e-12)
    assert not model.out_of_sample(new).inputs.any() and np.ptp(new, axis=0).min() > 0.5
    new = suggest_samples(model, x, y, 5, {"a": 0.5, "b": (0.1, 0.2)})
    assert_allclose(new[:, :3].sum(axis=1), 1, atol=1e-12)
    assert (new[:, 0] == 0.5).all() and (np.abs(new[:, 1] - 0.15) <= 0.05).all()
    with pytest.raises(ValueError, match=r"off the relation .* widen"):
        suggest_samples(model, x, y, 5, {"a": 0.7, "b": 0.7})
    with pytest.raises(ValueError, match=r"independent inputs, .* 'a', 'b', 'c' .* ratios"):
        sobol_indices(model)
    assert sobol_indices(model, {"a": 0.2, "b": 0.3, "c": 0.5}, samples=1024).total[0, 3] > 0.98


def test_an_input_that_was_run_at_two_levels_stays_at_them():
    x = np.column_stack([U[:60, 0], np.where(U[:60, 1] < 0.5, 0.1, 0.3)])
    y = x @ [1, 5]
    model = linear(x, y)
    assert set(suggest_samples(model, x, y, 10)[:, 1]) == {0.1, 0.3}
    assert len(set(suggest_samples(model, x, y, 10, {"b": "even"})[:, 1])) > 2
    variances = np.array([np.ptp(x[:, 0]) ** 2 / 12, 1 / 4])
    assert_allclose(sobol_indices(model).first[0], variances / variances.sum(), atol=0.005)


def test_suggestions_avoid_where_runs_failed():
    x = U[:200, :2]
    y = np.where(np.linalg.norm(x - 0.6, axis=1) < 0.25, np.nan, x @ [1, 2])
    good = ~np.isnan(y)
    new = suggest_samples(linear(x, y, missing="drop"), x[good], y[good], 30)
    assert np.linalg.norm(new - 0.6, axis=1).min() > 0.2


def test_the_hole_between_clusters_gets_suggestions_and_only_a_cluster_has_sobol_indices():
    x = 0.2 * U[:120, :2] + np.array([[0, 0], [0.8, 0], [0, 0.8]]).repeat(40, axis=0)
    model = linear(x, x @ [1, 2])
    assert model.out_of_sample(suggest_samples(model, x, x @ [1, 2], 6)).inputs.any(axis=1).mean() > 0.5
    with pytest.raises(ValueError, match="far from every run; narrow"):
        sobol_indices(model)
    assert_allclose(sobol_indices(model, {"a": (0.02, 0.18), "b": (0.02, 0.18)}).first[0], [0.2, 0.8], atol=0.005)
