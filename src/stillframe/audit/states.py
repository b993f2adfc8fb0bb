"""Loads a page as a visitor gets it, and loads a snapshot in its place."""

import asyncio
import base64
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from stillframe.audit.results import Picture
from stillframe.audit.survey import Sample, Survey
from stillframe.browser.cdp import Json
from stillframe.config import Config, overridden
from stillframe.config.schema import Block, Navigation, PostProcess, Scroll, Settle
from stillframe.errors import ConfigError, NoAnswer, ProtocolError, RenderError
from stillframe.render.page import Page
from stillframe.render.renderer import Renderer
from stillframe.render.routes import Fetch, Reply, Route
from stillframe.render.snapshot import Snapshot
from stillframe.urls import origin_of

Extent = Literal["screen", "page"] | None
"""How much of a page to take a picture of."""

MOST_ROUNDS = 25
"""A page that is still growing after its end was reached this often is an endless feed."""
MOST_PICTURE_HEIGHT = 16_000

_FEED_ROUNDS = 2
_SWEEP_S = 60.0
_LOAD_S = 600.0
_NETWORK_S = 15.0
_ROUND_S = 0.4
_TICKS = 8
# Uneven, so that no rotation can keep step with the samples.
_TICK_SPREAD = (1.0, 0.62, 1.38, 0.81, 1.19)
_IMAGES_MS = 5_000
_SERVED_WINDOW_S = 0.15
_SCRIPTED_WINDOW_S = 1.5
_PICTURE_WIDTH = 800
_MOST_RELOADS = 5


class _Replaced(Exception):
    """The page went to another document."""


class _Inspector:
    """The audit's scripts in one document."""

    def __init__(self, page: Page, world: int) -> None:
        self.page = page
        self.settings = page.config.audit
        self._world = world

    @classmethod
    async def enter(cls, page: Page) -> "_Inspector":
        frame = (await page.cdp("Page.getFrameTree"))["frameTree"]["frame"]["id"]
        self = cls(page, (await page.cdp("Page.createIsolatedWorld", {"frameId": frame}))["executionContextId"])
        await self._run(f"function () {{ 'use strict';\n{_script()}\n}}")
        if selector := await self.ask("invalid", [*self.settings.ignore, *self.settings.buckets.values()]):
            raise ConfigError(f"{selector!r}, in `audit.buckets` or `audit.ignore`, is not a valid CSS selector")
        return self

    async def ask(self, method: str, *arguments: Any) -> Any:
        return msgspec.json.decode(await self._ask(method, *arguments))

    async def travel(self, method: str, *arguments: Any) -> Any:
        while not (ended := await self.ask("proceed", method, *arguments)):
            pass
        return ended[0]

    async def sample(self, *, last: bool = False) -> Sample:
        return Sample.parse(await self._ask("survey", msgspec.to_builtins(self.settings), last))

    async def glimpsed(self) -> Sample:
        return Sample.parse(await self._ask("glimpsed"))

    async def open_closed_roots(self) -> None:
        cdp = self.page.cdp
        try:
            document = await cdp("DOM.getDocument", {"depth": -1, "pierce": True})
        except ProtocolError:  # CDP cannot encode a tree that is some hundred levels deep.
            return
        for node in _closed_roots(document["root"]):
            root = await cdp("DOM.resolveNode", {"backendNodeId": node, "executionContextId": self._world})
            await self._run("(root) => auditor.adopt(root)", {"objectId": root["object"]["objectId"]})
        await cdp("DOM.disable")

    async def picture(self, extent: Extent) -> Picture | None:
        if extent is None:
            return None
        metrics = await self.page.cdp("Page.getLayoutMetrics")
        width, screen = (round(metrics["cssLayoutViewport"][side]) for side in ("clientWidth", "clientHeight"))
        height = screen if extent == "screen" else min(round(metrics["cssContentSize"]["height"]), MOST_PICTURE_HEIGHT)
        density = self.page.config.devices[self.page.device].viewport.device_scale_factor
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": min(1, _PICTURE_WIDTH / width) / density}
        options = {"format": "jpeg", "quality": 70, "clip": clip, "captureBeyondViewport": height > screen}
        try:
            answer = await self.page.cdp("Page.captureScreenshot", options)
        except (ProtocolError, NoAnswer):  # The findings stand without it.
            return None
        return Picture(base64.b64decode(answer["data"]), width, height, screen)

    async def _ask(self, method: str, *arguments: Any) -> str:
        function = "async (name, ...rest) => JSON.stringify(await auditor[name](...rest) ?? null)"
        return str(await self._run(function, *({"value": each} for each in (method, *arguments))))

    async def _run(self, function: str, *arguments: Json) -> Any:
        call = {"functionDeclaration": function, "arguments": arguments, "executionContextId": self._world}
        try:
            answer = await self.page.cdp("Runtime.callFunctionOn", call | {"awaitPromise": True})
        except ProtocolError:
            raise _Replaced from None
        if thrown := answer.get("exceptionDetails"):
            reason = thrown.get("exception", {}).get("description", thrown["text"]).partition("\n")[0]
            raise RenderError(f"the page cannot be surveyed: {reason[:200]}")
        return answer["result"].get("value")


def faithful(config: Config) -> Config:
    """Who the visitor is stays as configured. Nothing that hurries, blocks or trims a page does."""
    return msgspec.structs.replace(
        config,
        block=Block(resource_types=(), trackers=config.block.trackers),
        navigation=Navigation(
            render_budget_ms=int(_LOAD_S * 1000), follow_redirects=config.navigation.follow_redirects
        ),
        # With these, settling waits for the network and for nothing else.
        settle=Settle(real_time=True, horizon_ms=0, third_party_ms=10_000, hang_ms=30_000),
        scroll=Scroll(enabled=False),
        post_process=PostProcess(),
        wait_for=(),
        inject_web_components_polyfill=False,
        incognito_pages=True,
    )


