"""Settings of glibc's allocator. They hold for a whole process, so the Python API leaves them."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # These are from glibc's malloc.h.


def reuse_large_buffers() -> None:
    """Makes glibc keep large buffers, whose pages each model call would fault in again.

    Call it before the process starts its threads. With another C library it does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)
        mallopt(M_ARENA_MAX, 1)  # A thread's own arena holds no buffer over 64 MB.
