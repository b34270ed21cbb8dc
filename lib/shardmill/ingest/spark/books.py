"""The ledger's entries on their way round the steps."""

from contextlib import ExitStack
from functools import reduce

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from shardmill.dataset.manifest import Accounts
from shardmill.ingest.ledger import TALLY, Tally
from shardmill.ingest.rows import CELLS, KEY, LEDGER, SPLIT


class Books:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._entries: list[DataFrame] = []
        self.counted = Accounts()
        """What the driver adds to the tasks' tallies."""

    def separate(self, taken: DataFrame) -> DataFrame:
        """Keep the entries, and give the rows. Both come from one evaluation, held on disk."""
        taken = taken.persist(StorageLevel.DISK_ONLY)
        self._cleanup.callback(taken.unpersist)
        self._entries.append(taken.where(F.col(SPLIT) == LEDGER).select(KEY, SPLIT, CELLS))
        return taken.where(F.col(SPLIT) != LEDGER)

    def latest_tally(self) -> Tally:
        total = Tally()
        for row in self._entries[-1].where(F.col(KEY) == TALLY).collect():
            total.add(Tally.model_validate_json(bytes(row[CELLS])))
        return total

    def entries(self) -> DataFrame:
        entries = reduce(lambda one, other: one.union(other), self._entries)
        if self.counted == Accounts():
            return entries
        tally = Tally(rows=self.counted).entry().cells.bytes_at(0)
        values = (F.lit(TALLY).cast("long"), F.lit(LEDGER).cast("long"), F.lit(tally))
        return entries.union(entries.sparkSession.range(1, numPartitions=1).select(*values))
