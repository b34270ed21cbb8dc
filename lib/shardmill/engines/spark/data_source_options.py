"""The options of the data source. Spark hands them over as text, under names in lower case."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator

from shardmill.errors import PipelineError, suggest
from shardmill.schema.model import Model, explained
from shardmill.schema.pipeline import Compression

FORMAT = "shardmill"
_CODECS = {
    **dict.fromkeys(["", "none", "uncompressed"], "none"),
    **dict.fromkeys(["gzip", "gz"], "gzip"),
    **dict.fromkeys(["zlib", "deflate", "default"], "zlib"),
}


def _names(text: str) -> Any:
    return json.loads(text) if text.startswith("[") else [n.strip() for n in text.split(",")]


type _Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
type _RecordType = Literal["Example", "SequenceExample", "ByteArray"]


class _Options(Model):
    @classmethod
    def of(cls, options: Mapping[str, str]) -> Self:
        known = {(f.alias or name).lower(): f.alias or name for name, f in cls.model_fields.items()}
        for name in options:
            if name.lower() not in known:
                hint = suggest(name, known.values()) or f" It has {', '.join(known.values())}."
                raise PipelineError(f"the {FORMAT} data source has no option '{name}'.{hint}")
        with explained(f"wrong options for the {FORMAT} data source"):
            return cls.model_validate({known[name.lower()]: options[name] for name in options})


class WriteOptions(_Options):
    path: str
    record_type: _RecordType = Field("Example", alias="recordType")
    codec: Compression = "none"
    features: dict[str, Any] = {}
    most_records: NonNegativeInt = Field(0, alias="maxRecordsPerFile")
    partition_by: _Names = Field((), alias="partitionBy")
    partition_mode: Annotated[Literal["static", "dynamic"], BeforeValidator(str.lower)] = Field(
        "static", alias="partitionOverwriteMode"
    )

    @field_validator("codec", mode="before")
    @classmethod
    def _short_codec(cls, given: str) -> str:
        name = given.lower().removeprefix("org.apache.hadoop.io.compress.").removesuffix("codec")
        if name not in _CODECS:
            raise ValueError(f"TensorFlow cannot read '{given}': use gzip, deflate or none")
        return _CODECS[name]

    @field_validator("features", mode="before")
    @classmethod
    def _parse_features(cls, text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            raise ValueError('give JSON, such as {"tags": {"nulls": "drop"}}') from None


class ReadOptions(_Options):
    path: str | None = None
    paths: _Names = ()
    record_type: _RecordType | None = Field(None, alias="recordType")
    columns: _Names = ()
    scan_all: bool = Field(False, alias="scanAll")
    names: str = Field("*", alias="pathGlobFilter")
    base: str | None = Field(None, alias="basePath")
    split: str | None = None
    start: str | None = None
    end: str | None = None
    # Jobs written for the connector pass these. The codec is always found, and so are all folders.
    codec: str | None = None
    is_recursive: bool = Field(True, alias="recursiveFileLookup")

    @property
    def all_paths(self) -> list[str]:
        if not (paths := [*filter(None, [self.path]), *self.paths]):
            raise PipelineError("give `load` a folder, a file or a pattern")
        return paths
