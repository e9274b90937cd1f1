"""The diagnostic metrics that several algorithms report."""

from kmx.records import Metric

TOTAL_ITERATIONS = Metric(
    "total_iterations",
    "lower",
    "Iterations summed over all searches and restarts",
    digits=1,
    noun="total number of iterations",
)
K_CLARITY = Metric("k_clarity", None, "How clear the choice of k was, from 0 to 1", digits=2, noun="clarity of k")
MESSAGE_PASSING_METRICS = (
    TOTAL_ITERATIONS,
    Metric(
        "settled_iteration",
        "lower",
        "Iteration at which the exemplars last changed",
        digits=1,
        noun="settling iteration",
    ),
    Metric("damping", None, "Damping of the final run", digits=2),
    Metric("preference", None, "Preference of the final run", digits=2, has_units=True),
    Metric(
        "search_runs",
        "lower",
        "Runs needed to reach the cluster count",
        digits=1,
        noun="number of search runs",
    ),
)
