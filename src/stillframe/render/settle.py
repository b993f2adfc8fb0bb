"""Drives a page until it has nothing left to do.

Python knows the network, and the agent in the page knows everything else. While a request holds the render, the
page runs in real time and is only looked at. When none does, the agent takes a step, which may jump the clock.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from stillframe.browser.cdp import Json
from stillframe.browser.tab import Tab
from stillframe.config import Config
from stillframe.errors import NoAnswer, PageHung, ProtocolError, RenderError
from stillframe.render.agent import invocation
from stillframe.render.document import Again, Document
from stillframe.render.holds import Holds
from stillframe.render.realms import Realms
from stillframe.urls import host_and_port

_LOOK_S = 0.1
_LOAD_GRACE_S = 0.5
_FRAME_TIMEOUT_S = 5.0
_REFRESH_S = 0.008


class NeedsImages(Again):
    """A script depends on an image that was not loaded."""


class Bell:
    """Wakes the one task that drives a page."""

    def __init__(self) -> None:
        self._waiter: asyncio.Future[None] | None = None

    def ring(self, *_: object) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, until: float = math.inf) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        alarm = loop.call_later(min(max(until - time.monotonic(), 0.001), 3600), self.ring)
        try:
            await self._waiter
        finally:
            alarm.cancel()


class Settler:
    def __init__(self, tab: Tab, config: Config, document: Document, holds: Holds, realms: Realms, bell: Bell):
        self.ready: bool | None = None
        """`window.prerenderReady`, when last seen."""
        self.grew_at = 0.0
        self.skipped_ms = 0.0
        self.waits: defaultdict[str, float] = defaultdict(float)
        """Seconds spent waiting, by URL or by the name of a wait."""
        self._tab = tab
        self._config = config
        self._document = document
        self._holds = holds
        self._traffic = holds.traffic
        self._realms = realms
        self._bell = bell
        self._growth = 0
        self._looked_at = time.monotonic()

    async def settle(self) -> None:
        """Returns when the page is done or the document is over. The caller sets the deadline."""
        traffic = self._traffic
        events, answers, activity = -1, 0, -1
        unloaded_since, workers, lulls = math.inf, 0, 0
        while await self.wait_for_network():
            calm, events = events == traffic.events, traffic.events
            if self._realms.are_starting(workers) or not await self._realms.step(calm=calm):
                workers = (await self.look()).get("workers", 0)
                await self._bell.wait(0)
                continue
            if events != traffic.events:
                continue
            orders = {
                "idle": True,
                "calm": calm,
                "owed": any(traffic.failures()),
                "answered": answers != traffic.answers,
                "abandon": time.monotonic() - unloaded_since > _LOAD_GRACE_S,
            }
            answers = traffic.answers
            report = await self._step(orders)
            workers = report.get("workers", 0)
            leaving = self._document.navigating or self._document.foreseen_until > time.monotonic()
            unchanged = events == traffic.events and not report.get("frame") and not leaving
            # What this step sent to a worker or a frame has not been answered yet.
            alone = report.get("activity") == activity or not (workers or self._realms.exist)
            if report.get("done") and unchanged and alone and not self._realms.are_starting(workers):
                return
            if report.get("loaded", True) or not unchanged:
                unloaded_since = math.inf
            elif unloaded_since == math.inf:
                unloaded_since = time.monotonic()
                self._cut_off_stragglers()
            lulls = lulls + 1 if unchanged and report.get("activity") == activity else 0
            activity = report.get("activity", -1)
            if lulls > 1:
                paused = time.monotonic()
                await self._bell.wait(paused + min(0.001 * 2**lulls, _LOOK_S))
                self.waits["window.prerenderReady" if self.ready is False else "the page"] += time.monotonic() - paused
                lulls = min(lulls, 10)

    async def wait_for_network(self) -> bool:
        """Wait until no request holds the render. False if the document is over instead."""
        while True:
            await self.until(lambda: not self._document.navigating)
            if self._document.over:
                return False
            started = time.monotonic()
            until, request, by_third_party = self._holds.longest()
            until = max(until, self._document.foreseen_until)
            if until <= started + 0.001:
                return True
            if started >= self._looked_at + _LOOK_S:
                await self.look()
            else:
                await self._bell.wait(min(until, self._looked_at + _LOOK_S))
            waited = time.monotonic() - started
            self.waits[request.url if request else "a navigation"] += waited
            if by_third_party:
                self._holds.third_party_left_s -= waited

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for an event that makes `condition` true. Raises what ended the page or its document."""
        while not (error := self._tab.session.error or self._document.error):
            if condition() or self._document.over:
                return
            await self._bell.wait()
        raise error

    async def look(self) -> Json:
        """Report on the page without hurrying it."""
        return await self._step({})

    async def ask(self, method: str, *arguments: Any) -> Any:
        """Call the agent. None if the document went away meanwhile."""
        params = {"expression": invocation(method, *arguments), "awaitPromise": True, "returnByValue": True}
        commits, hang_s = self._document.commits, self._config.settle.hang_ms / 1000
        call = self._tab.session.call("Runtime.evaluate", params, hang_s)
        call.add_done_callback(self._bell.ring)
        await self.until(call.done)
        try:
            answer = call.result() if call.done() else None
        except ProtocolError:
            return None
        except NoAnswer:
            # Chromium holds back commands while a navigation is under way.
            if self._document.navigating or commits != self._document.commits:
                return None
            await self._tab.browser.check_pulse()
            raise PageHung(f"a script blocked the page for {hang_s:g} s") from None
        if answer and (thrown := answer.get("exceptionDetails")):
            reason = thrown.get("exception", {}).get("description", thrown["text"]).partition("\n")[0]
            raise RenderError(f"the page cannot be read: {reason[:200]}")
        return answer and answer["result"].get("value")

    async def _step(self, orders: Json) -> Json:
        report: Json = await self.ask("step", orders) or {}
        self._looked_at = time.monotonic()
        if not report:
            return report
        if report["needsImages"]:
            raise NeedsImages
        self._traffic.thin = report["thin"] if report["thin"] is not None else self._traffic.thin
        self._traffic.streams_brought_text = report["grewSinceStream"]
        self._traffic.note_unheeded(report["unheeded"])
        self.ready, self.skipped_ms = report["ready"], report["skew"]
        if self.ready and (report["wasUnready"] or not self._traffic.thin):
            self._traffic.note_ready()
        if report["growth"] != self._growth:
            self._growth, self.grew_at = report["growth"], self._looked_at
            self._traffic.last_growth = self._looked_at
        if report["frame"]:
            await self._draw_frame()
        return report

    async def _draw_frame(self) -> None:
        if not self._tab.paced:
            await asyncio.sleep(_REFRESH_S)
            return
        with contextlib.suppress(ProtocolError):
            try:
                await self._tab.session.call(
                    "HeadlessExperimental.beginFrame", {"noDisplayUpdates": True}, _FRAME_TIMEOUT_S
                )
            except NoAnswer:
                self._tab.reusable = False  # A frame that never ends blocks all later ones.

    def _cut_off_stragglers(self) -> None:
        """A stuck third party can hold up the parser or the load event, and so the page's own scripts."""
        own = host_and_port(self._document.url)
        for request in self._traffic.open.values():
            target = host_and_port(request.url)
            if target != own and request.kind in ("Script", "Stylesheet", "Frame", "Font", "Image"):
                self._tab.guard.cut(*target)
