"""Old dates and times as Spark reads them from files that count days by the Julian calendar."""

import datetime as dt
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from shardmill.kernels.arrays import is_present, number_array, numbers_of
from shardmill.sources.faults import BadFile

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_FIRST_GREGORIAN_DAY = -141_427  # 1582-10-15
_YEAR_1900_S = -2_208_988_800  # Before it, Java's two time libraries have other offsets too.


@dataclass(frozen=True)
class Calendar:
    """Which of a file's values count days by the Julian calendar before 1582, as Spark 2 did."""

    has_old_times: bool
    has_old_int96: bool
    zone: str

    @classmethod
    def of(cls, metadata: Mapping[bytes, bytes]) -> Calendar:
        keys = {key.removeprefix(b"org.apache.spark."): value for key, value in metadata.items()}
        is_spark = b"org.apache.spark.version" in metadata
        version = tuple(map(int, re.findall(rb"\d+", keys[b"version"])[:2])) if is_spark else ()
        return cls(
            is_spark and (version < (3, 0) or b"legacyDateTime" in keys),
            is_spark and (version < (3, 1) or b"legacyINT96" in keys),
            keys.get(b"timeZone", b"UTC").decode(errors="replace"),
        )


def as_gregorian(values: pa.Array, zone: str) -> pa.Array:
    """Dates and instants that were written in that zone. Other values stay as they are."""
    if pa.types.is_date32(values.type):
        return _rebased(values, _FIRST_GREGORIAN_DAY, _gregorian_day)
    if pa.types.is_timestamp(values.type) and values.type.tz:
        micros = values.cast(pa.timestamp("us", "UTC"), safe=False)
        return _rebased(micros, _YEAR_1900_S * 10**6, partial(_gregorian_time, zone))
    return values


def java_zone(name: str) -> dt.tzinfo | None:
    if fixed := re.fullmatch(r"(?:GMT|UTC)?([+-]\d\d:\d\d|Z)", name):
        return dt.datetime.strptime(fixed[1], "%z").tzinfo
    try:
        return ZoneInfo(name)
    except KeyError, ValueError:
        raise BadFile(
            f"has times that depend on the zone '{name}', which only Java knows: "
            "set `source.reader: spark`"
        ) from None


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
    rules = java_zone(zone)
    # The old library gives all early times the zone's standard offset of today.
    today = dt.datetime(2037, 1, 1, tzinfo=rules)
    standard = (today.utcoffset() or dt.timedelta()) - max(
        today.dst() or dt.timedelta(), dt.timedelta()
    )
    day, time = divmod(micros + standard // _MICROSECOND, 86_400 * 10**6)
    clock = _gregorian_day(day) * 86_400 * 10**6 + time
    moment = _EPOCH + max(clock, (dt.datetime.min - _EPOCH) // _MICROSECOND) * _MICROSECOND
    return clock - (moment.replace(tzinfo=rules).utcoffset() or dt.timedelta()) // _MICROSECOND
