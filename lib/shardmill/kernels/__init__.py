"""What our Numba kernels need: compiling, memory access, array views and hashes."""
