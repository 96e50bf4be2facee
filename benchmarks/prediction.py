"""Time `predict` of default models beside onnxruntime on their own ONNX export: python benchmarks/prediction.py

Both run in float64 on one thread, and both check the ranges. The rows are the problem's test rows, repeated as needed.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

from timing import race  # isort: skip

import numpy as np
import onnxruntime
from problems import PROBLEMS

import mlsurrogate as ms
from mlsurrogate.core.text import aligned

# Problems, each with the relative noise to add to its runs.
SMOOTH = {"beam_40_rows": 0.0, "drag_table": 0.0, "reactor": 0.0}
NOISY = {"exchanger_noisy": 0.0, "pendulum": 0.1, "tower_30_inputs": 0.01}
REPEATS = {1: 15, 100: 15, 200_000: 2}  # by the number of rows


def in_onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        ms.export.to_onnx(model, path)
        session = onnxruntime.InferenceSession(path.read_bytes(), options)
    return lambda x: session.run(["y"], {"x": x})[0]


def measured(name, noise):
    """The cells of a problem's line in the table."""
    data = PROBLEMS[name]()
    y = data["y_train"] * np.random.default_rng(0).normal(1, noise, data["y_train"].shape)
    model = ms.Regressor().fit(data["x_train"], y)
    peer = in_onnxruntime(model)
    test = data["x_test"]
    np.testing.assert_allclose(peer(test), model.predict(test), rtol=0, atol=1e-5 * y.std())
    cells = [name, str(model.n_links_)]
    for count, repeats in REPEATS.items():
        x = np.resize(test, (count, test.shape[1]))
        ours, theirs = race({"ours": partial(model.predict, x), "theirs": partial(peer, x)}, repeats).values()
        cells += [f"{ours * 1e6:,.1f}", f"{theirs / ours:.1f}"]
    return [*cells, "; ".join(str(head.mixture) for head in model.model_.heads)]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore", ms.OutOfSampleWarning)
    header = ["problem", "links", *(cell for count in REPEATS for cell in (f"{count:,} rows, us", "ratio")), "model"]
    print(aligned([header, *(measured(name, noise) for name, noise in (SMOOTH | NOISY).items())]))
