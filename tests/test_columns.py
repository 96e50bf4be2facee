"""Per-column settings and named data, through whole builds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate import Column

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(0.1, 0.9, (200, 2)), RNG.uniform(0.15, 0.85, (400, 2))
QUICK = {"layers": [3, 1], "trainer": ms.LevenbergMarquardt(iterations=15)}


def plane(x):
    return x[:, 0] + 2 * x[:, 1]


def side(x):
    return np.where(x[:, 0] > x[:, 1], 1.0, -1.0)


def named(x):
    return {"a": x[:, 0], "b": x[:, 1]}


def quick(x=None, y=None, **settings):
    return ms.Regressor(**QUICK, **settings).fit(named(X) if x is None else x, {"y": plane(X)} if y is None else y)


@pytest.fixture(scope="module")
def model():
    return quick()


@pytest.mark.parametrize(
    ("maptype", "physical"),
    [
        ("direct", lambda t: t),
        ("log", lambda t: 10 ** (9 * t)),
        ("neg_log", lambda t: -(10 ** (9 * t))),
        ("abs_log", lambda t: -(10 ** (9 * t))),
        ("logit", lambda t: 1 / (1 + np.exp(-4 * t))),
        ("ninth_root", lambda t: (t + 1) ** 9),
    ],
)
def test_a_plane_under_the_chosen_maps_is_fitted_by_a_linear_network(maptype, physical):
    settings = {
        "layers": [1],
        "trainer": ms.LevenbergMarquardt(regularization=0),
        "inputs": [Column("a", maptype), Column("b", "direct")],
        "outputs": [Column("y", maptype)],
    }
    x, new = (np.column_stack([physical(rows[:, 0]), rows[:, 1]]) for rows in (X, NEW))
    built = ms.Regressor(**settings).fit(x, physical(plane(X)))
    assert_allclose(built.predict(new), physical(plane(NEW)), rtol=1e-6)


def test_an_abs_log_output_gets_its_sign_back_and_a_sign_output_is_exact(tmp_path):
    def outputs(x):
        return np.column_stack([side(x) * 10 ** (5 * plane(x)), side(x) * plane(x)])

    built = ms.Regressor(effort="fast", outputs=[Column("rho", "abs_log"), Column("s", "sign")]).fit(X, outputs(X))
    built.save(tmp_path)
    got = ms.load(tmp_path).predict(NEW)
    assert_allclose(np.abs(got[:, 0]), np.abs(outputs(NEW)[:, 0]), rtol=1e-3)
    assert set(got[:, 1]) == {-1.0, 1.0}
    assert np.mean(np.sign(got) == side(NEW)[:, None], axis=0).min() > 0.96
    assert_allclose(built.predict(NEW[0]), got[0])


def test_signs_are_learned_beside_your_own_layers():
    built = quick(X, side(X) * 10 ** plane(X), outputs=[Column("y", "abs_log")])
    assert np.mean(np.sign(built.predict(NEW)) == side(NEW)) > 0.96
    assert set(quick(X, side(X), outputs=[Column("y", "sign")]).predict(NEW)) == {-1.0, 1.0}


def test_each_output_has_its_own_trainer():
    def outputs(x):
        return np.column_stack([plane(x), side(x), side(x) > 0])

    columns = [Column("two", trainer="twolayer"), Column("sign", trainer="binary"), Column("on", trainer="binary")]
    built = ms.Regressor(outputs=columns, trainer=ms.Adam(0.005, iterations=300), out_of_sample="ignore")
    got = built.fit(X, outputs(X)).predict(NEW)
    assert [[layer.units for layer in head.members[0].network.layers] for head in built.model_.heads] == [
        [120, 60, 1]
    ] * 3
    assert_allclose(got[:, 0], plane(NEW), atol=0.05)
    assert np.mean(got[:, 1] == side(NEW)) > 0.95
    assert np.mean(got[:, 2].round() == (side(NEW) > 0)) > 0.95
    with pytest.raises(ValueError, match="'y' has trainer 'binary', but its values are not 0 and 1"):
        ms.Regressor(outputs=[Column("y", trainer="binary")]).fit(X, plane(X))


def test_a_columns_normalisation_wins_over_the_builds():
    columns = [Column("a", "log", normalization_mode="unit_interval"), Column("b", "direct")]
    outputs = [Column("y", "direct", normalization_mode="gaussian")]
    head = quick(inputs=columns, outputs=outputs, inputs_shifting="none", inputs_scaling="max", outputs_scaling="max")
    head = head.model_.heads[0]
    t = np.log10(X[:, 0])
    assert_allclose(head.inputs.forward(X), np.column_stack([(t - t.min()) / np.ptp(t), X[:, 1] / X[:, 1].max()]))
    assert_allclose(head.outputs.normalizer.scale, plane(X).std())


def test_locked_numbers_are_honoured_only_when_all_six_are_there():
    five = {"x_mean": 3, "x_std": 7, "phys_min": 0, "phys_max": 2, "norm_min": -1}
    built = quick(inputs=[Column("a", "direct", **five, norm_max=1), Column("b", "direct", **five)]).model_
    assert_allclose(built.heads[0].inputs.normalizer.shift, [3, X[:, 1].mean()])
    assert_allclose(built.inputs.high, [2, X[:, 1].max()])


def test_ranges_and_policies_act_column_by_column_and_row_by_row(tmp_path):
    columns = [Column("a", "direct", "theta", out_of_sample="clip"), Column("b", "direct", (0, 1))]
    quick(inputs=columns, outputs=[Column("y", out_of_sample="ignore")], out_of_sample="nan").save(tmp_path)
    built, rows = ms.load(tmp_path), np.array([[0, 1], [np.pi / 2, 0.5], [5, 0.5], [0.5, 1.01]])
    assert built.out_of_sample(rows).inputs.tolist() == [[False, False], [False, False], [True, False], [False, True]]
    got = built.predict(rows)
    assert got[1, 0] == got[2, 0] and np.isnan(got[:, 0]).tolist() == [False, False, False, True]


@pytest.mark.parametrize(("policy", "expected"), [("clip", 2.0), ("nan", np.nan)])
def test_an_outputs_policy(policy, expected):
    built = quick(outputs=[Column("y", phys_bounds_mode=(0, 2), out_of_sample=policy)])
    rows = np.array([[0.3, 0.3], [0.8, 0.8]])
    assert_allclose(built.predict(rows)[:, 0], [0.9, expected], atol=0.02)
    assert built.out_of_sample(rows).outputs.tolist() == [[False], [True]]


def test_the_default_policy_warns_and_raise_raises(model):
    with pytest.warns(ms.OutOfSampleWarning, match="'b' is 3 in row 1"):
        model.predict([[0.5, 0.5], [0.5, 3]])
    with pytest.raises(ms.OutOfSampleError, match="'b' is 3"):
        quick(inputs=[Column("b", out_of_sample="raise")]).predict([0.5, 3])


@pytest.mark.parametrize("key", ["maptype", "phys_bounds_mode", "normalization_mode", "out_of_sample", "trainer"])
def test_a_misspelt_value_is_refused_at_once_with_the_nearest(key):
    right = {"m": "logit", "p": "empirical", "n": "unit_interval", "o": "ignore", "t": "twolayer"}[key[0]]
    with pytest.raises(ValueError, match=f"'a': {key} .*Did you mean '{right}'"):
        Column("a", **{key: right + "s"})


@pytest.mark.parametrize(("maptype", "value"), [("log", 0), ("neg_log", 0), ("logit", 1), ("abs_log", 0)])
def test_a_value_outside_the_chosen_map_is_named(maptype, value):
    y = np.where(np.arange(200) == 7, value, X[:, 0] * (-1 if maptype == "neg_log" else 1))
    with pytest.raises(ValueError, match=f"'y' has maptype '{maptype}'.*{value} in row 7"):
        quick(X, y, outputs=[Column("y", maptype)])


def structured(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


@pytest.fixture(params=["dict", "structured", "pandas", "polars"])
def frame(request):
    return {"dict": dict, "structured": structured}.get(request.param) or pytest.importorskip(request.param).DataFrame


def test_every_kind_of_table_matches_by_name(frame, model):
    built = quick(frame(named(X)), frame({"y": plane(X)}))
    assert list(built.feature_names_in_) == ["a", "b"] and built.report_.names == ("y",)
    shuffled = frame({"b": NEW[:, 1], "note": np.full(len(NEW), "text"), "a": NEW[:, 0]})
    assert_array_equal(built.predict(shuffled), model.predict(NEW))
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        built.predict(frame({"a": NEW[:, 0], "c": NEW[:, 1]}))


def test_one_row_by_name(model):
    assert_allclose(model.predict({"b": 0.3, "a": 0.6}), model.predict([0.6, 0.3]))
    assert_allclose(
        model.predict(pytest.importorskip("pandas").Series({"b": 0.3, "a": 0.6})), model.predict([0.6, 0.3])
    )


def test_settings_match_names_in_any_order_and_arrays_by_position():
    columns = [Column("b", phys_bounds_mode=(0, 5)), Column("gone")]
    with pytest.warns(UserWarning, match="no input named 'gone'"):
        built = quick(inputs=columns)
    assert built.model_.inputs.high[1] == 5 and "'gone'" in str(built.report_)
    assert quick(X, inputs=columns).model_.inputs.high[0] == 5
    with pytest.raises(ValueError, match="by position"):
        quick(X, inputs=columns[:1])
