"""What a pipeline's shape depends on in its SQL, and the words alone tell: names and AND parts."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_OPENING, _CLOSING = (
    ("L_PAREN", "L_BRACKET", "L_BRACE", "CASE"),
    ("R_PAREN", "R_BRACKET", "R_BRACE"),
)


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


@lru_cache(maxsize=4096)
def bare_names(sql: str, dialect: str | None) -> frozenset[str]:
    """In lower case, the words that may name a column: no text, function or part of a path."""
    edge = _Token("", "", 0, 0)
    tokens = [edge, *_tokens(sql, dialect), edge]
    return frozenset(
        token.text.lower()
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if not token.kind.endswith("STRING")
        if before.kind != "DOT" and after.kind not in ("DOT", "L_PAREN")
    )


@lru_cache(maxsize=4096)
def and_parts(sql: str, dialect: str | None) -> tuple[str, ...]:
    """The conditions that must all hold for this one to hold."""
    tokens, cuts, inside, betweens = _tokens(sql, dialect), [], list[str](), 0
    for index, token in enumerate(tokens):
        if index and tokens[index - 1].kind == "DOT":
            continue
        if token.kind in _OPENING:
            inside.append(token.kind)
        elif inside:
            if token.kind in _CLOSING or (token.kind, inside[-1]) == ("END", "CASE"):
                inside.pop()
        elif token.kind == "OR":
            return (sql,)
        elif token.kind == "BETWEEN":
            betweens += 1
        elif token.kind == "AND" and betweens:
            betweens -= 1
        elif token.kind == "AND":
            cuts.append(token)
    ends = [_Token("", "", 0, 0), *cuts, _Token("", "", len(sql), 0)]
    return tuple(sql[left.end : right.start].strip() for left, right in pairwise(ends))


def _tokens(sql: str, dialect: str | None) -> list[_Token]:
    from sqlglot import Dialect
    from sqlglot.errors import TokenError

    try:
        tokens = Dialect.get_or_raise("databricks" if dialect == "spark" else "duckdb").tokenize(
            sql
        )
    except TokenError:
        return []  # The parser says what is wrong.
    return [_Token(t.token_type.name, t.text, t.start, t.end + 1) for t in tokens]
