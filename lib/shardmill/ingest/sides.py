"""The sides of one day's joins: reading them, checking them, and choosing how tasks get them."""

import datetime as dt
import math
from collections.abc import Collection
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.days import midnight_ms
from shardmill.dataset.manifest import Accounts
from shardmill.dataset.run import now
from shardmill.dataset.store import Day
from shardmill.errors import InputError
from shardmill.ingest.commit import check_rejected
from shardmill.ingest.counters import Counters, write_rejects
from shardmill.ingest.inputs import Inputs, TooEarly, window_end
from shardmill.ingest.joiner import Side, in_order
from shardmill.ingest.map_task import RowEncoder
from shardmill.ingest.parts import Made, Parts
from shardmill.ingest.readers import Readers
from shardmill.ingest.row_files import StoredFile
from shardmill.ingest.side_reader import SideReader
from shardmill.ingest.sort import concatenated, write_rows
from shardmill.steps.join import KEY, TIME, check_unique

HELD_BYTES = 128 << 20
"""How much of all its sides together a task may hold."""


@dataclass
class ReadSides:
    sides: dict[str, Side] = field(default_factory=dict)
    large: dict[str, list[StoredFile]] = field(default_factory=dict)
    """The rows of those that no task can hold."""
    counters: Counters = field(default_factory=Counters)


def read_sides(
    readers: Readers, parts: Parts, day: Day, inputs: Inputs, names: Collection[str]
) -> ReadSides:
    """For the rows of one day. The day being built takes the rejects from its own date on."""
    job, read = readers.job, ReadSides()
    if not names:
        return read
    used = [root for request in RowEncoder(job).conformer.joined for root in request.roots]
    sides = [SideReader(job, name, day, used) for name in job.pipeline.join if name in names]
    planned = [(side.name, part) for side in sides for part in side.parts(readers, inputs)]
    made: dict[str, list[Made]] = {side.name: [] for side in sides}
    results = parts.make(readers, [part for _, part in planned])
    for (name, part), each in zip(planned, results, strict=True):
        made[name].append(each)
        read.counters.add(Counters(files=each.counters.files))
        if day == job.day and each.rejects and not (day and part.date and part.date < day):
            rows = Accounts(read=(count := each.counters.rows.rejected), rejected=count)
            read.counters.add(Counters(rows=rows, extents=each.counters.extents))
            readers.reject_blocks += each.rejects
    files = {name: [file for each in made[name] for file in each.files] for name in made}
    sizes = {name: sum(each.file.nbytes for each in files[name]) for name in made}
    for side in sides:
        _check_rows(readers, side, made[side.name])
        if day and day == job.day and side.join.after:
            _check_caught_up(side, day, files[side.name])
        is_held = sum(size for size in sizes.values() if size <= sizes[side.name]) <= HELD_BYTES
        read.sides[side.name] = _placed(side, files[side.name], is_held=is_held)
        read.large |= {} if is_held else {side.name: files[side.name]}
    pa.default_memory_pool().release_unused()  # Sorting took twice their size.
    return read


def _check_rows(readers: Readers, side: SideReader, made: list[Made]) -> None:
    """A side has its own share of rejects: among the day's many rows, they would not show."""
    job, total = side.job, Counters()
    for each in made:
        total.add(each.counters)
    for request in side.requests if total.found or total.nearby else ():
        if request.path not in total.found and not request.is_optional:
            raise request.not_found(side.source.describe(side.day), total.nearby | total.found)
    if not (total.rows.read or side.join.order):
        raise InputError(
            f"{side.source.describe(side.day)} holds no rows, so `join.{side.name}` could match "
            "none, and nothing was published"
        )
    checked = total.rows.read - total.rows.removed.get("explode", 0)
    if total.rows.rejected > job.pipeline.max_rejected * checked:
        blocks = [total.block(), *(block for each in made for block in each.rejects)]
        write_rejects(iter(blocks), job.run.rejects, readers.cut_from)
        check_rejected(job, total.rows.rejected, checked, f"rows of `source.also.{side.name}`")


def _check_caught_up(side: SideReader, day: dt.date, files: list[StoredFile]) -> None:
    """Logs lag behind the clock, so those of an unfinished date must reach the window's end."""
    end = window_end(side.job.pipeline, side.name, day)
    if (end - dt.timedelta.resolution).date() > side.source.last_complete_day(now()):
        times = (-pc.min(rows[TIME]).as_py() for file in files for rows in file.read([TIME]))
        if max(times, default=0) < end.timestamp() * 1000:
            raise TooEarly(
                f"`source.also.{side.name}` has no row from {end:%Y-%m-%d %H:%M %Z} on, when the "
                "join's window closes: build the day once it has one, or once that date is over"
            )


def _placed(side: SideReader, files: list[StoredFile], *, is_held: bool) -> Side:
    pipeline, columns = side.job.pipeline, side.columns
    batches = (batch for file in files if is_held for batch in file.read())
    rows = in_order(concatenated([side.no_rows, *batches]))
    check_unique(side.name, pipeline, rows)
    folder = side.job.run.staging / f"joins/{side.day}-{list(pipeline.join).index(side.name)}"
    with (folder / "rows").create() as stream:
        write_rows(stream, rows.select([*KEY, TIME, *columns]))
    size, count = sum(each.file.nbytes for each in files), sum(each.file.rows for each in files)
    since = None
    if side.day and side.source.is_dated:
        first = side.day - dt.timedelta(1 + side.source.days_before)
        since = midnight_ms(first, pipeline.source.timezone)
    matches = None if is_held else folder / "matches"
    return Side(folder / "rows", columns, math.ceil(size / max(count, 1)), since, matches)
