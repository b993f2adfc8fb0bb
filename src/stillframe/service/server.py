"""`stillframe serve`: starts both ports, and drains them on SIGTERM."""

import asyncio
import contextlib
import functools
import gc
import logging
import resource
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Generator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import uvicorn
import uvloop
from starlette.types import ASGIApp

from stillframe.config import Config, merge_config
from stillframe.fleet.log import Log
from stillframe.fleet.metrics import Metrics
from stillframe.net.policy import Policy
from stillframe.service.access import TOKEN_FILE, admin_token
from stillframe.service.app import SnapshotApp
from stillframe.service.connection import IDLE_S, Connection, ShortCut
from stillframe.service.control import WORKER_PATHS, control_app
from stillframe.service.core import Core, open_core
from stillframe.service.health import BrowserLight
from stillframe.service.listeners import BACKLOG, check_exposure, listen, tls_context
from stillframe.service.mqtt import announcing
from stillframe.service.processes import supervise
from stillframe.service.requests import RequestLog
from stillframe.urls import authority

log = logging.getLogger(__name__)

_OPEN_FILES = 65_536
_FAREWELL_S = 1.0
"""For the 503s of the requests that were cut short."""


class _Ports(NamedTuple):
    snapshots: socket.socket
    control: socket.socket


class _Process(NamedTuple):
    ports: _Ports
    tls: ssl.SSLContext | None
    light: BrowserLight | None
    metrics: Metrics
    first: bool
    lifeline: int | None


class _Server(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, tls: ssl.SSLContext | None, *, short_cut: ShortCut | None = None, relays: bool = False
    ) -> None:
        connection: Any = functools.partial(Connection, short_cut=short_cut)
        settings = uvicorn.Config(
            app,
            interface="asgi3",
            http=connection,
            ws="auto" if relays else "none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=not relays,
            backlog=BACKLOG,
            timeout_keep_alive=IDLE_S,
        )
        settings.load()
        settings.ssl = tls
        super().__init__(settings)

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield


def serve(config: Config) -> int:
    """Runs until a signal ends it, and returns the exit code."""
    check_exposure(config)
    logging.lastResort = Log(config).direct_handler()
    tls, token_given = tls_context(config), bool(config.token)
    config = msgspec.structs.replace(_with_the_origin_allowed(config), token=admin_token(config))
    if not config.resource_cache.dir:
        config = merge_config(config, {"resource_cache": {"dir": str(Path(config.store.data_dir) / "resources")}})
    _raise_the_limit_on_open_files()
    snapshots = listen(config.host, config.port, "--port", config.workers)
    control = listen(config.control_host, config.control_port, "--control-port", config.workers)
    ports = list(map(_Ports, snapshots, control))
    light = None if config.concurrency == 0 else BrowserLight()
    metrics = Metrics(config.workers)

    def close(keep: int | None = None) -> None:
        for sock in (sock for index, pair in enumerate(ports) if index != keep for sock in pair):
            sock.close()

    def run(index: int, lifeline: int | None) -> None:
        close(keep=index)
        metrics.use_row(index)
        greeting = [] if index else _greeting(config, ports[0], tls is not None, token_given)
        uvloop.run(_run(config, _Process(ports[index], tls, light, metrics, index == 0, lifeline), greeting))

    if config.workers > 1:
        return supervise(config.workers, run, close)
    run(0, None)
    return 0


async def _run(config: Config, process: _Process, greeting: list[str]) -> None:
    ports, tls, light, metrics, first, lifeline = process
    claims, announces = first and light is not None, first and (config.mqtt.url or config.mqtt.port is not None)
    stop, hurry = _stop_events(lifeline)
    async with Log(config) as lines, open_core(config, lines, light, metrics, claims=claims) as core:
        requests = RequestLog(lines, enabled=config.log.requests)
        async with (
            _front(core, requests, tls) as front,
            announcing(core, tls) if announces else contextlib.nullcontext(),
        ):
            servers = [front, _Server(requests.around(control_app(core), WORKER_PATHS), tls)]
            serving = [asyncio.create_task(server.serve([sock])) for server, sock in zip(servers, ports, strict=True)]
            for task in serving:
                task.add_done_callback(lambda _: stop.set())
            for line in greeting:
                log.info("%s", line)
            gc.freeze()  # What is loaded by now lives for good, and no collection need walk it again.
            await stop.wait()
            await _drain(core, servers, serving, hurry)
            for task in serving:
                if not task.cancelled():
                    task.result()


