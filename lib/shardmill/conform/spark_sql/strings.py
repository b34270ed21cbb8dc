"""Functions of text, regular expressions and JSON."""

import functools
import re

import pyarrow as pa

from shardmill.conform.spark_sql.casts import cast
from shardmill.conform.spark_sql.regexes import Regex, replacement
from shardmill.conform.spark_sql.signatures import function, template
from shardmill.conform.spark_sql.values import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    FAIL,
    INT,
    STRING,
    Unsupported,
    Value,
    family,
    fill,
)
from shardmill.sources.database import literal

_STRINGS = pa.list_(STRING)
_FAIL = f"{FAIL}::VARCHAR"

template("length len char_length character_length", "string", INT, "length($0)")
for _name in ("trim", "ltrim", "rtrim"):
    template(_name, "string", STRING, f"{_name}($0, ' ')")
template("startswith", "string string", BOOLEAN, "starts_with($0, $1)")
template("endswith", "string string", BOOLEAN, "ends_with($0, $1)")
template("contains", "string string", BOOLEAN, "contains($0, $1)")
template("instr", "string string", INT, "instr($0, $1)")
template("locate", "string string", INT, "instr($1, $0)")
template("replace", "string string string", STRING, "replace($0, $1, $2)")
template("replace", "string string", STRING, "replace($0, $1, '')")
template("translate", "string string string", STRING, "translate($0, $1, $2)")
template("repeat", "string int", STRING, "repeat($0, $1)")
template("reverse", "string", STRING, "array_to_string(list_reverse(string_split($0, '')), '')")
template("md5", "text", STRING, "md5($0)")
template("sha1 sha", "text", STRING, "sha1($0)")
for _name in ("lpad", "rpad"):
    _padded = (
        f"CASE WHEN $2 = '' THEN $0[:greatest($1, $1 * 0)] ELSE {_name}($0, $1::INTEGER, $2) END"
    )
    template(_name, "string int string", STRING, _padded)
    template(_name, "string int", STRING, f"{_name}($0, $1::INTEGER, ' ')")


@function("sha2", "text COUNT")
def _sha2(text: Value, bits: int) -> Value:
    if bits not in (0, 256):
        raise Unsupported(f"sha2 with {bits} bits")
    return Value(f"sha256({text.sql})", STRING)


@functools.cache
def _longer_capitals() -> dict[str, str]:
    return {c: c.upper() for c in map(chr, range(0x80, 0xFC00)) if len(c.upper()) > 1}


@function("upper ucase", "string")
def _upper(text: Value) -> Value:
    """DuckDB changes one letter into one, but the capital of ß is SS."""
    letters = "".join(_longer_capitals())
    capitals = f"string_split('{' '.join(_longer_capitals().values())}', ' ')"
    letter = f"coalesce({capitals}[instr('{letters}', @c)], upper(@c))"
    slow = f"array_to_string(list_transform(string_split($0, ''), lambda @c: {letter}), '')"
    sql = f"CASE WHEN regexp_matches($0, '[{letters}]') THEN {slow} ELSE upper($0) END"
    return Value(fill(sql, text), STRING)


_FINAL_SIGMA = (
    r"regexp_replace(replace($0, 'İ', 'i̇'), '(\pL\pM*)Σ(\pM*(?:[^\pL\pM]|$))', '\1ς\2', 'g')"
)
_LOWER = f"lower(CASE WHEN strlen($0) = length($0) THEN $0 ELSE {_FINAL_SIGMA} END)"
template("lower lcase", "string", STRING, _LOWER)


@function("substring substr", "string int", "string int int")
def _substring(text: Value, position: Value, size: Value | None = None) -> Value:
    """Positions count from 1, or from the end; 0 stands for 1."""
    start = "CASE WHEN $1 > 0 THEN $1 - 1 WHEN $1 < 0 THEN length($0) + $1 WHEN $1 = 0 THEN 0 END"
    at_least_0 = "(({0}) + abs({0})) // 2"  # greatest() would turn a null into 0.
    end = at_least_0.format(f"{start} + $2") if size else "length($0)"
    sql = f"$0[{at_least_0.format(start)} + 1 : {end}]"
    return Value(fill(sql, text, position, size or "NULL"), STRING)


@function("left", "string int")
def _left(text: Value, size: Value) -> Value:
    return _substring(text, Value("1", BIGINT), size)


template("right", "string int", STRING, "CASE WHEN $1 <= 0 THEN $0[:0] ELSE $0[-$1:] END")


@function("concat", "scalar...")
def _concat(*parts: Value) -> Value:
    return Value(f"({' || '.join(cast(part, STRING).sql for part in parts)})", STRING)


@function("concat_ws", "string any...")
def _concat_ws(separator: Value, *parts: Value) -> Value:
    lists = (
        cast(part, _STRINGS).sql if family(part.type) == "array" else f"[{cast(part, STRING).sql}]"
        for part in parts
    )
    return Value(joined(f"flatten([{', '.join(lists)}])", separator.sql), STRING)


def joined(texts: str, separator: str) -> str:
    """The texts of a list that are not null."""
    parts = "list_transform(list_filter($0, lambda @x: @x IS NOT NULL), lambda @y: $1 || @y)"
    sql = f"CASE WHEN $0 IS NOT NULL THEN coalesce(list_aggr({parts}, 'string_agg', ''), '')"
    return fill(f"({sql} END)[length($1) + 1:]", texts, separator)


