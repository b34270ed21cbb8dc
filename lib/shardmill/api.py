"""The Python entry points. Each loads Spark or TensorFlow only when it is called."""

import os
from typing import TYPE_CHECKING, Any

from shardmill.dataset.manifest import Manifest
from shardmill.dataset.selection import Selection
from shardmill.dataset.store import DayLike, as_day
from shardmill.schema.pipeline import Pipeline

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from shardmill.training.batches import Batches

PipelineLike = Pipeline | str | os.PathLike[str]


class Dataset(Selection):
    """Published days, as they were when `load` was called. `len` is the exact number of rows."""

    def to_tf(self, batch_size: int, **options: Any) -> Any:
        """A tf.data.Dataset that holds each row once an epoch. It takes the options of `batches`.

        It yields `features`, `(features, labels)` or `(features, labels, weights)`, by the roles
        in the schema; features and labels are dicts.
        """
        return self.batches(batch_size, **options).to_tf()

    def batches(self, batch_size: int, **options: Any) -> "Batches":
        """Batches as NumPy arrays, which need no TensorFlow; or `.to_arrow()`, `.to_torch()`.

        What to read: `mode` (train, eval, predict), `features`, `lists` (ragged, sparse, padded),
        `class_weights`. In what order: `shuffle`, `mix_days`, `seed`, `epochs`, `resume`.
        Which part: `worker` (index, count), `equal_steps`, `drop_remainder`.
        How: `cache`, `buffer_size`, `num_parallel_reads`, `name`.
        """
        from shardmill.training.batches import Batches
        from shardmill.training.options import Options

        return Batches(self, Options(batch_size=batch_size, **options))


def load(path: str | os.PathLike[str]) -> Dataset:
    """Open the dataset at a path or URI. Days that are built later do not change it."""
    return Dataset.open(path)


def build(
    pipeline: PipelineLike,
    date: DayLike = None,
    *,
    spark: "SparkSession | None" = None,
    allow_change: bool = False,
) -> Manifest:
    """Publish one day from the pipeline's source, whole or not at all, as `shardmill ingest` does.

    Uses `spark`, or else the active session, and never stops either.
    """
    from shardmill.ingest.building import build_day
    from shardmill.ingest.spark.session import LazySpark, active_session

    # A session that we start stays up for the next call.
    lazy = LazySpark(session=spark or active_session())
    return build_day(_as_pipeline(pipeline), as_day(date), lazy, allow_change=allow_change)


def write(
    frame: "DataFrame", pipeline: PipelineLike, date: DayLike = None, *, allow_change: bool = False
) -> Manifest:
    """Publish a DataFrame as one day, whole or not at all. It stands for the pipeline's source."""
    from shardmill.ingest.building import build_day
    from shardmill.ingest.spark.session import LazySpark

    spark = LazySpark(session=frame.sparkSession)
    return build_day(
        _as_pipeline(pipeline), as_day(date), spark, frame=frame, allow_change=allow_change
    )


def _as_pipeline(pipeline: PipelineLike) -> Pipeline:
    return pipeline if isinstance(pipeline, Pipeline) else Pipeline.from_file(pipeline)
