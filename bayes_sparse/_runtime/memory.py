"""Refusing work that cannot fit in memory, before any of it is allocated."""

import os
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ALWAYS_FITS = 64 * 2**20


def memory_limit() -> float:
    """The most bytes this process could use: the machine's memory, or a limit set below it."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):  # Not on Windows, where an allocation that is too large just fails.
        import resource

        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_space != resource.RLIM_INFINITY:
            limits.append(address_space)
    for path in _CONTAINER_LIMITS:
        try:
            limits.append(int(Path(path).read_text("ascii")))
        except (OSError, ValueError):
            continue
    return min(limits)


def describe_bytes(count: float) -> str:
    """A size in words, such as "1.5 GiB"."""
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"


def require_memory(n_bytes: float, task: str, fix: str) -> None:
    """Raise a ValueError that gives both figures if `task` needs more memory than there is."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{task} needs about {describe_bytes(n_bytes)} of memory, and there is "
            f"{describe_bytes(limit)}. {fix}"
        )
