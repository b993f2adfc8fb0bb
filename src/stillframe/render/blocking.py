"""One-call rendering, for scripts and notebooks."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, Unpack

import uvloop

from stillframe.render.renderer import Options, Renderer
from stillframe.render.snapshot import Snapshot

_T = TypeVar("_T")


def render(url: str, **options: Unpack[Options]) -> Snapshot:
    """Start a browser, render one page afresh, and close it. For many pages, a `Renderer` is much faster."""
    return _run(options, lambda renderer, rest: renderer.render(url, **rest))


def render_matrix(url: str, devices: Iterable[str] | None = None, **options: Unpack[Options]) -> dict[str, Snapshot]:
    """Like `render`, with one snapshot for each device."""
    return _run(options, lambda renderer, rest: renderer.render_matrix(url, devices, **rest))


def _run(options: Options, work: Callable[[Renderer, Options], Awaitable[_T]]) -> _T:
    renderer = Renderer(options.pop("config", None))
    options.setdefault("force", True)

    async def whole() -> _T:
        async with renderer:
            return await work(renderer, options)

    # A loop of its own, in a thread of its own, works whether or not the caller is inside one.
    with ThreadPoolExecutor(1) as thread, contextlib.closing(uvloop.new_event_loop()) as loop:
        task = loop.create_task(whole())
        finished = thread.submit(loop.run_until_complete, task)
        try:
            return finished.result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
            finished.exception()
