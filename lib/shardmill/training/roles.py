"""From columns to what a training step takes: features, labels and weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardmill.errors import PipelineError
from shardmill.schema.schema import Schema
from shardmill.training.ids import with_ids
from shardmill.training.options import Options


class Roles:
    def __init__(self, schema: Schema, options: Options) -> None:
        self._ids = options.ids
        named = schema if options.features is None else schema.only(*options.features)
        self._inputs, self._labels, self._weights = named.names("input"), [], []
        if options.mode != "predict":
            self._labels = named.names("label") or schema.names("label")
            self._weights = schema.names("weight")
        if not (names := [*self._inputs, *self._labels, *self._weights]):
            raise PipelineError("there is nothing to read: name an input in `features`")
        self.stored = schema.only(*names)
        """Just the features to read."""
        self.schema = with_ids(self.stored, options.ids)
        """The same, as a batch holds them."""
        self.presence = schema.presence_keys(self._inputs) if options.presence else {}
        """For each input that has one, the name of the column that says which rows have a value."""
        self._class_weights = self._by_label(options.class_weights)

    def arrange(self, columns: Mapping[str, Any], where: Callable[..., Any]) -> Any:
        """`where` is NumPy's or TensorFlow's."""
        features = {name: columns[name] for name in (*self._inputs, *self.presence.values())}
        if not self._labels:
            return features
        labels = {name: columns[name] for name in self._labels}
        factors = [columns[name] for name in self._weights] + [
            where(columns[name] == value, np.float32(weight), np.float32(1))
            for name, weights in self._class_weights.items()
            for value, weight in weights.items()
        ]
        if not factors:
            return features, labels
        product = factors.pop()
        for factor in factors:
            product = product * factor
        return features, labels, product

    def _by_label(self, given: Mapping[Any, Any]) -> dict[str, dict[Any, float]]:
        if given and not isinstance(next(iter(given.values())), dict):
            if len(self._labels) != 1:
                raise PipelineError(
                    f"class_weights: the schema has {len(self._labels)} labels, so say whose "
                    "classes these are, as {'label': {0: 1, 1: 10}}"
                )
            given = {self._labels[0]: given}
        return {name: self._classes(name, weights) for name, weights in given.items()}

    def _classes(self, name: str, weights: Mapping[Any, float]) -> dict[Any, float]:
        label = self.schema.features[name] if name in self._labels else None
        if label is None or label.shape or label.type == "bytes":
            raise PipelineError(f"class_weights: '{name}' is not a label with one number or text")
        if name in self._ids:
            raise PipelineError(
                f"class_weights: '{name}' is in `ids`, so its classes are not read: leave out one"
            )
        is_text = label.type == "string"
        for value in weights:
            is_fraction = isinstance(value, float) and not value.is_integer()
            if isinstance(value, str) != is_text or (is_fraction and label.dtype.kind != "f"):
                raise PipelineError(f"class_weights: '{name}' is {label.type}, never {value!r}")
        return {v if is_text else label.dtype.type(v): weight for v, weight in weights.items()}
