"""Learning from derivatives: each kind of member, the validator, and what users may hand in."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlsurrogate as ms
from mlsurrogate.core import Network
from mlsurrogate.core.kernels import KERNELS
from mlsurrogate.data import Settings
from mlsurrogate.data.dataset import Dataset
from mlsurrogate.model import Process
from mlsurrogate.search.plan import Plan
from mlsurrogate.training import LevenbergMarquardt, Samples, polynomial, process
from mlsurrogate.training.gauss_newton import Linearization
from mlsurrogate.training.process import Covariance
from mlsurrogate.training.ridge import ridge
from mlsurrogate.training.slopes import Slopes

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")


def truth(x):
    return np.exp(x[:, 0] * x[:, 1]) * np.sqrt(x[:, 2]) + np.sin(3 * x[:, 0] + x[:, 1])


def differences(f, x):
    """(n, d), or (n, m, d) for several outputs."""
    return np.stack([(f(x + h) - f(x - h)) / (2 * h.sum()) for h in np.diag(1e-5 * x.std(axis=0))], axis=-1)


def rng():
    return np.random.default_rng(0)


def inputs(rows, seed=0, margin=0.0):
    unit = np.random.default_rng(seed).uniform(margin, 1 - margin, (rows, 3))
    return np.column_stack([unit[:, :2], 10 ** unit[:, 2]])


X, NEW = inputs(18), inputs(300, 1, 0.1)
Y, G = truth(X), differences(truth, X)


def fit(x=X, y=Y, **keywords):
    return ms.Regressor(effort="fast").fit(x, y, **keywords)


def error(model, f=truth, new=NEW):
    return np.sqrt(np.mean((model.predict(new) - f(new)) ** 2, axis=0)) / f(new).std(axis=0)


def wave(n):
    return np.sin(n[:, :1] + 0.5 * n[:, 1:2] * n[:, 2:])


def samples_of(f=wave, count=12, weighted=True):
    """Two slopes at most rows, one of which moves two inputs."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (count, 3))
    rows = np.arange(1, count).repeat(2)
    directions = np.tile([[1, 0, 0], [0, 0.6, 0.8]], (count - 1, 1))
    y = (f(x[rows] + 1e-6 * directions) - f(x[rows] - 1e-6 * directions)) / 2e-6
    weight = rng.uniform(0.5, 2, (count, 1)) if weighted else None
    return Samples(x, f(x), weight, slopes=Slopes(rows, directions, y, np.ones(3)))


def arrays(samples, linear=True):
    return samples.x, samples.targets, samples.weights, process.trend_columns(samples.points, linear)


def covariance(kernel, product):
    guess = Covariance.first_guess(kernel, 3, product)
    return replace(guess, rates=np.array([0.3, 0.1, -0.2]), nugget=1e-9, slope_nuggets=np.array([1e-9, 1e-8, 1e-8]))


def solved(kernel, product, samples):
    solution = process.solve(covariance(kernel, product), *arrays(samples), samples.slopes)
    return Process.solved(covariance(kernel, product), samples.x, solution, samples.slopes), solution


def slopes_of(f, samples):
    x, steps = samples.x[samples.slopes.rows], 1e-6 * samples.slopes.directions
    return (f(x + steps) - f(x - steps)) / 2e-6


