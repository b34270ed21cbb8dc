"""Spark SQL to a syntax tree, in which each function call still has Spark's name and arguments."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import pyarrow as pa
from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import ParseError, TokenError

# Importing these fills the table of functions.
from shardmill.conform.spark_sql import arithmetic, dates, nested, strings  # noqa: F401
from shardmill.conform.spark_sql import values as types
from shardmill.conform.spark_sql.signatures import FUNCTIONS
from shardmill.conform.spark_sql.values import Unsupported

CASTS = {
    **{"boolean": types.BOOLEAN, "tinyint": pa.int8(), "smallint": pa.int16(), "int": types.INT},
    **{"bigint": types.BIGINT, "float": types.FLOAT, "double": types.DOUBLE},
    **{"string": types.STRING, "date": types.DATE, "timestamp": types.TIMESTAMP},
}
"""The types whose names are also functions."""
PREFIX = "spark$"
_OWN_SYNTAX = ("cast", "try_cast", "extract")
_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_ESCAPES |= {"%": r"\%", "_": r"\_"}  # These keep their backslash, for LIKE.
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([01][0-7]{2})|(.))", re.DOTALL)


@lru_cache(maxsize=4096)
def parse(sql: str) -> exp.Expr:
    spark = Dialect.get_or_raise("databricks")  # Its "spark" takes every CAST for a TRY_CAST.
    try:
        tokens = spark.tokenize(sql)
        for token in tokens:
            if token.token_type == TokenType.STRING:
                token.text = _unescaped(sql[token.start : token.end + 1])
        for token, following in pairwise(tokens):
            name = token.text.lower()
            is_call = (
                following.token_type == TokenType.L_PAREN and token.token_type != TokenType.STRING
            )
            if is_call and (name in FUNCTIONS or name in CASTS) and name != "div":
                # Under a name that it does not know, sqlglot leaves the arguments as they are.
                token.token_type, token.text = TokenType.VAR, PREFIX + name
            elif is_call and token.token_type == TokenType.VAR and name not in _OWN_SYNTAX:
                raise Unsupported(f"the function {name}")
        trees = spark.parser().parse_into(exp.Condition, tokens, sql)
    except (ParseError, TokenError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, ParseError) else error
        errors = cause.errors if isinstance(cause, ParseError) else []
        near = errors[0]["highlight"] if errors else sql
        raise Unsupported(f"the syntax near '{near}'") from None
    if len(trees) != 1 or trees[0] is None:
        raise Unsupported("anything but one expression")
    return trees[0]


def _unescaped(quoted: str) -> str:
    """Spark drops the backslash of an escape that it does not know, so '\\d' is 'd'."""

    def character(match: re.Match[str]) -> str:
        if match[4]:
            return _ESCAPES.get(match[4], match[4])
        return chr(int(match[3], 8) if match[3] else min(int(match[1] or match[2], 16), 0x10FFFF))

    quote = quoted[0]
    parts = re.findall(rf"(?:\\.|[^\\{quote}])*", quoted[1:-1], re.DOTALL)
    if len(parts) > 2:
        raise Unsupported(f"a doubled quote in {quoted}; write \\{quote}")
    text = _ESCAPE.sub(character, quoted[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def path_of(node: exp.Expr) -> list[str] | None:
    """The names in `a.b.c`."""
    if isinstance(node, exp.Identifier):
        return [node.name]
    if isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
        return [part.name for part in node.parts]
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return (start := path_of(node.this)) and [*start, node.expression.name]
    return None


def references(node: exp.Expr, local: frozenset[str] = frozenset()) -> Iterator[str]:
    """The dotted names that are no lambda's parameter."""
    if path := path_of(node):
        yield from [] if path[0].lower() in local else [".".join(path)]
    elif isinstance(node, exp.Lambda):
        yield from references(node.this, local | {name.name.lower() for name in node.expressions})
    else:
        for child in [node.this] if isinstance(node, exp.Dot) else node.iter_expressions():
            yield from references(child, local)
