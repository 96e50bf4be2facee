"""First designs, and studies: how they stop, what they survive, and what their folder keeps."""

import csv
import multiprocessing
import os
import re
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from scipy.stats import qmc
from toys import error, python, small

import mlsurrogate as ms
from mlsurrogate.exploration import journal
from mlsurrogate.exploration.space import Space
from mlsurrogate.exploration.trial import Trial

SQUARE = [ms.Column(name, phys_bounds_mode=(0, 1)) for name in "ab"]
MIXED = [
    ms.Column("p", "log", (1, 1e4)),
    ms.Column("alloy", levels=["Al", "-Ti", "007"]),
    ms.Column("ribs", phys_bounds_mode=(2, 7), integer=True),
    ms.Column("angle", period=360),
    ms.Column("coated", levels=[False, True]),
]
NEW = dict(zip("ab", np.random.default_rng(0).random((2, 1000))))
QUICK = {"layers": [4, 1], "trainer": ms.LevenbergMarquardt(iterations=20)}


def plane(run):
    return 1 + run["a"] - 2 * run["b"]


def wave(run):
    return np.sin(5 * run["a"]) / (1 + 2 * run["b"])


def mixed(run):
    return np.log(run["p"]) + len(run["alloy"]) + run["ribs"] + np.cos(np.radians(run["angle"])) + run["coated"]


def never(run):
    pytest.fail(f"{run} was simulated")


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_design_meets_every_stratum_and_keeps_its_runs_further_apart_than_a_plain_latin_hypercube():
    inputs = [ms.Column(name, phys_bounds_mode=(0, 1)) for name in "abcd"]
    x = ms.design(inputs, 40, seed=3).values
    assert_array_equal(np.sort((40 * x).astype(int), axis=0).T, [range(40)] * 4)
    assert pdist(x).min() > max(pdist(qmc.LatinHypercube(4, seed=seed).random(40)).min() for seed in range(50))
    assert_array_equal(x, ms.design(inputs, 40, seed=3).values)
    assert (x != ms.design(inputs, 40, seed=4).values).all()


def test_a_design_fills_each_kind_of_input_evenly():
    more = [ms.Column("q", "neg_log", (-1e4, -1)), ms.Column("r", "asinh", (-1e3, 1e3), unit=1)]
    runs = ms.design(MIXED + more, 60)
    for values, ends in [
        (np.log10(runs["p"]), (0, 4)),
        (np.log10(-runs["q"]), (0, 4)),
        (np.arcsinh(runs["r"]), np.arcsinh([-1e3, 1e3])),
        (runs["angle"], (0, 360)),
    ]:
        assert_array_equal(np.histogram(values, 4, ends)[0], 15)
    for name, levels in {"alloy": ["-Ti", "007", "Al"], "ribs": range(2, 8), "coated": [0, 1]}.items():
        assert_array_equal(np.unique(runs[name], return_counts=True)[0], levels)
        assert_array_equal(np.unique(runs[name], return_counts=True)[1], 60 / len(levels))


