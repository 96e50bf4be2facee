"""Failures that users of similar libraries have met. Damaged files are in test_storage.py."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import NEW, X, Y, error, front, inputs, python, side, small, small_classifier, truth, two_outputs

import mlsurrogate as ms
from mlsurrogate.core import Network
from mlsurrogate.progress import ProgressLine
from mlsurrogate.training import Samples

both_builds = pytest.mark.parametrize(
    "make", [lambda width, **given: ms.Regressor(effort="fast", **given), small], ids=["automatic", "given"]
)


@both_builds
@pytest.mark.filterwarnings("error")
def test_constant_columns(make):
    def padded(x):
        return np.column_stack([x, np.resize([0.1 + 0.2, 0.3], len(x)) * 1e20, np.zeros(len(x))])

    y = np.column_stack([Y, np.full(len(Y), 0.1 + 0.2), np.zeros(len(Y))])
    predicted = make(3).fit(padded(X), y).predict(padded(NEW))
    assert error(predicted[:, 0], truth(NEW)) < 0.05
    assert_allclose(predicted[:, 1:], np.tile([0.1 + 0.2, 0], (len(NEW), 1)), rtol=1e-15, atol=1e-20)


def test_nothing_but_constants():
    model = ms.Regressor().fit(np.ones((1000, 1)), np.full(1000, 0.1 + 0.2))
    assert model.predict([1.0]) == 0.1 + 0.2
    assert model.score(np.ones((3, 1)), [0.1 + 0.2] * 3) == 1


@both_builds
@pytest.mark.parametrize(("unit", "offset"), [(1e-20, 0), (1e20, 0), (1e-170, 0), (1e170, 0), (1, 1e9)])
def test_tiny_and_huge_units(make, unit, offset):
    model = make(1).fit(X * unit + offset, Y * unit + offset)
    for predicted in (model.predict(NEW * unit + offset), np.array([*map(model.predict, NEW * unit + offset)])):
        assert error((predicted - offset) / unit, truth(NEW)) < 0.02
    assert model.report_.overall < 0.05
    assert model.score(NEW * unit + offset, truth(NEW) * unit + offset) > 0.999


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: (a * 1e25).astype(np.float32),
        lambda a: (a * 6e4).astype(np.float16),
        lambda a: (a * 250 - 125).astype(np.int8),
        lambda a: (a * 1e19).astype(np.uint64),
        lambda a: a > 0.5,
        lambda a: a.tolist(),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
    ],
    ids=["float32", "float16", "int8", "uint64", "bool", "lists", "big-endian", "object"],
)
def test_other_types_equal_the_same_values_in_float64(convert):
    x, y = convert(X), convert(Y / 2)
    wide_x, wide_y = np.array(x, dtype=float), np.array(y, dtype=float)
    for array in (x, y, wide_x, wide_y):
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    narrow, wide = small(out_of_sample="ignore").fit(x, y), small(out_of_sample="ignore").fit(wide_x, wide_y)
    assert_array_equal(narrow.predict(x), wide.predict(wide_x))
    assert narrow.predict(x[0]) == wide.predict(wide_x[0])
    assert_array_equal(narrow.jacobian(x[0]), wide.jacobian(wide_x[0]))
    assert narrow.score(x, y) == wide.score(wide_x, wide_y)


@pytest.mark.parametrize(
    ("x", "complaint"),
    [
        (X + 1j, "Complex"),
        ([[1, 2], [3]], "rows of equal length"),
        (X.astype("datetime64[s]"), "convert them to numbers"),
        (X[:, :, None], "one row a sample"),
        (X[:0], "0 sample"),
        (np.ma.masked_greater(X, 0.89), "NaN or inf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_of_numbers_is_refused(x, complaint):
    with pytest.raises(ValueError, match=complaint):
        ms.Regressor().build(x, Y)


def test_target_shapes():
    flat, column = small().fit(X, Y), small().fit(X, Y[:, None])
    assert_array_equal(flat.predict(NEW)[:, None], column.predict(NEW))
    assert len({model.score(X, y) for model in (flat, column) for y in (Y, Y[:, None])}) == 1
    three = small(3).fit(X, X**2)
    shapes = [[np.shape(model.predict(x)) for x in (NEW[0], NEW[:1], NEW[:3])] for model in (flat, column, three)]
    assert shapes == [[(), (1,), (3,)], [(1,), (1, 1), (3, 1)], [(3,), (1, 3), (3, 3)]]


def test_failed_runs_are_named():
    y = pd.DataFrame(two_outputs(X), columns=["lift", "drag"])
    y.loc[[7, 31], "drag"] = np.nan, np.inf
    with pytest.raises(ValueError, match=r"column 'drag', in row 7, 31 .*missing='drop'"):
        ms.Regressor().build(X, y)
    with pytest.raises(ValueError, match="x has 50 rows but y has 49"):
        ms.Regressor().build(X[:50], Y[:49])


def test_dropping_keeps_weights_and_validation_rows_in_step():
    x, y, weight, held = X.copy(), Y.copy(), 1 + 9 * X[:, 0], np.arange(len(X)) % 5 == 0
    x[3, 1], y[[5, 40]] = np.nan, (np.nan, -np.inf)
    good = np.isfinite(y + x.sum(axis=1))
    dropped = small(missing="drop").fit(x, y, weight, validation_indices=held)
    cleaned = small().fit(x[good], y[good], weight[good], validation_indices=held[good])
    assert_array_equal(dropped.predict(NEW), cleaned.predict(NEW))
    assert "Dropped rows with NaN or inf: 3." in str(dropped.report_)
    assert y[40] == -np.inf


def test_a_row_without_weight_may_be_a_failed_run():
    good = np.arange(len(X)) != 5
    masked = small().fit(X, np.where(good, Y, np.inf), sample_weight=good)
    assert_array_equal(masked.predict(NEW), small().fit(X[good], Y[good]).predict(NEW))


def test_an_output_with_gaps_does_not_cost_the_others_their_rows():
    y = two_outputs(X)
    y[X[:, 0] > 0.5, 1] = np.nan
    model = ms.Regressor(missing="drop", effort="fast", out_of_sample="ignore").fit(X, y)
    assert error(model.predict(NEW)[:, 0], truth(NEW)) < 0.01


@pytest.mark.parametrize(
    ("maptype", "value", "remedy"),
    [
        ("log", 0, "offset_log"),
        ("log", -2, "asinh"),
        ("logit", 0, "direct"),
        ("logit", 1, "direct"),
        ("abs_log", 0, "offset_log"),
    ],
)
def test_a_value_outside_a_chosen_map_is_named(maptype, value, remedy):
    x, column = X.copy(), ms.Column("share", maptype)
    x[11, 0] = value
    complaint = f"'share' has maptype '{maptype}'.*{value} in row 11.*'{remedy}'"
    with pytest.raises(ValueError, match=complaint):
        ms.Regressor(inputs=[column, "b", "c"]).build(x, Y)
    with pytest.raises(ValueError, match=complaint):
        ms.Regressor(outputs=[column]).build(X, x[:, 0])


@pytest.mark.parametrize("value", [0.0, -1.0])
def test_predicting_outside_a_map_gives_a_flagged_nan(value):
    model = small(inputs=[ms.Column("a", "log"), "b", "c"]).fit(X, Y)
    x = np.array([[0.5, 0.5, 0.5], [value, 0.5, 0.5]])
    with pytest.warns(ms.OutOfSampleWarning, match="'a'"):
        assert np.isnan(model.predict(x)).tolist() == [False, True]
    with pytest.warns(ms.OutOfSampleWarning, match="'a'"):
        assert np.isnan(model.predict(x[1]))
    assert model.out_of_sample(x).rows.tolist() == [False, True]


@pytest.mark.parametrize("policy", ["warn", "ignore", "clip", "nan", "raise"])
def test_a_policy_acts_on_the_outside_row_only_and_survives_saving(policy, tmp_path):
    small(out_of_sample=policy).build(X, Y, write_model_to=tmp_path)
    model, free = ms.load(tmp_path), small(out_of_sample="ignore").fit(X, Y)
    x = np.array([[0.5, 0.5, 0.5], [0.5, 0.5, 0.99]])
    flags = model.out_of_sample(x)
    assert (np.argwhere(flags.inputs).tolist(), flags.rows.tolist()) == ([[1, 2]], [False, True])
    assert model.out_of_sample(x[1]).inputs.tolist() == [False, False, True]
    if policy == "raise":
        with pytest.raises(ms.OutOfSampleError, match=r"'x2' is 0\.99 in row 1"):
            model.predict(x)
        return
    expected = free.predict(np.minimum(x, X.max(axis=0)) if policy == "clip" else x)
    expected[1] = np.nan if policy == "nan" else expected[1]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_allclose(model.predict(x), expected, rtol=1e-12)
        assert_allclose([model.predict(row) for row in x], expected, rtol=1e-12)
    assert [(w.category, w.filename) for w in caught] == [(ms.OutOfSampleWarning, __file__)] * 2 * (policy == "warn")


def test_a_policy_acts_on_outputs_too():
    y = ms.Column("y", phys_bounds_mode=(0.9, 1.2), out_of_sample="clip")
    model, free = small(outputs=[y]).fit(X, Y), small().fit(X, Y).predict(NEW)
    assert_array_equal(model.predict(NEW), free.clip(0.9, 1.2))
    assert_array_equal(model.out_of_sample(NEW).outputs[:, 0], (free < 0.9) | (free > 1.2))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_by_default_a_non_finite_input_is_an_error(value):
    model = small().fit(X, Y)
    for x in (np.array([0.5, value, 0.5]), np.array([[0.5, value, 0.5]] * 2)):
        with pytest.raises(ValueError, match=f"'x1' is {value} in row 0"):
            model.predict(x)


def test_the_policy_is_a_setting_and_the_flags_are_a_method():
    model = small().set_params(out_of_sample="nan")
    assert model.get_params()["out_of_sample"] == "nan"
    model.out_of_sample = "clip"
    assert model.fit(X, Y).settings_.out_of_sample == "clip"
    assert not model.out_of_sample(NEW).inputs.any()


def test_a_seed_repeats_in_a_new_process_and_global_state_is_left_alone():
    code = """
        import random, numpy as np, toys, mlsurrogate as ms

        np.random.seed(int(sys.argv[1]))
        before = str(np.random.get_state()), random.getstate()
        print(ms.Regressor(effort="fast", seed=7).fit(toys.X, toys.front(toys.X)).predict(toys.NEW).tolist())
        print(ms.Classifier(effort="fast").fit(toys.X[:40], toys.side(toys.X[:40])).jacobian(toys.X[0]).tolist())
        assert before == (str(np.random.get_state()), random.getstate())
    """
    first, second = (python(code, seed, check=True).stdout.splitlines() for seed in (1, 2))
    assert first == second
    here = [str(ms.Regressor(effort="fast", seed=seed).fit(X, front(X)).predict(NEW).tolist()) for seed in (7, 8)]
    assert first[0] == here[0] != here[1]


@pytest.mark.parametrize("percentage", [None, 50])
def test_a_class_with_one_row(percentage):
    labels = np.repeat(["common", "frequent", "rare"], [100, 100, 1])
    x = inputs(201) + np.repeat(np.eye(3), [100, 100, 1], axis=0)
    model = ms.Classifier(effort="fast", valid_percentage=percentage, final_learning=False).fit(x, labels)
    p = model.predict_proba(x)
    assert p.shape == (201, 3)
    assert p[:, 2].argmax() == 200
    assert "validate the class rare" in str(model.report_)


@pytest.mark.parametrize(
    "pair",
    [
        np.array(["stable", "chaotic"], dtype=object),
        np.array(["stable", "chaotic"]),
        np.array([b"on", b"off"]),
        np.array([-1, 7], dtype=np.int8),
        np.array([2**62, 2**62 + 1]),
        np.array([True, False]),
        np.array([0.5, 1.5]),
        np.array([1, "1"], dtype=object),
    ],
    ids=str,
)
def test_labels_keep_their_kind_through_saving(pair, tmp_path):
    model = small_classifier(valid_percentage=20).fit(X, pair[side(X).astype(int)], write_model_to=tmp_path)
    loaded, expected = ms.load(tmp_path), pair[side(NEW).astype(int)]
    assert loaded.predict(NEW).dtype == model.predict(NEW).dtype == pair.dtype
    assert loaded.classes_.tolist() == model.classes_.tolist()
    assert loaded.score(NEW, expected) == np.mean(model.predict(NEW) == expected) > 0.9


def test_identical_columns_and_an_exact_plane():
    x = np.column_stack([X, X[:, 0]])
    model = ms.Regressor().fit(x, x @ [1, 2, 3, 4])
    assert_allclose(model.predict(x), x @ [1, 2, 3, 4], rtol=1e-6)
    assert model.report_.heads[0].reason == "precise_enough"


@pytest.mark.parametrize("penalty", [None, 0.0])
def test_more_weights_than_rows(penalty):
    samples = Samples(np.tile(X[:5], 2), Y[:5, None])
    result = ms.LevenbergMarquardt(regularization=penalty).train(Network.random(6, [20, 1]), samples)
    assert result.reason in ("exact", "converged", "iterations")
    assert_allclose(result.network(samples.x), samples.y, atol=1e-6 if penalty == 0 else np.ptp(samples.y))


@pytest.mark.parametrize("rows", [3, 4, 9])
def test_a_handful_of_rows(rows):
    assert np.isfinite(ms.Regressor(effort="fast", out_of_sample="ignore").fit(X[:rows], Y[:rows]).predict(NEW)).all()
    with pytest.raises(ValueError, match="at least 3"):
        ms.Regressor().build(X[:2], Y[:2])


@both_builds
def test_ctrl_c_reaches_the_caller_and_leaves_the_best_model(make, monkeypatch, tmp_path):
    """The interrupt comes in the middle of a training step, once two rounds are done."""
    errors, cholesky = [], np.linalg.cholesky

    def interrupted(*arguments, **keywords):
        if len(errors) >= 2:
            raise KeyboardInterrupt
        return cholesky(*arguments, **keywords)

    monkeypatch.setattr(ProgressLine, "show", lambda self, share, links, error: errors.append(error))
    monkeypatch.setattr(np.linalg, "cholesky", interrupted)
    model = make(1)
    with pytest.raises(KeyboardInterrupt):
        model.build(X, front(X))
    assert not model.report_.finished
    assert "UNFINISHED" in str(model.report_)
    assert error(model.predict(NEW), front(NEW)) < 2 * errors[-1]
    model.save(tmp_path)
    assert not ms.load(tmp_path).report_.finished


def test_a_refused_build_keeps_the_earlier_model():
    model = small().fit(X, Y)
    before = model.predict(NEW)
    with pytest.raises(ValueError, match="NaN"):
        model.build(X, Y * np.nan)
    assert_array_equal(model.predict(NEW), before)


def test_values_whose_sum_would_overflow_are_refused():
    y = np.where(np.arange(len(Y)) == 7, -np.finfo(float).max, Y)
    with pytest.raises(ValueError, match=r"output 0 is -1.79769e\+308 in row 7"):
        small().fit(X, y)
    with pytest.raises(ValueError, match=r"input 0 is .* larger unit"):
        small().fit(X * 1e307, Y)


def test_names_pick_their_columns_from_a_whole_table_in_the_order_given():
    frame = pd.DataFrame({"case": "run", "a": X[:, 0], "b": X[:, 1], "y": Y})
    model = small(inputs=["b", ms.Column("a", "direct")], outputs=["y"]).fit(frame, frame)
    assert error(model.predict(NEW[:, [1, 0]])[:, 0], truth(NEW)) < 0.02
    assert model.predict(next(frame[["a", "b"]].itertuples(index=False))) == model.predict(X[0, [1, 0]])
    swept = ms.sweep(frame, frame, [[2, 1]], repeats=1, inputs=["b"], outputs=["y"], trainer=ms.Adam(iterations=9))
    assert list(swept.best.feature_names_in_) == ["b"]
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        small(inputs=["a", "c"]).fit(frame, Y)


def test_an_output_left_among_the_inputs_is_pointed_out():
    frame = pd.DataFrame({"a": X[:, 0], "y": Y})
    with pytest.warns(UserWarning, match="'y' is also an input"):
        small().fit(frame, frame["y"])
    next_state = frame["y"] + frame["a"].rename("y")
    assert "also an input" not in str(small().fit(frame, next_state).report_)
