"""The engine's entry point."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache
from typing import Self, TypeVar

from stillframe.browser.pool import Pool
from stillframe.browser.tab import TabKind
from stillframe.config import Config, Settings, merge_config
from stillframe.errors import BrowserLost, RenderTimeout, StillframeError
from stillframe.net.dial import Dialler, Proxies
from stillframe.net.policy import Policy
from stillframe.render.agent import document_script, invocation
from stillframe.render.devices import named_device
from stillframe.render.document import Again
from stillframe.render.lore import Lore
from stillframe.render.page import Page
from stillframe.render.settle import NeedsImages
from stillframe.render.snapshot import Snapshot
from stillframe.urls import host_and_port, origin_of, page_url, redacted

_T = TypeVar("_T")

_MOST_ATTEMPTS = 5
_CAPTURE_S = 2.0
"""The part of the deadline that is kept for reading an unsettled page."""
_FAREWELL = f"location.href === 'about:blank' || {invocation('leave')}"


class Renderer:
    """Renders any number of pages at once. Use it as an async context manager, which closes its browsers.

    The host of each URL passed in is allowed. With `trust_urls=False`, as for URLs that come from strangers, only
    `config.allow` decides; when that is empty, every public host is allowed.
    """

    def __init__(self, config: Config | Settings | None = None, *, trust_urls: bool = True) -> None:
        self.config = config if isinstance(config, Config) else merge_config(Config(), config or {})
        self.policy = Policy.parse(self.config.allow or ["*"])
        network = self.config.network
        proxies = Proxies(network.http_proxy, network.https_proxy, network.no_proxy)
        dialler_for = lru_cache(256)(lambda policy: Dialler(policy, proxies, self.config.host_resolver_rules))
        dialler_for(self.policy)  # A bad rule is an error now, rather than in every render.
        self.pool = Pool(self.config, dialler_for)
        self._trust_urls = trust_urls
        self._lore = Lore(self.config)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def start(self) -> None:
        """Start the browser now rather than for the first render. Raises `LaunchError`."""
        await self.pool.browser(images="image" not in self.config.block.resource_types)

    async def close(self) -> None:
        await self.pool.close()

    async def render(
        self, url: str, *, device: str | None = None, config: Config | Settings | None = None, force: bool = False
    ) -> Snapshot:
        """Render one page. `config` applies to this render alone; `force` takes nothing from earlier ones.

        A page that loaded but is not fit to serve gives a snapshot with status 504. Anything else that goes wrong
        raises a `StillframeError` that names the URL.
        """
        async with self._visit(url, device, config, force, _render) as (_, snapshot):
            return snapshot

    @contextlib.asynccontextmanager
    async def open(
        self, url: str, *, device: str | None = None, config: Config | Settings | None = None, force: bool = False
    ) -> AsyncIterator[Page]:
        """The page, loaded and settled, for as long as the block lasts."""
        async with self._visit(url, device, config, force, _load) as (page, _):
            page.spoil()
            yield page

    @contextlib.asynccontextmanager
    async def _visit(
        self,
        url: str,
        device: str | None,
        settings: Config | Settings | None,
        force: bool,
        work: Callable[[Page], Awaitable[_T]],
    ) -> AsyncIterator[tuple[Page, _T]]:
        started, url = time.monotonic(), page_url(url)
        config = (
            settings
            if isinstance(settings, Config)
            else merge_config(self.config, settings)
            if settings
            else self.config
        )
        device = device or config.default_device
        named_device(device, config)
        policy = self.policy.allowing(*host_and_port(url)) if self._trust_urls else self.policy
        policy.check_page(url)
        if force:
            self._lore.note_change(url)
        budget_s = config.navigation.render_budget_ms / 1000
        deadline = started + budget_s - min(budget_s / 10, _CAPTURE_S)
        async with contextlib.AsyncExitStack() as place, contextlib.AsyncExitStack() as lease:
            admitted = None
            try:
                async with asyncio.timeout(budget_s):
                    await place.enter_async_context(self.pool.gate.turn())
                    admitted = time.monotonic()
                    for attempt in itertools.count(1):
                        try:
                            leasing = time.monotonic()
                            page = await lease.enter_async_context(
                                self._page(url, device, config, policy, deadline, force)
                            )
                            page.timings.tab_ms = (time.monotonic() - leasing) * 1000
                            result = await work(page)
                            break
                        except (Again, BrowserLost) as error:
                            if isinstance(error, NeedsImages):
                                self._lore.note_needs_images(url)
                            if attempt == _MOST_ATTEMPTS:
                                raise BrowserLost(f"the render was interrupted {attempt} times in a row") from None
                            await lease.aclose()
            except TimeoutError:
                cause = "no browser was free" if admitted is None else "the page did not answer"
                raise RenderTimeout(f"{redacted(url)}: {cause} within the deadline of {budget_s:g} s") from None
            except StillframeError as error:
                raise type(error)(f"{redacted(url)}: {error}") from None
            page.timings.queue_ms = (admitted - started) * 1000
            page.timings.total_ms = (time.monotonic() - started) * 1000
            yield page, result

    @contextlib.asynccontextmanager
    async def _page(
        self, url: str, device: str, config: Config, policy: Policy, deadline: float, force: bool
    ) -> AsyncIterator[Page]:
        draws = config.settle.real_time
        images = "image" not in config.block.resource_types or self._lore.needs_images(url)
        kind = TabKind(origin_of(url), policy, document_script(config, images=images), images, draws)
        tab = await self.pool.lease(kind, fresh=config.incognito_pages)
        page = Page(tab, url, device, config, self._lore, deadline, patient=force)
        try:
            await page.prepare()
            yield page
        except BaseException:
            page.spoil()
            raise
        finally:
            if config.incognito_pages:
                page.spoil()
            page.finish()
            self.pool.release(tab, _FAREWELL)


async def _load(page: Page) -> None:
    await page.navigate()
    await page.settle()


async def _render(page: Page) -> Snapshot:
    await _load(page)
    return await page.snapshot()
