from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.core import MAPS, Network, Normalizer, Ranges, Transform
from mlsurrogate.model import Calibration, Field, Head, Model, Report, Stack
from mlsurrogate.model.parts import COVERAGES

X = np.random.default_rng(0).uniform(0.1, 0.9, (40, 3))
SMOOTH = [name for name in MAPS if name != "sign"]


def transform(columns, names, scale=0.3):
    count = len(columns)
    normalizer = Normalizer(np.full(count, 0.7), scale * np.linspace(1, 1.5, count))
    return Transform(np.array(columns), tuple(MAPS[name]() for name in names), normalizer)


def calibration(count, floor=0.1):
    return Calibration(np.full(count, floor), 2 * COVERAGES * bool(floor))


def head(slots, name="direct", reads=((0, "direct"), (1, "log"), (1, "direct")), hidden=(6,), seed=0, floor=0.1):
    """Two random stacks with drawn directions."""
    rng, inputs = np.random.default_rng(seed), transform(*zip(*reads))
    networks = [Network.random(len(reads), [*hidden, len(slots)], kind, rng) for kind in ("tanh", "silu")]
    stacks = tuple(Stack(n, 0.01 * rng.standard_normal((4, n.weights.size)), np.empty(0)) for n in networks)
    return Head.of(inputs, stacks, transform(slots, [name] * len(slots)), calibration(len(slots), floor))


def assembled(heads, outputs, x=X, inputs_policy="ignore", **more):
    inputs = Ranges.fit(x, policy=inputs_policy)
    results = Ranges.fit(np.array([[0.0] * outputs, [1.0] * outputs]), "output", policy="ignore")
    return Model(inputs, results, tuple(heads), Report((), (), np.empty(0), np.empty(0)), **more)


def with_output_policy(model, policy):
    """Narrow the outputs' ranges so that the policy has work to do."""
    return replace(
        model, outputs=Ranges.fit(np.quantile(model.predict(X), [0.3, 0.7], axis=0), "output", policy=policy)
    )


def sign_head(slot, name="sign"):
    plain = head([slot], name, seed=5, floor=0.0)
    middle = np.median(np.mean([s.network(plain.inputs.forward(X)) for s in plain.members], axis=0))
    normalizer = Normalizer(np.array([-20 * middle]), np.array([20.0]))
    return replace(plain, outputs=replace(plain.outputs, normalizer=normalizer))


def field_model():
    basis = np.random.default_rng(1).standard_normal((2, 5))
    field = Field(basis, transform([0, 1, 3, 4, 5], ["log", "asinh", "direct", "abs_log", "logit"]), calibration(5))
    return assembled([head([7], seed=1), head([2]), head([6], seed=2), sign_head(4)], 6, field=field)


MODELS = {
    **{f"{name} output": assembled([head([0], name)], 1) for name in SMOOTH},
    "heads out of order": assembled([head([1], "log"), head([2, 0], reads=[(2, "logit"), (0, "asinh")], seed=1)], 3),
    "more outputs than inputs": assembled([head(range(5), "log", hidden=(8, "pm", 4, "pa"))], 5),
    "pools": assembled([head([0], hidden=(8, "pm", 4, "pa"))], 1),
    "magnitude and sign": assembled([head([0], "abs_log"), sign_head(0)], 1),
    "sign and magnitude": assembled([sign_head(0), head([0], "abs_log")], 1),
    "field": field_model(),
    "clipped inputs": assembled([head([0])], 1, x=np.array([[0.3] * 3, [0.7] * 3]), inputs_policy="clip"),
    "clipped outputs": with_output_policy(assembled([head([0, 1])], 2), "clip"),
    "nan inputs": assembled([head([0])], 1, x=np.array([[0.15] * 3, [0.85] * 3]), inputs_policy="nan"),
    "nan outputs": with_output_policy(assembled([head([0, 1])], 2), "nan"),
}
CLASSIFIER = assembled([head([0, 1, 2])], 3, classes=np.arange(3))


