"""Starts a server's MQTT: a broker of its own, a connection to another, or both."""

import asyncio
import contextlib
import logging
import secrets
import socket
import ssl
from collections.abc import AsyncIterator

from stillframe.config import Config
from stillframe.service.access import Right
from stillframe.service.core import Core
from stillframe.service.listeners import listen
from stillframe.urls import authority

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def announcing(core: Core, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    from stillframe.fleet.announcer import Announcer, Bus
    from stillframe.fleet.broker import Broker
    from stillframe.fleet.mqtt import MqttClient

    def admits(password: bytes) -> bool:
        return core.access.grants(Right.ADMIN, {}, password.decode(errors="replace"))

    config, buses = core.config, list[Bus]()
    if config.mqtt.url:
        client_id = f"stillframe-{secrets.token_hex(6)}"
        buses.append(MqttClient(config.mqtt.url, client_id, None, None, config.network.ca_file))
    if config.mqtt.port is not None:
        [listener] = listen(config.control_host, config.mqtt.port, "--mqtt-port", 1)
        buses.append(Broker(listener, tls, admits))
        log.info(
            "MQTT is at %s, over TCP and WebSocket%s", authority(*listener.getsockname()[:2]), " with TLS" * bool(tls)
        )
    shared = core.store, core.fleet.dispatcher, core.queue.roster, _hostname(config), config.store.max_attempts
    tasks = [asyncio.create_task(Announcer(bus, *shared).run()) for bus in buses]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _hostname(config: Config) -> str:
    """Where the plugin's workers are told to claim."""
    everywhere = config.control_host in ("0.0.0.0", "::", "[::]")
    return config.mqtt.hostname or (socket.gethostname() if everywhere else config.control_host)
