"""Any writer's TFRecord files as a table, by their folder's schema or by one inferred from them."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property, reduce
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.dataset.plain import SUCCESS, Contents, check_finished
from shardmill.dataset.storage import Location, as_os_errors
from shardmill.dataset.store import DAY_NAME, Store
from shardmill.errors import InputError, PipelineError
from shardmill.infer.examples import Survey
from shardmill.kernels.arrays import Spans, is_list, list_array, list_parts
from shardmill.records.compression import compression_of, decompressed
from shardmill.records.decode import Decoder, with_defaults
from shardmill.records.examples import MOST_CELLS, DecodeError, Examples, read_column
from shardmill.records.framing import READ_BYTES, read_records, starts_a_record
from shardmill.schema.feature import Column, Feature, batch_rows, lengths_key
from shardmill.schema.model import explained
from shardmill.schema.schema import Schema, arrow_type
from shardmill.schema.source import Source
from shardmill.sources.listing import NoInput, list_inputs
from shardmill.sources.reader import readable
from shardmill.sources.splits import InputFile

BYTES_COLUMN = "byteArray"
"""The connector's name for the one column of records that are read as plain bytes."""
SAMPLE_BYTES = 32 << 20
_SAMPLED_FILES = 64
_NOT_RECORDS = re.compile(r"\.(py|pyc|json|ya?ml|txt|md|pbtxt|crc|idx|index)$")
_IN_A_RUN = re.compile(rf"(.*)/runs/(?:{DAY_NAME})/")
_CHOICES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class Unforeseen(InputError):
    """A record holds more than the schema that was found for it."""


