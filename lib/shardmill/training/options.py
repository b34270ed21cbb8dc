"""What a training job can ask of a reader."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from shardmill.schema.model import Model, Several
from shardmill.schema.pipeline import Seed

type Lists = Literal["ragged", "sparse", "padded"]
type IdRules = Mapping[str, Literal["vocabulary"] | int]
"""For each feature that becomes ids: to look it up, or into how many bins to hash it."""
type _Weights = dict[int | float | str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]
type _Cache = Annotated[
    bool | str, BeforeValidator(lambda to: os.fspath(to) if isinstance(to, os.PathLike) else to)
]


class Options(Model):
    """The keywords of `to_tf` and `batches`. docs/training.md explains each."""

    batch_size: PositiveInt
    mode: Literal["train", "eval", "predict"] = "train"
    features: Several[str] | None = None
    lists: Lists = "ragged"
    presence: bool = False
    ids: dict[str, Any] = {}
    version: NonNegativeInt | None = None
    class_weights: _Weights | dict[str, _Weights] = {}

    shuffle: bool | None = None
    mix_days: bool = True
    seed: Seed = 0
    epochs: PositiveInt | None = 1
    worker: tuple[NonNegativeInt, PositiveInt] = (0, 1)
    equal_steps: bool = False
    drop_remainder: bool = False
    resume: str | None = None

    cache: _Cache = False
    buffer_size: PositiveInt | None = None
    num_parallel_reads: PositiveInt | None = None
    name: str | None = None

    @property
    def is_shuffled(self) -> bool:
        return self.mode == "train" if self.shuffle is None else self.shuffle

    @model_validator(mode="before")
    @classmethod
    def _accept_tensorflow_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        # To TFRecordDataset, 0 and tf.data.AUTOTUNE mean that the reader chooses.
        tuned = ("buffer_size", "num_parallel_reads")
        return {key: None if key in tuned and v in (0, -1) else v for key, v in given.items()}

    @model_validator(mode="after")
    def _check_combination(self) -> Options:
        index, count = self.worker
        if index >= count:
            raise ValueError(f"`worker` is (index, count), with an index from 0 to {count - 1}")
        if self.class_weights and self.mode == "predict":
            raise ValueError("mode='predict' reads no labels, so it takes no `class_weights`")
        return self
