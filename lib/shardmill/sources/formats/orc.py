"""ORC files, with their dates and times as the writer meant them."""

import datetime as dt
import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import orc

from shardmill.kernels.arrays import is_present, number_array, numbers_of, with_children
from shardmill.records.compression import decompressed
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.faults import BadFile
from shardmill.sources.formats import Scan
from shardmill.sources.formats.legacy_calendar import as_gregorian, java_zone
from shardmill.sources.formats.orc_footer import Footer
from shardmill.sources.formats.parquet_times import leaf_types
from shardmill.sources.formats.parts import (
    MOST_BATCH_ROWS,
    Part,
    TypedFormat,
    batches_of,
    bind_schema,
    seekable,
)
from shardmill.sources.splits import InputFile

_CLOCK_TIME = pa.timestamp("ns")
_SECOND, _MILLISECOND = 10**9, 10**6
_ROWS_AT_ONCE = 2048
_UTC_NAMES = ("UTC", "GMT", "Etc/UTC", "Etc/GMT", "Z")
_ACID = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class Orc(TypedFormat):
    """A split has the stripes that start in it."""

    spark_reader = "orc"
    is_compressed = may_be_table = True

    def read(self, stream: BinaryIO, scan: Scan) -> Iterator[Batch]:
        stream = seekable(stream, scan.split.file)
        file = _open(stream)
        bound = bind_schema(file.schema, scan)
        return batches_of(_parts(file, stream, sorted(set(bound.values())), scan), bound, scan)

    def recognise(self, start: bytes) -> dict[str, Any] | None:
        # A header such as ORCID starts with the same letters, but text has no control bytes.
        return {} if start.startswith(b"ORC") and min(start[:256]) < ord("\t") else None

    def schema(self, file: InputFile, source: Source) -> pa.Schema:
        with file.open() as stream:
            opened = _open(seekable(decompressed(stream, file.compression), file))
            times, schema = _Times.of(opened, "UTC", has_old_calendar=False), opened.schema
        return pa.schema([f.with_type(times.read(f, pa.nulls(0, f.type)).type) for f in schema])

    def can_be_cut(self, file: InputFile, source: Source, requests: list[Request]) -> bool:
        return True


def _open(stream: BinaryIO) -> Any:
    file = orc.ORCFile(stream)
    if file.schema.names == _ACID:
        raise BadFile(
            "belongs to a transactional Hive table, whose files include deleted rows: copy the "
            "table to a plain one in Hive"
        )
    return file


def _parts(file: Any, stream: BinaryIO, wanted: list[int], scan: Scan) -> Iterator[Part]:
    schema, split = file.schema, scan.split
    footer = Footer(stream, file.reader.serialized_file_tail())
    rows = scan.block_bytes * file.nrows // max(footer.decoded_bytes, 1)
    rows = max(min(rows, scan.most_rows, MOST_BATCH_ROWS), 1)
    if has_times := any(_CLOCK_TIME in leaf_types(schema.field(at).type) for at in wanted):
        _find_time_zones()
        file = orc.ORCFile(footer.with_instants())
    # Arrow selects by name, and would take a repeated or a dotted one for another column.
    names = [schema.names[at] for at in wanted]
    is_clear = all(name and "." not in name and schema.names.count(name) == 1 for name in names)
    selected, places = (names, range(len(wanted))) if is_clear else (None, wanted)
    for number, stripe in enumerate(footer.stripes):
        if not (split.is_whole or split.start <= stripe.start < split.end):
            continue
        zone = footer.writer_zone(stripe) if has_times else "UTC"
        times = _Times.of(file, zone, has_old_calendar=footer.has_old_calendar)
        for batch in _batches(file, number, selected, rows, scan.block_bytes):
            columns = {
                at: times.read(schema.field(at), batch.column(place))
                for at, place in zip(wanted, places, strict=True)
            }
            yield Part(columns, len(batch), (stripe.end - stripe.start) * len(batch) / stripe.rows)


