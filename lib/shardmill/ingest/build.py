"""Building one day: plan it, run its tasks, and publish the result."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from shardmill.conform.lineage import check_joins, joins_behind
from shardmill.conform.sql import check_sql
from shardmill.dataset.drop import expire
from shardmill.dataset.manifest import Manifest
from shardmill.dataset.run import Allowed, Run, now
from shardmill.dataset.storage import as_os_errors
from shardmill.dataset.store import Day, Store, day_name
from shardmill.engines.choice import LazySpark, open_engine
from shardmill.engines.progress import repeating
from shardmill.errors import DatasetError, PipelineError
from shardmill.ingest.commit import commit
from shardmill.ingest.forgotten import Forgotten, Outdated
from shardmill.ingest.inputs import InputFinder, Inputs
from shardmill.ingest.job import Job
from shardmill.ingest.joiner import load_indexes
from shardmill.ingest.parts import Parts
from shardmill.ingest.preview import estimate_sizes
from shardmill.ingest.readers import Readers
from shardmill.ingest.side_tables import table_checksums
from shardmill.ingest.stages import reads_own_files, run_stages
from shardmill.schema.evolution import Definition
from shardmill.schema.logic import logic_of
from shardmill.schema.pipeline import Pipeline
from shardmill.steps.known_at import check_known_at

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
    check_call(pipeline, day, has_frame=frame is not None)
    store = Store(pipeline.output_path)
    with _storage_errors(store):
        while True:
            with suppress(Outdated):  # More keys were forgotten meanwhile.
                manifest = _build(pipeline, Run.start(store, day, allowed), spark, frame)
                expire(store, pipeline.output.keep, spare=day)
                return manifest


def _build(pipeline: Pipeline, run: Run, spark: LazySpark, frame: DataFrame | None) -> Manifest:
    run.check_fit(Definition.of(pipeline), pipeline.name)
    has_frame, forgotten = frame is not None, Forgotten.read(run.store, pipeline)
    finder, joins = InputFinder(pipeline, spark), joins_behind(pipeline, forgotten.columns)
    inputs = finder.inputs(run.day, has_frame=has_frame, also=joins)
    logs_start = None if has_frame else _logs_start(pipeline, finder, run)
    logic, tables = logic_of(pipeline), table_checksums(pipeline, inputs)
    job = Job(_for_tasks(pipeline), run, forgotten, logic, tables, logs_start)
    parts, origin = Parts(job), "the DataFrame" if has_frame else pipeline.source.describe(run.day)
    with forgotten.watching(run), alive(run), parts.keeping():
        writer = _run_tasks(job, parts, inputs, frame, spark)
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
        needs = (
            "an aggregate's `window` needs" if pipeline.aggregates else "a history's `days` needs"
        )
        way = "hand over those days too" if has_frame else "or put {date} in `source.path`"
        raise PipelineError(
            f"{needs} the earlier days' rows, and this input does not tell days apart: "
            f"set `source.day` to its time column{' and' if has_frame else ','} {way}"
        )
    check_sql(pipeline)
    check_joins(pipeline)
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


def _run_tasks(
    job: Job, parts: Parts, inputs: Inputs, frame: DataFrame | None, spark: LazySpark
) -> str:
    """Returns the name of the writer that was used."""
    pipeline, reads_files = job.pipeline, reads_own_files(job, inputs)
    sizes = estimate_sizes(job, inputs.own) if reads_files and not pipeline.join else []
    sides = (pipeline.source.also[name] for name in pipeline.join)
    needs_spark = not reads_files or pipeline.output.writer == "connector"
    needs_spark |= any(side.is_in_catalog or side.reader == "spark" for side in sides)
    try:
        with open_engine(spark, day_name(job.day), needs_spark=needs_spark) as engine:
            return run_stages(Readers(job, engine), parts, inputs, frame, sizes)
    finally:
        load_indexes([])


@contextmanager
def alive(run: Run) -> Iterator[None]:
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
