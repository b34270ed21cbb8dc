"""How our Numba kernels are declared, compiled and cached."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, cast, get_args

import numba
import numpy as np
import numpy.typing as npt
from numba import types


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


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, for the one signature that the annotations give."""

    @functools.cache
    def compiled() -> Any:
        scalars = {int: types.int64, bool: types.boolean}
        kinds = (p.annotation for p in inspect.signature(function).parameters.values())
        signature = tuple(scalars.get(kind) or get_args(kind.__value__)[1] for kind in kinds)
        try:
            return numba.njit(signature, cache=True, **_OPTIONS)(function)
        except RuntimeError:  # Neither the install nor the home folder can hold a cache.
            return numba.njit(signature, **_OPTIONS)(function)

    return cast(F, functools.wraps(function)(lambda *arguments: compiled()(*arguments)))


def helper[F: Callable[..., Any]](function: F) -> F:
    """A function that only kernels can call."""
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, **unwrapped, **_OPTIONS)(function))
