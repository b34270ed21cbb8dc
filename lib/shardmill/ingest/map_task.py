"""The map task: batches of the input in; conformed, encoded rows and their counters out."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.conformer import Conformer
from shardmill.conform.days import Days, midnight_ms
from shardmill.engines.engine import Blocks
from shardmill.ingest.counters import Counters, add_to
from shardmill.ingest.job import Job, JobTask
from shardmill.ingest.shuffle import Output
from shardmill.kernels.arrays import Strings, as_flags, is_present, number_array, numbers_of
from shardmill.kernels.hashing import as_fraction, hash_rows, scrambled, xxh64
from shardmill.kernels.jit import Ints
from shardmill.records.cells import encode_cells
from shardmill.schema.pipeline import Splits
from shardmill.sources.batch import Batch
from shardmill.sources.faults import Faults, Report
from shardmill.steps.sample import NEGATIVE
from shardmill.steps.step import CELLS, EARLIER_DAY, ID, POSITION, SPLIT, Columns, where


@dataclass(frozen=True)
class MapTask(JobTask[Iterable[Batch]]):
    output: Output
    earlier: Days | None = None
    """Makes it read those days for the steps to look back at. Their own builds account for them."""

    def run(self, batches: Iterable[Batch]) -> Blocks:
        encoder, counters = RowEncoder(self.job, self.earlier), Counters()
        writer, conformer = self.output(counters), encoder.conformer
        for batch in batches:
            if len(batch) and len(rows := encoder(batch)):
                yield from writer.write(rows)
                if batch.ids is None and not self.earlier:
                    _count_sizes(counters, rows)
            if self.job.day and batch.file:
                counters.count_files(batch, batch.faults.kept, conformer.requests)
            if not self.earlier:
                is_transformed = bool(self.job.pipeline.transform)
                yield from counters.count_rows(batch, after_transform=is_transformed)
        yield from writer.flush()
        if not self.earlier:
            counters.add(Counters(found=conformer.found, nearby=conformer.nearby))
        yield counters.block()


class RowEncoder:
    """Makes the rows that steps take (`steps/step.py`), without those filtered or rejected."""

    def __init__(self, job: Job, earlier: Days | None = None) -> None:
        self._pipeline = pipeline = job.pipeline
        self._schema, self._earlier = pipeline.own_schema, earlier
        self._steps = job.steps_that_look_back if earlier else job.steps
        names, days = [name for step in job.steps for name in step.columns], earlier
        if not earlier:
            names = [
                *pipeline.features,
                *names,
                *([pipeline.splits.key] if pipeline.splits else []),
            ]
            days = Days(pipeline.source, job.day, job.day, job.logs_start) if job.day else None
        columns = {name: pipeline.column(name) for name in names}
        self.conformer = Conformer(pipeline, columns, where=pipeline.where, days=days)

    def __call__(self, batch: Batch) -> pa.RecordBatch:
        columns, faults, count = self.conformer(batch), batch.faults, len(batch)
        splits = None if self._earlier else self._splits(columns, faults)
        extra: Columns = {}
        content: Columns = {}
        for step in self._steps:
            extra |= (prepared := step.prepare(columns, splits, faults))
            content |= prepared if step.key else {}
        if self._pipeline.days_looked_back:
            extra[EARLIER_DAY] = number_array(self._days(columns, count))
        if splits is None:
            splits = np.zeros(count, np.int64)
            cells = Strings(np.empty(0, np.uint8), np.zeros(count + 1, np.int64))
        else:
            cells = encode_cells(self._schema, columns)
        if (ids := batch.ids) is None:
            hashes = xxh64(cells.spans(), 0) + hash_rows(content.values(), count)
            ids = scrambled(hashes + splits, 0)
        positions = batch.positions if batch.file else ids
        numbers = {ID: ids, SPLIT: splits, POSITION: positions}
        own = {name: number_array(values) for name, values in numbers.items()}
        return where(pa.record_batch(own | {CELLS: cells.to_arrow()} | extra), faults.kept)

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
        if self._earlier and (time := self._pipeline.source.day):
            return self._earlier.numbers(numbers_of(columns[time]))
        return np.full(count, self._earlier.last.toordinal() if self._earlier else 0)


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