def test_a_design_of_discrete_inputs_repeats_no_run():
    inputs = [MIXED[1], ms.Column("hour", integer=True, period=12)]
    runs = ms.design(inputs, 36)
    assert len(set(zip(runs["alloy"], runs["hour"] % 12))) == 36
    with pytest.raises(ValueError, match="only 36 different runs"):
        ms.design(inputs, 37)


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"inputs": ["a"]}, "list of columns"),
        ({"inputs": [ms.Column("a")]}, "'a' has no range"),
        ({"inputs": SQUARE * 2}, "'a' twice"),
        ({"inputs": [ms.Column("a", "log", (0, 1))]}, "cannot take all values from 0 to 1"),
        ({"inputs": [ms.Column("a", phys_bounds_mode=(0.2, 0.8), integer=True)]}, "holds none"),
        ({"target_error": 0}, "target_error must be"),
        ({"max_runs": 2}, "max_runs must be"),
        ({"first_runs": 400}, "first_runs must be"),
        ({"efort": "fast"}, "Did you mean 'effort'"),
        ({"executor": 4}, "executor must be"),
        ({"folder": __file__}, "is a file"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(keywords, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        ms.explore(never, **{"inputs": SQUARE, **keywords})


def test_a_study_stops_when_fresh_runs_confirm_the_target():
    study = ms.explore(wave, SQUARE, 1e-2, 100, effort="fast")
    assert study.reason == "target_error" and study.error <= 1e-2 and len(study.x) < 60
    assert error(study.model.predict(NEW), wave(NEW)) < 2e-2
    assert not study.model.out_of_sample(NEW).inputs.any()
    assert_allclose(study.y, wave(study.x))
    assert "target_error" in repr(study)


def test_a_report_that_flatters_ends_no_study(monkeypatch):
    monkeypatch.setattr(Trial, "expected", 1e-9)
    study = ms.explore(wave, SQUARE, 1e-4, 32, **QUICK)
    assert (study.reason, len(study.x)) == ("max_runs", 32) and study.error > 1e-3


def test_drawn_runs_measure_the_error_without_bias_where_suggested_runs_overstate_it():
    space = Space.of(SQUARE)
    x = space.design(30, 0)
    y = wave(space.table(x))
    model = small(inputs=SQUARE).fit(x, y)
    trial = Trial(model, space, x, y[:, None], np.zeros(1, dtype=int), 0)
    true = error(model.predict(NEW), wave(NEW))
    tests = [trial.drawn(5) for _ in range(300)]
    measured = np.array([trial.error(rows, wave(space.table(rows))[:, None]) for rows in tests])
    assert np.sqrt(np.mean(measured**2)) == pytest.approx(true, rel=0.2)
    suggested = space.table(trial.suggested(5))
    assert np.std(model.predict(suggested) - wave(suggested)) > 1.5 * true * np.std(wave(NEW))


def test_the_old_model_stays_when_a_new_build_is_worse(monkeypatch):
    build = ms.Regressor.build

    def astray_at_last(self, x, y, **keywords):
        return build(self, x, y if len(x) < 29 or "freeze_structure" in keywords else y[::-1], **keywords)

    monkeypatch.setattr(ms.Regressor, "build", astray_at_last)
    study = ms.explore(wave, SQUARE, None, 29, first_runs=25, effort="fast")
    assert len(study.x) == 29 and error(study.model.predict(NEW), wave(NEW)) < 0.05


def test_a_simulation_gets_each_kind_of_input_as_declared_and_a_second_call_repeats_nothing(tmp_path):
    seen = []
    study = ms.explore(lambda run: seen.append(run) or mixed(run), MIXED, 1e-3, 60, tmp_path, effort="fast")
    assert {tuple(map(type, run.values())) for run in seen} == {(float, str, int, float, bool)}
    assert study.reason == "target_error"
    run = {"p": 50.0, "alloy": "007", "ribs": 3, "angle": 359.5, "coated": True}
    assert study.model.predict(run) == pytest.approx(mixed(run), abs=0.01)
    again = ms.explore(never, MIXED, 1e-3, 60, tmp_path, effort="fast")
    assert (again.reason, again.error) == (study.reason, study.error)
    assert_array_equal(again.x["alloy"], study.x["alloy"])
    assert_array_equal(again.model.predict(again.x), ms.load(tmp_path / "model").predict(study.x))


def test_discrete_inputs_run_out():
    inputs = [MIXED[1], MIXED[2]]
    study = ms.explore(lambda run: np.sin(run["ribs"] ** 3 * ord(run["alloy"][0])), inputs, 1e-6, **QUICK)
    assert study.reason == "exhausted"
    assert len(set(zip(study.x["alloy"], study.x["ribs"]))) == len(study.x) == 18


def test_a_dict_gives_named_outputs_of_which_each_must_meet_the_target():
    study = ms.explore(lambda run: {"lift": 1e6 * plane(run), "drag": wave(run)}, SQUARE, 3e-2, effort="fast")
    assert study.model.report_.names == ("lift", "drag") and study.reason == "target_error"
    assert_allclose(study.y["drag"], wave(study.x))
    assert error(study.model.predict(NEW)[:, 1], wave(NEW)) < 6e-2


def test_outputs_picks_from_a_dict_and_the_table_keeps_the_rest():
    study = ms.explore(lambda run: {"steps": hash(run["a"]) % 99, "y": plane(run)}, SQUARE, outputs=["y"])
    assert (study.reason, study.y.names, study.model.report_.names) == ("target_error", ["steps", "y"], ("y",))


def test_a_curve_counts_as_one_output_and_keeps_its_shape_in_the_folder(tmp_path):
    t = np.linspace(0, 1, 25)

    def curves(run):
        return np.stack([np.multiply.outer(plane(run), t), np.multiply.outer(run["a"], t**2) + 300], axis=-1)

    study = ms.explore(curves, SQUARE, 1e-3, 40, tmp_path, coordinates=t, effort="fast")
    assert study.reason == "target_error"
    assert_allclose(study.model.predict(NEW), curves(NEW), atol=2e-3)
    assert_allclose(ms.explore(never, SQUARE, 1e-3, 40, tmp_path, coordinates=t, effort="fast").y, curves(study.x))


def test_the_curves_of_a_dict_are_the_quantities_of_one_field():
    t = np.linspace(0, 1, 6)
    study = ms.explore(lambda run: {"T": run["a"] * t, "p": run["b"] + t}, SQUARE, coordinates=t, effort="fast")
    assert_allclose(study.model.predict([0.3, 0.6]), np.column_stack([0.3 * t, 0.6 + t]), atol=1e-3)


def test_failures_are_recorded_and_their_region_is_avoided(tmp_path):
    def fragile(run):
        if run["a"] > 0.85:
            raise ArithmeticError("=the mesh, at last,\nfolded")
        return np.nan if run["a"] > 0.7 else wave(run)

    study = ms.explore(fragile, SQUARE, None, 70, tmp_path, **QUICK)
    failed = study.x["a"] > 0.7
    assert list(study.failures) == np.flatnonzero(failed).tolist() == np.flatnonzero(np.isnan(study.y)).tolist()
    messages = {row["failure"] for row in rows_of(tmp_path / "runs.csv")}
    assert messages == {"", "ArithmeticError: =the mesh, at last, folded", "returned nan for y"}
    assert failed[10:].mean() < 0.18  # of a region that is 0.3 of the square


def test_a_first_design_that_fails_raises_the_first_error_and_is_run_again_after_the_repair(tmp_path):
    calls = iter(range(99))
    with pytest.raises(KeyError, match="0"):
        ms.explore(lambda run: run[next(calls)], SQUARE, folder=tmp_path)
    assert len(rows_of(tmp_path / "runs.csv")) == 10
    with pytest.raises(ValueError, match="the first returned None"):
        ms.explore(lambda run: None, SQUARE, folder=tmp_path)
    assert not ms.explore(plane, SQUARE, folder=tmp_path, effort="fast").failures


def test_a_simulator_that_has_broken_down_does_not_use_up_the_runs():
    calls = iter(range(12))
    study = ms.explore(lambda run: wave(run) + 0 * next(calls), SQUARE, 1e-6, **QUICK)
    assert study.reason == "failures" and len(study.x) < 45


@pytest.mark.parametrize(
    "results, message",
    [(["fine"], "return a real number"), ([{"a": 1}], "named 'a'"), ([[1, 2], [1, 2, 3]], "earlier runs have 2")],
)
def test_a_result_that_cannot_be_learned_is_an_error_at_once(results, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        ms.explore(lambda run: results.pop(0), SQUARE, folder=tmp_path)


def test_a_kill_loses_no_run_and_the_next_call_repeats_none(tmp_path):
    code = """
        import os, mlsurrogate as ms
        def simulate(run, calls=[]):
            if len(calls) == 7:
                os._exit(9)
            calls.append(run)
            return 1 + run["a"] - 2 * run["b"]
        ms.explore(simulate, [ms.Column(name, phys_bounds_mode=(0, 1)) for name in "ab"], folder=sys.argv[1])
    """
    assert python(code, tmp_path).returncode == 9
    assert len(ms.read_table(tmp_path / "runs.csv")) == 7
    seen = []
    study = ms.explore(lambda run: seen.append(run) or plane(run), SQUARE, folder=tmp_path, effort="fast")
    assert len(seen) == len(study.x) - 7
    assert_array_equal(study.x.values[:10], ms.design(SQUARE, 10).values)


def test_an_interrupt_without_a_folder_leaves_the_runs_in_one(tmp_path, monkeypatch):
    def interrupted(run):
        if not next(calls):
            raise KeyboardInterrupt
        return plane(run)

    calls = iter([1, 1, 0])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.warns(UserWarning, match="go on with folder="), pytest.raises(KeyboardInterrupt):
        ms.explore(interrupted, SQUARE)
    assert len(rows_of(next(tmp_path.glob("*/runs.csv")))) == 2


@pytest.fixture
def finished(tmp_path):
    return ms.explore(plane, SQUARE, folder=tmp_path, effort="fast")


def test_a_table_that_a_spreadsheet_has_sorted_rounded_and_extended_goes_on(finished, tmp_path):
    rows = sorted(rows_of(tmp_path / "runs.csv"), key=lambda row: row["a"])
    lines = [";".join(f"{float(row[name]):.2E}".replace(".", ",") for name in "yba") for row in rows]
    text = "y;b;a;checked;failure\r\n" + "".join(f"{line};{'' if i else 'by me'};\r\n" for i, line in enumerate(lines))
    (tmp_path / "runs.csv").write_bytes(text.encode())
    assert ms.explore(never, SQUARE, folder=tmp_path, effort="fast").reason == "target_error"
    longer = ms.explore(plane, SQUARE, None, len(rows) + 5, tmp_path, effort="fast")
    assert_allclose(longer.y, plane(longer.x), atol=1e-15)
    assert [row["checked"] for row in rows_of(tmp_path / "runs.csv")][:2] == ["by me", ""]


def test_a_verdict_does_not_outlast_a_change_to_the_runs_or_the_ranges(finished, tmp_path):
    wider = [SQUARE[0], ms.Column("b", phys_bounds_mode=(0, 2))]
    count = len(ms.explore(plane, wider, folder=tmp_path, effort="fast").x)
    assert count > len(finished.x)
    path = tmp_path / "runs.csv"
    path.write_bytes(re.sub(rb"[^,]*,\n$", b"7.5,\n", path.read_bytes()))
    assert ms.explore(never, wider, 1e-3, count, tmp_path, effort="fast").reason == "max_runs"


def test_the_folder_of_another_study_or_a_damaged_table_is_refused_and_left_alone(finished, tmp_path):
    with pytest.raises(ValueError, match="a study of the inputs a, b"):
        ms.explore(never, SQUARE[:1], folder=tmp_path)
    for text, message in [("a,b,z\n1,1,1\n", "no column 'y'"), ("a,b,y\n1,1,1\n0,,1\n", "'b' of run 2 must be")]:
        (tmp_path / "runs.csv").write_text(text)
        with pytest.raises(ValueError, match=message):
            ms.explore(never, SQUARE, folder=tmp_path)
        assert (tmp_path / "runs.csv").read_text() == text


def test_your_own_table_without_results_is_not_replaced(tmp_path):
    (tmp_path / "runs.csv").write_text("a,b,state\n0,1,hot\n1,0,cold\n")
    with pytest.raises(ValueError, match="no column of results"):
        ms.explore(never, SQUARE, folder=tmp_path)


def test_your_own_table_of_runs_stands_in_for_the_first_design(tmp_path):
    lines = [f"{a},{b},{1 + a - 2 * b}\n" for a, b in ms.design(SQUARE, 12, seed=9).values]
    (tmp_path / "runs.csv").write_text("a,b,lift\n" + "".join(lines))
    study = ms.explore(lambda run: {"lift": plane(run)}, SQUARE, folder=tmp_path, effort="fast")
    assert (study.reason, len(study.x)) == ("target_error", 16)


def test_a_table_that_a_spreadsheet_locks_loses_no_run(finished, tmp_path, monkeypatch):
    replace_file = journal.replace_file

    def locked(path, data):
        if path.name == "runs.csv":
            raise PermissionError
        replace_file(path, data)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="is locked"):
        patch.setattr(journal, "replace_file", locked)
        ms.explore(plane, SQUARE, None, 25, tmp_path, effort="fast")
    assert len(ms.explore(never, SQUARE, None, 25, tmp_path, effort="fast").x) == 25
    assert len(rows_of(tmp_path / "runs.csv")) == 25 and not (tmp_path / "runs-spare.csv").exists()


def test_progress_counts_the_runs(capsys):
    ms.explore(plane, SQUARE, effort="fast", verbose=True)
    lines = capsys.readouterr().err.splitlines()
    assert [int(re.match(r"exploring +(\d+) of at most 300 runs", line)[1]) for line in lines] == list(range(1, 15))


def test_a_batch_runs_at_once_and_each_run_is_kept_while_the_others_go_on(tmp_path):
    barrier = threading.Barrier(12)

    def together(run):
        if barrier.wait(60) == 0:
            while not (tmp_path / "runs.csv").exists() or len(rows_of(tmp_path / "runs.csv")) % 12 != 11:
                assert not threading.Event().wait(0.01)
        return plane(run)

    with ThreadPoolExecutor(12) as pool:
        study = ms.explore(together, SQUARE, folder=tmp_path, executor=pool, batch=12, effort="fast")
    assert len(study.x) == 24 and not study.failures


def test_dask_gives_the_same_study_as_no_executor():
    from distributed import Client

    def fragile(run):
        return run["a"] ** 2 / float(run["b"] < 0.8)

    alone = ms.explore(fragile, SQUARE, None, 20, **QUICK)
    with Client(processes=False, n_workers=2, threads_per_worker=2, dashboard_address=None) as client:
        study = ms.explore(fragile, SQUARE, None, 20, executor=client.get_executor(), **QUICK)
    assert study.failures == alone.failures and "ZeroDivisionError" in repr(study)
    assert_array_equal(study.x.values, alone.x.values)


class SolverError(Exception):
    """Pickle cannot restore this."""

    def __init__(self, code, step):
        super().__init__(f"code {code} in step {step}")


def crashing(run):
    if run["a"] > 0.9:
        os._exit(1)
    if run["b"] < 0.7:
        raise SolverError(3, 4)
    return plane(run)


def test_a_process_pool_survives_any_exception_and_a_dead_worker_loses_no_finished_run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    seed = next(seed for seed in range(99) if ms.design(SQUARE, 10, seed)["a"][-1] > 0.9)
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(RuntimeError, match="died"),
    ):
        ms.explore(crashing, SQUARE, folder=tmp_path, executor=pool, seed=seed)
    rows = rows_of(tmp_path / "runs.csv")
    assert len(rows) == 9 and {row["failure"] for row in rows} == {"", "RuntimeError: SolverError: code 3 in step 4"}
