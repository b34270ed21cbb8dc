"""The `shardmill` data source. Spark runs each of its steps in a Python worker."""

from pyspark.sql import SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, DataSourceWriter
from pyspark.sql.types import StructType

from shardmill.engines.spark.data_source_options import FORMAT, ReadOptions, WriteOptions
from shardmill.engines.spark.data_source_reader import Reader, reader_of
from shardmill.engines.spark.data_source_save import extend_save
from shardmill.engines.spark.data_source_writer import Writer


def register(spark: SparkSession) -> None:
    """Lets the session read and write `format("shardmill")`."""
    spark.dataSource.register(Shardmill)
    extend_save(type(spark.range(0).write))


class Shardmill(DataSource):
    _inferred: Reader | None = None

    @classmethod
    def name(cls) -> str:
        return FORMAT

    def schema(self) -> StructType:
        """Spark asks only if it was given none, and then keeps this object for `reader`."""
        self._inferred = reader_of(ReadOptions.of(self.options), None)
        return self._inferred.columns

    def reader(self, schema: StructType) -> DataSourceReader:
        return self._inferred or reader_of(ReadOptions.of(self.options), schema)

    def writer(self, schema: StructType, overwrite: bool) -> DataSourceWriter:
        """For a write that Spark runs itself, because it does not come through our `save`."""
        writer = Writer(
            schema, WriteOptions.of(self.options), "overwrite" if overwrite else "append"
        )
        writer.start()
        return writer
