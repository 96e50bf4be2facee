"""Models put together by hand that use everything an export must carry, and ways to run what was exported."""

import ctypes
import subprocess
import warnings
from copy import copy
from dataclasses import fields, replace
from functools import cache

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import mlsurrogate as ms
from mlsurrogate.core import ACTIVATIONS, MAPS, Network, Normalizer, Ranges, Transform
from mlsurrogate.data.settings import Settings
from mlsurrogate.model import (
    Boundary,
    Calibration,
    Chain,
    Field,
    Head,
    Mixture,
    Model,
    Polynomial,
    Process,
    Report,
    Selection,
    Stack,
    Sum,
)
from mlsurrogate.model.parts import COVERAGES
from mlsurrogate.model.report import HeadReport
from mlsurrogate.training.process import Covariance
from mlsurrogate.training.slopes import Slopes

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wdouble-promotion", "-Werror"]
SANITIZED = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
SPANS = {"log": (0.01, 50), "neg_log": (-9, -0.1), "logit": (0.05, 0.9), "offset_log": (0, 4), "square": (0.5, 3)}
AWKWARD = ['a "quoted" */ name', "two\nlines\\", "'''µ??/", '"""\0/*']
LEVELS = AWKWARD[:3]


def calibration(count):
    return Calibration(np.zeros(count), np.zeros(len(COVERAGES)))


def transform(columns, maptypes, shift, scale):
    maps = tuple(MAPS[name](*(0.3 for _ in fields(MAPS[name]))) for name in maptypes)
    ones = np.ones(len(maps))
    return Transform(np.array(columns, dtype=int), maps, Normalizer(shift * ones, scale * ones))


def head(x, columns, maptypes, networks, ending, bends=()):
    start = transform(columns, maptypes, 0, 1)
    start = replace(start, normalizer=Normalizer.fit(start.mapped(x))) if len(start) else start
    networks = [network.warped(np.array(bends)) if bends else network for network in networks]
    stacks = tuple(Stack.measured(network, start.forward(x)) for network in networks)
    return Head.of(start, stacks, ending, calibration(len(ending)))


def estimator(x, heads, count, field=None, classes=None, flat=False, names=(None, None)):
    """Wrap heads, with the ranges that they cover on the rows x."""
    told = tuple(HeadReport("", "", "", 0, 0.0, "") for _ in heads)
    report = Report(("y",) * count, ("physical",) * count, np.full(count, 1e-3), np.ones(count), told)
    outputs = Ranges.fit(np.eye(count + 1, count), "output", names[1], policy="ignore")
    model = Model(Ranges.fit(x, "input", names[0]), outputs, tuple(heads), report, field, classes, flat)
    if classes is None:
        y = model.predict(x)
        margin = 1e-3 * np.abs(y) * (np.ptp(y, axis=0) > 0)  # at an output's very end, a rounding would decide the flag
        model = replace(model, outputs=Ranges.fit(np.vstack([y - margin, y + margin]), "output", names[1]))
    wrapper = ms.Regressor() if classes is None else ms.Classifier()
    wrapper.model_ = model
    wrapper.settings_ = Settings()
    return wrapper


def under(model, policies):
    """The same model with these policies in turn along its inputs, and along its outputs."""
    inputs, outputs = (
        replace(side, policies=np.resize(np.array(policies, "<U6"), len(side)))
        for side in (model.model_.inputs, model.model_.outputs)
    )
    wrapper = copy(model)
    wrapper.model_ = replace(model.model_, inputs=inputs, outputs=outputs)
    return wrapper


def pruned(network, share, seed=0):
    return network.with_mask(np.random.default_rng(seed).random(network.weights.size) >= share)


def everything():
    """Every map on both sides, every activation and pool, masks, ensembles, a sign head, constants, an unread input."""
    rng, names, kinds = np.random.default_rng(0), list(MAPS), list(ACTIVATIONS)
    x = np.column_stack([rng.uniform(*SPANS.get(name, (-3, 5)), 300) for name in [*names, "unread"]])
    heads, count = [], len(names)
    for j, name in enumerate(names):
        read, maptypes = [j, (j + 1) % count, j], [name, names[(j + 1) % count], "direct"]
        hidden = ["tanh" if (kind := kinds[j % len(kinds)]) == "exp" else kind, kind, "linear"]
        networks = [Network.random(3, [6, ["pa", "pm"][j % 2], 5, 1], hidden, j)]
        networks += [pruned(Network.random(3, [7, 1], [kinds[-j % len(kinds)], "tanh"], j), 0.4, j)] * (j % 3 == 0)
        heads.append(head(x, read, maptypes, networks, transform([j], [name], 0.1 * (name != "sign"), 0.7)))
    sign = transform([names.index("abs_log")], ["sign"], 0, 1)
    heads.append(head(x, [0], ["direct"], [Network.random(1, [1], rng=1)], sign))
    nothing = pruned(Network.random(0, [2]), 1)
    heads.append(head(x, [], [], [nothing], transform([count + 2, count], ["direct"] * 2, np.array([3e-9, 0]), 1)))
    cut = pruned(Network.random(1, [2, 1]), 1)
    heads.append(head(x, [0], ["direct"], [cut], transform([count + 1], ["direct"], -7.0, 1)))
    return estimator(x, heads, count + 3), x


