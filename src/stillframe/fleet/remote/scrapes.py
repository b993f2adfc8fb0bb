"""A worker's `/metrics`."""

import contextlib
import hmac
from collections.abc import AsyncIterator

from aiohttp import web

from stillframe.errors import ConfigError, StillframeError
from stillframe.fleet.log import Log, Outage
from stillframe.fleet.metrics import CONTENT_TYPE, Gauge, Metrics
from stillframe.render.renderer import Renderer
from stillframe.urls import authority


@contextlib.asynccontextmanager
async def serving_metrics(renderer: Renderer, log: Log, server_outage: Outage) -> AsyncIterator[None]:
    config, pool, metrics = renderer.config, renderer.pool, Metrics()
    host, port = config.monitoring.worker_host, config.monitoring.worker_port
    if not (token := config.token or config.harper.password):
        raise ConfigError("a worker's metrics need a token to be asked for with; set STILLFRAME_TOKEN")
    log.render_watchers.append(metrics.rendered)

    async def scrape(request: web.BaseRequest) -> web.Response:
        offered = request.headers.get("authorization", "").encode(errors="replace")
        if not hmac.compare_digest(offered, f"Bearer {token}".encode()):
            message = "this needs the worker's token; send it as `Authorization: Bearer TOKEN`\n"
            return web.Response(status=401, text=message, headers={"www-authenticate": "Bearer"})
        if request.path != "/metrics":
            return web.Response(status=404, text="a worker serves only /metrics\n")
        gauges = [
            Gauge("connected", "Whether its last call to its server worked.", not server_outage.lasts),
            Gauge("running", "Renders in hand.", pool.gate.running),
            Gauge("concurrency", "How many renders it allows at once.", pool.gate.limit),
            Gauge("browser_memory_bytes", "Of its browsers.", pool.memory_mb * 2**20),
        ]
        return web.Response(body=metrics.exposition(gauges, worker=True), headers={"content-type": CONTENT_TYPE})

    runner = web.ServerRunner(web.Server(scrape, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            where = authority(host, port)
            raise StillframeError(f"cannot listen on {where}: {error.strerror}; see --metrics-port") from None
        yield
    finally:
        await runner.cleanup()
