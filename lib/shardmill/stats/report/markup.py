"""HTML in which every plain string stays text."""

import html
from collections.abc import Iterable


class Html(str):
    """Markup that `tag` made, or that is written in our source."""


type Content = str | Iterable[Content] | None


def tag(name: str, *content: Content, **attributes: object) -> Html:
    """`name` may end in classes, as in `div.card.wide`."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    pairs = "".join(f' {key}="{html.escape(_plain(value))}"' for key, value in attributes.items())
    return Html(f"<{name}{pairs}>{_joined(content)}</{name}>")


def _plain(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(content)
    return "".join(map(_joined, content or ()))
