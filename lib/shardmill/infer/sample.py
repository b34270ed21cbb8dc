"""What the files of a source show: their kind, their columns, and a sample of their rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from shardmill.errors import InputError
from shardmill.infer.recognise import Keys, recognise
from shardmill.schema.feature import batch_rows
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, fold
from shardmill.sources.formats import Format
from shardmill.sources.formats.parts import TypedFormat
from shardmill.sources.listing import list_inputs
from shardmill.sources.reader import can_be_cut, format_of, read_split, readable
from shardmill.sources.splits import FileSplit, InputFile, plan_tasks

_OPENED_FILES, _SAMPLED_SPLITS, _SAMPLE_BYTES = 256, 32, 96 << 20


class Logs(NamedTuple):
    source: Source
    keys: Keys
    """Those that were found in the files."""
    format: Format
    columns: list[str]
    """Of the headers and the folders. Rows that name their own columns have more."""
    optional: set[str]
    """The columns that some file lacks."""
    nullable: set[str]
    """The columns that some file declares as nullable."""
    known: dict[str, Keys]
    """The keys of the features that the format fixes."""
    splits: list[FileSplit]
    """Those to sample."""

    @property
    def has_header(self) -> bool:
        return self.source.format in ("csv", "tsv") and not self.source.columns


def look_into(given: Source) -> Logs:
    own = {key: getattr(given, key) for key in given.model_fields_set}
    keys = recognise(_to_open(_listed(given)), given)
    source = given.replace(**keys | own)
    files = list_inputs(source, None)
    opened, format_ = _to_open(files), format_of(files[0])
    headers, layouts, nullable = {}, [], set()
    known: dict[str, Keys] = {}
    for file in opened:
        with readable(file, source):
            headers[file.location], layout = format_.columns(file, source)
            layouts.append(layout)
            known |= format_.known_features(file, source)
            nullable |= _nullable(file, source, headers[file.location])
    keys |= format_.agreed(layouts, list(headers.values()))
    source = given.replace(**keys | own)
    names = {
        file.location: [*(source.columns or headers[file.location]), *file.partitions]
        for file in opened
    }
    columns, optional = _union(list(names.values()))

    tasks = plan_tasks(files, partial(can_be_cut, source, []))
    splits = [split for task in tasks for split in task]
    # Each set of columns must be seen, however few files have it.
    unusual = {frozenset(header): location for location, header in reversed(names.items())}
    firsts = [s for s in splits if not s.start and s.file.location in unusual.values()]
    chosen = {split.number: split for split in (*_spread(splits, _SAMPLED_SPLITS), *firsts)}
    found = {key: value for key, value in keys.items() if key not in own}
    return Logs(source, found, format_, columns, optional, nullable, known, [*chosen.values()])


def read_sample(logs: Logs, requests: list[Request]) -> Iterator[Batch]:
    share = _SAMPLE_BYTES // len(logs.splits)
    most_rows = batch_rows(request.column for request in requests)
    for split in logs.splits:
        held = 0
        with closing(read_split(split, logs.source, requests, most_rows, share // 4)) as batches:
            for batch in batches:
                yield batch
                held += sum(getattr(values, "nbytes", 0) for values in batch.columns.values())
                if max(held, batch.consumed, batch.unpacked) >= share:
                    break


def _listed(given: Source) -> list[InputFile]:
    """Where the names tell no format, any will do until the files have been opened."""
    with suppress(InputError):
        return list_inputs(given, None)
    return list_inputs(given if given.format_name("") else given.replace(format="csv"), None)


def _to_open(files: list[InputFile]) -> list[InputFile]:
    """Files from all over the list, and one for each way of naming them."""
    endings = {(file.compression, file.format): file for file in files}
    chosen = {file.location for file in (*_spread(files, _OPENED_FILES), *endings.values())}
    return [file for file in files if file.location in chosen]


def _spread[T](items: Sequence[T], most: int) -> list[T]:
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _nullable(file: InputFile, source: Source, names: list[str]) -> set[str]:
    if not isinstance(format_ := format_of(file), TypedFormat):
        return set()
    fields = format_.schema(file, source)
    return {name for name, field in zip(names, fields, strict=True) if field.nullable}


def _union(headers: list[list[str]]) -> tuple[list[str], set[str]]:
    """All the columns, and those that some header lacks.

    Names that differ only in case or spacing are one column, unless some file has both.
    """
    counts = (Counter(map(fold, set(header))) for header in headers)
    twice = {name for count in counts for name in count if count[name] > 1}

    def key(name: str) -> tuple[str, str]:
        return fold(name), name if fold(name) in twice else ""

    firsts: dict[tuple[str, str], str] = {}
    for name in chain.from_iterable(headers):
        firsts.setdefault(key(name), name)
    in_all = set.intersection(*(set(map(key, header)) for header in headers))
    return list(firsts.values()), {name for name in firsts.values() if key(name) not in in_all}
