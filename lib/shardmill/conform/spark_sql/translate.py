"""From the syntax tree of a Spark expression to DuckDB's SQL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
from sqlglot import exp

from shardmill.conform.spark_sql import conditions, dates, nested
from shardmill.conform.spark_sql import values as types
from shardmill.conform.spark_sql.arithmetic import operate
from shardmill.conform.spark_sql.casts import cast
from shardmill.conform.spark_sql.parser import CASTS, PREFIX, parse, path_of
from shardmill.conform.spark_sql.signatures import Lambda, call
from shardmill.conform.spark_sql.values import Unsupported, Value, family, fill, new_name
from shardmill.sources.database import literal

_OPERATORS: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_BITWISE: dict[type, str] = {
    exp.BitwiseAnd: "$0 & $1",
    exp.BitwiseOr: "$0 | $1",
    exp.BitwiseXor: "xor($0, $1)",
}
_COMPARISONS: dict[type, str] = {
    **{exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="},
    **{exp.NullSafeEQ: "IS NOT DISTINCT FROM", exp.NullSafeNEQ: "IS DISTINCT FROM"},
}
_TYPES = CASTS | {"timestamp_ntz": types.LOCAL_TIME}
_NULL = Value("NULL", types.NULL)
_MOST_CHARACTERS = 4 << 20


def translate(sql: str, columns: pa.Schema) -> str:
    """DuckDB's SQL for a table of `columns` named `source`."""
    known = {}
    for field in columns:
        column = f'source."{field.name.replace('"', '""')}"'
        kind = types.spark_type(field.type)
        if family(kind) in ("decimal", "timestamp_ntz"):
            column += f"::{types.sql_type(kind)}"
        known[field.name.lower()] = Value(column, kind)
    return _Scope(known).value(parse(sql)).sql


@dataclass(frozen=True)
class _Scope:
    names: Mapping[str, Value]

    def value(self, node: exp.Expr) -> Value:
        value = self._leaf(node) or self._operator(node) or self._predicate(node)
        if value is None:
            raise Unsupported(f"'{node.sql('spark').lower().replace(PREFIX, '')}'")
        if len(value.sql) > _MOST_CHARACTERS:
            raise Unsupported("an expression that is nested this deeply")
        return value

    def _leaf(self, node: exp.Expr) -> Value | None:
        if path := path_of(node):
            return self._named(path)
        match node:
            case exp.Paren():
                return self.value(node.this)
            case exp.Null():
                return _NULL
            case exp.Boolean():
                return Value(str(node.this), types.BOOLEAN, node.this)
            case exp.RawString() | exp.Literal(is_string=True):
                return Value(f"{literal(node.this)}::VARCHAR", types.STRING, node.this)
            case exp.Literal():
                return _number(node.this)
            case exp.Neg(this=exp.Literal(is_string=False)):
                return _number(f"-{node.this.this}")
            case exp.Cast() if not node.args.get("format"):
                return cast(
                    self.value(node.this), _type(node.to), or_null=isinstance(node, exp.TryCast)
                )
            case exp.Anonymous() if node.name.startswith(PREFIX):
                return self._call(node.name.removeprefix(PREFIX), node.expressions)
            case exp.Extract():
                return call(
                    "date_part", Value("", types.STRING, node.name), self.value(node.expression)
                )
            case exp.DayOfWeek(this=exp.TsOrDsToDate()):  # sqlglot's extract(dow FROM ...).
                return call("dayofweek", self.value(node.this.this))
            case exp.Dot(expression=exp.Identifier()):
                return _field(self.value(node.this), node.expression.name)
            case exp.Bracket(expressions=[index]):
                return _subscript(self.value(node.this), self.value(index))
            case exp.Case():
                return self._case(node)
        return None

    def _operator(self, node: exp.Expr) -> Value | None:
        if isinstance(node, exp.Neg):
            return call("negative", self.value(node.this))
        if isinstance(node, exp.Add | exp.Sub) and isinstance(node.expression, exp.Interval):
            count, unit = node.expression.this, node.expression.text("unit")
            if not (isinstance(count, exp.Literal) and re.fullmatch(r"-?\d{1,9}", count.this)):
                return None
            sign = 1 if isinstance(node, exp.Add) else -1
            return dates.shifted(self.value(node.this), sign * int(count.this), unit)
        if not isinstance(node, (*_OPERATORS, *_BITWISE, exp.IntDiv, exp.DPipe)):
            return None
        if type(node) in (*_BITWISE, exp.DPipe):
            _check_precedence(node, (*_BITWISE, exp.DPipe, exp.Add, exp.Sub))
        left, right = self.value(node.this), self.value(node.expression)
        if isinstance(node, exp.DPipe | exp.IntDiv):
            return call("concat" if isinstance(node, exp.DPipe) else "div", left, right)
        if type(node) in _BITWISE:
            if {family(left.type), family(right.type)} != {"int"}:
                return None
            kind = types.common_type(left.type, right.type)
            return Value(fill(_BITWISE[type(node)], cast(left, kind), cast(right, kind)), kind)
        is_shift = left.type == types.DATE and family(right.type) == "int"
        if is_shift and type(node) in (exp.Add, exp.Sub):
            return call("date_add" if isinstance(node, exp.Add) else "date_sub", left, right)
        return operate(_OPERATORS[type(node)], left, right)

    def _predicate(self, node: exp.Expr) -> Value | None:
        if isinstance(node, exp.Predicate):
            _check_precedence(node, (exp.Predicate, exp.Not))
        match node:
            case exp.And() | exp.Or():
                parts = list(map(self.value, node.flatten(unnest=False)))
                return conditions.connect(node.key.upper(), parts)
            case exp.Not():
                sql = f"NOT {conditions.condition(self.value(node.this))}"
            case exp.Is(expression=exp.Null()):
                sql = f"{self.value(node.this).sql} IS NULL"
            case exp.Is(expression=exp.Boolean()):
                sql = f"{conditions.condition(self.value(node.this))} IS {node.expression.this}"
            case exp.In() if node.expressions:
                value, *others = conditions.comparable(
                    *map(self.value, [node.this, *node.expressions])
                )
                sql = f"{value.sql} IN ({', '.join(other.sql for other in others)})"
            case exp.Between() if not node.args.get("symmetric"):
                value, low, high = (self.value(node.args[key]) for key in ("this", "low", "high"))
                tests = conditions.compare(">=", value, low), conditions.compare("<=", value, high)
                sql = conditions.connect("AND", tests).sql
            case exp.RegexpLike():
                sql = self._call("regexp_like", [node.this, node.expression]).sql
            case exp.Like() | exp.ILike():
                texts = [call("concat", self.value(side)) for side in (node.this, node.expression)]
                if isinstance(node, exp.ILike):
                    texts = [call("lower", text) for text in texts]
                sql = fill("$0 LIKE $1 ESCAPE '\\'", *texts)
            case _ if type(node) in _COMPARISONS:
                sides = self.value(node.this), self.value(node.expression)
                sql = conditions.compare(_COMPARISONS[type(node)], *sides).sql
            case _:
                return None
        return Value(f"(NOT ({sql}))" if node.args.get("negate") else f"({sql})", types.BOOLEAN)

    def _named(self, path: list[str]) -> Value:
        for count in range(1, len(path) + 1):
            if value := self.names.get(".".join(path[:count]).lower()):
                for name in path[count:]:
                    value = _field(value, name)
                return value
        raise Unsupported(f"the unknown column '{'.'.join(path)}'")

    def _call(self, name: str, arguments: list[exp.Expr]) -> Value:
        if name in CASTS and len(arguments) == 1:
            return cast(self.value(arguments[0]), CASTS[name])
        given = (self._lambda(a) if isinstance(a, exp.Lambda) else self.value(a) for a in arguments)
        return call(name, *given)

    def _lambda(self, node: exp.Lambda) -> Lambda:
        names = [name.name.lower() for name in node.expressions]

        def body(*values: Value) -> Value:
            if len(names) > len(values):
                raise Unsupported(f"a lambda with {len(names)} parameters in this place")
            return _Scope({**self.names, **dict(zip(names, values, strict=False))}).value(node.this)

        return body

    def _case(self, node: exp.Case) -> Value:
        branches, default = node.args["ifs"], node.args.get("default")
        tests = [self.value(branch.this) for branch in branches]
        if node.this:
            tests = [conditions.compare("=", self.value(node.this), test) for test in tests]
        results = [self.value(branch.args["true"]) for branch in branches]
        return conditions.choose(tests, [*results, self.value(default) if default else _NULL])