def assert_matches_central_differences(predict, jacobian, x):
    steps = 1e-6 * x[:, None, :] * np.eye(x.shape[1])
    measured = [
        (predict(x + h) - predict(x - h)).reshape(len(x), -1) / (2 * h.sum(1))[:, None] for h in steps.swapaxes(0, 1)
    ]
    measured = np.stack(measured, axis=-1)
    size = np.nanmax(np.abs(measured), axis=0) + 1e-30  # each derivative is judged in its own units
    assert_allclose(jacobian / size, measured / size, atol=1e-6)


@pytest.mark.parametrize("model", [*MODELS.values(), CLASSIFIER], ids=[*MODELS, "probabilities"])
def test_jacobian_matches_central_differences(model):
    y, jacobian = model.with_jacobian(X)
    assert_allclose(y, model.predict(X), rtol=1e-12)
    assert_matches_central_differences(model.predict, jacobian, X)
    assert np.nanmax(np.abs(jacobian)) > 0


@pytest.mark.parametrize("name", MAPS)
def test_jacobian_through_every_input_map(name):
    x = -X if name == "neg_log" else X * [1, -1, 1] if name == "abs_log" else X
    model = assembled([head([0], reads=[(0, name), (1, name), (2, "direct")])], 1, x=x)
    assert_matches_central_differences(model.predict, model.with_jacobian(x)[1], x)


def test_a_row_outside_a_domain_is_nan_alone_in_every_output():
    model, x = assembled([head([0]), head([1], reads=[(0, "direct")])], 2), X.copy()
    x[3, 1], x[5, 2] = 0.0, np.inf
    for result in (*model.with_jacobian(x), *model.interval(x, 0.9)):
        assert np.isnan(result[[3, 5]]).all()
        assert np.isfinite(np.delete(result, [3, 5], axis=0)).all()


@pytest.mark.parametrize("call", [Model.with_jacobian, lambda model, x: model.interval(x, 0.9)])
def test_policies_that_speak_do_so_here_too(call):
    with pytest.warns(ms.OutOfSampleWarning, match="'x0' is"):
        call(assembled([head([0])], 1, inputs_policy="warn"), 3 * X)
    with pytest.raises(ms.OutOfSampleError):
        call(assembled([head([0])], 1, inputs_policy="raise"), 3 * X)


def test_long_and_empty_batches():
    model, x = MODELS["field"], np.tile(X, (60, 1))
    assert_allclose(model.with_jacobian(x)[1][-40:], model.with_jacobian(X)[1], rtol=1e-9, atol=1e-12)
    assert_allclose(np.array(model.interval(x, 0.9))[:, -40:], model.interval(X, 0.9), rtol=1e-9)
    assert model.with_jacobian(X[:0])[1].shape == (0, 6, 3)
    assert model.interval(X[:0], 0.9)[0].shape == (0, 6)


def test_doubt_is_the_spread_of_networks_moved_along_the_directions():
    both = head([0, 1], hidden=(8, "pa", 4))
    x, within = both.inputs.forward(X), []
    for stack in both.members:
        moved = [stack.network.with_weights(stack.network.weights + 1e-6 * d)(x) for d in stack.samples]
        within.append(np.mean((np.array(moved) - stack.network(x)) ** 2, axis=0) / 1e-12)
    between = np.var([stack.network(x) for stack in both.members], axis=0)
    assert_allclose(both.mixture.moments(x)[1] - between, np.mean(within, axis=0), rtol=1e-4)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_intervals_hold_the_prediction_and_nest(model):
    (low, high), (lower, higher), y = model.interval(X, 0.5), model.interval(X, 0.99), model.predict(X)
    assert_array_equal(np.isnan([lower, low, high, higher]), [np.isnan(y)] * 4)
    assert not (np.diff([lower, low, y, high, higher], axis=0) < 0).any()
    assert np.nanmean(higher - lower) > np.nanmean(high - low) > 0


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_interval_of_one_row_is_that_in_a_batch(model):
    alone = np.concatenate([model.interval(row[None], 0.8) for row in X[:8]], axis=1)
    assert_allclose(alone, model.interval(X[:8], 0.8), rtol=1e-10)


