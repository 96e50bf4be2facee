import itertools
import math
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.bezier import (
    BezierSimplex,
    UndeterminedWarning,
    elastic_net_grid,
    normalize_l1,
    simplex_grid,
    simplex_random,
)

pytestmark = pytest.mark.filterwarnings("error")

T = simplex_random(3, 60)
NEW = simplex_random(3, 40, seed=1)


def front(t):
    return np.column_stack([np.sin(3 * t[:, 0]), 5 + 1000 * t[:, 1] * np.exp(t[:, -1])])


def indices(width, degree):
    return [a for a in itertools.product(range(degree, -1, -1), repeat=width) if sum(a) == degree]


def bernstein(t, degree):
    """The definition, term by term."""
    terms = [
        math.factorial(degree) / math.prod(map(math.factorial, a)) * np.prod(t ** np.array(a), axis=1)
        for a in indices(t.shape[1], degree)
    ]
    return np.column_stack(terms)


@pytest.mark.parametrize(("width", "degree"), [(1, 2), (2, 0), (2, 1), (2, 13), (3, 6), (5, 3)])
@pytest.mark.parametrize("rows", [7, 9000])
def test_predictions_follow_the_definition(width, degree, rows):
    keys = indices(width, degree)
    points = np.random.default_rng(0).normal(size=(len(keys), 2))
    model = BezierSimplex.from_control_points(dict(reversed(list(zip(keys, points)))))
    t = np.vstack([np.eye(width), simplex_random(width, rows)])
    assert model.indices_ == keys
    assert_allclose(model.predict(t), bernstein(t, degree) @ points, atol=1e-13)


def test_a_simploid_multiplies_its_factors_with_the_last_fastest():
    t = simplex_random(5, 80, simploid_type=(2, 1))
    points = np.random.default_rng(0).normal(size=(6 * 4, 2))
    y = np.einsum("ni,nj->nij", bernstein(t[:, :3], 2), bernstein(t[:, 3:], 3)).reshape(80, -1) @ points
    model = BezierSimplex((2, 3), (2, 1)).fit(t, y)
    assert_allclose(model.control_points_, points, atol=1e-10)
    assert model.indices_[:2] == [((2, 0, 0), (3, 0)), ((2, 0, 0), (2, 1))]
    assert BezierSimplex(simploid_type=(2, 1)).fit(t, t[:, 0] ** 2 * t[:, 3]).degree_ == (2, 2)


@pytest.mark.parametrize("normalize", ["none", "max", "std", "quantile"])
@pytest.mark.parametrize("solver", ["lstsq", "trainer"])
def test_predictions_are_in_the_original_scale(normalize, solver):
    t = simplex_grid(3, 6)
    y = np.column_stack([t[:, 0] ** 2, 1000 * (t[:, 1] + t[:, 2]), np.full(len(t), 0.1 + 0.2)])
    model = BezierSimplex(3, normalize=normalize, solver=solver).fit(t, y)
    assert_allclose(model.predict(t), y, rtol=0, atol=1e-10 if solver == "lstsq" else 1e-6)


@pytest.mark.parametrize(
    ("t", "error"), [(simplex_grid(3, 9), 2.042118e-4), (elastic_net_grid(10, 6, base=1000), 4.082394e-3)]
)
def test_the_published_errors_of_a_uniform_and_a_skewed_grid(t, error):
    test = simplex_grid(3, 30)
    missed = BezierSimplex(3).fit(t, np.sin(3 * t[:, 0])).predict(test) - np.sin(3 * test[:, 0])
    assert len(t) == 55
    assert np.mean(missed**2) == pytest.approx(error, rel=1e-6)


