"""Lists of structs for a transform, put together from the paths that a pipeline declares.

`items[].id` is the field `id` of each element of the list `items`.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

import pyarrow as pa

from shardmill.conform.cursor import ArrowCursor, JsonCursor, Walk, cursor_at
from shardmill.conform.shapes import conform_values
from shardmill.conform.sql import as_sql_type
from shardmill.kernels.arrays import is_present, list_array
from shardmill.kernels.jit import Flags
from shardmill.schema.feature import Column
from shardmill.schema.paths import path_of, steps_of
from shardmill.schema.schema import portable_type
from shardmill.schema.source import Source
from shardmill.sources.batch import Batch, Request
from shardmill.sources.faults import Report
from shardmill.sources.json_values import Json

EACH = "[]"
type Tree = Column | dict[str, Tree]
"""A value, the fields of a struct, or under the one key EACH the elements of a list."""
type _Start = Batch | tuple[pa.Array | Json, int]
"""A batch, or some elements and how many steps of the path lead to them."""

_MOST_NEARBY_NAMES = 2000
_WHOLE = Column(type="json", optional=True)


def marked_steps(path: str) -> list[str]:
    """The names on a path, with EACH after each one that is marked as a list."""
    steps = []
    for step in steps_of(path):
        name = step
        while name.endswith(EACH) and f"`{step}`" not in path:
            name = name.removesuffix(EACH)
        steps += [name, *[EACH] * ((len(step) - len(name)) // len(EACH))]
    return steps


def with_leaf(tree: Tree | None, steps: list[str], column: Column) -> Tree:
    """The first to declare a path decides. What is read both whole and in parts is JSON text."""
    if tree is None:
        return {steps[0]: with_leaf(None, steps[1:], column)} if steps else column
    if isinstance(tree, Column):
        return _WHOLE if steps else tree
    if not steps or (steps[0] == EACH) != (EACH in tree):
        return _WHOLE
    return tree | {steps[0]: with_leaf(tree.get(steps[0]), steps[1:], column)}


def spark_type(tree: Tree) -> pa.DataType:
    if isinstance(tree, Column):
        return as_sql_type(pa.nulls(0, portable_type(tree)), tree).type
    if EACH in tree:
        return pa.list_(spark_type(tree[EACH]))
    return pa.struct({name: spark_type(child) for name, child in tree.items()})


def leaves_of(tree: Tree, path: list[str], rank: int = 0) -> Iterator[Request]:
    """What a reader is asked for: each value as the lists that it lies in."""
    if isinstance(tree, Column):
        column = tree.model_copy(update={"shape": (*[None] * rank, *tree.shape)})
        yield Request(path_of(path), column, "the transform")
        return
    for name, child in tree.items():
        yield from leaves_of(child, path if name == EACH else [*path, name], rank + (name == EACH))


def only_found(tree: Tree, path: list[str], found: Set[str], nearby: Set[str]) -> Tree:
    """Without the fields that no row has, which may be mistakes or made by the transform."""
    if isinstance(tree, Column):
        return tree
    if EACH in tree:
        return {EACH: only_found(tree[EACH], path, found, nearby)}
    kept = {
        name: only_found(child, [*path, name], found, nearby)
        for name, child in tree.items()
        if path_of([*path, name]) in found
    }
    others = sorted(name for name in nearby if name.startswith(".".join([*path, ""])))
    if others and not kept:
        raise next(leaves_of(tree, path)).not_found("the input", others)
    return kept or tree  # With no elements, nothing tells.


@dataclass
class ListReader:
    """Reads lists as their trees say, and remembers which paths it has met."""

    source: Source
    lists: Mapping[str, Tree]
    """By their paths."""
    found: set[str] = field(default_factory=set)
    nearby: set[str] = field(default_factory=set)

    @property
    def requests(self) -> list[Request]:
        return [
            leaf for path, tree in self.lists.items() for leaf in leaves_of(tree, steps_of(path))
        ]

    def __call__(self, batch: Batch) -> dict[str, pa.Array]:
        """As a Conformer does. A fault in one element rejects its whole row."""
        return {
            path: self._read(tree, steps_of(path), batch, Report(batch.faults))
            for path, tree in self.lists.items()
        }

    def _read(self, tree: Tree, path: list[str], start: _Start, report: Report) -> pa.Array:
        name, walk = path_of(path), Walk(path, tree if isinstance(tree, Column) else _WHOLE)
        report = Report(report.faults, name, report.levels)
        cursor = _cursor(start, walk, report)
        if isinstance(tree, Column):
            values = as_sql_type(conform_values(cursor, tree, self.source), tree)
        elif EACH in tree:
            offsets, elements = cursor.elements()
            items = self._read(tree[EACH], path, (elements, len(path)), report.within(offsets))
            values = list_array(offsets, items, _has_value(cursor.values))
        else:
            fields = [self._read(child, [*path, key], start, report) for key, child in tree.items()]
            absent = pa.array(~_has_value(cursor.values))
            values = pa.StructArray.from_arrays(fields, list(tree), mask=absent)
        if walk.arrived:
            self.found.add(name)
        elif name not in self.found and len(self.nearby) < _MOST_NEARBY_NAMES:
            self.nearby.update(*(names() for names in walk.nearby))
        return values


def _cursor(start: _Start, walk: Walk, report: Report) -> ArrowCursor | JsonCursor:
    if isinstance(start, Batch):
        return cursor_at(Request(path_of(walk.path), None, ""), walk, start, report)
    values, depth = start
    if isinstance(values, Json):
        return JsonCursor(values, depth, walk, report)
    return ArrowCursor(values, depth, walk, report)


def _has_value(values: pa.Array | Json) -> Flags:
    return values.has_value if isinstance(values, Json) else is_present(values)
