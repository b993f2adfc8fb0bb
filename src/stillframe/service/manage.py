"""Shows, purges and refreshes stored pages, for the control port and the adapters alike."""

import asyncio
import logging
from collections.abc import Sequence

import msgspec

from stillframe.config import Config
from stillframe.errors import Overloaded, StoreError
from stillframe.fleet.keys import Payload, RenderRequest, key_of, key_url, url_to_render
from stillframe.fleet.queue import EVERY_ORIGIN, Queue
from stillframe.net.policy import Policy
from stillframe.render.devices import named_device
from stillframe.store import Filter, Found, Order, Priority, Scope, Store
from stillframe.urls import origin_of, page_url

log = logging.getLogger(__name__)

_BATCH = 200
_MOST_SWEEPS = 16


class Manager:
    """Any method may raise `StoreError` or `UsageError`."""

    def __init__(self, store: Store, queue: Queue, config: Config, policy: Policy) -> None:
        self._store = store
        self._queue = queue
        self._config = config
        self._policy = policy
        self._sweeps: set[asyncio.Task[None]] = set()

    def scope_of_url(self, text: str) -> Scope:
        return Scope.url(key_url(url_to_render(text, self._config), self._config))

    @staticmethod
    def scope_of_prefix(text: str) -> Scope:
        """A bare host gets its slash, so that `https://shop.com` does not reach `https://shop.com.au`."""
        return Scope(page_url(text))

    async def purge(self, scope: Scope) -> int:
        await self._note_change(scope)
        return await self._store.pages.purge(scope)

    async def refresh_urls(self, texts: Sequence[str], device: str | None = None) -> int:
        """Queues every stored variant of each URL, or else its plain page. Raises `Refused` before it queues any."""
        if device:
            named_device(device, self._config)
        urls = list(dict.fromkeys(url_to_render(text, self._config) for text in texts))
        for url in urls:
            self._policy.check_page(url)
        for origin in set(map(origin_of, urls)):
            await self._queue.note_change(origin)
        orders = []
        for url in urls:
            stored = await self._store.pages.list(Filter(search=self.scope_of_url(url).prefix), limit=_BATCH)
            requests = [request for request in _requests(stored.items) if device in (None, request.device)]
            plain = RenderRequest(url=url, device=device or self._config.default_device)
            orders += [self._order(request, Priority.NEW) for request in requests or [plain]]
        await self._store.jobs.enqueue(*orders)
        return len(orders)

    async def refresh(self, scope: Scope) -> int:
        """The pages turn stale at once, and are queued in the background. Returns how many are marked so far."""
        if len(self._sweeps) >= _MOST_SWEEPS:
            raise Overloaded(f"{_MOST_SWEEPS} refreshes are being queued already; try again later")
        await self._note_change(scope)
        since = self._store.now()
        marked = await self._store.pages.mark_stale(scope)
        sweep = asyncio.create_task(self._sweep(scope, since))
        self._sweeps.add(sweep)
        sweep.add_done_callback(self._sweeps.discard)
        return marked

    async def close(self) -> None:
        for sweep in self._sweeps:
            sweep.cancel()
        await asyncio.gather(*self._sweeps, return_exceptions=True)

    async def _sweep(self, scope: Scope, since: float) -> None:
        after = None
        try:
            while True:
                listed = await self._store.pages.list(Filter(search=scope.prefix), after=after, limit=_BATCH)
                orders = (self._order(request, Priority.REFRESH, since) for request in _requests(listed.items))
                await self._store.jobs.enqueue(*orders)
                if (after := listed.after) is None:
                    return
                await asyncio.sleep(0)
        except StoreError as error:
            log.warning("A refresh was cut short; its other pages are refreshed when they are asked for: %s", error)

    async def _note_change(self, scope: Scope) -> None:
        await self._queue.note_change(origin_of(scope.prefix.rstrip()) if scope.prefix else EVERY_ORIGIN)

    def _order(self, request: RenderRequest, priority: Priority, since: float | None = None) -> Order:
        payload = Payload(request=request, forced=True).plain()
        key = key_of(request, self._config)
        return Order(key=key, payload=payload, priority=priority, force=True, unless_newer_than=since)


def _requests(items: Sequence[Found]) -> list[RenderRequest]:
    kept = (found.page.extra.get("request") for found in items if found.page)
    return [msgspec.convert(request, RenderRequest) for request in kept if request]
