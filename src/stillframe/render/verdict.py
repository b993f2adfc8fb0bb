"""Whether a search engine would index a page at its URL."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from stillframe.config import Config
from stillframe.render.snapshot import Verdict
from stillframe.urls import absolute

_LINKED_CANONICAL = re.compile(r'<([^>]*)>[^<]*?;\s*rel\s*=\s*"?canonical\b', re.IGNORECASE)
_WITH_VALUE = ("max-snippet", "max-image-preview", "max-video-preview", "unavailable_after")


def judge(
    url: str,
    status: int,
    headers: dict[str, str],
    metas: Iterable[tuple[str, str]],
    canonical: str | None,
    config: Config,
) -> Verdict:
    """`headers` are those sent with the snapshot, and `canonical` is absolute or relative to `url`."""
    if "location" in headers:
        return Verdict(False, "redirect", f"it redirects to {headers['location']}")
    if status != 200:
        return Verdict(False, "http-error", f"its status is {status}")
    if _forbids_indexing(headers.get("x-robots-tag", "")):
        return Verdict(False, "noindex", f"its X-Robots-Tag header says {headers['x-robots-tag'][:200]}")
    for name, content in metas:
        if name in ("robots", "googlebot") and _forbids_indexing(content):
            return Verdict(False, "noindex", f"its {name} meta tag says {content[:200]}")
    if canonical is None and (linked := _LINKED_CANONICAL.search(headers.get("link", "")[:16_384])):
        canonical = linked[1]
    target = absolute(canonical or "", url)
    if not target or not target.startswith(("http:", "https:")):
        return Verdict()
    key = config.cache_key
    # A canonical may add parameters, such as a default variant, and still name this page.
    names = {name for name, _ in _identity(url, strip_slash=True, plus_is_space=True)[1]}
    own, named = (_identity(each, key.trailing_slash == "strip", True, names) for each in (url, target))
    if own != named:
        return Verdict(False, "canonical-mismatch", f"its canonical is {target}")
    own, named = (_identity(each, True, key.plus_is_space, names) for each in (url, target))
    if config.canonical.strict and own != named:
        return Verdict(False, "canonical-variant", f"its canonical is another spelling, {target}")
    return Verdict()


def _forbids_indexing(directives: str) -> bool:
    """A directive after `otherbot:` is for that crawler only."""
    applies = True
    for part in directives.lower().split(","):
        name, colon, rest = (piece.strip() for piece in part.partition(":"))
        if colon and name not in _WITH_VALUE and " " not in name:
            applies, name = name == "googlebot", rest
        if applies and {"noindex", "none"} & set(name.replace(";", " ").split()):
            return True
    return False


def _identity(
    url: str, strip_slash: bool, plus_is_space: bool, names: set[str] | None = None
) -> tuple[str, list[tuple[str, str]]]:
    start, _, query = url.partition("#")[0].partition("?")
    pairs = (part.partition("=")[::2] for part in (query.replace("+", "%20") if plus_is_space else query).split("&"))
    decoded = ((unquote(name), unquote(value)) for name, value in pairs if name)
    path = "/".join(unquote(segment).replace("/", "%2F") for segment in start.split("/"))
    return path.rstrip("/") if strip_slash else path, sorted(p for p in decoded if names is None or p[0] in names)