def field():
    rng = np.random.default_rng(1)
    x, served = rng.uniform(1, 3, (200, 2)), [0, *range(2, 12)]
    heads = [
        head(x, [0, 1], ["log", "direct"], [Network.random(2, [5, len(slots)], rng=k)], ending)
        for k, slots in enumerate([[13, 14], [1], [12]])
        for ending in [transform(slots, ["direct"] * len(slots), 0.2, 0.5 + k)]
    ]
    heads.append(head(x, [0], ["direct"], [Network.random(1, [1], rng=1)], transform([3], ["sign"], 0, 1)))
    maptypes = ["log", "log", "abs_log", *["log"] * 6, "direct", "asinh"]
    ending = transform(served, maptypes, rng.normal(size=11), rng.uniform(0.1, 0.4, 11))
    return estimator(x, heads, 12, Field(rng.normal(size=(3, 11)) / 3, ending, calibration(11))), x


def bent():
    """Bends from none to strong, also of a skewed input. Each of two stacks reads the columns under its own."""
    rng = np.random.default_rng(3)
    x = np.column_stack([rng.uniform(1, 9, (200, 2)), rng.lognormal(0, 1, 200)])
    networks = [Network.random(6, [6, 5, 4, 1], ["squareplus", "sin", "squareplus", "linear"], seed) for seed in (0, 1)]
    for network, unread in zip(networks, (slice(3, 6), slice(0, 3))):
        network.matrices(network.mask)[0][:, unread] = False
    heads = [
        head(x, [0, 1, 2] * 2, ["log", "direct", "direct"] * 2, [n.with_mask(n.mask) for n in networks],
             transform([0], ["direct"], 0, 1), [0.3, 1e-12, -1.5, 0, 1.5, 0.05]),
        head(x, [1], ["log"], [Network.random(1, [3, 1])], transform([1], ["log"], 0, 1), [-1e-9]),
    ]  # fmt: skip
    return estimator(x, heads, 2), x


def cliff():
    """Exponents up to 30 whose difference changes sign, into two units, one with a zero weight; and one that stops."""
    x = np.random.default_rng(4).uniform(-1, 1, (200, 2))
    network = Network.random(2, [5, 3, 2, 1], ["squareplus", "exp", "asinh", "linear"], 1)
    _, exponents, differences, _ = network.matrices()
    exponents *= 4
    exponents[1:, -1], differences[...] = [12, 2], [[1.5, -5e-6, 0.3, 0.002], [0, -1, 1e3, -4]]
    steep = Network.random(1, [1, 1], ["exp", "asinh"]).with_weights(np.array([40.0, 30, -1e-9, 0]))
    heads = [
        head(x, [0, 1], ["direct"] * 2, [network], transform([0], ["direct"], 0, 1)),
        head(x, [1], ["direct"], [steep], transform([1], ["asinh"], 0, 0.1)),
    ]
    return estimator(x, heads, 2), x


def classifier():
    x = np.random.default_rng(2).normal(size=(200, 4))
    networks = [Network.random(4, [8, 4], "relu", seed) for seed in range(2)]
    heads = [head(x, range(4), ["direct"] * 4, networks, transform(range(4), ["direct"] * 4, 0, 3.0))]
    return estimator(x, heads, 4, classes=np.array(AWKWARD), flat=True, names=(AWKWARD, AWKWARD)), x


