"""A scratch folder with logs and a dataset in it."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

import shardmill
from shardmill.dataset.rejects import latest_runs, read_rejects
from shardmill.dataset.run import Allowed
from shardmill.dataset.shard_reader import decode_shard
from shardmill.dataset.store import Store, as_day
from shardmill.engines.choice import LazySpark
from shardmill.ingest.build import build_day


def rows_of(dataset):
    """In stored order."""
    batches = (batch for shard in dataset.shards for batch in decode_shard(shard, dataset.schema))
    return [row for batch in batches for row in batch.to_pylist()]


class Mill:
    def __init__(self, folder):
        self.folder, self.logs, self.out = folder, folder / "logs", folder / "out"

    def log(self, name, content):
        """Write text, bytes, an Arrow table as Parquet, or a list of dicts as JSON Lines."""
        path = self.logs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
            return path
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def pipeline(self, features, source=None, output=None, **keys):
        source = source or {}
        source = source if "table" in source else {"path": self.logs} | source
        output = {"path": self.out} | (output or {})
        return shardmill.Pipeline(features=features, source=source, output=output, **keys)

    def build(
        self, features, date=None, spark=None, allow_change=False, allow_shrink=False, **keys
    ):
        """Without `spark`, the local engine runs it if it can, which is much quicker."""
        pipeline, session = self.pipeline(features, **keys), LazySpark(session=spark)
        return build_day(pipeline, as_day(date), session, Allowed(allow_change, allow_shrink))

    def pipeline_file(self, features, **keys):
        path = self.folder / "pipeline.yaml"
        usual = {"name": "dataset", "source": str(self.logs), "output": str(self.out)}
        keys = usual | {"features": features} | keys
        path.write_text(json.dumps(keys, default=str))
        return path

    def load(self):
        return shardmill.load(self.out)

    def rows(self, by=None, **selection):
        rows = rows_of(self.load().select(**selection))
        return rows if by is None else sorted(rows, key=lambda row: row[by])

    def rejects(self):
        places = [run.rejects for run in latest_runs(Store(self.out))]
        return [row for batch in read_rejects(places) for row in batch.to_pylist()]
