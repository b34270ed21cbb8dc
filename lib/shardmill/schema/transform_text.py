"""A text that stands for what a transform does, whether it is named or given as a callable."""

import ast
import datetime as dt
import enum
import functools
import inspect
import logging
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from shardmill.schema.pipeline import Transform
from shardmill.schema.python_source import (
    DEFINITIONS,
    Dependencies,
    Dotted,
    Unknowable,
    canonical,
    parsed,
    references,
)

_PLAIN = (
    *(type(None), int, float, complex, str, bytes, range, Decimal, PurePath, np.generic),
    *(dt.date, dt.time, dt.timedelta, dt.tzinfo),
)


def transform_text(transform: Transform) -> str:
    """Raises Unknowable for one that has no source, or that holds more than plain values."""
    if callable(transform):
        function = getattr(transform, "func", transform)
        needs = Dependencies(str(getattr(function, "__module__", "")).partition(".")[0])
        entry = _Values(needs).text(transform)
    else:
        home, _, entry = transform.rpartition(":")
        if home.endswith(".py"):
            needs = Dependencies(folder=str(Path(home).parent))
            needs.add(parsed(_read(home)), (entry,))
        else:
            needs = Dependencies(home.partition(".")[0])
            needs.add_imported((*home.split("."), entry))
    return "\0".join([entry, *needs.texts()])


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        raise Unknowable from None


class _Values:
    """Describes live objects. A function of a script or a notebook is its own source and the
    values that it uses now, so the rest of the script does not matter."""

    def __init__(self, needs: Dependencies) -> None:
        self._needs = needs
        self._callables: dict[int, tuple[int, Any]] = {}

    def text(self, value: Any) -> str:
        if callable(value):  # Each is described once, since functions may call one another.
            if id(value) in self._callables:
                return f"#{self._callables[id(value)][0]}"
            self._callables[id(value)] = len(self._callables), value
        match value:
            case enum.Enum():
                return self.text((value.name, value.value))
            case _ if isinstance(value, _PLAIN):
                return ascii(value)
            case list() | tuple():
                return f"[{','.join(map(self.text, value))}]"
            case set() | frozenset():
                return f"{{{','.join(sorted(map(self.text, value)))}}}"
            case dict() | MappingProxyType():
                return f"map{self.text(list(value.items()))}"
            case np.ndarray():
                return self.text(value.tolist())
            case re.Pattern():
                return self.text((value.pattern, value.flags))
            case _ if hasattr(type(value), "jsonValue"):  # One of Spark's types.
                return self.text(value.jsonValue())
            case logging.Logger():
                return "logger"
            case ModuleType():
                return self._in_module(value, ())
            case functools.partial() if not (value.args or value.keywords):
                return self.text(value.func)
            case functools.partial():
                return self.text((value.func, value.args, sorted(value.keywords.items())))
            case MethodType():
                return self.text((value.__self__, value.__func__))
        return self._importable(value) or self._local(value)

    def _in_module(self, module: ModuleType, name: Dotted) -> str:
        if module.__name__ == "__main__":
            raise Unknowable
        self._needs.add_imported((*module.__name__.split("."), *name))
        return module.__name__

    def _importable(self, value: Any) -> str | None:
        """The same text as where a pipeline file names the function."""
        if not (isinstance(value, type) or inspect.isroutine(value)):
            return None
        home, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
        module = sys.modules.get(home)
        if not module or module.__name__ == "__main__" or vars(module).get(name) is not value:
            return None
        self._in_module(module, (name,))
        if self._needs.is_library(module.__name__):
            return f"{module.__name__.partition('.')[0]}.{name}"
        used = getattr(getattr(value, "__code__", None), "co_names", ())
        if any(hasattr(type(vars(module).get(each)), "mapInArrow") for each in used):
            raise Unknowable
        return str(name)

    def _local(self, value: Any) -> str:
        is_function = isinstance(value, FunctionType)
        if is_function and not self._needs.is_library(
            value.__globals__.get("__name__", "__main__")
        ):
            cells = {}
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # It has no value yet.
                    cells[name] = cell.cell_contents
            defaults = self.text((value.__defaults__, value.__kwdefaults__))
            return defaults + self._code(_node_of(value.__code__), value.__globals__ | cells)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # A UDF, or a cache.
            return self.text((wrapped, str(getattr(value, "returnType", ""))))
        if isinstance(value, type):
            methods = (each for each in vars(value).values() if isinstance(each, FunctionType))
            is_nested = "<locals>" in value.__qualname__
            if is_nested and any(set(m.__code__.co_freevars) - {"__class__"} for m in methods):
                raise Unknowable
            return self._code(_node_of(value), vars(sys.modules[value.__module__]))
        kind = type(value)
        is_record = isinstance(value, SimpleNamespace) or kind.__module__ == "argparse"
        if not hasattr(value, "__dict__") or (
            self._needs.is_library(kind.__module__) and not is_record
        ):
            raise Unknowable
        return self.text((kind, sorted(vars(value).items())))

    def _code(self, nodes: list[ast.AST], scope: Mapping[str, Any]) -> str:
        used = []
        for node in nodes:
            self._needs.add_local_imports(node, scope.get("__package__") or "")
        for name in sorted(set().union(*map(references, nodes))):
            if name[0] in scope:
                used.append(f"{'.'.join(name)}={self._used(scope[name[0]], name[1:])}")
        return f"{canonical(nodes)}({','.join(used)})"

    def _used(self, value: Any, attributes: Dotted) -> str:
        if isinstance(value, ModuleType):
            return self._in_module(value, attributes)
        # Of a script's arguments, only those that the function reads count.
        if attributes and not callable(value) and attributes[0] in getattr(value, "__dict__", ()):
            return self._used(vars(value)[attributes[0]], attributes[1:])
        return self.text(value)


@functools.lru_cache(256)  # The file may be edited while the process runs.
def _node_of(defined: CodeType | type) -> list[ast.AST]:
    """Its definition. A lambda comes with any others that start on its line."""
    try:
        tree = ast.parse("".join(inspect.findsource(defined)[0]))
    except OSError, SyntaxError, TypeError:
        raise Unknowable from None
    if isinstance(defined, CodeType):
        start = defined.co_name, defined.co_firstlineno
    else:
        start = defined.__name__, defined.__firstlineno__  # type: ignore[attr-defined]
    nodes: list[ast.AST] = [
        node
        for node in ast.walk(tree)
        if isinstance(node, (*DEFINITIONS, ast.Lambda))
        for first in [[*getattr(node, "decorator_list", ()), node][0]]
        if (getattr(node, "name", "<lambda>"), first.lineno) == start
    ]
    if not nodes:
        raise Unknowable
    return nodes
