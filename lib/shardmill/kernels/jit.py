"""How our Numba kernels are declared, compiled and cached."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, cast, get_args

import numba
import numpy as np
import numpy.typing as npt
from numba import types
from numba.core import caching, compiler_lock, config, runtime


def _array(item: Any, dimensions: int = 1, *, writable: bool = False) -> Any:
    return types.Array(item, dimensions, "C", readonly=not writable)


# A kernel's annotations are its Numba signature, so their names must exist at run time. It writes
# only to the `Out` arrays.
type Bytes = Annotated[npt.NDArray[np.uint8], _array(types.uint8)]
type Ints = Annotated[npt.NDArray[np.int64], _array(types.int64)]
type Flags = Annotated[npt.NDArray[np.bool_], _array(types.boolean)]
type Grid = Annotated[npt.NDArray[np.int64], _array(types.int64, 2)]
type OutBytes = Annotated[npt.NDArray[np.uint8], _array(types.uint8, writable=True)]
type OutInts = Annotated[npt.NDArray[np.int64], _array(types.int64, writable=True)]
type OutFloats = Annotated[npt.NDArray[np.float64], _array(types.float64, writable=True)]
type OutFlags = Annotated[npt.NDArray[np.bool_], _array(types.boolean, writable=True)]
type OutGrid = Annotated[npt.NDArray[np.int64], _array(types.int64, 2, writable=True)]

# Kernels allocate nothing, so they run without Numba's reference counting, which would cost
# more than their loops do.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy"}
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile once, on first use by any thread, for the signature that the annotations give."""
    compiled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            with compiler_lock.global_compiler_lock:
                compiled = compiled or _compile(function)
        return compiled(*arguments)

    return cast(F, call)


def helper[F: Callable[..., Any]](function: F) -> F:
    """A function that only kernels can call."""
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, **unwrapped, **_OPTIONS)(function))


def _compile(function: Callable[..., Any]) -> Any:
    scalars = {int: types.int64, bool: types.boolean}
    kinds = (p.annotation for p in inspect.signature(function).parameters.values())
    signature = tuple(scalars.get(kind) or get_args(kind.__value__)[1] for kind in kinds)
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # Neither the install nor the home folder can hold a cache.
        compiled._cache = _Cache(function)
    compiled.compile(signature)
    compiled.disable_compile()
    return compiled


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, in files named for all that a kernel uses. Numba watches only its own file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        parts = [*_parts([function, helper], {}, set()), bool(config.BOUNDSCHECK)]
        name = f"{self._impl.filename_base}.{hashlib.sha256(repr(parts).encode()).hexdigest()[:12]}"
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would import and set up its whole compiler. Compiled code needs only the runtime.
        runtime.rtsys.initialize(context)
        return self._load_overload(signature, context)


def _parts(value: Any, scope: dict[str, Any], seen: set[Any]) -> Iterator[Any]:
    """The code and constants that a value stands for, followed through every function it names."""
    value, inner = inspect.unwrap(value), list[Any]()
    if inspect.isfunction(value):
        if value not in seen and _is_ours(value.__module__):
            seen.add(value)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            inner, scope = [value.__code__, value.__defaults__, closure], value.__globals__
    elif inspect.iscode(value):
        inner = [value.co_code, value.co_names, value.co_consts, *_named(scope, value.co_names)]
    elif isinstance(value, list | tuple | dict):
        inner = [len(value), *(value.items() if isinstance(value, dict) else value)]
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    else:
        yield (value.dtype, value.shape, value.tobytes()) if type(value) is np.ndarray else value
    for item in inner:
        yield from _parts(item, scope, seen)


def _named(scope: dict[str, Any], names: Sequence[str]) -> Iterator[Any]:
    """What the names mean in a module, and in the modules that it names."""
    for name in filter(scope.__contains__, names):
        if not inspect.ismodule(value := scope[name]):
            yield value
        elif _is_ours(value.__name__):
            yield from _named(vars(value), [other for other in names if other != name])


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES
