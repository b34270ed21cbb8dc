"""The keys that a dataset must not hold. It keeps only their salted hashes."""

import base64
import datetime as dt
import json
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote, quote_plus

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, ConfigDict, Field, PositiveInt

from shardmill.dataset.manifest import Document
from shardmill.dataset.run import now
from shardmill.dataset.storage import Location, overlapped
from shardmill.dataset.store import Store
from shardmill.errors import DatasetError
from shardmill.kernels.arrays import Spans, Strings, as_flags, is_present
from shardmill.kernels.jit import Flags, Ints
from shardmill.kernels.siphash import SALT_BYTES, has_hashed_word, siphash
from shardmill.schema.feature import Column

FORGET = "forget"
"""What the row accounts say removed a forgotten key's rows."""
type KeyType = Literal["string", "bytes", "int64"]
type Form = Literal[KeyType, "text"]

_FOLDER = "forgotten"
INTEGER = r"^\s*(?:\+|(-))?0*(\d{1,19})(?:\.0*)?\s*$"
_SHORT_NUMBER = re.compile(rb"-?\d{1,6}")
"""A log is full of these, so one is taken for a key only where it could be the key's column."""


class KeyColumn(NamedTuple):
    """The feature that some keys were forgotten by, as it was then."""

    feature: str
    source: str
    """Its `from` or `expr`, by which it is known after it has been renamed."""
    type: KeyType

    def names_in(self, columns: Mapping[str, Column]) -> list[str]:
        """The columns that hold such keys."""
        return [
            name
            for name, column in columns.items()
            if can_be_key(column)
            and (name == self.feature or source_of(name, column) == self.source)
        ]


def source_of(name: str, column: Column) -> str:
    source = getattr(column, "expr", None) or column.from_ or name
    return f"{source} {column.entries}" if column.entries else source


def can_be_key(column: Column) -> bool:
    return column.type in ("string", "bytes", "int64") and not getattr(column, "encoding", None)


def _whole_words(hashes: bytes) -> bytes:
    return np.frombuffer(hashes, np.int64).tobytes()


class Erasure(Document):
    """The keys of one `forget`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    time: dt.datetime
    feature: str
    source: str
    type: KeyType
    salt: bytes = Field(min_length=SALT_BYTES, max_length=SALT_BYTES)
    hashes: dict[Form, Annotated[bytes, AfterValidator(_whole_words)]] = Field(min_length=4)
    """Of the keys as a feature of each type would hold them, and as a log's text may spell them."""
    lengths: list[PositiveInt]
    """Of those spellings."""

    @classmethod
    def of(cls, column: KeyColumn, keys: Collection[bytes], salt: bytes) -> Erasure:
        """An integer is given in decimal."""
        forms: dict[Form, set[bytes]] = {"string": set(), "bytes": set(), "int64": set()}
        texts = forms["text"] = set()
        for key in keys:
            written = list(_as_written(key, column.type))
            forms["string"].update(written)
            forms["bytes"].update([key, *_decoded(key)] if column.type == "string" else [key])
            if number := re.match(INTEGER.encode(), key):
                forms["int64"].add(number.expand(rb"\1\2"))
            texts.update(t for w in written for t in _escaped(w) if not _SHORT_NUMBER.fullmatch(t))
        hashes = {
            form: np.sort(siphash(_spans(pa.array(list(own), pa.large_binary())), salt)).tobytes()
            for form, own in forms.items()
        }
        lengths = sorted(set(map(len, texts)))
        return cls(time=now(), salt=salt, hashes=hashes, lengths=lengths, **column._asdict())

    @property
    def column(self) -> KeyColumn:
        return KeyColumn(self.feature, self.source, self.type)


@dataclass(frozen=True)
class Keys:
    """Recognises the keys that were forgotten by one feature."""

    column: KeyColumn
    salt: bytes
    hashes: Mapping[Form, Ints]
    lengths: Ints

    @classmethod
    def of(cls, erasures: Iterable[Erasure]) -> list[Keys]:
        def kind(erasure: Erasure) -> tuple[KeyColumn, bytes]:
            return erasure.column, erasure.salt

        united = []
        for (column, salt), alike in groupby(sorted(erasures, key=kind), kind):
            own = list(alike)
            hashes = {
                form: np.unique(np.frombuffer(b"".join(e.hashes[form] for e in own), np.int64))
                for form in own[0].hashes
            }
            lengths = np.unique(np.array([n for e in own for n in e.lengths], np.int64))
            united.append(cls(column, salt, hashes, lengths))
        return united

    def among(self, values: pa.Array) -> Flags:
        """Which of a feature's values are keys, also if its type has changed since."""
        if pa.types.is_integer(values.type):
            return self._are(values.cast(pa.large_string()), "int64")
        found = self._are(values, "bytes" if pa.types.is_large_binary(values.type) else "string")
        if self.column.type == "int64":  # The text 007 was read as 7.
            found |= self._are(pc.replace_substring_regex(values, INTEGER, r"\1\2"), "int64")
        return found

    def hashes_of(self, values: pa.Array) -> Ints:
        """What stands for each value wherever it must not be kept in plain text."""
        texts = values.cast(pa.large_string()) if pa.types.is_integer(values.type) else values
        return siphash(_spans(texts), self.salt)

    def spelled_in(self, texts: pa.Array) -> Flags:
        """Which texts hold a key that no other value is likely to look like."""
        return has_hashed_word(_spans(texts), self.salt, self.hashes["text"], self.lengths)

    def mentioned_in(self, lines: pa.Array) -> tuple[Flags, Flags]:
        """Which lines of a log, parsable or not, hold a key; and which may hold one.

        Those are the lines with such a number that do not name their columns, as in CSV.
        """
        lines, source = lines.cast(pa.large_binary()), self.column.source
        sure, maybe = self.spelled_in(lines), np.zeros(len(lines), bool)
        if re.search(r"\blower\(", source, re.IGNORECASE):
            sure |= self.spelled_in(pc.ascii_lower(lines.view(pa.large_string())))
        if len(numbers := self.hashes["int64"]):
            texts, is_named = _whole_numbers(lines, source)
            maybe = has_hashed_word(_spans(texts), self.salt, numbers, np.arange(1, 21))
            sure |= maybe & is_named
        return sure, maybe

    def _are(self, texts: pa.Array, form: Form) -> Flags:
        known, hashes = self.hashes[form], siphash(_spans(texts), self.salt)
        if not len(known):
            return np.zeros(len(texts), bool)
        # Most values are ruled out by a table of their low bits, which is quicker than a search.
        size = 1 << min((32 * len(known)).bit_length(), 24)
        is_possible = np.zeros(size, bool)
        is_possible[known & (size - 1)] = True
        found: Flags = is_possible[hashes & (size - 1)] & is_present(texts)
        nearest = known[np.searchsorted(known, hashes[found]).clip(max=len(known) - 1)]
        found[found] = nearest == hashes[found]
        return found


