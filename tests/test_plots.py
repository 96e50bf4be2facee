from dataclasses import replace
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import mlsurrogate as ms
from mlsurrogate import plots
from mlsurrogate.model import Stack

matplotlib.use("Agg")

U = np.random.default_rng(0).random((400, 2))
X = np.column_stack([U[:, 0], 10 ** (2 * U[:, 1])])
Y = np.column_stack([np.sin(3 * U[:, 0]) + U[:, 1], X[:, 1] ** 2])
LABELS = np.array(["_low", r"$\mid dle{$", "high"])[np.digitize(Y[:, 0], [0.8, 1.4])]
ODD = r"$\cost{$"  # matplotlib would fail on this as a formula


@pytest.fixture(scope="module")
def model():
    settings = {"inputs": [ODD, "rate"], "outputs": ["head", ODD + "2"], "trainer": ms.Adam(iterations=200)}
    return ms.Regressor(layers=[6, "pa", 2], out_of_sample="ignore", **settings).fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    return ms.Classifier(layers=[3], trainer=ms.Adam(iterations=100)).fit(X, LABELS)


@pytest.fixture
def ax():
    """Axes that pyplot does not know of. Whatever a test put on them must render."""
    figure = Figure(figsize=(3, 2), dpi=30)
    yield figure.subplots()
    figure.draw_without_rendering()


def off_by(error):
    return SimpleNamespace(predict=lambda x: Y[:, 0] + error)


def test_bars_count_the_errors_and_their_colour_follows_the_count(ax):
    error = np.random.default_rng(1).standard_normal(400)
    assert plots.error_histogram(off_by(error), X, Y[:, 0], bins=9, ax=ax) is ax
    counts = np.histogram(error, 9)[0]
    assert_array_equal([bar.get_height() for bar in ax.patches], counts)
    assert_allclose([bar.get_facecolor() for bar in ax.patches], matplotlib.colormaps["viridis"](counts / counts.max()))


def test_a_histogram_over_one_input_shows_where_the_errors_are(ax):
    plots.error_histogram(off_by(1.0 * (X[:, 1] > 10)), X, Y[:, 0], over=1, bins=4, ax=ax)
    counts = ax.collections[0].get_array().filled(0).reshape(4, 4)
    assert ax.get_xscale() == "log" and counts.sum() == 400
    assert counts[-1].sum() == (X[:, 1] > 10).sum() and counts[-1, 0] == counts[0, -1] == 0


def test_cells_over_two_inputs_hold_the_rms_error(ax):
    error = np.where((U[:, 0] > 0.6) & (U[:, 1] < 0.4), 0.1 * Y[:, 0], 0)
    plots.error_histogram(off_by(error), X, Y[:, 0], over=(0, 1), bins=5, relative=True, ax=ax)
    cells = ax.collections[0].get_array().reshape(5, 5)
    assert_allclose([cells[0, 4], cells[4, 0], cells[4, 4]], [0.1, 0, 0], atol=1e-12)
    assert ax.get_xscale() == "linear"


@pytest.mark.parametrize("over", [(), 0, (0, 1)])
def test_no_error_a_constant_input_and_a_failed_run_still_draw(over, ax):
    x, y = X * [0, 1], np.where(np.arange(400) == 7, np.nan, Y[:, 0])
    plots.error_histogram(off_by(0), x, y, over=over, ax=ax)
    drawn = sum(bar.get_height() for bar in ax.patches) if over == () else ax.collections[0].get_array().sum()
    assert drawn == (0 if over == (0, 1) else 399)


def test_predicted_against_true_hides_no_row(model, ax):
    plots.predicted_against_true(model, X, Y, ODD + "2", ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), np.column_stack([Y[:, 1], model.predict(X)[:, 1]]))
    assert ax.get_xscale() == "log"
    negative = SimpleNamespace(predict=lambda x: Y[:, 1] - 5)
    assert plots.predicted_against_true(negative, X, Y[:, 1], ax=ax.figure.subplots()).get_ylim()[0] < -3


def test_confusion_matrix_agrees_with_scikit_learn(classifier, ax):
    plots.confusion_matrix(classifier, X, LABELS, ax=ax)
    counts = metrics.confusion_matrix(LABELS, classifier.predict(X), labels=classifier.classes_)
    assert {text.get_position()[::-1]: int(text.get_text()) for text in ax.texts} == {
        at: count for at, count in np.ndenumerate(counts) if count
    }
    assert_allclose(ax.images[0].get_array(), counts / counts.sum(axis=1, keepdims=True))


