"""Picks a few pages of each type from a sitemap."""

import bisect
import hashlib
import re
from collections import Counter, defaultdict
from itertools import zip_longest
from urllib.parse import urlsplit

from stillframe.audit.fetching import site_headers
from stillframe.config import Config
from stillframe.errors import Unreachable, UsageError
from stillframe.net.client import Client
from stillframe.net.policy import Policy
from stillframe.net.sitemaps import read_sitemap
from stillframe.urls import host_and_port, redacted

MOST_SAMPLED = 100

_MOST_TYPES = 10_000
_LANGUAGE = re.compile(r"[a-z]{2}([-_][A-Za-z]{2})?")


def section_of(url: str) -> str | None:
    """The folder that pages of one type share, such as `/product/` or `/de/blog/`. None for a page at the top."""
    folders = urlsplit(url).path.strip("/").split("/")[:-1]
    depth = 2 if folders and _LANGUAGE.fullmatch(folders[0]) else 1
    return f"/{'/'.join(folders[:depth])}/" if len(folders) >= depth else None


def page_type(url: str) -> str:
    """Such as `/product/*`: the section and the depth."""
    section = section_of(url) or "/"
    below = urlsplit(url).path.removeprefix(section).strip("/")
    return re.sub(r"\d+", "0", section) + re.sub(r"[^/]+", "*", below)


async def sample(
    client: Client, url: str, per_type: int, config: Config, policy: Policy
) -> tuple[list[str], list[str]]:
    """The pages, of the commonest types first, and notes. The choice is spread by hash, so it is the same each time.

    A sitemap is somebody's text, so it may name only its own host and those that `policy` names.
    """
    if per_type < 1:
        raise UsageError("--per-type must be at least 1")
    own_host, own_port = host_and_port(url)
    reading = read_sitemap(client, url, headers=site_headers(config))
    chosen: defaultdict[str, list[tuple[bytes, str]]] = defaultdict(list)
    counts: Counter[str] = Counter()
    foreign = 0
    async for batch in reading:
        for entry in batch:
            host, port = host_and_port(entry.url)
            same_host = host.removeprefix("www.") == own_host.removeprefix("www.")
            if not ((same_host and (port == own_port or {port, own_port} == {80, 443})) or policy.names(host, port)):
                foreign += 1
            elif (kind := page_type(entry.url)) in counts or len(counts) < _MOST_TYPES:
                counts[kind] += 1
                ticket = hashlib.blake2s(entry.url.encode(), digest_size=8).digest(), entry.url
                if ticket not in chosen[kind]:
                    bisect.insort(chosen[kind], ticket)
                    del chosen[kind][per_type:]
    notes = [str(problem) for problem in reading.problems]
    notes += [f"{foreign:,} URLs of the sitemap are on other hosts; --allow admits them"] if foreign else []
    if not counts:
        raise Unreachable(notes[0] if notes else f"the sitemap {redacted(url)} lists no pages")
    rows = zip_longest(*(chosen[kind] for kind, _ in counts.most_common()))
    pages = [ticket[1] for row in rows for ticket in row if ticket][:MOST_SAMPLED]
    types = f"{len({page_type(page) for page in pages})} of its {len(counts):,} page types"
    return pages, [f"Sampled {len(pages)} of the sitemap's {counts.total():,} pages, from {types}", *notes]
