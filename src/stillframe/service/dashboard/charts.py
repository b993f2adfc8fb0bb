"""Lays out the overview's charts as stacked columns. No I/O."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stillframe.service.dashboard import wording
from stillframe.service.history import Activity, Period

TONES = {
    "hit": "green",
    "stale": "amber",
    "stale-failing": "rust",
    "miss": "blue",
    "bypass": "grey",
    "error": "red",
    "search": "blue",
    "social": "teal",
    "ai": "violet",
    "seo": "amber",
    "other": "grey",
}
_CAUSE_TONES = ("red", "amber", "violet", "blue")


class Series(NamedTuple):
    label: str
    tone: str
    total: str


class Column(NamedTuple):
    tip: str
    parts: list[tuple[str, float]]
    """From the bottom up: a tone, and a height in percent."""


class Chart(NamedTuple):
    title: str
    legend: list[Series]
    """Empty if there is nothing to show."""
    columns: list[Column]
    top: str
    middle: str
    times: list[str]


def charts_of(activity: Activity) -> list[Chart]:
    causes = list(activity.total.failures)
    named = causes if len(causes) <= len(_CAUSE_TONES) else [c for c in causes if c != "other"][: len(_CAUSE_TONES)]

    def failures(period: Period) -> dict[str, int]:
        rest = sum(count for cause, count in period.failures.items() if cause not in named)
        return {"other": rest} | {cause: period.failures.get(cause, 0) for cause in named}

    cause_labels = {cause: wording.CAUSES.get(cause, cause) for cause in (*named, "other")}
    cause_tones = dict(zip(named, _CAUSE_TONES, strict=False))
    return [
        _counts(activity, "What bots were given", lambda period: period.requests, wording.STATES, TONES),
        _counts(activity, "Visits by crawler", lambda period: period.kinds, wording.KINDS, TONES),
        _render_time(activity),
        _counts(activity, "Failed renders by cause", failures, cause_labels, cause_tones),
    ]


def ceiling(value: float) -> float:
    """A round number that is no less, and whose half is round too."""
    magnitude: float = 10 ** math.floor(math.log10(value))
    return next(step * magnitude for step in (1, 2, 3, 4, 6, 8, 10) if step * magnitude >= value)


def _counts(
    activity: Activity,
    title: str,
    counts_of: Callable[[Period], Mapping[str, int]],
    labels: Mapping[str, str],
    tones: Mapping[str, str],
) -> Chart:
    totals, rows = counts_of(activity.total), [counts_of(period) for period in activity.periods]
    shown = [(name, labels[name], tones.get(name, "grey")) for name in labels if totals.get(name)]
    top = ceiling(max(2, *(sum(row.values()) for row in rows)))
    top += top == 3  # Half a request would be an odd mark.
    columns = [
        Column(
            _tip(period, [f"{label}: {row[name]:,}" for name, label, _ in shown if row.get(name)]),
            [(tone, 100 * row[name] / top) for name, _, tone in shown if row.get(name)],
        )
        for period, row in zip(activity.periods, rows, strict=True)
    ]
    legend = [Series(label, tone, wording.number(totals[name])) for name, label, tone in shown]
    return Chart(title, legend, columns, wording.brief(top), wording.brief(top / 2), _times(activity))


def _render_time(activity: Activity) -> Chart:
    total, seconds = activity.total, wording.seconds
    top = ceiling(max(0.1, *(period.render_p95_s or 0 for period in activity.periods)))
    columns = []
    for period in activity.periods:
        median, slow = period.render_median_s, period.render_p95_s
        if median is None or slow is None:
            columns.append(Column(_tip(period, []), []))
        else:
            tip = _tip(period, [f"Median: {seconds(median)}", f"95% within: {seconds(slow)}"])
            columns.append(Column(tip, [("blue", 100 * median / top), ("mist", 100 * (slow - median) / top)]))
    legend = [
        Series("Median", "blue", seconds(total.render_median_s)),
        Series("95% within", "mist", seconds(total.render_p95_s)),
    ]
    return Chart(
        "Render time", legend if total.renders else [], columns, seconds(top), seconds(top / 2), _times(activity)
    )


def _tip(period: Period, lines: Sequence[str]) -> str:
    return "\n".join([wording.moment(period.start, "%d %b %H:%M UTC"), *lines])


def _times(activity: Activity) -> list[str]:
    pattern = "%H:%M UTC" if activity.span in ("hour", "day") else "%d %b"
    periods = activity.periods
    return [*(wording.moment(period.start, pattern) for period in (periods[0], periods[len(periods) // 2])), "now"]
