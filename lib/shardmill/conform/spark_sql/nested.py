"""Functions of arrays and maps, with and without lambdas."""

import pyarrow as pa

from shardmill.conform.spark_sql.casts import cast, unified
from shardmill.conform.spark_sql.conditions import comparable, condition, without_text_casts
from shardmill.conform.spark_sql.signatures import Lambda, function, template
from shardmill.conform.spark_sql.strings import joined
from shardmill.conform.spark_sql.values import (
    BIGINT,
    BOOLEAN,
    FAIL,
    INT,
    NULL,
    STRING,
    Unsupported,
    Value,
    common_type,
    family,
    fill,
    new_name,
)

_HAS_NULL = "list_count($0) < len($0)"


def _item(array: Value) -> Value:
    """A lambda's parameter for the array's items."""
    return Value(new_name(), array.type.value_type)


def _of_scalars(array: Value) -> Value:
    comparable(_item(array))
    return array


def _with_item(array: Value, item: Value) -> tuple[Value, Value]:
    """Both with the same type of item."""
    kinds = {value.type for value in without_text_casts(_item(_of_scalars(array)), item)}
    if len(kinds) > 1 and "decimal" in map(family, kinds):
        raise Unsupported("a decimal as the item of another type of array; write 1.5D for 1.5")
    kind = common_type(*kinds)
    return cast(array, pa.list_(kind)), cast(item, kind)


template("size cardinality array_size", "array", INT, "len($0)")
template("size cardinality", "map", INT, "cardinality($0)::BIGINT")


@function("array", "", "any...")
def _array(*items: Value) -> Value:
    alike = unified(*items)
    kind = pa.list_(alike[0].type if alike else NULL)
    return Value(f"[{', '.join(item.sql for item in alike)}]", kind)


@function("map", "scalar any...")
def _map(*parts: Value) -> Value:
    if len(parts) % 2:
        raise Unsupported("a map with a key that has no value")
    keys, items = _array(*parts[::2]), _array(*parts[1::2])
    return Value(
        f"map({keys.sql}, {items.sql})", pa.map_(keys.type.value_type, items.type.value_type)
    )


def _at(array: Value, position: str, index: Value, is_wrong: str) -> Value:
    check = f"CASE WHEN $0 IS NOT NULL AND ({is_wrong}) THEN {FAIL} ELSE {position} END"
    return Value(fill(f"$0[{check}]", array, index), array.type.value_type)


def item_at(array: Value, index: Value) -> Value:
    """`array[index]`, from 0."""
    return _at(array, "$1 + 1", cast(index, INT), "$1 < 0 OR $1 >= len($0)")


@function("get", "array int")
def _get(array: Value, index: Value) -> Value:
    return _at(array, "CASE WHEN $1 >= 0 THEN $1 + 1 END", index, "false")


@function("element_at", "array int32")
def _element_at(array: Value, index: Value) -> Value:
    return _at(array, "$1", index, "$1 = 0 OR abs($1) > len($0)")


@function("try_element_at", "array int32")
def _try_element_at(array: Value, index: Value) -> Value:
    return _at(array, "$1", index, "$1 = 0")


@function("element_at try_element_at", "map scalar")
def value_at(pairs: Value, key: Value) -> Value:
    if family(key.type) not in (family(pairs.type.key_type), "void"):
        raise Unsupported(f"a {family(key.type)} key for a map of {family(pairs.type.key_type)}")
    sql = fill("map_values($0)[list_position(map_keys($0), $1)]", pairs, key)
    return Value(sql, pairs.type.item_type)


@function("map_keys", "map")
def _map_keys(pairs: Value) -> Value:
    return Value(f"map_keys({pairs.sql})", pa.list_(pairs.type.key_type))


@function("map_values", "map")
def _map_values(pairs: Value) -> Value:
    return Value(f"map_values({pairs.sql})", pa.list_(pairs.type.item_type))


@function("map_contains_key", "map scalar")
def _map_contains_key(pairs: Value, key: Value) -> Value:
    return _array_contains(_map_keys(pairs), key)


@function("array_contains", "array scalar")
def _array_contains(array: Value, item: Value) -> Value:
    sql = f"list_contains($0, $1) OR CASE WHEN $1 IS NOT NULL AND NOT {_HAS_NULL} THEN false END"
    return Value(fill(sql, *_with_item(array, item)), BOOLEAN)


@function("array_position", "array scalar")
def _array_position(array: Value, item: Value) -> Value:
    sql = "CASE WHEN $0 IS NOT NULL AND $1 IS NOT NULL THEN coalesce(list_position($0, $1), 0) END"
    return Value(fill(sql, *_with_item(array, item)), BIGINT)


@function("array_remove", "array scalar")
def _array_remove(array: Value, item: Value) -> Value:
    array, item = _with_item(array, item)
    sql = "CASE WHEN $1 IS NOT NULL THEN list_filter($0, lambda @x: @x IS DISTINCT FROM $1) END"
    return Value(fill(sql, array, item), array.type)


@function("array_append", "array scalar")
def _array_append(array: Value, item: Value) -> Value:
    array, item = _with_item(array, item)
    return Value(fill("$0 || [$1]", array, item), array.type)


@function("array_compact", "array")
def _array_compact(array: Value) -> Value:
    return Value(fill("list_filter($0, lambda @x: @x IS NOT NULL)", array), array.type)


@function("array_distinct", "array")
def _array_distinct(array: Value) -> Value:
    sql = "list_filter($0, lambda @x, @i: list_position($0, @x) = @i)"
    return Value(fill(sql, _of_scalars(array)), array.type)


