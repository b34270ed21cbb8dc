"""A Delta table's live files. `deltalake` replays the log, from a copy that fsspec fetches.

So the table is reached with the same credentials as any other input, and on any file system.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.dataset.storage import Location, as_os_errors, overlapped
from shardmill.errors import InputError, require
from shardmill.kernels.arrays import single_chunk
from shardmill.kernels.jit import Flags
from shardmill.sources.delta_file import DeltaFile, located, physical_name
from shardmill.sources.faults import BadFile

LOG = "_delta_log"
_READER_VERSION = 3
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantShredding", "variantType"),
}
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\.(.+\.)?(parquet|json))")
_V2_CHECKPOINT = re.compile(r"\d{20}\.checkpoint\.(?!\d{10}\.).*")


@dataclass(frozen=True)
class DeltaTable:
    """One version of a table."""

    root: Location
    schema: pa.Schema
    mapping: str
    partitions: dict[str, pa.Array]
    """The values of each partition column, with one for each file."""
    files: pa.RecordBatch

    @classmethod
    def latest(cls, root: Location) -> DeltaTable:
        require("deltalake", "delta")
        with tempfile.TemporaryDirectory() as folder:
            _fetch_log(root / LOG, Path(folder, LOG))
            try:
                return cls._replay(root, folder)
            except Exception as error:  # It raises plain ones too.
                problem = str(error).partition("\n")[0].replace(folder, str(root))
                raise _unreadable(root, problem) from None

    @classmethod
    def _replay(cls, root: Location, copy: str) -> DeltaTable:
        import deltalake

        table = deltalake.DeltaTable(copy)
        protocol, metadata = table.protocol(), table.metadata()
        features = {name.removesuffix("-preview") for name in protocol.reader_features or ()}
        if protocol.min_reader_version > _READER_VERSION:
            raise ValueError(f"it needs a reader of version {protocol.min_reader_version}")
        if unknown := sorted(features - _FEATURES):
            raise ValueError(f"it uses the feature {' and '.join(unknown)}")
        can_map = protocol.min_reader_version == 2 or "columnMapping" in features
        mode = metadata.configuration.get("delta.columnMapping.mode") if can_map else None
        actions = pa.table(table.get_add_actions())
        files = pa.record_batch(list(map(single_chunk, actions.columns)), actions.column_names)
        schema = pa.schema(table.schema().to_arrow())
        partitions = {
            name: files["partition"].field(name)
            if len(files)
            else pa.nulls(0, schema.field(name).type)
            for name in metadata.partition_columns
        }
        return cls(root, schema, (mode or "none").lower(), partitions, files)

    def entries(self, is_wanted: Flags) -> dict[Location, dict[str, Any]]:
        """Some files, as a listing gives them. A file never changes, but its deleted rows do."""
        files, entries = self.files.filter(is_wanted), {}
        partitions = {name: values.filter(is_wanted) for name, values in self.partitions.items()}
        names = {"path", "size_bytes", "deletion_vector"}.intersection(files.schema.names)
        for index, file in enumerate(files.select(list(names)).to_pylist()):
            vector = file.get("deletion_vector")
            try:
                location = located(self.root, file["path"])
            except BadFile as problem:
                raise InputError(f"{self.root} {problem}") from None
            entries[location] = {
                "size": file["size_bytes"],
                "etag": f"{vector['pathOrInlineDv']}@{vector['offset']}" if vector else "",
                "given": {name: values[index] for name, values in partitions.items()},
                "delta": DeltaFile(self.root, self.schema, self.mapping, vector),
            }
        return entries

    def bounds(self, steps: list[str]) -> list[pa.Array] | None:
        """Each file's least and greatest value on a path of fields, and its number of nulls."""
        if len(steps) == 1 and (values := self.partitions.get(steps[0])) is not None:
            return [values, values, values.is_null().cast(pa.int64())]
        with suppress(KeyError, AttributeError):  # The log has statistics of some columns only.
            kind, columns = self.schema, [self.files[n] for n in ("min", "max", "null_count")]
            for step in steps:
                field = kind.field(step)
                kind, name = field.type, physical_name(field, self.mapping)
                columns = [_child(column, name) for column in columns]
            return columns
        return None


def _child(structs: pa.Array, name: str) -> pa.Array:
    return dict(zip(structs.type.names, structs.flatten(), strict=True))[name]


def _unreadable(root: Location, problem: str) -> InputError:
    return InputError(
        f"cannot read the Delta table {root}: {problem.rstrip('.')}. If Spark can, name it in "
        f"`source.table`, as delta.`{root}`"
    )


def _fetch_log(log: Location, copy: Path) -> None:
    """The last checkpoint, and the commits since."""

    def fetch(name: str) -> None:
        with as_os_errors():
            log.fs.get_file(str(log / name), str(copy / name))

    (copy / "_sidecars").mkdir(parents=True)
    first = 0
    with suppress(FileNotFoundError, KeyError, TypeError, ValueError):  # It is only a hint.
        first = int(json.loads((log / "_last_checkpoint").read())["version"])
    versions = {name: int(m[1]) for name in log.entries() if (m := _LOG_FILE.fullmatch(name))}
    if not any("checkpoint" in name and versions[name] == first for name in versions):
        first = 0
    names = [name for name, version in versions.items() if version >= first]
    overlapped(fetch, names)
    try:
        sidecars = {
            n for name in filter(_V2_CHECKPOINT.match, names) for n in _sidecars(copy / name)
        }
    except (ValueError, pa.ArrowException) as error:
        raise _unreadable(log.parent, f"a checkpoint is damaged: {error}") from None
    overlapped(fetch, (f"_sidecars/{name}" for name in sidecars))


def _sidecars(checkpoint: Path) -> Iterator[str]:
    """The names of the files that hold the rest of a checkpoint."""
    if checkpoint.suffix == ".json":
        with checkpoint.open("rb") as lines:
            actions = [json.loads(line).get("sidecar") for line in lines if b'"sidecar"' in line]
    else:
        table = pq.ParquetFile(checkpoint).read(["sidecar"])
        actions = table["sidecar"].drop_null().to_pylist() if table.num_columns else []
    return (action["path"].rpartition("/")[2] for action in actions if action)
