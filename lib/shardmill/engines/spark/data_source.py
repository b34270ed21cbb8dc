"""The `shardmill` data source. Spark runs each of its steps in a Python worker."""

import functools
import os
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, DataSourceWriter
from pyspark.sql.types import StructType

from shardmill.dataset.storage import Location
from shardmill.engines.spark.data_source_options import FORMAT, ReadOptions, WriteOptions
from shardmill.engines.spark.data_source_reader import Reader, reader_of
from shardmill.engines.spark.data_source_save import extend_save, format_of
from shardmill.engines.spark.data_source_writer import Writer
from shardmill.engines.spark.errors import plain_errors


def register(spark: SparkSession) -> None:
    """Lets the session read and write `format("shardmill")`."""
    spark.dataSource.register(Shardmill)
    extend_save(type(spark.range(0).write))
    _extend_load(type(spark.read))


def _extend_load(reader_class: Any) -> None:
    """For our format alone: a relative path starts where that of `save` does, not in the JVM."""
    own_load = reader_class.load
    if getattr(own_load, "knows_shardmill", False):
        return

    @functools.wraps(own_load)
    def load(
        self: Any, path: Any = None, format: str | None = None, *schema: Any, **options: Any
    ) -> Any:
        if (format or format_of(self)).lower() != FORMAT:
            return own_load(self, path, format, *schema, **options)
        paths = [path] if isinstance(path, str | os.PathLike) else path
        paths = paths and [str(Location.of(each)) for each in paths]
        with plain_errors("cannot load the records"):
            frame = own_load(self, paths, format, *schema, **options)
            frame.schema  # noqa: B018 - Spark Connect resolves paths only when asked.
        return frame

    load.knows_shardmill = True  # type: ignore[attr-defined]
    reader_class.load = load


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
