"""What every task of one build knows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from shardmill.conform.lineage import joins_behind
from shardmill.dataset.run import Run
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Day, day_name
from shardmill.errors import InputError, PipelineError, SetupError
from shardmill.ingest.forgotten import Forgotten
from shardmill.kernels.hashing import hash_text
from shardmill.schema.feature import batch_rows
from shardmill.schema.pipeline import Pipeline
from shardmill.sources.batch import Request
from shardmill.steps import STEPS
from shardmill.steps.dedupe import DedupeStep
from shardmill.steps.step import Step

_REFUSALS = {kind.__name__: kind for kind in (InputError, PipelineError)}


def _steps(pipeline: Pipeline) -> list[Step]:
    given = ((kind, getattr(pipeline, key)) for key, kind in STEPS.items())
    return [step for kind, model in given if model for step in kind.of(pipeline, model)]


def steps_of_events(steps: Sequence[Step]) -> list[Step]:
    """Those that earlier days' rows go through, or end in."""
    return [step for step in steps if step.days or isinstance(step, DedupeStep)]


def joins_of_events(pipeline: Pipeline, others: Iterable[str] = ()) -> set[str]:
    """Those that earlier days' rows need, if the columns `others` are read of them too."""
    if not pipeline.join:
        return set()
    names = [name for step in steps_of_events(_steps(pipeline)) for name in step.columns]
    names += filter(None, [pipeline.source.day, *others])
    return joins_behind(pipeline, names, [pipeline.early_where])


@dataclass(frozen=True)
class Job:
    pipeline: Pipeline
    run: Run
    forgotten: Forgotten
    logic: Mapping[str, str] = field(default_factory=dict)
    tables: Mapping[str, str] = field(default_factory=dict)
    """The checksums of the side inputs that have no date."""
    logs_start: Day = None
    """The first day of logs, where `source.day` may differ from the date a row is filed under."""

    @property
    def day(self) -> Day:
        return self.run.day

    @cached_property
    def steps(self) -> list[Step]:
        return _steps(self.pipeline)

    @property
    def event_joins(self) -> set[str]:
        return joins_of_events(self.pipeline, self.forgotten.columns)

    @property
    def staged_files(self) -> Location:
        return self.run.staging / "files"

    @property
    def connector_files(self) -> Location:
        return self.run.staging / "connector"

    @property
    def results(self) -> Location:
        return self.run.staging / "results"

    def batch_rows(self, requests: Iterable[Request]) -> int:
        computed = (feature for feature in self.pipeline.features.values() if feature.expr)
        return batch_rows([*computed, *(request.column for request in requests)])

    @property
    def seed(self) -> int:
        """Of the shuffle. It depends on the pipeline's and on the day, and on nothing else."""
        return hash_text(f"{day_name(self.day)}\0shuffle", self.pipeline.output.seed)

    def raise_refusal(self) -> None:
        """On the driver, raise what a task caught."""
        if self.refusal.exists():
            kind, _, message = self.refusal.read().decode().partition("\n")
            raise _REFUSALS[kind](message)

    @property
    def refusal(self) -> Location:
        return self.run.staging / "refusal"


@dataclass(frozen=True)
class JobTask[T](ABC):
    """Bad input stops the job with its own message, and without retries."""

    job: Job

    @abstractmethod
    def run(self, given: T, /) -> Iterator[pa.RecordBatch]: ...

    def __call__(self, given: T) -> Iterator[pa.RecordBatch]:
        if not self.job.run.claim.exists():
            raise SetupError(
                f"a task cannot see {self.job.run.store.root}: `output.path` must be storage that "
                "the driver and all executors share, and have credentials for"
            )
        if self.job.refusal.exists():
            return
        try:
            yield from self.run(given)
        except (InputError, PipelineError) as error:
            kind = next(name for name, kind in _REFUSALS.items() if isinstance(error, kind))
            self.job.refusal.write(f"{kind}\n{error}".encode(errors="replace"))
