"""The store's interface. Any call may raise `StoreError`, within `store.timeout_ms`; the next one tries again."""

from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Protocol

from stillframe.config import Config
from stillframe.store.records import (
    Failure,
    Filter,
    Found,
    Job,
    JobCounts,
    Listed,
    Order,
    Outcome,
    Page,
    PageCounts,
    Scope,
    Usage,
)  # fmt: skip

Replaces = Callable[[Page], bool]
"""Given the stored page without its body, whether the new one takes its place. Pure: it may be asked twice."""


class Watch(Protocol):
    async def wait(self, timeout_s: float = 1) -> None:
        """Returns at a notice since the watch began or last returned, or after `timeout_s`."""


class Pages(Protocol):
    def peek(self, key: str) -> Found | None:
        """From this process's memory, without I/O or errors. None means: ask `get`."""

    async def get(self, key: str, *, asked: bool = True) -> Found:
        """Tries `peek` first. `asked=False` does not count as a client's request when pages are evicted."""

    async def explanation(self, key: str) -> bytes | None: ...

    async def put(self, page: Page, *, replaces: Replaces | None = None, explanation: bytes = b"") -> Outcome:
        """Stores a page without a job."""

    async def purge(self, scope: Scope) -> int:
        """Takes effect at once. Returns the pages deleted so far; a big scope is finished in the background."""

    async def mark_stale(self, scope: Scope, *, before: float | None = None) -> int:
        """Ends the freshness of pages whose render began before `before` (now)."""

    def watch(self, key: str) -> AbstractContextManager[Watch]:
        """Notices that the key's page or failure changed, or its lease ended. Enter it before looking."""

    async def list(self, where: Filter, *, after: str | None = None, limit: int = 50) -> Listed: ...

    async def counts(self, host: str | None = None) -> PageCounts: ...

    async def hosts(self) -> dict[str, int]: ...

    async def usage(self) -> Usage: ...


class Jobs(Protocol):
    async def enqueue(self, *orders: Order) -> None: ...

    async def acquire(self, order: Order, worker: str, lease_s: float) -> Job | None:
        """Enqueues and claims this key now. None if it is held, or the order is void."""

    async def claim(self, worker: str, limit: int, lease_s: float, *, wait_s: float = 0) -> list[Job]:
        """Due jobs by priority, within each host's rate. Waits up to `wait_s` for the first."""

    async def renew(self, jobs: Iterable[Job], lease_s: float) -> list[Job]:
        """The jobs that are still held."""

    async def complete(
        self, job: Job, page: Page | None = None, *, replaces: Replaces | None = None, explanation: bytes = b"",
        failure: Failure | None = None, retry: bool = False,
    ) -> Outcome | None:  # fmt: skip
        """Offers the page and ends the lease in one step. `failure` is remembered if the page is KEPT.

        With `retry` (a degraded page), or if the page is KEPT, the job is tried again with back-off.
        """

    async def fail(self, job: Job, failure: Failure, *, retry: bool = True, retry_after_s: float = 0) -> bool:
        """Remembers the failure; the job backs off or gives up. False if the lease was lost."""

    async def release(self, *jobs: Job) -> None:
        """Hands jobs back untried."""

    async def release_worker(self, worker: str) -> int: ...

    async def get(self, key: str) -> Job | None: ...

    async def by_id(self, id: int) -> Job | None: ...

    async def back_off(self, host: str, retry_after_s: float = 0) -> None:
        """After a 429 or 503: holds the host's scheduled jobs, for twice as long each time."""

    async def pause(self, paused: bool = True) -> None: ...

    async def paused(self) -> bool: ...

    async def gave_up(self, *, offset: int = 0, limit: int = 50) -> list[Job]: ...

    async def retry(self, key: str | None = None) -> int: ...

    async def counts(self) -> JobCounts: ...


class Values(Protocol):
    """Small shared JSON values, in groups."""

    async def get(self, group: str, name: str) -> Any: ...

    async def set(self, group: str, name: str, value: Any, *, ttl_s: float | None = None) -> Any:
        """Returns the value before. None deletes."""

    async def update(self, group: str, name: str, change: Callable[[Any], Any], *, ttl_s: float | None = None) -> Any:
        """Atomically applies a pure function, and returns the new value."""

    async def all(self, group: str) -> dict[str, Any]: ...


class Store(Protocol):
    pages: Pages
    jobs: Jobs
    values: Values
    kind: str
    """`sqlite` or `redis`."""

    def now(self) -> float:
        """The clock that all instances share."""

    async def check(self) -> None:
        """Raises `StoreError` unless the store can be read and written."""


def open_store(config: Config) -> AbstractAsyncContextManager[Store]:
    """Opens even while the backend is down. Raises `ConfigError` for a bad URL or a newer format."""
    raise NotImplementedError
