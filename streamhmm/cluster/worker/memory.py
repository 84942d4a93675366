"""Allocator settings that keep a worker's resident memory proportional to its stream count."""

import ctypes
import platform

# Parameter numbers of mallopt, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def configure_allocator() -> None:
    """Make glibc allocate every large array with mmap.

    An engine reserves arrays for `max_streams`, whose pages use no memory until they are written.
    After freeing such an array, glibc by default raises its mmap threshold, allocates the next one
    on the heap and zeroes all of it. A worker creates an engine for each assignment, and would
    spend that time and memory on each.
    """
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**20)
        mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)
