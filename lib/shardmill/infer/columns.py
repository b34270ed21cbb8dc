"""The features that a sampled column, of any nesting, comes to."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.conform.casts import is_text, without_missing
from shardmill.conform.cursor import plain
from shardmill.infer.leaves import guess_declared, guess_texts, unseen_value
from shardmill.infer.proposal import Guess
from shardmill.kernels.arrays import is_list, map_parts
from shardmill.schema.feature import MAX_RANK, Column
from shardmill.schema.paths import Node
from shardmill.schema.source import Source
from shardmill.sources import json_scan as scan
from shardmill.sources import vectors
from shardmill.sources.faults import Report
from shardmill.sources.json_values import Json, pick_members

_MOST_FIELDS = 200  # An inner object with more keys than this is taken for a map.
_MOST_PICKED = 4 << 20
_LIST_SEPARATORS = {"\x02": 0, "|": 0.1}
"""Hive's and the usual one, each with the share of the values that it must be in."""

type Guesses = Iterator[tuple[Node, Guess]]


class Gaps(NamedTuple):
    """What may be missing on the way to some values."""

    values: bool = False
    """The values themselves, or a struct around them."""
    inner_lists: bool = False

    def inside(self, node: Node, items_may_be_null: bool = False) -> Gaps:
        """For the items of the lists at `node`. A missing outermost list is just empty."""
        return Gaps(items_may_be_null, self.inner_lists or (self.values and node.rank > 0))

    def including(self, values: bool) -> Gaps:
        return self._replace(values=self.values or values)


