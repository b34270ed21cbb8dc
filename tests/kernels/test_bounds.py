"""`make test-bounds` is worth running only if it catches a stray load or store."""

import os
import subprocess
import sys

SCRIPT = """
import numba
import numpy as np
from shardmill.kernels import memory

data = np.zeros(16, np.uint8)
for last, access in [
    (15, lambda d, at: memory.byte_at(d, at)),
    (15, lambda d, at: memory.put_byte(d, at, 1)),
    (8, lambda d, at: memory.load_word(d, at)),
    (8, lambda d, at: memory.store_word(d, at, 1)),
    (12, lambda d, at: memory.copy_bytes(d, at, d, 0, 4)),
    (12, lambda d, at: memory.copy_bytes(d, 0, d, at, 4)),
    (12, lambda d, at: memory.move_bytes(d, 0, at, 4)),
    (12, lambda d, at: memory.append(d, at, 0, d, 0, 4)),
]:
    compiled = numba.njit(access)
    compiled(data, last)
    for at in (-1, last + 1):
        try:
            compiled(data, at)
        except IndexError:
            print("caught")
"""


def test_each_of_our_own_loads_and_stores_is_checked():
    variables = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=variables, capture_output=True)
    assert done.stdout.split() == [b"caught"] * 16, done.stderr
