"""The pipeline of a DataFrame that is written without one."""

from typing import TYPE_CHECKING, Any

from shardmill.dataset.store import Day, Store
from shardmill.engines.spark.transform import Context, transform
from shardmill.errors import PipelineError
from shardmill.schema.model import explained
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import Source

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def with_pipeline(frame: DataFrame, day: Day, keys: dict[str, Any]) -> tuple[DataFrame, Pipeline]:
    """A transform runs here, because the features are the columns of its result."""
    if "output" not in keys:
        raise PipelineError('there is nowhere to write: pass output="PATH", or a pipeline')
    with explained("invalid source"):
        if Source.model_validate(keys.get("source", {})).also:
            raise PipelineError("`source.also` needs a pipeline: give one in place of `output=`")
    if given := keys.get("transform"):
        frame = transform(given, frame, Context(day, {}))
    others = {key: value for key, value in keys.items() if key != "transform"}
    return frame, _nullable_as_stored(Pipeline.from_spark(frame.schema, **others))


def _nullable_as_stored(pipeline: Pipeline) -> Pipeline:
    """Whether Spark lets a column be null changes with the plan, but stored days keep theirs."""
    store, features = Store(pipeline.output_path), dict(pipeline.features)
    if number := store.last_definition_number():
        for name in features.keys() & store.definition(number).stored.nullable:
            feature = features[name]
            if feature.is_required and feature.role == "input" and not feature.shape:
                features[name] = feature.replace(nullable=True)
    return pipeline.replace(features=features)
