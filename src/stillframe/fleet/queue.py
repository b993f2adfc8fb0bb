"""The store's jobs, as a source for workers."""

import os
import secrets
import socket
from collections.abc import Collection, Sequence

import msgspec
from cachetools import LRUCache

from stillframe.config import Config
from stillframe.errors import StoreError
from stillframe.fleet import rules
from stillframe.fleet.bundles import Sightings, sighted
from stillframe.fleet.keys import Payload, look_of
from stillframe.fleet.log import Outage
from stillframe.fleet.results import Failed, Rendered, Result
from stillframe.fleet.roster import Roster
from stillframe.store import Job, Order, Outcome, Page, Priority, Scope, Store, url_of
from stillframe.urls import host_of, origin_of

EVERY_ORIGIN = "*"

_CLAIM_WAIT_S = 5.0
_MOST_CHANGES = 100
_AFTER_A_CHANGE_S = 300
_BUNDLES_KEPT_S = 30 * 86_400


class Queue:
    """A `JobSource`. Results from remote workers are handed to `finish` too."""

    def __init__(self, store: Store, config: Config) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self.lease_s = config.lease_ms / 1000
        self.outage = Outage("The store", "pages are rendered without the cache")
        self.look = look_of(config)
        self.roster = Roster(store)
        self._store = store
        self._settings = config.cache
        self._reported: LRUCache[int, bool] = LRUCache(10_000)

    async def claim(self, limit: int) -> Sequence[Job]:
        self.roster.seen(self.name, "embedded")
        return await self.briefed(await self._store.jobs.claim(self.name, limit, self.lease_s, wait_s=_CLAIM_WAIT_S))

    async def acquire(self, order: Order) -> Job | None:
        """The job for one key, unless another worker has it or it has just been done."""
        job = await self._store.jobs.acquire(order, self.name, self.lease_s)
        return (await self.briefed([job]))[0] if job else None

    async def renew(self, jobs: Sequence[Job]) -> None:
        self.roster.seen(self.name, "embedded")
        await self._store.jobs.renew(jobs, self.lease_s)

    async def release_all(self) -> None:
        await self._store.jobs.release_worker(self.name)
        await self.roster.leave(self.name)

    async def note_change(self, origin: str) -> None:
        """From now on no worker may use its browser's copies of that origin's files."""
        now = self._store.now()

        def noted(changes: dict[str, float] | None) -> dict[str, float]:
            latest = sorted({**(changes or {}), origin: now}.items(), key=lambda change: -change[1])
            kept = dict(latest[:_MOST_CHANGES])
            if len(latest) > _MOST_CHANGES:  # What is forgotten about one origin is assumed of all.
                kept.setdefault(EVERY_ORIGIN, latest[_MOST_CHANGES][1])
            return kept

        await self._store.values.update("fleet", "changes", noted)

    async def briefed(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """The jobs, each told when its site last changed."""
        changes = await self._store.values.get("fleet", "changes") if jobs else None
        if not changes:
            return jobs
        everywhere = changes.get(EVERY_ORIGIN, 0)
        times = (max(changes.get(origin_of(url_of(job.key)), 0), everywhere) for job in jobs)
        return [
            msgspec.structs.replace(job, payload={**job.payload, "changed_at": at})
            for job, at in zip(jobs, times, strict=True)
        ]

    def rule_on(self, job: Job, result: Result) -> rules.Ruling:
        return rules.rule_on(
            result,
            Payload.read(job.payload).request,
            key=job.key,
            started_at=job.started_at,
            now=self._store.now(),
            settings=rules.for_a_schedule(self._settings, job.repeat_s),
            look=self.look,
        )

    async def finish(self, job: Job, result: Result) -> str:
        jobs = self._store.jobs
        if isinstance(result, Failed) and result.untried:
            await jobs.release(job)
            return "released"
        page, failure, retry, slow_down_s = self.rule_on(job, result)
        if job.worker == self.name:
            self.roster.seen(self.name, "embedded", rendered=page is not None, failed=page is None)
        if page is None or isinstance(result, Failed):
            # With no client to tell, it would fail unseen. Retried, it ends among the jobs that gave up.
            await jobs.fail(job, failure, retry=retry or job.in_sitemap or job.priority is not Priority.URGENT)
            return "failed"
        retry = retry or (job.in_sitemap and failure.code == "origin-status")
        payload, earlier_names = Payload.read(job.payload), None

        def replaces(old: Page) -> bool:
            nonlocal earlier_names
            earlier_names = old.extra.get("bundles")
            return rules.replaces(page, old)

        if slow_down_s is not None:
            await jobs.back_off(host_of(payload.request.url), slow_down_s)
        outcome = await jobs.complete(
            job, page, replaces=replaces, explanation=result.explanation, failure=failure, retry=retry
        )
        self.outage.ended()
        if outcome is Outcome.STORED and result.bundles and page.status < 300:
            try:
                await self._watch_for_a_deploy(job, payload, result, earlier_names)
            except StoreError as error:
                self.outage.began(error)
        return str(outcome)

    async def _watch_for_a_deploy(
        self, job: Job, payload: Payload, result: Rendered, earlier_names: Collection[str] | None
    ) -> None:
        """Any render may be the first to see new bundles. One that was forced, or follows a purge, acts on it."""
        origin = origin_of(payload.request.url)
        forced = payload.forced or job.started_at - payload.changed_at < _AFTER_A_CHANGE_S
        report = hash((origin, payload.changed_at, *sorted(result.bundles.items())))
        if report in self._reported and not payload.forced:
            return
        changed_at = 0.0

        def updated(before: Sightings | None) -> Sightings:
            nonlocal changed_at
            after = sighted(before, result.bundles, earlier_names=earlier_names, at=job.started_at)
            changed_at = after["changed_at"]
            return {**after, "changed_at": 0} if forced else after

        await self._store.values.update("bundles", origin, updated, ttl_s=_BUNDLES_KEPT_S)
        self._reported[report] = True
        if forced and changed_at:
            await self._store.pages.mark_stale(Scope.origin(origin), before=changed_at)
