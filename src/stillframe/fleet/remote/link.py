"""HTTP calls to the servers that hand out jobs."""

import asyncio
import base64
import contextlib
import random
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

import msgspec

from stillframe.config import Config
from stillframe.config.fleet import BackoffSettings
from stillframe.errors import ConfigError, InvalidUrl, StillframeError, Unreachable
from stillframe.fleet.rules import retry_after_s
from stillframe.net.client import Client, Fetched, dialler_for
from stillframe.net.policy import Policy, as_address, is_localhost
from stillframe.urls import host_and_port, origin_of, page_url, redacted

_PASSING = (408, 429, 502, 503, 504)
_RETRY_AFTER_S = 1, 120


class Rejected(StillframeError):
    """A server answered, and not with success."""

    code = "rejected"

    def __init__(self, url: str, reply: Fetched) -> None:
        self.cause = ""
        """In the server's own words, if it is ours."""
        with contextlib.suppress(msgspec.DecodeError, LookupError, TypeError):
            self.cause = str(msgspec.json.decode(reply.body)["error"]["message"])[:1_000]
        super().__init__(f"{url} answered {reply.status}: {self.cause}".removesuffix(": "))
        self.headers = reply.headers
        self.status = reply.status
        self.retry_after_s = retry_after_s(reply.headers.get("retry-after", ""), time.time())


def may_pass(error: StillframeError) -> bool:
    """Whether the same call is worth making again."""
    return error.status in _PASSING if isinstance(error, Rejected) else isinstance(error, Unreachable)


class Link:
    """Each call goes to an origin that the operator, or a server of theirs, has named, and so may be private."""

    def __init__(self, config: Config, worker: str, password: str) -> None:
        self.worker = worker
        self._config = config
        login = base64.b64encode(f"{config.harper.user}:{password}".encode()).decode()
        self._headers = {"authorization": f"Basic {login}", "x-worker-id": worker}
        self._clients: dict[str, Client] = {}

    async def call(
        self, method: str, origin: str, path: str, body: bytes, headers: Mapping[str, str], timeout_s: float = 30
    ) -> Fetched:
        """Raises `Unreachable` or `Rejected`."""
        if (client := self._clients.get(origin)) is None:
            host, port = host_and_port(origin)
            # A proxy would be shown the password, and could not reach this machine's loopback anyway.
            dialler = dialler_for(Config() if is_loopback(host) else self._config, Policy().allowing(host, port))
            client = self._clients[origin] = Client(dialler, ca_file=self._config.network.ca_file)
        sent = self._headers | dict(headers)
        reply = await client.fetch(origin + path, method=method, data=body or None, headers=sent, timeout_s=timeout_s)
        if not 200 <= reply.status < 300:
            raise Rejected(origin + path, reply)
        return reply

    async def post(
        self, origin: str, path: str, body: bytes, headers: Mapping[str, str], timeout_s: float = 30
    ) -> Fetched:
        return await self.call("POST", origin, path, body, headers, timeout_s)

    async def post_json(self, origin: str, path: str, data: object) -> Fetched:
        return await self.post(origin, path, msgspec.json.encode(data), {"content-type": "application/json"})

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))


class Backoff:
    """How long to leave a failing server alone."""

    def __init__(self, settings: BackoffSettings) -> None:
        self.until = 0.0
        """On the monotonic clock."""
        self._settings = settings
        self._strikes = 0

    @property
    def left_s(self) -> float:
        return max(self.until - time.monotonic(), 0)

    def failed(self, error: StillframeError) -> None:
        """Calls that fail together count as one."""
        if self.left_s:
            return
        wait_s = min(self._settings.min_ms * 2**self._strikes, self._settings.max_ms) / 1000 * random.uniform(0.5, 1)
        if isinstance(error, Rejected) and error.status in _PASSING and error.retry_after_s:
            wait_s = min(max(error.retry_after_s, _RETRY_AFTER_S[0]), _RETRY_AFTER_S[1])
        self.until, self._strikes = time.monotonic() + wait_s, min(self._strikes + 1, 32)

    def succeeded(self) -> None:
        self.until, self._strikes = 0, 0


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := as_address(host)) else is_localhost(host)


def refused_login(origin: str) -> ConfigError:
    return ConfigError(
        f"{origin} refused the login; set STILLFRAME_TOKEN to the server's admin token, or HDB_USER and HDB_PASS"
    )


def server_url(text: str, secure: bool, default_port: int) -> str:
    """A bare `host` or `host:port` is completed. A path is kept, for a server behind a proxy."""
    try:
        if "://" not in text:
            port = "" if urlsplit(f"//{text}").port else f":{default_port}"
            text = f"http{'s' * secure}://{text}{port}"
        url = page_url(text)
    except (InvalidUrl, ValueError):
        raise ConfigError(f'"{redacted(text)}" is not a server; write it like http://127.0.0.1:9926') from None
    return origin_of(url) + urlsplit(url).path.rstrip("/")
