"""Which workers there are, over all instances."""

import asyncio
import contextlib
from collections import Counter
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from stillframe.errors import StoreError
from stillframe.fleet.reports import WorkerInfo, WorkerKind
from stillframe.store import Store

OURS = ("embedded", "stillframe")

_GROUP = "workers"
_FLUSH_S = 2.0
_OURS_KEPT_S = 30
_OTHERS_KEPT_S = 3_600
"""An idle worker of Harper's template makes no calls at all."""


class Roster:
    """Sightings are gathered in memory and written every few seconds, so that they cost a job nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._news: dict[str, WorkerInfo] = {}
        self._known: set[str] = set()
        self._newcomer = asyncio.Event()

    def seen(self, worker: str, kind: WorkerKind, address: str = "", *, rendered: int = 0, failed: int = 0) -> None:
        if earlier := self._news.get(worker):
            rendered, failed = rendered + earlier.rendered, failed + earlier.failed
        elif worker not in self._known:
            self._newcomer.set()
        now = self._store.now()
        self._news[worker] = WorkerInfo(
            id=worker, kind=kind, address=address, since=now, seen_at=now, rendered=rendered, failed=failed
        )

    async def leave(self, worker: str) -> None:
        self._news.pop(worker, None)
        self._known.discard(worker)
        await self._store.values.set(_GROUP, worker, None)

    async def present(self) -> list[WorkerInfo]:
        """Without their counts of running jobs."""
        stored = msgspec.convert(await self._store.values.all(_GROUP), dict[str, WorkerInfo])
        stored |= {worker: _merged(news, stored.get(worker)) for worker, news in self._news.items()}
        return [stored[worker] for worker in sorted(stored)]

    async def all(self) -> list[WorkerInfo]:
        running = Counter(job.worker for job in await self._store.jobs.running())
        return [replace(worker, running=running[worker.id]) for worker in await self.present()]

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_S):
                    await self._newcomer.wait()
            self._newcomer.clear()
            news, self._news = self._news, {}
            self._known = set(news)
            await asyncio.gather(*map(self._write, news.values()))

    async def _write(self, news: WorkerInfo) -> None:
        ttl_s = _OURS_KEPT_S if news.kind in OURS else _OTHERS_KEPT_S
        with contextlib.suppress(StoreError):  # Whoever needs the store reports that.
            await self._store.values.update(_GROUP, news.id, partial(_updated, news), ttl_s=ttl_s)


def _updated(news: WorkerInfo, stored: Any) -> Any:
    return msgspec.to_builtins(_merged(news, stored and msgspec.convert(stored, WorkerInfo)))


def _merged(news: WorkerInfo, old: WorkerInfo | None) -> WorkerInfo:
    if old is None:
        return news
    return replace(news, since=old.since, rendered=old.rendered + news.rendered, failed=old.failed + news.failed)
