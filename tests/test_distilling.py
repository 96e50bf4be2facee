"""A large ensemble on rough data gives way to one small stack, if little is lost."""

import numpy as np
import pytest
from toys import error, front, inputs, members

import mlsurrogate as ms
from mlsurrogate.model.teaching import rows_around
from mlsurrogate.search import candidates, distilling, head
from mlsurrogate.search.race import Crossed, cross

pytestmark = pytest.mark.filterwarnings("ignore::mlsurrogate.OutOfSampleWarning")

X, NEW = inputs(600), inputs(3000, seed=1)
NOISE = 0.15


def noisy(x, seed=0):
    return front(x) + NOISE * np.random.default_rng(seed).standard_normal(len(x))


def chance(x):
    return 1 / (1 + np.exp(-4 * (front(x) - 0.3)))


def wide_stacks(search, *_):
    """Stands in for the search, in which something small would win on so simple a problem."""
    entry = candidates.crossed(search, search.problem.maps[0], 0)[0]
    yield from head.race(search, candidates.linear(search), np.inf, rounds=1)
    (crossed,) = yield from cross(search, [Crossed(entry)], 5, 0.08)
    search.offer([crossed.mean(search)])


@pytest.fixture(autouse=True)
def large_heads(monkeypatch):
    monkeypatch.setattr(head, "_automatic", wide_stacks)


def ensemble_of(kind, y, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(distilling, "MOST_LINKS", np.inf)
        return kind().fit(X, y)


def coverage(model):
    low, high = model.predict_interval(NEW, 0.9)
    y = noisy(NEW, seed=1)
    return np.mean((low <= y) & (y <= high))


def test_a_student_is_as_good_and_as_honest_as_its_ensemble_and_stays_so_on_resuming(monkeypatch, tmp_path):
    teacher = ensemble_of(ms.Regressor, noisy(X), monkeypatch)
    student = ms.Regressor().fit(X, noisy(X))
    assert student.n_links_ <= 5000 < teacher.n_links_
    y = noisy(NEW, seed=1)
    assert error(student.predict(NEW), y) < 1.02 * error(teacher.predict(NEW), y)
    assert teacher.report_.error < student.report_.error < 1.05 * teacher.report_.error
    assert 0.86 < coverage(student) < 0.95
    (stack,) = members(student)
    n = student.model_.heads[0].inputs.forward(X)
    assert stack.moments(3 * n)[1].mean() > 10 * stack.moments(n)[1].mean() > 0

    student.save(tmp_path)
    resumed = ms.Regressor(effort="fast").fit(
        X, noisy(X), checkpoint_to_start_build_from=tmp_path, freeze_structure=True
    )
    assert resumed.n_links_ == student.n_links_
    assert len(members(resumed)[0].samples)
    assert 0.86 < coverage(resumed) < 0.98  # a stored member is held to its old error, which widens them a little


def test_a_student_keeps_the_probabilities(monkeypatch):
    y = np.random.default_rng(0).random(len(X)) < chance(X)
    models = [ms.Classifier().fit(X, y), ensemble_of(ms.Classifier, y, monkeypatch)]
    assert models[0].n_links_ <= 5000 < models[1].n_links_
    student, teacher = (np.abs(model.predict_proba(NEW)[:, 1] - chance(NEW)).mean() for model in models)
    assert student < min(1.1 * teacher, 0.08)


def test_an_ensemble_stays_if_no_student_comes_close(monkeypatch):
    monkeypatch.setattr(distilling, "MOST_LINKS", 20)
    monkeypatch.setattr(distilling, "STUDENTS", ((0.0, 0.05),))
    assert ms.Regressor().fit(X, noisy(X)).n_links_ > 5000


def test_drawn_rows_stay_near_a_curve_of_rows_and_are_new():
    angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    ring = np.column_stack([np.cos(angle), np.sin(angle)])
    drawn = rows_around(ring, 1000, np.random.default_rng(0))
    assert len(np.unique(drawn, axis=0)) > 900
    assert np.mean(np.abs(np.linalg.norm(drawn, axis=1) - 1) < 0.15) > 0.9
    assert np.abs(drawn).max() <= 1
