"""The one schema behind Spark, Arrow and TensorFlow."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, model_validator

from shardmill.errors import PipelineError, suggest
from shardmill.schema.feature import Column, Feature, Slot, missing_rows_key, presence_key, slots_of
from shardmill.schema.model import Model

if TYPE_CHECKING:
    import pyarrow as pa

type RecordType = Literal["example", "sequence_example"]
type RowsPerRecord = Annotated[int, Field(ge=1, le=65_536)]
ROW_COUNT = "_rows"
"""The key under which a packed record says how many rows it holds."""

_SPARK_TYPES = {
    **{"string": "string", "bytes": "binary", "uint64": "decimal(20,0)"},
    **{"float16": "float", "float32": "float", "float64": "double"},
    **{"int8": "tinyint", "int16": "smallint", "int32": "int", "uint8": "smallint"},
}


class Schema(Model):
    """The features of a dataset, in order, and the kind of record that holds them."""

    features: dict[str, Feature] = Field(min_length=1)
    record: RecordType = "example"
    rows_per_record: RowsPerRecord = 1

    @model_validator(mode="after")
    def _check_features(self) -> Schema:
        if len(weights := self.names("weight")) > 1:
            raise ValueError(f"only one feature can be the weight, not {' and '.join(weights)}")
        if weights and not self.names("label"):
            raise ValueError(f"'{weights[0]}' is a weight, so some feature needs `role: label`")
        if self.rows_per_record > 1:
            if self.record != "example":
                raise ValueError("`rows_per_record` packs Examples, not SequenceExamples")
            for name, feature in self.features.items():
                if name == ROW_COUNT or (feature.encoding and feature.is_ragged):
                    raise ValueError(f"'{name}' cannot be packed: leave out `rows_per_record`")
            for key in self.features.keys() & map(missing_rows_key, self.nullable):
                raise ValueError(f"'{key}' holds the nulls of a packed feature: rename it")
        for key, count in Counter(slot.key for slot in self.as_stored.slots()).items():
            if count > 1:
                raise ValueError(f"'{key}' holds the row lengths of a nested feature: rename it")
        return self

    @model_validator(mode="after")
    def _check_vocabularies(self) -> Schema:
        first: dict[str, str] = {}
        for name, feature in self.features.items():
            vocabulary = feature.vocabulary or name
            namesake = self.features.get(vocabulary, feature)
            if namesake.vocabulary not in (None, feature.vocabulary):
                raise ValueError(
                    f"'{name}' has `vocabulary: {vocabulary}`, and the feature '{vocabulary}' has "
                    f"`vocabulary: {namesake.vocabulary}`: give both the same"
                )
            other = first.setdefault(vocabulary, name)
            if self.features[other].type != feature.type:
                raise ValueError(
                    f"'{other}' ({self.features[other].type}) and '{name}' ({feature.type}) share "
                    f"the vocabulary '{vocabulary}': give them one type"
                )
        return self

    @property
    def in_sequence(self) -> bool:
        return self.record == "sequence_example"

    @property
    def nullable(self) -> list[str]:
        """The features whose missing values are read as null."""
        return [name for name, feature in self.features.items() if feature.nullable]

    @property
    def unpacked(self) -> Schema:
        """The same features, one row to a record."""
        return self.model_copy(update={"rows_per_record": 1})

    @property
    def as_stored(self) -> Schema:
        """What one record holds: for packed records, a list of each feature and the row count.

        A nullable feature's list leaves out the nulls, and a second list says which rows they are.
        """
        if self.rows_per_record == 1:
            return self
        plain = {"default": None, "nullable": False}
        lists = {
            name: feature.model_copy(update=plain | {"shape": feature.shape_in_a_list})
            for name, feature in self.features.items()
        }
        numbers = Feature(type="int64", shape=(None,))
        lists |= dict.fromkeys(map(missing_rows_key, self.nullable), numbers)
        return Schema.model_construct(features=lists | {ROW_COUNT: Feature(type="int64")})

    def names(self, role: str) -> list[str]:
        """The features with this role: input, label or weight."""
        return [name for name, feature in self.features.items() if feature.role == role]

    def only(self, *names: str) -> Schema:
        """The same schema with just these features."""
        for name in names:
            if name not in self.features:
                raise PipelineError(f"there is no feature '{name}'.{suggest(name, self.features)}")
        return self.model_copy(update={"features": {name: self.features[name] for name in names}})

    def presence_keys(self, names: Iterable[str]) -> dict[str, str]:
        """What `presence=True` adds, for each of these features that is nullable."""
        keys = {name: presence_key(name) for name in names if self.features[name].nullable}
        for name, key in keys.items():
            if key in self.features:
                raise PipelineError(
                    f"presence: '{key}' is a feature already, so it cannot say which rows have "
                    f"'{name}': rename it, or leave '{name}' out of `features`"
                )
        return keys

    def slots(self, *names: str) -> list[Slot]:
        """The record keys of the named features, or of all."""
        return [
            slot
            for name in names or self.features
            for slot in slots_of(name, self.features[name], self.in_sequence)
        ]

    def arrow_schema(self) -> "pa.Schema":
        import pyarrow as pa

        return pa.schema((name, arrow_type(feature)) for name, feature in self.features.items())

    def spark_schema(self) -> str:
        """The columns as DDL, which Spark takes wherever it takes a StructType."""
        return ", ".join(
            f"{spark_name(name)} {spark_type(feature)}" for name, feature in self.features.items()
        )

    def feature_spec(self) -> Any:
        """The features argument of `tf.io.parse_example`.

        For SequenceExamples, the (context, sequence) pair of `tf.io.parse_sequence_example`.
        A nullable feature has its `fill` as the default value.
        """
        from shardmill.schema.spec import build_spec, tensorflow

        context, sequence, _ = build_spec(tensorflow(), self.as_stored.features, self.in_sequence)
        return (context, sequence) if self.in_sequence else context


def arrow_value_type(column: Column) -> "pa.DataType":
    import pyarrow as pa

    if column.dtype.kind != "O":
        return pa.from_numpy_dtype(column.dtype)
    return pa.large_binary() if column.type == "bytes" else pa.large_string()


def arrow_type(column: Column) -> "pa.DataType":
    import pyarrow as pa

    nested = arrow_value_type(column)
    for _ in column.shape:
        nested = pa.large_list(nested)
    return nested


def portable_type(column: Column) -> "pa.DataType":
    """An Arrow type that holds the column's values, and that Spark can exchange."""
    import pyarrow as pa

    wider = {"uint8": "int16", "uint16": "int64", "uint32": "int64", "float16": "float32"}
    others = {
        "string": pa.string(),
        "json": pa.string(),
        "bytes": pa.binary(),
        "uint64": pa.decimal128(20),
    }
    nested = others.get(column.type) or pa.from_numpy_dtype(wider.get(column.type, column.dtype))
    for _ in column.shape:
        nested = pa.list_(nested)
    return nested


def spark_type(column: Column) -> str:
    rank = len(column.shape)
    return "array<" * rank + _SPARK_TYPES.get(column.type, "bigint") + ">" * rank


def spark_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
