"""Folders that earlier releases wrote must still open and answer as they did.

Never write a folder of data/ again. A new format gets its own: `python tests/test_old_folders.py`.
"""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import HERE, NEW, X, Y, error, front, members, side, small, small_classifier, truth, two_outputs

import mlsurrogate as ms
from mlsurrogate.model import MEMBERS
from mlsurrogate.storage.folder import FORMAT, read_toml

FORMATS = sorted((HERE / "data").glob("format-*"))
STORED = [path.parent for folder in FORMATS for path in sorted(folder.glob("*/model.toml"))]
ROWS = np.array([[0.2, 0.3, 0.5], [0.6, 0.25, 0.15]])  # inside the toy's ranges, and on the simplex

every_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def answers(model):
    further = "predict_proba" if hasattr(model, "classes_") else "predict_interval"
    methods = [name for name in ("predict", "jacobian", further) if hasattr(model, name)]
    return {name: np.asarray(getattr(model, name)(ROWS)).tolist() for name in methods}


def assert_answers_as_then(model, folder, name):
    now, then = answers(model), json.loads((folder / "answers.json").read_text(encoding="utf-8"))[name]
    if (folder.name, name) == ("format-1", "regressor"):  # 0.1.0 wrongly gave a batch no slopes for a signed output
        steps = 1e-4 * np.eye(3)
        measured = np.array([(model.predict(p + steps) - model.predict(p - steps)).T / 2e-4 for p in ROWS])
        assert_allclose(now["jacobian"], measured, rtol=1e-4, atol=1e-9)
        now["jacobian"], then["jacobian"] = (np.array(said["jacobian"])[:, 0] for said in (now, then))
    for method, values in then.items():
        if np.asarray(values).dtype.kind == "U":
            assert_array_equal(now[method], values)
        else:
            assert_allclose(now[method], values, rtol=1e-10, atol=1e-11, err_msg=method)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_model_answers_as_it_did_and_survives_another_save(path, tmp_path):
    folder, kind, model = path.parent, path.name, ms.load(path)
    assert_answers_as_then(model, folder, kind)
    model.save(tmp_path)
    assert_answers_as_then(ms.load(tmp_path), folder, kind)


def test_the_newest_format_holds_every_kind_of_member():
    paths = (HERE / "data" / f"format-{FORMAT}").glob("*/model.toml")
    tables = [table for path in paths for table in read_toml(path).get("members", [])]
    assert {table["kind"] for table in tables} == set(MEMBERS)
    assert any("skips" in table for table in tables)
    assert any("slope_nuggets" in table for table in tables)


@every_format
def test_the_stored_field_has_a_basis(folder):
    assert ms.load(folder / "field").model_.field is not None


def test_the_warps_of_format_2_become_layers():
    stored = read_toml(HERE / "data" / "format-2" / "field" / "model.toml")["heads"]
    heads = ms.load(HERE / "data" / "format-2" / "field").model_.heads
    assert any("input_bend" in table for table in stored)
    for table, head in zip(stored, heads):
        for stack in head.members:
            assert_allclose(stack.network.unwarped()[1], table.get("input_bend", 0), rtol=1e-15)


@every_format
def test_a_checkpoint_is_read_and_resumed(folder, tmp_path):
    steps = shutil.copytree(folder / "checkpoint", tmp_path / "steps")
    entries, last = ms.read_checkpoint(steps), ms.load_model_from_checkpoint(steps)
    assert [entry.number for entry in entries] == [0, 1]
    assert entries[-1].n_links == last.n_links_
    assert_answers_as_then(last, folder, "checkpoint")
    resumed = ms.Regressor(effort="fast").fit(X, Y, checkpoint_to_start_build_from=steps, checkpoint_address=steps)
    assert error(resumed.predict(NEW), truth(NEW)) < max(error(last.predict(NEW), truth(NEW)) / 2, 1e-6)
    assert len(ms.read_checkpoint(steps)) > len(entries)


def ripples(x):
    """Rough, because the huge weights of a smooth process cancel differently on each machine."""
    return np.cos(25 * np.hypot(x[:, 0] - 0.3, x[:, 1] - 0.3))


