"""The features that a sampled column, of any nesting, comes to."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.casts import is_text
from shardmill.conform.cursor import plain
from shardmill.infer.leaves import guess_leaves, unseen_value
from shardmill.infer.proposal import Guess
from shardmill.kernels.arrays import is_list, is_present
from shardmill.schema.feature import MAX_RANK
from shardmill.schema.source import Source
from shardmill.sources import json_scan as scan
from shardmill.sources.faults import Report
from shardmill.sources.json_values import Json, pick_members

_MOST_FIELDS = 200  # An inner object with more keys than this is taken for a map.
_LIST_SEPARATOR, _LEAST_SEPARATED = "|", 0.1


class Node(NamedTuple):
    """A path into the source's nested values, and the lists that it leads through."""

    path: str
    rank: int = 0
    has_null_lists: bool = False
    entries: str | None = None

    def field(self, name: str) -> Node:
        return self._replace(path=f"{self.path}.{name}")

    def inside(self, some_are_null: bool) -> Node:
        has_null_lists = self.has_null_lists or (some_are_null and self.rank > 0)
        return self._replace(rank=self.rank + 1, has_null_lists=has_null_lists)


type Guesses = Iterator[tuple[Node, Guess]]


def guess_json(values: Json, node: Node, source: Source) -> Guesses:
    given, whole, start = values.is_given & ~values.starts_with(scan.N), values, node
    while values.starts_with(scan.OPEN_ARRAY).any() and node.rank < MAX_RANK:
        node, values = node.inside(not given.all()), values.items()[1]
        given = values.is_given & ~values.starts_with(scan.N)
    objects, report = values.starts_with(scan.OPEN_OBJECT), Report.unheeded(len(given))
    if not (objects | values.starts_with(scan.OPEN_ARRAY)).any():
        quoted = bool(given.any() and (values.starts_with(scan.QUOTE) == given).all())
        yield node, _guess(values.texts(report), node, source, quoted)
        return
    names = values.member_names(most=None) if (objects == given).all() else []
    if 0 < len(names) <= _MOST_FIELDS and all(name and "." not in name for name in names):
        for name, members in pick_members(values, names)[0].items():
            yield from guess_json(members, node.field(name), source)
        return
    texts = whole.texts(Report.unheeded(len(whole.starts)), containers=True)
    keys = {"type": "string", "format": "json"} | _nesting_keys(start, texts.null_count > 0, "")
    yield start, Guess(keys, ["kept as JSON text, because its structure varies"])


def guess_arrow(values: pa.Array, node: Node, source: Source, typed: bool) -> Guesses:
    values = plain(values)
    if pa.types.is_map(values.type):
        for entries, items in (("keys", values.keys), ("values", values.items)):
            inner = node.inside(values.null_count > 0)._replace(entries=entries)
            yield from guess_arrow(items, inner, source, typed)
    elif is_list(values.type):
        yield from guess_arrow(values.flatten(), node.inside(values.null_count > 0), source, typed)
    elif pa.types.is_struct(values.type):
        for field, children in zip(values.type, values.flatten(), strict=True):
            yield from guess_arrow(children, node.field(field.name), source, typed)
    else:
        yield node, _guess(values, node, source, quoted=typed and is_text(values))


def _guess(values: pa.Array, node: Node, source: Source, quoted: bool) -> Guess:
    given = values.drop_null()
    guess = guess_leaves(node.path, given, source, quoted=quoted)
    keys = guess.keys
    if keys == {"type": "string"} and not node.rank and _is_separated(given):
        return Guess(keys | {"shape": [None], "separator": _LIST_SEPARATOR})
    missing = 1 - is_present(values).mean() if len(values) else 0
    if "missing" in keys:
        texts = values.cast(pa.large_string())
        missing += pc.mean(pc.is_in(texts, pa.array(keys["missing"], texts.type))).as_py()
    if missing and keys["type"] == "bool":
        keys["type"] = "int64"  # So that the default can differ from both true and false.
    if node.rank > 1 and keys.pop("encoding", None):
        keys["type"], guess.notes = "string", ["text, since float32 would round these numbers"]
    keys |= _nesting_keys(
        node, bool(missing), unseen_value(guess, given, source) if missing else None
    )
    if missing:
        guess.notes.append(f"missing in {missing:.0%}" if missing >= 0.01 else "sometimes missing")
    return guess


def _is_separated(values: pa.Array) -> bool:
    share = pc.mean(pc.match_substring(values, _LIST_SEPARATOR)).as_py() if is_text(values) else 0
    return (share or 0) >= _LEAST_SEPARATED


def _nesting_keys(node: Node, has_nulls: bool, filler: object) -> dict[str, object]:
    if not node.rank:
        return {"default": filler} if has_nulls else {}
    keys: dict[str, object] = {"shape": [None] * node.rank}
    keys |= {"entries": node.entries} if node.entries else {}
    keys |= {"nulls": "fill"} if has_nulls or node.has_null_lists else {}
    return keys | ({"fill": filler} if has_nulls and filler != "" else {})
