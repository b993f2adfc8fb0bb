"""How much processor and memory this process may use, in a container too."""

import contextlib
import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_memory_mb() -> int:
    total: int = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int((_CGROUP / "memory.max").read_text()))
    return total >> 20


def private_memory_mb(pid: int) -> int:
    """What would be freed if the process ended; 0 if it has."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0)) >> 20


class IdleMeter:
    """Measures how many cores had nothing to do between one reading and the next."""

    def __init__(self) -> None:
        self._last = psutil.cpu_times()

    def read(self) -> float:
        last, now = self._last, psutil.cpu_times()
        self._last = now
        elapsed = sum(now) - sum(last)
        busy_share = 1 - (now.idle - last.idle) / elapsed if elapsed > 0 else 1
        cores: int = psutil.cpu_count() or 1
        return cores * (1 - busy_share)