def last_erasure(store: Store) -> int:
    """Its number; 0 if nothing has been forgotten."""
    return store.last_number(_FOLDER)


def read_erasures(store: Store, last: int) -> list[Erasure]:
    def read(number: int) -> Erasure:
        location = _location(store, number)
        try:
            return Erasure.parse(location.read(), location)
        except (FileNotFoundError, DatasetError) as error:
            if "upgrade shardmill" in str(error):
                raise
            raise DatasetError(
                f"{location} is missing or damaged, so forgotten keys could come back: restore it"
            ) from None

    return overlapped(read, range(1, last + 1))


def add_erasure(
    store: Store, column: KeyColumn, keys: Collection[bytes], *, dry_run: bool = False
) -> Erasure:
    """Store the keys' hashes, unless a `forget` that was stopped has done so already."""
    while True:
        stored = read_erasures(store, last_erasure(store))
        salt = stored[0].salt if stored else secrets.token_bytes(SALT_BYTES)
        erasure = Erasure.of(column, keys, salt)
        if dry_run or any((e.column, e.hashes) == (column, erasure.hashes) for e in stored):
            return erasure
        with suppress(FileExistsError):
            _location(store, len(stored) + 1).write(erasure.to_json(), replace=False)
            return erasure


def _location(store: Store, number: int) -> Location:
    return store.root / f"{_FOLDER}/{number:06}.json"


def _spans(texts: pa.Array) -> Spans:
    return Strings.of(texts).spans()


def _as_written(key: bytes, kind: KeyType) -> Iterator[bytes]:
    yield key
    if kind == "bytes":
        yield from (text.encode() for text in (key.hex(), key.hex().upper(), repr(key)[2:-1]))
        for encoded in (base64.b64encode(key), base64.urlsafe_b64encode(key)):
            yield from (encoded, encoded.rstrip(b"="))


def _decoded(key: bytes) -> Iterator[bytes]:
    """What a string becomes if its feature is changed to bytes with a `format`."""
    decoders: list[Callable[[bytes], bytes]] = [
        lambda text: bytes.fromhex(text.decode()),
        lambda text: base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True),
    ]
    for decode in decoders:
        with suppress(ValueError):
            yield decode(key)


def _escaped(key: bytes) -> set[bytes]:
    """As JSON, CSV and URLs write it."""
    if key.isalnum():
        return {key}
    text = key.decode(errors="replace")
    quoted = {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    quoted |= {re.sub(r"(?<=\\u)\w{4}", lambda code: code[0].upper(), q) for q in quoted}
    quoted |= {q.replace("/", r"\/") for q in quoted} | {json.dumps(q)[1:-1] for q in quoted}
    others = (text.replace('"', '""'), quote(key), quote(key, safe=""), quote_plus(key))
    return {key, text.encode("latin-1", "replace"), *(t.encode() for t in (*quoted, *others))}


def _whole_numbers(lines: pa.Array, source: str) -> tuple[pa.Array, Flags]:
    """The lines without the numbers that cannot be the key, and which of them name its column."""
    name = re.escape(source.rpartition(".")[2].encode())
    named = rb"\b" + name + rb"""[\\"']*\s*[:=]"""
    own = pc.replace_substring_regex(
        lines, rb"(?s).*?(?:" + named + rb"""([-+\d.,\s\\"'\[]*)|$)""", rb"\1 "
    )
    lines = pc.if_else(is_named := pc.match_substring_regex(lines, named), own, lines)
    # 12.0 and 012 are 12, but no part of 12.5, 12:30 or 2026-01-12 is.
    for pattern, plain in (r"(\d)\.0+\b", r"\1"), (r"\d+([-:/.]\d+)+", " "), (r"\b0+(\d)", r"\1"):
        lines = pc.replace_substring_regex(lines, pattern, plain)
    return lines, as_flags(is_named)
