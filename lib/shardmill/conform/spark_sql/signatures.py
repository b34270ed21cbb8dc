"""The table of functions, and how a call finds its entry there."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill.conform.spark_sql import values as types
from shardmill.conform.spark_sql.casts import cast
from shardmill.conform.spark_sql.values import Unsupported, Value, family, fill

type Lambda = Callable[..., Value]
"""Translates a lambda's body, given a Value for each parameter that it may have."""

_TIMES = ("date", "timestamp", "timestamp_ntz", "string", "void")
_NUMBERS = ("int", "decimal", "float", "double")
# Each kind of parameter: the types that it takes, and the one that Spark casts them to.
KINDS: dict[str, tuple[Sequence[str], pa.DataType | None]] = {
    "boolean": (("boolean", "void"), types.BOOLEAN),
    "int": (("int", "void"), types.INT),
    "int32": (("int", "void"), types.INT),
    "bigint": (("int", "void"), types.BIGINT),
    "text": (("string", "void"), types.STRING),
    "double": ((*_NUMBERS, "string", "void"), types.DOUBLE),
    "string": (("string", "int", "date", "void"), types.STRING),
    "date": (_TIMES, types.DATE),
    "timestamp": (_TIMES, types.TIMESTAMP),
    "day": (("date",), None),
    "instant": (("timestamp", "timestamp_ntz"), None),
    "number": (_NUMBERS, None),
    "time": (_TIMES, None),
    "scalar": ((*_NUMBERS, *_TIMES, "boolean"), None),
    "any": ((*_NUMBERS, *_TIMES, "boolean", "array", "map", "struct", "binary"), None),
    "array": (("array",), None),
    "map": (("map",), None),
}
# These must be literals, and are handed over as Python's values.
LITERALS = {"TEXT": str, "COUNT": int, "FLAG": bool}


class Signature(NamedTuple):
    parameters: list[str]
    """The last may end in ..., and is then repeated."""
    translate: Callable[..., Value]

    def bind(self, arguments: Sequence[Value | Lambda]) -> list[Any] | None:
        """The arguments as the parameters want them, if they fit."""
        kinds = [kind.removesuffix("...") for kind in self.parameters]
        if self.parameters and self.parameters[-1].endswith("..."):
            kinds += kinds[-1:] * (len(arguments) - len(kinds))
        if len(kinds) != len(arguments) or not all(map(_fits, kinds, arguments, strict=True)):
            return None
        return list(map(_bound, kinds, arguments, strict=True))


FUNCTIONS: dict[str, list[Signature]] = defaultdict(list)


def function[F: Callable[..., Value]](names: str, *forms: str) -> Callable[[F], F]:
    """Enter a function under each of its names, for each list of parameters."""

    def enter(translate: F) -> F:
        for name in names.split():
            FUNCTIONS[name] += [Signature(form.split(), translate) for form in forms]
        return translate

    return enter


def template(names: str, form: str, result: pa.DataType, sql: str) -> None:
    """Enter a function whose SQL and result are the same for all arguments."""
    function(names, form)(lambda *arguments: Value(fill(sql, *arguments), result))


def call(name: str, *arguments: Value | Lambda) -> Value:
    for signature in FUNCTIONS[name]:
        if (bound := signature.bind(arguments)) is not None:
            return signature.translate(*bound)
    given = ", ".join(family(a.type) if isinstance(a, Value) else "lambda" for a in arguments)
    forms = " or ".join(f"({', '.join(each.parameters)})" for each in FUNCTIONS[name])
    literals = ", where capitals stand for a literal" * any(kind in forms for kind in LITERALS)
    raise Unsupported(f"{name} of ({given}); it takes {forms}{literals}")


def _fits(kind: str, argument: Value | Lambda) -> bool:
    if kind == "lambda" or not isinstance(argument, Value):
        return kind == "lambda" and not isinstance(argument, Value)
    if kind in LITERALS:
        return type(argument.constant) is LITERALS[kind]
    is_too_wide = kind == "int32" and argument.type == types.BIGINT
    return family(argument.type) in KINDS[kind][0] and not is_too_wide


def _bound(kind: str, argument: Any) -> Any:
    if kind in LITERALS:
        return argument.constant
    to = KINDS[kind][1] if kind in KINDS else None
    return argument if to is None else cast(argument, to)
