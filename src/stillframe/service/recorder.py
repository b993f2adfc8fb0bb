"""Counts requests and renders for the metrics and the history, at next to no cost to a reply.

A request only adds to a counter. What it means is worked out a few times a second, once for all that were alike.
"""

import asyncio
import contextlib
import itertools
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable
from functools import lru_cache

from stillframe.config import Config
from stillframe.errors import StoreError
from stillframe.fleet.keys import RenderRequest, key_of
from stillframe.fleet.log import Log, RenderLine
from stillframe.fleet.metrics import ERRORS, OTHER, Metrics, judged
from stillframe.fleet.results import Failed
from stillframe.middleware.bots import MAX_USER_AGENT, identify
from stillframe.service.cache import STALE, Answer
from stillframe.service.history import LATEST, MAX_LISTED_KEY, SPANS, History, Mishap, SpanName, Visit, period_of
from stillframe.store import Store, url_of

logger = logging.getLogger(__name__)

_TALLY_S = 0.25
_WRITE_S = 1.0
_LAST_WRITE_S = 2.0
_PAGES_IN_A_WRITE = 100
"""Noting a visit to a page costs the store several times what the hit did, so a fast crawl's are noted late or not."""
_FLOOD = 1_000
_VISITS_IN_A_FLOOD = 5
"""Of a tally with more requests than `_FLOOD`, when the process has no time to spare."""
_MOST_PAGES_WAITING = 5_000
_MOST_VISITS_WAITING = 16
_MOST_PERIODS_WAITING = 500
_MAX_AGENT = 200
_MAX_MESSAGE = 400


class Recorder:
    def __init__(self, store: Store, log: Log, metrics: Metrics, config: Config) -> None:
        self.history = History(store)
        self.metrics = metrics
        self._now = store.now
        self._log = log
        self._config = config
        self._enabled = config.monitoring.record
        self._requests: defaultdict[tuple[str, bytes, str, int], int] = defaultdict(int)
        self._periods: defaultdict[tuple[SpanName, int], Counter[str]] = defaultdict(Counter)
        self._pages: dict[str, dict[tuple[str, str], Visit]] = {}
        self._visits: deque[Visit] = deque(maxlen=LATEST)
        self._mishaps: deque[Mishap] = deque(maxlen=LATEST)
        self._caller = lru_cache(1_024)(self._identify)
        self._writing = asyncio.Lock()
        self._closing = asyncio.Event()
        if self._enabled:
            log.render_watchers += (metrics.rendered, self._rendered)

    def served(self, key: str, agent: bytes, answer: Answer, status: int) -> None:
        if self._enabled:
            state = answer.state
            if state == STALE and answer.found.failure:
                state = "stale-failing"
            self._requests[key, agent[:MAX_USER_AGENT], state, status] += 1

    def refused(self, key: str, agent: bytes, failure: Failed) -> None:
        """`key` is empty if the request did not get as far as having one."""
        if self._enabled:
            cause = failure.code if failure.code in ERRORS else "render" if failure.status in (502, 504) else OTHER
            self.metrics.add(("request_errors", cause))
            self._requests[key, agent[:MAX_USER_AGENT], "error", failure.status] += 1

    def tally(self) -> None:
        """Brings the metrics up to date with this process's requests."""
        if not self._requests:
            return
        requests, self._requests, now = self._requests, defaultdict(int), self._now()
        alike: defaultdict[tuple[bytes, str], int] = defaultdict(int)
        for (_, agent, state, _), count in requests.items():
            alike[agent, state] += count
        counts: Counter[str] = Counter()
        for (agent, state), count in alike.items():
            crawler, kind, _ = self._caller(agent)
            self.metrics.add(("requests", state, kind), count)
            for name in f"cache:{state}", f"kind:{kind}", f"crawler:{kind}:{crawler}":
                counts[name] += count
        self._count(counts)
        noted = [*requests][-_VISITS_IN_A_FLOOD:] if sum(alike.values()) > _FLOOD else requests
        for key, agent, state, status in noted:
            if key:
                self._visited(Visit(now, key, *self._caller(agent), state, status))

    async def write(self) -> None:
        """Brings the history up to date. What the store does not take is offered again."""
        self.tally()
        async with self._writing:
            periods, self._periods = self._periods, defaultdict(Counter)
            urls = list(itertools.islice(self._pages, _PAGES_IN_A_WRITE))
            await asyncio.gather(
                *(self._write_period(*period, counts) for period, counts in periods.items()),
                *(_if_possible(self.history.note_visits(url, [*self._pages.pop(url).values()])) for url in urls),
                self._write_latest(),
            )

    async def run(self) -> None:
        """Until `close`. Tallies go on while a write waits for a silent store, since alerts need them then."""
        writer = asyncio.create_task(self._write_regularly())
        try:
            while not await self._closed_within(_TALLY_S):
                self.tally()
            await asyncio.wait([writer], timeout=_LAST_WRITE_S)
        finally:
            writer.cancel()

    def close(self) -> None:
        self._closing.set()

    async def _write_regularly(self) -> None:
        while not await self._closed_within(_WRITE_S):
            await self.write()
        await self.write()
        while self._pages:
            await self.write()

    async def _closed_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closing.wait()
        return self._closing.is_set()

    async def _write_period(self, span: SpanName, start: int, counts: Counter[str]) -> None:
        if not await _if_possible(self.history.count(span, start, counts)) and (
            span != "hour" or len(self._periods) < _MOST_PERIODS_WAITING
        ):
            self._periods[span, start].update(counts)

    async def _write_latest(self) -> None:
        visits, mishaps = [*self._visits], [*self._mishaps]
        self._visits.clear()
        self._mishaps.clear()
        if visits:
            await _if_possible(self.history.note_latest("visits", reversed(visits)))
        if mishaps:
            await _if_possible(self.history.note_latest("failures", mishaps))

    def _visited(self, visit: Visit) -> None:
        if len(visit.key) <= MAX_LISTED_KEY:
            self._visits.append(visit)
        url = url_of(visit.key)
        if url in self._pages or len(self._pages) < _MOST_PAGES_WAITING:
            waiting = self._pages.setdefault(url, {})
            waiting[visit.key, visit.crawler] = visit
            if len(waiting) > _MOST_VISITS_WAITING:
                del waiting[next(iter(waiting))]

    def _rendered(self, line: RenderLine) -> None:
        result, cause, bucket = judged(line)
        self._count(Counter([f"result:{result}", f"time:{bucket}", *([f"cause:{cause}"] if cause else [])]))
        if cause:
            message = line.problem or (
                "It showed no text" if cause == "blank" else f"The origin answered {line.status}"
            )
            key = key_of(RenderRequest(url=line.url, device=line.device), self._config)
            self._mishaps.append(Mishap(self._now(), key, cause, message[:_MAX_MESSAGE], line.id))

    def _count(self, counts: Counter[str]) -> None:
        now = self._now()
        for span in SPANS:
            self._periods[span, period_of(span, now)].update(counts)

    def _identify(self, agent: bytes) -> tuple[str, str, str]:
        bot = identify(text := agent.decode("latin-1"))
        name, kind = (bot.name, bot.kind.value) if bot else ("Other", OTHER)
        return name, kind, self._log.scrubbed(text)[:_MAX_AGENT]


async def _if_possible(write: Awaitable[None]) -> bool:
    """False if it is worth trying again."""
    try:
        await write
    except StoreError:  # Whoever serves requests reports that.
        return False
    except Exception:
        logger.exception("Part of the history is lost")
    return True
