"""Benchmark results as a table, and how ours compare with the peer's."""

from __future__ import annotations

from benchmarks.load import Result
from benchmarks.usage import ROLES

FIGURES = {
    "complete": "Complete snapshots",
    "complete_per_s": "Complete pages/s",
    "pages_per_s": "Pages/s",
    "median_latency_ms": "Median latency, ms",
    "peak_memory_mb": "Peak memory, MB",
    "cpu_ms_per_page": "CPU per page, ms",
}
ROLE_LABELS = {"gpu": "GPU", "service": "Python or Node"}
RATIOS = {
    "throughput": ("Our complete pages/s over its pages/s", "complete_per_s", "pages_per_s"),
    "median_latency": ("Median latency", "median_latency_ms", "median_latency_ms"),
    "cpu_per_page": ("CPU per page", "cpu_ms_per_page", "cpu_ms_per_page"),
    "peak_memory": ("Peak memory", "peak_memory_mb", "peak_memory_mb"),
}


def ratios(ours: Result, peer: Result) -> dict[str, float]:
    return {name: round(ours[top] / peer[bottom], 3) for name, (_, top, bottom) in RATIOS.items() if peer[bottom]}


def table(results: dict[str, Result]) -> str:
    columns = results.values()
    rows = [["", *results]]
    rows += [[label, *(str(result[key]) for result in columns)] for key, label in FIGURES.items()]
    for role in ROLES:
        rows.append([f"  {ROLE_LABELS.get(role, role)}", *(str(r["cpu_ms_by_process"][role]) for r in columns)])
    rows.append(["Cores busy, %", *(" ".join(map(str, result["core_busy_percent"])) for result in columns)])
    width = max(len(cell) for row in rows for cell in row[1:]) + 3
    lines = [f"{label:<20}" + "".join(cell.rjust(width) for cell in cells) for label, *cells in rows]
    for name, result in results.items():
        if incomplete := result["incomplete"]:
            lines.append(f"Incomplete from {name}: " + ", ".join(f"{n} {kind}" for kind, n in incomplete.items()))
    return "\n".join(lines)


def comparison(found: dict[str, float]) -> str:
    lines = ["stillframe over prerender"]
    for name, ratio in found.items():
        fraction = f"  (1/{1 / ratio:.1f})" if 0 < ratio < 0.5 else ""
        lines.append(f"  {RATIOS[name][0]:<40}{ratio:>7.2f}x{fraction}")
    return "\n".join(lines)
