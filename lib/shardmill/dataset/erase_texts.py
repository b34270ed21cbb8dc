"""Taking keys out of the texts that a run keeps: its rejects, and the values in its messages."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill.dataset.erase import holds_key
from shardmill.dataset.forgotten import FORGET, Keys
from shardmill.dataset.manifest import Accounts
from shardmill.dataset.rejects import REJECTS, read_rejects
from shardmill.dataset.storage import Location
from shardmill.kernels.arrays import Strings
from shardmill.kernels.jit import Flags
from shardmill.records.examples import Examples

FORGOTTEN = "(forgotten)"
_SHOWN = re.compile(r"""(?<=are at most )[^,\s]+|(?<=are |.\d: )('|")(?:\\.|(?!\1)[^\\\n])*\1""")
"""A value in a message about drift, or an example of a reject."""


class ErasedRejects(NamedTuple):
    removed: int = 0
    emptied: int = 0
    """Rows that may as well be another key's. They stay rejected, but lose their text."""

    @property
    def accounts(self) -> Accounts:
        """What to add to the run's."""
        moved = Accounts(rejected=-self.removed, removed={FORGET: self.removed})
        return moved if self.removed else Accounts()


def erase_rejects(
    source: Location, keys: Sequence[Keys], target: Location | None = None
) -> ErasedRejects:
    """Copy a file of rejects without the keys. Without a `target`, only count."""
    removed = emptied = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal removed, emptied
        for batch in read_rejects([source]):
            sure, maybe = np.any([_in_rejects(batch, own) for own in keys], axis=0)
            removed, emptied = removed + int(sure.sum()), emptied + int((maybe & ~sure).sum())
            value, raw = (
                pc.if_else(maybe, pa.scalar(text, pa.large_binary()), batch[name])
                for name, text in (("value", None), ("raw", FORGOTTEN.encode()))
            )
            yield pa.record_batch([*batch.columns[:4], value, raw], REJECTS).filter(~sure)

    if target is None:
        sum(map(len, batches()))
    else:
        with target.create() as out, pq.ParquetWriter(out, REJECTS, compression="zstd") as writer:
            for batch in filter(len, batches()):
                writer.write_batch(batch)
    return ErasedRejects(removed, emptied)


def erase_shown(message: str, keys: Sequence[Keys], *, may_be_key: bool = True) -> str:
    """The message without the values that it shows, where they hold a key.

    Without `may_be_key`, the values are another feature's, and so a short number is no key.
    """

    def erased(shown: re.Match[str]) -> str:
        text = shown[0]
        with suppress(SyntaxError, ValueError):
            text = ast.literal_eval(text) if shown[1] else text
        values = pa.array([text.encode(errors="replace")], pa.large_binary())
        if not may_be_key:
            return FORGOTTEN if any(own.spelled_in(values)[0] for own in keys) else shown[0]
        is_cut = re.search(r"… #\w{8}$|\.\.\.$", text)  # The key may be in the rest.
        return FORGOTTEN if is_cut or np.any([k.mentioned_in(values) for k in keys]) else shown[0]

    return _SHOWN.sub(erased, message)


def _in_rejects(batch: pa.RecordBatch, keys: Keys) -> tuple[Flags, Flags]:
    sure, maybe = keys.mentioned_in(batch["raw"])
    sure |= keys.spelled_in(batch["value"]) | keys.spelled_in(batch["file"])
    # The raw text of a TFRecord source is an Example.
    examples = Examples(Strings.of(batch["raw"]).spans(), [name := keys.column.source])
    if examples.has(name):
        values, _ = examples.read(name, (), "int64" if keys.column.type == "int64" else "bytes")
        if not pa.types.is_floating(values.type.value_type):
            is_key = holds_key(values, keys)
            return sure | is_key, maybe & examples.damaged
    return sure, maybe
