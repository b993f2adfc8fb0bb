"""Pages fetched without a browser: the raw page, and what a running service returns."""

import codecs
import re
from urllib.parse import quote, urlsplit

from stillframe.config import Config
from stillframe.config.schema import Cookie
from stillframe.errors import Unreachable, UsageError
from stillframe.net.client import Client, Fetched
from stillframe.render.document import MAX_DOCUMENT_BYTES
from stillframe.render.reply import relayed_headers
from stillframe.render.snapshot import Snapshot
from stillframe.urls import REDIRECT_STATUSES, absolute, host_of, origin_of, page_url, redacted

_BOT = "(compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
_PHONE = (
    "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Mobile Safari/537.36"
)
_TABLET = _PHONE.replace(" Mobile", "")
_NARROWEST_TABLET = 600
_CHARSET = re.compile(rb"charset\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
_SERVICE_TIMEOUT_S = 120


def site_headers(config: Config) -> dict[str, str]:
    """What lets a request through to the site itself, as it does a render's. For that site's origin only."""
    headers = {"x-prerender": "1"} | {name.lower(): value for name, value in config.extra_headers.items()}
    if config.bypass.token:
        headers[config.bypass.header.lower()] = config.bypass.token
    return headers


async def raw_page(client: Client, url: str, device: str, config: Config) -> tuple[str, str]:
    """The page's address and its HTML as the site sends it. Raises `StillframeError`."""
    headers = {"accept": "text/html", "accept-language": config.locale.replace("_", "-")}
    headers["user-agent"] = f"{_browser(device, config)} Prerender"
    if cookies := [cookie for cookie in config.cookies if _is_sent(cookie, url)]:
        headers["cookie"] = "; ".join(f"{cookie.name}={cookie.value}" for cookie in cookies)
    headers |= site_headers(config)
    reply = await client.fetch(url, headers=headers, max_redirects=5, max_bytes=MAX_DOCUMENT_BYTES)
    if reply.status != 200:
        raise Unreachable(f"{redacted(url)} answered {reply.status}")
    return reply.url, _decoded(reply)


class Service:
    """A prerender service that takes the page's URL as its path, or a site that answers bots with snapshots."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url = page_url(url)
        if re.search(r"[?#]", self.url):
            raise UsageError("--served-by takes an address without a query, such as http://localhost:8000")
        if token and not (token.isascii() and token.isprintable()):
            raise UsageError("the service's token must be one line of ASCII text")
        self._token = token

    async def snapshot(self, client: Client, url: str, device: str, config: Config) -> Snapshot:
        """Raises `Unreachable` if the service gives no snapshot."""
        if self.url == f"{origin_of(url)}/":
            address = url
        else:  # A fragment is never sent unless it is escaped.
            address = f"{self.url.rstrip('/')}/{quote(url, safe='') if '#' in url else url}"
        headers = {"user-agent": f"{_browser(device, config)} {_BOT}", "accept": "text/html"}
        headers |= {"x-prerender-token": self._token} if self._token else {}
        reply = await client.fetch(address, headers=headers, timeout_s=_SERVICE_TIMEOUT_S, max_bytes=MAX_DOCUMENT_BYTES)
        received = {name.lower(): value for name, value in reply.headers.items()}
        if "x-stillframe-error" in received or reply.status == 401:
            hint = "; give its token with --token" if reply.status == 401 else f": {_decoded(reply).strip()[:200]}"
            raise Unreachable(f"the service answered {reply.status}{hint}")
        sent = relayed_headers(received) | {"content-type": received.get("content-type", "text/html")}
        if reply.status in REDIRECT_STATUSES and (target := absolute(received.get("location", ""), url)):
            sent["location"] = target
        return Snapshot(
            url=url,
            final_url=url,
            device=device,
            status=reply.status,
            origin_status=reply.status,
            headers=sent,
            html=_decoded(reply) if "html" in sent["content-type"].lower() else "",
            content=reply.body,
        )


def _is_sent(cookie: Cookie, url: str) -> bool:
    in_domain = not cookie.domain or f".{host_of(url)}".endswith(f".{cookie.domain.lstrip('.')}")
    return in_domain and urlsplit(url).path.startswith(cookie.path) and (url.startswith("https:") or not cookie.secure)


def _browser(device: str, config: Config) -> str:
    viewport = config.devices[device].viewport
    if not viewport.is_mobile:
        return "Mozilla/5.0 (X11; Linux x86_64)"
    return _PHONE if min(viewport.width, viewport.height) < _NARROWEST_TABLET else _TABLET


def _decoded(reply: Fetched) -> str:
    declared = _CHARSET.search(reply.headers.get("content-type", "").encode(errors="replace") + reply.body[:1024])
    try:
        return reply.body.decode(codecs.lookup(declared[1].decode()).name if declared else "utf-8", "replace")
    except (LookupError, UnicodeError):
        return reply.body.decode("utf-8", "replace")