def test_stacks_of_unequal_shapes_share_the_quick_path_of_a_row():
    bare = head([4], hidden=(5,), seed=3)
    bare = replace(bare, members=tuple(replace(s, samples=s.samples[:0]) for s in bare.members))
    heads = [
        head([0, 3], hidden=(7,)),
        head([1], reads=[(2, "log"), (0, "log")], hidden=(9,)),
        head([2], hidden=()),
        bare,
    ]
    model = assembled(heads, 5)
    doubt = np.hstack([h.mixture.moments(h.inputs.forward(X[:1]))[1] for h in heads])
    low, high = model.interval(X[:1], 0.9)
    assert_allclose((high - low)[:, model.tail.columns], 3.6 * np.sqrt(0.01 + doubt) * model.tail.normalizer.scale)


@pytest.mark.parametrize("name", SMOOTH)
def test_an_interval_is_symmetric_under_its_map_and_stays_in_the_domain(name):
    only, m = head([0], name), MAPS[name]()
    model = assembled([only], 1)
    reach = 1.8 * np.sqrt(0.01 + only.mixture.moments(only.inputs.forward(X))[1]) * 0.3
    for end in model.interval(X, 0.9):
        assert_allclose(np.abs(m.forward(end) - m.forward(model.predict(X))), reach, rtol=1e-9)
    ends = np.array(assembled([replace(only, calibration=calibration(1, 1e4))], 1).interval(X, 0.9))
    assert m.accepts(ends).all() and np.isfinite(ends).all()


def test_an_interval_stays_narrow_where_two_large_exponentials_cancel():
    """y = exp(20 + a) - exp(20 - a), and the first exponent is in doubt by 0.001."""
    network = Network.random(1, [2, 1], ["exp", "asinh"]).with_weights(np.array([1.0, 20, -1, 20, 1, -1, 0]))
    stack, ending = Stack(network, 1e-3 * np.eye(1, 7, 1), np.empty(0)), Transform.identity(np.array([0]))
    only = Head.of(ending, (stack,), replace(ending, maps=(MAPS["asinh"](1.0),)), calibration(1, 1e-9))
    a = np.array([[0], [1e-9], [-1e-6], [1e-4], [1e-3], [-0.1], [1]])
    model = assembled([only], 1, a)
    widths = np.abs(model.interval(a, 0.5) - model.predict(a)) / (1e-3 * np.exp(20 + a))
    assert_allclose(widths, 1, rtol=1e-4)


def test_a_field_s_interval_adds_the_doubt_of_its_coefficients():
    model = MODELS["field"]
    coefficients = [model.heads[2], model.heads[0]]
    variance = (
        np.hstack([h.mixture.moments(h.inputs.forward(X))[1] * 0.3**2 for h in coefficients])
        @ model.field.basis[:, 2] ** 2
    )
    low, high = model.interval(X, 0.9)
    assert_allclose((high - low)[:, 3], 2 * 1.8 * np.sqrt(0.01 + variance) * model.field.outputs.normalizer.scale[2])


def test_an_output_of_a_field_takes_its_sign_from_its_own_head():
    model = MODELS["field"]
    signs = assembled([sign_head(0)], 1).predict(X)[:, 0]
    assert set(signs) == {-1, 1}
    assert_allclose(model.predict(X)[:, 4], signs * replace(model, heads=model.heads[:-1]).predict(X)[:, 4])


def test_clipped_outputs_clip_their_intervals():
    model = MODELS["clipped outputs"]
    low, high = model.interval(X, 0.99)
    assert_array_equal(low.min(axis=0), model.outputs.low)
    assert_array_equal(high.max(axis=0), model.outputs.high)