def with_other_members():
    """A polynomial and a Gaussian process, for runs that keep a relation."""
    rng = np.random.default_rng(0)
    x = rng.dirichlet([3, 3, 3], 60)
    rough = ripples(x) * np.sin(12 * x[:, 2])
    model = ms.Regressor(effort="fast").fit(x, np.column_stack([x[:, 0] ** 2 - x[:, 1], rough]))
    assert {"polynomial", "process"} <= {member.kind for member in members(model)}
    assert model.model_.region
    return model


def with_kinds_of_input():
    """A category, an angle, and outputs that sum to one."""
    x = np.column_stack([X[:, :2], np.resize([0.15, 0.5, 0.8], len(X))])
    inputs = ["a", ms.Column("b", period=1), ms.Column("c", levels=[0.15, 0.5, 0.8])]
    parts = np.exp(np.column_stack([x[:, 0], np.sin(2 * np.pi * x[:, 1]), x[:, 2]]))
    model = ms.Regressor(inputs=inputs, effort="fast", links_maximum_number=90)
    return model.fit(x, parts / parts.sum(axis=1, keepdims=True))


def with_slopes():
    """A Gaussian process that has seen gradients."""
    x = X[:24]
    gradients = np.column_stack([(ripples(x + step) - ripples(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)])
    return ms.Regressor(effort="fast").fit(x, ripples(x), gradients=gradients)


def with_a_chain():
    """Ten fine runs on top of sixty coarse ones."""
    x, y = X[:70], Y[:70]
    level = np.repeat([1, 0], [10, 60])
    return ms.Regressor(effort="fast").fit(x, np.where(level, y, 0.8 * y + 0.3 * x[:, 0]), fidelity=level)


def with_a_sum():
    """A Gaussian process on the residual of a polynomial."""
    x = X[:120]
    return ms.Regressor().fit(x, 30 * np.prod(x - 0.5, axis=1) + 0.1 * ripples(x))


def with_a_spread():
    """A pointwise model of a moving front."""
    x, times = X[:30], np.linspace(0, 1, 24)
    fronts = np.tanh((times - x[:, :1]) / 0.04) * (1 + x[:, 1:2])
    return ms.Regressor(effort="fast", links_maximum_number=60).fit(x, fronts, coordinates=times)


def record(folder):
    """Write one small model of each kind, and what it answers."""
    folder.mkdir()
    capped = {"effort": "fast", "links_maximum_number": 40}
    inputs = [ms.Column("a", "log", out_of_sample="clip"), ms.Column("b", "offset_log"), "c"]
    outputs = ["y", ms.Column("z", "abs_log")]
    curves = np.sin(X[:, :1] + np.linspace(0, 3, 24)) + X[:, 1:2]
    shares = ms.bezier.simplex_grid(3, 6)
    models = {
        "regressor": ms.Regressor(inputs=inputs, outputs=outputs, **capped).fit(X, two_outputs(X)),
        "designed": small(layers=[(2, 2), "pa", 1], paths=[[0], [1, 2]]).fit(X, Y),
        "field": ms.Regressor(**capped).fit(X, curves),
        "classifier": small_classifier(layers=[2, 2]).fit(X, np.where(side(X), "high", "low")),
        "quantized": ms.quantize(small().fit(X, Y), bits=12, x=X[:60], y=Y[:60]),
        "bezier": ms.BezierSimplex(degree=2, uniformize=True).fit(shares, two_outputs(shares)),
        "members": with_other_members(),
        "kinds": with_kinds_of_input(),
        "skips": ms.Regressor(effort="fast").fit(X, front(X)),
        "slopes": with_slopes(),
        "chain": with_a_chain(),
        "sum": with_a_sum(),
        "spread": with_a_spread(),
    }
    for kind, model in models.items():
        model.save(folder / kind)
    ms.Regressor(effort="fast", links_maximum_number=16).fit(X, Y, checkpoint_address=folder / "checkpoint")
    for entry in ms.read_checkpoint(folder / "checkpoint")[2:]:  # as if the build had been killed
        shutil.rmtree(entry.path)
    models["checkpoint"] = ms.load_model_from_checkpoint(folder / "checkpoint")
    text = json.dumps({kind: answers(model) for kind, model in models.items()})
    (folder / "answers.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    record(HERE / "data" / f"format-{FORMAT}")
