"""From some paths to a proposal: sample the logs, and guess each column."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.dataset.storage import Location
from shardmill.errors import InputError
from shardmill.infer.columns import Guesses, Node, guess_arrow, guess_json
from shardmill.infer.examples import add_example_features, add_metadata_features
from shardmill.infer.proposal import Proposal
from shardmill.kernels.arrays import Strings, single_chunk
from shardmill.schema.feature import Column, batch_rows
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request, fold
from shardmill.sources.faults import Report
from shardmill.sources.formats import Columns
from shardmill.sources.json_values import Json, pick_members
from shardmill.sources.listing import list_inputs
from shardmill.sources.reader import can_be_cut, format_of, read_split, readable
from shardmill.sources.splits import FileSplit, InputFile, plan_tasks

_SAMPLED_SPLITS, _SAMPLE_BYTES = 32, 96 << 20


def propose(paths: Sequence[str], **keys: Any) -> Proposal:
    """`keys` are those of a source that the user has already given."""
    schemas = [Location.of(path) for path in paths if path.endswith(".pbtxt")]
    logs = [str(Location.of(path)) for path in paths if not path.endswith(".pbtxt")]
    proposal = Proposal(_name_of((logs or paths)[0]), "a TensorFlow Metadata schema")
    proposal.source = ({"path": logs if len(logs) > 1 else logs[0]} if logs else {}) | keys
    if schemas:
        add_metadata_features(proposal, schemas[0].read().decode(errors="replace"), str(schemas[0]))
        proposal.notes += [] if logs else ["Add `source: {path: ...}`, or pass --input."]
    else:
        source = Source(path=[re.sub(r"\{date[^}]*\}", "*", path) for path in logs], **keys)
        _from_logs(proposal, source, list_inputs(source, None))
    if not proposal.features:
        raise InputError(f"found no column in {', '.join(paths)}")
    return proposal


def _from_logs(proposal: Proposal, source: Source, files: list[InputFile]) -> None:
    if len(formats := {file.format for file in files}) > 1:
        raise InputError(f"the logs mix {' and '.join(sorted(formats))}: give one kind of file")
    if not all(map(source.format_name, source.path)):
        proposal.source["format"] = files[0].format  # A RequestEncoder may not see the files.
    splits = [
        split for task in plan_tasks(files, partial(can_be_cut, source, [])) for split in task
    ]
    chosen = np.unique(np.linspace(0, len(splits) - 1, _SAMPLED_SPLITS).astype(int))
    splits = [splits[index] for index in chosen]
    headers = [_columns_of(split.file, source) for split in splits]
    proposal.source |= {key: value for _, keys in headers for key, value in keys.items()}
    source = source.replace(**proposal.source | {"path": source.path})
    if source.columns:
        proposal.notes.append("The logs have no header: rename the columns here and below.")
    spellings = {fold(name): name for names, _ in reversed(headers) for name in names}
    names = list(dict.fromkeys(spellings[fold(name)] for names, _ in headers for name in names))
    batches = [batch for split in splits for batch in _sample(split, source, names, len(splits))]

    count = sum(map(len, batches))
    kept = [np.flatnonzero(batch.faults.kept) for batch in batches]
    reasons = (reason for batch in batches for reason in batch.faults.table()["reason"])
    proposal.unreadable_because = str(next(reasons, ""))
    if 2 * sum(map(len, kept)) <= count:
        reason = proposal.unreadable_because or "it has none"
        raise InputError(f"cannot read the rows of {source.describe(None)}: {reason}")
    proposal.basis, proposal.unreadable = f"{count:,} rows", 1 - sum(map(len, kept)) / count
    if raw_rows := format_of(files[0]).raw_rows:
        raw = pa.concat_arrays([batch.raw(rows) for batch, rows in zip(batches, kept, strict=True)])
        if raw_rows == "example":
            add_example_features(proposal, Strings.of(raw).spans())
        else:
            objects = Json.parse(raw, Report.unheeded(len(raw)), "")
            members = pick_members(objects, [n for n in objects.member_names(most=None) if n])[0]
            for name, values in members.items():
                _add(proposal, guess_json(values, Node(name), source), {})
    for name in (name for name in names if name not in proposal.features):
        parts = [
            pa.table(
                {name: batch.columns[name].take(rows) if batch.has(name) else pa.nulls(len(rows))}
            )
            for batch, rows in zip(batches, kept, strict=True)
        ]
        is_in_all = all(batch.has(name) for batch in batches if len(batch))
        optional = {} if is_in_all else {"optional": True}
        typed = any(name in batch.typed for batch in batches)
        _add(proposal, guess_arrow(_joined(parts, name), Node(name), source, typed), optional)


def _columns_of(file: InputFile, source: Source) -> Columns:
    with readable(file, source):
        names, keys = format_of(file).columns(file, source)
    return [*names, *(name for name in file.partitions if name not in names)], keys


def _sample(split: FileSplit, source: Source, names: list[str], splits: int) -> Iterator[Batch]:
    requests = [Request(name, Column(type="string", optional=True), "") for name in names]
    budget = _SAMPLE_BYTES // splits
    most_rows = batch_rows(request.column for request in requests)
    with closing(read_split(split, source, requests, most_rows, budget // 4)) as batches:
        for batch in batches:
            yield batch
            budget -= sum(getattr(values, "nbytes", 0) for values in batch.columns.values())
            if min(budget, _SAMPLE_BYTES // splits - batch.consumed) <= 0:
                return


def _joined(parts: list[pa.Table], name: str) -> pa.Array:
    try:
        return single_chunk(pa.concat_tables(parts, promote_options="permissive")[name])
    except pa.ArrowException as error:
        raise InputError(f"the files disagree about '{name}': {error}") from None


def _add(proposal: Proposal, guesses: Guesses, more_keys: dict[str, Any]) -> None:
    for node, guess in guesses:
        name = node.path.replace(".", "_") + (f"_{node.entries}" if node.entries else "")
        while name in proposal.features:
            name += "_"
        guess.keys |= ({} if name == node.path else {"from": node.path}) | more_keys
        proposal.features[name] = guess


def _name_of(path: str) -> str:
    folders = (re.split(r"[.*?{\[]", part)[0] for part in reversed(path.split("/")))
    return next((name for name in folders if re.match(r"[^\W\d][^=]*$", name)), "logs")
