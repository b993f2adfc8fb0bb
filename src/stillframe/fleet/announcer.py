"""Tells Harper's workers over MQTT when there is work. They do not look for it unless they are told."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import msgspec

from stillframe.errors import StillframeError
from stillframe.fleet import harper
from stillframe.fleet.dispatch import Caller, Dispatcher, template_job
from stillframe.fleet.mqtt import OnMessage
from stillframe.fleet.reports import WorkerInfo
from stillframe.fleet.roster import Roster
from stillframe.store import Job, Priority, Store

_SPACING_S = 0.02
_REPEAT_S = 1.0
_PUSHED_LEASE_S = 15.0
"""Short, since a client is waiting and nothing says that the worker got the message."""


class Bus(Protocol):
    """The embedded broker, or a connection to another."""

    async def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> bool: ...

    def may_reach(self, topic: str) -> bool: ...

    async def run(
        self, topics: Sequence[str], on_message: OnMessage, on_connect: Callable[[], Awaitable[None]] | None = None
    ) -> None: ...


class Announcer:
    def __init__(
        self, bus: Bus, store: Store, dispatcher: Dispatcher, roster: Roster, hostname: str, max_attempts: int
    ) -> None:
        self._bus = bus
        self._store = store
        self._dispatcher = dispatcher
        self._roster = roster
        self._hostname = hostname
        self._max_attempts = max_attempts
        self._announced: tuple[harper.QueueState | None, float] = None, 0
        self._pushed: dict[str, float] = {}
        """Workers that have not answered a push, with their `since`: one that registers anew gets another chance."""
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._bus.run([harper.FAILURES_TOPIC], self._hear_of_a_failure, self._start_over))
            with self._store.jobs.watch() as work:
                while True:
                    with contextlib.suppress(StillframeError):  # Whoever serves requests reports the store's faults.
                        await self._push_urgent_jobs()
                        await self._announce(await self._dispatcher.state())
                    await asyncio.sleep(_SPACING_S)
                    await work.wait(_REPEAT_S / 4)

    async def _start_over(self) -> None:
        """A broker that was restarted may have lost what it retained."""
        self._announced = None, 0

    async def _announce(self, state: harper.QueueState) -> None:
        """`queued` is repeated, since a worker that a host's rate has sent away empty-handed goes to sleep."""
        last, at = self._announced
        if state == last and (state != "queued" or time.monotonic() - at < _REPEAT_S):
            return
        # The plugin's workers hear the template's topic too, and so it has their fields as well.
        message = msgspec.json.encode(harper.QueueStatus(state, self._hostname, round(self._store.now() * 1000)))
        sent = await self._bus.publish(harper.STATUS_TOPIC + self._hostname, message, retain=True)
        if sent and await self._bus.publish(
            harper.PRODUCER_TOPIC, message.replace(b'"paused"', b'"empty"', 1), retain=True
        ):
            self._announced = state, time.monotonic()

    async def _push_urgent_jobs(self) -> None:
        if await self._store.jobs.first_due() is not Priority.URGENT:
            return
        for worker in await self._roster.present():
            topic = harper.push_topic(worker.id)
            if (
                worker.kind != "template"
                or self._pushed.get(worker.id) == worker.since
                or not self._bus.may_reach(topic)
            ):
                continue
            jobs = await self._dispatcher.lease_plain(worker.id, 1, _PUSHED_LEASE_S, urgent_only=True)
            if not jobs:
                return
            if not await self._bus.publish(topic, msgspec.json.encode(template_job(jobs[0], self._max_attempts))):
                await self._store.jobs.release(*jobs)
                return
            self._pushed[worker.id] = worker.since
            self._tasks.create_task(self._await_the_result(worker, jobs[0]))

    async def _await_the_result(self, worker: WorkerInfo, job: Job) -> None:
        with self._store.pages.watch(job.key) as watch, contextlib.suppress(StillframeError):
            while self._store.now() < job.lease_until:
                if await self._store.jobs.by_id(job.id) is None and self._store.now() < job.lease_until:
                    self._pushed.pop(worker.id, None)
                    return
                await watch.wait()

    def _hear_of_a_failure(self, topic: str, payload: bytes) -> None:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            failure = msgspec.json.decode(payload, type=harper.TemplateFailure, strict=False)
            self._tasks.create_task(self._fail(failure.id))

    async def _fail(self, job_id: int) -> None:
        with contextlib.suppress(StillframeError):
            if job := await self._store.jobs.by_id(job_id):
                await self._dispatcher.fail(Caller(job.worker, "template"), job, "no reason given")
