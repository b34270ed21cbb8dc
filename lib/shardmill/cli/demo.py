"""`shardmill demo`: from logs to a batch, in one folder."""

import gzip
import hashlib
import importlib.util
import shlex
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from shardmill.api import Dataset, load
from shardmill.cli.build import summary
from shardmill.cli.common import say
from shardmill.cli.demo_logs import DAYS, PIPELINE, best_auc, make_log
from shardmill.dataset.run import Allowed
from shardmill.dataset.storage import Location
from shardmill.engines.choice import LazySpark
from shardmill.engines.stderr import hidden_on_stderr
from shardmill.errors import PipelineError
from shardmill.ingest.build import build_day
from shardmill.schema.pipeline import Pipeline

_DIGESTS = ".shardmill-demo"
_FEWEST_ROWS, _SHOWN_ROWS = 10, 3


def demo(arguments: Namespace) -> None:
    folder = Path(arguments.folder).expanduser()
    if arguments.rows < _FEWEST_ROWS:
        raise PipelineError(f"the demo needs --rows {_FEWEST_ROWS} or more")
    say(f"Making {len(DAYS)} days of logs in {folder}")
    files, chances = {folder / "clicks.yaml": PIPELINE.encode()}, []
    for day in DAYS:
        log = make_log(day, arguments.rows)
        text = "".join(f"{line}\n" for line in log.lines)
        files[folder / f"logs/{day}/events.jsonl.gz"] = gzip.compress(text.encode(), 1, mtime=0)
        chances.append(log.chances)
    _write_own(folder, files)

    pipeline = Pipeline.from_file(folder / "clicks.yaml")
    # With no master named, the logs would be built without Spark.
    with LazySpark(arguments.master or "local[*]", dict(arguments.conf)) as spark:
        for day in DAYS:
            # An earlier demo in this folder may have had more rows.
            manifest = build_day(pipeline, day, spark, Allowed(shrink=True))
            say(summary(manifest, pipeline.output_path))

    _show_batch(load(pipeline.output_path).select("train"))
    print(f"\nThe best possible model has an AUC of {best_auc(np.concatenate(chances)):.3f}.")
    say(f"Next: read {folder / 'clicks.yaml'}, and run")
    say(f"  shardmill head {shlex.quote(str(folder / 'out/clicks'))}")


def _write_own(folder: Path, files: Mapping[Path, bytes]) -> None:
    """The list has a digest of all that the demo ever wrote here; it replaces nothing else."""
    digests, way = folder / _DIGESTS, "name a new folder, as in `shardmill demo another-demo`"
    if not digests.exists() and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise PipelineError(f"{folder} is there already, and the demo did not make it: {way}")
    own = set(digests.read_text().split()) if digests.exists() else set()
    for path in files:
        if path.exists() and _digest(path.read_bytes()) not in own:
            raise PipelineError(f"{path} has been changed, so it is left alone: {way}")
    own.update(map(_digest, files.values()))
    for path, content in {digests: "\n".join(sorted(own)).encode(), **files}.items():
        Location.of(path).write(content)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _show_batch(data: Dataset) -> None:
    batches = data.batches(_SHOWN_ROWS, lists="padded")
    has_tensorflow = importlib.util.find_spec("tensorflow") is not None
    with hidden_on_stderr(b".*"):  # TensorFlow's notes on CPUs and GPUs are noise here.
        features, labels = next(
            batches.to_tf().as_numpy_iterator() if has_tensorflow else iter(batches)
        )
    print(f"\n{data}\nA batch, read with {'tf.data' if has_tensorflow else 'NumPy'}:")
    with np.printoptions(linewidth=1000, suppress=True):
        for name, values in (features | labels).items():
            shown = " ".join(str(values.astype(str) if values.dtype == object else values).split())
            print(f"  {name:14}{values.shape!s:8}{shown}")