def process(n, kernel, outputs=1, product=False, trend=False, sloped=False):
    """On the centres n, with weights that were never fitted."""
    rng = np.random.default_rng(5)
    count, inputs = n.shape
    shares = rng.uniform(0.2, 0.8, inputs) if product else None
    covariance = Covariance(kernel, rng.uniform(0.4, 0.9, inputs), np.resize([0.3, 0, -0.2], inputs), shares)
    slopes = None
    if sloped:
        directions = np.array([[1, 0, 0], [0, 0.6, 0.8], [0, 1, 0], [0, 0, -1]])
        slopes = Slopes(np.array([0, 0, 2, 3]), directions, np.empty((4, 0)), np.ones(inputs))
        covariance = replace(covariance, slope_nuggets=np.full(inputs, 1e-2))
        count += len(slopes)
    weights = rng.normal(size=(count, outputs)) / count**0.5
    coefficients = rng.normal(size=(1 + inputs * trend, outputs)) / 3
    return Process(covariance, n, weights, coefficients, np.full(count, 1e-2), np.full(outputs, 0.1), slopes)


def members():
    """Every kind of member and of kernel, with variances, uneven noise and a region. The first rows are centres."""
    rng = np.random.default_rng(6)
    x = rng.uniform(1, 3, (200, 3))
    start = transform([0, 1, 2], ["log", "direct", "direct"], np.array([0.3, 2, 2]), np.array([0.15, 0.6, 0.6]))
    n = start.forward(x)

    def stack(outputs, seed):
        network = pruned(Network.random(3, [5, 3, outputs], "sigmoid", seed, skips=seed), 0.2)
        network = network.warped(np.array([0.3, 0, -0.2]))
        return Stack.measured(network, n, 0.01 * rng.normal(size=(6, network.weights.size)) * network.mask)

    def polynomial(outputs):
        terms = np.unique(np.vstack([np.zeros(3, dtype=int), rng.integers(0, 6, (24, 3))]), axis=0)
        numbers = rng.normal(size=(len(terms), outputs)) / 9, rng.normal(size=(4, len(terms))), np.full(outputs, 1e-4)
        return Polynomial(np.zeros(3), np.full(3, 2.2), terms, *numbers)

    selection = Selection(np.array([2, 0]), 3, process(n[:9, [2, 0]], "matern32", 2))
    mixture = Mixture((stack(2, 1), selection), np.array([0.25, 0.75]))
    ending = replace(transform([0, 0], ["log", "log"], 0.5, 0.3), limits=np.array([[-np.inf, -0.5], [np.inf, 0.5]]))
    fine = process(np.hstack([n[:8, :1], n[8:16, :2]]), "gaussian")
    coarse = process(n[:12, 1:], "matern52")
    feed = transform([0, 0], ["direct", "log"], np.array([3, 0.5]), np.array([2, 0.3]))
    chain = Chain(coarse, ending, feed, fine, 1.5)
    groups = {
        (0, 1): [mixture, Sum((polynomial(2), process(n[:20], "matern52", 2, product=True, sloped=True)))],
        (2,): [
            process(n[:17], "gaussian", trend=True, sloped=True),
            process(n[:10], "matern52"),
            chain,
            process(n[:40], "gaussian", product=True),
            polynomial(1),
            stack(1, 2),
        ],
    }
    heads = []
    for slots, parts in groups.items():
        spread = Calibration(np.full(len(slots), 0.05), 2 * COVERAGES, stack(len(slots), 3))
        heads.append(Head.of(start, parts, transform(slots, ["log", "direct"][: len(slots)], 0.5, 0.3), spread))
    model = estimator(x, heads, 3)
    hole = Boundary(start, np.eye(3), n[50:53], np.full(3, 0.5), True, "among failed runs")
    cloud = Boundary(start, rng.normal(size=(2, 3)), rng.normal(size=(40, 2)), np.ones(40), False, "far from all runs")
    model.model_ = replace(model.model_, region=(hole, cloud))
    return model, x


def kinds():
    """A number, a category of texts, a count, an angle and a category of numbers, into outputs that sum to one."""
    rng = np.random.default_rng(7)
    x = np.column_stack([rng.random(200), rng.integers(0, 3, 200), rng.integers(2, 7, 200), rng.uniform(0, 360, 200)])
    x = np.column_stack([x, rng.choice([0.5, 8], 200)])
    share = 0.5 + 0.1 * np.sin(x @ [2, 1, 0.3, np.pi / 180, 0.1])
    inputs = [
        ms.Column("size"),
        ms.Column("alloy", levels=LEVELS),
        ms.Column("ribs", integer=True),
        ms.Column("angle", period=360),
        ms.Column("bore", levels=[0.5, 8]),
    ]
    model = ms.Regressor(inputs=inputs, layers=[4, 3], trainer=ms.LevenbergMarquardt(5))
    return model.fit(x, np.column_stack([share, share**2 / 2, 1 - share - share**2 / 2])), x


