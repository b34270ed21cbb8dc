"""The tasks of `forget`: finding the shards that hold keys, and writing those without them."""

import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from shardmill.dataset.erase import Holders, erase, holds_key
from shardmill.dataset.forgotten import Keys
from shardmill.dataset.manifest import ShardEntry
from shardmill.dataset.selection import Shard
from shardmill.dataset.shard_reader import read_shard
from shardmill.dataset.storage import Location
from shardmill.ingest.write_task import write_shard
from shardmill.kernels.arrays import (
    Spans,
    gathered,
    is_list,
    list_parts,
    number_array,
)
from shardmill.kernels.hashing import hash_rows
from shardmill.kernels.jit import Flags
from shardmill.records.assemble import assemble
from shardmill.records.cells import encode_cells, join_cells
from shardmill.records.decode import Decoder, with_defaults
from shardmill.records.disassemble import Disassembler
from shardmill.records.examples import MOST_CELLS
from shardmill.records.framing import FOOTER, HEADER, READ_BYTES, add_to_checksum, frame, with_room
from shardmill.records.packing import pack
from shardmill.schema.evolution import Definition
from shardmill.schema.feature import batch_rows
from shardmill.stats.describe import describe
from shardmill.stats.figures import Statistics
from shardmill.stats.stored import merge

_SEARCHED_BYTES = 2 << 20
_DESCRIBED_BYTES = 48 << 20
"""How many cells are described at once, since each feature of each batch has a price."""


class ShardResult(BaseModel):
    removed: int = 0
    changed: int = 0
    """Rows of others that held a key, as in a history."""
    found: set[int] = set()
    """The hashes of the keys."""
    built_from_keys: dict[str, set[int]] = {}
    """By feature, the hashes of the removed rows' other values that hold a key, as a URL may."""
    written: ShardEntry | None = None
    statistics: Statistics = {}


@dataclass(frozen=True)
class ShardJob:
    shard: Shard
    definition: Definition
    target: Location | None = None
    """The folder to write it to. Without one it is only described."""
    rows_before: int = 0
    """In its split."""
    missing: Mapping[str, float] = field(default_factory=dict)
    """The split's share of missing values, which packed records do not tell from defaults."""


