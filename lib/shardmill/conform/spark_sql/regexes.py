"""Java's regular expressions as those of RE2, which DuckDB uses."""

import re
from functools import cached_property

from shardmill.conform.spark_sql.values import Unsupported
from shardmill.sources.database import literal

LINE_ENDS = r"\n\r\x{85}\x{2028}\x{2029}"
_SPACES = r" \t\n\x0b\f\r"
_ESCAPE = (
    r"\\(?:[dDwWsStnrf]|[pP]\{[LMNPSZ][a-z]?\}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[!-/:-@\[-`{-~ ])"
)
# All that is read the same way by both, or that can be rewritten.
_TOKEN = re.compile(
    rf"(?P<set>\[\^?(?:{_ESCAPE}|[^\\\[\]&]|&(?!&))+\])|(?P<escape>{_ESCAPE}|\\[bBAz])"
    r"|(?:[*+?]|\{\d+(?:,\d*)?\})\??(?![*+?{])|\(\?:|\((?!\?)|[^\\\[{(*+?]"
)
_SET_ITEM = re.compile(rf"(^\[\^?)|({_ESCAPE}|[^\]])(?:-({_ESCAPE}|[^\]]))?")


class Regex:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        flags = re.match(r"\(\?[is]+\)|", pattern)[0]  # type: ignore[index]
        if "i" in flags and not pattern.isascii():
            raise self._unsupported("(?i) with letters beyond ASCII")
        self._flags, self._tokens, at = flags, [], len(flags)
        while at < len(pattern):
            if not (token := _TOKEN.match(pattern, at)):
                raise self._unsupported(f"'{pattern[at : at + 4]}'")
            self._tokens.append(token[0])
            at = token.end()
        # Python's own module tells whether it is well formed, and whether it can match nothing.
        plain = "".join(_for_python(token) for token in self._tokens if token not in (r"\b", r"\B"))
        try:
            self._can_be_empty = bool(re.fullmatch(re.sub(r"\\[pP]\{\w+\}", "x", plain), ""))
        except re.error as error:
            raise self._unsupported(f"the {error.msg}") from None

    @property
    def groups(self) -> int:
        return self._tokens.count("(")

    def other_texts(self, *, needs_end: bool) -> str:
        """Matches the texts in which RE2 could find something else than Java.

        Java's $ also matches before a last line break, and its \\b takes an accent for a letter.
        """
        at_end = [f"[{LINE_ENDS}]$"] * (needs_end and "$" in self._tokens)
        return "|".join(at_end + [r"\p{Mn}"] * bool({r"\b", r"\B"} & {*self._tokens}))

    @cached_property
    def sql(self) -> str:
        return self._written("$")

    @cached_property
    def sql_to_test(self) -> str:
        """For when it does not matter where the match ends."""
        return self._written(rf"(?:(?:\r\n|[{LINE_ENDS}])?$)")

    def check_not_empty(self) -> None:
        """Java and RE2 go on differently after an empty match."""
        if self._can_be_empty:
            raise self._unsupported("a match of no characters")

    def _written(self, end: str) -> str:
        others = {"$": end, ".": "." if "s" in self._flags else f"[^{LINE_ENDS}]"}
        others |= {r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]"}
        tokens = (others.get(token) or re.sub(_ESCAPE, _escape, token) for token in self._tokens)
        return literal(self._flags + "".join(tokens))

    def _unsupported(self, part: str) -> Unsupported:
        return Unsupported(f"{part} in the regular expression '{self._pattern}'")


def _for_python(token: str) -> str:
    """Python warns of --, ~~ and || in a set, and no thread can turn warnings off by itself."""

    def escaped(item: re.Match[str]) -> str:
        return "-".join(re.sub(r"^[-~|]", r"\\\g<0>", end) for end in item.groups() if end)

    return _SET_ITEM.sub(escaped, token) if token[0] == "[" else token


def _escape(match: re.Match[str]) -> str:
    if match[0].startswith(r"\u"):
        return rf"\x{{{match[0][2:]}}}"
    return {r"\s": r"[:space:]", r"\S": r"[:^space:]"}.get(match[0], match[0])


def replacement(text: str, regex: Regex) -> str:
    """Java writes a group as $1, and RE2 as \\1."""

    def rewrite(match: re.Match[str]) -> str:
        if match[1]:
            return match[1].replace("\\", "\\\\")
        if not match[2] or int(match[2]) > regex.groups or regex.groups > 9:
            raise Unsupported(f"'{match[0]}' in the replacement '{text}'")
        return f"\\{match[2]}"

    return literal(re.sub(r"\\(.)|\$(\d)|[\\$]", rewrite, text, flags=re.DOTALL))
