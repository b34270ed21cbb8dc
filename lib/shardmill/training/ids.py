"""Values as the ids that an embedding takes. The Keras layer gives the same ones."""

from collections.abc import Collection
from numbers import Integral

import numpy as np
import pyarrow as pa

from shardmill.dataset.selection import Selection
from shardmill.errors import PipelineError
from shardmill.kernels.arrays import (
    Strings,
    is_present,
    nested,
    number_array,
    unnested,
)
from shardmill.kernels.fingerprint import hash_buckets
from shardmill.kernels.lookup import Lookup
from shardmill.schema.feature import ID_TYPES
from shardmill.schema.schema import Schema
from shardmill.stats.vocabularies import read_version
from shardmill.training.options import IdRules

FIRST_BIN, UNKNOWN, FIRST_KNOWN = 1, 1, 2
"""0 is no value's id: it pads lists, and stands for a missing value."""
_AS_IDS = {"type": "int64", "default": None, "fill": None, "encoding": None}


class IdMaker:
    """Replaces some features' values by ids, with one version of the vocabularies."""

    def __init__(self, data: Selection, rules: IdRules, version: int | None) -> None:
        self._bins = bins_of(data.schema, rules)
        self._ranks = {name: len(data.schema.features[name].shape) for name in rules}
        self._lookups: dict[str, Lookup] = {}
        self.sizes = {name: FIRST_BIN + bins for name, bins in self._bins.items()}
        self.version = data.vocabulary if version is None else version
        if looked_up := [name for name in rules if name not in self._bins]:
            self._load(data, looked_up)

    def __call__(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """A missing value stays null."""
        if not self._ranks:
            return rows
        names = rows.schema.names
        columns = zip(names, rows.columns, strict=True)
        ids = [self._ids(name, c) if name in self._ranks else c for name, c in columns]
        return pa.RecordBatch.from_arrays(ids, names)

    def _load(self, data: Selection, features: list[str]) -> None:
        stored = read_version(data.store, self.version)
        names, lookups = stored.names_in(data.schema), {}
        for feature in features:
            if (name := names.get(feature)) is None:
                raise no_vocabulary(data, feature, "ids")
            vocabulary = stored.features[name]
            if name not in lookups:
                lookups[name] = Lookup(vocabulary.to_arrow())
            self._lookups[feature] = lookups[name]
            self.sizes[feature] = FIRST_KNOWN + len(vocabulary.values)

    def _ids(self, name: str, column: pa.Array) -> pa.Array:
        levels, values = unnested(column, self._ranks[name])
        if name in self._lookups:
            ids = self._lookups[name].places(values)
            ids += FIRST_KNOWN  # An absent value's place is -1, which makes UNKNOWN.
        else:  # A number is hashed as its decimal digits.
            texts = values.cast(pa.large_string()) if values.type == pa.int64() else values
            ids = hash_buckets(Strings.of(texts), self._bins[name])
            ids += FIRST_BIN
        return nested(number_array(ids, is_present(values) if values.null_count else None), levels)


def bins_of(schema: Schema, rules: IdRules, option: str = "ids") -> dict[str, int]:
    """Check all the rules, and give those that hash."""
    bins: dict[str, int] = {}
    for name, feature in schema.only(*rules).features.items():
        rule = rules[name]
        if feature.type not in ID_TYPES:
            raise PipelineError(
                f"{option}: '{name}' is a {feature.type}, and only a string, bytes or int64 "
                "feature has ids: leave it out, or store it as one of those"
            )
        if isinstance(rule, Integral) and rule is not True and 0 < rule < np.iinfo(np.int64).max:
            bins[name] = int(rule)
        elif (option, rule) != ("ids", "vocabulary"):
            other = "'vocabulary' or " if option == "ids" else ""
            raise PipelineError(
                f"{option}: '{name}' takes {other}a number of bins, 1 or more, not {rule!r}"
            )
    return bins


def with_ids(schema: Schema, names: Collection[str]) -> Schema:
    """The schema of rows in which these features have become ids."""
    features = {
        name: feature.model_copy(update=_AS_IDS) if name in names else feature
        for name, feature in schema.features.items()
    }
    return schema.model_copy(update={"features": features})


def no_vocabulary(data: Selection, name: str, option: str) -> PipelineError:
    return PipelineError(
        f"'{name}' has no vocabulary: run `shardmill vocab {data.store.root} {name}`, pass "
        f"{option}={{'{name}': BINS}}, or leave it out of `features`"
    )
