"""The last stage: a large ensemble on rough data is taught to one small stack, which replaces it if little is lost.

Fitted to the rows themselves, so small a stack would follow their noise. The ensemble has averaged that out, and labels
as many rows as it takes (Bucila, Caruana and Niculescu-Mizil, 2006).
"""

from dataclasses import dataclass, replace

import numpy as np

from ..core import Network, SquaredError, Tape, inlet
from ..core.arrays import Array, rms
from ..model import Member, Mixture, Selection, Stack
from ..model.teaching import NEGLIGIBLE, rows_around, widest_within
from ..training import Progress, Samples, Soap
from . import work as costs
from .calibration import calibrate
from .candidates import free
from .ensemble import Ensemble
from .fitting import Candidate, Fit
from .problem import differences
from .recipes import Lesson, Outcome, Recipe
from .stacks import Descent, make_waves
from .state import Search, Stage
from .validation import TINY, Estimate

MOST_LINKS = 5000
STUDENTS = ((0.0, 0.2), (2.5, 0.45))  # in turn: the frequency of the first layer's waves, and the share of the budget
TRAINER = Soap(step_size=0.01, regularization=0.003, batch_size=256)
FEWEST_STEPS = 500
ROWS_PER_STEP = 8
ANCHORS = 5000  # rows around which others are drawn
CHECKED_ROWS = 2000
NEW_CLASS_ROWS = 1.5  # times as far as at drawn rows, a student's probabilities were found to stray at new ones
POSTERIOR_SAMPLES = 16
WIDER = 1.2  # than the ensemble's, which a student's intervals may be: it knows less of where it is unsure


