"""Numbers as people read them."""

import numpy as np


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e8 else f"{value:.4g}"


def percent(share: float) -> str:
    """A share that is not quite none, or not quite all, never looks as if it were."""
    if 0 < share < 0.0001:
        return "<0.01%"
    return ">99.9%" if 0.999 < share < 1 else f"{100 * share:.3g}%"


def moment(milliseconds: float) -> str:
    return str(np.datetime64(int(milliseconds) // 60_000, "m")).replace("T", " ")


def size_of(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
