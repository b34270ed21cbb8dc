"""Looking for input with Spark's credentials, for `source.reader: spark`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from fsspec.utils import glob_translate
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from shardmill.dataset.storage import Location
from shardmill.engines.spark.errors import plain_errors
from shardmill.errors import ShardmillError
from shardmill.sources.listing import Entries, Lister


def hadoop_uri(location: Location) -> str:
    """Plain Hadoop knows S3 only as s3a; platforms that know s3 know both."""
    return re.sub(r"^s3://", "s3a://", location.uri)


def exact_uri(location: Location) -> str:
    """For Spark's readers, which take every path for a pattern."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", hadoop_uri(location))


def listed_location(near: Location, uri: str) -> Location:
    """The location of a `_metadata.file_path`."""
    path = unquote(uri.partition(":")[2])
    return Location(
        near.scheme, "/" + path.lstrip("/") if near.is_local else path.removeprefix("//")
    )


class SparkLister(Lister):
    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    def delta_table(self, folder: Location) -> None:
        """Spark would read the files as plain Parquet, so they are listed, and then refused."""

    def exists(self, location: Location) -> bool:
        with _as_os_errors():
            return self._load(exact_uri(location)) is not None

    def names(self, pattern: Location) -> list[Location]:
        return list(self.files(pattern))

    def files(self, pattern: Location) -> Entries:
        above, has_depth, _ = pattern.path.partition("/**")
        if has_depth:  # Hadoop has no **, but it looks into every folder that matches.
            regex, files = glob_translate(pattern.path), self.files(Location(pattern.scheme, above))
            return {
                location: entry
                for location, entry in files.items()
                if re.match(regex, location.path)
            }
        # Braces and backslashes mean nothing in our patterns.
        uri = re.sub(r"[\\{}]|(?<=\[)\[(?=\])", r"\\\g<0>", hadoop_uri(pattern))
        with _as_os_errors():
            if (frame := self._load(uri)) is None:
                return {}
            facts = ("_metadata.file_path", "length", F.unix_millis("modificationTime"))
            return {
                listed_location(pattern, path): {"size": size, "mtime": time}
                for path, size, time in frame.select(*facts).collect()
            }

    def _load(self, uri: str) -> DataFrame | None:
        try:
            frame = self._spark.read.load(uri, "binaryFile", recursiveFileLookup=True)
            frame.schema  # noqa: B018 - Spark Connect resolves paths only when asked.
        except AnalysisException as error:
            if "PATH_NOT_FOUND" in str(error):
                return None
            raise
        return frame


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        with plain_errors("Spark says"):
            yield
    except ShardmillError as error:
        raise OSError(str(error)) from None