@pytest.mark.parametrize(("t", "degree"), [(simplex_random(3, 3000), 3), (simplex_random(2, 3000), 22)])
def test_many_rows_give_the_dense_answer_even_when_ill_conditioned(t, degree):
    dense = np.linalg.lstsq(bernstein(t, degree), front(t), rcond=None)[0]
    assert_allclose(BezierSimplex(degree).fit(t, front(t)).control_points_, dense, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("solver", ["lstsq", "trainer"])
@pytest.mark.parametrize("rows", [30, 500])
def test_penalties_and_frozen_points_minimise_the_stated_objective(solver, rows):
    t, keys = simplex_random(3, rows), indices(3, 3)
    y, init = front(t) / [1, 1000], np.random.default_rng(1).normal(size=(10, 2))
    free = np.array([key not in [(3, 0, 0), (1, 1, 1)] for key in keys])
    pairs = [(i, j) for i in range(10) for j in range(i) if np.abs(np.subtract(keys[i], keys[j])).sum() == 2]

    def objective(p):
        rough = sum(((p[i] - p[j]) ** 2).sum() for i, j in pairs)
        return ((bernstein(t, 3) @ p - y) ** 2).sum() + y.size * 0.01 * rough + 0.5 * (p[free] ** 2).sum()

    settings = {"init": init, "freeze": [(3, 0, 0), [1, 1, 1]], "ridge": 0.5, "smoothness_weight": 0.01}
    p = BezierSimplex(3, solver=solver, **settings).fit(t, y).control_points_
    steps = np.eye(20).reshape(20, 10, 2)[np.repeat(free, 2)]
    assert_allclose([objective(p + step) - objective(p - step) for step in steps], 0, atol=1e-4)
    assert_array_equal(p[~free], init[~free])


@pytest.mark.parametrize("normalize", ["max", "std", "quantile"])
def test_frozen_points_are_exact_under_normalisation(normalize):
    first = BezierSimplex(2).fit(T[:10], front(T[:10]) / 3)
    settings = {"init": first, "freeze": first.indices_[::2]}
    points = BezierSimplex(normalize=normalize, **settings).fit(T, front(T)).control_points_
    assert_array_equal(points[::2], first.control_points_[::2])
    assert_allclose(points, BezierSimplex(**settings).fit(T, front(T)).control_points_, rtol=1e-10)


@pytest.mark.parametrize(
    ("normalize", "shift"),
    [("none", lambda y: 0), ("max", np.min), ("std", np.mean), ("quantile", lambda y: np.quantile(y, 0.05))],
)
def test_ridge_pulls_toward_the_shift(normalize, shift):
    y = front(T)[:, 1]
    assert_allclose(BezierSimplex(2, normalize=normalize, ridge=1e14).fit(T, y).control_points_, shift(y), atol=1e-8)


def test_normalisation_helps_a_first_order_trainer():
    def missed(normalize, y):
        model = BezierSimplex(3, normalize=normalize, solver="trainer", trainer=ms.Momentum(1.0, iterations=400))
        return np.abs(model.fit(T, y).predict(T) - y).max(axis=0)

    y = 1e6 + front(T)
    assert missed("std", y)[0] < min(0.1, missed("none", y)[0] / 10)
    with pytest.raises(ValueError, match="Momentum diverged"):
        BezierSimplex(3, solver="trainer", trainer=ms.Momentum(step_size=1e3)).fit(T, front(T))


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_cross_validation_finds_the_degree_in_any_unit(unit):
    assert BezierSimplex().fit(T, unit * T.prod(axis=1)).degree_ == 3
    assert BezierSimplex().fit(T, unit * T[:, 0]).degree_ == 1
    assert_allclose(BezierSimplex(1, solver="trainer").fit(T, unit * T[:, 0]).predict(NEW), unit * NEW[:, 0], rtol=1e-7)


@pytest.mark.parametrize("penalties", [{}, {"ridge": 1e-3, "smoothness_weight": 1e-4}])
@pytest.mark.parametrize("flat", [False, True], ids=["spread", "on a face"])
def test_cross_validation_reports_the_errors_of_fits_without_each_fold(penalties, flat):
    warnings.simplefilter("ignore", UndeterminedWarning)
    t = simplex_random(2, 60) @ np.eye(3)[:2] if flat else simplex_random(3, 60)
    y, folds = np.sin(5 * t[:, 0]), np.argsort(np.random.default_rng(0).permutation(60)) % 5
    for degree, error in BezierSimplex(**penalties).fit(t, y).degree_errors_.items():
        fits = [BezierSimplex(degree, **penalties).fit(t[folds != k], y[folds != k]) for k in range(5)]
        missed = np.concatenate([fit.predict(t[folds == k]) - y[folds == k] for k, fit in enumerate(fits)])
        assert np.sqrt(error) == pytest.approx(np.sqrt(np.mean(missed**2)), rel=1e-6, abs=1e-12)


def test_cross_validation_does_not_follow_noise():
    t = simplex_random(2, 200)
    model = BezierSimplex().fit(t, t[:, 0] ** 2 + np.random.default_rng(1).normal(0, 0.02, 200))
    assert model.degree_ == 2
    assert model.degree_errors_[2] == pytest.approx(0.02**2, rel=0.3)


@pytest.mark.parametrize(
    ("t", "found"), [(T[:6], "6 rows determine only 6"), (simplex_random(2, 900) @ np.eye(3)[:2], "only 4")]
)
def test_open_control_points_are_reported_with_their_count(t, found):
    with pytest.warns(UndeterminedWarning, match=f"10 control points.*{found}"):
        model = BezierSimplex(3).fit(t, t[:, 0])
    assert_allclose(model.predict(t), t[:, 0], atol=1e-12)
    BezierSimplex(3, smoothness_weight=1e-6).fit(t, t[:, 0])


@pytest.mark.parametrize("uniformize", [False, True])
def test_the_jacobian_meets_differences_of_predictions(uniformize):
    t = normalize_l1(simplex_random(5, 200, simploid_type=(2, 1)) ** [1, 3, 2, 1, 2], (2, 1))
    model = BezierSimplex(2, (2, 1), uniformize=uniformize).fit(t, front(t))
    rows = np.array([[0.2, 0.3, 0.5, 0.6, 0.4], [0.7, 0.1, 0.2, 0.1, 0.9]])
    measured = [(model.predict(rows + step) - model.predict(rows - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert_allclose(model.jacobian(rows), np.stack(measured, axis=-1), rtol=1e-5, atol=1e-6)
    corner = np.array([1.0, 0, 0, 0, 1])
    measured = [(model.predict(corner + step) - model.predict(corner)) / 1e-12 for step in 1e-12 * np.eye(5)]
    assert_allclose(model.jacobian(corner)[1], np.transpose(measured)[1], rtol=0.02, atol=2)


@pytest.mark.parametrize("base", [30, 1000, 1e5])
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 2, 0]])
def test_uniformizing_recovers_a_target_that_is_smooth_in_the_grid_index(base, order):
    def runs(n_lambdas, n_alphas):
        index = elastic_net_grid(n_lambdas, n_alphas, base=1)
        return elastic_net_grid(n_lambdas, n_alphas, base=base)[:, order], np.sin(3 * index[:, 0]) + index[:, 1] ** 2

    t, y = runs(41, 9)
    plain, even = (
        np.mean((BezierSimplex(4, uniformize=u).fit(*runs(10, 6)).predict(t) - y) ** 2) for u in (False, True)
    )
    assert even < min(plain / 10, 1e-4)


def test_uniformizing_helps_scattered_samples_and_spares_even_ones():
    def errors(warp):
        t = simplex_random(3, 1000)
        models = (BezierSimplex(4, uniformize=u).fit(warp(t), np.sin(3 * t[:, 0])) for u in (False, True))
        return [np.mean((model.predict(warp(NEW)) - np.sin(3 * NEW[:, 0])) ** 2) for model in models]

    plain, even = errors(lambda t: normalize_l1(t * [30, 1, 1]))
    assert even < plain / 5
    assert errors(lambda t: t)[1] < 1e-4
    grid = simplex_grid(3, 9)
    assert_allclose(
        BezierSimplex(2, uniformize=True).fit(grid, grid[:, 0] ** 2).predict(NEW), NEW[:, 0] ** 2, atol=1e-9
    )


def test_grids():
    assert_allclose(simplex_grid(3, 4), np.array(indices(3, 4)[::-1]) / 4)
    assert_allclose(simplex_grid(4, 0), [[0.25] * 4])
    assert_allclose(simplex_grid(4, (1, 0), (1, 1)), [[0, 1, 0.5, 0.5], [1, 0, 0.5, 0.5]])
    rows = [[0, 0, 1], [0, 1, 0], [0.75, 0, 0.25], [0.75, 0.25, 0], [1, 0, 0], *np.eye(3)]
    assert_allclose(elastic_net_grid(3, 2, 2, base=9), rows, atol=1e-15)
    assert np.mean(simplex_random(3, 20_000) > 0.5, axis=0) == pytest.approx([0.25] * 3, abs=0.01)
    with pytest.raises(ValueError, match="above the limit"):
        simplex_grid(30, 30)


def test_l1_normalisation_goes_block_by_block():
    amounts = np.array([[1, 1, 2, 3, 1]])
    assert_allclose(normalize_l1(amounts, (2, 1)), [[0.25, 0.25, 0.5, 0.75, 0.25]])
    assert_allclose(normalize_l1(amounts[0]), amounts[0] / 8)
    for bad in ([0, 0], [-1, 2], [np.nan, 1]):
        with pytest.raises(ValueError, match="row 1 of params"):
            normalize_l1([[1, 2], bad])


@pytest.mark.parametrize("row", [[0.5, 0.5, 0.1], [1.2, -0.2, 0], [np.nan, 0.5, 0.5], [np.inf, 0, 0]])
def test_rows_off_the_simplex_are_named_with_the_helper(row):
    bad = np.vstack([T[:17], row, T[18:]])
    with pytest.raises(ValueError, match=r"row 17 .*normalize_l1"):
        BezierSimplex(2).fit(bad, front(T))
    with pytest.raises(ValueError, match=r"row 17 .*normalize_l1"):
        BezierSimplex(2).fit(T, front(T)).predict(bad)


def test_rounded_shares_do_not_magnify_a_large_offset():
    model = BezierSimplex(3).fit(T.astype(np.float32), 1e9 + T[:, 0])
    assert_allclose(model.predict(NEW.round(6)) - 1e9, NEW[:, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"degree": 200}, "20,301 control points"),
        ({"degree": 10**9}, "above the limit"),
        ({"degree": 2.5}, "whole number"),
        ({"degree": (2, 2)}, "2 entries"),
        ({"simploid_type": (2, 1)}, "needs 5 parameters"),
        ({"normalize": "sdt"}, "normalize cannot be 'sdt'"),
        ({"ridge": -1}, "ridge must"),
        ({"trainer": ms.Adam()}, "solver='trainer'"),
        ({"degree": 1, "freeze": [(1, 0, 0)]}, "freeze needs init"),
        ({"degree": 1, "init": np.ones((3, 2)), "freeze": [(2, 0, 0)]}, r"like \(1, 0, 0\)"),
        ({"degree": 1, "init": np.ones((3, 2)), "freeze": (1, 0, 0)}, "1 is not the index"),
        ({"degree": 2, "init": np.ones((3, 2))}, r"needs \(6, 2\)"),
        ({"init": np.ones((3, 2))}, "does not tell the degree"),
        ({"init": {(1, 0): [1, 2], (0, 1): [3, 4]}}, "init has degree 1 and blocks"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        BezierSimplex(**settings).fit(T, front(T))


def test_bad_data():
    with pytest.raises(ValueError, match="row 3 of values"):
        BezierSimplex(1).fit(T, np.where(np.arange(60) == 3, np.nan, 1))
    with pytest.raises(ValueError, match="n rows of values"):
        BezierSimplex(1).fit(T, front(NEW))
    with pytest.raises(ValueError, match="call fit first"):
        BezierSimplex(1).predict(T)
    with pytest.raises(ValueError, match=r"give \(rows, 3\)"):
        BezierSimplex(1).fit(T, T).predict([0.5, 0.5])


@pytest.mark.parametrize("uniformize", [False, True])
def test_a_saved_model_keeps_its_predictions_names_and_shapes(tmp_path, uniformize):
    model = BezierSimplex(3, normalize="std", uniformize=uniformize).fit(dict(zip("abc", T.T)), front(T)[:, 0])
    model.save(tmp_path)
    for again in (ms.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(again.predict(dict(zip("cba", NEW.T[::-1]))), model.predict(NEW), strict=True)
        assert (again.predict(NEW).shape, again.predict(NEW[0]).shape) == ((40,), ())
        assert (again.degree_, again.normalize, again.uniformize) == (3, "std", uniformize)
    manifest = tmp_path / "model.toml"
    manifest.write_text(manifest.read_text().replace("3,", "4,"))
    with pytest.raises(ms.ModelFileError, match="do not fit"):
        ms.load(tmp_path)


CURVE = {
    "a.csv": '"(0, 1)",3,4e-3\r\n"(1, 0)",1.5,-2\r\n',
    "excel.CSV": "\ufeff(1, 0);1,5;-2\n(0, 1);3;0,004\n;;\n",
    "a.tsv": "(1, 0)\t1.5\t-2\n[0, 1]\t3\t0.004\n",
    "a.json": '{"(1, 0)": [1.5, -2], "(0,1)": [3, 0.004]}',
    "a.yml": "(0, 1):\n- 3\n- 4.0e-03\n(1, 0):\n- 1.5\n- -2\n",
    "a.yaml": "---\n(1, 0): [1.5, -2]  # an end\n'(0, 1)': [3, 0.004]\n",
}


@pytest.mark.parametrize("name", CURVE)
def test_control_point_files_are_read(tmp_path, name):
    (tmp_path / name).write_bytes(CURVE[name].encode())
    assert_array_equal(BezierSimplex.from_control_points(tmp_path / name).control_points_, [[1.5, -2], [3, 0.004]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", '"(2, 0)",1\n"(0, 2)",2\n', r"\(1, 1\) is missing"),
        ("a.csv", '"(1, 0)",1\n"(0, 2)",2\n', "differ in degree"),
        ("a.csv", '"(1, 0)",1,2\n"(0, 1)",2\n', "line 2 has 2 cells"),
        ("a.csv", '"(1, 0)",1,2\n"(0, 1)",2,\n', "finite values"),
        ("a.csv", "1,2\n3,4\n", "not the index"),
        ("a.json", '{"(1, 0)": [1], "(0, 1)": [2], "(1, 0)": [3]}', "twice"),
        ("a.json", '{"(1, 0)": [1], "(0, 1)": [2, 3]}', "same number"),
        ("a.json", '{"(1.0, 0)": [1]}', "not the index"),
        ("a.json", '{"(900, 0, 0)": [1]}', "limit"),
        ("a.json", "{,}", "not valid JSON.*line 1"),
        ("a.json", "[1]", "one object"),
        ("a.json", "{}", "no control points"),
        ("a.yml", "degree: 3", "'degree' is not the index"),
        ("a.yml", "(1, 0): [1", "not valid YAML"),
        ("a.yml", "(1, 0): &a [1]\n(0, 1): *a", "aliases"),
        ("a.pt", "", "use one of .csv"),
    ],
)
def test_a_bad_control_point_file_is_named_with_its_fault(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        BezierSimplex.from_control_points(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.csv", '"((2, 0, 0), (1, 0))",'), ("a.tsv", "((2, 0, 0), (1, 0))\t"), ("a.json", '{"((2, 0, 0), (1, 0))": [')],
)
def test_written_control_points_come_back_exactly(tmp_path, name, start):
    t = simplex_random(5, 50, simploid_type=(2, 1))
    model = BezierSimplex((2, 1), (2, 1)).fit(t, front(t))
    model.write_control_points(tmp_path / name)
    assert (tmp_path / name).read_text().startswith(start)
    assert_array_equal(BezierSimplex.from_control_points(tmp_path / name).predict(t), model.predict(t))
    with pytest.raises(ValueError, match="would lose the map"):
        BezierSimplex(1, (2, 1), uniformize=True).fit(t, front(t)).write_control_points(tmp_path / name)
