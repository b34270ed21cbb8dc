"""The frozen base of every pipeline model, and the wording of its validation errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic._internal._model_construction import ModelMetaclass
from pydantic_core import ErrorDetails, PydanticCustomError

from shardmill.errors import PipelineError, suggest

type Several[T] = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]
"""A list that may be written as its only item."""


@contextmanager
def explained(heading: str) -> Iterator[None]:
    """Turn pydantic's errors into one PipelineError with a line for each mistake."""
    try:
        yield
    except ValidationError as error:
        # Pydantic also calls a list too short when it only dropped the items it refused.
        mistakes = [m for m in error.errors() if m["type"] != "too_short" or not m["input"]]
        lines = dict.fromkeys(_explain(mistake) for mistake in mistakes)
        raise PipelineError("\n  ".join([f"{heading}:", *lines])) from None


def _explain(mistake: ErrorDetails) -> str:
    path, rule = list(mistake["loc"]), mistake["msg"].removeprefix("Value error, ")
    if mistake["type"] == "unknown_key":
        path.append(mistake["ctx"]["key"])
    elif mistake["type"] == "missing":
        rule = "this key is required"
    elif mistake["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", mistake["ctx"]["expected"])
        given = str(mistake["input"])
        hint = suggest(_OTHER_SPELLINGS.get(given, given), choices)
        rule = f"'{given}' is not one of {', '.join(choices)}.{hint}"
    return f"{'.'.join(map(str, path))}: {rule}" if path else rule


_OTHER_SPELLINGS = {"int": "int64", "long": "int64", "float": "float32", "double": "float32"}


class _ExplainsErrors(ModelMetaclass):
    # Overriding __init__ instead would run for nested models too, and lose each key's path.
    def __call__(cls, *args: Any, **keys: Any) -> Any:
        with explained(f"invalid {cls.__name__}"):
            return super().__call__(*args, **keys)


class Model(BaseModel, metaclass=_ExplainsErrors):
    """Immutable, and checked when it is made."""

    model_config = ConfigDict(
        frozen=True, populate_by_name=True, ser_json_inf_nan="constants", defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        given = cls._expand_shorthand(given)
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key in given if isinstance(given, dict) else ():
            if key not in known and key not in cls.model_fields:
                hint = suggest(str(key), known) or f" The keys are {', '.join(sorted(known))}."
                context = {"key": str(key), "hint": hint}
                raise PydanticCustomError("unknown_key", "unknown key.{hint}", context)
        return given

    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        return given

    def replace(self, **changes: Any) -> Self:
        """A copy with some keys changed, checked again."""
        current = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**current | changes)

    def to_dict(self) -> dict[str, Any]:
        """The keys as a pipeline file would give them."""
        return self.model_dump(by_alias=True, exclude_defaults=True)