class ShardEraser:
    """Reads one shard. Of a record that holds no key, only the keys' features are decoded."""

    def __init__(self, job: ShardJob, keys: Sequence[Keys]) -> None:
        self._job, self._schema, self.result = job, job.definition.stored, ShardResult()
        features, histories = self._schema.features, job.definition.history
        holders = ((own, Holders.of(own.column, features, histories)) for own in keys)
        self._holders = [(own, found) for own, found in holders if found.names]
        names = (name for _, found in self._holders for name in (*found.names, *found.aligned))
        self._names = list(dict.fromkeys(names))
        self._texts = [
            n for n, f in features.items() if f.dtype.kind == "O" and n not in self._names
        ]
        self._is_packed = self._schema.rows_per_record > 1
        self._slots, self._undescribed = self._schema.slots(), list[Spans]()
        self._rows = self._checksum = 0
        self._owed = dict.fromkeys(features, 0.0)

    def find(self, *, stops_early: bool) -> ShardResult:
        if self._names:
            for records in self._chunks(_SEARCHED_BYTES):
                self._search(self._key_decoder(records))
                if stops_early and (self.result.removed or self.result.changed):
                    break
        return self.result

    def rewrite(self) -> ShardResult:
        """Describe the rows that stay, and write them if the job has a target."""
        chunks = self._packed() if self._is_packed else map(self._without_keys, self._chunks())
        if (target := self._job.target) is None:
            deque(chunks, maxlen=0)
            self._flush()
            return self.result
        size = write_shard(target / (name := uuid.uuid4().hex), chunks, self._job.shard.compression)
        self._flush()
        entry = ShardEntry(name=name, rows=self._rows, bytes=size, checksum=self._checksum)
        self.result.written = entry
        return self.result

    def _chunks(self, read_bytes: int = READ_BYTES) -> Iterator[Spans]:
        """A short record may lack very many features, or have long defaults."""
        rows = min(batch_rows(self._schema.features.values()), MOST_CELLS // len(self._slots))
        for chunk in read_shard(self._job.shard, read_bytes):
            yield from chunk.slices(max(rows // self._schema.rows_per_record, 1))

    @cached_property
    def _text_decoder(self) -> Decoder:
        return Decoder(self._schema.only(*self._texts))

    @cached_property
    def _key_decoder(self) -> Decoder:
        """A row without a key is nobody's, though the feature's default may be a key."""
        schema, nullable = self._schema.only(*self._names), {"default": None, "nullable": True}
        features = {
            name: f
            if f.shape or f.is_required or self._is_packed
            else f.model_copy(update=nullable)
            for name, f in schema.features.items()
        }
        return Decoder(schema.model_copy(update={"features": features}))

    def _search(self, rows: pa.RecordBatch) -> tuple[Flags, Flags]:
        """Which rows have to go, and which others hold a key."""
        gone, held = np.zeros((2, len(rows)), bool)
        for keys, holders in self._holders:
            for name in holders.names:
                if (has_key := holds_key(rows[name], keys)).any():
                    gone, held = gone | has_key & (name in holders.owners), held | has_key
                    values = _leaves(rows[name].filter(has_key))
                    self.result.found.update(keys.hashes_of(values)[keys.among(values)].tolist())
        self.result.removed += int(gone.sum())
        self.result.changed += int((held & ~gone).sum())
        return gone, held & ~gone

    def _erased(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        for keys, holders in self._holders:
            columns = erase(columns, keys, holders)[0]
        return columns

    def _without_keys(self, records: Spans) -> Spans:
        """The records that stay, in a buffer that is a TFRecord if they are to be written."""
        parts, kept = Disassembler(self._slots, records), np.ones(records.size, bool)
        if self._job.target:
            # Records of the keys alone are quicker to make than the keys are to find again.
            own = self._schema.only(*self._names)
            short = gathered(list(assemble(own, parts.cells(own.slots()))))
            gone, changed = self._search(rows := self._key_decoder(short.spans()))
            if gone.any() and self._texts:
                self._note_values(self._text_decoder(records.take(gone)))
            if changed.any():
                records = self._replaced(records, parts, changed, rows)
                parts = Disassembler(self._slots, records)
            records = _copied(records.take(kept := ~gone))
        self._describe(parts.cells(self._slots).take(kept))
        self._checksum = add_to_checksum(self._checksum, records)
        return records

    def _replaced(
        self, records: Spans, parts: Disassembler, changed: Flags, rows: pa.RecordBatch
    ) -> Spans:
        """The records, with the keys taken out of those that are `changed`."""
        names, schema = self._names, self._schema
        others = [name for name in schema.features if name not in names]
        cells = join_cells(
            encode_cells(schema.only(*names), self._erased(rows.filter(changed))).spans(),
            parts.cells([slot for name in others for slot in schema.slots(name)]).take(changed),
        )
        both = gathered([records, *assemble(schema.only(*names, *others), cells)]).spans()
        order = np.where(changed, records.size + changed.cumsum() - 1, np.arange(records.size))
        frame(framed := with_room(both.take(order)))
        return framed

    def _packed(self) -> Iterator[Spans]:
        """Only a shard's last record may hold fewer rows, so all are packed again."""
        rows = map(self._remaining, map(Decoder(self._schema), self._chunks()))
        if self._job.target is None:
            deque(rows, maxlen=0)
        for records, _ in pack(self._schema, rows):
            frame(records)
            self._checksum = add_to_checksum(self._checksum, records)
            yield records

    def _remaining(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        gone, changed = self._search(rows)
        if gone.any():
            self._note_values(rows.filter(gone))
            rows = rows.filter(~gone)
        if changed.any():
            features = self._schema.features
            columns = [with_defaults(v, features[n]) for n, v in self._erased(rows).items()]
            rows = pa.RecordBatch.from_arrays(columns, schema=rows.schema)
        if len(rows):
            built = {name: self._as_built(name, rows[name]) for name in rows.schema.names}
            self._describe(encode_cells(self._schema.unpacked, built).spans())
        return rows

    def _as_built(self, name: str, values: pa.Array) -> pa.Array:
        """With as many of the defaults missing as the split's statistics said."""
        feature, share = self._schema.features[name], self._job.missing.get(name)
        if not share or feature.nullable:
            return values
        default = hash_rows([with_defaults(pa.nulls(1, values.type), feature)], 1)
        self._owed[name] += share * len(values)
        rows = np.flatnonzero(hash_rows([values], len(values)) == default)
        rows = rows[: max(round(self._owed[name]), 0)]
        self._owed[name] -= len(rows)
        return values.take(number_array(every := np.arange(len(values)), ~np.isin(every, rows)))

    def _describe(self, cells: Spans) -> None:
        self._undescribed.append(cells.gather().spans())
        if sum(len(part.data) for part in self._undescribed) >= _DESCRIBED_BYTES:
            self._flush()

    def _flush(self) -> None:
        if any(part.size for part in self._undescribed):
            cells = gathered(self._undescribed).spans()
            before = round((self._job.rows_before + self._rows) / cells.size)
            found = describe(self._schema.unpacked, cells, before)
            self.result.statistics = merge([self.result.statistics, found])
            self._rows += cells.size
        self._undescribed = []

    def _note_values(self, removed: pa.RecordBatch) -> None:
        for name, (keys, _) in product(self._texts, self._holders):
            values = _leaves(removed[name])
            if (has_key := keys.spelled_in(values)).any():
                noted = self.result.built_from_keys.setdefault(name, set())
                noted.update(keys.hashes_of(values)[has_key].tolist())


def _leaves(values: pa.Array) -> pa.Array:
    while is_list(values.type):
        values = list_parts(values)[1]
    return values


def _copied(records: Spans) -> Spans:
    """With their lengths and checksums, into a buffer that holds nothing else."""
    data, offsets = Spans(records.data, records.starts - HEADER, records.ends + FOOTER).gather()
    return Spans(data, offsets[:-1] + HEADER, offsets[1:] - FOOTER)
