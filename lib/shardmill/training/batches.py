"""The batches of a selection, for any framework."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.dataset.selection import Selection
from shardmill.errors import InputError, PipelineError, require
from shardmill.kernels.arrays import Strings, is_present
from shardmill.records.decode import Decoder, with_fill
from shardmill.records.examples import DecodeError
from shardmill.training.arrays import to_numpy
from shardmill.training.groups import Group, GroupDecoder
from shardmill.training.ids import IdMaker
from shardmill.training.options import Options
from shardmill.training.plan import Plan
from shardmill.training.roles import Roles


class Batches:
    """The same rows in the same order, whichever framework reads them. Iterating gives NumPy.

    Each pass goes on to new epochs, and so to a new order, unless it was resumed.
    """

    def __init__(self, selection: Selection, options: Options) -> None:
        self._roles, self._plan = Roles(selection.schema, options), Plan(selection, options)
        selection.check_labels(self._roles.schema.features)
        self._ids = IdMaker(selection, options.ids, options.version)
        self._decode = GroupDecoder(self._roles.stored, selection.store.root, self._ids)

    def __len__(self) -> int:
        if self._plan.length is None:
            raise TypeError("batches with epochs=None have no end")
        return self._plan.length

    def __iter__(self) -> Iterator[Any]:
        return self._numpy_pass()

    @property
    def steps_per_epoch(self) -> int:
        return self._plan.steps.total

    @property
    def sizes(self) -> dict[str, int]:
        """For each feature in `ids`, the number of rows that its embedding table needs."""
        return dict(self._ids.sizes)

    @property
    def version(self) -> int:
        """Of the vocabularies behind `ids`; 0 if there are none. Keep it with the weights."""
        return self._ids.version

    def parse(self, records: Sequence[bytes]) -> dict[str, Any]:
        """What `RequestEncoder.encode` gave, as the features of one NumPy batch."""
        if isinstance(records, bytes) or not all(isinstance(r, bytes) for r in records):
            raise PipelineError("give a list of serialized records: parse(encoder.encode(events))")
        try:
            rows = self._parser(Strings.of(pa.array(records, pa.large_binary())).spans())
        except DecodeError as error:
            raise InputError(f"the request is refused: {error}") from None
        return self._columns(self._ids(rows))

    def position(self, steps: int) -> str:
        """What `resume` takes, to go on after the first `steps` batches of the latest pass."""
        return str(self._plan.position(int(steps)))

    def to_arrow(self) -> Iterator[pa.RecordBatch]:
        """One pass, with features, labels and weights side by side as columns."""
        if self._plan.options.class_weights or self._plan.options.lists != "ragged":
            raise PipelineError("Arrow batches are as stored: leave out class_weights and lists")
        return map(self._as_arrow, self._decoded(self._plan.begin_pass()))

    def to_tf(self) -> Any:
        """A tf.data.Dataset."""
        require("tensorflow", "tensorflow")
        from shardmill.training.tf_data import to_tf

        return to_tf(self._plan, self._roles, self._decode)

    def to_torch(self) -> Any:
        """An IterableDataset, for a DataLoader with `batch_size=None` and any `num_workers`."""
        from shardmill.training.pytorch import TorchBatches

        return TorchBatches(self._plan, self._numpy_pass, self.__len__)

    def _numpy_pass(self, process: int = 0, processes: int = 1) -> Iterator[Any]:
        return map(self._as_numpy, self._decoded(self._plan.begin_pass(process, processes)))

    @cached_property
    def _parser(self) -> Decoder:
        stored = self._roles.stored
        return Decoder(stored.unpacked.only(*stored.names("input")))

    def _as_numpy(self, batch: pa.RecordBatch) -> Any:
        return self._roles.arrange(self._columns(batch), np.where)

    def _columns(self, batch: pa.RecordBatch) -> dict[str, Any]:
        features, lists = self._roles.schema.features, self._plan.options.lists
        return {
            name: to_numpy(column, features[name], lists)
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        } | {key: is_present(batch[name]) for name, key in self._roles.presence.items()}

    def _as_arrow(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, key in self._roles.presence.items():
            batch = batch.append_column(key, batch[name].is_valid())
        for index, (name, feature) in enumerate(self._roles.schema.features.items()):
            if feature.nullable and name in self._ids.sizes:  # A missing value has an id too.
                batch = batch.set_column(index, name, with_fill(batch[name], feature))
        return batch

    def _decoded(self, groups: Iterator[Group]) -> Iterator[pa.RecordBatch]:
        return chain.from_iterable(
            self._decode(groups, lambda rows, bounds: [rows[a:b] for a, b in pairwise(bounds)])
        )
