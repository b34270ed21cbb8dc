"""The features that a Spark schema comes to. It reads the schema's JSON, so it needs no Spark."""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from shardmill.errors import PipelineError, suggest
from shardmill.schema.feature import MAX_RANK, Feature
from shardmill.schema.model import explained
from shardmill.schema.paths import Node, roots_of, steps_of
from shardmill.schema.source import Explode, Source

type Keys = dict[str, Any]
type Adjustment = Feature | Keys | str | None
"""Keys that adjust a column's feature or add one. None leaves a column out."""

_TYPES = {
    r"byte|short|integer|long|decimal\(\d+,0\)": "int64",
    r"float|double|decimal\(.*": "float32",
    r"string.*|(var)?char\(.*|variant|void|time(\(\d\))?": "string",
    r"binary": "bytes",
    r"boolean": "bool",
    r"date|timestamp(_ntz|_ltz)?(\(\d\))?": "timestamp",
}
_WAYS_OUT = {
    r"interval .*": "cast it to bigint, which counts its last unit",
    r"geo(metry|graphy).*": "take its bytes with st_asbinary",
}


class _Leaf(NamedTuple):
    """Values of one type, somewhere in a column."""

    node: Node
    type: str = ""
    nullable: bool = False
    is_vector: bool = False
    problem: str = ""
    path: str = ""

    @property
    def keys(self) -> Keys:
        nullable = {"nullable": True} if self.nullable and not self.node.rank else {}
        return {"type": self.type, "from": self.path} | self.node.keys | nullable

    def lies_in(self, path: str) -> bool:
        return path in (self.path, self.node.fields[0]) or f"{self.node.path}.".startswith(
            f"{path}."
        )


def feature_keys(
    schema: Any, given: Mapping[str, Adjustment] = {}, source: Any = None
) -> dict[str, Keys | Feature]:
    """The `features` of a pipeline that stores every column of a StructType."""
    if not hasattr(schema, "fields") or not hasattr(schema, "jsonValue"):
        raise PipelineError(f"give a StructType, such as df.schema, not {type(schema).__name__}")
    if not isinstance(given, Mapping) or not all(
        isinstance(keys, Feature | dict | str | None) for keys in given.values()
    ):
        raise PipelineError('features: give keys by name, as {"clicked": {"role": "label"}}')
    with explained("invalid source"):
        explode = Source.model_validate(source or {}).explode
    fields = schema.jsonValue()["fields"]
    leaves = _named_leaves(_exploded(fields, explode) if explode else fields)
    adjusted = {name: _as_keys(keys) for name, keys in given.items() if keys is not None}
    dropped = [name for name in given if name not in adjusted]
    for name in dropped:
        if name not in leaves and not any(leaf.lies_in(name) for leaf in leaves.values()):
            raise PipelineError(f"features.{name}: there is no such column.{suggest(name, leaves)}")
    # A label that is read under another name must not stay behind as an input.
    gone = [*dropped, *(keys["from"] for keys in adjusted.values() if keys.get("from"))]
    kept = {
        name: leaf
        for name, leaf in leaves.items()
        if name in adjusted or not (name in dropped or any(map(leaf.lies_in, gone)))
    }
    problems = [
        f"  {leaf.node.path}: {leaf.problem}"
        for name, leaf in kept.items()
        if leaf.problem and not adjusted.get(name, {}).keys() & {"from", "expr"}
    ]
    if problems:
        heading = "these columns cannot be stored as they are:"
        way = 'To leave one out, drop it from the DataFrame or pass features={"NAME": None}.'
        raise PipelineError("\n".join([heading, *dict.fromkeys(problems), way]))
    return {
        name: keys
        if isinstance(keys := given.get(name), Feature)
        else _merged(name, leaves, adjusted.get(name, {}))
        for name in kept | adjusted
    }


def _exploded(fields: list[Keys], explode: Explode) -> list[Keys]:
    """The columns once each list has given way to its element."""
    fields = copy.deepcopy(fields)
    for path in explode.column:
        field = _field_at(fields, path)
        kind = field["type"]
        if isinstance(kind, dict) and kind["type"] == "array":
            field.update(type=kind["elementType"], nullable=kind["containsNull"])
        elif not str(kind).startswith(("string", "varchar", "variant")):
            raise PipelineError(f"source.explode: the column '{path}' is not an array")
    position = {"name": explode.position, "type": "long", "nullable": False}
    others = [field for field in fields if field["name"] != explode.position]
    return [*others, position] if explode.position else fields


