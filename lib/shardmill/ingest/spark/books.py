"""The ledger's entries on their way round the steps."""

from contextlib import ExitStack

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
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

    def hold(self, taken: DataFrame) -> DataFrame:
        """On disk, so that all who read it see one evaluation."""
        self._cleanup.callback(taken.unpersist)
        return taken.persist(StorageLevel.DISK_ONLY)

    def separate(self, taken: DataFrame) -> DataFrame:
        """Keep the entries, and give the rows."""
        taken = self.hold(taken)
        self._entries.append(taken.where(F.col(SPLIT) == LEDGER).select(KEY, SPLIT, CELLS))
        return taken.where(F.col(SPLIT) != LEDGER)

    def latest_tally(self) -> Tally:
        total = Tally()
        for row in self._entries[-1].where(F.col(KEY) == TALLY).collect():
            total.add(Tally.model_validate_json(bytes(row[CELLS])))
        return total

    def entries(self, spark: SparkSession) -> list[DataFrame]:
        if self.counted == Accounts():
            return self._entries
        tally = Tally(rows=self.counted).entry().cells.bytes_at(0)
        entry = {KEY: F.lit(TALLY).cast("long"), SPLIT: F.lit(LEDGER).cast("long")}
        one_row = spark.range(1, numPartitions=1).select()
        return [*self._entries, one_row.withColumns(entry | {CELLS: F.lit(tally)})]
