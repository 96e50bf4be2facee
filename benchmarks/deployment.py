"""Measure the exports: their agreement with `predict`, the cost of fixed point, and the speed of one row in C.

    python benchmarks/deployment.py [problem.npz] [--only agreement|fixed|speed|slopes] [--models FOLDER]

The file holds x_train, y_train, x_test and y_test; without one, a discharge curve is generated. Needs gcc, gfortran,
onnxruntime and emlearn. With --models, the built models are kept in that folder, and read from it the next time.
"""

import argparse
import ctypes
import os
import runpy
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import emlearn
import numpy as np
import onnxruntime
from emlearn.net import Wrapper

import mlsurrogate as ms
from mlsurrogate.core import warp
from mlsurrogate.core.text import aligned
from mlsurrogate.export import to_c, to_fortran, to_onnx, to_python
from mlsurrogate.model import Stack

EMLEARN_NAMES = {"tanh": "tanh", "relu": "relu", "sigmoid": "logistic", "linear": "identity"}
DESIGNS = [
    ([16, 16, 1], "tanh"),
    ([64, 64, 1], "tanh"),
    ([16, 16, 1], "sigmoid"),
    ([16, 16, 1], "relu"),
    ([64, 64, 1], "relu"),
]
LOOP = """
#include <stdint.h>
{prototype}
void run(const {real} *x, {real} *y, long rows, long repeats)
{{
    while (repeats--) for (long i = 0; i < rows; i++) {call};
}}
"""
BINDING = """
subroutine bound(x, y) bind(c)
    use ours
    real(8) :: x(ours_inputs), y(ours_outputs, 0:ours_inputs)
    call {call}
end subroutine
"""


def generated():
    rate, heat, used = (x := np.random.default_rng(0).uniform([0.2, 273, 0], [2, 318, 1], (5000, 3))).T
    drop = 0.08 * rate * np.exp(2500 * (1 / heat - 1 / 298))
    y = (4.2 - 0.7 * used - drop * (1 - np.exp(-12 * used)) - 0.9 * np.exp(-25 * (1 - used)))[:, None]
    return {"x_train": x[:3000], "y_train": y[:3000], "x_test": x[3000:], "y_test": y[3000:]}


def built(data, folder, name, **settings):
    if not (folder / name).exists():
        ms.Regressor(**settings).build(data["x_train"], data["y_train"], write_model_to=folder / name)
    return ms.load(folder / name)


def error(got, wanted):
    """RMSE / std of the worst output."""
    got, wanted = (np.reshape(part, (len(part), -1)) for part in (got, wanted))
    return (np.sqrt(np.mean((got - wanted) ** 2, axis=0)) / wanted.std(axis=0)).max()


def compiled(source, prototype, call, x, width, *flags):
    """A function that passes the rows x through C some number of times. The loop is compiled apart from the model."""
    real = {np.float32: "float", np.float64: "double"}[x.dtype.type]
    loop, library = source.with_name("loop.c"), Path(tempfile.mkdtemp(dir=source.parent)) / "model.so"
    call = call.format(x=f"x + i * {x.shape[1]}", y=f"y + i * {width}")
    loop.write_text(LOOP.format(prototype=prototype, real=real, call=call))
    options = ["-shared", "-fPIC", "-fno-semantic-interposition", "-Wl,-Bsymbolic", *flags]
    subprocess.run(
        ["gfortran" if source.suffix == ".f90" else "gcc", *options, source, loop, "-lm", "-o", library], check=True
    )
    function, y, x = ctypes.CDLL(str(library)).run, np.empty((len(x), width), x.dtype), np.ascontiguousarray(x)

    def run(repeats=1):
        function(ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(y.ctypes.data), *map(ctypes.c_long, (len(x), repeats)))
        return y

    return run


def ours(model, x, work, level="-O2"):
    real = "float" if x.dtype == np.float32 else "double"
    source, prototype = (
        to_c(model, work / "ours", real, jacobian=False).files[1],
        f"int ours_predict(const {real} *, {real} *);",
    )
    return compiled(source, prototype, "ours_predict({x}, {y})", x, len(model.model_.outputs), level)