async def _drain(core: Core, servers: list[_Server], serving: list[asyncio.Task[None]], hurry: asyncio.Event) -> None:
    async def finish() -> None:
        # Workers, here and on the control port, go on until no client is waiting for a job in the queue.
        front, control = servers
        front.should_exit = True
        await asyncio.wait(serving[:1])
        control.should_exit = True
        core.fleet.closing.set()
        await asyncio.wait(serving)
        await core.worker.drain()

    log.info("Draining: finishing the requests and renders in hand, for %g s at most", core.config.drain_ms / 1000)
    finished, hurried = asyncio.create_task(finish()), asyncio.create_task(hurry.wait())
    await asyncio.wait([finished, hurried], timeout=core.config.drain_ms / 1000, return_when=asyncio.FIRST_COMPLETED)
    if not finished.done():
        log.warning("Stopping with work in hand; its jobs go back to the queue")
        await core.cache.close()
        await asyncio.wait(serving, timeout=_FAREWELL_S)
    left = [finished, hurried, *serving]
    for task in left:
        task.cancel()
    await asyncio.gather(*left, return_exceptions=True)


@contextlib.asynccontextmanager
async def _front(core: Core, requests: RequestLog, tls: ssl.SSLContext | None) -> AsyncIterator[_Server]:
    app = SnapshotApp(core, requests)
    if not core.config.origin:
        yield _Server(app, tls, short_cut=app.answer_at_once)
        return
    from stillframe.net.client import dialler_for
    from stillframe.service.proxy import ReverseProxy

    proxy = ReverseProxy(core.config, dialler_for(core.config, core.renderer.policy), app.fetch_snapshot)
    await proxy.start()
    try:
        yield _Server(requests.around(proxy), tls, relays=True)
    finally:
        await proxy.close()


def _with_the_origin_allowed(config: Config) -> Config:
    if not config.origin:
        return config
    from stillframe.service.proxy import proxy_policy

    sites = proxy_policy(config, Policy()).patterns
    names = sorted(f"{'*.' * site.subdomains}{authority(site.host, site.port)}" for site in sites)
    return msgspec.structs.replace(config, allow=(*config.allow, *names))


def _stop_events(lifeline: int | None) -> tuple[asyncio.Event, asyncio.Event]:
    """The first says to drain; the second, set by another Ctrl-C, not to wait."""
    loop, stop, hurry = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    interrupted = False

    def interrupt() -> None:
        nonlocal interrupted
        (hurry if interrupted else stop).set()
        interrupted = True

    def cut(fd: int) -> None:
        loop.remove_reader(fd)
        stop.set()

    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, interrupt)
    if lifeline is not None:
        loop.add_reader(lifeline, cut, lifeline)
    return stop, hurry


def _greeting(config: Config, ports: _Ports, secure: bool, token_given: bool) -> list[str]:
    snapshots, control = (f"http{'s' * secure}://{authority(*sock.getsockname()[:2])}" for sock in ports)
    token = "STILLFRAME_TOKEN" if token_given else Path(config.store.data_dir) / TOKEN_FILE
    return [
        f"Serving {config.origin} at {snapshots}" if config.origin else f"Snapshots are at {snapshots}/<url>",
        f"Allowed pages: {', '.join(config.allow) or 'those on any public host'}",
        f"The dashboard and the API are at {control}; the password, with any user name, is the admin token in {token}",
    ]


def _raise_the_limit_on_open_files() -> None:
    """The usual 1,024 is less than the queue of waiting clients."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
