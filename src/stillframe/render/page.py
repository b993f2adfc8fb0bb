"""One visit to a page, in a leased tab."""

import asyncio
import time
from typing import Any

import msgspec

from stillframe.browser.cdp import Json
from stillframe.browser.tab import Tab
from stillframe.config import Config
from stillframe.errors import RenderError, RenderTimeout
from stillframe.render.devices import emulation, named_device
from stillframe.render.document import MAX_DOCUMENT_BYTES, Document, too_large
from stillframe.render.health import deadline_cause, health_of, network_causes
from stillframe.render.intercept import Interceptor
from stillframe.render.lore import Lore
from stillframe.render.realms import AUTO_ATTACH, WATCH_NETWORK, Realms
from stillframe.render.reply import apply_metas, relayed_headers
from stillframe.render.settle import Bell, Settler
from stillframe.render.snapshot import Cause, Health, Snapshot, Timings
from stillframe.render.traffic import Traffic
from stillframe.render.waits import settle_in_real_time
from stillframe.urls import page_url

_GROWING_S = 3.0


class Page:
    """A live page. It starts blank, with the device and the config of its render applied."""

    def __init__(
        self, tab: Tab, url: str, device: str, config: Config, lore: Lore, deadline: float, *, patient: bool
    ) -> None:
        self.url = url
        self.device = device
        self.config = config
        self.timings = Timings()
        self._tab = tab
        self._lore = lore
        self._deadline = deadline
        self._late: Cause | None = None
        self._bell = Bell()
        self._document = Document(tab, config, lore, self._bell.ring)
        self._traffic = Traffic(tab, config, lore, self._bell.ring, patient=patient)
        self._realms = Realms(tab, config, self._traffic)
        self._settler = Settler(tab, config, self._document, self._traffic, self._realms, self._bell)

    async def prepare(self) -> None:
        tab, interceptor = self._tab, Interceptor(self._tab, self.config, self._document)
        tab.session.on_end = self._bell.ring
        tab.listen({
            **self._traffic.listeners(),
            **self._realms.listeners(),
            "Fetch.requestPaused": interceptor.paused,
            "Page.frameNavigated": self._frame_navigated,
            "Page.loadEventFired": self._bell.ring,
            "Network.loadingFailed": self._loading_failed,
            "Network.dataReceived": self._data_received,
        })  # fmt: skip
        settings = {"Network.enable": WATCH_NETWORK, "Target.setAutoAttach": AUTO_ATTACH, **interceptor.settings()}
        for call in tab.configure(settings | emulation(named_device(self.device, self.config), self.config, tab)):
            await call
        if tab.has_cache and tab.cache_since < self._lore.fresh_since(self.url):
            await tab.clear_cache()

    async def navigate(self, url: str | None = None) -> None:
        """Go to `url`, by default the one being rendered. Returns once the document has begun."""
        url = page_url(url) if url else self.url
        self._tab.kind.policy.check_page(url)
        started = time.monotonic()
        self._document.expect(url)
        call = self._tab.session.call("Page.navigate", {"url": url}, max(self._deadline - started, 0) + 1)
        call.add_done_callback(self._bell.ring)
        try:
            async with asyncio.timeout(self._deadline - started):
                await self._settler.until(call.done)
                if not self._document.over:
                    answer = call.result()
                    if error := answer.get("errorText"):
                        self._document.fail(url, error)
                    elif "loaderId" not in answer:
                        self._document.navigating = False
                    await self._settler.until(lambda: not self._document.navigating)
        except TimeoutError:
            budget_s = self.config.navigation.render_budget_ms / 1000
            raise RenderTimeout(f"the origin did not answer within the deadline of {budget_s:g} s") from None
        self.timings.navigate_ms += (time.monotonic() - started) * 1000

    async def settle(self) -> None:
        """Wait until the page has nothing left to do, or until the deadline, which the snapshot's health then tells."""
        started, settler = time.monotonic(), self._settler
        try:
            async with asyncio.timeout(self._deadline - started):
                await (settle_in_real_time(settler, self.config) if self.config.settle.real_time else settler.settle())
        except TimeoutError:
            budget_ms = self.config.navigation.render_budget_ms
            if self._document.navigating:
                raise RenderTimeout(f"it was still navigating at the deadline of {budget_ms / 1000:g} s") from None
            growing = time.monotonic() - settler.grew_at < min(_GROWING_S, budget_ms / 4000)
            self._late = deadline_cause(budget_ms, ready=settler.ready, growing=growing)
        self.timings.settle_ms += (time.monotonic() - started) * 1000
        self.timings.skipped_ms = settler.skipped_ms

    async def evaluate(self, expression: str) -> Any:
        """The value of a JavaScript expression, awaited if it is a promise. It must be plain data."""
        params = {"expression": expression, "awaitPromise": True, "returnByValue": True}
        answer = await self._tab.session.call("Runtime.evaluate", params)
        if thrown := answer.get("exceptionDetails"):
            raise RenderError(f"the script threw {thrown.get('exception', {}).get('description', thrown['text'])}")
        return answer["result"].get("value")

    async def snapshot(self) -> Snapshot:
        """The page as it is now. The page itself is left unchanged."""
        started, document = time.monotonic(), self._document
        captured = None
        while captured is None and not document.over:
            await self._settler.until(lambda: not document.navigating)
            captured = await self._settler.ask("capture", self._capture_options())
        snapshot = Snapshot(
            url=self.url,
            final_url=document.url,
            device=self.device,
            status=document.status,
            origin_status=document.status,
            headers=relayed_headers(document.headers),
            origin_headers=document.headers,
            content=document.content,
            timings=self.timings,
        )
        if document.redirect:
            snapshot.status, snapshot.headers["location"] = document.redirect
        elif document.content is not None:
            snapshot.headers["content-type"] = document.headers.get("content-type", "application/octet-stream")
        elif captured:
            self._fill(snapshot, captured)
        snapshot.redirect = snapshot.headers.get("location")
        self.timings.capture_ms += (time.monotonic() - started) * 1000
        return snapshot

    def spoil(self) -> None:
        """Keep the tab from being used again."""
        self._tab.reusable = False

    def finish(self) -> None:
        """Note what this visit says about the tab."""
        self._realms.close()
        self._tab.session.on_end = None
        # An answer that is still on its way could set a cookie after the wipe.
        if self._late or any(
            not request.status for request in self._traffic.open.values() if request.kind != "Document"
        ):
            self._tab.reusable = False

    def _capture_options(self) -> Json:
        options: Json = msgspec.to_builtins(self.config.post_process)
        if options["flatten_shadow_dom"] is None:
            options["flatten_shadow_dom"] = options["strip_scripts"]
        return options | {"blocked_patterns": self.config.block.url_patterns}

    def _fill(self, snapshot: Snapshot, captured: Json) -> None:
        metas = [(name, content) for name, content in captured["metas"]]
        snapshot.html, snapshot.final_url = captured["html"], captured["url"]
        snapshot.title, snapshot.text_length = captured["title"], captured["textLength"]
        snapshot.description = dict(metas).get("description", "")
        snapshot.status = apply_metas(snapshot.status, snapshot.headers, metas, snapshot.final_url)
        if snapshot.origin_status >= 400:
            return  # An error page is the origin's answer, whatever it lacks.
        self._traffic.thin = captured["thin"]
        snapshot.causes = (*filter(None, [self._late]), *network_causes(self._traffic, captured["rejectedScripts"]))
        snapshot.health = health_of(snapshot.causes, thin=captured["thin"])
        if snapshot.health is Health.UNFINISHED:
            snapshot.status = 504
            snapshot.headers.pop("location", None)
        elif not self._late:
            self._traffic.remember_long_polls()

    def _frame_navigated(self, event: Json) -> None:
        frame = event["frame"]
        if frame["id"] == self._tab.frame_id and self._document.navigating:
            self._traffic.begin_document(frame["url"], frame["loaderId"])
            self._document.commit(frame)

    def _loading_failed(self, event: Json) -> None:
        request = self._traffic.open.get(event["requestId"])
        self._traffic.failed(event)
        if request and request.kind == "Document":
            self._document.fail(request.url, event["errorText"])

    def _data_received(self, event: Json) -> None:
        self._traffic.streamed(event)
        request = self._traffic.open.get(event["requestId"])
        if request and request.kind == "Document" and request.size > MAX_DOCUMENT_BYTES:
            self._tab.session.end(too_large())
