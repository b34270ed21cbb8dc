"""The rows that a run left out, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.dataset.run import Run, list_runs
from shardmill.dataset.storage import Location
from shardmill.dataset.store import Day, Store

REJECTS = pa.schema(
    {
        "file": pa.string(),
        "line": pa.int64(),
        "feature": pa.string(),
        "reason": pa.string(),
        "value": pa.large_binary(),
        "raw": pa.large_binary(),
    }
)
_SHOWN_CHARACTERS = 160


@dataclass
class Reason:
    text: str
    count: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{self.count:>9,}  {self.text}"]
        for example in self.examples:
            shown = example["raw"] if example["value"] is None else example["value"]
            text = shown[: 4 * _SHOWN_CHARACTERS].decode(errors="backslashreplace")
            text = text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
            lines.append(f"{'':11}{example['file']}:{example['line']}: {text!r}")
        return "\n".join(lines)


def latest_runs(store: Store, start: Day = None, end: Day = None) -> list[Run]:
    """For each day, its published run, or a later one that was refused for its data."""
    runs = {m.day: Run(store, m.day, m.run) for m in store.current(start, end)}
    for run in list_runs(store, start, end):
        if (run.day not in runs or run.name > runs[run.day].name) and run.failure.exists():
            runs[run.day] = run
    return sorted(runs.values(), key=lambda run: str(run.day))


def read_rejects(locations: Iterable[Location]) -> Iterator[pa.RecordBatch]:
    for location in locations:
        if location.exists():
            with location.open() as stream:
                yield from pq.ParquetFile(stream).iter_batches(4096)


def count_reasons(locations: Iterable[Location], examples: int) -> list[Reason]:
    """Most common first."""
    reasons: dict[str, Reason] = {}
    for batch in read_rejects(locations):
        table = pa.table(batch).append_column("row", pa.array(range(len(batch))))
        groups = table.group_by(["feature", "reason"], use_threads=False).aggregate(
            [("row", "list")]
        )
        for group in groups.to_pylist():
            subject = "" if group["feature"] is None else f"'{group['feature']}' "
            text = subject + group["reason"]
            reason = reasons.setdefault(text, Reason(text))
            reason.count += len(group["row_list"])
            if rows := group["row_list"][: examples - len(reason.examples)]:
                reason.examples += batch.take(rows).to_pylist()
    return sorted(reasons.values(), key=lambda reason: -reason.count)
