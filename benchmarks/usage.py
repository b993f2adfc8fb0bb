"""CPU and memory used by a process tree."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from typing import NamedTuple

import psutil

ROLES = ("renderer", "browser", "network", "gpu", "service", "other")


class ProcessTime(NamedTuple):
    role: str
    own_s: float
    reaped_s: float


def tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def memory_mb(pid: int) -> int:
    total = 0
    for process in tree(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total >> 20


def role(command: str) -> str:
    # Chromium rewrites its children's arguments into one string, so they are searched as one.
    if "network.mojom.NetworkService" in command:
        return "network"
    if kind := re.search(r"--type=([\w-]+)", command):
        return {"renderer": "renderer", "gpu-process": "gpu", "zygote": "zygote"}.get(kind[1], "other")
    return "browser" if "--remote-debugging-" in command else "service"


class CpuReading:
    """The CPU time that a process tree, and each core, has used up to now."""

    def __init__(self, pid: int) -> None:
        self.processes: dict[int, ProcessTime] = {}
        for process in tree(pid):
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                self.processes[process.pid] = ProcessTime(
                    role(" ".join(process.cmdline())), sum(times[:2]), sum(times[2:4])
                )
        self.total_s = sum(process.own_s + process.reaped_s for process in self.processes.values())
        self.cores = psutil.cpu_times(percpu=True)

    def seconds_by_role(self, earlier: CpuReading) -> dict[str, float]:
        """The time used since an earlier reading.

        A process that has ended leaves its time with its parent. Renderers end all the time and are a zygote's
        children, so a zygote's share counts as theirs. What other ended processes used is under "other".
        """
        spent: defaultdict[str, float] = defaultdict(float)
        for pid, now in self.processes.items():
            then = earlier.processes.get(pid, ProcessTime(now.role, 0, 0))
            spent[now.role] += now.own_s - then.own_s
            if now.role == "zygote":
                spent["renderer"] += now.reaped_s - then.reaped_s
        zygotes_lived = all(pid in self.processes for pid, then in earlier.processes.items() if then.role == "zygote")
        for pid, then in earlier.processes.items():
            if zygotes_lived and then.role == "renderer" and pid not in self.processes:
                spent["renderer"] -= then.own_s
        named = {name: spent[name] for name in ROLES if name != "other"}
        return named | {"other": self.total_s - earlier.total_s - sum(named.values())}

    def busy_percent(self, earlier: CpuReading) -> list[int]:
        """How busy each core was since an earlier reading, with any work on the machine."""
        shares = []
        for then, now in zip(earlier.cores, self.cores, strict=True):
            spent = {name: getattr(now, name) - getattr(then, name) for name in now._fields if "guest" not in name}
            idle = spent["idle"] + spent.get("iowait", 0)
            shares.append(round(100 * (1 - idle / total)) if (total := sum(spent.values())) else 0)
        return shares
