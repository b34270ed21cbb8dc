"""The dates and times of a Parquet file as Spark reads them, where Arrow alone would differ."""

import datetime as dt
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import is_present, number_array, numbers_of, with_children
from shardmill.sources.faults import BadFile

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_FIRST_GREGORIAN_DAY = -141_427  # 1582-10-15
_YEAR_1900_S = -2_208_988_800  # Before it, Java's two time libraries have other offsets too.


@dataclass(frozen=True)
class _Calendar:
    """Which of a file's values count days by the Julian calendar before 1582, as Spark 2 did."""

    has_old_times: bool
    has_old_int96: bool
    zone: str

    @classmethod
    def of(cls, metadata: dict[bytes, bytes]) -> _Calendar:
        keys = {key.removeprefix(b"org.apache.spark."): value for key, value in metadata.items()}
        is_spark = b"org.apache.spark.version" in metadata
        version = tuple(map(int, re.findall(rb"\d+", keys[b"version"])[:2])) if is_spark else ()
        return cls(
            is_spark and (version < (3, 0) or b"legacyDateTime" in keys),
            is_spark and (version < (3, 1) or b"legacyINT96" in keys),
            keys.get(b"timeZone", b"UTC").decode(errors="replace"),
        )


def time_readers(file: Any) -> dict[str, Callable[[pa.Array], pa.Array]]:
    """What to do to each column that needs it."""
    calendar = _Calendar.of(file.metadata.metadata or {})
    leaves = [leaf.physical_type == "INT96" for leaf in file.schema]
    readers: dict[str, Callable[[pa.Array], pa.Array]] = {}
    for field in file.schema_arrow if calendar.has_old_times or any(leaves) else ():
        kinds = list(_leaf_types(field.type))
        own, leaves = leaves[: len(kinds)], leaves[len(kinds) :]
        if any(own) or (calendar.has_old_times and any(map(pa.types.is_temporal, kinds))):
            readers[field.name] = partial(_read_column, calendar, own)
    return readers


def _leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        yield kind
    for index in range(kind.num_fields):
        yield from _leaf_types(kind.field(index).type)


def _read_column(calendar: _Calendar, are_int96: list[bool], column: pa.Array) -> pa.Array:
    leaves = iter(are_int96)

    def read(values: pa.Array) -> pa.Array:
        if values.type.num_fields:
            return with_children(values, read)
        if is_int96 := next(leaves):  # An instant, which Arrow hands over as a wall-clock time.
            values = values.cast(pa.timestamp("us", "UTC"))
        is_old = calendar.has_old_int96 if is_int96 else calendar.has_old_times
        if is_old and pa.types.is_date32(values.type):
            return _rebased(values, _FIRST_GREGORIAN_DAY, _gregorian_day)
        if is_old and pa.types.is_timestamp(values.type) and values.type.tz:
            micros = values.cast(pa.timestamp("us", "UTC"), safe=False)
            return _rebased(micros, _YEAR_1900_S * 10**6, partial(_gregorian_time, calendar.zone))
        return values

    return read(column)


def _rebased(values: pa.Array, limit: int, rebase: Callable[[int], int]) -> pa.Array:
    numbers = numbers_of(values.view(pa.type_for_alias(f"int{values.type.bit_width}")))
    if not (is_old := is_present(values) & (numbers < limit)).any():
        return values
    distinct, indices = np.unique(numbers[is_old], return_inverse=True)
    numbers = numbers.copy()
    numbers[is_old] = np.array(list(map(rebase, distinct.tolist())))[indices]
    return number_array(numbers, is_present(values)).view(values.type)


def _gregorian_day(day: int) -> int:
    """The day that has the same year, month and day as this one has in the Julian calendar."""
    if day >= _FIRST_GREGORIAN_DAY:
        return day
    # Years are counted from 1 March of the year 0, which puts each leap day last.
    year = (4 * (day + 719_470) + 3) // 1461
    return day + 2 - year // 100 + year // 400


def _gregorian_time(zone: str, micros: int) -> int:
    """The instant at which the writer's clock showed the same date and time."""
    if fixed := re.fullmatch(r"(?:GMT|UTC)?([+-]\d\d:\d\d|Z)", zone):
        rules = dt.datetime.strptime(fixed[1], "%z").tzinfo
    else:
        try:
            rules = ZoneInfo(zone)
        except KeyError, ValueError:
            raise BadFile(
                f"has times before 1900 in Spark's legacy calendar and the zone '{zone}', which "
                "only Java knows: set `source.reader: spark`"
            ) from None
    # The old library gives all early times the zone's standard offset of today.
    today = dt.datetime(2037, 1, 1, tzinfo=rules)
    standard = (today.utcoffset() or dt.timedelta()) - max(
        today.dst() or dt.timedelta(), dt.timedelta()
    )
    day, time = divmod(micros + standard // _MICROSECOND, 86_400 * 10**6)
    clock = _gregorian_day(day) * 86_400 * 10**6 + time
    moment = _EPOCH + max(clock, (dt.datetime.min - _EPOCH) // _MICROSECOND) * _MICROSECOND
    return clock - (moment.replace(tzinfo=rules).utcoffset() or dt.timedelta()) // _MICROSECOND
