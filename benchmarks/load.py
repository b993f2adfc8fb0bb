"""Measure how fast a running prerendering service produces complete snapshots.

    python -m tests.corpus.origin SITE --port 8100 --spa --latency-ms 20 &
    python -m benchmarks.load SITE/cases.json --origin http://127.0.0.1:8100 \\
        --service http://127.0.0.1:8000 --pid SERVICE_PID

Every request has a query of its own, so a page cache never answers. A snapshot
counts only if it passes its case (tests.corpus.check). After a warm-up come a latency
pass, one request at a time, and a throughput pass. CPU and memory cover the
service's whole process tree. The last line is the result as JSON.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from typing import Any

from benchmarks.usage import CpuReading, memory_mb
from tests.corpus.check import Case, Reply, judge, render

Result = dict[str, Any]


def read_cases(file: Path, kind: str | None) -> list[Case]:
    cases = json.loads(file.read_text(encoding="utf-8"))
    if chosen := [case for case in cases if kind in (None, case["kind"])]:
        return chosen
    raise SystemExit(f"no case of kind {kind!r}; choose from {', '.join(sorted({case['kind'] for case in cases}))}")


def timed(case: Case, origin: str, service: str) -> tuple[float, Reply]:
    path, mark, fragment = case["path"].partition("#")
    url = f"{origin}{path}{'&' if '?' in path else '?'}page={uuid.uuid4().hex[:8]}{mark}{fragment}"
    started = time.perf_counter()
    try:
        reply = render(service, url, case.get("device", "desktop"))
    except (OSError, HTTPException):
        reply = Reply(0, "", b"")
    return time.perf_counter() - started, reply


def measure(cases: list[Case], origin: str, service: str, pid: int, clients: int, rounds: int) -> Result:
    def request(case: Case) -> tuple[float, Reply]:
        return timed(case, origin, service)

    def watch_memory() -> None:
        while not done.wait(2):
            memory.append(memory_mb(pid))

    work = cases * rounds
    random.Random(0).shuffle(work)
    done, memory = threading.Event(), [memory_mb(pid)]
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(request, cases))
        latencies = [request(case)[0] for case in cases[::3]]
        threading.Thread(target=watch_memory, daemon=True).start()
        before, started = CpuReading(pid), time.perf_counter()
        results = list(pool.map(request, work))
        seconds, after = time.perf_counter() - started, CpuReading(pid)
    done.set()
    incomplete = Counter(case["kind"] for case, (_, reply) in zip(work, results, strict=True) if judge(case, reply))
    complete = len(work) - incomplete.total()
    return {
        "complete": f"{complete}/{len(work)}",
        "complete_per_s": round(complete / seconds, 2),
        "pages_per_s": round(len(work) / seconds, 2),
        "median_latency_ms": round(statistics.median(latencies) * 1000),
        "cpu_ms_per_page": round((after.total_s - before.total_s) * 1000 / len(work)),
        "peak_memory_mb": max(memory),
        "incomplete": incomplete,
        "cpu_ms_by_process": {name: round(s * 1000 / len(work)) for name, s in after.seconds_by_role(before).items()},
        "core_busy_percent": after.busy_percent(before),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--origin", required=True)
    parser.add_argument("--service", required=True)
    parser.add_argument("--pid", type=int, required=True)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=2, help="passes over the cases when measuring throughput")
    parser.add_argument("--kind", help="only the cases of this kind")
    args = parser.parse_args()
    cases = read_cases(args.cases, args.kind)
    print(json.dumps(measure(cases, args.origin, args.service, args.pid, args.clients, args.rounds)))


if __name__ == "__main__":
    main()
