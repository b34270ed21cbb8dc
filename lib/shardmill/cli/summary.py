"""What a build says when it has published a day."""

from shardmill.cli.common import size_of
from shardmill.dataset.manifest import Manifest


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
    return "\n".join(lines)
