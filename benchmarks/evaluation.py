"""Time prediction beside scikit-learn, PyTorch and onnxruntime: python benchmarks/evaluation.py [PART ...]

All run the same 8-16-16-16-1 tanh network in float64. Ours also scales its inputs and checks their ranges; the peers
run the bare network.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial

from timing import race, show  # isort: skip

import numpy as np

import mlsurrogate as ms
from mlsurrogate.core import MAPS, Network, Normalizer, Ranges, Transform
from mlsurrogate.model import Calibration, Field, Head, Model, Report, Stack

INPUTS = 8
TANH = ("tanh", [16, 16, 16], "direct")
# Activation, hidden layers and map, of the kinds that default builds choose.
MIXED = [
    ("squareplus", [12, 12, 12], "log"),
    ("tanh", [12, 12, 12], "direct"),
    ("sin", [12, 12, 12], "log"),
    ("squareplus", [9, 9, 9, 9, 9], "direct"),
    ("tanh", [12, 12, 12], "log"),
    ("squareplus", [14, 14, 14], "log"),
]


def rows(count):
    return np.random.default_rng(0).uniform(1, 3, (count, INPUTS))


def assemble(heads, stacks=1, field=0, classes=0):
    """An estimator with random weights, since the time that it takes does not depend on their values."""
    x, rng, width = rows(20_000), np.random.default_rng(0), classes or 1
    calibration, parts = Calibration(np.ones(width), np.ones(201)), []
    for j, (activation, hidden, maptype) in enumerate(heads):
        m = MAPS[maptype]()
        inputs = Transform(np.arange(INPUTS), (m,) * INPUTS, Normalizer.fit(m.forward(x)))
        networks = [Network.random(INPUTS, [*hidden, width], activation, rng) for _ in range(stacks)]
        outputs = Transform(field + j + np.arange(width), (m,) * width, Normalizer(np.ones(width), np.full(width, 0.1)))
        parts.append(
            Head.of(inputs, tuple(Stack.measured(n, inputs.forward(x[:99])) for n in networks), outputs, calibration)
        )
    count = field or classes or len(heads)
    estimator = ms.Classifier() if classes else ms.Regressor()
    estimator.model_ = Model(
        Ranges.fit(x, names=list("abcdefgh")),
        Ranges.fit(np.outer([-1e3, 1e3], np.ones(count)), "output"),
        tuple(parts),
        Report((), (), np.zeros(count), np.zeros(count)),
        Field(rng.normal(size=(len(heads), field)), Transform.identity(np.arange(field)), calibration)
        if field
        else None,
        np.arange(classes) if classes else None,
        flat=count == 1 or bool(classes),
    )
    return estimator


def bare_layers(estimator):
    """The weights and biases of the estimator's one network, with its scaling folded in."""
    (head,) = estimator.model_.heads
    layers = [[w[:, :-1].copy(), w[:, -1].copy()] for w in head.members[0].network.matrices()]
    first, last = head.inputs.normalizer, head.outputs.normalizer
    layers[0][0] /= first.scale
    layers[0][1] -= layers[0][0] @ first.shift
    layers[-1] = [layers[-1][0] * last.scale, last.inverse(layers[-1][1])]
    return layers


def in_sklearn(layers):
    from sklearn.neural_network import MLPRegressor

    model = MLPRegressor(hidden_layer_sizes=[len(b) for _, b in layers[:-1]], activation="tanh")
    model.partial_fit(rows(2), [0, 1])
    model.coefs_, model.intercepts_ = [w.T.copy() for w, _ in layers], [b for _, b in layers]
    return model.predict


def in_torch(layers):
    import torch

    modules = []
    for w, b in layers:
        modules += [torch.nn.Linear(*w.T.shape, dtype=torch.float64), torch.nn.Tanh()]
        modules[-2].load_state_dict({"weight": torch.tensor(w), "bias": torch.tensor(b)})
    return torch.nn.Sequential(*modules[:-1]).requires_grad_(False)


def in_onnxruntime(layers):
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, weights = [], []
    for i, (w, b) in enumerate(layers):
        weights += [numpy_helper.from_array(w.T.copy(), f"w{i}"), numpy_helper.from_array(b, f"b{i}")]
        nodes.append(helper.make_node("Gemm", [f"h{i}", f"w{i}", f"b{i}"], [f"z{i}"]))
        nodes.append(helper.make_node("Tanh", [f"z{i}"], [f"h{i + 1}"]))
    ends = [[helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None, None])] for name in ("h0", f"z{i}")]
    graph = helper.make_graph(nodes[:-1], "network", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {"h0": x})[0]