@function("concat", "array...")
def _concat(*arrays: Value) -> Value:
    alike = unified(*arrays)
    return Value(f"({' || '.join(array.sql for array in alike)})", alike[0].type)


@function("array_union", "array array")
def _array_union(one: Value, other: Value) -> Value:
    without_text_casts(_item(one), _item(other))
    return _array_distinct(_concat(one, other))


def _shared(one: Value, other: Value, test: str) -> Value:
    without_text_casts(_item(one), _item(other))
    one, other = unified(one, other)
    kept = f"list_filter($0, lambda @x: list_position($1, @x) {test})"
    return _array_distinct(
        Value(fill(f"CASE WHEN $1 IS NOT NULL THEN {kept} END", one, other), one.type)
    )


function("array_intersect", "array array")(lambda one, other: _shared(one, other, "IS NOT NULL"))
function("array_except", "array array")(lambda one, other: _shared(one, other, "IS NULL"))
for _name in ("max", "min"):
    function(f"array_{_name}", "array")(
        lambda array, name=_name: Value(f"list_{name}({_of_scalars(array).sql})", _item(array).type)
    )


@function("sort_array", "array", "array FLAG")
def _sort_array(array: Value, rising: bool = True) -> Value:
    order = "'ASC', 'NULLS FIRST'" if rising else "'DESC', 'NULLS LAST'"
    return Value(f"list_sort({_of_scalars(array).sql}, {order})", array.type)


@function("array_sort", "array")
def _array_sort(array: Value) -> Value:
    return Value(f"list_sort({_of_scalars(array).sql}, 'ASC', 'NULLS LAST')", array.type)


@function("reverse", "array")
def _reverse(array: Value) -> Value:
    return Value(f"({array.sql})[:-:-1]", array.type)


@function("slice", "array int int")
def _slice(array: Value, position: Value, size: Value) -> Value:
    first = "CASE WHEN $1 > 0 THEN $1 ELSE len($0) + $1 + 1 END"
    last = (
        f"CASE WHEN $1 = 0 OR $2 < 0 THEN {FAIL} WHEN {first} < 1 THEN 0 ELSE {first} + $2 - 1 END"
    )
    is_given = "$0 IS NOT NULL AND $1 IS NOT NULL AND $2 IS NOT NULL"
    sql = f"CASE WHEN {is_given} THEN $0[greatest({first}, 1):{last}] END"
    return Value(fill(sql, array, position, size), array.type)


@function("flatten", "array")
def _flatten(arrays: Value) -> Value:
    if family(arrays.type.value_type) != "array":
        raise Unsupported("flatten of an array that holds no arrays")
    sql = fill(f"CASE WHEN NOT {_HAS_NULL} THEN flatten($0) END", arrays)
    return Value(sql, arrays.type.value_type)


@function("array_join", "array text", "array text text")
def _array_join(array: Value, separator: Value, for_null: Value | None = None) -> Value:
    texts = cast(array, pa.list_(STRING)).sql
    if for_null:
        filled = "CASE WHEN $1 IS NOT NULL THEN list_transform($0, lambda @x: coalesce(@x, $1)) END"
        texts = fill(filled, texts, for_null)
    return Value(joined(texts, separator.sql), STRING)


def _mapped(name: str, array: Value, body: Lambda) -> tuple[str, Value]:
    """DuckDB's function `name` over the array; and the body. Spark's index counts from 0."""
    item, index = _item(array), new_name()
    result = body(item, Value(f"({index} - 1)", INT))
    return f"{name}({array.sql}, lambda {item.sql}, {index}: {result.sql})", result


@function("transform", "array lambda")
def _transform(array: Value, body: Lambda) -> Value:
    sql, result = _mapped("list_transform", array, body)
    return Value(sql, pa.list_(result.type))


@function("filter", "array lambda")
def _filter(array: Value, body: Lambda) -> Value:
    sql, result = _mapped("list_filter", array, body)
    condition(result)
    return Value(sql, array.type)


def _quantified(array: Value, body: Lambda, scaled: bool) -> Value:
    verdicts, result = _mapped("list_transform", array, lambda item, _: body(item))
    condition(result)
    otherwise = f"WHEN NOT {_HAS_NULL} THEN {not scaled}"
    sql = f"CASE WHEN list_contains($0, {scaled}) THEN {scaled} {otherwise} END"
    return Value(fill(sql, verdicts), BOOLEAN)


function("exists", "array lambda")(lambda array, body: _quantified(array, body, True))
function("forall", "array lambda")(lambda array, body: _quantified(array, body, False))


@function("aggregate reduce", "array any lambda", "array any lambda lambda")
def _aggregate(array: Value, start: Value, merge: Lambda, finish: Lambda | None = None) -> Value:
    if family(start.type) not in ("int", "double", "string", "boolean"):
        raise Unsupported(f"aggregate from a {family(start.type)}; start from a double, such as 0D")
    # DuckDB wants the total and the items to have one type, so each becomes a pair of both.
    total, pair = new_name(), new_name()
    merged = merge(Value(f"{total}.t", start.type), Value(f"{pair}.x", array.type.value_type))
    if family(merged.type) != family(start.type):
        raise Unsupported(f"aggregate from a {family(start.type)} to a {family(merged.type)}")
    step = f"lambda {total}, {pair}: {{t: $2, x: {pair}.x}}"
    pairs = "[{t: $1, x: $0[1]}] || list_transform($0, lambda @x: {t: $1, x: @x})"
    parts = array, cast(start, start.type), cast(merged, start.type)
    result = Value(fill(f"list_reduce({pairs}, {step}).t", *parts), start.type)
    result = finish(result) if finish else result
    return Value(f"(CASE WHEN {array.sql} IS NOT NULL THEN {result.sql} END)", result.type)