@pytest.mark.parametrize("product", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
class TestProcess:
    def test_it_meets_values_and_slopes(self, kernel, product):
        samples = samples_of()
        member = solved(kernel, product, samples)[0]
        assert_allclose(member(samples.x), samples.y, atol=1e-5)
        assert_allclose(slopes_of(member, samples), samples.slopes.y, atol=1e-4)

    def test_the_likelihood_has_the_gradient_that_differences_give(self, kernel, product):
        samples = samples_of()
        start = replace(covariance(kernel, product), nugget=1e-2, slope_nuggets=np.array([1e-2, 1e-1, 1e-3]))
        x, *rest = arrays(samples)
        likelihood = process._Likelihood(start, x, process._Rows(*rest), samples.slopes)
        point = likelihood.first_point()
        measured = [(likelihood(point + h)[0] - likelihood(point - h)[0]) / 2e-5 for h in 1e-5 * np.eye(len(point))]
        assert_allclose(likelihood(point)[1], measured, atol=1e-6)

    def test_the_formula_leaves_a_row_out_with_its_slopes(self, kernel, product):
        samples = samples_of()
        member, solution = solved(kernel, product, samples)
        residuals, variances = solution.smoother.by_row(samples.slopes).left_out(np.arange(12))
        without, _ = solved(kernel, product, replace(samples.take(slice(11)), slopes=samples.slopes.take(slice(-2))))
        mean, variance = without.moments(samples.x[-1:])
        root_weight = np.sqrt(samples.weight[-1])
        assert_allclose(residuals[-1] / root_weight, (mean - samples.y[-1])[0], rtol=1e-2)
        assert_allclose(variances[-1] / root_weight**2, variance[0] * member.amplitudes / without.amplitudes, rtol=1e-2)


def test_a_polynomial_is_recovered_from_fewer_rows_than_it_has_terms():
    def cubic(n):
        return (1 + n[:, :1] - n[:, 1:2]) ** 3 + n[:, 2:]

    samples = samples_of(cubic, 10)
    terms = np.array([term for term in np.ndindex(4, 4, 4) if sum(term) <= 3])
    new = np.random.default_rng(1).uniform(-1, 1, (50, 3))
    found = polynomial.least_squares(samples.points, samples.targets, samples.weights, terms, rng())
    assert_allclose(polynomial.basis(new, found.terms).T @ found.coefficients, cubic(new), atol=1e-4)


def test_a_plane_is_recovered_from_fewer_rows_than_inputs():
    x, rates = rng().normal(size=(3, 8)), np.arange(8.0)[:, None]
    slopes = Slopes(np.arange(3).repeat(8), np.tile(np.eye(8), (3, 1)), np.tile(rates, (3, 1)), np.ones(8))
    network = ridge(Samples(x, x @ rates + 2, slopes=slopes), rng())[0]
    assert_allclose(network.matrices()[0][0], [*range(8), 2], atol=1e-6)


def test_a_stack_has_the_loss_and_the_curvature_of_its_values_and_slopes():
    samples = samples_of()
    network = Network.random(3, [4, 1], ["tanh", "linear"], rng()).warped(np.array([0.2, -0.1, 0.3]))

    def residuals(weights):
        moved = network.with_weights(weights)
        return (np.vstack([moved(samples.x), slopes_of(moved, samples)]) - samples.targets)[:, 0] * samples.weights**0.5

    w = network.weights
    jacobian = np.array([(residuals(w + h) - residuals(w - h)) / 2e-3 for h in 1e-3 * np.eye(len(w))])
    point = Linearization(network, samples)
    assert_allclose(point.move(w), residuals(w) @ residuals(w) / 2, rtol=1e-6)
    assert_allclose(point.gradient(), jacobian @ residuals(w), atol=1e-3)
    assert_allclose(point.curvature().matrix, jacobian @ jacobian.T, atol=1e-3)


def test_a_stack_gives_little_weight_to_the_noisy_slopes_alone():
    samples = samples_of(count=60, weighted=False)
    noise = rng().normal(0, 0.3, samples.slopes.y.shape) * samples.slopes.directions[:, :1]
    noisy = replace(samples, slopes=replace(samples.slopes, y=samples.slopes.y + noise))
    end = LevenbergMarquardt(80).train(Network.random(3, [6, 6, 1], ["tanh", "tanh", "linear"], rng()), noisy)
    assert end.balance[0] < 1e-2 * end.balance[1]


@pytest.fixture(scope="module")
def plain():
    return fit()


@pytest.fixture(scope="module")
def model():
    return fit(gradients=G)


def test_gradients_lower_the_error_and_the_report_holds(plain, model):
    assert error(model) < error(plain) / 5
    assert error(model) < 3 * model.report_.overall < error(plain) * 3
    low, high = model.predict_interval(NEW)
    assert np.mean((low < truth(NEW)) & (truth(NEW) < high)) > 0.75
    assert_allclose(model.jacobian(X)[:, 0], G, atol=0.02)


def test_noisy_and_partial_gradients_do_no_harm():
    x = inputs(40)
    noisy = differences(truth, x) * rng().normal(1, 0.5, x.shape)
    noisy[rng().random(x.shape) < 0.3] = np.nan
    noisy[0, 0] = np.inf
    assert error(fit(x, truth(x), gradients=noisy)) < 3 * error(fit(x, truth(x)))


def test_a_model_is_stored_and_resumed_only_with_its_gradients(model, tmp_path):
    fit(gradients=G, checkpoint_address=tmp_path / "rounds", layers=[6, 1])
    with pytest.raises(ValueError, match="learned from gradients"):
        fit(checkpoint_to_start_build_from=tmp_path / "rounds")
    model.save(tmp_path / "model")
    assert ms.load(tmp_path / "model").report_.derivatives == G.size
    resumed = fit(gradients=G, checkpoint_to_start_build_from=tmp_path / "model")
    assert error(resumed) < 5 * error(model)


def test_a_network_of_the_users_own_learns_from_them():
    def two(x):
        return np.column_stack([truth(x), x[:, 0] / x[:, 2]])

    design = {"layers": [8, 8, 2], "activation": "tanh", "trainer": ms.LevenbergMarquardt(60), "effort": "standard"}
    with_them = fit(y=two(X), gradients=differences(two, X), **design)
    assert (error(with_them, two) < error(fit(y=two(X), **design), two) / 3).all()


def test_tables_with_categories_angles_and_several_outputs():
    def f(a, angle, steel):
        return np.exp(a) * np.cos(np.radians(angle)) + steel * a

    def table(rows, seed):
        unit = np.random.default_rng(seed).random((3, rows))
        return pd.DataFrame({"a": unit[0], "alloy": np.where(unit[1] > 0.5, "steel", "Al"), "angle": 360 * unit[2]})

    x, new = table(16, 0), table(100, 1)
    steel = x.alloy == "steel"
    y = pd.DataFrame({"other": 2 * x.a, "force": f(x.a, x.angle, steel)})
    by_angle = -np.exp(x.a) * np.sin(np.radians(x.angle)) * np.pi / 180
    gradients = {"force": pd.DataFrame({"angle": by_angle, "a": f(x.a, x.angle, 0) + steel})}
    model = fit(x, y, gradients=gradients, inputs=["a", "alloy", ms.Column("angle", period=360)])
    assert_allclose(model.predict(new)[:, 1], f(new.a, new.angle, new.alloy == "steel"), atol=0.02)


def test_they_follow_their_rows_past_failures_weights_and_validation_arrays(plain):
    x = np.vstack([inputs(2, 5), X])
    y, gradients = np.r_[np.nan, 7, Y], np.vstack([np.full((2, 3), 1e3), G])
    held = {"validation_input_data": NEW[:20], "validation_output_data": truth(NEW[:20])}
    model = fit(x, y, gradients=gradients, missing="drop", sample_weight=np.arange(20) != 1, **held)
    assert model.report_.derivatives == G.size
    assert error(model) < error(plain) / 3


def test_a_field_learns_from_them():
    t = np.linspace(0.1, 1, 30)

    def field(x):
        return truth(x)[:, None] * t + np.cos(4 * x[:, :1] * x[:, 1:2]) * t**2 + 5

    with_them = fit(y=field(X), gradients=differences(field, X), coordinates=t)
    assert error(with_them, field).mean() < error(fit(y=field(X)), field).mean() / 3


def test_a_moving_front_learns_from_them_point_by_point():
    t = np.linspace(0, 1, 40)

    def front(x):
        return np.tanh(25 * (t - 0.2 - 0.5 * x[:, :1] * x[:, 1:2])) + x[:, 2:] / 9

    model = fit(y=front(X), gradients=differences(front, X), coordinates=t)
    assert model.pointwise_.report_.derivatives == 3 * front(X).size
    assert np.std(model.predict(NEW) - front(NEW)) < 0.03


def plan(x, y, gradients):
    Plan(Dataset.checked(x, y, Settings(), gradients=gradients), Settings(), None).add_fresh_heads()


@pytest.mark.parametrize("factor", [-1, 1000, 1 / 57.3])
@pytest.mark.parametrize("j", range(3))
def test_a_wrong_sign_or_unit_is_an_error_that_names_the_input(j, factor):
    x = inputs(24)
    with pytest.raises(ValueError, match=rf"contradict its values along 'x{j}' \(by a factor of [^)]*\)\. Check"):
        plan(x, truth(x), differences(truth, x) * np.where(np.arange(3) == j, factor, 1))


def test_a_transposed_jacobian_is_an_error():
    def three(x):
        return np.column_stack([truth(x), x[:, 0] * x[:, 2], np.exp(x[:, 1]) - x[:, 0]])

    x = inputs(24)
    with pytest.raises(ValueError, match="contradict"):
        plan(x, three(x), differences(three, x).swapaxes(1, 2))


@pytest.mark.parametrize("rows", [4, 8, 12, 30])
def test_true_gradients_raise_no_alarm_where_the_rows_miss_the_detail(rows):
    for seed, f in enumerate([lambda x: np.sin(20 * x[:, 0]) + x[:, 1], lambda x: (x[:, 0] > 0.5) - x[:, 0] * x[:, 1]]):
        x = inputs(rows, seed)
        plan(x, f(x), differences(f, x))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"gradients": G.T}, r"shape \(3, 18\), but needs \(18, 1, 3\)"),
        ({"gradients": G[:-1]}, "like jacobian"),
        ({"gradients": pd.DataFrame(G, columns=["x0", "x1", "dz"])}, "the column 'dz'"),
        ({"gradients": G, "trainer": ms.Adam()}, "Adam cannot learn from gradients"),
    ],
)
def test_gradients_that_cannot_be_used_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        fit(**keywords)


def test_a_classifier_refuses_them():
    with pytest.raises(ValueError, match="classes have no gradients"):
        ms.Classifier().fit(X, Y > 2, gradients=G)
