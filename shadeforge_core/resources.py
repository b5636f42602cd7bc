"""The CPUs and memory that this process may use, within the limits that Slurm sets."""

import ctypes
import os
import platform

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def get_cpu_count() -> int:
    from joblib import cpu_count  # honors CPU affinity and cgroup quotas

    return min(int(cpu_count()), int(os.environ.get("SLURM_CPUS_PER_TASK") or 1 << 20))


def get_available_memory_bytes() -> int:
    import psutil

    granted_mb = int(os.environ.get("SLURM_MEM_PER_NODE") or 0)
    granted_mb = granted_mb or int(os.environ.get("SLURM_MEM_PER_CPU") or 0) * get_cpu_count()
    available_bytes = int(psutil.virtual_memory().available)
    return min(available_bytes, granted_mb << 20 or available_bytes)


def retain_freed_memory() -> None:
    """Stop glibc from returning large freed blocks to the system, for the rest of the process.

    Code that repeatedly allocates same-sized images would otherwise page-fault on each of them.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
