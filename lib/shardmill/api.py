"""The Python entry points. Each loads Spark or TensorFlow only when it is called."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from shardmill.dataset.manifest import Manifest
from shardmill.dataset.run import Allowed
from shardmill.dataset.selection import Selection
from shardmill.dataset.snapshot import TimeLike
from shardmill.dataset.store import DayLike, as_day
from shardmill.errors import PipelineError, require
from shardmill.schema.from_spark import Adjustment
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.schema import RecordType

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

    from shardmill.stats.figures import Statistics
    from shardmill.stats.vocabularies import Value
    from shardmill.training.batches import Batches
    from shardmill.training.options import Lists
    from shardmill.training.row_index import RowIndex

type PipelineLike = Pipeline | str | os.PathLike[str]


class Dataset(Selection):
    """Published days, as they were at the time `as_of`. `len` is the exact number of rows."""

    def to_tf(self, batch_size: int, **options: Any) -> Any:
        """A tf.data.Dataset that holds each row once an epoch. It takes the options of `batches`.

        It yields `features`, `(features, labels)` or `(features, labels, weights)`, by the roles
        in the schema; features and labels are dicts.
        """
        return self.batches(batch_size, **options).to_tf()

    def batches(self, batch_size: int, **options: Any) -> "Batches":
        """Batches as NumPy arrays, which need no TensorFlow; or `.to_arrow()`, `.to_torch()`.

        What to read: `mode` (train, eval, predict), `features`, `lists` (ragged, sparse, padded),
        `presence` (adds a boolean NAME_present for each nullable feature), `class_weights`.
        As int64 ids: `ids` ({name: "vocabulary" or a number of bins}), `version` (of vocabularies).
        In what order: `shuffle`, `mix_days`, `seed`, `epochs`, `resume`.
        Which part: `worker` (index, count), `equal_steps`, `drop_remainder`.
        How: `cache`, `buffer_size`, `num_parallel_reads`, `name`.
        """
        from shardmill.training.batches import Batches
        from shardmill.training.options import Options

        return Batches(self, Options(batch_size=batch_size, **options))

    def to_spark(self, spark: "SparkSession | None" = None) -> "DataFrame":
        """The rows as a DataFrame of `spark`, or else of the active session or a new local one."""
        from shardmill.engines.choice import LazySpark

        self.check_labels()
        session = LazySpark(session=spark).get()
        from shardmill.engines.spark.stored import read_back

        return read_back(session, self)

    def statistics(self) -> "Statistics":
        """Each feature's statistics over the selected days and splits. No shard is read."""
        from shardmill.stats.stored import statistics_of

        return statistics_of(self)

    def vocabularies(self, version: int | None = None) -> "dict[str, list[Value]]":
        """What `shardmill vocab` counted: each feature's values in id order.

        By default, the newest version at `as_of`. A value that was erased leaves None.
        """
        from shardmill.stats.vocabularies import read_version

        stored = read_version(self.store, self.vocabulary if version is None else version)
        names = stored.names_in(self.schema)
        return {feature: stored.features[name].decoded() for feature, name in names.items()}

    def keras_inputs(
        self,
        features: Sequence[str] | None = None,
        *,
        lists: "Lists" = "ragged",
        presence: bool = False,
        ids: Mapping[str, Literal["vocabulary"] | int] = {},
    ) -> dict[str, Any]:
        """A keras.Input for each input feature, to fit `to_tf` with the same arguments."""
        require("tensorflow", "tensorflow")
        from shardmill.training.keras_inputs import keras_inputs

        return keras_inputs(self.schema, features, lists, presence, ids)

    def keras_preprocessing(
        self,
        features: Sequence[str] | None = None,
        *,
        hashed: Mapping[str, int] = {},
        version: int | None = None,
        presence: bool = False,
        ids: Mapping[str, Literal["vocabulary"] | int] = {},
    ) -> Any:
        """A Keras layer from a dict of inputs to ids and numbers, which is saved with its model.

        A feature in `hashed` is hashed into that many bins; one with a vocabulary (of `version`)
        is looked up; other numbers are normalised by the statistics of the train split.
        A missing value becomes 0. Where its `fill` may be a real value, that takes `presence`.
        A feature in `ids` comes as ids from `to_tf` already; `export` makes them for a request.
        """
        require("tensorflow", "tensorflow")
        from shardmill.training.preprocessing import build_preprocessing

        return build_preprocessing(self, features, hashed, version, presence, ids)

    def export(
        self,
        model: Any,
        path: str | os.PathLike[str],
        *,
        features: Sequence[str] | None = None,
        lists: "Lists | None" = None,
        presence: bool = False,
    ) -> None:
        """Write a Keras model as a SavedModel that takes serialized records or plain tensors.

        The keywords are those of `to_tf`. A model built on `keras_inputs` needs none of them.
        """
        require("tensorflow", "tensorflow")
        from shardmill.serving.export import export

        export(model, self.schema, os.fspath(path), features, lists, presence)

    def __getitem__(self, index: SupportsIndex | slice | Iterable[SupportsIndex]) -> Any:
        """A row of uncompressed shards as a dict, by its number in stored order; or several."""
        if isinstance(index, slice):
            return self._index.rows(range(len(self))[index])
        try:
            numbers = iter(index)  # type: ignore[arg-type]
        except TypeError:
            return self._index.rows([index])[0]  # type: ignore[list-item]
        return self._index.rows(numbers)

    __getitems__ = __getitem__  # With this, a DataLoader asks for a whole batch at once.

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The rows as dicts, in stored order."""
        from shardmill.dataset.shard_reader import decode_shard

        self.check_labels()
        for shard in self.shards:
            for batch in decode_shard(shard, self.schema):
                yield from batch.to_pylist()

    @cached_property
    def _index(self) -> "RowIndex":
        from shardmill.training.row_index import RowIndex

        self.check_labels()
        return RowIndex(self)


def load(path: str | os.PathLike[str], *, as_of: TimeLike = None) -> Dataset:
    """Open the dataset at a path or URI, as it is or as it was at `as_of`.

    Nothing that is built or dropped later changes it, and its own `as_of` opens it again.
    """
    return Dataset.open(path, as_of)


def build(
    pipeline: PipelineLike,
    date: DayLike = None,
    *,
    spark: "SparkSession | None" = None,
    allow_change: bool = False,
    allow_shrink: bool = False,
    replace: bool = False,
    backfill: bool = False,
) -> Manifest:
    """Publish one day from the pipeline's source, whole or not at all, as `shardmill ingest` does.

    Uses `spark`, or else the active session, and never stops either. With `backfill`, a day that
    does not fit the stored ones waits until they have all been built again.
    """
    from shardmill.engines.choice import LazySpark
    from shardmill.engines.spark.session import active_session
    from shardmill.ingest.build import build_day

    # A session that we start stays up for the next call.
    lazy = LazySpark(session=spark or active_session())
    allowed = Allowed(allow_change, allow_shrink, replace, backfill)
    return _with_warnings(build_day(_as_pipeline(pipeline), as_day(date), lazy, allowed))


def write(
    frame: "DataFrame",
    pipeline: PipelineLike | None = None,
    date: DayLike = None,
    *,
    allow_change: bool = False,
    replace: bool = False,
    backfill: bool = False,
    **keys: Any,
) -> Manifest:
    """Publish a DataFrame as one day, whole or not at all. It stands for the pipeline's source.

    With `output=` in place of a pipeline, every column becomes a feature. The other `keys` are
    those of `Pipeline.from_spark`.
    """
    from shardmill.engines.choice import LazySpark
    from shardmill.ingest.build import build_day
    from shardmill.ingest.frames import with_pipeline

    if pipeline is None:
        frame, pipeline = with_pipeline(frame, as_day(date), keys)
    elif keys:
        raise PipelineError(f"give a pipeline or `{min(keys)}=`, not both")
    spark = LazySpark(session=frame.sparkSession)
    allowed = Allowed(change=allow_change, replace=replace, backfill=backfill)
    manifest = build_day(_as_pipeline(pipeline), as_day(date), spark, allowed, frame)
    return _with_warnings(manifest)


def feature_spec(
    schema: "StructType", *, features: Mapping[str, Adjustment] = {}, record: RecordType = "example"
) -> Any:
    """The argument of `tf.io.parse_example` for what `write` stores of such a DataFrame.

    For SequenceExamples, the (context, sequence) pair of `tf.io.parse_sequence_example`.
    """
    pipeline = Pipeline.from_spark(schema, features=features, output={"record": record})
    return pipeline.schema.feature_spec()


def register(spark: "SparkSession") -> None:
    """Let the session read and write plain TFRecord folders, with `.format("shardmill")`."""
    from shardmill.engines.spark import data_source

    data_source.register(spark)


def _with_warnings(manifest: Manifest) -> Manifest:
    logger = logging.getLogger("shardmill")
    if manifest.backfill:
        logger.warning(
            "%s is not visible until the other days have been built again.", manifest.day
        )
    if manifest.rows.rejected:
        logger.warning(
            "Some rows were rejected (%s): `shardmill rejects DATASET` says why.", manifest.rows
        )
    return manifest


def _as_pipeline(pipeline: PipelineLike) -> Pipeline:
    return pipeline if isinstance(pipeline, Pipeline) else Pipeline.from_file(pipeline)
