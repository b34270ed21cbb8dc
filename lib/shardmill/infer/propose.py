"""From some paths to a proposal: sample the logs, and guess each column."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.conform.conformer import Conformer
from shardmill.conform.cursor import plain
from shardmill.dataset.storage import Location
from shardmill.errors import InputError
from shardmill.infer.columns import (
    Gaps,
    Guesses,
    as_json,
    guess_json,
    guess_typed,
    guess_undeclared,
    members_of,
)
from shardmill.infer.examples import add_example_features, add_metadata_features
from shardmill.infer.proposal import Guess, Proposal
from shardmill.infer.sample import Logs, look_into, read_sample
from shardmill.kernels.arrays import Strings, single_chunk
from shardmill.schema.feature import Column
from shardmill.schema.paths import Node, path_of
from shardmill.schema.pipeline import Pipeline
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.faults import Report
from shardmill.sources.json_values import Json
from shardmill.sources.listing import NoInput

_MOST_KEYS = 10_000


def propose(paths: Sequence[str], **keys: Any) -> Proposal:
    """`keys` are those of a source that the user has already given."""
    schemas = [Location.of(path) for path in paths if path.endswith(".pbtxt")]
    logs = [str(Location.of(path)) for path in paths if not path.endswith(".pbtxt")]
    proposal = Proposal(_name_of((logs or paths)[0]), "a TensorFlow Metadata schema")
    proposal.source = ({"path": logs if len(logs) > 1 else logs[0]} if logs else {}) | keys
    given = Source(path=[re.sub(r"\{date[^}]*\}", "*", path) for path in logs], **keys)
    if schemas:
        add_metadata_features(proposal, schemas[0].read().decode(errors="replace"), str(schemas[0]))
        proposal.notes += [] if logs else ["Add `source: {path: ...}`, or pass --input."]
        with suppress(NoInput):  # The schema is enough, before there are any logs.
            proposal.source |= look_into(given).keys if logs else {}
    else:
        _from_logs(proposal, look_into(given))
    if not proposal.features:
        raise InputError(f"found no column in {', '.join(paths)}")
    return proposal


def _from_logs(proposal: Proposal, logs: Logs) -> None:
    proposal.source |= logs.keys
    anything = Column(type="string", optional=True)
    batches = list(read_sample(logs, [Request(path_of([n]), anything, "") for n in logs.columns]))
    _note_rejects(proposal, logs, iter(batches))
    if logs.format.raw_rows == "example":
        add_example_features(proposal, Strings.of(_raw_rows(batches)).spans())
    _add_columns(proposal, logs, [batch for batch in batches if batch.faults.kept.any()])
    batches.clear()
    if logs.source.columns:
        proposal.notes.append("The logs have no header: rename the columns here and below.")
    elif logs.has_header and all(g.keys["type"] == "string" for g in proposal.features.values()):
        proposal.notes.append("The first line was taken for the header. If it is data, list the")
        proposal.notes.append("columns' names as `source.columns`.")
    if proposal.features:
        _note_rejects(proposal, logs, _conformed(proposal, logs))


def _note_rejects(proposal: Proposal, logs: Logs, batches: Iterator[Batch]) -> None:
    count, kept, reason, example = 0, 0, "", ""
    for batch in batches:
        count, kept = count + len(batch), kept + int(batch.faults.kept.sum())
        for fault in batch.faults.table()[: int(not reason)].to_pylist():
            reason = f"'{fault['feature']}' " * bool(fault["feature"]) + fault["reason"]
            raw = batch.raw(np.array([fault["row"]]))[0].as_py()[:80].decode(errors="replace")
            example = f" (the first is {raw!r})"
    if 2 * kept <= count:
        where = logs.source.describe(None)
        none = (
            "it has none" + " below its header. If it is no table, pass --pattern" * logs.has_header
        )
        raise InputError(f"cannot read the rows of {where}: {reason or none}{example}")
    proposal.basis = f"{count:,} rows"
    proposal.unreadable, proposal.unreadable_because = 1 - kept / count, reason


def _conformed(proposal: Proposal, logs: Logs) -> Iterator[Batch]:
    """The sample again, with the verdicts that `ingest` will give under the proposal."""
    features = {name: guess.keys for name, guess in proposal.features.items()}
    pipeline = Pipeline(source=logs.source, features=features, output={"record": proposal.record})
    conformer = Conformer(pipeline, pipeline.features)
    for batch in read_sample(logs, conformer.requests):
        if len(batch):
            conformer(batch)
            yield batch


def _raw_rows(batches: list[Batch]) -> pa.Array:
    return pa.concat_arrays([batch.raw(np.flatnonzero(batch.faults.kept)) for batch in batches])


def _add_columns(proposal: Proposal, logs: Logs, batches: list[Batch]) -> None:
    guessed: dict[str, list[tuple[Node, Guess]]] = {}
    if logs.format.raw_rows == "json":
        raw = _raw_rows(batches)
        objects = Json.parse(raw, Report.unheeded(len(raw)), "")
        if len(names := objects.member_names(most=None)) > _MOST_KEYS:
            raise InputError(
                f"the objects in {logs.source.describe(None)} have more than {_MOST_KEYS:,} "
                "different keys, so those are data: put them under one key, as a map"
            )
        for name, values in members_of(objects, names):
            guessed[name] = list(guess_json(values, Node.of(name), logs.source, Gaps()))
    for name in logs.columns:
        if name in logs.known:
            guessed[name] = [(Node.of(name), Guess(dict(logs.known[name])))]
        elif name not in proposal.features and _is_scalar(guessed.get(name, [])):
            # Where rows name their own columns, a folder's value fills in for those that lack it.
            guessed[name] = list(_guess_column(name, logs, batches))
    for name, guesses in guessed.items():
        for node, guess in guesses:
            feature = node.free_name(guessed, proposal.features)
            guess.keys |= {} if feature == node.path else {"from": node.path_among(guessed)}
            guess.keys |= {"optional": True} if name in logs.optional else {}
            proposal.features[feature] = guess


def _is_scalar(guesses: list[tuple[Node, Guess]]) -> bool:
    return not any(node.words[1:] or node.rank or "format" in g.keys for node, g in guesses)


def _guess_column(name: str, logs: Logs, batches: list[Batch]) -> Guesses:
    parts = [_kept_values(batch, name) for batch in batches]
    node, gaps = Node.of(name), Gaps(name in logs.nullable or name in logs.optional)
    try:
        values = _joined(parts)
    except pa.ArrowException:
        mixed = pa.nulls(int(any(part.null_count for part in parts)))
        return iter([(node, as_json(mixed, node, gaps, "the files disagree about its type"))])
    is_typed = any(name in batch.typed for batch in batches)
    return (guess_typed if is_typed else guess_undeclared)(values, node, logs.source, gaps)


def _kept_values(batch: Batch, name: str) -> pa.Array:
    values = batch.columns[name] if batch.has(name) else pa.nulls(len(batch))
    if isinstance(values, Json):
        values = values.texts(Report.unheeded(len(batch)))
    return plain(values if batch.faults.kept.all() else values.filter(batch.faults.kept))


def _joined(parts: list[pa.Array]) -> pa.Array:
    kinds = {part.type for part in parts} - {pa.null()}
    if len(kinds) > 1 and all(pa.types.is_timestamp(k) or pa.types.is_date(k) for k in kinds):
        parts = [part.cast(pa.timestamp("ms"), safe=False) for part in parts]
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts)
    tables = [pa.table({"v": part}) for part in parts]
    return single_chunk(pa.concat_tables(tables, promote_options="permissive")["v"])


def _name_of(path: str) -> str:
    folders = (re.split(r"[.*?{\[]", part)[0] for part in reversed(path.split("/")))
    return next((name for name in folders if re.match(r"[^\W\d][^=]*$", name)), "logs")