def _find_time_zones() -> None:
    """ORC's library needs the file of the zone GMT, which a slim system lacks."""
    if not Path("/usr/share/zoneinfo/GMT").exists():
        os.environ.setdefault("TZDIR", str(resources.files("tzdata") / "zoneinfo"))


def _batches(
    file: Any, stripe: int, names: list[str] | None, most_rows: int, most_bytes: int
) -> Iterator[pa.RecordBatch]:
    """Read a few rows at once, since some may be far larger than the file's average."""
    step, waiting, size = min(most_rows, _ROWS_AT_ONCE), [], 0
    try:
        for batch in file.iter_batches(step, [stripe], names):
            waiting.append(batch)
            size += batch.get_total_buffer_size()
            if size >= most_bytes or (len(waiting) + 1) * step > most_rows:
                yield pa.concat_batches(waiting)
                waiting, size = [], 0
    except pa.ArrowInvalid as error:
        if "out of range for nanosecond" not in str(error):
            raise
        raise BadFile(
            "has a time outside the years 1678 to 2261, which only Spark can read from ORC: set "
            "`source.reader: spark`, or leave the column out"
        ) from None
    if waiting:
        yield pa.concat_batches(waiting)


@dataclass(frozen=True)
class _Times:
    """How one stripe's dates and times were written."""

    zone: str
    are_instants: bool
    """Hive 3 and Arrow store a time on no zone's clock as if it were in UTC."""
    has_old_calendar: bool

    @classmethod
    def of(cls, file: Any, zone: str, *, has_old_calendar: bool) -> _Times:
        is_spark = b"org.apache.spark.version" in file.metadata
        return cls(zone, is_spark or zone not in _UTC_NAMES, has_old_calendar)

    def read(self, field: pa.Field, values: pa.Array) -> pa.Array:
        """`field` is as the file declares it."""
        kind = field.type
        if not any(map(_may_be_time, _leaves(field))):
            return values
        if pa.types.is_union(kind):
            members = [pc.struct_field(values, [index]) for index in range(kind.num_fields)]
            values = pa.StructArray.from_arrays(members, [member.name for member in kind])
        if kind.num_fields:
            children = iter(_children(kind))
            return with_children(values, lambda child: self.read(next(children), child))
        if kind == pa.int64():
            return values.view(pa.timestamp("us"))
        if kind == _CLOCK_TIME:
            values = self._instants(values)
            values = values if self.are_instants else values.view(_CLOCK_TIME)
        return as_gregorian(values, self.zone) if self.has_old_calendar else values

    def _instants(self, values: pa.Array) -> pa.Array:
        """ORC counts from the start of 2015 in the writer's zone, and Arrow was told it is UTC."""
        offset = dt.datetime(2015, 1, 1, tzinfo=java_zone(self.zone)).utcoffset()
        times = numbers_of(values.view(pa.int64()))
        if offset:
            # Before 1970 the seconds are rounded up, which Arrow undid by the wrong clock.
            has_fraction = times % _SECOND >= _MILLISECOND
            times = times + _SECOND * (has_fraction & (times < 0))
            times -= int(offset.total_seconds()) * _SECOND
            times -= _SECOND * (has_fraction & (times < 0))
        return number_array(times, is_present(values)).view(pa.timestamp("ns", "UTC"))


def _children(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return list(map(kind.field, range(kind.num_fields)))


def _leaves(field: pa.Field) -> list[pa.Field]:
    return [leaf for child in _children(field.type) for leaf in _leaves(child)] or [field]


def _may_be_time(leaf: pa.Field) -> bool:
    """Spark stores a time without a zone as a number."""
    is_ntz = (leaf.metadata or {}).get(b"spark.sql.catalyst.type") == b"timestamp_ntz"
    return is_ntz or bool(pa.types.is_temporal(leaf.type))