def _check_precedence(node: exp.Expr, rivals: tuple[type, ...]) -> None:
    """sqlglot and Spark bind some operators in another order."""
    for side in (node.this, node.args.get("expression")):
        is_chain = type(side) is type(node) and not isinstance(node, exp.Predicate)
        if isinstance(side, rivals) and not is_chain:
            raise Unsupported(
                f"'{node.sql('spark').lower().replace(PREFIX, '')}' without parentheses"
            )


def _number(text: str) -> Value:
    if "e" in text.lower():
        return Value(f"'{text}'::DOUBLE", types.DOUBLE, float(text))
    number = Decimal(text)
    if "." not in text and -(2**63) <= number < 2**63:
        kind = types.INT if -(2**31) <= number < 2**31 else types.BIGINT
        return Value(f"'{number}'::BIGINT", kind, int(number))
    scale = len(text.partition(".")[2])
    if (digits := max(len(number.as_tuple().digits), scale)) > types.MOST_DIGITS:
        raise Unsupported(f"the number {text}")
    kind = pa.decimal128(digits, scale)
    return Value(f"'{number:f}'::{types.sql_type(kind)}", kind, number)


def _type(node: exp.DataType) -> pa.DataType:
    name = node.sql("spark").lower()
    if node.is_type("array") and node.expressions:
        return pa.list_(_type(node.expressions[0]))
    if match := re.fullmatch(r"decimal(?:\((\d+)(?:, (\d+))?\))?", name):
        digits, scale = int(match[1] or 10), int(match[2] or 0)
        if max(scale, 1) <= digits <= types.MOST_DIGITS:
            return pa.decimal128(digits, scale)
    if name not in _TYPES:
        raise Unsupported(f"the type {name}")
    return _TYPES[name]


def _field(value: Value, name: str) -> Value:
    if family(value.type) == "map":
        return nested.value_at(value, Value(literal(name), types.STRING))
    if family(value.type) == "array":
        item = Value(new_name(), value.type.value_type)
        inner = _field(item, name)
        return Value(
            f"list_transform({value.sql}, lambda {item.sql}: {inner.sql})", pa.list_(inner.type)
        )
    fields = enumerate(value.type, 1) if family(value.type) == "struct" else ()
    found = [(number, field) for number, field in fields if field.name.lower() == name.lower()]
    if len(found) != 1:
        raise Unsupported(f"'.{name}' of a {family(value.type)} that has no one such field")
    return Value(f"struct_extract_at({value.sql}, {found[0][0]})", found[0][1].type)


def _subscript(value: Value, index: Value) -> Value:
    if family(value.type) == "map":
        return nested.value_at(value, index)
    if isinstance(index.constant, str):
        return _field(value, index.constant)
    if (family(value.type), family(index.type)) != ("array", "int"):
        raise Unsupported(f"{family(value.type)}[{family(index.type)}]")
    return nested.item_at(value, index)