def emlearns(model, x, work, level):
    """The bare network in emlearn, which has no maps, scaling or flags to compute; None if it cannot express it."""
    head, *others = model.model_.heads
    if not isinstance(head.members[0], Stack):
        return None
    network, rates = head.members[0].network.unwarped()
    names = [EMLEARN_NAMES.get(getattr(layer, "activation", None)) for layer in network.layers]
    if others or len(head.members) > 1 or None in names:
        return None
    weights, biases = zip(*((matrix[:, :-1].T, matrix[:, -1]) for matrix in network.matrices()))
    start = Path.cwd()
    os.chdir(work)  # emlearn leaves a folder of its own where it runs
    (work / "peer.c").write_text(Wrapper(names, weights, biases, "loadable", "regressor").save(name="peer"))
    os.chdir(start)
    n, width = warp(head.inputs.forward(x), rates).astype(np.float32), network.outputs
    prototype = "int32_t peer_regress(const float *, int32_t, float *, int32_t);"
    call = f"peer_regress({{x}}, {network.inputs}, {{y}}, {width})"
    run = compiled(work / "peer.c", prototype, call, n, width, level, f"-I{emlearn.includedir}", "-w")
    np.testing.assert_allclose(run(), network(n.astype(float)), atol=0.05)  # it prints weights to six decimals
    return run


def session(model, work, precision):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(to_onnx(model, work / "model.onnx", precision).files[0]), options)


def agreement(models, data, work):
    x, table = (
        data["x_test"].astype(float),
        [["largest difference / std", "C", "ONNX", "Python", "float C", "float32 ONNX"]],
    )
    for name, model in models.items():
        results = [
            ours(model, x, work)(),
            session(model, work, "float64").run(["y"], {"x": x})[0],
            runpy.run_path(str(to_python(model, work / "model.py").files[0]))["predict"](x),
            ours(model, x.astype(np.float32), work)(),
            session(model, work, "float32").run(["y"], {"x": x.astype(np.float32)})[0],
        ]
        y = model.predict(x).reshape(len(x), -1)
        table.append([name, *(f"{np.max(np.abs(got.reshape(y.shape) - y) / y.std(axis=0)):.1e}" for got in results)])
    return table


def fixed(models, data, work):
    x, y = data["x_test"], data["y_test"]
    table = [
        ["model", "float", "bits", "format per", "rounded", "no x", "with x", "gain", "weights + formats", "bytes", "s"]
    ]
    for name, model in models.items():
        for bits, granularity in [(8, "layer"), (8, "neuron"), (8, "weight"), (16, "neuron")]:
            start = time.process_time()
            fitted = ms.quantize(model, bits, granularity, data["x_train"], data["y_train"])
            seconds, sizes = time.process_time() - start, fitted.report_.sizes
            without = [ms.quantize(model, bits, granularity, correct=correct) for correct in (False, True)]
            plain, usual, better = (error(q.predict(x), y) for q in (*without, fitted))
            errors = [f"{plain:.1e}", f"{usual:.2e}", f"{better:.2e}", f"{plain / better:.0f}x"]
            costs = [f"{sizes['weights']} + {sizes['formats']}", str(fitted.report_.bytes), f"{seconds:.1f}"]
            table.append([name, f"{error(model.predict(x), y):.2e}", str(bits), granularity, *errors, *costs])
    return table


def least_times(runs):
    """The seconds a row of each function, which comes with its number of rows. They take turns."""
    best = dict.fromkeys(runs, np.inf)
    for _ in range(9):
        for key, (run, rows) in runs.items():
            start = time.process_time()
            run()
            best[key] = min(best[key], (time.process_time() - start) / rows)
    return best


