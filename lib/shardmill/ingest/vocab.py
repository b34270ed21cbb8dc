"""Exact vocabularies, from the train split alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.dataset.selection import Selection, Shard
from shardmill.dataset.shard_reader import decode_shard
from shardmill.engines.choice import LazySpark, open_engine
from shardmill.engines.engine import Blocks, each_block
from shardmill.errors import DatasetError, PipelineError
from shardmill.ingest.blocks import arrow_blocks
from shardmill.ingest.forgotten import erase_vocabularies
from shardmill.ingest.sort import read_rows
from shardmill.kernels.arrays import is_list, single_chunk
from shardmill.kernels.hashing import hash_rows
from shardmill.schema.feature import ID_TYPES
from shardmill.schema.schema import Schema
from shardmill.sources.reader import bundled
from shardmill.stats.vocabularies import Value, extend_vocabularies, read_version, sharing

_TASK_BYTES = _HELD_BYTES = 128 << 20


class Vocabularies(NamedTuple):
    version: int
    sizes: dict[str, tuple[int, int]]
    """Each counted vocabulary's number of values, before and after."""


def build_vocabularies(
    dataset: Selection,
    spark: LazySpark,
    features: Sequence[str] = (),
    *,
    min_count: int = 1,
    max_size: int = 1_000_000,
) -> Vocabularies:
    """Give ids to the most common values of some features or vocabularies.

    By default they are the string inputs, and the features that name a vocabulary. Each vocabulary
    is counted over all its features. A value that has an id keeps it. A new version is written only
    if something was added.
    """
    train = dataset.select("train")
    groups = _counted(train.schema, sharing(train, read_version(train.store)), features)
    numbers = {name: number for number, names in enumerate(groups.values()) for name in names}
    schema, shards = train.schema.only(*numbers), train.shards
    if not len(train):
        raise DatasetError(f"the chosen days of {train.store.root} have no rows in the train split")
    tasks = min(len(shards), 2 + sum(shard.bytes for shard in shards) // _TASK_BYTES)
    with open_engine(spark, "vocabularies", needs_spark=False) as engine:
        count = partial(_count, schema, numbers, tasks)
        stage = engine.map(count, [shards[n::tasks] for n in range(tasks)])
        stage = engine.shuffle([stage], tasks, partial(_add_up, min_count, max_size))
        stage = engine.shuffle([stage], min(tasks, len(groups)), partial(_best, max_size))
        kept = _by_vocabulary(engine.collect(stage))
    ranked: dict[str, list[Value]] = {name: [] for name in groups}
    for vocabulary, parts in kept.items():
        values = _ranked(pa.Table.from_batches(parts))["value"]
        ranked[list(ranked)[vocabulary]] = values.to_pylist()
    extended = Vocabularies(*extend_vocabularies(train, ranked, max_size))
    erase_vocabularies(train.store)  # A key may have been forgotten since its shard was read.
    return extended


def _counted(
    schema: Schema, groups: Mapping[str, list[str]], names: Sequence[str]
) -> dict[str, list[str]]:
    """The vocabularies that `names` asks for, each with its features."""
    names = names or [
        name
        for name, feature in schema.features.items()
        if feature.vocabulary or (feature.role, feature.type) == ("input", "string")
    ]
    if not names:
        raise PipelineError("the dataset has no string input: name the features to count")
    owners = {name: name for name in groups} | {f: name for name in groups for f in groups[name]}
    features = [name for name in names if name in schema.features or name not in groups]
    for name, feature in schema.only(*features).features.items():
        if feature.type not in ID_TYPES:
            raise PipelineError(
                f"'{name}' is a {feature.type}: a vocabulary is for string, bytes or int64 features"
            )
    return {owners[name]: groups[owners[name]] for name in names}


def _count(
    schema: Schema, vocabularies: Mapping[str, int], partitions: int, shards: Sequence[Shard]
) -> Blocks:
    """Each value once for many rows. A block holds one vocabulary, whose number is its rank."""
    batches = (batch for shard in shards for batch in decode_shard(shard, schema))
    for some in bundled(batches, lambda batch: batch.nbytes / _HELD_BYTES):
        rows = pa.Table.from_batches(some)
        for name, vocabulary in vocabularies.items():
            column = rows[name]
            while is_list(column.type):
                column = pc.list_flatten(column)
            values, counts = pc.value_counts(column.drop_null()).flatten()
            table = pa.table({"value": values, "count": counts})
            yield from _blocks(vocabulary, table, hash_rows([values], len(values)) % partitions)


def _add_up(min_count: int, max_size: int, blocks: Blocks) -> Blocks:
    for vocabulary, parts in _by_vocabulary(blocks).items():
        sums = pa.Table.from_batches(parts).group_by("value", False).aggregate([("count", "sum")])
        counts = sums.rename_columns({"count_sum": "count"}).filter(pc.field("count") >= min_count)
        yield from _blocks(vocabulary, _most_common(counts, max_size), vocabulary)


def _best(max_size: int, blocks: Blocks) -> Blocks:
    best: dict[int, pa.Table] = {}
    for some in bundled(blocks, lambda batch: batch.nbytes / _HELD_BYTES):
        for vocabulary, parts in _by_vocabulary(some).items():
            earlier = best[vocabulary].to_batches() if vocabulary in best else []
            best[vocabulary] = _most_common(pa.Table.from_batches([*earlier, *parts]), max_size)
    for vocabulary, counts in best.items():
        yield from _blocks(vocabulary, counts, vocabulary)


def _most_common(counts: pa.Table, count: int) -> pa.Table:
    return counts if len(counts) <= count else _ranked(counts)[:count]


def _ranked(counts: pa.Table) -> pa.Table:
    return counts.sort_by([("count", "descending"), ("value", "ascending")])


def _blocks(
    vocabulary: int, counts: pa.Table, partitions: np.ndarray | int
) -> Iterator[pa.RecordBatch]:
    if len(counts):
        rows = pa.record_batch({name: single_chunk(counts[name]) for name in ("value", "count")})
        yield arrow_blocks(rows, np.full(len(rows), partitions), vocabulary)


def _by_vocabulary(blocks: Iterable[pa.RecordBatch]) -> dict[int, list[pa.RecordBatch]]:
    parts: dict[int, list[pa.RecordBatch]] = {}
    for batch in blocks:
        for vocabulary, block in zip(batch["rank"].to_pylist(), each_block([batch]), strict=True):
            parts.setdefault(vocabulary, []).append(read_rows(block))
    return parts
