"""Everything that one day is built from, listed once."""

import datetime as dt
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from shardmill.dataset.storage import Place
from shardmill.dataset.store import Day
from shardmill.ingest.sources.listing import InputFile, NoInput, fingerprint, list_inputs
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import Source


@dataclass(frozen=True)
class Inputs:
    own: list[InputFile]
    earlier: list[InputFile]
    """The files of the days that `history` looks back over."""
    also: dict[str, list[InputFile]]

    @property
    def fingerprint(self) -> str:
        sides = (file for files in self.also.values() for file in files)
        return fingerprint([*self.own, *self.earlier, *sides])


def inputs_of(pipeline: Pipeline, day: Day, *, has_frame: bool = False) -> Inputs:
    """Raises NoInput if the day's own files are not there. Other days' files may be absent."""
    source, output = pipeline.source, Place.of(pipeline.output_path)
    own, earlier = [], []
    if source.path and not has_frame:
        own = list_inputs(source, day, output)
        if day and source.is_dated:
            earlier = _around(source, day, range(-pipeline.days_looked_back, 0), output)
    also = {
        name: list_inputs(side, day, output)
        + _around(side, day, (n for n in side.day_offsets if n and side.is_dated), output)
        for name, side in source.also.items()
        if side.path
    }
    return Inputs(own, earlier, also)


def _around(source: Source, day: Day, offsets: Iterable[int], output: Place) -> list[InputFile]:
    files: dict[Place, InputFile] = {}
    for offset in offsets if day else ():
        with suppress(NoInput):
            other = day and day + dt.timedelta(days=offset)
            files |= {file.place: file for file in list_inputs(source, other, output)}
    return list(files.values())
