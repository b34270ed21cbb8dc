"""How our Numba kernels are declared, compiled and cached."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_args

import numba
import numpy as np
import numpy.typing as npt
from numba import types

F = TypeVar("F", bound=Callable[..., Any])


def _array(item: Any, dimensions: int = 1, *, writable: bool = False) -> Any:
    return types.Array(item, dimensions, "C", readonly=not writable)


# A kernel's annotations are its Numba signature. It writes only to the `Out` arrays.
Bytes = Annotated[npt.NDArray[np.uint8], _array(types.uint8)]
Ints = Annotated[npt.NDArray[np.int64], _array(types.int64)]
Flags = Annotated[npt.NDArray[np.bool_], _array(types.boolean)]
Grid = Annotated[npt.NDArray[np.int64], _array(types.int64, 2)]
OutBytes = Annotated[npt.NDArray[np.uint8], _array(types.uint8, writable=True)]
OutInts = Annotated[npt.NDArray[np.int64], _array(types.int64, writable=True)]
OutFloats = Annotated[npt.NDArray[np.float64], _array(types.float64, writable=True)]
OutFlags = Annotated[npt.NDArray[np.bool_], _array(types.boolean, writable=True)]
OutGrid = Annotated[npt.NDArray[np.int64], _array(types.int64, 2, writable=True)]

# Kernels allocate nothing, so they run without Numba's reference counting, which would cost
# more than their loops do.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy"}


def kernel(function: F) -> F:
    """Compile on first use, for the one signature that the annotations give."""

    @functools.cache
    def compiled() -> Any:
        scalars = {int: types.int64, bool: types.boolean}
        signature = tuple(
            scalars.get(parameter.annotation) or get_args(parameter.annotation)[1]
            for parameter in inspect.signature(function).parameters.values()
        )
        try:
            return numba.njit(signature, cache=True, **_OPTIONS)(function)
        except RuntimeError:  # Neither the install nor the home folder can hold a cache.
            return numba.njit(signature, **_OPTIONS)(function)

    return cast(F, functools.wraps(function)(lambda *arguments: compiled()(*arguments)))


def helper(function: F) -> F:
    """A function that only kernels can call."""
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, **unwrapped, **_OPTIONS)(function))
