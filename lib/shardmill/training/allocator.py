"""Keeping the allocator from giving a batch's buffers back, only to fault them in again."""

import ctypes
import functools
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_SETTINGS = {_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 256 << 20, _TOP_PAD: 32 << 20}


@functools.cache
def keep_freed_buffers() -> None:
    """In TensorFlow's threads, those page faults cost a quarter of all the reading time."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, size)
