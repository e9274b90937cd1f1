"""The messages between the parent process and its workers."""

from dataclasses import dataclass, field
from enum import Enum, auto

from kmx.execution.inputs import Inputs
from kmx.fitting import Method
from kmx.records import CallableReference, Metric, Outcome


@dataclass(frozen=True)
class Task:
    """One seed to fit and score."""

    seed: int
    metrics: tuple[Metric, ...]
    stored_fit: Outcome | None = None
    """A fit that only needs scoring by `metrics`."""

    def list_references(self, method: Method) -> list[CallableReference | None]:
        """Return the code that this task runs with `method`. None denotes the built-in metrics."""
        fitting = [] if self.stored_fit else [method.code, *(step.code for step in method.steps)]
        return [None, *fitting, *(m.function for m in self.metrics if isinstance(m.function, CallableReference))]


@dataclass(frozen=True, eq=False)
class Batch:
    """Tasks of one method on one data set."""

    method: Method
    tasks: list[Task]
    time_limit: float | None
    is_timed: bool
    """The study reports fit times, so they must exclude warm-up costs."""
    memory_bytes: float
    """The estimated peak memory of one run."""
    thread_count: int = 1
    compile_metrics_first: bool = False
    """A new worker compiles the metric kernels first, while another worker compiles those of the fit."""


@dataclass(frozen=True)
class Result:
    """A worker's response to a Task."""

    outcome: Outcome
    output: str = ""
    """The captured standard output and error, including any traceback."""
    failed_metrics: tuple[str, ...] = ()
    """The metrics that raised an exception. Their messages are not stored."""
    inputs: list[Inputs] = field(default_factory=list)
    """The inputs of each item of `Task.list_references`."""
    busy_seconds: float = 0.0
    """The time spent fitting and scoring."""
    peak_bytes: int = 0
    is_out_of_memory: bool = False


class Signal(Enum):
    """A worker's status between results. A worker also sends notices, as strings."""

    READY = auto()
    FITTED = auto()
