"""Whether the browser and the store work."""

import asyncio
import time
from typing import Literal

from msgspec import Struct

from stillframe.errors import StillframeError
from stillframe.fleet.log import Outage
from stillframe.render.renderer import Renderer
from stillframe.store import Store

_REUSE_S = 1.0
_BROWSER_S = 5.0


class Report(Struct, frozen=True):
    """It is public, so it gives no causes. The log does."""

    browser: Literal["ok", "down", "none"]
    store: Literal["ok", "down"]

    @property
    def ready(self) -> bool:
        return self.browser != "down" and self.store == "ok"

    @property
    def can_serve(self) -> bool:
        """With a browser, pages are served even while the store is down."""
        return self.browser == "ok" or self.ready


class Checkup:
    """`renderer` is None in a process that keeps no browser. Probes share one check a second."""

    def __init__(self, store: Store, renderer: Renderer | None, store_outage: Outage) -> None:
        self._store = store
        self._renderer = renderer
        self._store_outage = store_outage
        self._browser_outage = Outage("The browser", "only stored pages are served")
        self._lock = asyncio.Lock()
        self._last: tuple[float, Report] | None = None

    async def report(self) -> Report:
        async with self._lock:
            if self._last is None or time.monotonic() - self._last[0] > _REUSE_S:
                report = Report(await self._check_browser(), await self._check_store())
                self._last = time.monotonic(), report
            return self._last[1]

    async def watch(self) -> None:
        """Notices the end of an outage even if no request comes."""
        while True:
            await asyncio.sleep(_REUSE_S)
            if self._store_outage.lasts or self._browser_outage.lasts:
                await self.report()

    async def _check_browser(self) -> Literal["ok", "down", "none"]:
        if self._renderer is None:
            return "none"
        try:
            await asyncio.wait_for(self._renderer.start(), _BROWSER_S)
        except (StillframeError, TimeoutError) as error:
            self._browser_outage.began(error if str(error) else TimeoutError("it is slow to start"))
            return "down"
        self._browser_outage.ended()
        return "ok"

    async def _check_store(self) -> Literal["ok", "down"]:
        try:
            await self._store.check()
        except StillframeError as error:
            self._store_outage.began(error)
            return "down"
        self._store_outage.ended()
        return "ok"