def in_c_and_fortran(model, x, work):
    """Functions that run the values and the Jacobian of each language at -O2."""
    count = len(model.model_.outputs)
    width = count * (1 + x.shape[1])
    source = to_c(model, work / "ours").files[1]
    module = to_fortran(model, work / "ours.f90").files[0]
    calls = {
        "values": ("ours_predict({x}, {y})", "ours_predict(x, y(:, 0))"),
        "jacobian": (f"ours_jacobian({{x}}, {{y}}, {{y}} + {count})", "ours_jacobian(x, y(:, 0), y(:, 1:))"),
    }
    runs = {}
    for kind, (c, fortran) in calls.items():
        runs["C", kind] = compiled(source, '#include "ours.h"', c, x, width, "-O2")
        bound = work / "bound.f90"
        bound.write_text(module.read_text() + BINDING.format(call=fortran))
        prototype = "void bound(const double *, double *);"
        runs["Fortran", kind] = compiled(bound, prototype, "bound({x}, {y})", x, width, "-O2", f"-J{work}")
        y = [runs[language, kind]()[:, :count] for language in ("C", "Fortran")]
        np.testing.assert_allclose(*y, rtol=0, atol=1e-6 * np.nanstd(y[0]))
    return runs


def slopes(models, data, work):
    x = data["x_test"][:1000].astype(float)
    table = [["model", "C, ns a row", "C Jacobian / C", "Fortran / C", "of the Jacobian"]]
    for model in [*models.values(), *designed(data)]:
        runs = in_c_and_fortran(model, x, work)
        best = least_times({key: (lambda run=run: run(5), 5 * len(x)) for key, run in runs.items()})
        ratios = [best["C", "jacobian"] / best["C", "values"]]
        ratios += [best["Fortran", kind] / best["C", kind] for kind in ("values", "jacobian")]
        table.append([title(model), f"{best['C', 'values'] * 1e9:.0f}", *(f"{ratio:.2f}" for ratio in ratios)])
    return table


def title(model):
    return f"{model.report_.heads[0].network}, {model.n_links_} links"


def designed(data):
    x, y = data["x_train"], data["y_train"]
    width = y.reshape(len(x), -1).shape[1]
    return [
        ms.Regressor(layers=[*layers[:-1], width], activation=name, trainer=ms.Adam(iterations=300)).fit(x, y)
        for layers, name in DESIGNS
    ]


def speed(models, data, work):
    x, table = (
        data["x_test"][:1000].astype(np.float32),
        [["network", "gcc", "ns a row", "emlearn / ours", "onnxruntime / ours"]],
    )
    for model in [*models.values(), *designed(data)]:
        graph, feeds = session(model, work, "float32"), [{"x": row[None]} for row in x[:300]]
        for level in ("-O2", "-O3"):
            own, peer = ours(model, x, work, level), emlearns(model, x, work, level)
            runs = {
                "ours": (lambda own=own: own(20), 20 * len(x)),
                "onnx": (lambda graph=graph, feeds=feeds: [graph.run(["y"], feed) for feed in feeds], len(feeds)),
            } | ({"peer": (lambda peer=peer: peer(5), 5 * len(x))} if peer else {})
            best = least_times(runs)
            ratios = [f"{best[key] / best['ours']:.1f}" if key in best else "-" for key in ("peer", "onnx")]
            table.append([title(model), level, f"{best['ours'] * 1e9:.0f}", *ratios])
    return table


def main():
    parts = {part.__name__: part for part in (agreement, fixed, speed, slopes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problem", nargs="?", type=Path)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--models", type=Path)
    arguments = parser.parse_args()
    np.seterr(all="warn", under="ignore")  # numpy's defaults, which importing emlearn changes
    data = dict(np.load(arguments.problem)) if arguments.problem else generated()
    for category in (ms.OutOfSampleWarning, ms.export.PrecisionWarning):
        warnings.simplefilter("ignore", category)
    with tempfile.TemporaryDirectory() as folder:
        kept = arguments.models or Path(folder)
        models = {
            "default": built(data, kept, "default"),
            "target 2e-3": built(data, kept, "target", target_error=2e-3),
        }
        for name in [arguments.only] if arguments.only else parts:
            print(aligned(parts[name](models, data, Path(folder))), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
