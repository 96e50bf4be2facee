"""Networks that the user lays out: `layers`, pooling and `paths`."""

import re
import runpy

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.data import Settings
from mlsurrogate.search.architecture import Architecture


def truth(x):
    return np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]


X = np.random.default_rng(0).uniform(-1, 1, (300, 3))
Y, NEW = truth(X), np.random.default_rng(1).uniform(-0.7, 0.7, (50, 3))
PATHS = [[0], [1, 2]]
TRAINERS = [
    ms.Momentum(step_size=0.03, batch_size=32, iterations=1000),
    ms.Adam(step_size=0.02, batch_size=32, iterations=800),
    ms.Soap(step_size=0.02, batch_size=32, iterations=300),
    ms.LevenbergMarquardt(30),
]
SHORT = ms.Adam(iterations=20)
LAYOUTS = {
    "average": {"layers": [16, "pa", 8, 1]},
    "maximum": {"layers": [16, "pm", 8, 1]},
    "paths": {"layers": [(4, 8), "pm", (4, 6), "pa", 8, 1], "paths": PATHS},
}


def network_of(model):
    ((stack,),) = (head.members for head in model.model_.heads)
    return stack.network


@pytest.fixture(scope="module", params=LAYOUTS)
def model(request):
    return ms.Regressor(trainer=ms.LevenbergMarquardt(15), **LAYOUTS[request.param]).fit(X, Y)


@pytest.mark.parametrize("trainer", TRAINERS, ids=lambda trainer: type(trainer).__name__)
@pytest.mark.parametrize(("name", "links"), [("average", 145), ("maximum", 145), ("paths", 131)])
def test_each_trainer_fits_each_layout(name, links, trainer):
    model = ms.Regressor(trainer=trainer, **LAYOUTS[name]).fit(X, Y)
    assert model.score(NEW, truth(NEW)) > 0.95
    assert model.n_links_ == links == np.count_nonzero(network_of(model).weights)


@pytest.mark.parametrize(("pool", "join"), [("pa", np.mean), ("pm", np.max)])
def test_pooling_joins_neighbours(pool, join):
    network = network_of(ms.Regressor(layers=[6, pool, 1], trainer=SHORT).fit(X, Y))
    first, _, last = network.matrices()
    pooled = join(np.tanh(NEW @ first[:, :-1].T + first[:, -1]).reshape(-1, 3, 2), axis=2)
    assert_allclose(network(NEW), pooled @ last[:, :-1].T + last[:, -1], atol=1e-12)


@pytest.mark.parametrize("trainer", [*TRAINERS[2:], None], ids=["first", "second", "automatic"])
def test_paths_that_join_in_a_linear_output_give_a_sum(trainer):
    """Then the effect of one path's inputs cannot depend on the other's, though in the data it does."""
    layers, effort = [(4, 4), "pm", (2, 4), 1], "standard" if trainer else "fast"
    model = ms.Regressor(paths=[[2, 0], [1]], layers=layers, trainer=trainer, effort=effort).fit(X, Y)
    moved = np.column_stack([NEW[:, 0], NEW[::-1, 1], NEW[:, 2]])
    here, there = model.jacobian(NEW), model.jacobian(moved)
    assert_allclose(there[..., [0, 2]], here[..., [0, 2]], atol=1e-12)
    assert np.abs(here).max(axis=0).min() > 0


def test_paths_take_names():
    table, settings = dict(zip("abc", X.T)), {"layers": [(3, 5), 4, 1], "trainer": SHORT}
    by_name = ms.Regressor(paths=[["c"], ["a", 1]], **settings).fit(table, Y)
    by_position = ms.Regressor(paths=[[2], [0, 1]], **settings).fit(X, Y)
    assert_array_equal(network_of(by_name).weights, network_of(by_position).weights)
    assert by_name.n_links_ == 3 * 2 + 5 * 3 + 4 * 9 + 5


def test_each_path_starts_at_the_size_that_suits_its_own_inputs():
    settings = Settings(paths=[[0], list(range(1, 50))], layers=[(2000, 40), 1])
    first = (
        Architecture.checked(settings, [f"x{j}" for j in range(50)], 1).network(np.arange(50), 0, "he").matrices()[0]
    )
    assert_allclose([first[:2000, 0].var(), first[2000:, 1:-1].var()], [2, 2 / 49], rtol=0.1)


def test_the_jacobian_matches_central_differences(model):
    measured = [(model.predict(NEW + step) - model.predict(NEW - step)) / 2e-7 for step in 1e-7 * np.eye(3)]
    assert_allclose(model.jacobian(NEW)[:, 0], np.transpose(measured), atol=1e-6)
    assert_allclose(model.jacobian(NEW[0]), model.jacobian(NEW)[0], atol=1e-12)


