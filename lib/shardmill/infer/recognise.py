"""The kind of some files, from what is in them: format, compression, encoding and layout."""

import codecs
import io
from collections.abc import Sequence
from typing import Any

from shardmill.errors import InputError
from shardmill.records.compression import compression_of, decompressed
from shardmill.schema.formats import FORMATS
from shardmill.schema.source import Source
from shardmill.sources.reader import format_named, readable
from shardmill.sources.splits import InputFile

type Keys = dict[str, Any]

_START_BYTES = 1 << 20
_BINARY_FORMATS = ("parquet", "avro", "orc", "tfrecord")
_LOOSE_FORMATS = ("tsv", "csv")
# The looser a format is, the later it is asked.
_TEXT_FORMATS = ("w3c", "regex", "jsonl", "json", "libsvm", *_LOOSE_FORMATS)
# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
}
_CONTROLS, _MOST_CONTROLS = bytes([0, *range(4, 8), *range(14, 27)]), 0.03
"""Bytes that neither prose nor separators use. They are 7% of random bytes."""


def recognise(files: Sequence[InputFile], given: Source) -> Keys:
    """The source keys that read all these files. What is `given` is not questioned."""
    compressions, kinds = {}, {}
    for file in files:
        with readable(file, given):
            compressions[file.location], start = _start_of(file, given)
        if start.strip():
            kinds[str(file.location)] = _kind_of(start, file, given)
    if not kinds:
        raise InputError(f"{given.describe(None)} holds nothing but blank lines")
    keys = _agreed(kinds)
    misnamed = [file for file in files if file.compression != compressions[file.location]]
    if misnamed and len(found := set(compressions.values())) > 1:
        location = misnamed[0].location
        raise InputError(
            f"the files differ in their compression, and the name of {location} does not tell its "
            f"own, which is {compressions[location]}: give it the usual ending"
        )
    return keys | ({"compression": found.pop()} if misnamed else {})


def _start_of(file: InputFile, given: Source) -> tuple[str, bytes]:
    """A file's compression, and its first bytes without that."""
    stored = _read_start(file, "none")
    # A TFRecord's first length may look like a codec's signature.
    is_binary_format = _binary_kind(stored) is not None
    codec = given.compression or ("none" if is_binary_format else compression_of(stored))
    if codec == "none" and not (given.compression or is_binary_format or _is_text(stored)):
        codec = file.compression  # Not every codec has a signature.
    return codec, stored if codec == "none" else _read_start(file, codec)


def _read_start(file: InputFile, codec: str) -> bytes:
    start = io.BytesIO()
    with file.open() as stream:
        unpacked = decompressed(stream, codec)
        while (room := _START_BYTES - start.tell()) and (more := unpacked.read(room)):
            start.write(more)
    return start.getvalue()


def _is_text(start: bytes) -> bool:
    controls = len(start) - len(start.translate(None, _CONTROLS))
    return start.startswith(tuple(_MARKS)) or controls <= 1 + _MOST_CONTROLS * len(start)


def _binary_kind(start: bytes) -> Keys | None:
    return _first_kind(_BINARY_FORMATS, start)


def _first_kind(formats: Sequence[str], start: bytes) -> Keys | None:
    for name in formats:
        if (keys := format_named(name).recognise(start)) is not None:
            return {"format": name} | keys
    return None


def _kind_of(start: bytes, file: InputFile, given: Source) -> Keys:
    chosen = given.format_name("") or (
        given.separator and ("tsv" if given.separator == "\t" else "csv")
    )
    if chosen in _BINARY_FORMATS:
        return {"format": chosen}
    if not chosen and (keys := _binary_kind(start)):
        return keys
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8")
    encoding = given.encoding if "encoding" in given.model_fields_set else marked
    # A reader rejects the lines that are not UTF-8, and says how to read them.
    text = start.decode(encoding, errors="replace").removeprefix("\ufeff").encode()
    named = chosen or given.format_name(file.location.name)
    is_text = _is_text(start if encoding == "utf-8" else text)
    if chosen:
        keys = _first_kind([chosen], text) if not given.pattern else None
    else:
        keys = _first_kind(_TEXT_FORMATS, text) if is_text else None
        # Damaged JSON has commas too.
        is_json = named in ("json", "jsonl") and text.lstrip()[:1] in b"{["
        keys = None if is_json and keys and keys["format"] in _LOOSE_FORMATS else keys
    if not (keys or chosen or named in _BINARY_FORMATS or (named and is_text)):
        raise InputError(_unknown(file, text, is_text))
    keys = keys or {"format": named}
    keys.pop("separator", None)  # `Format.columns` tells that, file by file.
    return keys | ({"encoding": encoding} if encoding != "utf-8" else {})


def _unknown(file: InputFile, text: bytes, is_text: bool) -> str:
    others = "If it is not a log, leave it out with a narrower path, such as 'logs/*.log*'"
    if is_text:
        line = text.strip().splitlines()[0][:120].decode(errors="replace")
        return (
            f"{file.location} is text of no known layout; it starts with {line!r}. Pass --pattern "
            "with a named group for each column, such as '(?P<time>\\S+) (?P<message>.*)', or "
            f"--separator for a table. {others}"
        )
    if text.startswith(b"PK\x03\x04"):
        return f"{file.location} is a zip archive or a workbook: unpack it, or save it as CSV"
    return (
        f"{file.location} is neither text nor a known format ({', '.join(FORMATS)}). Unpack an "
        f"archive first, and pass --encoding for UTF-16 with no byte order mark. {others}"
    )


def _agreed(kinds: dict[str, Keys]) -> Keys:
    """A key that only some files need is kept, since the others gave no sign either way."""
    for narrow, wide in (("jsonl", "json"), ("tsv", "csv")):
        if {keys["format"] for keys in kinds.values()} == {narrow, wide}:
            kinds = {where: keys | {"format": wide} for where, keys in kinds.items()}
    agreed: Keys = {}
    firsts: dict[str, str] = {}
    for where, keys in kinds.items():
        for key, value in (keys | {"encoding": keys.get("encoding", "utf-8")}).items():
            if agreed.setdefault(key, value) != value:
                raise InputError(
                    f"the logs differ in their {key}: {firsts[key]} has {agreed[key]!r}, and "
                    f"{where} has {value!r}. Give a path that matches one kind of file"
                )
            firsts.setdefault(key, where)
    return {key: value for key, value in agreed.items() if (key, value) != ("encoding", "utf-8")}
