"""Building one day: plan it, run its tasks, and publish the result."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from shardmill.conform.sql import check_sql
from shardmill.dataset.manifest import Manifest
from shardmill.dataset.run import Allowed, Run, now
from shardmill.dataset.storage import as_os_errors
from shardmill.dataset.store import Day, Store, day_name
from shardmill.engines.choice import LazySpark, open_engine
from shardmill.engines.progress import repeating
from shardmill.errors import DatasetError, PipelineError
from shardmill.ingest.commit import commit
from shardmill.ingest.inputs import InputFinder, Inputs
from shardmill.ingest.job import Job
from shardmill.ingest.preview import estimate_sizes
from shardmill.ingest.stages import run_stages
from shardmill.schema.evolution import Definition
from shardmill.schema.pipeline import Pipeline
from shardmill.steps.history import check_known_at

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_HEARTBEAT_SECONDS = 60


def build_day(
    pipeline: Pipeline,
    day: Day,
    spark: LazySpark,
    allowed: Allowed = Allowed(),  # noqa: B008 - it is immutable.
    frame: DataFrame | None = None,
) -> Manifest:
    """Publish the day from `frame`, or else from the pipeline's source; or change nothing."""
    has_frame = frame is not None
    check_call(pipeline, day, has_frame=has_frame)
    store = Store(pipeline.output_path)
    with _storage_errors(store):
        run, finder = Run.start(store, day, allowed), InputFinder(pipeline, spark)
        run.check_fit(Definition.of(pipeline), pipeline.name)
        inputs = finder.inputs(day, has_frame=has_frame)
        logs_start = None if has_frame else _logs_start(pipeline, finder, run)
        job = Job(_for_tasks(pipeline), run, logs_start)
        with _alive(run):
            writer = _run_tasks(job, inputs, frame, spark)
            origin = "the DataFrame" if has_frame else pipeline.source.describe(day)
            return commit(job, inputs, origin, writer)


def check_call(pipeline: Pipeline, day: Day, *, has_frame: bool) -> None:
    source = pipeline.source
    if not (has_frame or source.path or source.is_in_catalog):
        raise PipelineError("there is nothing to read: set `source.path` or pass --input")
    if day is None and (source.day or (source.is_dated and not has_frame)):
        raise PipelineError("this pipeline builds one day at a time: pass --date, as 2026-01-31")
    if day and source.is_in_catalog and not has_frame and not source.is_dated:
        needs = "a query needs {date}" if source.query else "a table needs `source.partition`"
        raise PipelineError(f"a dated run of {needs} or `source.day` to pick the day's rows")
    if day and pipeline.days_looked_back and not (source.day if has_frame else source.is_dated):
        way = "hand over those days too" if has_frame else "or put {date} in `source.path`"
        raise PipelineError(
            "a history's `days` needs the earlier days' rows, and this input does not tell days "
            f"apart: set `source.day` to its time column{' and' if has_frame else ','} {way}"
        )
    check_sql(pipeline)
    check_known_at(pipeline)


def _for_tasks(pipeline: Pipeline) -> Pipeline:
    given = pipeline.transform
    return pipeline.replace(transform=_DriverFunction(given)) if callable(given) else pipeline


class _DriverFunction(partial[Any]):
    """A transform may hold DataFrames, which cannot be sent to a task. That gets only a name."""

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ("driver:transform",)


def _logs_start(pipeline: Pipeline, finder: InputFinder, run: Run) -> Day:
    if not (pipeline.source.day and pipeline.source.has_dated_location):
        return None
    return min(filter(None, [run.day, finder.first_date(), *run.store.versions()]))


def _run_tasks(job: Job, inputs: Inputs, frame: DataFrame | None, spark: LazySpark) -> str:
    """Returns the name of the writer that was used."""
    pipeline = job.pipeline
    reads_files = inputs.own and pipeline.source.reader == "native" and not pipeline.transform
    sizes = estimate_sizes(job, inputs.own) if reads_files else []
    needs_spark = not reads_files or pipeline.output.writer == "connector"
    with open_engine(spark, day_name(job.day), needs_spark=needs_spark) as engine:
        return run_stages(job, engine, inputs, frame, sizes)


@contextmanager
def _alive(run: Run) -> Iterator[None]:
    """Show that the run is at work, and afterwards remove whatever no reader will need."""
    run.claim.write(run.name.encode())
    try:
        with repeating(lambda: run.heartbeat.write(now().isoformat().encode()), _HEARTBEAT_SECONDS):
            yield
    finally:
        with suppress(Exception):  # What stays is left to `vacuum`.
            run.staging.remove()
            run.folder.prune()


@contextmanager
def _storage_errors(store: Store) -> Iterator[None]:
    try:
        with as_os_errors():
            yield
    except OSError as error:
        raise DatasetError(f"cannot write to {store.root}: {error}") from error
