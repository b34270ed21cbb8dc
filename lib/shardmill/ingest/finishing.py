"""What is left to do between the steps and the shuffle."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from shardmill.dataset.manifest import Accounts
from shardmill.ingest.carried import NEGATIVE, REMOVED, history_columns
from shardmill.ingest.job import Job
from shardmill.ingest.ledger import Tally
from shardmill.ingest.rows import CELLS, LEDGER, Rows
from shardmill.ingest.steps.sample import is_sampled
from shardmill.kernels.arrays import (
    Spans,
    Strings,
    as_flags,
    list_array,
    list_parts,
    numbers_of,
    single_chunk,
)
from shardmill.kernels.hashing import scrambled
from shardmill.records.assemble import assemble
from shardmill.records.cells import encode_cells, join_cells
from shardmill.records.decode import Decoder
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import Schema, arrow_type

EVENTS = "_events"
"""The column in which `group` lists each group's events."""


def finished(job: Job, parts: Iterable[Rows]) -> Iterator[Rows]:
    """The rows sampled, with all their cells, and keyed for this seed's shuffle."""
    pipeline, schema, seed = job.pipeline, job.pipeline.schema, job.seed_for("shuffle")
    removed = Counter({step: 0 for step in (*REMOVED, "sample") if getattr(pipeline, step)})
    for rows in parts:
        if (is_entry := rows.splits == LEDGER).any():
            yield rows.where(is_entry)
            rows = rows.where(~is_entry)
        if not rows.cells.size:
            continue
        for step in REMOVED.keys() & removed.keys():
            removed[step] += int(numbers_of(rows.carried[REMOVED[step]]).sum())
        if pipeline.sample:
            kept = is_sampled(rows.keys, as_flags(rows.carried[NEGATIVE]), pipeline.sample)
            removed["sample"] += len(kept) - int(kept.sum())
            rows = rows.where(kept)
        if rows.cells.size:
            yield Rows(scrambled(rows.keys, seed), rows.splits, _all_cells(pipeline, schema, rows))
    if removed:
        yield Tally(rows=Accounts(removed=removed)).entry()


def _all_cells(pipeline: Pipeline, schema: Schema, rows: Rows) -> Spans:
    if pipeline.group:
        return _grouped(pipeline, schema, rows.carried[EVENTS])
    if not pipeline.history:
        return rows.cells
    histories = _histories(pipeline, dict(rows.carried))
    return join_cells(rows.cells, encode_cells(schema.only(*histories), histories).spans())


def _histories(pipeline: Pipeline, carried: dict[str, pa.Array]) -> dict[str, pa.Array]:
    features = pipeline.event_features
    return {
        name: carried[history_columns(pipeline, name)[1]].cast(arrow_type(features[name]))
        for name in pipeline.history
    }


def _grouped(pipeline: Pipeline, schema: Schema, groups: pa.Array) -> Spans:
    offsets, events = list_parts(groups)
    fields = dict(zip((field.name for field in events.type), events.flatten(), strict=True))
    own = pipeline.own_schema
    cells = Strings.of(fields[CELLS]).spans()
    table = pa.Table.from_batches(Decoder(own).batches(assemble(own, cells)))
    columns = {name: single_chunk(table[name]) for name in own.features}
    columns |= _histories(pipeline, fields)
    firsts, whole = offsets[:-1], pipeline.whole_group_features
    lists = {
        name: values.take(firsts) if name in whole else list_array(offsets, values)
        for name, values in columns.items()
    }
    return encode_cells(schema, lists).spans()
