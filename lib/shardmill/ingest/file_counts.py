"""Counting the rows that a dated build takes from each file, for the check against shrinkage."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardmill.conform.cursor import plain
from shardmill.dataset.storage import Location, overlapped
from shardmill.ingest.job import Job
from shardmill.kernels.arrays import Spans, Strings, is_present, numbers_of, offsets_of
from shardmill.kernels.hashing import scrambled, xxh64
from shardmill.kernels.jit import Ints
from shardmill.sources.batch import Batch, Request, root_names
from shardmill.sources.input_batch import InputBatch
from shardmill.sources.json_values import Json

_HASHED_COLUMNS = 4  # Enough to tell other rows from the same ones, at no cost that shows.


def counted(
    parcels: Iterable[InputBatch], job: Job, requests: list[Request]
) -> Iterator[InputBatch]:
    """Pass the parcels on, and count each once it has been conformed.

    Counts are kept by their place in the input, so a task that runs twice changes none.
    """
    if job.day is None:
        yield from parcels
        return
    times_first = sorted(requests, key=lambda r: not (r.column and r.column.type == "timestamp"))
    names = root_names(times_first)
    counts: dict[str, dict[str, Ints]] = defaultdict(dict)
    for parcel in parcels:
        yield parcel
        parts, used = parcel.parts or [parcel], parcel.batch.faults.kept
        edges = offsets_of(np.array([len(part.batch) for part in parts]))
        hashes = _row_hashes(parcel.batch, names) * used
        totals = np.diff([edges, offsets_of(used)[edges], offsets_of(hashes)[edges]]).T
        for part, total in zip(parts, totals, strict=True):
            assert part.batch.file
            ranges, key = counts[part.batch.file.location.uri], f"{part.split} {part.offset}"
            ranges[key] = ranges.get(key, 0) + total
    if counts:
        text = json.dumps(counts, default=np.ndarray.tolist)
        (_folder(job) / f"{uuid.uuid4().hex}.json").write(text.encode())


def read_counts(job: Job) -> dict[str, list[int]]:
    """By each file's URI: its rows, those that were used, and their checksum."""
    places = [_folder(job) / name for name in _folder(job).entries() if name.endswith(".json")]
    files: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for text in overlapped(Location.read, places):
        for uri, ranges in json.loads(text).items():
            files[uri] |= ranges
    return {uri: np.sum(list(ranges.values()), axis=0).tolist() for uri, ranges in files.items()}


def _folder(job: Job) -> Location:
    return job.run.staging / "counts"


def _row_hashes(batch: Batch, names: list[str]) -> Ints:
    hashes = np.zeros(len(batch), np.int64)
    for name in [name for name in names if name in batch.columns][:_HASHED_COLUMNS]:
        hashes = scrambled(hashes + _hashes(batch.columns[name]), 1)
    return hashes


def _hashes(column: pa.Array | Json) -> Ints | int:
    if isinstance(column, Json):
        return xxh64(Spans(column.data, column.starts.clip(0), column.ends.clip(0)), 0)
    values = plain(column)
    if values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return xxh64(Strings.of(values).spans(), 0) * is_present(values)
    if pa.types.is_primitive(values.type) and values.type not in (pa.bool_(), pa.null()):
        bits = values.view(pa.type_for_alias(f"int{values.type.bit_width}"))
        return np.where(is_present(values), numbers_of(bits), 0).astype(np.int64)
    return 0
