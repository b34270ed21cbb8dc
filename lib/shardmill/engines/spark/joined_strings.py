"""Many string columns as one, on their way from the JVM.

Spark takes several times as long to put a string into Arrow as to append it to another.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from shardmill.errors import InputError
from shardmill.kernels.arrays import Spans, Strings, empty
from shardmill.kernels.jit import Bytes, Ints, OutInts, kernel
from shardmill.kernels.memory import WINDOW, equal_bytes, load_word, lowest_bit

# UTF-8 has no byte 0xFF. The other seven are for the strings of Spark's that are not UTF-8.
_END, _NULL = b"\xff\xc0\x93\xf8\x1e\xa7\xc1\x5d", b"\xff\xc1\x6b\xfa\x07\xd2\xc0\x3e"
_END_WORD, _NULL_WORD = (int.from_bytes(mark, "little", signed=True) for mark in (_END, _NULL))


def joined(columns: Sequence[Column]) -> Column:
    end, null = (F.lit(mark).cast("string") for mark in (_END, _NULL))
    return F.concat(*(part for c in columns for part in (F.coalesce(c, null), end))).cast("binary")


def separated(rows: pa.Array, count: int) -> list[pa.Array]:
    """The `count` columns that `joined` was given."""
    data, offsets = Strings.of(rows)
    starts, ends = empty(count * len(rows)), empty(count * len(rows))
    if not _find_values(data, offsets, count, starts, ends):
        raise InputError("a string column holds bytes that are not text: cast it to binary")
    return [
        Spans(data, first, np.maximum(first, last)).gather().to_arrow(last >= 0, text=True)
        for first, last in zip(starts.reshape(count, -1), ends.reshape(count, -1), strict=True)
    ]


@kernel
def _find_values(data: Bytes, offsets: Ints, count: int, starts: OutInts, ends: OutInts) -> int:
    """Column by column, with the end -1 for a null. Gives 0 if some row has too many values."""
    rows, row, column, start = len(offsets) - 1, 0, 0, offsets[0]
    for window in range(offsets[0], offsets[rows], WINDOW):
        marks = equal_bytes(data, window, 0xFF, 0)
        while marks:
            at = window + lowest_bit(marks)
            marks &= marks - 1
            if at + 8 > offsets[rows] or load_word(data, at) != _END_WORD:
                continue
            is_null = at - start == 8 and load_word(data, start) == _NULL_WORD
            starts[column * rows + row], ends[column * rows + row] = start, -1 if is_null else at
            start, column = at + 8, column + 1
            if column == count:
                row, column = row + 1, 0
                if start != offsets[row]:
                    return 0
    return 1
