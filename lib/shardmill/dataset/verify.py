"""Checking stored shards against their manifests."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from shardmill.dataset.selection import Selection, Shard
from shardmill.dataset.shard_reader import decode_shard
from shardmill.errors import DatasetError


def problems_of(selection: Selection) -> Iterator[str | None]:
    """For each shard in turn, what is wrong with it, if anything. Every record is decoded."""

    def problem(shard: Shard) -> str | None:
        try:
            deque(decode_shard(shard, selection.schema), maxlen=0)
        except DatasetError as error:
            return str(error)
        return None

    pool = ThreadPoolExecutor(min(2 * (os.process_cpu_count() or 1), 16))
    try:
        yield from pool.map(problem, selection.shards)
    finally:
        pool.shutdown(cancel_futures=True)
