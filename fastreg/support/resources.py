"""The memory and the CPUs that this process may use, which a container may restrict.

Linux limits a container through its control group (cgroup). Groups nest, and the limit of every
ancestor applies too. Versions 1 and 2 of the interface hold the same limits in different files.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: Bytes that need no comparing with the limit, which is slow to read.
_SMALL = 1 << 26


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and of all its ancestors.

    Some need not exist, since a container often sees its own group mounted as the root.
    """
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = _MOUNT / controller if controllers else _MOUNT
                group = PurePosixPath(name.lstrip("/"))
                yield from (root / level for level in (group, *group.parents))


def _limits(*files: Path) -> list[int]:
    """Read the numbers in these files, or none if a file is absent or says "max" or -1."""
    with suppress(OSError):
        words = [word for file in files for word in file.read_text().split()]
        if all(word.isdecimal() for word in words):
            return [int(word) for word in words]
    return []


def memory_limit() -> int:
    """Return the bytes that this process may use: the machine's memory or its container's limit."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _limits(group / "memory.max") or _limits(group / "memory.limit_in_bytes")
    return min(limits)


def check_bytes(needed: float, subject: str, advice: str = "") -> None:
    """Raise ValueError if what the `subject` of the message needs is over `memory_limit`."""
    if needed > _SMALL and needed > (memory := memory_limit()):
        raise ValueError(
            f"{subject} needs {needed / 2**30:,.1f} GiB of memory, "
            f"and the limit is {memory / 2**30:,.1f} GiB{advice}"
        )


@cache
def cpu_quota() -> int | None:
    """Return the container's CPU quota, rounded up to whole CPUs, or None if it has none."""
    quotas = []
    for group in _groups("cpu"):
        version_1 = group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        match _limits(group / "cpu.max") or _limits(*version_1):
            case [quota, period]:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)