@function("split_part", "string TEXT COUNT")
def _split_part(text: Value, separator: str, number: int) -> Value:
    if not (number and separator):
        raise Unsupported("split_part with no separator, or of part 0")
    return Value(f"split_part({text.sql}, {literal(separator)}, {number})", STRING)


@function("substring_index", "string TEXT COUNT")
def _substring_index(text: Value, separator: str, count: int) -> Value:
    if not separator or any(
        separator.startswith(separator[at:]) for at in range(1, len(separator))
    ):
        raise Unsupported(f"substring_index with the separator '{separator}'")
    parts = f"string_split({text.sql}, {literal(separator)})"
    sql = joined(f"{parts}[{f':{count}' if count >= 0 else f'{count}:'}]", literal(separator))
    return Value(sql, STRING)


@function("regexp_like", "string TEXT")
def _regexp_like(text: Value, pattern: str) -> Value:
    regex = Regex(pattern)
    searched = _searched(text, regex, needs_end=False)
    return Value(f"regexp_matches({searched}, {regex.sql_to_test})", BOOLEAN)


def _searched(text: Value, regex: Regex, *, needs_end: bool = True) -> str:
    """The text, which fails where RE2 would find another match than Java."""
    if not (others := regex.other_texts(needs_end=needs_end)):
        return text.sql
    return fill(f"CASE WHEN regexp_matches($0, '{others}') THEN {_FAIL} ELSE $0 END", text)


def _with_group(pattern: str, group: int) -> Regex:
    regex = Regex(pattern)
    if not 0 <= group <= min(regex.groups, 9):
        raise Unsupported(f"group {group} of the regular expression '{pattern}'")
    return regex


@function("regexp_extract", "string TEXT", "string TEXT COUNT")
def _regexp_extract(text: Value, pattern: str, group: int = 1) -> Value:
    regex = _with_group(pattern, group)
    return Value(f"regexp_extract({_searched(text, regex)}, {regex.sql}, {group})", STRING)


@function("regexp_extract_all", "string TEXT", "string TEXT COUNT")
def _regexp_extract_all(text: Value, pattern: str, group: int = 1) -> Value:
    (regex := _with_group(pattern, group)).check_not_empty()
    found = f"regexp_extract_all({_searched(text, regex)}, {regex.sql}, {group})"
    return Value(fill("list_transform($0, lambda @x: coalesce(@x, ''))", found), _STRINGS)


@function("regexp_replace", "string TEXT TEXT")
def _regexp_replace(text: Value, pattern: str, new: str) -> Value:
    (regex := Regex(pattern)).check_not_empty()
    arguments = _searched(text, regex), regex.sql, replacement(new, regex)
    return Value(f"regexp_replace({', '.join(arguments)}, 'g')", STRING)


@function("split", "string TEXT")
def _split(text: Value, pattern: str) -> Value:
    (regex := Regex(pattern)).check_not_empty()
    if re.search(r"(?<![\[\\])\^|\\[bBA]", pattern):  # DuckDB starts afresh after each match.
        raise Unsupported(f"^ or \\b in the pattern '{pattern}' of split")
    return Value(f"string_split_regex({_searched(text, regex)}, {regex.sql})", _STRINGS)


_STEP = r"\.([^.\[\]*\"'\\]+)|\['([^'*?\"\\]+)'\]|\[(\d+)\]"


def _of_json(text: Value, result: str, *more: str) -> str:
    """Spark reads the start of some broken JSON, and single quotes. Such a row is to fail."""
    broken = f"CASE WHEN regexp_matches($0, '^\\s*[\\[{{].*[\\]}}]') THEN {FAIL} END"
    valid = "json_valid($0) AND NOT regexp_matches($0, ',\\s*[\\]}]\\s*$')"
    return fill(f"CASE WHEN {valid} THEN {result} WHEN ({broken}) = 0 THEN NULL END", text, *more)


@function("get_json_object", "text TEXT")
def _get_json_object(text: Value, path: str) -> Value:
    if not re.fullmatch(rf"\$(?:{_STEP})*", path):
        raise Unsupported(f"the JSON path '{path}'")
    steps = re.findall(_STEP, path[1:])
    same = "$" + "".join(f"[{index}]" if index else f'."{a or b}"' for a, b, index in steps)
    number = cast(Value("@j::DOUBLE", DOUBLE), STRING).sql
    null = "NULL" if steps and not steps[-1][2] else "'null'"  # Of a member, or else of an item.
    cases = f"WHEN 'DOUBLE' THEN {number} WHEN 'NULL' THEN {null}"
    value = f"CASE json_type(@j) {cases} ELSE @j ->> '$' END"
    found = _of_json(text, "json_extract($0, $1)", literal(same))
    return Value(fill(f"list_transform([$0], lambda @j: {value})[1]", found), STRING)


@function("json_array_length", "text")
def _json_array_length(text: Value) -> Value:
    length = "CASE WHEN json_type($0) = 'ARRAY' THEN json_array_length($0)::BIGINT END"
    return Value(_of_json(text, length), INT)


@function("json_object_keys", "text")
def _json_object_keys(text: Value) -> Value:
    sql = _of_json(text, "CASE WHEN json_type($0) = 'OBJECT' THEN json_keys($0) END")
    return Value(sql, _STRINGS)