async def visit(renderer: Renderer, url: str, device: str, config: Config, watch_s: float, extent: Extent) -> Survey:
    """The ground truth: scroll through everything, then watch for `watch_s`."""
    return await _load(renderer, url, device, config, {}, lambda page: _watch(page, watch_s, extent))


async def replay(renderer: Renderer, snapshot: Snapshot, config: Config, extent: Extent) -> Survey:
    """What a snapshot shows at the page's own address, where its styles and images resolve as they do for a bot."""
    address = snapshot.url.partition("#")[0]

    async def answer(request: Fetch) -> Reply | None:
        if request.kind == "Document" and request.url == address:
            return Reply(200, {"content-type": snapshot.content_type}, snapshot.body)
        return None

    async def look(inspector: _Inspector) -> Survey:
        await inspector.open_closed_roots()
        samples = []
        scripted = await inspector.ask("hasScripts")
        for wait_s in (0, _SCRIPTED_WINDOW_S if scripted else _SERVED_WINDOW_S):
            await asyncio.sleep(wait_s)
            await inspector.ask("arrive", _IMAGES_MS)
            samples.append(await inspector.sample(last=bool(wait_s)))
        survey = Survey.of(samples)
        survey.picture = await inspector.picture(extent)
        return survey

    staying = overridden(config, {"navigation": {"follow_redirects": False}})
    return await _load(renderer, snapshot.url, snapshot.device, staying, {origin_of(address): answer}, look)


async def _load(
    renderer: Renderer,
    url: str,
    device: str,
    config: Config,
    routes: Mapping[str, Route],
    inspect: Callable[[_Inspector], Awaitable[Survey]],
) -> Survey:
    surveys: list[Survey] = []

    async def drive(page: Page) -> Snapshot:
        page.deadline = time.monotonic() + _SWEEP_S
        await page.navigate()
        for _ in range(_MOST_RELOADS):
            await _network(page)
            try:
                surveys.append(await inspect(await _Inspector.enter(page)))
            except _Replaced:
                continue
            return Snapshot(url=url, final_url=url, device=device, status=200, origin_status=200)
        raise RenderError("it keeps reloading")

    await renderer.render(url, device=device, config=faithful(config), renderer=drive, routes=routes, patient=True)
    return surveys[-1]


async def _network(page: Page) -> None:
    page.deadline = time.monotonic() + _NETWORK_S
    await page.settle()


async def _watch(inspector: _Inspector, watch_s: float, extent: Extent) -> Survey:
    ignore, sweep_until = inspector.settings.ignore, time.monotonic() + _SWEEP_S
    rounds, endless, start_of_feed = 0, False, None
    samples: list[Sample] = []
    while not samples:
        await inspector.open_closed_roots()
        while not endless and await inspector.travel("sweep", ignore):
            await asyncio.sleep(_ROUND_S)
            await _network(inspector.page)
            rounds += 1
            endless = rounds >= MOST_ROUNDS or time.monotonic() > sweep_until
            if rounds == _FEED_ROUNDS:
                start_of_feed = await inspector.sample()
        await inspector.travel("goBack", ignore, not endless)
        samples = await _rest(inspector, watch_s, endless=endless)
    survey = Survey.of(samples)
    survey.rounds, survey.endless = rounds, endless
    if endless and start_of_feed:
        survey.fleeting |= survey.marks.keys() - start_of_feed.marks.keys()
    elif not endless:
        _add_glimpses(survey, await inspector.glimpsed())
    survey.picture = await inspector.picture(extent)
    return survey


async def _rest(inspector: _Inspector, watch_s: float, *, endless: bool) -> list[Sample]:
    """Samples of the page left alone, or none if it grows longer and needs another sweep."""
    samples = [await inspector.sample()]
    for share in itertools.islice(itertools.cycle(_TICK_SPREAD), _TICKS):
        await asyncio.sleep(watch_s / _TICKS * share)
        if len(samples) == _TICKS:
            await _network(inspector.page)
        news = await inspector.ask("news")
        if news["longer"] and not endless:
            return []
        if len(samples) < _TICKS:
            samples.append(await inspector.sample() if news["changed"] else samples[-1])
    if any(sample is not samples[0] for sample in samples) or news["changed"]:
        await inspector.open_closed_roots()
    await inspector.ask("arrive", _IMAGES_MS)
    return [*samples, await inspector.sample(last=True)]


def _add_glimpses(survey: Survey, glimpsed: Sample) -> None:
    """Virtual lists and reveal effects take back what has left the screen, but a visitor has seen it."""
    for key, mark in glimpsed.marks.items():
        known = survey.marks.get(key)
        if key.slot not in survey.restless and not (known and (known.area or known.state)):
            survey.marks[key] = mark
            survey.least[key] = survey.most[key] = mark.area
            survey.last.selectors.setdefault(key.place, glimpsed.selectors[key.place])


def _closed_roots(document: Json) -> Iterator[int]:
    waiting = [document]
    while waiting:
        node = waiting.pop()
        if node.get("shadowRootType") == "closed":
            yield node["backendNodeId"]
        waiting += node.get("children", ())
        waiting += node.get("shadowRoots", ())


@cache
def _script() -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted((Path(__file__).parent / "page").glob("*.js")))
