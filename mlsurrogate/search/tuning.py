"""The numbers of the search that were chosen by trial. `benchmarks/published.py --set` changes any of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    without: tuple[str, ...] = ()  # names of candidates that stay out

    # Errors, as RMSE / std.
    good_enough: float = 7e-7  # below this, time is better spent elsewhere
    rough: float = 0.015  # a stalled error above this suggests noise, or detail that the rows do not resolve

    # Shares of a head's budget.
    opening: float = 2.6
    polynomials: float = 0.06
    processes: float = 0.05
    promotion: float = 0.25
    stack_maps: float = 0.12
    stack_shapes: float = 0.28
    overtime: float = 0.8
    round: float = 0.06  # one step of refinement
    final: float = 0.06
    cross_validation: float = 1.3  # on top of the budget, where the data are rough

    # The validator.
    probes: int = 1000
    rank_trust: float = 0.6  # the weight of the probe points in a score, beside that of the left-out rows
    report_trust: float = 0.85  # and in the reported error
    tempering: float = 0.5  # the weight of the bulk of the errors in a score, beside that of their RMS
    hyperparameter_nats: float = 1.8  # of chance that tuning each hyperparameter fits
    race_luck: float = 0.7  # standard errors by which the best of many candidates seems better than it is
    stack_optimism: float = 1.9  # of the formula, once the rows fix a third as many weights as there are rows
    few_runs: float = 9.0  # the reported error of long runs grows by e to this over their number
    contradiction: float = 0.2  # of the error that other fits show a fit to have, which its score is at least
    interval_margin: float = 1.7  # intervals widen by this over the root of the number of groups left out
    averaging: float = 0.93  # what the mean of the folds' members leaves of one member's error

    # Ranks and ensembles.
    link_price: float = 0.008  # the error is multiplied by the links to this power
    usual_correlation: float = 0.5  # of two fits' errors, which the left-out rows must outweigh
    member_gain: float = 0.02  # that a further fit must bring
    most_fits: int = 6

    # Stacks.
    least_links: int = 130  # that any number of rows supports
    first_links: int = 280
    links_per_row: float = 0.7
    growth: float = 1.25  # of each hidden layer's width
    progress: float = 0.85  # a round that leaves more of the error than this has stalled
    overfit: float = 3.0  # the ratio of left-out to fitted error from which a stack needs rows, not units
    in_reach: float = 4.0  # times the best error, within which a polynomial or a process gets more work
    hopeless: float = 20.0  # times the best error, at which a stack is given up
    lines: int = 2  # stacks that are refined side by side
    trailing: float = 2.5  # times the best error, at which such a stack is left behind
    restarts: int = 4  # in a row without a gain


TUNED = Tuning()
