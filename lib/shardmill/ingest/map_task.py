"""The map task: batches of the input in; conformed, encoded rows and their counters out."""

import datetime as dt
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.conformer import Conformer
from shardmill.conform.days import Days, midnight_ms
from shardmill.conform.explode import Exploder
from shardmill.dataset.manifest import Accounts, Matches
from shardmill.engines.engine import Blocks
from shardmill.ingest.counters import COUNTERS, Counters, add_to, places
from shardmill.ingest.job import Job, JobTask, steps_of_events
from shardmill.ingest.joiner import NO_SIDES, Joiner, Sides
from shardmill.ingest.shuffle import Output
from shardmill.kernels.arrays import Strings, as_flags, is_present, number_array, numbers_of
from shardmill.kernels.hashing import as_fraction, hash_rows, scrambled, xxh64
from shardmill.kernels.jit import Ints
from shardmill.records.cells import encode_cells
from shardmill.schema.pipeline import Splits
from shardmill.sources.batch import Batch
from shardmill.sources.faults import Faults, Report
from shardmill.steps.sample import NEGATIVE
from shardmill.steps.step import CELLS, DAY, ELEMENT, ID, POSITION, SPLIT, Columns, where

_JOINED_BYTES = 16 << 20


@dataclass(frozen=True)
class MapTask(JobTask[Iterable[Batch]]):
    output: Output
    earlier: Days | None = None
    """Makes it read those days for the steps to look back at. Their own builds account for them."""
    sides: Sides = field(default_factory=dict)

    def encoder(self) -> RowEncoder:
        return RowEncoder(self.job, self.earlier, self.sides)

    def run(self, batches: Iterable[Batch]) -> Blocks:
        encoder, counters = self.encoder(), Counters()
        writer, conformer = self.output(counters), encoder.conformer

        def write(batch: Batch) -> Blocks:
            if len(rows := encoder(batch)):
                yield from writer.write(rows)
                if batch.ids is None and not self.earlier:
                    _count_sizes(counters, rows)

        counted, after = Counters(), "transform" if self.job.pipeline.transform else None
        steps = write, conformer, encoder.exploder, encoder.most_rows
        for blocks in each_batch(self.job, batches, *steps, counted, after):
            if not (self.earlier and blocks["partition"][0].as_py() == COUNTERS):
                yield blocks
        yield from writer.flush()
        counted.add(Counters(rows=encoder.matches, found=encoder.found_by_joins))
        counters.add(Counters(files=counted.files) if self.earlier else counted)
        yield counters.block()


def each_batch(
    job: Job,
    batches: Iterable[Batch],
    work: Callable[[Batch], Blocks],
    conformer: Conformer,
    exploder: Exploder,
    most_rows: int,
    counters: Counters,
    after: str | None = None,
) -> Blocks:
    """Explode the batches, let `work` conform each, and count them. `after` gave the batches."""
    for given in batches:
        for batch in exploder(given, most_rows) if len(given) else ():
            yield from work(batch)
            if job.day and batch.file:
                used = batch.faults.kept | batch.faults.would_be_kept
                counters.count_files(batch, used, conformer.requests)
            if batch is not given:
                yield from counters.count_rows(batch, after="explode")
        if exploder.has_lists:
            counters.rows += Accounts(removed={"explode": int(given.faults.kept.sum())})
            counters.unexploded += int(given.faults.rejected.sum())
        yield from counters.count_rows(given, after=after)
    for reader in (conformer, exploder):
        counters.add(Counters(found=reader.found, nearby=reader.nearby))


