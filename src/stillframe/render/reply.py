"""The status and headers that go with a snapshot."""

import re
from collections.abc import Iterable

from stillframe.urls import REDIRECT_STATUSES, absolute

_RELAYED = ("content-language", "link", "retry-after", "www-authenticate", "x-robots-tag")
# These describe the bytes or the connection, or would let a shared cache hand the snapshot to people.
_RESERVED = frozenset({
    "age", "connection", "edge-control", "content-encoding", "content-length", "content-type",
    "date", "etag", "expires", "keep-alive", "server", "set-cookie", "surrogate-control", "te", "trailer",
    "transfer-encoding", "upgrade", "vary",
})  # fmt: skip
_RESERVED_PREFIXES = ("x-accel-", "x-sendfile", "x-stillframe", "access-control-", "proxy-")
_HEADER = re.compile(r"\s*([A-Za-z0-9-]{1,100})\s*:\s*([^\x00-\x1f\x7f]{1,8000}?)\s*")
_STATUS = re.compile(r"\s*([2-5]\d\d)\s*", re.ASCII)


def relayed_headers(origin_headers: dict[str, str]) -> dict[str, str]:
    return {name: origin_headers[name] for name in _RELAYED if name in origin_headers}


def apply_metas(status: int, headers: dict[str, str], metas: Iterable[tuple[str, str]], url: str) -> int:
    """Add the headers that the page's meta tags declare, and return the status that they ask for."""
    asked = status
    for name, content in metas:
        if name == "prerender-status-code" or (name == "render:status_code" and status == 200):
            if (match := _STATUS.fullmatch(content)) and match[1] != "304":
                asked = int(match[1])
        elif name in ("prerender-header", "render:header") and (match := _HEADER.fullmatch(content)):
            header = match[1].lower()
            if not (header in _RESERVED or header.startswith(_RESERVED_PREFIXES) or header.endswith("cache-control")):
                headers[header] = match[2]
    location = headers.pop("location", None)
    target = absolute(location, url) if location else None
    if asked in REDIRECT_STATUSES:
        if not target:
            return status
        headers["location"] = target
    return asked
