"""`group`: one row for each key, whose features list its events."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import Strings, is_present, list_array, offsets_of, single_chunk
from shardmill.kernels.jit import Ints
from shardmill.records.assemble import assemble
from shardmill.records.cells import encode_cells
from shardmill.records.decode import Decoder, with_fill
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.steps import Group
from shardmill.sources.faults import Faults, Report
from shardmill.steps.step import CELLS, FEATURE, Columns, Rows, Step, made_features, with_key_starts


class GroupStep(Step):
    name = "group"
    model: Group

    def prepare(self, columns: Columns, splits: Ints | None, faults: Faults) -> Columns:
        for name in self.columns:
            Report(faults, name)(~is_present(columns[name]), "has no value, which `group` needs")
        reject_nulls(columns, self.pipeline, faults)
        return super().prepare(columns, splits, faults)

    def apply(self, batches: Rows) -> Rows:
        unfinished: list[pa.RecordBatch] = []
        for batch, starts in with_key_starts(batches, self.key):
            if len(firsts := np.flatnonzero(starts)):
                offsets = np.unique(np.append(0, firsts + sum(map(len, unfinished))))
                if offsets[-1]:
                    yield self._rows([*unfinished, batch[: firsts[-1]]], offsets)
                unfinished = [batch[firsts[-1] :]]
            elif self.model.last:
                unfinished = [pa.concat_batches([*unfinished, batch])[-self.model.last :]]
            else:
                unfinished.append(batch)
        if unfinished:
            yield self._rows(unfinished, np.array([0, sum(map(len, unfinished))]))

    def _rows(self, parts: list[pa.RecordBatch], offsets: Ints) -> pa.RecordBatch:
        """Each group takes its id and its split from the first of its events that it keeps."""
        events, own = pa.concat_batches(parts), self.pipeline.own_schema
        if self.model.last:
            kept, offsets = latest(offsets, self.model.last)
            events = events.take(kept)
        records = assemble(own, Strings.of(events[CELLS]).spans())
        table = pa.Table.from_batches(Decoder(own).batches(records))
        columns = {name: single_chunk(table[name]) for name in own.features}
        lists = as_lists(columns | made_features(events), offsets, self.pipeline)
        others = [n for n in events.schema.names if n != CELLS and not n.startswith(FEATURE)]
        cells = encode_cells(self.pipeline.schema, lists).to_arrow()
        return events.select(others).take(offsets[:-1]).append_column(CELLS, cells)


def latest(offsets: Ints, last: int) -> tuple[Ints, Ints]:
    """The `last` rows of each group that `offsets` delimit, and the offsets among those."""
    sizes = np.diff(offsets)
    ages = offsets[1:].repeat(sizes) - np.arange(offsets[-1])
    return np.flatnonzero(ages <= last), offsets_of(np.minimum(sizes, last))


def reject_nulls(columns: Columns, pipeline: Pipeline, faults: Faults) -> None:
    """Reject the events that would put a null with no `fill` into a list."""
    whole = pipeline.whole_group_features
    for name, feature in pipeline.features.items():
        if name in columns and name not in whole and not feature.can_be_listed:
            reason = "has no value, and the lists of `group` hold no nulls: give it a `fill`"
            Report(faults, name)(~is_present(columns[name]), reason)


def as_lists(columns: Columns, offsets: Ints, pipeline: Pipeline) -> Columns:
    """A list for each group; or, of a feature of the whole group, its first value."""
    whole, features = pipeline.whole_group_features, pipeline.event_features
    return {
        name: values.take(offsets[:-1])
        if name in whole
        else list_array(offsets, with_fill(values, features[name]))
        for name, values in columns.items()
    }