class RowEncoder:
    """Makes the rows that steps take (`steps/step.py`), without those filtered or rejected."""

    def __init__(self, job: Job, earlier: Days | None = None, sides: Sides = NO_SIDES) -> None:
        self._job, self._earlier, self._sides = job, earlier, sides
        self._pipeline = pipeline = job.pipeline
        self._schema = pipeline.own_schema
        self._steps = steps_of_events(job.steps) if earlier else job.steps
        names, days = [name for step in self._steps for name in step.columns], earlier
        if not earlier:
            own = (name for name in pipeline.features if name in self._schema.features)
            names = [*own, *names, *([pipeline.splits.key] if pipeline.splits else [])]
            days = Days(pipeline.source, job.day, job.day, job.logs_start) if job.day else None
        joins = job.event_joins if earlier else pipeline.join
        names += [
            name for key, join in pipeline.join.items() if key in joins for name in join.columns
        ]
        self.conformer = Conformer(
            pipeline,
            {name: pipeline.column(name) for name in [*names, *job.forgotten.columns]},
            where=pipeline.early_where,
            days=days,
            carried={} if earlier else pipeline.derived_expressions,
        )
        self.exploder = Exploder(pipeline.source, self.conformer.requests)
        self.requests = self.exploder.requests
        joined_bytes = sum(side.row_bytes for side in sides.values())
        self.most_rows = min(job.batch_rows(self.requests), _JOINED_BYTES // (joined_bytes + 1) + 1)
        self.matches = Accounts()

    @cached_property
    def _joiner(self) -> Joiner:
        return Joiner(self._pipeline, self._sides)

    @property
    def found_by_joins(self) -> set[str]:
        """The keys, which the conformer then has no need to read."""
        return {path for conformer in self._joiner.conformers for path in conformer.found}

    def __call__(self, batch: Batch) -> pa.RecordBatch:
        """For a batch that has been exploded."""
        faults, count = batch.faults, len(batch)
        known, matched = self._joiner(batch)
        columns = self._job.forgotten.take_out(self.conformer(batch, known), faults)
        self._joiner.check_times(columns, matched, faults)
        splits = None if self._earlier else self._splits(columns, faults)
        extra: Columns = {}
        content: Columns = {}
        for step in self._steps:
            extra |= (prepared := step.prepare(columns, splits, faults))
            content |= prepared if step.key else {}
        if any(step.rejects for step in self._steps):
            extra |= places(batch)
        if splits is None:
            splits = np.zeros(count, np.int64)
            cells = Strings(np.empty(0, np.uint8), np.zeros(count + 1, np.int64))
        else:
            cells = encode_cells(self._schema, columns)
        if (ids := batch.ids) is None:
            hashes = xxh64(cells.spans(), 0) + hash_rows(content.values(), count)
            ids = scrambled(hashes + splits, 0)
        numbers = {ID: ids, SPLIT: splits, POSITION: batch.positions if batch.file else ids}
        if self._pipeline.days_looked_back:
            numbers[DAY] = self._days(columns, count)
        if batch.elements is not None:
            numbers[ELEMENT] = batch.elements
            # Spark's rows have no order, but their elements do.
            numbers |= {} if batch.file else {POSITION: batch.elements << 32 | ids & 0xFFFFFFFF}
        kept = faults.kept
        joins = {n: Matches(rows=kept.sum(), matched=(m & kept).sum()) for n, m in matched.items()}
        self.matches += Accounts(joins=joins)
        own = {name: number_array(values) for name, values in numbers.items()}
        return where(pa.record_batch(own | {CELLS: cells.to_arrow()} | extra), kept)

    def _splits(self, columns: Columns, faults: Faults) -> Ints:
        splits = self._pipeline.splits
        if splits is None:
            return np.zeros(len(faults.rejected), np.int64)
        keys, report = columns[splits.key], Report(faults, splits.key)
        report(~is_present(keys), "has no value, so the row is in no split")
        if splits.column:
            return _named_splits(keys, splits.names, report)
        return assign_splits(keys, splits, self._pipeline.source.timezone)

    def _days(self, columns: Columns, count: int) -> Ints:
        if not (self._earlier and (day := self._job.day)):
            return np.zeros(count, np.int64)
        if time := self._pipeline.source.day:
            return self._earlier.numbers(numbers_of(columns[time])) - day.toordinal()
        return np.full(count, (self._earlier.last - day).days)


def assign_splits(keys: pa.Array, splits: Splits, timezone: str) -> Ints:
    """Each key's index in `splits.names`. The rule is part of the format: see docs/format.md."""
    if splits.until:
        days_after = (day + dt.timedelta(days=1) for day in splits.until.values() if day)
        edges = [midnight_ms(day, timezone) for day in days_after]
        return np.searchsorted(edges, numbers_of(keys), side="right")
    texts = keys.cast(pa.large_string()) if pa.types.is_integer(keys.type) else keys
    fractions = as_fraction(xxh64(Strings.of(texts).spans(), splits.seed))
    return np.searchsorted(np.cumsum(list(splits.shares.values()))[:-1], fractions, side="right")


def _named_splits(values: pa.Array, names: list[str], report: Report) -> Ints:
    texts = pc.ascii_lower(pc.ascii_trim_whitespace(values.cast(pa.large_string())))
    indices = pc.index_in(texts, pa.array([name.lower() for name in names], texts.type))
    reason = f"is none of {', '.join(names)}: list the column's values in `splits.values`"
    report(~is_present(indices), reason, values)
    return numbers_of(indices.fill_null(0)).astype(np.int64)


def _count_sizes(counters: Counters, rows: pa.RecordBatch) -> None:
    """For an input that cannot be previewed, the layout is planned from these."""
    splits, sizes = numbers_of(rows[SPLIT]), np.diff(Strings.of(rows[CELLS]).offsets)
    negative = as_flags(rows[NEGATIVE]) if NEGATIVE in rows.schema.names else False
    for split in np.unique(splits).tolist():
        groups = splits == split, (splits == split) & negative
        add_to(counters.sizes, split, [n for own in groups for n in (own.sum(), sizes[own].sum())])
