"""How the C library hands out memory. It is a process's own choice, so only commands set it."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def reuse_large_buffers() -> None:
    """glibc returns each to the system, so every call of a model faults all its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)
        mallopt(M_ARENA_MAX, 1)  # A thread's own arena holds no buffer over 64 MB.
