"""Prometheus metrics. Every label value is known in advance, so no caller or page can add a series."""

import bisect
import itertools
import mmap
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from stillframe.fleet.log import RenderLine
from stillframe.fleet.rules import is_an_error
from stillframe.middleware.bots import Kind

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OTHER = "other"

STATES = ("hit", "stale", "stale-failing", "miss", "bypass", "error")
"""What a request was given. `stale-failing` is a stale copy whose last refresh failed."""
KINDS = (*map(str, Kind), OTHER)
RESULTS = ("complete", "degraded", "failed")
CAUSES = (
    "origin-5xx", "origin-4xx", "unreachable", "timeout", "unfinished", "degraded", "blank", "crash", "hang", "loop",
    "refused", "render", "launch", "browser-lost", "overloaded", OTHER,
)  # fmt: skip
ERRORS = ("pending", "overloaded", "unauthorized", "refused", "render", OTHER)
BOUNDS_S = (0.05, 0.1, 0.15, 0.25, 0.4, 0.6, 1, 1.5, 2.5, 4, 6, 10, 15, 30, 60)

Series = tuple[str, ...]
"""A family's name, and the value of each of its labels."""


class _Family(NamedTuple):
    meaning: str
    labels: Mapping[str, Iterable[str]]


_COUNTERS = {
    "requests": _Family("Requests for snapshots.", {"cache": STATES, "crawler": KINDS}),
    "request_errors": _Family("Requests that were given an error instead of a snapshot.", {"cause": ERRORS}),
    "renders": _Family("Renders that have ended.", {"result": RESULTS}),
    "render_failures": _Family("Renders that gave no good page.", {"cause": CAUSES}),
}
_BUCKETS = [("render_seconds", bound) for bound in (*map(str, map(float, BOUNDS_S)), "+Inf")]
_SUM = ("render_seconds_sum",)
_COUNTED = [(name, *values) for name, each in _COUNTERS.items() for values in itertools.product(*each.labels.values())]
_COLUMNS = {series: column for column, series in enumerate((*_COUNTED, *_BUCKETS, _SUM))}


class Gauge(NamedTuple):
    name: str
    meaning: str
    value: float | Mapping[str, float]
    label: str = ""
    """Of the keys of `value`."""


class Judgement(NamedTuple):
    result: str
    cause: str | None
    bucket: int
    """The position of the first of `BOUNDS_S` that the render kept within."""


def judged(line: RenderLine) -> Judgement:
    cause = None
    if line.error:
        cause = line.error if line.error in CAUSES else OTHER
    elif is_an_error(line.status):
        cause = "origin-5xx" if line.status >= 500 else "origin-4xx"
    elif line.outcome == "kept":
        cause = "blank" if line.health == "complete" else "degraded"
    result = "failed" if cause else "complete" if line.health == "complete" else "degraded"
    return Judgement(result, cause, bisect.bisect_left(BOUNDS_S, line.duration / 1e9))


class Metrics:
    """Counters in memory that is shared with the processes forked later.

    Each process writes a row of its own, so none needs a lock, and one that replaces another carries on its row.
    """

    def __init__(self, processes: int = 1) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * len(_COLUMNS) * processes)).cast("d")
        self._start = 0

    def use_row(self, index: int) -> None:
        self._start = index * len(_COLUMNS)

    def add(self, series: Series, amount: float = 1) -> None:
        self._cells[self._start + _COLUMNS[series]] += amount

    def rendered(self, line: RenderLine) -> None:
        result, cause, bucket = judged(line)
        self.add(("renders", result))
        if cause:
            self.add(("render_failures", cause))
        self.add(_BUCKETS[bucket])
        self.add(_SUM, line.duration / 1e9)

    def exposition(self, gauges: Iterable[Gauge], *, worker: bool = False) -> bytes:
        """A server counts its workers' renders too, so a worker's own have other names and no sum counts twice."""
        from prometheus_client import core, generate_latest

        prefix = "stillframe_worker_" if worker else "stillframe_"
        totals = {series: sum(self._cells[column :: len(_COLUMNS)]) for series, column in _COLUMNS.items()}

        class Collector:
            def collect(self) -> Iterator[core.Metric]:
                for name, (meaning, labels) in _COUNTERS.items():
                    if not (worker and name.startswith("request")):
                        counter = core.CounterMetricFamily(prefix + name, meaning, labels=list(labels))
                        for values in itertools.product(*labels.values()):
                            counter.add_metric(values, totals[(name, *values)])
                        yield counter
                within = itertools.accumulate(totals[series] for series in _BUCKETS)
                buckets = [(bound, count) for (_, bound), count in zip(_BUCKETS, within, strict=True)]
                yield core.HistogramMetricFamily(prefix + "render_seconds", "Render times.", buckets, totals[_SUM])
                for name, meaning, value, label in gauges:
                    gauge = core.GaugeMetricFamily(prefix + name, meaning, labels=[label] if label else [])
                    for key, number in value.items() if isinstance(value, Mapping) else [("", value)]:
                        gauge.add_metric([key] if label else [], number)
                    yield gauge

        return generate_latest(Collector())