def test_a_sweep_draws_the_prediction_and_its_interval(model, ax):
    plots.input_sweep(model, "rate", at={ODD: 0.25}, limits=(2, 150), coverage=0.8, ax=ax)
    rate, drawn = ax.lines[0].get_data()
    x = np.column_stack([np.full(len(rate), 0.25), rate])
    assert_allclose(rate, np.geomspace(2, 150, len(rate)))
    assert_allclose(drawn, model.predict(x)[:, 0])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.unique(np.array(model.predict_interval(x, 0.8))[..., 0]))
    assert len(ax.patches) == 1  # the part above the training range


def test_a_classifier_s_sweep_draws_every_probability(classifier, ax):
    plots.input_sweep(classifier, 0, at=X[0], ax=ax)
    assert_allclose(sum(line.get_ydata() for line in ax.lines), 1)
    assert len(ax.get_legend().texts) == 3


def test_error_against_links_draws_the_history(model, ax):
    plots.error_against_links(model, ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), model.report_.history)


def test_the_network_shows_its_live_links_only(model, ax):
    head = model.model_.heads[0]
    net, pruned = head.members[0].network, ms.Regressor()
    mask = net.mask.copy()
    net.matrices(mask)[0][:4, 0] = False
    head = replace(head, members=(replace(head.members[0], network=net.with_mask(mask)),))
    pruned.model_ = replace(model.model_, heads=(head,))
    plots.network(pruned, ax=ax)
    assert [len(links.get_segments()) for links in ax.collections[:3]] == [2 * 6 - 4, 6, 3 * 2]


def test_the_network_shows_a_repeated_input_once_with_its_own_bend(model, ax):
    head, twice = model.model_.heads[0], ms.Regressor()
    net, count = head.members[0].network, len(head.inputs)
    weights, masks = net.matrices(), net.matrices(net.mask)
    weights[0], masks[0] = (np.pad(first, ((0, 0), (count, 0))) for first in (weights[0], masks[0]))
    stack = Stack.measured(
        net.from_matrices(net.layers, weights, masks).warped(np.arange(2 * count) == count), np.zeros((1, 2 * count))
    )
    inputs = head.inputs.joined([head.inputs] * 2)
    twice.model_ = replace(model.model_, heads=(replace(head, inputs=inputs, members=(stack,)),))
    plots.network(twice, ax=ax)
    assert [text.get_text().startswith("warped ") for text in ax.texts[: -len(head.outputs)]] == [True, False]


def test_without_axes_a_plot_makes_a_figure(model):
    figure = plots.network(model).figure
    assert pyplot.gcf() is figure
    pyplot.close(figure)


@pytest.mark.parametrize(
    "draw, message",
    [
        (lambda m, c: plots.error_histogram(m, X, Y, "haed"), "Did you mean 'head'"),
        (lambda m, c: plots.error_histogram(m, X, Y, over=(0, 1, 0)), "one or two"),
        (lambda m, c: plots.predicted_against_true(c, X, LABELS), "confusion_matrix"),
        (lambda m, c: plots.confusion_matrix(m, X, Y), "needs a classifier"),
        (lambda m, c: plots.confusion_matrix(c, X, LABELS[1:]), "400 rows but y has 399"),
        (lambda m, c: plots.confusion_matrix(ms.Classifier(), X, LABELS), "no model yet"),
        (lambda m, c: plots.input_sweep(m, 0, at=X), "at has 400 rows"),
        (lambda m, c: plots.input_sweep(m, 0, limits=(1, 1)), "cannot be swept"),
        (lambda m, c: plots.input_sweep(m, 0, coverage=90), "coverage"),
        (lambda m, c: plots.network(m, member=1), "member"),
        (lambda m, c: plots.network(off_by(0)), "Regressor or Classifier"),
    ],
)
def test_a_bad_request_is_refused_before_a_figure_opens(model, classifier, draw, message):
    before = pyplot.get_fignums()
    with pytest.raises((ValueError, TypeError), match=message):
        draw(model, classifier)
    assert pyplot.get_fignums() == before