def members_of(objects: Json, names: Sequence[str]) -> Iterator[tuple[str, Json]]:
    """A few at a time, since each takes room for every object."""
    for some in batched(names, max(_MOST_PICKED // (len(objects.starts) + 1), 1), strict=False):
        yield from pick_members(objects, some)[0].items()


def guess_json(values: Json, node: Node, source: Source, gaps: Gaps) -> Guesses:
    given, whole, start = values.is_given & ~values.starts_with(scan.N), values, (node, gaps)
    while values.starts_with(scan.OPEN_ARRAY).any() and node.rank < MAX_RANK:
        gaps = gaps.including(not given.all()).inside(node)
        node, values = node.inside(), values.items()[1]
        given = values.is_given & ~values.starts_with(scan.N)
    objects, report = values.starts_with(scan.OPEN_OBJECT), Report.unheeded(len(given))
    if not (objects | values.starts_with(scan.OPEN_ARRAY)).any():
        quoted = bool(given.any() and (values.starts_with(scan.QUOTE) == given).all())
        yield node, _from_texts(values.texts(report), node, source, gaps, quoted)
        return
    names = values.member_names(most=None) if (objects == given).all() else []
    if 0 < len(names) <= _MOST_FIELDS:
        for name, members in members_of(values, names):
            yield from guess_json(members, node.field(name), source, gaps)
        return
    texts = whole.texts(Report.unheeded(len(whole.starts)), containers=True)
    yield start[0], as_json(texts, *start, "its structure varies")


def guess_undeclared(values: pa.Array, node: Node, source: Source, gaps: Gaps) -> Guesses:
    """For text, or lists of it, from a format that knows no types."""
    if is_list(values.type):
        gaps = gaps.including(values.null_count > 0).inside(node)
        yield from guess_undeclared(values.flatten(), node.inside(), source, gaps)
    else:
        yield node, _from_texts(values.cast(pa.large_string()), node, source, gaps, quoted=False)


def guess_typed(values: pa.Array, node: Node, source: Source, gaps: Gaps) -> Guesses:
    """What the type allows to be null is provided for, whether or not the sample has it."""
    values = plain(values)
    kind, gaps = values.type, gaps.including(values.null_count > 0)
    if problem := _why_not_flattened(kind, node):
        yield node, as_json(values, node, gaps, problem)
    elif vectors.is_vector(kind):
        yield from _guess_vector(values, node, gaps)
    elif pa.types.is_map(kind):
        keys, items = map_parts(values)[1].flatten()
        at_keys, key_gaps = node.entry("keys"), gaps.inside(node)
        if _has_lists(kind.key_type):
            yield at_keys, as_json(keys, at_keys, key_gaps, "these keys hold lists")
        else:
            yield from guess_typed(keys, at_keys, source, key_gaps)
        item_gaps = gaps.inside(node, kind.item_field.nullable)
        yield from guess_typed(items, node.entry("values"), source, item_gaps)
    elif is_list(kind):
        item_gaps = gaps.inside(node, kind.value_field.nullable)
        yield from guess_typed(values.flatten(), node.inside(), source, item_gaps)
    elif pa.types.is_struct(kind):
        for field, children in zip(kind, values.flatten(), strict=True):
            inner = node.field(field.name)
            yield from guess_typed(children, inner, source, gaps.including(field.nullable))
    else:
        guess = guess_declared(node, values.drop_null(), source)
        yield node, _with_gaps(guess, values, node, gaps)


def as_json(values: pa.Array, node: Node, gaps: Gaps, why: str) -> Guess:
    keys = {"type": "string", "format": "json"} | node.keys
    if gaps.including(values.null_count > 0) != Gaps():
        keys |= {"nulls": "fill"} if node.rank else {"nullable": True}
    return Guess(keys, [f"kept as JSON text, because {why}"])


def _why_not_flattened(kind: pa.DataType, node: Node) -> str:
    if node.rank == MAX_RANK and (
        is_list(kind) or pa.types.is_map(kind) or vectors.is_vector(kind)
    ):
        return f"it is more than {MAX_RANK} lists deep"
    if pa.types.is_struct(kind) and len(set(kind.names)) < len(kind.names):
        return "its fields' names repeat"
    if pa.types.is_struct(kind) and not kind.num_fields:
        return "it has no fields"
    return "it has several units" if pa.types.is_interval(kind) else ""


def _has_lists(kind: pa.DataType) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    return is_list(kind) or pa.types.is_map(kind) or any(map(_has_lists, children))


def _guess_vector(values: pa.Array, node: Node, gaps: Gaps) -> Guesses:
    nulls = {"nulls": "fill"} if gaps.inside(node).inner_lists else {}
    if not (node.entries or vectors.are_sparse(values).any()):
        yield node, Guess({"type": "float32"} | node.inside().keys | nulls)
        return
    indices = node.entry("keys")._replace(words=(*node.words, "indices"))
    yield indices, Guess({"type": "int64"} | indices.keys | nulls, ["a sparse vector"])
    yield node.entry("values"), Guess({"type": "float32"} | node.entry("values").keys | nulls)
    size = Guess({"type": "int64"})
    yield node.field("size"), _with_gaps(size, pa.nulls(0), node.field("size"), gaps)


def _from_texts(texts: pa.Array, node: Node, source: Source, gaps: Gaps, quoted: bool) -> Guess:
    given = texts.drop_null()
    guess = guess_texts(node, given, source, quoted=quoted)
    if guess.keys["type"] == "string" and not node.rank and (separator := _separator_of(given)):
        nulls = {"nulls": "fill"} if "missing" in guess.keys else {}
        return Guess(guess.keys | {"shape": [None], "separator": separator} | nulls)
    return _with_gaps(guess, texts, node, gaps)


def _separator_of(texts: pa.Array) -> str | None:
    for separator, least in _LIST_SEPARATORS.items():
        share = pc.mean(pc.match_substring(texts, separator)).as_py()
        if share and share >= least:
            return separator
    return None


def _with_gaps(guess: Guess, values: pa.Array, node: Node, gaps: Gaps) -> Guess:
    """Adds the keys for the shape, and for values that are or may be missing."""
    keys = guess.keys
    if "missing" in keys and is_text(values):
        values = without_missing(values, Column(type="string", missing=keys["missing"]))
    if share := values.null_count / max(len(values), 1):
        guess.notes.append(f"missing in {share:.0%}" if share >= 0.01 else "sometimes missing")
    gaps = gaps.including(share > 0)
    keys |= node.keys
    if not node.rank:
        keys |= {"nullable": True} if gaps.values else {}
    elif gaps != Gaps():
        keys["nulls"] = "fill"
        if keys["type"] == "bool":
            keys["type"] = "int64"  # So that the filler can differ from both true and false.
        if (filler := unseen_value(keys["type"], values.drop_null())) != "":
            keys["fill"] = filler
    return guess
