"""Reads a sitemap and all that it lists, as a stream with flat memory.

reading = read_sitemap(client, "https://shop.example/sitemap.xml")
async for batch in reading:
    ...
if reading.complete:
    ...  # Only now may a URL that did not come be taken for unlisted.
"""

import asyncio
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import IO, NamedTuple
from urllib.parse import urlsplit

from stillframe.errors import StillframeError
from stillframe.net.client import Client
from stillframe.net.sitemap_formats import BadSitemap, Entry, SitemapFile, sitemaps_in_robots, too_large
from stillframe.urls import origin_of, page_url, redacted

__all__ = ["Download", "Entry", "Limits", "Problem", "Reading", "read_sitemap"]

_IN_MEMORY_BYTES = 1 << 20
_ROBOTS_BYTES = 1 << 20
_MOST_REDIRECTS = 5
_MOST_PROBLEMS = 100

Download = Callable[[str, Callable[[bytes], None]], Awaitable[tuple[int, str]]]
"""Hands the body of a URL to a function, piece by piece. Returns the status and the URL after redirects."""


@dataclass(frozen=True, slots=True)
class Limits:
    file_bytes: int = 256 << 20
    """Of one file, before and after decompression. The protocol allows 50 MB, which sites exceed."""
    files: int = 50_000
    depth: int = 5
    """Of indexes within indexes."""
    urls: int = 100_000_000
    file_timeout_s: float = 120


_DEFAULT_LIMITS = Limits()


class Problem(NamedTuple):
    url: str
    cause: str

    def __str__(self) -> str:
        return f"could not read the sitemap {redacted(self.url)}: {self.cause}"


class Reading:
    """One pass over a sitemap. Iterating gives lists of `Entry`, and never raises for what a site does.

    A site's root or its `/robots.txt` stands for the sitemaps named there, or else for `/sitemap.xml`. A file that
    fails is noted in `problems`, and the others are still read. A URL that is listed twice comes twice.
    """

    def __init__(self, download: Download, url: str, limits: Limits = _DEFAULT_LIMITS) -> None:
        self.url = url
        self.problems: list[Problem] = []
        self.files = 0
        """Sitemap files read to their end."""
        self.urls = 0
        self.invalid = 0
        """Entries left out because they are no http(s) URLs."""
        self.named_by_robots = False
        self.robots_is_a_page = False
        """HTML, or nothing, came in place of robots.txt: an app's answer to any path, or a notice of an outage."""
        self._download = download
        self._limits = limits
        self._ended = False
        self._waiting: deque[tuple[str, int]] = deque()
        self._seen: set[str] = set()

    @property
    def complete(self) -> bool:
        """Whether every file was read to its end: false after any problem, and until the iteration is over."""
        return self._ended and not self.problems

    @property
    def files_waiting(self) -> int:
        return len(self._waiting)

    async def __aiter__(self) -> AsyncIterator[list[Entry]]:
        parts = urlsplit(self.url)
        is_site = parts.scheme in ("http", "https") and parts.path in ("/", "/robots.txt") and not parts.query
        self._list(await self._discover() if is_site else [self.url], self.url, 0)
        while self._waiting and len(self.problems) < _MOST_PROBLEMS:
            url, depth = self._waiting.popleft()
            # Downloaded first, so that a slow consumer cannot make the server time out.
            with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
                try:
                    status, final_url = await self._save(url, file, self._limits.file_bytes)
                    if status != 200:
                        raise BadSitemap(f"it answered {status}")
                    sitemap = SitemapFile(file, final_url, self._limits.file_bytes)
                    for batch in sitemap:
                        if sitemap.is_index:
                            self._list([entry.url for entry in batch], url, depth + 1)
                        elif admitted := batch[: self._limits.urls - self.urls]:
                            self.urls += len(admitted)
                            yield admitted
                            batch = batch[len(admitted) :]
                        if batch and not sitemap.is_index:
                            self._waiting.clear()
                            raise BadSitemap(f"it goes beyond the limit of {self._limits.urls:,} URLs")
                        await asyncio.sleep(0)
                    self.invalid += sitemap.invalid
                    if sitemap.is_index and sitemap.invalid:
                        raise BadSitemap(f"{sitemap.invalid:,} of the sitemaps that it lists have no valid URL")
                    self.files += 1
                except (BadSitemap, StillframeError) as error:
                    self.problems.append(Problem(url, str(error)))
        self._ended = True

    def _list(self, urls: list[str], index: str, depth: int) -> None:
        for url in urls:
            if url in self._seen:
                continue
            if depth > self._limits.depth:
                cause = f"indexes are nested more than {self._limits.depth} deep"
            elif len(self._seen) >= self._limits.files:
                cause = f"it goes beyond the limit of {self._limits.files:,} files"
            else:
                self._seen.add(url)
                self._waiting.append((url, depth))
                continue
            if Problem(index, cause) not in self.problems:
                self.problems.append(Problem(index, cause))
            return

    async def _discover(self) -> list[str]:
        robots, named = f"{origin_of(self.url)}/robots.txt", []
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
            try:
                status, final_url = await self._save(robots, file, _ROBOTS_BYTES)
                if status == 200:
                    named = sitemaps_in_robots(text := file.read().decode("utf-8-sig", "replace"), final_url)
                    self.named_by_robots = bool(named)
                    self.robots_is_a_page = not named and text.lstrip()[:1] in ("<", "")
                elif status not in (404, 410):
                    raise BadSitemap(f"it answered {status}")
            except (BadSitemap, StillframeError) as error:
                self.problems.append(Problem(robots, str(error)))
        return named or [f"{origin_of(self.url)}/sitemap.xml"]

    async def _save(self, url: str, file: IO[bytes], max_bytes: int) -> tuple[int, str]:
        def write(piece: bytes) -> None:
            if file.tell() + len(piece) > max_bytes:
                raise BadSitemap(too_large(max_bytes))
            try:
                file.write(piece)
            except OSError as error:
                raise BadSitemap(f"it could not be kept in a temporary file: {error.strerror}") from None

        answer = await self._download(url, write)
        file.seek(0)
        return answer


def read_sitemap(
    client: Client,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    check: Callable[[str], None] | None = None,
    limits: Limits = _DEFAULT_LIMITS,
) -> Reading:
    """Read `url` over the network. Raises `InvalidUrl`.

    `headers` go to the origin of `url` alone. `check`, such as `Policy.check_page`, is called with the URL of each
    file and may raise a `StillframeError` to refuse it. Which of the listed pages to accept is up to the caller.
    """
    url = page_url(url)

    async def download(target: str, write: Callable[[bytes], None]) -> tuple[int, str]:
        if check:
            check(target)
        sent = headers if origin_of(target) == origin_of(url) else None
        opening = client.open(target, headers=sent, max_redirects=_MOST_REDIRECTS, timeout_s=limits.file_timeout_s)
        async with opening as reply:
            if check:
                check(str(reply.url))
            if reply.status == 200:
                if (reply.content_length or 0) > limits.file_bytes:
                    raise BadSitemap(too_large(limits.file_bytes))
                async for piece in reply.content.iter_any():
                    write(piece)
            return reply.status, str(reply.url)

    return Reading(download, url, limits)
