"""Everything that one day is built from, listed once."""

import datetime as dt
import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from shardmill.dataset.storage import Place
from shardmill.dataset.store import Day
from shardmill.ingest.sources.listing import InputFile, Lister, NoInput, list_inputs
from shardmill.ingest.spark.session import LazySpark
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import Source

_MAIN = "source"


@dataclass(frozen=True)
class Inputs:
    own: list[InputFile]
    earlier: list[InputFile]
    """The files of the days that `history` looks back over."""
    also: dict[str, list[InputFile]]
    fingerprint: dict[str, str] = field(default_factory=dict)
    """A digest for each source and date. It changes when a file comes, goes or is rewritten."""


class Survey:
    """A pipeline's input at one moment. Neighbouring days share what has been listed."""

    def __init__(self, pipeline: Pipeline, spark: LazySpark) -> None:
        self._pipeline, self._spark = pipeline, spark
        sides = {f"also.{name}": side for name, side in pipeline.source.also.items()}
        self._sources: dict[str, Source] = {_MAIN: pipeline.source, **sides}
        self._files = functools.cache(self._list)
        self._snapshot = functools.cache(self._take_snapshot)

    @property
    def needs_spark(self) -> bool:
        return any(source.table or source.reader == "spark" for source in self._sources.values())

    def lister(self, source: Source) -> Lister:
        if source.reader == "native":
            return Lister()
        session = self._spark.get()
        from shardmill.ingest.spark.listing import SparkLister

        return SparkLister(session)

    def inputs(self, day: Day, *, has_frame: bool = False) -> Inputs:
        """Raises NoInput if the day's own input is not there. Other days' may be absent."""
        parts: dict[str, str] = {}
        own, earlier = [], []
        if not has_frame:
            own = self._gather(_MAIN, day, [0], parts)
            earlier = self._gather(_MAIN, day, range(-self._pipeline.days_looked_back, 0), parts)
        also = {
            name: self._gather(f"also.{name}", day, side.day_offsets, parts)
            for name, side in self._pipeline.source.also.items()
        }
        return Inputs(own, earlier, also, {} if has_frame else parts)

    def _gather(
        self, name: str, day: Day, offsets: Iterable[int], parts: dict[str, str]
    ) -> list[InputFile]:
        source = self._sources[name]
        files: dict[Place, InputFile] = {}
        for offset in (n for n in offsets if not n or (day and source.is_dated)):
            date = day and day + dt.timedelta(days=offset)
            with suppress(*[NoInput] if offset else []):
                if source.table:
                    parts[_part(name, date)] = self._snapshot(name, date)
                elif source.path:
                    files |= {file.place: file for file in self._files(name, date)}
        versions = defaultdict(list)
        for file in files.values():
            versions[_part(name, file.filed)].append((file.relative, file.size, file.version))
        parts |= {part: _digest(lines) for part, lines in versions.items()}
        return list(files.values())

    def _list(self, name: str, day: Day) -> list[InputFile]:
        source, output = self._sources[name], Place.of(self._pipeline.output_path)
        return list_inputs(source, day, output, self.lister(source))

    def _take_snapshot(self, name: str, day: Day) -> str:
        session = self._spark.get()
        from shardmill.ingest.spark.tables import snapshot

        source = self._sources[name]
        rows = snapshot(session, source, day, self._pipeline)
        if not rows and name == _MAIN:
            raise NoInput(f"{source.describe(day)} holds no rows{f' for {day}' if day else ''}")
        return _digest(rows)


def _part(name: str, date: Day) -> str:
    return f"{name}/{date}" if date else name


def _digest(lines: Iterable[tuple[object, ...]]) -> str:
    text = "\n".join(sorted("\t".join(map(str, line)) for line in lines))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