class RecordFiles:
    """The files that some paths, folders or patterns name, as they were when it was made."""

    def __init__(self, paths: Sequence[str], names: str = "*", *, scan_all: bool = False) -> None:
        """Without `scan_all`, the schema of large files is inferred from a sample."""
        listed = {file.location: file for path in paths for file in _listed(path)}
        self.files = [
            file
            for file in listed.values()
            if fnmatch.fnmatchcase(file.location.name, names)
            and not _NOT_RECORDS.search(file.location.name)
        ]
        folders = {file.location.parent for file in self.files} or set(map(Location.of, paths))
        self.contents = _shared_contents(folders)
        if not (self.files or any((folder / SUCCESS).exists() for folder in folders)):
            raise _no_records(", ".join(paths))
        self.is_sampled = not (scan_all or sum(f.size for f in self.files) <= SAMPLE_BYTES)

    @property
    def holds_bytes(self) -> bool:
        return self.contents is not None and self.contents.stored is None

    @cached_property
    def survey(self) -> Survey:
        survey, files = Survey(), self.files
        if self.is_sampled:  # The first and the last, and others evenly between them.
            steps = range(_SAMPLED_FILES)
            files = [files[at] for at in sorted({n * (len(files) - 1) // steps[-1] for n in steps})]
        for file in files:
            left = SAMPLE_BYTES // len(files)
            with _naming(file):
                for block in records_of(file, min(left, READ_BYTES) or READ_BYTES):
                    survey.add(block)
                    if survey.is_damaged:
                        raise DecodeError("a record is not a valid Example")
                    if self.is_sampled and (left := left - len(block.data)) <= 0:
                        break
        return survey

    def schema(self) -> Schema:
        """For a feature spec."""
        if self.contents and self.contents.stored:
            return self.contents.stored
        if self.holds_bytes or not self.survey.usages:
            raise InputError("the records hold no features, so they have no spec")
        for key, usage in self.survey.usages.items():
            if usage.is_mixed:
                forms = sorted(usage.kinds) if len(usage.kinds) > 1 else ["context", "steps"]
                raise InputError(
                    f"'{key}' is stored as {' and as '.join(forms)}, and no spec "
                    "parses both: rewrite the files with `shardmill init` and `shardmill ingest`"
                )
        features = {key: self.survey.feature_keys(key) for key in sorted(self.survey.usages)}
        with explained("the records have no spec"):
            return Schema.model_validate({"features": features, "record": self.survey.record})

    def columns(self) -> dict[str, Column]:
        """For reading rows. As in the connector, a feature list is a list of lists."""
        if self.contents and self.contents.stored:
            return dict(self.contents.stored.features)
        if not self.survey.usages:
            raise InputError("the records hold no features to take a schema from")
        return {
            key: Column(
                type="float64" if usage.kinds == {"int64", "float"} else usage.type,
                shape=(None,) * (2 if usage.stepped else usage.has_several),
            )
            for key, usage in sorted(self.survey.usages.items())
        }

    def partitions(self, base: str | None = None) -> dict[str, pa.DataType]:
        """The columns that the `key=value` folders stand for, below `base` or else the paths."""
        known = self.contents.partitions if self.contents else {}
        texts: dict[str, set[str | None]] = {}
        for file in self.files:
            below = (
                file.location.path.removeprefix(Location.of(base).path) if base else file.relative
            )
            depth = sum("=" in folder for folder in below.split("/")[:-1])
            for key, text in list(file.partitions.items())[-depth:] if depth else ():
                texts.setdefault(key, set()).add(text)
        return {
            key: pa.type_for_alias(known[key]) if key in known else _partition_type(texts[key])
            for key in (texts if self.files else known)
        }


def records_of(file: InputFile, read_bytes: int = READ_BYTES) -> Iterator[Spans]:
    with readable(file, Source()), as_os_errors(), file.open() as stream:
        yield from read_records(decompressed(stream, codec_of(file, stream)), read_bytes)


def codec_of(file: InputFile, stream: BinaryIO) -> str:
    """TensorFlow's writers do not put it in the file's name, so the file's start decides."""
    start = stream.read(1 << 14)
    stream.seek(0)
    if starts_a_record(start):
        return "none"
    return file.compression if file.compression != "none" else compression_of(start)


def read_rows(
    file: InputFile,
    columns: Mapping[str, Column] | None,
    partitions: Mapping[str, pa.DataType],
    *,
    are_all: bool,
) -> Iterator[dict[str, pa.Array]]:
    """What a record lacks is null. With no `columns`, each record is one value of bytes.

    If the columns `are_all` that the records should have, any other key is an error.
    """
    with _naming(file):
        folders = {
            key: _partition_value(key, file.partitions.get(key), kind)
            for key, kind in partitions.items()
        }
        flat = _FlatDecoder(columns or {})
        keys = [*flat.keys, *folders] + [
            key
            for name, column in (columns or {}).items()
            for key in (name, *(lengths_key(name, d) for d in range(1, len(column.shape))))
        ]
        size = min(batch_rows((columns or {}).values()), MOST_CELLS // (len(keys) + 1) + 1)
        for records in (part for block in records_of(file) for part in block.slices(size)):
            if columns is None:
                rows = {BYTES_COLUMN: records.gather().to_arrow()}
            else:
                examples = Examples(records, keys)
                examples.check()
                if are_all and (others := examples.other_keys()):
                    raise Unforeseen(f"{file.location} has the key '{others[0]}' too")
                rows = flat.columns(examples)
                rows = {
                    name: rows[name] if name in rows else _column(file, examples, name, column)
                    for name, column in columns.items()
                }
            yield rows | {key: pa.repeat(value, records.size) for key, value in folders.items()}


class _FlatDecoder(Decoder):
    """Reads plain scalars and lists all in one call, if the records hold just those."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        types = {"float64": "float32"}  # Records with integers among the floats go the slow way.
        features = {
            name: Feature(type=types.get(c.type, c.type), shape=c.shape, nullable=not c.shape)
            for name, c in columns.items()
            if c.shape in ((), (None,))
            and not (isinstance(c, Feature) and (c.encoding or c.default is not None))
        }
        self.keys = list(features)
        """The keys of the Examples must start with these."""
        if features:
            super().__init__(Schema.model_construct(features=features))

    def columns(self, examples: Examples) -> dict[str, pa.Array]:
        if not self.keys or any(map(examples.is_stepped, self.keys)):
            return {}
        count, (starts, ends) = len(examples.damaged), examples.features
        try:
            columns, _ = self._flat_columns(examples, np.ones(count, np.int64))
        except DecodeError:
            return {}
        for index, (name, values) in enumerate(columns.items()):
            if is_list(values.type):  # A missing list is null here, and not empty.
                present = ends[index, :count] > starts[index, :count]
                columns[name] = list_array(*list_parts(values), present)
        return columns


def _column(file: InputFile, examples: Examples, name: str, column: Column) -> pa.Array:
    feature = column if isinstance(column, Feature) else None
    values, unfit = read_column(examples, name, column, raw=bool(feature and feature.encoding))
    examples.check()
    leaves = values
    for _ in column.shape:
        leaves = leaves.flatten()
    is_text = leaves.type == pa.large_binary()
    if not unfit.any() and (is_text == (column.dtype.kind == "O") or not len(leaves)):
        with suppress(pa.ArrowInvalid):  # The cast checks UTF-8, and that no number is changed.
            values = values.cast(arrow_type(column))
            if feature and feature.default is not None:
                return with_defaults(values, feature)
            return values
    wanted = "a list of " * len(column.shape) + ("" if column.shape else "one ") + column.type
    raise Unforeseen(f"{file.location} has a record whose '{name}' is not {wanted}")


@contextmanager
def _naming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        raise InputError(f"cannot read {file.location}: {error}") from None


def _listed(path: str) -> list[InputFile]:
    if choices := _CHOICES.search(path):  # Hadoop's patterns have {a,b}.
        before, after = path[: choices.start()], path[choices.end() :]
        patterns = [before + choice + after for choice in choices[1].split(",")]
        return [file for pattern in patterns for file in _listed(pattern)]
    try:
        files = list_inputs(Source(path=path, format="tfrecord"), None)
    except NoInput:
        if not Location.of(path).exists():
            raise _no_records(path) from None
        return []
    if [file.location for file in files] != [Location.of(path)]:
        for root in {m[1] for file in files if (m := _IN_A_RUN.match(file.location.uri))}:
            if Store(root).versions():
                raise InputError(
                    f"{path} reaches into the dataset {Location.of(root)}, whose folders may also "
                    "hold replaced rows: give the dataset's own folder"
                )
    return files


def _no_records(path: str) -> InputError:
    return InputError(
        f"there is no dataset and no TFRecord file at {path}: give TFRecord files, or the folder "
        "that `output.path` names after `shardmill ingest` has built it"
    )


def _shared_contents(folders: Iterable[Location]) -> Contents | None:
    """What the folders' schema files say, if each has one and they agree."""

    @cache
    def contents_of(folder: Location) -> Contents | None:
        if contents := Contents.of(folder):
            check_finished(folder)
            return contents
        with suppress(OSError):  # Credentials need not reach above the folder.
            if "=" in folder.name:
                return contents_of(folder.parent)
            if (above := Contents.of(folder.parent)) and folder.name in above.splits:
                return contents_of(folder.parent)
        return None

    found = [contents_of(folder) for folder in sorted(folders, key=str)]
    known = list({id(contents): contents for contents in found if contents}.values())
    if None in found or any(contents.layout != known[0].layout for contents in known):
        return None
    return reduce(Contents.merged, known)


def _partition_type(texts: set[str | None]) -> pa.DataType:
    """Only where no text changes by it: 007 is not the number 7."""
    given = [text for text in texts if text is not None]
    for kind in (pa.int32(), pa.int64(), pa.date32()) if given else ():
        with suppress(pa.ArrowInvalid):
            if pa.array(given).cast(kind).cast(pa.string()).to_pylist() == given:
                return kind
    return pa.string()


def _partition_value(key: str, text: str | None, kind: pa.DataType) -> pa.Scalar:
    try:
        return pa.scalar(text, pa.string()).cast(kind)
    except pa.ArrowException:
        raise PipelineError(f"the folder {key}={text} is no {kind}: read it as a string") from None
