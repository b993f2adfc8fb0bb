"""Keeps the origin that a site was built under out of its files."""

import re
from functools import lru_cache
from urllib.parse import quote

_ENDS = rb"(?![\w-]|[.:]\w|%3[Aa]\d)"


def is_text(kind: str) -> bool:
    return kind.startswith("text/") or kind.endswith(("json", "xml", "javascript"))


def replace_origin(text: bytes, old: str, new: str) -> bytes:
    """`old` becomes `new`, also as JSON and queries escape it. With no `new`, URLs become relative to the root."""
    if old.partition("://")[2].partition(":")[0].encode() in text:
        for pattern, replacement in _forms(old, new):
            text = pattern.sub(replacement, text)
    return text


@lru_cache(maxsize=16)
def _forms(old: str, new: str) -> list[tuple[re.Pattern[bytes], bytes]]:
    """Each pattern starts with a literal, which makes searching for it fast."""
    forms = [(old, new), (old.replace("/", "\\/"), new.replace("/", "\\/")), (quote(old, ""), quote(new, ""))]
    patterns = [(re.escape(before.encode()) + _ENDS, after) for before, after in forms]
    host, new_host = old.partition("://")[2], new.partition("://")[2]
    if not new:
        # An empty attribute would mean the page itself.
        patterns.insert(0, (b'="(?:(?<=href=")|(?<=content=")|(?<=action="))' + re.escape(old.encode()) + b'"', '="/"'))
    # A host on its own may be prose, unless it has a port or was made up for the build.
    if ":" in host or host.endswith(".localhost"):
        patterns.append((b"//(?<!://)" + re.escape(host.encode()) + _ENDS, new and f"//{new_host}"))
        patterns.append((re.escape(host.encode()) + _ENDS, new_host))
    return [(re.compile(pattern), after.replace("\\", "\\\\").encode()) for pattern, after in patterns]
