"""What a build says when it has published a day."""

from shardmill.dataset.manifest import Manifest
from shardmill.dataset.run import Run
from shardmill.dataset.store import Store
from shardmill.stats.report.wording import size_of
from shardmill.stats.stored import read_day

_SHOWN_CHANGES = 3


def summary(manifest: Manifest, output: str) -> str:
    seconds = (manifest.published - manifest.started).total_seconds()
    lines = [
        f"Published {manifest.day or manifest.name} to {output} in {seconds:.1f} s "
        f"({manifest.writer} writer)",
        f"  rows: {manifest.rows}",
    ]
    lines += [
        f"  {split}: {sum(shard.rows for shard in shards):,} rows in {len(shards):,} "
        f"shard{'s' * (len(shards) != 1)}, {size_of(sum(shard.bytes for shard in shards))}"
        for split, shards in manifest.splits.items()
    ]
    if manifest.rows.rejected:
        lines.append(f"  see why rows were rejected: shardmill rejects {output}")
    return "\n".join([*lines, *_drift(manifest, output)])


def _drift(manifest: Manifest, output: str) -> list[str]:
    drift = manifest.day and read_day(Run(Store(output), manifest.day, manifest.run)).drift
    if not drift or not drift.days:
        return []
    changes = drift.real()
    lines = [f"    {change}" for change in changes[:_SHOWN_CHANGES]]
    if more := len(changes) - len(lines):
        lines.append(f"    and {more:,} smaller: shardmill report {output} -o report.html")
    return [f"  drift from {drift.baseline}:{'' if changes else ' none beyond noise'}", *lines]
