"""Scripts and style sheets on disk, shared by all tabs and kept across restarts, under HTTP's caching rules."""

import asyncio
import contextlib
import hashlib
import logging
import os
import time
import uuid
from pathlib import Path

import msgspec
from cachetools import LRUCache

from stillframe.browser.find import cache_folder
from stillframe.config.schema import ResourceCache
from stillframe.net.freshness import age_s, directives, lifetime_s

log = logging.getLogger(__name__)

_SHARED_WAIT_S = 5.0
_MOST_UNCACHEABLE = 10_000
_NOT_STORED = frozenset({"age", "connection", "content-encoding", "content-length", "date", "transfer-encoding"})
_HARMLESS_VARY = frozenset({"", "accept-encoding", "origin"})


class Resource(msgspec.Struct):
    headers: dict[str, str]
    body: str
    """In base64, as it travels to and from the browser."""
    asked_at: float
    born_at: float
    expires_at: float


class Resources:
    """Each page origin has a folder of its own, which a deploy outdates as a whole. A disk error costs a download."""

    def __init__(self, settings: ResourceCache) -> None:
        self.settings = settings
        self._root = (Path(settings.dir).expanduser() if settings.dir else cache_folder() / "resources") / "v1"
        self._downloads: dict[Path, asyncio.Event] = {}
        self._uncacheable: set[Path] = set()
        self._unswept_bytes = settings.max_total_bytes
        self._fingerprints: LRUCache[tuple[str, str], str | None] = LRUCache(20_000)
        self._warned = False

    def file_for(self, origin: str, *key: object) -> Path:
        return self._root / _digest(origin) / _digest(repr(key))

    def fingerprint(self, origin: str, url: str) -> str | None:
        """A digest of the body that this origin's tabs were last given."""
        return self._fingerprints.get((origin, url))

    def note_body(self, origin: str, url: str, body: str | None) -> None:
        self._fingerprints[origin, url] = body and _digest(body)

    def outdate(self, origin: str) -> None:
        """Nothing that was asked for before now may be used for this origin's pages, by any process."""
        if self.settings.enabled:
            self._write(self._root / _digest(origin) / "outdated", repr(time.time()).encode())

    async def find(self, file: Path, newer_than: float, *, credentials: bool) -> Resource | None:
        """A fresh copy, if need be once another tab has downloaded it. After None, `release` the file."""
        for _ in range(2):
            download = self._downloads.get(file)
            if download is None or file in self._uncacheable:
                break
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(download.wait(), _SHARED_WAIT_S)
        self._downloads.setdefault(file, asyncio.Event())
        resource = await asyncio.to_thread(self._read, file, newer_than)
        if resource and credentials and "private" in directives(resource.headers.get("cache-control", "")):
            return None
        if resource:
            self.release(file)
        return resource

    def release(self, file: Path) -> None:
        if download := self._downloads.pop(file, None):
            download.set()

    def accepts(self, file: Path, status: int, headers: dict[str, str], *, credentials: bool) -> bool:
        """Whether a response may be stored. If not, tabs stop waiting for each other's downloads of it."""
        control = directives(headers.get("cache-control", ""))
        length = headers.get("content-length", "")
        accepted = (
            status == 200
            and (lifetime_s(headers) or 0) > age_s(headers)
            and not control.keys() & {"no-store", "no-cache"}
            and ("public" in control or not credentials)
            and ("private" not in control or self.settings.allow_private)
            and "html" not in headers.get("content-type", "")
            and {name.strip() for name in headers.get("vary", "").lower().split(",")} <= _HARMLESS_VARY
            and not (length.isdecimal() and int(length) > self.settings.max_entry_bytes)
        )
        if len(self._uncacheable) > _MOST_UNCACHEABLE:
            self._uncacheable.clear()
        (self._uncacheable.discard if accepted else self._uncacheable.add)(file)
        return accepted

    async def keep(self, file: Path, headers: dict[str, str], body: str, asked_at: float) -> None:
        if len(body) * 3 // 4 > self.settings.max_entry_bytes:
            return
        born_at = time.time() - age_s(headers)
        life_s = min(lifetime_s(headers) or 0, self.settings.max_ttl_ms / 1000)
        kept = {name: value for name, value in headers.items() if name not in _NOT_STORED}
        data = msgspec.msgpack.encode(Resource(kept, body, asked_at, born_at, born_at + life_s))
        await asyncio.to_thread(self._write, file, data)
        self._unswept_bytes += len(data)
        if self._unswept_bytes > self.settings.max_total_bytes / 10:
            self._unswept_bytes = 0
            await asyncio.to_thread(self._sweep)

    def _read(self, file: Path, newer_than: float) -> Resource | None:
        try:
            resource = msgspec.msgpack.decode(file.read_bytes(), type=Resource)
            with contextlib.suppress(FileNotFoundError):
                newer_than = max(newer_than, float(file.with_name("outdated").read_bytes()))
            if resource.asked_at < newer_than or resource.expires_at <= time.time():
                return None
            os.utime(file)
        except (OSError, ValueError, msgspec.DecodeError):
            return None
        return resource

    def _write(self, file: Path, data: bytes) -> None:
        partial = file.with_name(uuid.uuid4().hex)
        try:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.parent.mkdir(exist_ok=True)
            partial.write_bytes(data)
            partial.replace(file)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            with contextlib.suppress(OSError):
                for stale in file.parent.iterdir():  # It may have been the mark that they are outdated.
                    stale.unlink()
            if not self._warned:
                log.warning("The resource cache in %s cannot be written: %s", self._root, error.strerror)
            self._warned = True

    def _sweep(self) -> None:
        """Remove what was used least recently, leaving room for the writes until the next sweep."""
        files = []
        for file in self._root.glob("*/*"):
            with contextlib.suppress(OSError):
                stat = file.stat()
                files.append((stat.st_mtime, stat.st_size, file))
        room = self.settings.max_total_bytes * 0.9
        expired = time.time() - self.settings.max_ttl_ms / 1000
        for used, size, file in sorted(files, reverse=True):
            room -= size
            # What a mark outdates has not been used since, so it is older and goes first.
            if room < 0 or used < expired:
                with contextlib.suppress(OSError):
                    file.unlink()
                    file.parent.rmdir()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
