"""Answers `GET /<absolute url>` with a snapshot."""

from typing import Any

import uvicorn
import uvloop

from stillframe.config import Config
from stillframe.errors import InvalidUrl, Overloaded, Refused, StillframeError
from stillframe.render.devices import device_for
from stillframe.render.document import SNAPSHOT_MARKER
from stillframe.render.renderer import Renderer
from stillframe.render.snapshot import Health
from stillframe.urls import page_url, without_tracking

_STATUSES = {InvalidUrl: 400, Refused: 403, Overloaded: 503}
_PLAIN = {"content-type": "text/plain; charset=utf-8"}


def serve(config: Config, port: int) -> None:
    async def run() -> None:
        async with Renderer(config, trust_urls=False) as renderer:
            await renderer.start()

            async def app(scope: Any, receive: Any, send: Any) -> None:
                status, headers, body = await _answer(renderer, scope)
                headers |= {
                    "content-length": str(len(body)),
                    "cache-control": "private, no-cache",
                    SNAPSHOT_MARKER: "1",
                }
                lines = [(name.encode(), value.encode()) for name, value in headers.items()]
                await send({"type": "http.response.start", "status": status, "headers": lines})
                await send({"type": "http.response.body", "body": body})

            await uvicorn.Server(uvicorn.Config(app, port=port, lifespan="off", access_log=False)).serve()

    uvloop.run(run())


async def _answer(renderer: Renderer, scope: Any) -> tuple[int, dict[str, str], bytes]:
    if scope["path"] == "/healthz":
        return 200, dict(_PLAIN), b"OK"
    target = scope["raw_path"][1:] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    user_agent = dict(scope["headers"]).get(b"user-agent", b"").decode("latin-1")
    try:
        url = without_tracking(page_url(target.decode(errors="surrogateescape")))
        snapshot = await renderer.render(url, device=device_for(user_agent, renderer.config))
    except StillframeError as error:
        return _STATUSES.get(type(error), 504), dict(_PLAIN), str(error).encode()
    if snapshot.health is Health.UNFINISHED:
        return 504, dict(_PLAIN), snapshot.problem().encode()
    return snapshot.status, {**snapshot.headers, "content-type": snapshot.content_type}, snapshot.body