def distil(search: Search) -> Stage[None]:
    """Replace the head's ensemble with a student, if it is large and the student adds under 2% to its error."""
    problem, ensemble = search.problem, search.result
    rough = not problem.regression or ensemble.estimate.at_rows > search.tuning.rough
    if ensemble.links <= MOST_LINKS or not rough or not free(search) or search.component or problem.features.wide:
        return
    features, teacher = _as_one(ensemble)
    probes = search.validator.probes
    anchors = np.vstack([problem.x[:ANCHORS], probes.x[probes.inside][: len(problem) // 4]])[:, features]
    real = problem.x[-CHECKED_ROWS:, features]
    drawn = rows_around(anchors, CHECKED_ROWS, search.rng)
    gaps: dict[Fit, float] = {}
    for waves, share in STUDENTS:
        start = Descent(TRAINER, Progress(_start(search, len(features), waves), 0))
        steps = int(share * search.usual / start.step_cost(CHECKED_ROWS, gpu=False))
        if steps < FEWEST_STEPS or start.network.n_links > MOST_LINKS:
            continue
        recipe = Taught(replace(start, most_steps=steps), teacher, anchors, ensemble.estimate.evidence.noise)
        candidate = Candidate("student", recipe, features, ensemble.target, ensemble.fits[0].candidate.fold)
        (fit,) = yield from search.run([search.task(candidate, share * search.usual, final=True)])
        gaps[fit] = max(_gap(search, fit.members[0](x), teacher(x)) for x in (real, drawn))
        if not NEGLIGIBLE / 2 < gaps[fit] < 3 * NEGLIGIBLE:  # as good as the teacher, or hopeless
            break
    close = [fit for fit, gap in gaps.items() if gap < NEGLIGIBLE]
    if not close:
        return
    best = min(close, key=gaps.__getitem__)
    estimate = _inherited(search, best, float(np.hypot(1, gaps[best])))
    student = Ensemble.of(search.validator, [replace(best, estimate=estimate)])
    misses_target = search.meets_goal() and not search.meets_goal(estimate)
    blurred = problem.regression and _width(search, student, drawn) > WIDER * _width(search, ensemble, drawn)
    if not (misses_target or blurred):
        search.best = student


@dataclass(frozen=True, eq=False)
class Taught(Recipe):
    """Train a stack on rows that are drawn around the anchors, and that the teacher labels."""

    start: Descent
    teacher: Member
    anchors: Array
    noise: Array  # the variance of each output

    def train(self, lesson: Lesson) -> Outcome:
        real = lesson.samples
        x = rows_around(self.anchors, ROWS_PER_STEP * self.start.most_steps, lesson.rng)
        z = self.teacher(x).T
        # Under each loss, the slope is the prediction less the label.
        labels = real.loss.slope(z, np.zeros_like(z)).T
        outcome = self.start.train(replace(lesson, samples=Samples(x, labels, None, real.loss), watched=None))
        work = outcome.work + costs.operations(len(x) * self.teacher.n_links)
        member = outcome.member
        if isinstance(member, Stack) and isinstance(real.loss, SquaredError):
            member = _with_posterior(member, real.x[:ANCHORS], self.noise, lesson.rng)
        return replace(outcome, member=member, rows=len(real), work=work)


def _as_one(ensemble: Ensemble) -> tuple[Array, Member]:
    """The features that the ensemble reads, and the ensemble as one member of those."""
    members, own, weights = zip(*ensemble.parts)
    features = np.unique(np.concatenate(own))
    selections = (Selection(np.searchsorted(features, o), len(features), m) for m, o in zip(members, own))
    return features, Mixture(tuple(selections), np.array(weights))


def _start(search: Search, inputs: int, waves: float) -> Network:
    """The widest random stack of three hidden layers that is small enough."""

    def random(width: int) -> Network:
        first = inputs * max(2, min(8, 64 // inputs)) if waves else width
        names = ["sin" if waves else "silu", "silu", "silu", "linear"]
        network = Network.random(inputs, [first, width, width, search.problem.outputs], names, search.rng)
        network.matrices()[-1] *= 0.3
        if waves:
            make_waves(network, waves, search.rng)
        return network

    return random(max(widest_within(random, 64, MOST_LINKS), 1))


def _gap(search: Search, student: Array, teacher: Array) -> float:
    """The RMS distance between their normalized outputs at some rows, in units of the teacher's own error."""
    problem, estimate = search.problem, search.result.estimate
    if problem.regression:
        values = (problem.physical(z, estimate.evidence.target) for z in (student, teacher))
        gaps = rms(differences(problem.scale, *values), axis=0)
        return float(np.max(gaps / (np.minimum(estimate.errors, estimate.at_rows) + TINY)))
    known, rows = search.validator.known(estimate.evidence)
    temperature = problem.temperature(estimate.evidence.predictions[0, known], rows)
    own, taught = (problem.probabilities(z / temperature) for z in (student, teacher))
    # Drawn rows may be easier to tell than new ones. The teacher's probabilities say what its error is on these.
    error = min(estimate.at_rows, np.sqrt(np.mean(taught * (1 - taught))))
    return float(NEW_CLASS_ROWS * rms(own - taught) / (error + TINY))


def _inherited(search: Search, student: Fit, growth: float) -> Estimate:
    """The ensemble's errors out of fold, grown by this factor, beside the variances that the student has."""
    problem, validator, old = search.problem, search.validator, search.result.estimate
    if not problem.regression:
        return replace(old, errors=growth * old.errors, score=growth * old.score)
    truth = problem.truth(old.evidence.target, validator.scored)
    member, features = student.members[0], student.candidate.features
    variances = member.moments(problem.x[np.ix_(validator.scored, features)])[1]
    predictions = truth + growth * (old.evidence.predictions - truth)
    predictions[1:] = np.nan  # only the ensemble's variances can scale these, and its errors hold the result
    evidence = replace(
        old.evidence,
        predictions=predictions,
        variances=np.broadcast_to(variances, old.evidence.variances.shape),
        probe_variances=student.estimate.evidence.probe_variances,
    )
    new = validator.estimate(evidence)
    return replace(new, errors=np.maximum(new.errors, growth * old.errors), partition=old.partition)


def _width(search: Search, ensemble: Ensemble, x: Array) -> float:
    """The mean half-width of its 90% intervals at some of the rows x, which hold the features that it reads."""
    features, member = _as_one(ensemble)
    x = x[::4]
    calibration = calibrate(search.validator, ensemble, features)
    return float(calibration.half_width(member.moments(x)[1], 0.9, x).mean())


def _with_posterior(stack: Stack, x: Array, noise: Array, rng: "np.random.Generator") -> Stack:
    """With draws from the posterior of its last layer on the real rows x, so that its variance grows away from them."""
    network, tape = stack.network, Tape(stack.network.layers)
    tape.forward(network.matrices(), inlet(x), slopes=False)
    units = inlet(tape.outputs[-2].T)
    root = np.linalg.cholesky(units @ units.T + np.diag(np.full(len(units), noise.mean() + 1e-6)))
    samples = np.zeros((POSTERIOR_SAMPLES, network.weights.size))
    for sample in samples:
        draws = np.linalg.solve(root.T, rng.standard_normal((len(units), network.outputs)))
        network.matrices(sample)[-1][...] = (draws * np.sqrt(noise)).T
    return replace(stack, samples=samples)
