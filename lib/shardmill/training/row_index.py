"""Rows by their number in stored order."""

import io
import operator
from collections.abc import Iterable
from itertools import groupby
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa

from shardmill.dataset.selection import Selection, Shard
from shardmill.dataset.shard_reader import read_shard
from shardmill.errors import PipelineError
from shardmill.kernels.arrays import offsets_of
from shardmill.kernels.jit import Ints
from shardmill.records.decode import Decoder
from shardmill.records.examples import DecodeError
from shardmill.records.framing import FOOTER, HEADER, FramingError, read_records


class RowIndex:
    """The first visit to a shard reads and checks it, and keeps where each record starts."""

    def __init__(self, selection: Selection) -> None:
        self._decode, self._shards = Decoder(selection.schema), selection.shards
        self._firsts = offsets_of(np.array([shard.rows for shard in self._shards], np.int64))
        self._offsets: dict[Shard, Ints] = {}

    def rows(self, numbers: Iterable[SupportsIndex]) -> list[dict[str, Any]]:
        total = int(self._firsts[-1])
        wanted = list(map(operator.index, numbers))
        for number in wanted:
            if not -total <= number < total:
                raise IndexError(f"there is no row {number} among {total:,}")
        if not wanted:
            return []
        indices = np.array(wanted) % total
        owners = np.searchsorted(self._firsts, indices, side="right") - 1
        rows: dict[int, dict[str, Any]] = {}
        for owner, group in groupby(np.argsort(indices).tolist(), owners.__getitem__):
            asked = list(group)
            found = self._read(self._shards[owner], indices[asked] - self._firsts[owner])
            rows.update(zip(asked, found.to_pylist(), strict=True))
        return [rows[n] for n in range(len(wanted))]

    def _read(self, shard: Shard, rows: Ints) -> pa.RecordBatch:
        offsets, packing = self._offsets_in(shard), shard.rows_per_record
        numbers, which = np.unique(rows // packing, return_inverse=True)
        starts, ends = offsets[numbers].tolist(), offsets[numbers + 1].tolist()
        try:
            paths = [str(shard.location)] * len(numbers)
            framed = b"".join(shard.location.fs.cat_ranges(paths, starts, ends, on_error="raise"))
            if len(framed) != sum(ends) - sum(starts):
                raise FramingError("it is cut short")
            [records] = read_records(io.BytesIO(framed), len(framed))
            return self._decode(records).take(which * packing + rows % packing)
        except FileNotFoundError:
            raise shard.damaged("it is missing") from None
        except (FramingError, DecodeError) as error:
            raise shard.damaged(str(error)) from None

    def _offsets_in(self, shard: Shard) -> Ints:
        if shard.compression != "none":
            raise PipelineError(
                f"{shard.location} is compressed, so its rows cannot be read by number: iterate "
                "over the dataset, or build it with `output.compression: none`"
            )
        if shard not in self._offsets:
            sizes = [spans.ends - spans.starts + HEADER + FOOTER for spans in read_shard(shard)]
            self._offsets[shard] = offsets_of(np.concatenate(sizes))
        return self._offsets[shard]
