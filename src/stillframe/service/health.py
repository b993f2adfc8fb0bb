"""Whether the browser and the store work."""

import asyncio
import mmap
import time
from typing import Literal

from msgspec import Struct

from stillframe.errors import StillframeError
from stillframe.fleet.log import Outage
from stillframe.render.renderer import Renderer
from stillframe.store import Store

_CHECK_S = 1.0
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


class BrowserLight:
    """Whether the one process that keeps a browser finds it working. It is shared with processes forked later."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1)

    @property
    def on(self) -> bool:
        return bool(self._memory[0])

    def switch(self, on: bool) -> None:
        self._memory[0] = on


class Checkup:
    """`renderer` is None in a process that keeps no browser, and `light` too if none does."""

    def __init__(
        self, store: Store, store_outage: Outage, renderer: Renderer | None, light: BrowserLight | None
    ) -> None:
        self._store = store
        self._renderer = renderer
        self._light = light
        self._store_outage = store_outage
        self._browser_outage = Outage("The browser", "only stored pages are served")
        self._lock = asyncio.Lock()
        self._checked_at = -_CHECK_S

    async def report(self) -> Report:
        """Probes share one check of the store a second."""
        async with self._lock:
            if time.monotonic() - self._checked_at > _CHECK_S:
                await self._check_store()
                self._checked_at = time.monotonic()
        browser: Literal["ok", "down", "none"] = "none" if self._light is None else "ok" if self._light.on else "down"
        return Report(browser, "down" if self._store_outage.lasts else "ok")

    async def watch(self) -> None:
        """Replaces a browser that has died, and notices the end of an outage even if no request comes."""
        while True:
            await asyncio.sleep(_CHECK_S)
            if self._renderer and self._light:
                self._light.switch(await self._browser_works(self._renderer))
            if self._store_outage.lasts:
                await self.report()

    async def _browser_works(self, renderer: Renderer) -> bool:
        try:
            await asyncio.wait_for(renderer.start(), _BROWSER_S)
        except (StillframeError, TimeoutError) as error:
            self._browser_outage.began(error if str(error) else TimeoutError("it is slow to start"))
            return False
        self._browser_outage.ended()
        return True

    async def _check_store(self) -> None:
        try:
            await self._store.check()
        except StillframeError as error:
            self._store_outage.began(error)
        else:
            self._store_outage.ended()
