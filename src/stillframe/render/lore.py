"""What earlier renders have learnt about a site. Losing any of it costs time, never correctness."""

import time

from cachetools import LRUCache, TTLCache

from stillframe.config import Config
from stillframe.render.resources import Resources
from stillframe.urls import origin_of

CACHE_LIFE_S = 300.0
"""A tab fetches scripts and styles again after this long, since a deploy may have kept their names."""


class Lore:
    def __init__(self, config: Config) -> None:
        self.resources = Resources(config.resource_cache)
        self.long_polls: TTLCache[str, bool] = TTLCache(10_000, config.settle.long_poll_memory_ms / 1000)
        self._image_users: TTLCache[str, bool] = TTLCache(10_000, 600)
        self._validators: LRUCache[int, tuple[int, float]] = LRUCache(50_000)
        self._changes: TTLCache[str, float] = TTLCache(10_000, CACHE_LIFE_S)

    def needs_images(self, url: str) -> bool:
        return _section(url) in self._image_users

    def note_needs_images(self, url: str) -> None:
        self._image_users[_section(url)] = True

    def note_change(self, url: str) -> None:
        """Nothing that was cached for this URL's origin until now may be used again."""
        self._changes[origin_of(url)] = time.monotonic()
        self.resources.outdate(origin_of(url))

    def fresh_since(self, url: str) -> float:
        return max(self._changes.get(origin_of(url), 0), time.monotonic() - CACHE_LIFE_S)

    def document_changed(self, url: str, headers: dict[str, str]) -> bool:
        """Remembers the document's validator, and says whether it differs from the last one, as after a deploy."""
        if not (validator := headers.get("etag") or headers.get("last-modified")):
            return False
        last, seen_at = self._validators.get(hash(url), (hash(validator), 0))
        self._validators[hash(url)] = hash(validator), time.monotonic()
        # One deploy changes many documents, and is acted on once.
        if last == hash(validator) or seen_at < self._changes.get(origin_of(url), 0):
            return False
        self.note_change(url)
        return True


def _section(url: str) -> str:
    """The origin and first path segment, under which pages tend to share their code."""
    return "/".join(url.partition("#")[0].partition("?")[0].split("/", 4)[:4])