def plain(x, layers=(8, 1), shift=0.0, scale=1.0, maptype="direct", network=None):
    network = network or Network.random(x.shape[1], layers)
    ending = transform(range(network.outputs), [maptype] * network.outputs, shift, scale)
    heads = [head(x, range(x.shape[1]), ["direct"] * x.shape[1], [network], ending)]
    return estimator(x, heads, network.outputs, flat=network.outputs == 1)


MODELS = {"everything": everything, "field": field, "classifier": classifier, "bent": bent, "cliff": cliff}


# The models and policies over which the exports with derivatives are tested.
CASES = {
    "everything": (everything, ["clip", "nan", "ignore"]),
    "members": (members, ["ignore"]),
    "region": (members, ["nan", "clip"]),
    "kinds": (kinds, ["ignore", "nan", "clip"]),
    "field": (field, ["clip", "ignore"]),
    "classifier": (classifier, ["ignore"]),
    "bent": (bent, ["ignore"]),
    "cliff": (cliff, ["ignore"]),
}


@cache
def case_of(name):
    """A model, and rows: 100 like its runs, some strays, and the first 5 runs."""
    make, policies = CASES[name]
    model, x = make()
    within = model.model_.inputs.snapped(inner(x))
    return under(model, policies), np.vstack([within, strays(x), x[:5]])


def assert_agrees(model, x, y, jacobian, status):
    """Hold an export's values to 1e-10 of the library's, and its slopes to 1e-8."""
    wanted, flags = truth(model, x)
    assert_allclose(y, wanted, rtol=1e-10, atol=1e-13)
    assert_array_equal(status, flags)
    slopes = model.model_.with_jacobian(x)[1]
    assert np.isfinite(slopes).mean() > 0.3
    # Where a map's slope is infinite, the order of the products decides between inf and NaN.
    known = np.isfinite(slopes).all(axis=(1, 2)) | np.isnan(wanted).all(axis=1)
    assert_allclose(np.reshape(jacobian, slopes.shape)[known], slopes[known], rtol=1e-8, atol=1e-11)


def strays(x, finite=False):
    """Rows in which one input at a time is at, just beyond or far beyond an end of its range, or no number at all."""
    rows = []
    for j, (low, high) in enumerate(zip(x.min(axis=0), x.max(axis=0))):
        ends = [low, high, np.nextafter(low, -np.inf), np.nextafter(high, np.inf), 2 * low - high, 2 * high - low, 0]
        for k, value in enumerate(ends + [np.nan, np.inf, -np.inf] * (not finite)):
            rows.append(x[k + j].copy())
            rows[-1][j] = value
    return np.array(rows)


def inner(x):
    """Rows like x that stay inside its ranges when they are rounded."""
    return x[:100] + 1e-3 * (x.mean(axis=0) - x[:100])


def truth(model, x):
    """The outputs (n, m) and the status of each row."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ms.OutOfSampleWarning)
        y, flags = model.model_.predict(x), model.out_of_sample(x)
    return y, flags.inputs.any(axis=1) + 2 * flags.outputs.any(axis=1)


def compile_c(folder, *arguments, compiler="gcc"):
    done = subprocess.run([compiler, *STRICT, *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def run_c(export, call, x, width, out=None, further=()):
    """Pass the rows x through an exported function under the sanitizer. Return the outputs and the statuses.

    further: where in the outputs its further arrays start.
    """
    folder, out = export.files[0].parent, np.dtype(out or x.dtype)
    types = {"d": "double", "f": "float", np.dtype(ctypes.c_int32).char: "int32_t"}
    (folder / "main.c").write_text(f"""
        #include <stdio.h>
        #include "{export.files[0].name}"
        int main(void) {{
            {types[x.dtype.char]} in[{x.shape[1]}];
            {types[out.char]} out[{width + 1}];
            while (fread(in, sizeof in, 1, stdin)) {{
                out[{width}] = {call}(in, out{"".join(f", out + {start}" for start in further)});
                fwrite(out, sizeof out, 1, stdout);
            }}
            return 0;
        }}
    """)
    compile_c(folder, *SANITIZED, "main.c", *export.files[1:], "-lm", "-o", "main")
    done = subprocess.run([folder / "main"], input=x.tobytes(), capture_output=True)
    assert done.returncode == 0, done.stderr
    table = np.frombuffer(done.stdout, out).reshape(len(x), width + 1)
    return table[:, :-1], table[:, -1].astype(int)
