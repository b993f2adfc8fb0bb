"""What bots were given and how renders went. It is kept in the store, so instances share it and restarts keep it.

Its size is fixed: counts are kept in a few dozen periods for each span, and visits in a fixed number of slots.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from stillframe.fleet.metrics import BOUNDS_S
from stillframe.store import Store, url_of

SpanName = Literal["hour", "day", "week", "month"]


class Span(NamedTuple):
    step_s: int
    periods: int


SPANS: dict[SpanName, Span] = {
    "hour": Span(60, 60),
    "day": Span(1_800, 48),
    "week": Span(3 * 3_600, 56),
    "month": Span(12 * 3_600, 60),
}
LATEST = 30
MAX_LISTED_KEY = 2_000

_SLOTS = 16_384
_VISITS_IN_A_SLOT = 16
_VISITS_OF_A_PAGE = 8
_KEPT_S = 30 * 86_400
_ALARM_PERIODS = 10
_ALARM_FAILURES = 3


class Visit(Struct, frozen=True, gc=False):
    at: float
    key: str
    crawler: str
    kind: str
    user_agent: str
    cache: str
    status: int


class Mishap(Struct, frozen=True, gc=False):
    """A render that failed."""

    at: float
    key: str
    cause: str
    message: str
    request_id: str


class Period(Struct, kw_only=True):
    start: float
    requests: dict[str, int]
    kinds: dict[str, int]
    renders: dict[str, int]
    failures: dict[str, int]
    render_median_s: float | None
    render_p95_s: float | None


class Crawler(Struct):
    name: str
    kind: str
    requests: int


class Alarm(Struct, kw_only=True):
    """Refreshes are failing. The figures are those of the last ten minutes."""

    outage: bool
    """Half of the renders or more failed."""
    renders: int
    failed: int
    hidden: int
    """Requests that got a stale copy of a page whose refresh had failed."""
    cause: str | None


class Activity(Struct, kw_only=True):
    span: SpanName
    step_s: int
    periods: list[Period]
    total: Period
    crawlers: list[Crawler]
    alarm: Alarm | None
    visits: list[Visit]
    failures: list[Mishap]


class History:
    """Any method may raise `StoreError`. A count's name is its group, a colon and its label."""

    def __init__(self, store: Store) -> None:
        self._values = store.values
        self._now = store.now

    async def count(self, span: SpanName, start: int, counts: Mapping[str, int]) -> None:
        def added(stored: dict[str, int] | None) -> dict[str, int]:
            return dict(Counter(stored) + Counter(counts))

        step_s, periods = SPANS[span]
        if (ttl_s := start + step_s * periods - self._now()) >= 1:
            await self._values.update(f"history-{span}", str(start), added, ttl_s=ttl_s)

    async def note_latest(self, name: Literal["visits", "failures"], news: Iterable[Visit | Mishap]) -> None:
        rows = msgspec.to_builtins(list(news))
        await self._values.update("latest", name, lambda old: _newest([*rows, *(old or ())])[:LATEST], ttl_s=_KEPT_S)

    async def note_visits(self, url: str, visits: Sequence[Visit]) -> None:
        """A page keeps the last visit of each crawler on each device. In a full slot the oldest visits go."""
        slot, digest = _place_of(url)
        # A digest stands for the URL, so that a slot's size does not depend on what strangers ask for.
        rows = [{**msgspec.to_builtins(visit), "key": digest + visit.key[len(url) :][:100]} for visit in visits]

        def merged(stored: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
            last = {(row["key"], row["crawler"]): row for row in reversed(_newest([*rows, *(stored or ())]))}
            own = _newest(row for row in last.values() if row["key"].startswith(digest))[:_VISITS_OF_A_PAGE]
            others = (row for row in last.values() if not row["key"].startswith(digest))
            return _newest([*own, *others])[:_VISITS_IN_A_SLOT]

        await self._values.update("visits", slot, merged, ttl_s=_KEPT_S)

    async def visits_of(self, key: str) -> list[Visit]:
        """To any variant of the key's URL, the latest first."""
        slot, digest = _place_of(url := url_of(key))
        rows = [row for row in await self._values.get("visits", slot) or () if row["key"].startswith(digest)]
        return msgspec.convert([{**row, "key": url + row["key"][len(digest) :]} for row in rows], list[Visit])

    async def activity(self, span: SpanName) -> Activity:
        counts = await self._counts(span)
        total = _sum(counts.values())
        minutes = counts if span == "hour" else await self._counts("hour")
        named = ((label.partition(":"), count) for label, count in _group(total, "crawler").items())
        return Activity(
            span=span,
            step_s=SPANS[span].step_s,
            periods=[_period(start, each) for start, each in counts.items()],
            total=_period(min(counts), total),
            crawlers=[Crawler(name, kind, count) for (kind, _, name), count in named],
            alarm=_alarm(_period(0, _sum(list(minutes.values())[-_ALARM_PERIODS:]))),
            visits=msgspec.convert(await self._values.get("latest", "visits") or [], list[Visit]),
            failures=msgspec.convert(await self._values.get("latest", "failures") or [], list[Mishap]),
        )

    async def _counts(self, span: SpanName) -> dict[int, dict[str, int]]:
        (step_s, periods), last = SPANS[span], period_of(span, self._now())
        stored = await self._values.all(f"history-{span}")
        return {start: stored.get(str(start), {}) for start in range(last - step_s * (periods - 1), last + 1, step_s)}


def period_of(span: SpanName, at: float) -> int:
    """When the period that holds this moment starts."""
    return int(at - at % SPANS[span].step_s)


def quantile(buckets: Mapping[int, int], share: float) -> float | None:
    """Estimated from how many renders fell into each bucket, as Prometheus does."""
    wanted = share * sum(buckets.values())
    for bucket, count in sorted(buckets.items()):
        if count and wanted <= count:
            low, high = (0, *BOUNDS_S)[bucket], (*BOUNDS_S, BOUNDS_S[-1])[bucket]
            return round(low + (high - low) * wanted / count, 4)
        wanted -= count
    return None


def _period(start: float, counts: Mapping[str, int]) -> Period:
    times = {int(bucket): count for bucket, count in _group(counts, "time").items()}
    return Period(
        start=start,
        requests=_group(counts, "cache"),
        kinds=_group(counts, "kind"),
        renders=_group(counts, "result"),
        failures=_group(counts, "cause"),
        render_median_s=quantile(times, 0.5),
        render_p95_s=quantile(times, 0.95),
    )


def _alarm(lately: Period) -> Alarm | None:
    renders, failed = sum(lately.renders.values()), lately.renders.get("failed", 0)
    hidden = lately.requests.get("stale-failing", 0)
    outage = failed >= (1 if hidden else _ALARM_FAILURES) and 2 * failed >= renders
    if not (outage or hidden):
        return None
    return Alarm(outage=outage, renders=renders, failed=failed, hidden=hidden, cause=next(iter(lately.failures), None))


def _group(counts: Mapping[str, int], group: str) -> dict[str, int]:
    """The largest first."""
    prefix = f"{group}:"
    found = [(name[len(prefix) :], count) for name, count in counts.items() if name.startswith(prefix)]
    return dict(sorted(found, key=lambda item: -item[1]))


def _sum(parts: Iterable[Mapping[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total


def _newest(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: -row["at"])


def _place_of(url: str) -> tuple[str, str]:
    digest = hashlib.blake2s(url.encode(), digest_size=8)
    return str(int.from_bytes(digest.digest()) % _SLOTS), digest.hexdigest()