def test_a_row_alone_is_as_in_a_batch(model):
    assert_allclose([model.predict(row) for row in NEW], model.predict(NEW), atol=1e-12)


def test_a_saved_model_loads_and_builds_again(model, tmp_path):
    model.save(tmp_path)
    loaded = ms.load(tmp_path)
    assert_array_equal(loaded.predict(NEW), model.predict(NEW))
    assert_array_equal(loaded.fit(X, Y).predict(NEW), model.predict(NEW))


def test_exports_carry_the_layout(model, tmp_path):
    ms.export.to_python(model, tmp_path / "network.py")
    ms.export.to_onnx(model, tmp_path / "network.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "network.onnx")
    (inlet,), expected = session.get_inputs(), model.predict(NEW)
    rows = NEW.astype(np.float32 if "float" in inlet.type else float)
    assert_allclose(session.run(None, {inlet.name: rows})[0].ravel(), expected, atol=1e-5)
    assert_allclose(runpy.run_path(str(tmp_path / "network.py"))["predict"](NEW), expected, atol=1e-12)
    assert_allclose(ms.quantize(model, bits=16).predict(NEW), expected, atol=0.01)


def test_intervals_cover_about_their_share(model):
    x = np.random.default_rng(2).uniform(-0.98, 0.98, (1000, 3))
    model = ms.Regressor(**model.get_params()).fit(X, Y, final_learning=False, valid_percentage=40)
    low, high = model.predict_interval(x, coverage=0.8)
    assert 0.7 < np.mean((low <= truth(x)) & (truth(x) <= high)) < 0.92


def test_the_reported_error_is_that_of_the_validation_rows():
    held = np.arange(len(X)) % 4 == 0
    model = ms.Regressor(layers=[8, 1], trainer=TRAINERS[2], final_learning=False, out_of_sample="ignore")
    model.fit(X, Y, validation_indices=held)
    assert_allclose(model.report_.error, np.sqrt(np.mean((model.predict(X[held]) - Y[held]) ** 2)) / Y.std())


@pytest.mark.parametrize("trainer", [ms.LevenbergMarquardt(20), None], ids=["own", "automatic"])
def test_every_checkpoint_is_the_design_and_resumes_as_it(trainer, tmp_path):
    model = ms.Regressor(trainer=trainer, effort="standard" if trainer else "fast", **LAYOUTS["paths"])
    model.fit(X, Y, checkpoint_address=tmp_path)
    entries, mask = ms.read_checkpoint(tmp_path), network_of(model).mask
    assert {entry.n_links for entry in entries} == {131} and len(entries) <= 11
    model.fit(X, Y, checkpoint_to_start_build_from=tmp_path, start_build_from_model_number=0)
    assert_array_equal(network_of(model).mask, mask)
    assert model.report_.overall < entries[0].error


def test_without_a_trainer_the_maps_are_chosen_too():
    x = 10 ** (2 * X + 2)
    y = x[:, 0] ** 1.5 / np.sqrt(x[:, 1]) * (3 + np.log(x[:, 2]) / 9)
    model = ms.Regressor(layers=[(2, 2), 4, 1], paths=PATHS, effort="fast").fit(x, y)
    assert np.median(np.abs(model.predict(x) / y - 1)) < 0.01 and model.n_links_ == 35


def test_a_network_too_wide_for_second_order_steps_is_still_trained():
    model = ms.Regressor(layers=[128, "pa", 64, 1], effort="fast").fit(X, Y)
    assert model.n_links_ == 4737 and model.score(NEW, truth(NEW)) > 0.9


def test_several_outputs_share_the_network():
    y = np.column_stack([Y, 1e6 * X[:, 0] ** 2])
    model = ms.Regressor(layers=[10, 2], trainer=ms.LevenbergMarquardt(30)).fit(X, y)
    assert model.n_links_ == 62 and model.score(X, y) > 0.99


@pytest.mark.parametrize("trainer", [TRAINERS[2], None], ids=["own", "automatic"])
def test_classes(trainer):
    labels = np.array(["low", "middle", "high"])[np.digitize(Y, [-0.5, 0.5])]
    model = ms.Classifier(layers=[(4, 8), "pa", 8, 3], paths=PATHS, trainer=trainer)
    assert model.fit(X, labels, effort="standard" if trainer else "fast").score(X, labels) > 0.9


def test_a_bounded_last_activation_reaches_targets_outside_its_range():
    model = ms.Regressor(layers=[8, 1], activation=["tanh", "sigmoid"], trainer=ms.LevenbergMarquardt(30))
    assert model.fit(X, 100 * Y - 50).score(NEW, 100 * truth(NEW) - 50) > 0.99


@pytest.mark.parametrize(
    ("limit", "reason"), [({"target_error": 0.5}, "target_error"), ({"time_limit": 0.05}, "time_limit")]
)
def test_a_long_training_stops_at_a_limit(limit, reason):
    steps = 5000 if "target_error" in limit else 10**9
    model = ms.Regressor(layers=[8, 1], trainer=ms.Momentum(iterations=steps), **limit).fit(X, Y)
    assert model.report_.heads[0].reason == reason


def test_divergence_is_an_error_and_leaves_no_untrained_model():
    model = ms.Regressor(layers=[8, 1], activation="relu", trainer=ms.Momentum(step_size=1e4))
    with pytest.raises(ValueError, match=r"Momentum diverged .* lower its step_size"):
        model.fit(X, Y)
    assert not hasattr(model, "model_")


@pytest.mark.parametrize(
    ("layers", "paths", "message"),
    [
        ([], None, "must end with a number"),
        ([8, "pa"], None, "must end with a number"),
        ([8, 2], None, "layers[1] = 2 is the width of the output, but the data has 1"),
        ([8, "px", 1], None, "layers[1] = 'px'"),
        ([8, 0, 1], None, "layers[1] = 0"),
        ([8, 2.5, 1], None, "layers[1] = 2.5"),
        ([8, None, 1], None, "layers[1] = None"),
        ([True, 1], None, "layers[0] = True"),
        (["pa", 8, 1], None, "layers[0] = 'pa'"),
        ([7, "pm", 1], None, "layers[1] = 'pm' pools pairs, but the width before it is 7"),
        ([(8, 8), 1], None, "layers[0] = (8, 8) gives one width a path, but there are no `paths`"),
        ([8, 1], PATHS, "layers[0] = 8 must give a width to each of the 2 paths"),
        ([(8, 8, 8), 1], PATHS, "layers[0] = (8, 8, 8)"),
        ([(8, 8), (8, "pa"), 1], PATHS, "layers[1] = (8, 'pa')"),
        ([(8, 8), (-1, 4), 1], PATHS, "layers[1] = (-1, 4)"),
        ([(8, (4, 4)), 1], PATHS, "layers[0] = (8, (4, 4))"),
        ([(8, 8), 8, (4, 4), 1], PATHS, "layers[2] = (4, 4) comes after the paths have joined in layers[1]"),
        ([(8, 8), "px", (4, 4), 1], PATHS, "layers[1] = 'px'"),
        ([(8, 8), (1, 1)], PATHS, "layers[1] = (1, 1) leaves the paths apart"),
        ([(3, 5), "pa", 1], PATHS, "layers[1] = 'pa' pools pairs within each path"),
        ([(2, 6), "pa", "pm", 1], PATHS, "layers[2] = 'pm' pools pairs within each path"),
        ([(8, 8), 1], [0, [1, 2]], "paths[0] = 0"),
        ([(8, 8), 1], [[0, 1, 2], []], "paths[1] = []"),
        ([(8, 8), 1], [[0], [1, 3]], "paths[1] holds 3, which is not an input"),
        ([(8, 8), 1], [[0], [1, "speed"]], "paths[1] holds 'speed', which is not an input"),
        ([(8, 8), 1], [[0, 1], [1, 2]], "paths[1] holds 1, which is in paths[0] already"),
        ([(8, 8), 1], [[0], [1]], "paths leaves out the input 'x2'"),
        (None, PATHS, "paths needs `layers`"),
    ],
)
def test_a_wrong_list_is_an_error_that_points_at_the_entry(layers, paths, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ms.Regressor(layers=layers, paths=paths).fit(X, Y)


def test_a_constant_output_is_predicted_as_that_constant():
    model = ms.Regressor(layers=[4, 2], trainer=SHORT, out_of_sample="ignore")
    assert_allclose(model.fit(X, np.column_stack([Y, np.full(len(Y), 0.3)])).predict(NEW)[:, 1], 0.3, rtol=1e-12)


def test_a_cap_on_links_counts_only_the_live_ones():
    model = ms.Regressor(trainer=SHORT, **LAYOUTS["paths"])
    assert model.fit(X, Y, links_maximum_number=131).n_links_ == 131
    with pytest.raises(ValueError, match="minimum of 131"):
        model.fit(X, Y, links_maximum_number=130)