def test_an_interval_holds_both_values_of_a_sign_or_a_switch_where_either_may_come():
    switch = assembled([sign_head(0, "logit")], 1)
    p = switch.predict(X)
    doubtful = (p > 0.05) & (p < 0.95)
    assert 0 < doubtful.sum() < len(X)
    low, high = switch.interval(X, 0.9)
    assert_array_equal(low == 0, p < 0.95)
    assert_array_equal(high == 1, p > 0.05)
    low, high = MODELS["magnitude and sign"].interval(X, 0.9)
    assert_array_equal(low * high < 0, doubtful)


@pytest.mark.parametrize("maptype", ["log", "asinh", "offset_log", "ninth_root", "direct"])
def test_a_built_model_s_derivatives_are_in_the_user_s_units(maptype):
    x = np.column_stack([1e-3 * X[:, 0], 10 ** (3 * X[:, 1])])
    model = ms.Regressor(
        inputs=[ms.Column("gap", "direct"), ms.Column("rate", "log")],
        outputs=[ms.Column("flow", maptype)],
        layers=[5, 1],
        trainer=ms.LevenbergMarquardt(iterations=60),
    ).fit(x, np.exp(1e3 * x[:, 0]) * x[:, 1] ** 0.5)
    y, jacobian = model.value_and_jacobian(x)
    assert_matches_central_differences(model.predict, jacobian, x)
    assert_allclose(model.jacobian(x[0]), jacobian[0], rtol=1e-9)
    if maptype == "log":
        assert_allclose(jacobian[:, 0], np.column_stack([1e3 * y, 0.5 * y / x[:, 1]]), rtol=0.05)


def noisy(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 2))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] + 0.1 * rng.standard_normal(rows)


@pytest.fixture(scope="module")
def noisy_model():
    return ms.Regressor(effort="fast").fit(*noisy(400, 0))


@pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")
def test_intervals_cover_new_rows_and_survive_saving(noisy_model, tmp_path):
    x, y = noisy(2000, 1)
    for coverage in (0.5, 0.9):
        low, high = noisy_model.predict_interval(x, coverage)
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.07)
    noisy_model.save(tmp_path / "model")
    assert_allclose(ms.load(tmp_path / "model").predict_interval(x), (low, high), rtol=1e-9)
    assert_allclose(noisy_model.predict_interval(x[0]), (low[0], high[0]), rtol=1e-9)


def test_interval_width_follows_the_scale_of_the_targets_and_ignores_their_shift():
    (x, y), widths = noisy(200, 0), []
    for targets in (y, 1000 * y - 1e6):
        settings = {"layers": [4, 1], "trainer": ms.LevenbergMarquardt(iterations=20)}
        low, high = ms.Regressor(outputs=[ms.Column("y", "direct")], **settings).fit(x, targets).predict_interval(x)
        widths.append(high - low)
    assert_allclose(widths[1], 1000 * widths[0], rtol=1e-3)


def test_the_interval_of_a_noisy_log_output_stays_positive():
    x, y = noisy(200, 0)
    model = ms.Regressor(outputs=[ms.Column("y", "log")], layers=[4, 1], trainer=ms.LevenbergMarquardt(iterations=20))
    (low, high), centre = model.fit(x, np.exp(10 * y)).predict_interval(x, 0.99), model.predict(x)
    assert (low > 0).all() and (high - centre > centre).all()  # a symmetric interval would cross zero


def test_intervals_widen_where_the_rows_are_thin():
    x = np.concatenate([np.linspace(0, 1, 30), np.linspace(3, 4, 30)])[:, None]
    model = ms.Regressor(layers=[8, 1], effort="fast", out_of_sample="ignore").fit(x, np.sin(3 * x[:, 0]))
    low, high = model.predict_interval([0.5, 2.0, 3.5])
    assert high[1] - low[1] > 3 * max((high - low)[[0, 2]])
