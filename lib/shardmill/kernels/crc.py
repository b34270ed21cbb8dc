"""CRC32C inside kernels, by the processor's own instruction where it has one."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from shardmill.kernels.jit import Bytes, helper
from shardmill.kernels.memory import byte_at, load_word, operation

_ALL = 0xFFFFFFFF
_INSTRUCTIONS = {
    ("x86_64", "+sse4.2"): ("llvm.x86.sse42.crc32.64.64", 64),
    ("aarch64", "+crc"): ("llvm.aarch64.crc32cx", 32),
    ("arm64", "+crc"): ("llvm.aarch64.crc32cx", 32),
}


def _byte_table() -> Any:
    table = np.arange(256)
    for _ in range(8):
        table = (table >> 1) ^ (0x82F63B78 * (table & 1))
    return table


_TABLE = _byte_table()


def _by_table(crc: int, word: int) -> int:
    for shift in range(0, 64, 8):
        crc = _TABLE[(crc ^ (word >> shift)) & 0xFF] ^ (crc >> 8)
    return crc


@operation
def _add_word(_: Any, crc: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        triple, _, features = context.codegen().magic_tuple()
        for (processor, feature), (name, bits) in _INSTRUCTIONS.items():
            if triple.startswith(processor) and feature in features.split(","):
                state, wide = ir.IntType(bits), ir.IntType(64)
                kind = ir.FunctionType(state, [state, wide])
                step = cgutils.get_or_insert_function(builder.module, kind, name)
                result = builder.call(step, [builder.trunc(values[0], state), values[1]])
                return builder.zext(result, wide)
        return context.compile_internal(builder, _by_table, signature, values)

    return types.int64(types.int64, types.int64), build


@helper
def masked_crc(data: Bytes, at: int, end: int) -> int:
    """The CRC32C of data[at:end], masked as TFRecord stores it."""
    crc = _ALL
    while at + 8 <= end:
        crc = _add_word(crc, load_word(data, at))
        at += 8
    while at < end:
        crc = _TABLE[(crc ^ byte_at(data, at)) & 0xFF] ^ (crc >> 8)
        at += 1
    crc ^= _ALL
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & _ALL
