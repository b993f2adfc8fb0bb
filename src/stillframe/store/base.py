"""The store as its users see it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable

from stillframe.config import Config
from stillframe.config.store import StoreSettings
from stillframe.errors import StoreError
from stillframe.store.backend import Backend, Notify
from stillframe.store.core import Core, together
from stillframe.store.jobs import Jobs
from stillframe.store.pages import Pages
from stillframe.store.purges import Purges
from stillframe.store.sitemaps import Sitemaps
from stillframe.store.transaction import Transaction
from stillframe.store.upkeep import Upkeep
from stillframe.store.values import Values

log = logging.getLogger(__name__)


class Store:
    """Any call may raise `StoreError`, after which a write may or may not have happened. Just call again later.

    Input beyond the limits in `records` raises `UsageError`.
    """

    def __init__(self, core: Core) -> None:
        purges = Purges(core)
        self.kind = core.backend.kind
        """`sqlite` or `redis`."""
        self.now = core.now
        """The clock that all instances share."""
        self.pages = Pages(core, purges)
        self.jobs = Jobs(core)
        self.sitemaps = Sitemaps(core)
        self.values = Values(core)
        self._core = core
        self._upkeep = Upkeep(core, self.pages, purges, self.sitemaps)

    async def check(self) -> None:
        """Raises `StoreError` unless the store can be read and written."""

        def write(transaction: Transaction) -> None:
            transaction.set_value("!check", transaction.now)

        await together(self._core.change(shard, ["!check"], write) for shard in await self._core.backend.shards())

    async def tidy(self) -> None:
        """Does now all that would be done in the background."""
        await self.pages.record_reads()
        async for _ in self._upkeep.steps():
            pass


@contextlib.asynccontextmanager
async def open_store(
    config: Config, *, clock: Callable[[], float] = time.time, upkeep: bool = True
) -> AsyncIterator[Store]:
    """Opens even while the backend is down. Raises `ConfigError` for a bad URL or a newer format."""
    core = Core(config.store, lambda notify: _backend(config.store, notify), clock)
    store = Store(core)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(core.close)
        try:
            await core.backend.open()
        except StoreError as error:
            log.warning("Starting without the store, and trying again: %s", error)
        if upkeep:
            task = asyncio.create_task(store._upkeep.run())
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
        yield store


def _backend(settings: StoreSettings, notify: Notify) -> Backend:
    if settings.redis_url:
        from stillframe.store.redis import RedisBackend

        return RedisBackend(settings, notify)
    from stillframe.store.sqlite import SqliteBackend

    return SqliteBackend(settings, notify)
