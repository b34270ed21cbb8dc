"""Which dates a source's paths have files for."""

import datetime as dt
import re
from contextlib import suppress

from fsspec.utils import glob_translate

from shardmill.dataset.storage import Location
from shardmill.schema.source import Source, with_environment
from shardmill.sources.listing import Lister, listing_errors

_DATE = re.compile(r"\{date(?::([^}]*))?\}")
_DIRECTIVE = re.compile(r"%-?([A-Za-z])")
_TEXTS = {"Y": r"\d{4}", "j": r"\d{3}", **dict.fromkeys("ymd", r"\d\d?")}
_HOLE = "\ue000"  # A character of private use, which no pattern gives a meaning to.


def filed_dates(source: Source, lister: Lister) -> set[dt.date]:
    """The dates that some path fits."""
    return {date for path in source.path for date in _dates(with_environment(path), lister)}


def _dates(template: str, lister: Lister) -> list[dt.date]:
    directives: list[str] = []

    def with_holes(match: re.Match[str]) -> str:
        format_ = (match[1] or "%F").replace("%F", "%Y-%m-%d")
        directives.extend(_DIRECTIVE.findall(format_))
        return _DIRECTIVE.sub(_HOLE, format_)

    holed = _DATE.sub(with_holes, template)
    if not directives:
        return []
    # What lies below the last dated folder tells nothing, and may be a great many files.
    shape = Location.of(re.sub(f"/[^{_HOLE}]*$", "", holed))
    groups = (f"({_TEXTS.get(directive, '[^/]+?')})" for directive in directives)
    regex = glob_translate(shape.path).removesuffix(r"\Z").removesuffix(r"\z")
    regex = re.sub(_HOLE, lambda _: next(groups), regex) + "(?:/|$)"
    pattern = Location(shape.scheme, re.sub(rf"[*{_HOLE}]*{_HOLE}\**", "*", shape.path))
    with listing_errors(pattern):
        matches = [re.match(regex, location.path) for location in lister.names(pattern)]
    dates = []
    for match in filter(None, matches):
        texts = dict(zip(directives, match.groups(), strict=True))
        with suppress(ValueError):
            format_ = " ".join(f"%{directive}" for directive in texts)
            dates.append(dt.datetime.strptime(" ".join(texts.values()), format_).date())
    return dates