def peers():
    import torch

    ours = assemble([TANH])
    layers = bare_layers(ours)
    network, others = in_torch(layers), {"scikit-learn": in_sklearn(layers), "onnxruntime": in_onnxruntime(layers)}
    for count in (1, 2, 10, 100, 1000, 200_000):
        x = rows(count)
        calls = {"mlsurrogate": partial(ours.predict, x[0] if count == 1 else x)}
        calls |= {name: partial(predict, x) for name, predict in others.items()}
        calls["PyTorch"] = partial(network, torch.tensor(x))
        for call in calls.values():
            np.testing.assert_allclose(np.ravel(call()), np.ravel(calls["scikit-learn"]()), rtol=1e-12)
        if count == 1:
            calls["mlsurrogate, as (1, d)"] = partial(ours.predict, x)
        show(f"{count:,} rows: microseconds a call", race(calls, repeats=9))


def outputs():
    x = rows(1)[0]
    for title, heads in (("tanh", [TANH] * 6), ("mixed", MIXED)):
        models = [assemble([head]) for head in heads] + [assemble(heads)]
        *alone, together = race({i: partial(model.predict, x) for i, model in enumerate(models)}).values()
        show(f"One row of {title} heads: microseconds", {"one output, mean": np.mean(alone), "six outputs": together})


def jacobian():
    import torch

    x, ours = rows(1)[0], assemble([TANH])
    jacrev = partial(torch.func.jacrev(in_torch(bare_layers(ours))), torch.tensor(x))
    np.testing.assert_allclose(ours.value_and_jacobian(x)[1], jacrev(), rtol=1e-10)
    models = {
        "one tanh head": ours,
        "one squareplus head, logs": assemble(MIXED[:1]),
        "six mixed heads": assemble(MIXED),
    }
    for title, model in models.items():
        peer = {"PyTorch jacrev": jacrev} if model is ours else {}
        calls = {"predict": partial(model.predict, x), "value_and_jacobian": partial(model.value_and_jacobian, x)}
        show(f"One row of {title}: microseconds", race(calls | peer))


def forms():
    import pandas
    import polars

    warnings.simplefilter("ignore", ms.OutOfSampleWarning)
    models = {
        "one tanh head": assemble([TANH]),
        "one squareplus head, logs": assemble(MIXED[:1]),
        "six mixed heads": assemble(MIXED),
        "mean of four stacks": assemble([TANH], stacks=4),
        "field of 200 from 12 heads": assemble([MIXED[1], MIXED[3]] * 6, field=200),
        "5 classes, 4 stacks of 64-64-64": assemble([("silu", [64, 64, 64], "direct")], stacks=4, classes=5),
    }
    counts, table = (1, 2, 10, 100, 1000, 10_000), {}
    for count in counts:
        x, plain = rows(count), models["one tanh head"]
        calls = {name: partial(model.predict, x[0] if count == 1 else x) for name, model in models.items()}
        columns = dict(zip(plain.feature_names_in_, x.T))
        calls["one tanh head, pandas"] = partial(plain.predict, pandas.DataFrame(columns))
        calls["one tanh head, polars"] = partial(plain.predict, polars.DataFrame(columns))
        calls["one tanh head, flags"] = partial(plain.out_of_sample, x)
        stray = np.vstack([x[1:], 2 * x.max(axis=0)])
        calls["one tanh head, a row that warns"] = partial(plain.predict, stray[0] if count == 1 else stray)
        table[count] = race(calls, repeats=5)
    print(f"\n{'Microseconds a call, by rows':<36}" + "".join(f"{count:>10,}" for count in counts))
    for name in calls:
        print(f"  {name:<34}" + "".join(f"{table[count][name] * 1e6:>10.0f}" for count in counts))


def imports():
    steps = {"import numpy": "import numpy", "then import mlsurrogate": "import mlsurrogate as ms"}
    steps["then first use of ms.Regressor"] = "ms.Regressor"
    script = "from time import process_time as now\n"
    script += "".join(f"start = now(); {step}; print(now() - start)\n" for step in steps.values())
    with tempfile.TemporaryDirectory() as cache:  # with bytecode at hand, as after an installation
        settings = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output([sys.executable, "-c", script], env=settings).split() for _ in range(9)]
    show("Import: milliseconds", dict(zip(steps, np.array(runs, dtype=float).min(axis=0))), unit=1e-3)


def memory():
    x, ours = rows(10_000_000), assemble([TANH])
    tracemalloc.start()
    y = ours.predict(x)
    print(f"\n10 million rows: {(tracemalloc.get_traced_memory()[1] - y.nbytes) / 1e6:.1f} MB beyond input and output")
    tracemalloc.stop()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, outputs, jacobian, forms, imports, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    for name in parser.parse_args().parts or parts:
        parts[name]()