def _field_at(fields: list[Keys], path: str) -> Keys:
    names = {field["name"] for field in fields}
    root = next((root for root in roots_of(path) if root in names), path)
    kind: Any = {"type": "struct", "fields": fields}
    for step in [root, *steps_of(path)[root.count(".") + 1 :]]:
        inner = kind.get("fields", ()) if isinstance(kind, dict) else ()
        known: dict[str, Keys] = {field["name"]: field for field in inner}
        if step not in known:
            raise PipelineError(
                f"source.explode: '{path}' is neither a column nor a field of a struct."
                + suggest(step, known)
            )
        kind = known[step]["type"]
    return known[step]


def _as_keys(given: Feature | Keys | str) -> Keys:
    if isinstance(given, str):
        return {"type": given}
    keys = given.to_dict() if isinstance(given, Feature) else given
    return {"from" if key == "from_" else key: value for key, value in keys.items()}


def _merged(name: str, leaves: Mapping[str, _Leaf], given: Keys) -> Keys:
    leaf = None if "expr" in given else _read_by(name, leaves, given)
    if leaf is None and "type" not in given:
        column = given.get("from", name)
        hint = "" if "expr" in given else f", or name a column.{suggest(column, leaves)}"
        raise PipelineError(f"features.{name}: give it a `type`{hint}")
    keys = leaf.keys if leaf else {}
    if given.get("role", "input") != "input" or given.keys() & {"default", "shape"}:
        keys.pop("nullable", None)
    if given.get("role") == "weight":
        keys["type"] = "float32"
    if leaf and leaf.is_vector and given.get("entries") == "keys":
        keys["type"] = "int64"
    return {key: value for key, value in (keys | given).items() if (key, value) != ("from", name)}


def _read_by(name: str, leaves: Mapping[str, _Leaf], given: Keys) -> _Leaf | None:
    if "from" not in given:
        return leaves.get(name)
    alike = (leaf for leaf in leaves.values() if given["from"] in (leaf.path, leaf.node.path))
    return next((f for f in alike if f.is_vector or f.node.entries == given.get("entries")), None)


def _named_leaves(fields: list[Keys]) -> dict[str, _Leaf]:
    columns = Counter(field["name"] for field in fields)
    leaves: dict[str, _Leaf] = {}
    for field in fields:
        node = Node.of(field["name"])
        if columns[field["name"]] > 1 or not field["name"]:
            leaves[field["name"]] = _Leaf(node, problem="needs a name of its own: use toDF")
            continue
        for leaf in _leaves(field["type"], node, field["nullable"]):
            is_column = leaf.node.words == node.words  # It keeps its name, dots and all.
            name = field["name"] if is_column else leaf.node.free_name(columns, leaves)
            path = name if is_column and "`" not in name else leaf.node.path_among(columns)
            leaves[name] = leaf._replace(path=path)
    return leaves


def _leaves(kind: Keys | str, node: Node, nullable: bool) -> Iterator[_Leaf]:
    if node.rank > MAX_RANK:
        yield _Leaf(node, problem=f"is nested more than {MAX_RANK} lists deep: use to_json")
    elif isinstance(kind, str):
        way = _looked_up(_WAYS_OUT, kind) or "cast it to a number or a string"
        type_, nullable = _looked_up(_TYPES, kind), nullable or kind == "variant"  # JSON's null.
        yield _Leaf(node, type_, nullable, problem="" if type_ else f"has the type {kind}: {way}")
    elif kind["type"] == "array":
        yield from _leaves(kind["elementType"], node.inside(), nullable)
    elif kind["type"] == "map" and not isinstance(kind["keyType"], str):
        yield _Leaf(node, problem="is a map with nested keys: use map_entries")
    elif kind["type"] == "map":
        yield from _leaves(kind["keyType"], node.entry("keys"), nullable)
        yield from _leaves(kind["valueType"], node.entry("values"), nullable)
    elif kind["type"] == "struct":
        names = [field["name"] for field in kind["fields"]]
        if not names or len(set(names)) < len(names):
            yield _Leaf(node, problem="is a struct with no fields, or two of one name: use to_json")
            return
        for name, field in zip(names, kind["fields"], strict=True):
            yield from _leaves(field["type"], node.field(name), nullable or field["nullable"])
    elif kind.get("pyClass", "").endswith(".VectorUDT") and node.entries:
        yield _Leaf(node, problem="is a map of ML vectors: use map_entries")
    elif kind.get("pyClass", "").endswith(".VectorUDT"):
        yield from (f._replace(is_vector=True) for f in _leaves("double", node.inside(), nullable))
    elif kind.get("pyClass", "").endswith(".MatrixUDT"):
        yield _Leaf(node, problem="is an ML matrix: make it an array of arrays, with a UDF")
    else:
        yield from _leaves(kind["sqlType"], node, nullable)


def _looked_up(table: Mapping[str, str], kind: str) -> str:
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, kind)), "")
